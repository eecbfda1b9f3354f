"""Decision trees, on seeded tables of continuous, integer, categorical and sparse columns."""

import numpy as np
from scipy import sparse

from cs725.tree import (
    DecisionStump,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    OrdinalTreeClassifier,
)


def table(kind, n_rows, n_columns=20):
    """X and a noisy real target. No value of a continuous table is repeated."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2
    y += rng.normal(size=n_rows) / 2
    if kind == "sparse":
        return sparse.csr_array(X * (np.abs(X) > 1.6)), y
    return (X if kind == "continuous" else np.round(3 * X)), y


class Fit:
    params = (
        ["continuous", "integer", "categorical", "sparse"],
        ["gini", "entropy", "squared_error", "absolute_error"],
    )
    param_names = ["columns", "criterion"]

    def setup(self, columns, criterion):
        slow = criterion == "absolute_error"
        self.X, self.y = table(columns, 5000 if slow else 50_000)
        cls = DecisionTreeRegressor
        if criterion in ("gini", "entropy"):
            cls, self.y = DecisionTreeClassifier, self.y > 0
        categorical = list(range(4)) if columns == "categorical" else None
        self.model = cls(criterion=criterion, categorical_features=categorical, random_state=0)

    def time_fit(self, columns, criterion):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, columns, criterion):
        self.model.fit(self.X, self.y)


class Ordinal:
    params = (["continuous", "integer", "categorical"], [3, 10])
    param_names = ["columns", "classes"]

    def setup(self, columns, classes):
        self.X, y = table(columns, 20_000)
        self.y = y.argsort().argsort() * classes // len(y)
        categorical = list(range(4)) if columns == "categorical" else None
        self.model = OrdinalTreeClassifier(categorical_features=categorical, random_state=0)

    def time_fit(self, columns, classes):
        self.model.fit(self.X, self.y)


class WeakLearners:
    """The small, weighted fits that boosting repeats."""

    params = [150, 5000]
    param_names = ["rows"]

    def setup(self, rows):
        self.X, y = table("continuous", rows, 8)
        self.y, self.weights = y > 0, np.random.default_rng(1).exponential(size=rows)

    def time_stump(self, rows):
        DecisionStump(random_state=0).fit(self.X, self.y, self.weights)

    def time_depth_3(self, rows):
        DecisionTreeClassifier(max_depth=3, random_state=0).fit(self.X, self.y, self.weights)


class Predict:
    params = [1, 500_000]
    param_names = ["rows"]

    def setup(self, rows):
        X, y = table("continuous", 20_000)
        self.model = DecisionTreeClassifier(random_state=0).fit(X, y > 0)
        self.X = table("continuous", rows)[0]

    def time_predict(self, rows):
        self.model.predict(self.X)
