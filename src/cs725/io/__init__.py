"""Reading and writing data files."""

from cs725.io._conll import read_conll, write_conll

__all__ = ["read_conll", "write_conll"]
