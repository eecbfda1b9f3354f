"""Least squares: passes over centred rows, and coordinate descent under an L1 penalty."""
