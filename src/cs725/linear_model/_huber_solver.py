"""Huber regression with its scale, by a primal-dual interior-point method.

With residuals r, weights s and S their sum, half the objective is

    max over |u| <= epsilon of   sum s (u r + sigma (1 - u^2) / 2) + alpha |w|^2 / 2,

so the dual asks that sum s u = 0 and sum s u^2 <= S, with sigma the multiplier of the latter. The
primal is not smooth where sigma = 0, and that is where the optimum lies whenever about half of the
rows can be fitted exactly. Keeping u as a variable makes that case like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cs725._base.convergence import Convergence
from cs725._base.types import Floats
from cs725.linear_model._centred import EPSILON, Centred, centre
from cs725.linear_model._factors import Cholesky

_PATIENCE = 4
_JITTER = 1e-13


@dataclass(frozen=True)
class Estimate:
    """`offset` is the fitted value at the mean of X, less the mean of y."""

    coef: Floats
    offset: float
    scale: float


@dataclass
class _Point:
    """An iterate or a step. The constraints are u <= epsilon, -u <= epsilon and then the ball."""

    coef: Floats
    offset: float
    u: Floats
    slacks: Floats
    multipliers: Floats


@dataclass(frozen=True)
class _Verdict:
    objective: float
    gap: float | None
    excess: float  # an estimate of the gap that needs no penalty, and leaves rounding out
    core: float  # the objective without the outliers, which swell it but hardly move the fit

    def sharpened(self, worse: "_Verdict") -> "_Verdict":
        """This verdict, with the lower bounds of one on a worse fit where those are higher."""
        lead, gap = worse.objective - self.objective, self.gap
        if gap is not None and worse.gap is not None:
            gap = min(gap, worse.gap - lead)
        return replace(self, gap=gap, excess=min(self.excess, max(worse.excess - lead, 0)))


def _total(weights: Floats, values: Floats) -> float:
    return float(np.einsum("i,i", weights, values))


class HuberProblem:
    def __init__(self, data: Centred, epsilon: float, alpha: float) -> None:
        self.data, self.epsilon, self.alpha = data, epsilon, alpha
        self.y, self.weights = data.Y[:, 0], data.weights
        self.constraint_weights = np.concatenate([data.weights, data.weights, [data.total_weight]])

    def _residuals(self, coef: Floats, offset: float) -> Floats:
        return self.data.residuals(self.y - offset, coef)[0]

    def _judge(self, fit: Estimate, r: Floats, u: Floats) -> _Verdict:
        data, s, sigma = self.data, self.weights, fit.scale
        clipped = np.clip(r, -self.epsilon * sigma, self.epsilon * sigma)
        penalty = self.alpha * float(fit.coef @ fit.coef)
        core = data.total_weight * sigma + penalty
        objective = core + _total(s, clipped / sigma * (2 * r - clipped))
        u = u - data.fit_intercept * _total(s, u) / data.total_weight
        radius = np.sqrt(_total(s, u * u) / data.total_weight)
        u /= max(1, radius, abs(u[s > 0]).max() / self.epsilon)
        slack = max(objective - penalty - 2 * _total(s, u * r), 0)
        descent = data.residuals(u)[1] - self.alpha * fit.coef
        reach = abs(fit.coef) @ np.sqrt(data.sq_norms) + np.sqrt(data.y_sq_norms[0])
        rounding = 32 * EPSILON * float(objective + np.sqrt(data.total_weight) * reach)
        varying = data.sq_norms > 0
        slope = np.sqrt((descent[varying] ** 2 / data.sq_norms[varying]).sum())
        possible_gain, gap = 2 * slope * reach, None
        if self.alpha > 0:
            bound = float(descent @ descent) / self.alpha
            possible_gain, gap = min(possible_gain, bound), min(slack + bound, objective) + rounding
        excess = max(min(slack + possible_gain, objective) - rounding, 0) * data.y_sq_norms.any()
        return _Verdict(objective, gap, float(excess), max(core, objective / 1000))

    def solve(
        self, start: Estimate | None, tol: float, max_iter: int
    ) -> tuple[Estimate, Convergence]:
        """Aim for a relative excess of ``tol**2``, and settle for `tol` if rounding stops that."""
        data = self.data
        spread = _total(self.weights, abs(self.y)) / data.total_weight
        if start is None or not spread:
            start = Estimate(np.zeros(data.n_features), 0.0, spread or 10 * EPSILON)
        r = self._residuals(start.coef, start.offset)
        u = np.clip(r, -self.epsilon * start.scale, self.epsilon * start.scale) / start.scale
        best, verdict = start, self._judge(start, r, u)
        point, history, n_idle = self._interior(start, r, u), [verdict.objective], 0
        last = verdict
        while True:
            # The objective of an exact fit is mostly rounding, so there y sets the unit.
            residual = verdict.excess / max(verdict.objective, 1e-7 * data.total_weight * spread)
            converged = residual <= max(tol, 1e-12)
            done = verdict.excess <= tol**2 * verdict.core or (converged and n_idle >= _PATIENCE)
            if done or len(history) > max_iter or not self._advance(point, r):
                break
            fit = Estimate(point.coef, point.offset, float(point.multipliers[-1]))
            r = self._residuals(fit.coef, fit.offset)
            new = self._judge(fit, r, point.u)
            fell = new.objective < verdict.objective - tol * verdict.core / 1000
            n_idle = 0 if fell or new.excess < last.excess / 2 else n_idle + 1
            if new.objective <= verdict.objective:
                best, verdict = fit, new.sharpened(verdict)
            else:
                verdict = verdict.sharpened(new)
            last = new
            history.append(verdict.objective)
        return best, Convergence(
            converged, len(history) - 1, verdict.objective, np.array(history), residual, verdict.gap
        )

    def _interior(self, start: Estimate, r: Floats, u: Floats) -> _Point:
        sigma = max(start.scale, 0.1 * _total(self.weights, abs(r)) / self.data.total_weight)
        u = np.clip(u, -1, 1) / 2
        beyond = r - sigma * u
        slacks = np.concatenate([self.epsilon - u, self.epsilon + u, [0.5]])
        floor = sigma / (2 * self.epsilon)
        multipliers = np.concatenate(
            [floor + beyond.clip(0), floor - beyond.clip(None, 0), [sigma]]
        )
        return _Point(start.coef, start.offset, u, slacks, multipliers)

    def _advance(self, point: _Point, r: Floats) -> bool:
        """Take one of Mehrotra's predictor-corrector steps, unless rounding leaves none."""
        products = point.slacks * point.multipliers
        mean = _total(self.constraint_weights, products) / (3 * self.data.total_weight)
        if not mean > 1e-8 * EPSILON**2 * np.sqrt(self.data.y_sq_norms[0] / self.data.total_weight):
            return False
        newton = self._linearise(point, r)
        if newton is None:
            return False
        trial = newton(-products)
        length = min(1, _longest_step(point, trial))
        reached = (point.slacks + length * trial.slacks) * (
            point.multipliers + length * trial.multipliers
        )
        ratio = _total(self.constraint_weights, reached) / _total(self.constraint_weights, products)
        step = newton(mean * ratio**3 - products - length * trial.slacks * trial.multipliers)
        length = min(1, 0.995 * _longest_step(point, step))
        if not (length > 0 and np.isfinite(step.u).all()):
            return False
        for name, change in vars(step).items():
            setattr(point, name, getattr(point, name) + length * change)
        return True

    def _linearise(self, point: _Point, r: Floats) -> Callable[[Floats], _Point] | None:
        """Newton's step, as a function of the change wanted in slacks * multipliers.

        Eliminating u leaves weighted least squares on the columns of X and u, for w and sigma.
        """
        data, s, u, n = self.data, self.weights, point.u, len(r)
        sigma, ratios = point.multipliers[-1], point.multipliers / point.slacks
        stiffness = sigma + ratios[:n] + ratios[n:-1]
        # Multiplying through by sigma keeps the weights at most s.
        weights = s * (sigma / stiffness)
        local = centre(data.X, u, weights, data.fit_intercept, data.n_threads)
        shift = np.append(
            np.full(data.n_features, self.alpha * sigma), data.total_weight * point.slacks[-1]
        )
        solve = _normal_solver(local, shift)
        if solve is None:
            return None
        row_error = r - sigma * u - point.multipliers[:n] + point.multipliers[n:-1]
        ball_error = _total(s, 1 - u * u) / 2 - data.total_weight * point.slacks[-1]
        centred_u, u_mean = local.Y[:, 0], local.y_mean[0]

        def newton(wanted: Floats) -> _Point:
            pushes = wanted / point.slacks
            h = row_error - pushes[:n] + pushes[n:-1]
            targets = h + stiffness * u
            for_coef = local.residuals(targets)[1] - shift[:-1] * point.coef
            for_scale = _total(weights, centred_u * h) + data.total_weight * wanted[-1]
            for_scale -= sigma * (ball_error + u_mean * _total(s, u))
            solution = solve(np.append(for_coef, for_scale))
            coef, scale = solution[:-1], solution[-1]
            level = data.fit_intercept * _total(weights, targets) / local.total_weight
            du = local.residuals(h - level - scale * centred_u, coef)[0] / stiffness
            offset = level - (local.x_mean - data.x_mean) @ coef - u_mean * scale
            slacks = np.concatenate([-du, du, [(wanted[-1] - point.slacks[-1] * scale) / sigma]])
            multipliers = pushes - ratios * slacks
            multipliers[-1] = scale
            return _Point(coef, offset, du, slacks, multipliers)

        return newton


