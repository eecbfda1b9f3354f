"""Fits on chunks. ``python -m benchmarks.dask_fits`` prints the table of the guide."""

import pickle
import time
import warnings
from unittest import mock

import numpy as np

from cs725 import clone, config_context
from cs725.cluster import KMeans
from cs725.decomposition import PCA
from cs725.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from cs725.distributed import _chunks, fit, predict
from cs725.distributions import Gaussian
from cs725.generative import BayesClassifier
from cs725.hmm import GaussianHMM, MarkovChain
from cs725.linear_model import BayesianRidge, Lasso, LinearRegression, LogisticRegression, Ridge
from cs725.mixture import GaussianMixture, Mixture
from cs725.naive_bayes import GaussianNB, MultinomialNB
from cs725.structured import CRF
from cs725.svm import LinearSVC

N_ROWS, N_FEATURES, K, LENGTH, N_CHUNKS = 100_000, 20, 10, 50, 2
STEPS = 3
# Each model, and the names of its X and y.
MODELS = {
    "Gaussian": (Gaussian(), "rows"),
    "GaussianNB": (GaussianNB(), "rows", "labels"),
    "MultinomialNB": (MultinomialNB(), "counts", "labels"),
    "BayesClassifier": (BayesClassifier(Gaussian()), "rows", "labels"),
    "LinearDiscriminantAnalysis": (LinearDiscriminantAnalysis(), "rows", "labels"),
    "QuadraticDiscriminantAnalysis": (QuadraticDiscriminantAnalysis(), "rows", "labels"),
    "MarkovChain": (MarkovChain(), "symbols"),
    "LinearRegression": (LinearRegression(), "rows", "targets"),
    "Ridge": (Ridge(), "rows", "targets"),
    "BayesianRidge": (BayesianRidge(), "rows", "targets"),
    "Lasso": (Lasso(0.01), "rows", "targets"),
    "PCA": (PCA(), "rows"),
    "KMeans": (KMeans(K, max_iter=STEPS, random_state=0), "rows"),
    "GaussianMixture": (GaussianMixture(K, max_iter=STEPS, tol=0, random_state=0), "rows"),
    "Mixture": (Mixture(Gaussian(), K, max_iter=STEPS, tol=0, random_state=0), "rows"),
    "GaussianHMM": (GaussianHMM(K, n_iter=STEPS, random_state=0), "sequences"),
    "LogisticRegression": (LogisticRegression(max_iter=STEPS), "rows", "binary"),
    "LinearSVC": (LinearSVC(max_iter=STEPS), "rows", "binary"),
    "CRF": (CRF(max_iterations=STEPS), "tokens", "tags"),
}


def collections(names):
    import dask.array as da
    import dask.bag as db
    from dask import delayed

    rng = np.random.default_rng(0)
    labels = rng.integers(K, size=N_ROWS)
    rows = rng.normal(size=(K, N_FEATURES))[labels] + rng.normal(size=(N_ROWS, N_FEATURES))
    words = (1000 * labels + rng.integers(1000, size=N_ROWS)).reshape(-1, LENGTH)
    makers = {
        "rows": lambda: rows,
        "counts": lambda: np.floor(abs(rows)),
        "labels": lambda: labels,
        "binary": lambda: labels % 2,
        "targets": lambda: rows.sum(axis=1) + labels,
        "symbols": lambda: list(words % 100),
        "sequences": lambda: list(rows.reshape(-1, LENGTH, N_FEATURES)),
        "tokens": lambda: [[[str(word)] for word in sentence] for sentence in words],
        "tags": lambda: labels.reshape(-1, LENGTH).tolist(),
    }

    def chunked(values):
        size = len(values) // N_CHUNKS
        if isinstance(values, np.ndarray):
            return da.from_array(values, (size, *values.shape[1:]), name=False)
        parts = (values[first : first + size] for first in range(0, len(values), size))
        return db.from_delayed([delayed(part, traverse=False) for part in parts])

    return [chunked(makers[name]()) for name in names]


def traffic(model, data):
    """Of the commonest kind of pass: the bytes out and back and a chunk's time.

    Bytes are those of the pickles that Dask sends: out to each worker, and back from each chunk.
    """
    import dask

    passes, apply = {}, _chunks._apply

    def measured(steps, chunk):
        start = time.perf_counter()
        result = apply(steps, chunk)
        seconds = time.perf_counter() - start
        if steps.value[-1][0].__name__ != "_Encoded":  # which stays where it is
            sizes = [len(pickle.dumps(value, 5)) for value in (steps, result)]
            passes.setdefault(steps.value[-1][0].__name__, []).append((*sizes, seconds))
        return result

    with (
        dask.config.set(scheduler="sync"),
        config_context(n_threads=1),
        mock.patch.object(_chunks, "_apply", measured),
    ):
        fit(clone(model), *data)
    commonest = np.array(max(reversed(passes.values()), key=len))
    return *commonest[:, :2].max(axis=0), commonest[:, 2].min()


class OnChunks:
    params = [list(MODELS)]
    param_names = ["model"]

    def setup(self, name):
        try:
            self.data = collections(MODELS[name][1:])
        except ImportError as error:
            raise NotImplementedError("Needs Dask.") from error
        warnings.simplefilter("ignore")

    def time_fit(self, name):
        fit(clone(MODELS[name][0]), *self.data)

    def track_bytes_from_a_chunk(self, name):
        return traffic(MODELS[name][0], self.data)[1]

    track_bytes_from_a_chunk.unit = "bytes"


class Prediction:
    def setup(self):
        OnChunks.setup(self, "GaussianNB")
        self.model = fit(GaussianNB(), *self.data)

    def time_predict(self):
        predict(self.model, self.data[0], "predict_proba").compute()


def main():
    """The estimate is for 100 cores, 1,000 chunks, 1 ms a task and 100 MB/s through one link."""
    warnings.simplefilter("ignore")
    print("| model | kB out | kB back | ns a row | estimated seconds a pass |")
    for name, (model, *names) in MODELS.items():
        out, back, seconds = traffic(model, collections(names))
        per_row = seconds * N_CHUNKS / N_ROWS
        estimate = 1e7 * per_row + 3.1 + (100 * out + 1143 * back) / 1e8
        cells = f"{out / 1e3:.1f} | {back / 1e3:.1f} | {per_row * 1e9:.0f} | {estimate:.0f}"
        print(f"| `{name}` | {cells} |")


if __name__ == "__main__":
    main()
