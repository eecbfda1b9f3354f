"""Exact neighbour search and kernel sums: a kd-tree, and brute force."""
