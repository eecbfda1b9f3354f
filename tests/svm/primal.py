"""Primal problems for cvxpy, in explicit features."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cs725.exceptions import ConvergenceWarning


def features(K):
    values, vectors = np.linalg.eigh(K)
    return vectors * np.sqrt(values.clip(0))


def minimum(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10)


def assert_certified(model, best, *data):
    """The fitted model has the optimal objective, and its gap still holds when it is cut short."""
    record, slack = model.convergence_, 1e-7 * (1 + abs(best))
    assert record.converged and record.residual <= model.tol and 0 <= record.gap < 1e-5 + slack
    assert_allclose(record.objective, best, rtol=1e-7, atol=1e-5)
    assert (np.diff(record.history) > -slack).all()
    for max_iter in (0, 2):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            record = model.set_params(max_iter=max_iter).fit(*data).convergence_
        assert not record.converged and model.fit_status_ == 1 and record.n_iter == max_iter
        assert record.objective - record.gap - slack <= best <= record.objective + slack
