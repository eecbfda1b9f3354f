"""What models on a kernel share: reading points of any kind, and sums over the training points."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cs725._base.arrays import check_matrix
from cs725._base.config import thread_count
from cs725._base.estimator import Estimator
from cs725._base.names import feature_names
from cs725._base.types import Checked, Data, Floats, Indices
from cs725._core.kernel.expansion import expand
from cs725.kernels._algebra import Instructions, Kernel, require_finite_values
from cs725.kernels._definite import is_psd

_OUTPUTS_AT_ONCE = 1 << 20
_LEAST_QUERIES_AT_ONCE = 24
_SPOT_CHECKED_POINTS = 128


class Precomputed(Kernel):
    """A sample is its row of kernel values, and a stored training point is its index."""

    def _instructions(self, left: Checked, right: Checked) -> Instructions:
        return [("table", left if right is left else right.take(left, axis=1).T)]

    def _diagonal(self, points: Checked) -> Floats:
        return points.diagonal().copy()

    def _definite(self) -> None:
        return None

    def _check_points(self, X: Data, name: str = "X") -> Checked:
        return check_matrix(X, "the precomputed kernel")


def spot_checked(n: int) -> Indices:
    return np.linspace(0, n - 1, min(n, _SPOT_CHECKED_POINTS)).round().astype(np.intp)


def seems_definite(kernel: Kernel, points: Checked) -> bool:
    """Whether a duality gap means anything. A user's kernel is trusted if a sample of it passes."""
    verdict = kernel._definite()
    if verdict is not None:
        return verdict
    sample = spot_checked(points.shape[0])
    if isinstance(kernel, Precomputed):
        return is_psd(points[np.ix_(sample, sample)], 1e-6)  # it may have been float32
    chosen = points[sample]
    return is_psd(kernel._gram(chosen, chosen, 1), 1e-6)


def check_training_points(model: Estimator, kernel: Kernel, X: Data) -> Checked:
    """Samples of any type that `kernel` takes. They have features only if they form a table."""
    points = kernel._check_points(X)
    if points.ndim == 2:
        model._record_features(X, points.shape[1])
    else:
        model._forget("n_features_in_", "feature_names_in_")
    return points


def check_queries(model: Estimator, kernel: Kernel, X: Data) -> Checked:
    """Samples for a fitted model, which must match those of `check_training_points`."""
    model._compare_names(X)
    queries = kernel._check_points(X)
    if queries.ndim == 2 and "n_features_in_" in vars(model):
        model._compare_width(queries.shape[1])
    return queries


class KernelMachine(Estimator):
    """A model that is a weighted sum of kernels. ``fit`` leaves the bound kernel in `_kernel`."""

    kernel: Any
    n_jobs: int | None
    _kernel: Kernel

    def _kernel_parameter(self) -> Any:
        return self.kernel

    def _is_precomputed(self) -> bool:
        return isinstance(kernel := self._kernel_parameter(), str) and kernel == "precomputed"

    def _traits(self) -> dict[str, Any]:
        pairwise = self._is_precomputed()
        return super()._traits() | {"pairwise": pairwise, "sparse": not pairwise}

    def _check_training_points(self, X: Data) -> Checked:
        """Check X as the `kernel` parameter requires, and record its columns if it has any."""
        kernel = Precomputed() if self._is_precomputed() else self._kernel_parameter()
        if not isinstance(kernel, Kernel):
            return self._check_fit_matrix(X, sparse="csr")
        points = check_training_points(self, kernel, X)
        if self._is_precomputed() and points.shape[0] != points.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {points.shape[0]}x{points.shape[1]} matrix."
            )
        return points

    def _bind(self, kernel: Kernel, X: Data) -> None:
        self._kernel = kernel._bound(feature_names(X))

    def _check_queries(self, X: Data) -> Checked:
        self._require_fitted()
        return check_queries(self, self._kernel, X)

    def _check_stored_points(self, points: Data, name: str) -> Checked:
        """Training points that the model kept, and that a user may have replaced."""
        if self._kernel._takes_objects():
            return self._kernel._check_points(points, name) if np.shape(points)[0] else points
        return check_matrix(points, name, sparse="csr", scan=False, min_rows=0)

    def _kernel_sums(
        self,
        stored: Checked,
        queries: Checked,
        weights: Floats,
        segment_ends: Indices | None = None,
        targets: Indices | None = None,
        transient: bool = False,
    ) -> Iterator[Floats]:
        """`weights @ k(stored, queries)`, for a bounded number of queries at a time.

        Given segments of the stored points, line j of segment s adds to output ``targets[s, j]``.
        If `transient`, each result may overwrite the last.
        """
        if segment_ends is None or targets is None:
            segment_ends, targets = np.array([weights.shape[1]]), np.arange(len(weights))[None]
        n_outputs, n_queries = targets.item(-1) + 1, queries.shape[0]
        size = max(1, _OUTPUTS_AT_ONCE // n_outputs // _LEAST_QUERIES_AT_ONCE)
        size *= _LEAST_QUERIES_AT_ONCE  # whole tiles, whose sums need no copy
        # Finding the default takes a system call, which a few samples would feel.
        few = self.n_jobs is None and n_queries <= _LEAST_QUERIES_AT_ONCE
        n_threads = 1 if few else thread_count(self.n_jobs)
        spare = None
        for start in range(0, n_queries, size):
            chunk = queries if n_queries <= size else queries[start : start + size]
            program = self._kernel._program(stored, chunk)
            sums = expand(program, weights, segment_ends, targets, n_outputs, n_threads, spare)
            spare = sums if transient else None
            yield require_finite_values(sums)
