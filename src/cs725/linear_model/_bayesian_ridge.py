"""Ridge regression whose penalty and noise level maximise the evidence."""

from typing import Any, Self

import numpy as np

from cs725._base.arrays import check_shaped
from cs725._base.chunks import takes_chunks
from cs725._base.convergence import Convergence, warn_unless_converged
from cs725._base.machine import require_memory
from cs725._base.progress import monitored
from cs725._base.scalars import check_bool, check_int, check_real
from cs725._base.types import Data, Floats
from cs725._core.squares.gram import symmetrise
from cs725.linear_model._centred import EPSILON, bands, centred_blocks
from cs725.linear_model._factors import Spectrum
from cs725.linear_model._linear import CentredRegressor


class _Posterior:
    """The posterior of w for a noise precision and a prior precision, in the spectrum's basis."""

    def __init__(self, spectrum: Spectrum, weight: float, noise: float, prior: float) -> None:
        self.noise, self.prior = noise, prior
        values, targets = spectrum.values, spectrum.targets[0]
        self.precisions = noise * values**2 + prior
        rotated, shrinkage = noise * values * targets / self.precisions, prior / self.precisions
        self.coef = rotated @ spectrum.directions
        self.sq_norm = rotated @ rotated
        self.rss = spectrum.unexplained[0] + ((shrinkage * targets) ** 2).sum()
        self.n_determined = (noise * values**2 / self.precisions).sum()
        misfit = noise * self.rss + prior * self.sq_norm
        volume = np.log(shrinkage).sum() + weight * np.log(noise / (2 * np.pi))
        self.log_evidence = float(volume - misfit) / 2


