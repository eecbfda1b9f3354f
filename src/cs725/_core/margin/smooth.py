"""Sets up a smooth loss and chooses its solver."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cs725._core.margin.design import Design
from cs725._core.margin.losses import Loss, SoftmaxLoss
from cs725._core.margin.newton import Newton, steps_are_direct
from cs725._core.margin.objective import Objective
from cs725._core.margin.proximal import ProximalNewton
from cs725._core.margin.record import Solution
from cs725._core.runtime import Monitor

Floats = NDArray[np.float64]

# Up to this many values times outputs, an extra step costs less than the call around it.
SMALL_PROBLEM = 100_000
# Dense features are centred in a copy if a mean is this many times the spread about it.
FAR_FROM_ORIGIN = 100


def is_small(objective: Objective) -> bool:
    return objective.design.n_values * objective.loss.n_outputs <= SMALL_PROBLEM


def squared(tol: float) -> float:
    """The relative gap at which the weights, rather than the objective, are within `tol`."""
    return tol * min(tol, 1)


def minimise_smooth(
    objective: Objective,
    solution: Solution,
    tol: float,
    max_iter: int,
    unit: float = 1.0,
    tightening: float = 1.0,
) -> None:
    """Carry a solution to a relative gap of `tol`, or of its square where steps are cheap.

    Where they are not, Newton's method aims for `tol` times `tightening`. The residual is the
    gradient of the mean loss, in multiples of `unit`.
    """
    scale = unit * objective.loss.total_cost or 1.0
    solver: Newton | ProximalNewton
    if objective.l1 > 0:
        solver = ProximalNewton(objective, solution.weights)
        relative_gap = squared(tol) if is_small(objective) else tol
    else:
        solver = Newton(objective, solution.weights)
        relative_gap = squared(tol) if steps_are_direct(objective) else tightening * tol
    solver.minimise(solution, relative_gap, tol * scale, max_iter)
    solution.residual /= scale


def distant_origin(X: Any) -> Floats | None:
    """A point amid the rows, if they are dense and so far from 0 that their digits would cancel."""
    if not isinstance(X, np.ndarray):
        return None
    sample = np.sort(X[:: len(X) // 32 + 1], axis=0)
    low, middle, high = (
        sample[len(sample) // 8],
        sample[len(sample) // 2],
        sample[~(len(sample) // 8)],
    )
    far = np.abs(middle) / FAR_FROM_ORIGIN > high / 2 - low / 2
    return np.where(far, middle, 0.0) if np.abs(middle[far]).max(initial=0) > 1 else None


def fit_smooth(
    X: Any,
    loss: Loss,
    *,
    l1: float = 0.0,
    l2: float,
    bias: float,
    free_intercept: bool = True,
    start: Floats | None,
    tol: float,
    max_iter: int,
    n_threads: int,
    monitor: Monitor,
) -> Solution:
    """Minimise until both the gradient of the mean loss and the relative gap are below `tol`.

    `bias` is the constant feature, 0 for none. In `start` and in the result, the last column holds
    the intercepts themselves rather than that feature's weights.
    """
    weights = np.zeros((loss.n_outputs, X.shape[1] + 1))
    if start is not None:
        weights[:] = start
    origin = distant_origin(X) if bias and free_intercept else None
    if origin is not None:
        X = X - origin
        weights[:, -1] += (weights[:, :-1] * origin).sum(axis=1)
    weights[:, -1] *= 1 / bias if bias else 0
    objective = Objective(
        Design(X, bias),
        loss,
        l1=l1,
        l2=l2,
        free_intercept=free_intercept,
        n_threads=n_threads,
        monitor=monitor,
    )
    solution = Solution(weights)
    minimise_smooth(objective, solution, tol, max_iter)
    monitor.check()
    weights = solution.weights
    weights[:, -1] *= bias
    if origin is not None:
        weights[:, -1] -= (weights[:, :-1] * origin).sum(axis=1)
    if loss.n_outputs > 1 and free_intercept:
        weights[:, -1] -= weights[:, -1].mean()
    return solution


def fit_softmax(
    X: Any,
    targets: Floats,
    weights: Floats | None = None,
    l2: float = 1.0,
    fit_intercept: bool = True,
    start: Floats | None = None,
    tol: float = 1e-6,
    max_iter: int = 100,
    n_threads: int = 1,
) -> Solution:
    """Softmax regression on rows of probabilities. No step raises the objective."""
    loss = SoftmaxLoss(targets, np.ones(len(targets)) if weights is None else weights)
    with Monitor() as monitor:
        return fit_smooth(
            X,
            loss,
            l2=l2,
            bias=fit_intercept,
            start=start,
            tol=tol,
            max_iter=max_iter,
            n_threads=n_threads,
            monitor=monitor,
        )
