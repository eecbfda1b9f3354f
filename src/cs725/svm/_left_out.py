"""Leave-one-out for kernel SVMs: without a row that supports nothing, the optimum is the same."""

import copy
from functools import partial
from typing import Any

import numpy as np

from cs725._base.shortcuts import LeftOut
from cs725._base.types import Data, Floats


def has_free_vector(coef: Any, bounds: Floats) -> bool:
    """Whether each function has a coefficient strictly inside its bounds, to pin its intercept.

    Otherwise the intercept is the middle of an interval, which any row may limit.
    """
    from scipy.sparse import coo_array

    entries = coo_array(coef)
    sizes = abs(entries.data)
    free = (sizes > 1e-8 * sizes.max(initial=0)) & (sizes < (1 - 1e-8) * bounds[entries.col])
    return len(np.unique(entries.row[free])) == entries.shape[0]


def _warm_without(model: Any, coef: Floats, row: int) -> Any:
    """A copy whose solution is numbered as the rows will be once `row` is gone."""
    start, kept = copy.copy(model), model.support_ != row
    start.support_ = model.support_[kept] - (model.support_[kept] > row)
    start.dual_coef_, start.warm_start = coef[:, kept], True
    return start


def left_out_rows(model: Any, X: Data, method: str, same_optimum: bool) -> LeftOut | None:
    """For a model fitted to X. `same_optimum`: no bound or intercept depends on the other rows."""
    record = model.convergence_
    convex = record.gap is not None or model._kernel._definite()
    if model.max_iter != -1 or not (record.converged and convex):
        return None
    values = getattr(model, method)(X)
    exact = np.full(len(values), same_optimum and not model._kernel_depends_on_fold())
    exact[model.support_] = False
    coef = model._dense_dual_coef(*model.dual_coef_.shape)
    return LeftOut(values, exact, partial(_warm_without, model, coef))
