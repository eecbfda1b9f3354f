"""The one-class support vector machine."""

from typing import Any, Self

import numpy as np

from cs725._base.scalars import check_real
from cs725._base.targets import check_weights
from cs725._base.types import Data, Floats, Indices
from cs725._core.smo.smo_batch import Batch
from cs725.svm._docs import with_shared_docs
from cs725.svm._kernel_svm import KernelSVM, weighted_bounds


@with_shared_docs
class OneClassSVM(KernelSVM):
    """A region that holds most of the data, for finding outliers and novelties.

    With weights s, minimises ``|w|^2 / 2 - nu r sum_i s_i + sum_i s_i max(0, r - w.phi(x_i))`` over
    w and r. The region is where w.phi(x) exceeds r.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]: at most this share of the weight lies outside the region, and at least this share
        is on support vectors.
    {kernel}
    {solver}

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The level r, which is minus ``intercept_``.
    {fitted}

    Examples
    --------
    >>> from cs725.svm import OneClassSVM
    >>> OneClassSVM(gamma=0.1).fit([[0.0], [0.4], [0.6], [1.0]]).predict([[0.5], [9.0]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.warm_start = warm_start

    def _traits(self) -> dict[str, Any]:
        return super()._traits() | {"estimator_type": "outlier_detector"}

    def fit(self, X: Data, y: Data = None, sample_weight: Data = None) -> Self:
        """Fit to samples `X`; `y` is unused. Rows of weight zero are left out."""
        nu = check_real(self.nu, "nu", above=0, at_most=1)
        points = self._read_training_data(X)
        weights = check_weights(sample_weight, points.shape[0])
        rows = weights.nonzero()[0]
        bounds, zeros = weighted_bounds(1.0, weights[rows]), np.zeros(len(rows))
        start, sizes = self._start(rows, len(weights)), np.array([[len(rows)]])
        total = np.array([[nu * bounds.sum()]])
        self._fit_one_problem(points, Batch(rows, zeros, zeros, bounds, start, sizes, total))
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Data) -> Floats:
        """Return w.phi(x) - r, which is positive inside the region."""
        return self._decision(X)

    def score_samples(self, X: Data) -> Floats:
        """Return w.phi(x), which is larger for more typical samples."""
        return self._decision(X) + self.offset_

    def predict(self, X: Data) -> Indices:
        """Return 1 for samples inside the region, and -1 for the others."""
        return np.where(self._decision(X) > 0, 1, -1)

    def fit_predict(self, X: Data, y: Data = None, sample_weight: Data = None) -> Indices:
        """Fit to `X`, then predict it."""
        return self.fit(X, y, sample_weight).predict(X)
