"""A start for SMO under the hinge and a linear kernel, by Mehrotra's interior-point method.

SMO's steps grow with C, because a kernel of low rank leaves most directions flat. That same
low rank makes a Newton step cheap, and about twenty of them do for any C. SMO then finishes
and certifies.
"""

import math

import numpy as np

from cs725._base.blas import serial_blas
from cs725._base.sparse import is_sparse
from cs725._base.types import Checked, Floats
from cs725._core.runtime import Monitor
from cs725._core.smo.smo_batch import Batch
from cs725.svm._smo import ITERATION_LIMIT, Engine, Solution, read_solution

_MOST_FEATURES = 1000
_MOST_VALUES = 1 << 24  # the method works on dense copies of a problem's rows
_NEWTON_STEPS = 80
_INSIDE = 0.995  # of the way to the nearest bound


def solve_hinge(engine: Engine, batch: Batch) -> Solution:
    """Solve problems whose linear term is minus the labels, with a new start where SMO is slow."""
    X, sizes = engine.features, batch.group_sizes[:, 0]
    n, d = int(sizes.max()), 0 if X is None else X.shape[1]
    if (
        X is None
        or d > min(n, _MOST_FEATURES)
        or n * d > _MOST_VALUES
        or np.isinf(batch.upper).any()
    ):
        return read_solution(engine.solve(batch), engine)
    # About as many steps as the new start would cost.
    first = read_solution(engine.solve(batch, max_steps=6000 + 20 * d + d * d // 2), engine)
    slow = (batch.status == ITERATION_LIMIT).nonzero()[0]
    if not len(slow):
        return first
    ends, costs = sizes.cumsum(), batch.upper - batch.lower
    with serial_blas(), np.errstate(all="ignore"):
        for size, end in zip(sizes[slow], ends[slow]):
            own = end - size + costs[end - size : end].nonzero()[0]
            signs, offset = -batch.linear[own], batch.totals is not None
            rows = _signed_rows(X[batch.points[own]], signs, offset)
            found = _dual_variables(rows, costs[own], offset, engine.monitor)
            if found is not None:
                batch.u[own] = signs * found
    return read_solution(engine.solve(batch), engine).after(first.n_steps)


def _signed_rows(X: Checked, signs: Floats, offset: bool) -> Floats:
    """The matrix that turns weights, and then the offset if there is one, into margins."""
    X = X.toarray() if is_sparse(X) else X
    if offset:
        X = np.column_stack([X - X.mean(axis=0), np.ones(len(X))])
    return np.asarray(X * signs[:, None])


def _dual_variables(A: Floats, costs: Floats, offset: bool, monitor: Monitor) -> Floats | None:
    """The a from 0 to `costs` that belong to the least |w|^2 / 2 + costs . max(0, 1 - Aw).

    Returns None if rounding stops the method far from them.
    """
    from scipy.linalg.lapack import dpotrf, dpotrs

    penalty, w = np.ones(A.shape[1]), np.zeros(A.shape[1])
    penalty[-1] = not offset
    # a and its distance to `costs`; and their multipliers, the margin's surplus and its shortfall.
    room, prices = np.tile(costs / 2, (2, 1)), np.ones((2, len(costs)))
    enough = 1e-7 / float(np.einsum("ij,ij->i", A, A).max())  # too little to move a margin
    for step in range(_NEWTON_STEPS):
        gap = float(np.vdot(room, prices))
        if not gap > max(enough, 1e-14 * room[0].sum()):
            break
        monitor.report(step, gap)
        ease = 1 / (prices / room).sum(axis=0)
        scaled = A * np.sqrt(ease)[:, None]
        factor, failed = dpotrf(scaled.T @ scaled + np.diag(penalty))
        if failed:
            break
        imbalance, slack = room[0] @ A - penalty * w, 1 + prices[0] - prices[1] - A @ w
        aims = -prices  # the wanted change of each product of room and price, over the room
        for predicting in (True, False):
            pull = ease * (slack + aims[0] - aims[1])
            turn = dpotrs(factor, imbalance + pull @ A)[0]
            moves = (pull - ease * (A @ turn)) * [[1.0], [-1.0]]
            changes = aims - prices * moves / room
            length = 1 / max(1.0, -(moves / room).min(), -(changes / prices).min())
            if predicting:
                left = float(np.vdot(room + length * moves, prices + length * changes))
                aims = (gap / room.size * (left / gap) ** 3 - moves * changes) / room - prices
        length *= _INSIDE
        if not math.isfinite(length * turn.sum()):
            break
        w, room, prices = w + length * turn, room + length * moves, prices + length * changes
    if not np.vdot(room, prices) < 1e-6 * room[0].sum():
        return None
    return _on_bounds(room, prices, costs, A[:, -1] if offset else None)


def _on_bounds(room: Floats, prices: Floats, costs: Floats, signs: Floats | None) -> Floats:
    """Put each variable on the bound that it was nearing. The free ones restore the balance."""
    bounded = room < prices * np.minimum(costs, room[0].max())
    a = np.where(bounded[0], 0, np.where(bounded[1], costs, room[0]))
    free = ~bounded.any(axis=0)
    if signs is not None and free.any():
        a[free] -= signs[free] * (signs @ a) / free.sum()
    return a
