import numpy as np

from cs725.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from .cluster import SHAPES, overlapping_clusters

MODELS = {
    "linear": LinearDiscriminantAnalysis(),
    "linear-lsqr": LinearDiscriminantAnalysis("lsqr"),
    "linear-ledoit-wolf": LinearDiscriminantAnalysis("eigen", "auto"),
    "quadratic": QuadraticDiscriminantAnalysis(reg_param=0.1),
}


class Complete:
    params = (list(MODELS), list(SHAPES))
    param_names = ["model", "shape"]

    def setup(self, model, shape):
        n, _, n_classes = SHAPES[shape]
        self.X, self.y = overlapping_clusters(*SHAPES[shape]), np.arange(n) % n_classes

    def time_fit_predict_proba(self, model, shape):
        MODELS[model].fit(self.X, self.y).predict_proba(self.X)


class Incomplete:
    def setup(self):
        self.X, self.y = overlapping_clusters(6000, 36, 6), np.arange(6000) % 6
        self.X[np.random.default_rng(1).random(self.X.shape) < 0.2] = np.nan

    def time_fit_predict_proba(self):
        LinearDiscriminantAnalysis(missing="marginalize").fit(self.X, self.y).predict_proba(self.X)