def _longest_step(point: _Point, step: _Point) -> float:
    fall = -min((step.slacks / point.slacks).min(), (step.multipliers / point.multipliers).min())
    return 1 / fall if fall > 0 else np.inf


def _normal_solver(local: Centred, shift: Floats) -> Callable[[Floats], Floats] | None:
    """Solves with the Gram matrix of X and the one target, plus diag(shift)."""
    diagonal = np.append(local.sq_norms, local.y_sq_norms)
    if local.gram_fits or local.n_features <= 256:
        gram = local.gram()
        for jitter in (_JITTER, 1e3 * _JITTER, 1e6 * _JITTER):
            cholesky = Cholesky(gram, shift + jitter * diagonal, local.n_threads)
            if cholesky.rcond > 0:
                return cholesky.solve
        return None

    from scipy.sparse.linalg import LinearOperator, cg

    u = local.Y[:, 0]
    diagonal = diagonal + shift
    scale = np.divide(1, np.sqrt(diagonal), out=np.zeros(len(shift)), where=diagonal > 0)

    def product(z: Floats) -> Floats:
        z = scale * z
        fitted, for_coef = local.residuals(z[-1] * u, -z[:-1])
        return scale * (np.append(for_coef, _total(local.weights, u * fitted)) + shift * z)

    operator = LinearOperator((len(shift),) * 2, product, dtype=np.float64)
    return lambda right: scale * cg(operator, scale * right, rtol=1e-8, maxiter=500)[0]
