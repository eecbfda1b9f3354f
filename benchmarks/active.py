"""Active learning: a query of a large pool, and a learning curve on letters."""

import numpy as np

from cs725.active import ActiveLearner, simulate
from cs725.datasets import load_letter
from cs725.linear_model import LogisticRegression
from cs725.svm import SVC


class Query:
    params = ["margin", "entropy", "committee"]
    param_names = ["strategy"]

    def setup(self, strategy):
        self.pool = np.random.default_rng(0).normal(size=(1_000_000, 10))
        self.learner = ActiveLearner(LogisticRegression(), strategy, random_state=0)
        self.learner.teach(self.pool[:200], self.pool[:200, :3].argmax(axis=1))

    def time_query(self, strategy):
        self.learner.query(self.pool, 20)


class Curve:
    def setup(self):
        X, y = load_letter()
        self.data = X[:4000], y[:4000], X[-1000:], y[-1000:]

    def time_simulate(self):
        learner = ActiveLearner(SVC(C=10), random_state=0)
        simulate(learner, *self.data, batch_size=20, max_labels=400)
