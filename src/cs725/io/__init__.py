"""Reading and writing data files."""

from cs725.io._conll import read_conll, write_conll
from cs725.io._svmlight import read_svmlight, write_svmlight

__all__ = ["read_conll", "read_svmlight", "write_conll", "write_svmlight"]
