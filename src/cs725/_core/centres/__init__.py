"""The two steps of k-means: the nearest centre of each row, and the mean of each cluster."""
