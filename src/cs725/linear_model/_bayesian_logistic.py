"""Logistic regression with a Gaussian prior and Laplace's approximation to the posterior."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cs725._base.arrays import check_shaped
from cs725._base.config import thread_count
from cs725._base.convergence import warn_unless_converged
from cs725._base.machine import require_memory
from cs725._base.progress import monitored
from cs725._base.scalars import check_bool, check_choice, check_int, check_real
from cs725._base.sparse import is_sparse
from cs725._base.targets import check_labels, check_weights, encode_labels
from cs725._base.types import Array, Checked, Data, Floats, Indices
from cs725._core.margin import Solution, fit_smooth
from cs725._core.margin.design import Design
from cs725._core.margin.hessian import loss_hessian
from cs725._core.margin.kinked import Reflection
from cs725._core.margin.losses import Loss
from cs725._core.margin.objective import Objective
from cs725._core.margin.smooth import distant_origin
from cs725._core.runtime import Monitor
from cs725._core.squares.gram import symmetrise
from cs725.linear_model._classifier import convergence_of
from cs725.linear_model._logistic import LogOddsClassifier, log_loss

_BLOCK_VALUES = 1 << 20
_MAX_DECADES = 40
_LARGEST_DECADE = 200


@dataclass(frozen=True)
class _Laplace:
    alpha: float
    mode: Solution
    factor: Array  # the upper Cholesky factor of the posterior precision
    log_evidence: float


@dataclass
class _Problem:
    """The data and settings, for any alpha. Each fit starts from the one before."""

    X: Checked
    loss: Loss
    intercept_alpha: float | None
    tol: float
    max_iter: int
    n_threads: int
    monitor: Monitor
    start: Floats | None = None

    def curvature(self, weights: Floats) -> Floats:
        """The Hessian of the negative log likelihood."""
        size = self.X.shape[1] + (self.intercept_alpha is not None)
        objective = Objective(
            Design(self.X, 1), self.loss, l2=0, n_threads=self.n_threads, monitor=self.monitor
        )
        objective.value_and_gradient(weights)
        hessian = loss_hessian(objective)[:size, :size]
        self.monitor.check()
        return hessian

    def laplace(self, alpha: float) -> _Laplace:
        from scipy.linalg import cholesky

        prior = np.full(self.X.shape[1], alpha)
        bias = 0.0
        if self.intercept_alpha is not None:
            prior = np.append(prior, self.intercept_alpha)
            # A weight of precision alpha on this constant is an intercept of the wanted precision.
            bias = math.sqrt(alpha / self.intercept_alpha)
        mode = fit_smooth(
            self.X,
            self.loss,
            l2=alpha,
            bias=bias,
            free_intercept=False,
            start=self.start,
            tol=self.tol,
            max_iter=self.max_iter,
            n_threads=self.n_threads,
            monitor=self.monitor,
        )
        self.start = mode.weights
        precision = self.curvature(mode.weights)
        precision[np.diag_indices(len(prior))] += prior
        factor = cholesky(precision.T, overwrite_a=True, check_finite=False)
        log_volume = np.log(np.sqrt(prior) / factor.diagonal()).sum()
        return _Laplace(alpha, mode, factor, float(log_volume - mode.objective))

    def candidates(self) -> Floats:
        """log alpha by decades, from where the prior swamps the data to where it is negligible."""
        d = self.X.shape[1]
        hessian = self.curvature(np.zeros((1, d + 1)))
        spreads = hessian.diagonal()[:d]
        if self.intercept_alpha is not None:
            spreads = spreads - hessian[d, :d] * (hessian[d, :d] / hessian[d, d])
        spreads = spreads[spreads > 1e-14 * hessian.diagonal()[:d]]
        if not len(spreads) or not np.isfinite(spreads).all():
            return np.zeros(1)
        top = float(np.clip(math.log10(spreads.sum()) + 5, -_LARGEST_DECADE, _LARGEST_DECADE))
        bottom = math.log10(spreads.min()) - math.log10(self.loss.total_cost) - 5
        return math.log(10) * np.arange(top, min(bottom, top - 1), -1.0)[:_MAX_DECADES]

    def maximise_evidence(self) -> _Laplace:
        """Scan, since unscaled features can give the evidence several peaks, and then refine."""
        from scipy.optimize import minimize_scalar

        grid = self.candidates()
        best = self.laplace(math.exp(grid[0]))

        def negative_evidence(log_alpha: float) -> float:
            nonlocal best
            found = self.laplace(math.exp(log_alpha))
            best = max(best, found, key=lambda fit: fit.log_evidence)
            return -found.log_evidence

        lowest = grid[0]
        for log_alpha in grid[1:]:
            try:
                negative_evidence(log_alpha)
            except np.linalg.LinAlgError:  # collinear features: weaker priors are lost in rounding
                break
            lowest = log_alpha
        peak, self.start = math.log(best.alpha), best.mode.weights
        bounds = max(peak - math.log(10), lowest), min(peak + math.log(10), grid[0])
        if bounds[0] < bounds[1]:
            minimize_scalar(negative_evidence, bounds=bounds, options={"xatol": 1e-4})
        return best


class BayesianLogisticRegression(LogOddsClassifier):
    """Logistic regression for two classes, with a Gaussian posterior over its weights.

    The prior is ``w ~ N(0, I / alpha)`` and ``b ~ N(0, 1 / intercept_alpha)``. With row weights
    ``s``, the posterior's mode minimises::

        sum(s_i * -log p(y_i | x_i)) + alpha * |w|^2 / 2 + intercept_alpha * b^2 / 2

    and its covariance is the inverse of that objective's Hessian (Laplace's approximation). A score
    of mean ``m`` and variance ``v`` is moderated to ``m / sqrt(1 + pi * v / 8)``, so probabilities
    move toward one half where the data say little. `decision_function` returns that value.

    Parameters
    ----------
    alpha : float or "evidence", default=1.0
        The prior precision of the weights: ``1 / C`` in `LogisticRegression`. "evidence" takes the
        one that maximises ``log_evidence_``.
    fit_intercept : bool, default=True
        Whether to add an intercept to the scores.
    intercept_alpha : float, default=1e-6
        The prior precision of the intercept. Evidences are comparable only at equal values.
    tol : float, default=1e-6
        As in `LogisticRegression`.
    max_iter : int, default=100
        The most Newton steps to take for one value of alpha.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    sigma_ : ndarray of shape (n_features + fit_intercept, n_features + fit_intercept)
        The posterior covariance. The intercept, if any, comes last.
    alpha_ : float
        The prior precision that was used.
    log_evidence_ : float
        Laplace's approximation to the log marginal likelihood.
    n_iter_ : int
    convergence_ : Convergence
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from cs725.linear_model import BayesianLogisticRegression
    >>> model = BayesianLogisticRegression().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict_proba([[3], [1000]])[:, 1].round(2)  # never sure, on four rows
    array([0.73, 0.89])
    """

    def __init__(
        self,
        alpha: float | str = 1.0,
        fit_intercept: bool = True,
        *,
        intercept_alpha: float = 1e-6,
        tol: float = 1e-6,
        max_iter: int = 100,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.intercept_alpha = intercept_alpha
        self.tol = tol
        self.max_iter = max_iter

    def _traits(self) -> dict[str, Any]:
        return super()._traits() | {"multi_class": False}

    def _encode(self, y: Data, n_rows: int) -> Indices:
        self.classes_, codes = encode_labels(check_labels(y, n_rows), min_classes=2)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.classes_)} classes: "
                "use LogisticRegression, or fit one class against the rest."
            )
        return codes

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Find the posterior.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            How many times each row was observed.

        Returns
        -------
        self
        """
        from scipy.linalg import lapack

        if isinstance(self.alpha, str):
            check_choice(self.alpha, "alpha", ("evidence",))
            alpha = None
        else:
            alpha = check_real(self.alpha, "alpha", above=0)
        intercept_alpha: float | None = check_real(self.intercept_alpha, "intercept_alpha", above=0)
        if not check_bool(self.fit_intercept, "fit_intercept"):
            intercept_alpha = None
        tol = check_real(self.tol, "tol", at_least=0)
        max_iter = check_int(self.max_iter, "max_iter")
        X = self._check_fit_matrix(X, sparse="csr")
        n, d = X.shape
        require_memory(
            3 * 8 * (d + 1) ** 2,
            f"The posterior covariance of {d} features",
            "Use fewer features, or LogisticRegression.",
        )
        loss = log_loss(self._encode(y, n), 2, check_weights(sample_weight, n))

        # The prior is the same in every direction, so the fit can be made in a mirror.
        origin, mirror = distant_origin(X), None
        if origin is not None and np.count_nonzero(origin) > 1:
            mirror = Reflection(origin)
            X = mirror.of_rows(X)
        with monitored() as monitor:
            problem = _Problem(X, loss, intercept_alpha, tol, max_iter, thread_count(), monitor)
            try:
                posterior = problem.maximise_evidence() if alpha is None else problem.laplace(alpha)
            except np.linalg.LinAlgError as error:
                raise ValueError(
                    "The posterior is singular to working precision. Standardise X or raise alpha."
                ) from error
        mode = posterior.mode
        sigma = symmetrise(lapack.dpotri(posterior.factor, overwrite_c=True)[0].T)
        self.coef_, self.intercept_ = mode.weights[:, :-1].copy(), mode.weights[:, -1].copy()
        self._mirrored: tuple[Floats, Floats] | None = None
        if mirror is not None:
            # Variances from the unmirrored covariance would cancel, so prediction keeps this one.
            self._mirrored, self.coef_ = (mirror.origin, sigma.copy()), mirror.of(self.coef_)
            sigma[:, :d] = mirror.of(sigma[:, :d])
            sigma[:d] = mirror.of(sigma[:d].T).T
        self.sigma_ = symmetrise(sigma)
        self.alpha_, self.log_evidence_ = posterior.alpha, posterior.log_evidence
        self.n_iter_, self.convergence_ = mode.n_iter, convergence_of(mode, tol)
        warn_unless_converged(self.convergence_, self, "Increase max_iter, tol or alpha.")
        return self

    def _score_variances(self, X: Checked) -> Floats:
        n, d = X.shape
        size = d + (len(self.sigma_) > d)
        origin, sigma = self._mirrored or (None, self.sigma_)
        sigma = check_shaped(sigma, "sigma_", (size, size), finite=False)
        variances = np.empty(n)
        step = max(1, _BLOCK_VALUES // size)
        for start in range(0, n, step):
            rows = X[start : start + step]
            if origin is not None:
                rows = Reflection(origin).of_rows(rows.toarray() if is_sparse(rows) else rows)
            spread = rows @ sigma[:d]
            total = rows.multiply(spread[:, :d]) if is_sparse(rows) else rows * spread[:, :d]
            variances[start : start + step] = np.ravel(total.sum(axis=1))
            if size > d:
                variances[start : start + step] += 2 * spread[:, d] + sigma[d, d]
        return np.maximum(variances, 0)

    def decision_function(self, X: Data) -> Array:
        """Return the moderated log odds of the second class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        X = self._check_new_matrix(X, sparse="csr", order="any")
        scores = self._scores(X)
        if scores.ndim != 1:
            raise ValueError("coef_ must have one row.")
        with np.errstate(over="ignore", invalid="ignore"):
            variances = self._score_variances(X)
        if not np.isfinite(variances).all():
            raise ValueError("The variance of a score overflows, or sigma_ holds NaN. Rescale X.")
        return scores / np.sqrt(1 + math.pi / 8 * variances)
