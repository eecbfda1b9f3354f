"""Distances from rows to a few centres, for k-means."""
