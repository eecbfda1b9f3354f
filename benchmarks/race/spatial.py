"""Workloads on points: neighbours, kernel densities and Gaussian mixtures."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from .workload import SameLabels, SameNumbers, Workload, adapted, drop_ins


class Search(SameNumbers):
    """Builds a kd-tree and finds 10 neighbours, whose distances are checked against the indices."""

    tolerance = 1e-9

    def __init__(self, X, queries):
        self.inputs, k = (X, queries), 10
        arguments = {"n_neighbors": k, "algorithm": "kd_tree", "n_jobs": -1}
        entries = drop_ins("sklearn.neighbors.NearestNeighbors", arguments, intel=True)
        if X.shape[1] > 8:
            for package in ("sklearn", "sklearnex"):
                entries[f"{package}[brute]"] = entries[package].variant(algorithm="brute")
            entries["faiss"] = adapted("Faiss", inexact="float32", k=k)
        self.contenders = entries | {
            "scipy": adapted("ScipyTree", k=k),
            "pykdtree": adapted("PyKDTree", k=k),
            "pynanoflann": adapted("Nanoflann", k=k),
            "mlpack": adapted("MlpackSearch", k=k),
        }

    def prepare(self, make, X, queries):
        return lambda: make().fit(X).kneighbors(queries)

    def score(self, answer):
        (distances, indices), (X, queries) = answer, self.inputs
        ordered = np.sort(indices)
        if (ordered[:, 1:] == ordered[:, :-1]).any():
            return np.inf
        recomputed = [np.square(X[column] - queries).sum(axis=1) for column in indices.T]
        return [np.square(distances.T), recomputed]


class Build(Search):
    def prepare(self, make, X, queries):
        return lambda: make().fit(X)

    def score(self, model):
        return super().score(model.kneighbors(self.inputs[1]))


class Query(Search):
    def prepare(self, make, X, queries):
        model = make().fit(X)
        return lambda: model.kneighbors(queries)


class NeighborVote(SameLabels):
    """Fits a classifier, with the search that it picks itself."""

    def __init__(self, X, y):
        self.inputs = X, y
        path = "sklearn.neighbors.KNeighborsClassifier"
        self.contenders = drop_ins(path, {"n_neighbors": 5}, intel=True)
        self.contenders["faiss"] = adapted("Faiss", inexact="float32", k=5)

    def score(self, model):
        return model.predict(self.inputs[0])


class Density(Workload):
    """The score is the largest error in the log density, against the plain sum."""

    tolerance = 1e-6

    def __init__(self, X, queries, bandwidth):
        self.inputs, self.bandwidth = (X, queries), bandwidth
        self.contenders = drop_ins("sklearn.neighbors.KernelDensity", {"bandwidth": bandwidth})
        self.contenders["scipy"] = adapted("ScipyDensity", bandwidth=bandwidth)
        self.contenders["mlpack"] = adapted("MlpackDensity", bandwidth=bandwidth)

    def prepare(self, make, X, queries):
        return lambda: make().fit(X).score_samples(queries)

    def score(self, log_density):
        (X, queries), variance = self.inputs, self.bandwidth**2
        exact = logsumexp(cdist(queries, X, "sqeuclidean") / (-2 * variance), axis=1)
        exact -= np.log(len(X)) + np.log(2 * np.pi * variance) * X.shape[1] / 2
        return np.abs(log_density - exact).max()

    def shortfall(self, score, reference):
        return score - reference


class Mixture(SameNumbers):
    """The log likelihood after a fixed number of EM steps from one start."""

    tolerance = 1e-7

    def __init__(self, X, k, covariance_type, n_steps):
        self.inputs, d = (X,), X.shape[1]
        unit = np.eye(d) if covariance_type == "full" else np.ones(d)
        arguments = dict(
            n_components=k,
            covariance_type=covariance_type,
            max_iter=n_steps,
            tol=0.0,
            reg_covar=0.0,
            weights_init=np.full(k, 1 / k),
            means_init=X[np.random.default_rng(0).choice(len(X), k, replace=False)],
            precisions_init=np.array([unit] * k),
        )
        self.contenders = drop_ins("sklearn.mixture.GaussianMixture", arguments)
        self.contenders["daal4py"] = adapted("DaalMixture", **arguments)

    def score(self, model):
        joint = [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(self.inputs[0])
            for weight, mean, covariance in zip(model.weights_, model.means_, model.covariances_)
        ]
        return logsumexp(joint, axis=0).sum()
