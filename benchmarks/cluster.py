import warnings

import numpy as np

from cs725.cluster import KMeans, kmeans_plusplus

SHAPES = {"letter-like": (20_000, 16, 26), "fashion-like": (20_000, 784, 10)}


def overlapping_clusters(n, d, k):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, d)) * 3 / d**0.5
    return centres[rng.integers(k, size=n)] + rng.normal(size=(n, d))


class KMeansSuite:
    params = list(SHAPES)
    param_names = ["shape"]

    def setup(self, shape):
        warnings.simplefilter("ignore")
        self.X, self.k = overlapping_clusters(*SHAPES[shape]), SHAPES[shape][2]

    def time_fit_from_given_start(self, shape):
        KMeans(self.k, init=self.X[: self.k], tol=0, max_iter=30).fit(self.X)

    def time_kmeans_plusplus(self, shape):
        kmeans_plusplus(self.X, self.k, random_state=0)
