"""Linear regressors, on seeded tables with correlated columns and on sparse rows like text."""

import numpy as np
from scipy import sparse

from cs725 import linear_model
from cs725.preprocessing import BasisExpansion

SHAPES = {"small": (150, 4), "tall": (100_000, 20), "square": (8000, 600), "wide": (300, 3000)}
MODELS = {
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {},
    "Lasso": {"alpha": 0.01},
    "ElasticNet": {"alpha": 0.01},
    "LassoCV": {"alphas": 30, "eps": 0.01},
    "HuberRegressor": {},
    "BayesianRidge": {},
    "BayesianLinearRegression": {},
}


def problem(shape):
    rng = np.random.default_rng(0)
    if shape == "sparse":
        rows, columns = np.arange(1_000_000) // 50, (5000 * rng.random(1_000_000) ** 3).astype(int)
        X = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    else:
        n, d = SHAPES[shape]
        X = rng.normal(size=(n, d)) + rng.normal(size=(n, 3)) @ rng.normal(size=(3, d))
    coef = rng.normal(size=X.shape[1]) / (1 + np.arange(X.shape[1]) / 10)
    return X, X @ coef + rng.standard_t(4, size=X.shape[0])


class Fit:
    params = (list(MODELS), [*SHAPES, "sparse"])
    param_names = ["model", "shape"]

    def setup(self, model, shape):
        if shape == "sparse" and (model == "RidgeCV" or model.startswith("Bayesian")):
            raise NotImplementedError  # asv's way to skip: these need a dense square matrix
        self.X, self.y = problem(shape)
        self.model = getattr(linear_model, model)(**MODELS[model])

    def time_fit(self, model, shape):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, model, shape):
        self.model.fit(self.X, self.y)


class Path:
    params = ["square", "wide", "sparse"]
    param_names = ["shape"]

    def setup(self, shape):
        self.X, self.y = problem(shape)

    def time_lasso_path(self, shape):
        linear_model.lasso_path(self.X, self.y, eps=0.01)


class Basis:
    params = ["polynomial", "gaussian"]
    param_names = ["kind"]

    def setup(self, kind):
        self.X = problem("tall")[0][:20_000]
        self.basis = BasisExpansion(kind, centers=200, random_state=0).fit(self.X)

    def time_transform(self, kind):
        self.basis.transform(self.X)
