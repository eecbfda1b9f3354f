"""Only compiled code uses this module, through ``steps.pxd``."""
