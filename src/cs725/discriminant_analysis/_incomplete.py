"""The classes' Gaussians, estimated by EM from rows with NaN."""

import numpy as np

from cs725._base.config import thread_count
from cs725._base.convergence import Convergence
from cs725._base.em import Step, run_em
from cs725._base.types import Floats, Indices
from cs725._core.gaussian import Moments
from cs725.distributions._incomplete import IncompleteRows

# This share of each column's variance keeps the covariances invertible. It is below the square of
# the default `tol`, so collinear columns are still found.
RIDGE = 1e-10
_TOLERANCE = 1e-11
_MOST_ITERATIONS = 2000


def _observed_means(X: Floats, weights: Floats, otherwise: Floats | float) -> Floats:
    """Exact for a constant column."""
    seen = ~np.isnan(X)
    totals = weights @ seen
    origin = X[seen.argmax(axis=0), np.arange(X.shape[1])]
    steps = weights @ np.where(seen, X - origin, 0) / np.where(totals > 0, totals, 1)
    return np.where(totals > 0, origin + steps, otherwise)


def expected_moments(
    X: Floats, codes: Indices, weights: Floats, n_classes: int, shared: bool, name: str
) -> tuple[Moments, Convergence]:
    """The "full" moments of each class, completed at the maximum of the observed likelihood.

    The classes have one covariance if `shared`. Every weight is positive.
    """
    total, threads = weights.sum(), thread_count()
    counts = np.bincount(codes, weights, n_classes)
    present = np.flatnonzero(counts)
    groups = {c: (IncompleteRows(X[codes == c]), weights[codes == c]) for c in present}
    first_means = np.tile(_observed_means(X, weights, 0.0), (n_classes, 1))
    for c in present:
        first_means[c] = _observed_means(X[codes == c], groups[c][1], first_means[c])
    with np.errstate(over="ignore", invalid="ignore"):
        variances = _observed_means(np.square(X - first_means[codes]), weights, 0.0)
    if not np.isfinite(variances).all():
        raise ValueError("The squares of the data overflow. Rescale X or its weights.")
    # A column with no spread takes no part: a unit variance stands in for it, and is then removed.
    varies = variances > 0
    ridge, kept = np.where(varies, RIDGE * variances, 1), np.outer(varies, varies)

    def start(restart: int) -> Moments:
        return Moments(counts, first_means, counts[:, None, None] * np.diag(variances), "full")

    def step(current: Moments) -> Step[Moments]:
        means, scatter, objective = current.means.copy(), np.zeros_like(current.scatter), 0.0
        pooled = current.scatter.sum(axis=0) / total
        for c, (rows, row_weights) in groups.items():
            covariance = (pooled if shared else current.scatter[c] / counts[c]) + np.diag(ridge)
            if not shared or c == present[0]:
                # The ridge is the M step of this log prior, so the sum is what rises.
                scale = np.sqrt(ridge)
                penalty = np.linalg.inv(covariance / scale / scale[:, None]).trace() / 2
            conditioned = rows.condition(current.means[c], covariance, n_threads=threads)
            objective += row_weights @ conditioned.log_density - counts[c] * penalty
            completed = conditioned.moments(row_weights)
            means[c, varies], scatter[c] = completed.means[0, varies], completed.scatter[0] * kept
        return Step(objective / total, Moments(counts, means, scatter, "full"))

    remedy = "Drop or impute the columns that some class rarely has."
    fit = run_em(
        start,
        step,
        name=name,
        max_iter=_MOST_ITERATIONS,
        tol=_TOLERANCE,
        signed=True,
        remedy=remedy,
    )
    return fit.parameters, fit.convergence
