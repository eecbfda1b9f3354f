"""Strings to numbers: a table of names, and the reader of named features."""
