"""Lloyd's algorithm."""

from dataclasses import dataclass

import numpy as np

from cs725._base.config import thread_count
from cs725._base.convergence import Convergence
from cs725._base.sparse import is_sparse
from cs725._base.types import Array, Checked, Floats, Indices
from cs725._core.centres.nearest import Search
from cs725._core.centres.tally import Tally, sparse_moments
from cs725._core.gaussian import moments
from cs725._core.runtime import Monitor
from cs725.cluster._seeding import require_no_overflow


@dataclass(frozen=True)
class Clustering:
    centres: Array
    labels: Indices
    convergence: Convergence


def nearest_centres(X: Checked, centres: Array) -> tuple[Indices, Floats]:
    """Each row's nearest centre, the first if several tie, and its squared distance."""
    search = Search(X, thread_count())
    search.assign(centres)
    require_no_overflow(search.upper_bounds.max())
    return search.labels, search.upper_bounds**2


def cluster_means(
    X: Checked, weights: Floats, labels: Indices, k: int
) -> tuple[Floats, Floats, Floats]:
    """The weight, the mean and the inertia of each cluster."""
    if is_sparse(X):
        return sparse_moments(X, weights, labels, k)
    found = moments(X, "diag", weights, labels=labels, n_groups=k, n_threads=thread_count())
    return found.counts, found.means, found.scatter.sum(axis=1)


class _Update:
    """From labels to new centres and their inertia."""

    def __init__(self, X: Checked, weights: Floats) -> None:
        self.X, self.weights = X, weights
        self.tally: Tally | None = None

    def __call__(self, labels: Indices, centres: Floats) -> tuple[Floats, float]:
        if self.tally is not None and (followed := self.tally.follow(labels)):
            return followed
        counts, means, scatter = cluster_means(self.X, self.weights, labels, len(centres))
        if not counts.all():
            labels = self.refilled(labels, centres, np.flatnonzero(counts == 0))
            counts, means, scatter = cluster_means(self.X, self.weights, labels, len(centres))
            means[counts == 0] = means[counts.argmax()]
        follow = counts.all()
        self.tally = Tally(self.X, self.weights, labels, counts, means, scatter) if follow else None
        return means, scatter.sum()

    def refilled(self, labels: Indices, centres: Floats, empty: Indices) -> Indices:
        """Give each empty cluster one of the rows farthest from their centres."""
        distances = nearest_centres(self.X, centres)[1] * (self.weights > 0)
        farthest = np.argpartition(distances, -len(empty))[: -len(empty) - 1 : -1]
        movable = distances[farthest] > 0
        labels = labels.copy()
        labels[farthest[movable]] = empty[movable]
        return labels


def lloyd(
    X: Checked,
    weights: Floats,
    centres: Floats,
    *,
    max_iter: int,
    tol: float,
    dtype: type,
    monitor: Monitor,
) -> Clustering:
    """Alternate labels and means until the centres' squared moves sum to at most `tol`."""
    search, update = Search(X, thread_count()), _Update(X, weights)
    history: list[float] = []
    movement = np.inf
    while len(history) < max_iter and movement > tol:
        search.assign(centres)
        means, inertia = update(search.labels, centres)
        movement, centres = float(((means - centres) ** 2).sum()), means
        history.append(inertia)
        monitor.report(len(history), inertia)
    # The labels must be those that `predict` gives for the centres as they are stored.
    stored: Array = centres.astype(dtype)
    labels, distances = nearest_centres(X, stored)
    inertia = require_no_overflow(np.einsum("i,i->", weights, distances))
    record = Convergence(movement <= tol, len(history), inertia, np.array(history), movement, None)
    return Clustering(stored, labels, record)
