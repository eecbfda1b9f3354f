"""Neighbour search and Parzen windows."""

import numpy as np

from cs725.neighbors import (
    KDTree,
    KernelDensity,
    KNeighborsClassifier,
    NearestNeighbors,
    OrdinalKNeighborsClassifier,
)


def points(n, width, dimension):
    """Rows of some width that span only `dimension` directions."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, dimension)) @ rng.normal(size=(dimension, width))


class Tree:
    params = [30_000, 300_000]
    param_names = ["n_points"]

    def setup(self, n):
        self.X = points(n, 3, 3)
        self.tree = KDTree(self.X)

    def time_build(self, n):
        KDTree(self.X)

    def peakmem_build(self, n):
        KDTree(self.X)

    def time_query(self, n):
        self.tree.query(self.X[:30_000], k=10)

    def time_radius(self, n):
        self.tree.query_radius(self.X[:10_000], r=0.1)


class Algorithms:
    params = (["auto", "kd_tree", "brute"], [4, 32], ["euclidean", "manhattan"])
    param_names = ["algorithm", "intrinsic_dimension", "metric"]

    def setup(self, algorithm, dimension, metric):
        self.X = points(22_000, 32, dimension)

    def time_fit_and_query(self, algorithm, dimension, metric):
        model = NearestNeighbors(algorithm=algorithm, metric=metric).fit(self.X[2000:])
        model.kneighbors(self.X[:2000])


class Small:
    def setup(self):
        self.X, self.y = points(150, 4, 4), np.arange(150) % 3
        self.model = KNeighborsClassifier().fit(self.X, self.y)

    def time_fit(self):
        KNeighborsClassifier().fit(self.X, self.y)

    def time_predict_one_row(self):
        self.model.predict(self.X[:1])


class Ordinal:
    def setup(self):
        self.X = points(30_000, 3, 3)
        self.model = OrdinalKNeighborsClassifier(15, weights="distance")
        self.model.fit(self.X, self.X[:, 0].round())

    def time_predict(self):
        self.model.predict(self.X)


class Density:
    params = (["gaussian", "epanechnikov"], [0, 1e-3])
    param_names = ["kernel", "rtol"]

    def setup(self, kernel, rtol):
        self.X = points(20_000, 3, 3)
        self.model = KernelDensity(bandwidth=0.3, kernel=kernel, rtol=rtol).fit(self.X)

    def time_score(self, kernel, rtol):
        self.model.score_samples(self.X[:2000])
