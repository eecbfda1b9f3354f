"""Strings to numbers: a table of names, the reader of named features, and svmlight text."""
