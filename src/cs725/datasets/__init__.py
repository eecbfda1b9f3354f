"""Small real data sets, bundled with the package."""

from cs725.datasets._bundled import load_letter

__all__ = ["load_letter"]
