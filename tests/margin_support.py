"""Small problems for the linear classifiers, and their optima by cvxpy."""

import cvxpy as cp
import numpy as np


def problem(seed=0, n=60, d=5, classes=2):
    """Overlapping classes, or real targets if `classes` is 0, with uneven and some zero weights."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, d)) + 0.5) * (rng.random((n, d)) < 0.7)
    signal = X @ rng.normal(size=d) / np.sqrt(d) + 0.5 * rng.normal(size=n)
    weights = rng.uniform(0.2, 2, n) * (np.arange(n) % 9 > 0)
    if not classes:
        return X, signal + 1, weights
    return X, signal.argsort().argsort() * classes // n, weights


def summed_loss(name, scores, y, weights, epsilon):
    hot = np.eye(scores.shape[1])[y] if name in ("softmax", "crammer_singer") else None
    if name == "softmax":
        return weights @ (cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(hot, scores), axis=1))
    if name == "crammer_singer":
        return weights @ (
            cp.max(scores + 1 - hot, axis=1) - cp.sum(cp.multiply(hot, scores), axis=1)
        )
    if "epsilon" in name:
        excess = cp.pos(cp.abs(y - scores[:, 0]) - epsilon)
    elif name == "logistic":
        excess = cp.logistic(-cp.multiply(2 * y - 1, scores[:, 0]))
    else:
        excess = cp.pos(1 - cp.multiply(2 * y - 1, scores[:, 0]))
    return weights @ (cp.square(excess) if "squared" in name else excess)


class Reference:
    """The documented objective, solved. `scaling` is None for an unpenalised intercept."""

    def __init__(
        self, name, X, y, costs, *, l1=0.0, l2=1.0, scaling=1.0, intercept=True, epsilon=0
    ):
        k = y.max() + 1 if name in ("softmax", "crammer_singer") else 1
        self.W, self.b = cp.Variable((k, X.shape[1])), cp.Variable((1, k))
        scores = X @ self.W.T + intercept * np.ones((len(X), 1)) @ self.b
        penalised = self.W if scaling is None else cp.hstack([self.W, self.b.T / scaling])
        self.objective = summed_loss(name, scores, y, costs, epsilon)
        self.objective += l1 * cp.sum(cp.abs(penalised)) + l2 / 2 * cp.sum_squares(penalised)
        cp.Problem(cp.Minimize(self.objective)).solve(solver="CLARABEL")
        self.coef, self.optimum = self.W.value, self.objective.value

    def value_at(self, model):
        self.W.value = np.atleast_2d(model.coef_)
        self.b.value = np.broadcast_to(model.intercept_, self.b.shape)
        return self.objective.value

    def assert_gap_is_true(self, model):
        record = model.convergence_
        np.testing.assert_allclose(record.objective, self.value_at(model), rtol=1e-9)
        assert record.objective - record.gap <= self.optimum * (1 + 1e-12)

    def assert_reached(self, model, rtol=1e-6):
        self.assert_gap_is_true(model)
        record = model.convergence_
        assert record.converged
        assert record.residual <= model.tol
        assert record.gap <= model.tol * record.objective
        assert record.objective <= self.optimum * (1 + rtol)
        assert record.history[-1] == record.objective


def awkward(kind, X):
    """The same information in units that upset a first-order solver."""
    if kind == "scales":
        return X * np.logspace(-3, 5, X.shape[1])
    if kind == "offset":
        return X + 1e4
    if kind == "collinear":
        return np.c_[X, X[:, :2], np.full(len(X), 3.0), np.zeros(len(X))]
    return X * {"huge": 1e7, "tiny": 1e-7}[kind]


AWKWARD = ["scales", "offset", "collinear", "huge", "tiny"]
