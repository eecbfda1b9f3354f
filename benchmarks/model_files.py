"""Saving and loading: a model of large arrays, one with a tree to rebuild, and many small ones."""

import tempfile
from pathlib import Path

import numpy as np

import cs725


def _fitted(model):
    rng = np.random.default_rng(0)
    if model == "arrays":
        return cs725.neighbors.NearestNeighbors(algorithm="brute").fit(rng.random((50_000, 100)))
    if model == "kd_tree":
        return cs725.neighbors.KDTree(rng.random((200_000, 3)))
    X, y = cs725.datasets.load_letter()
    return cs725.generative.BayesClassifier(cs725.distributions.Gaussian()).fit(X, y)


class ModelFiles:
    params = ["arrays", "kd_tree", "objects"]
    param_names = ["model"]

    def setup(self, model):
        self.folder = tempfile.TemporaryDirectory()
        self.model, self.path = _fitted(model), Path(self.folder.name, "model.cs725")
        cs725.save(self.model, self.path)

    def teardown(self, model):
        self.folder.cleanup()

    def time_save(self, model):
        cs725.save(self.model, self.path)

    def time_load(self, model):
        cs725.load(self.path)

    def peakmem_load(self, model):
        cs725.load(self.path)

    def track_bytes(self, model):
        return self.path.stat().st_size

    track_bytes.unit = "bytes"
