"""Naive Bayes, on seeded counts shaped like tables, images and texts."""

import numpy as np
from scipy import sparse

from cs725 import naive_bayes


class Dense:
    params = (["GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB"], [16, 784])
    param_names = ["model", "n_features"]

    def setup(self, model, n_features):
        rng = np.random.default_rng(0)
        n_classes = 26 if n_features == 16 else 10
        self.y = rng.integers(n_classes, size=20_000)
        self.X = rng.poisson(rng.uniform(0, 8, (n_classes, n_features))[self.y]).astype(float)

    def time_fit_predict_proba(self, model, n_features):
        getattr(naive_bayes, model)().fit(self.X, self.y).predict_proba(self.X)


class Text:
    params = ["MultinomialNB", "BernoulliNB"]
    param_names = ["model"]

    def setup(self, model):
        rng = np.random.default_rng(0)
        texts, words = np.arange(25_000).repeat(200), rng.zipf(1.2, 5_000_000) % 45_000
        self.X = sparse.csr_array((np.ones(len(words)), (texts, words)))
        self.y = rng.integers(2, size=25_000)

    def time_fit_predict_proba(self, model):
        getattr(naive_bayes, model)().fit(self.X, self.y).predict_proba(self.X)
