"""Clustering."""

from cs725.cluster._kmeans import KMeans
from cs725.cluster._seeding import kmeans_plusplus

__all__ = ["KMeans", "kmeans_plusplus"]