class BayesianRidge(CentredRegressor):
    """Linear regression with a Gaussian prior whose strength is learnt from the data.

    The noise is N(0, 1 / alpha) and the prior of `w` is N(0, I / lambda). MacKay's updates find the
    two precisions that maximise the log evidence plus ``alpha_1 log(alpha) - alpha_2 alpha`` and
    the same term for lambda. The intercept is removed by centring.

    Parameters
    ----------
    max_iter : int, default=300
        The most updates.
    tol : float, default=1e-3
        The fit stops once an update changes `w` by less than this, summed over its entries.
    alpha_1, alpha_2 : float, default=1e-6
        The shape and the rate of the Gamma prior on the noise precision.
    lambda_1, lambda_2 : float, default=1e-6
        The same for the precision of `w`.
    alpha_init, lambda_init : float, optional
        The starting precisions; ``1 / var(y)`` and 1 for None.
    compute_score : bool, default=False
        Whether to keep `scores_`.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    copy_X : bool, default=True
        Has no effect: X is never changed.
    verbose : bool or int, default=False
        Whether to show progress.

    Attributes
    ----------
    coef_, sigma_ : ndarray of shape (n_features,) and (n_features, n_features)
        The posterior mean and covariance of `w`.
    intercept_ : float
    alpha_, lambda_ : float
        The precisions of the noise and of the prior.
    log_evidence_ : float
        The log density of the centred y given the centred X, `alpha_` and `lambda_`.
    scores_ : ndarray of shape (n_iterations + 1,)
        With `compute_score`, the maximised objective before each update and after the last.
    n_iter_ : int
    X_offset_, X_scale_ : ndarray of shape (n_features,)
        The means subtracted from X, and ones.
    convergence_ : cs725.Convergence

    Examples
    --------
    >>> from cs725.linear_model import BayesianRidge
    >>> model = BayesianRidge().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> mean, std = model.predict([[4]], return_std=True)
    >>> mean.round(1), std.round(1)
    (array([9.4]), array([1.2]))
    """

    def __init__(
        self,
        *,
        max_iter: int = 300,
        tol: float = 1e-3,
        alpha_1: float = 1e-6,
        alpha_2: float = 1e-6,
        lambda_1: float = 1e-6,
        lambda_2: float = 1e-6,
        alpha_init: float | None = None,
        lambda_init: float | None = None,
        compute_score: bool = False,
        fit_intercept: bool = True,
        copy_X: bool = True,
        verbose: Any = False,
    ) -> None:
        self.max_iter = max_iter
        self.tol = tol
        self.alpha_1 = alpha_1
        self.alpha_2 = alpha_2
        self.lambda_1 = lambda_1
        self.lambda_2 = lambda_2
        self.alpha_init = alpha_init
        self.lambda_init = lambda_init
        self.compute_score = compute_score
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.verbose = verbose

    @takes_chunks
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit to `X` and `y`. A weight counts as that many rows."""
        check_int(self.max_iter, "max_iter", at_least=1)
        check_real(self.tol, "tol", above=0)
        for name in ("alpha_1", "alpha_2", "lambda_1", "lambda_2", "alpha_init", "lambda_init"):
            if getattr(self, name) is not None or not name.endswith("init"):
                check_real(getattr(self, name), name, at_least=0)
        check_bool(self.compute_score, "compute_score")
        check_bool(self.copy_X, "copy_X")
        data, y = self._centre(X, y, sample_weight)
        d, weight = data.n_features, data.total_weight
        require_memory(24 * d**2, "The posterior covariance", "Use fewer features, or RidgeCV.")
        spectrum = Spectrum.of(data, 0)
        noise = (
            1 / (data.y_variance() + EPSILON) if self.alpha_init is None else float(self.alpha_init)
        )
        prior = 1.0 if self.lambda_init is None else float(self.lambda_init)
        with np.errstate(all="ignore"):
            posterior = self._maximise_evidence(spectrum, weight, noise, prior)
        self._set_solution(data, posterior.coef[None], X, y, flat=True)
        scaled = spectrum.directions / np.sqrt(posterior.precisions)[:, None]
        sigma = scaled.T @ scaled
        if len(scaled) < d:
            for rows in bands(d):  # the prior alone holds in the directions that X does not span
                outside = -spectrum.directions.T[rows] @ spectrum.directions
                outside[:, rows] += np.eye(len(outside))
                sigma[rows] += outside / posterior.prior
            symmetrise(sigma)
        dtype = self.coef_.dtype
        self.sigma_ = sigma.astype(dtype, copy=False)
        self.alpha_, self.lambda_ = dtype.type(posterior.noise), dtype.type(posterior.prior)
        self.X_offset_, self.X_scale_ = data.x_mean.astype(dtype), np.ones(d, dtype)
        self.log_evidence_, self.n_iter_ = posterior.log_evidence, self.convergence_.n_iter
        self.scores_: Any = self.convergence_.history.copy() if self.compute_score else []
        warn_unless_converged(self.convergence_, self, "Increase max_iter or tol.")
        return self

    def _objective(self, posterior: _Posterior) -> float:
        noise = self.alpha_1 * np.log(posterior.noise) - self.alpha_2 * posterior.noise
        prior = self.lambda_1 * np.log(posterior.prior) - self.lambda_2 * posterior.prior
        return float(posterior.log_evidence + noise + prior)

    def _maximise_evidence(
        self, spectrum: Spectrum, weight: float, noise: float, prior: float
    ) -> _Posterior:
        now = _Posterior(spectrum, weight, noise, prior)
        history, change, last = [self._objective(now)], np.inf, None
        with monitored(self.verbose, "BayesianRidge", "objective") as monitor:
            while len(history) <= self.max_iter and not change < self.tol:
                change = np.inf if last is None else float(abs(now.coef - last).sum())
                prior = (now.n_determined + 2 * self.lambda_1) / (now.sq_norm + 2 * self.lambda_2)
                noise = (weight - now.n_determined + 2 * self.alpha_1) / (
                    now.rss + 2 * self.alpha_2
                )
                if not (0 < prior < np.inf and 0 < noise < np.inf):
                    raise ValueError(
                        "The evidence has no maximum at finite, positive precisions. Give alpha_1, "
                        "alpha_2, lambda_1 and lambda_2 positive values."
                    )
                last, now = now.coef, _Posterior(spectrum, weight, noise, prior)
                history.append(self._objective(now))
                monitor.report(len(history) - 1, history[-1])
        self.convergence_ = Convergence(
            change < self.tol, len(history) - 1, history[-1], np.array(history), change, None
        )
        return now

    def predict(self, X: Data, return_std: bool = False) -> Any:
        """Return the predictive mean of each row and, with `return_std`, its standard deviation."""
        checked = self._check_query(X)
        mean = self._evaluate(checked, X)
        if not return_std:
            return mean
        sigma = check_shaped(self.sigma_, "sigma_", (self.n_features_in_,) * 2)
        variance: Floats = np.empty(len(mean))
        for rows, block in centred_blocks(checked, self.X_offset_):
            variance[rows] = (block @ sigma * block).sum(axis=1)
        return mean, np.sqrt(np.maximum(variance, 0) + 1 / self.alpha_).astype(mean.dtype)
