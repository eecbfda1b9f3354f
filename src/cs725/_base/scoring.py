"""The scorers behind every ``scoring=`` parameter. Higher is always better."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cs725._base.scalars import invalid
from cs725._base.scores import accuracy, as_columns, r_squared, share_explained
from cs725._base.targets import check_labels, check_targets, check_weights
from cs725._base.types import Array, Data, Floats

# From (y, predicted, weights), the first two with a column for each output, to a value for each.
_Loss: TypeAlias = Callable[[Floats, Floats, Floats], Floats]


def _mean(values: Floats, weights: Floats) -> Floats:
    return weights @ values / weights.sum()


def _median(values: Floats, weights: Floats) -> Floats:
    """Midway between the lowest and the highest weighted median."""
    low, high = (
        np.quantile(sign * values, 0.5, axis=0, weights=weights, method="inverted_cdf")
        for sign in (1, -1)
    )
    return (low - high) / 2


def _variance(values: Floats, weights: Floats) -> Floats:
    return _mean((values - _mean(values, weights)) ** 2, weights)


def _squared_error(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    return _mean((y - predicted) ** 2, weights)


def _absolute_error(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    return _mean(abs(y - predicted), weights)


def _relative_error(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    return _mean(abs(y - predicted) / np.maximum(abs(y), np.finfo(float).eps), weights)


def _squared_log_error(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    if min(y.min(), predicted.min()) <= -1:
        raise ValueError("The logarithmic error needs targets and predictions above -1.")
    return _squared_error(np.log1p(y), np.log1p(predicted), weights)


def _poisson_deviance(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    if y.min() < 0 or predicted.min() <= 0:
        raise ValueError("The Poisson deviance needs targets >= 0 and predictions > 0.")
    return 2 * _mean(y * np.log(np.where(y > 0, y / predicted, 1)) - y + predicted, weights)


def _gamma_deviance(y: Floats, predicted: Floats, weights: Floats) -> Floats:
    if min(y.min(), predicted.min()) <= 0:
        raise ValueError("The gamma deviance needs positive targets and predictions.")
    return 2 * _mean(np.log(predicted / y) + y / predicted - 1, weights)


def _explained_variance(y: Floats, predicted: Floats, weights: Floats) -> float:
    y, predicted = as_columns(y, predicted)
    return share_explained(_variance(y - predicted, weights), _variance(y, weights))


def _explained_absolute_error(y: Floats, predicted: Floats, weights: Floats) -> float:
    y, predicted = as_columns(y, predicted)
    baseline = _absolute_error(y, _median(y, weights), weights)
    return share_explained(_absolute_error(y, predicted, weights), baseline)


def _negated(loss: _Loss) -> Callable[[Floats, Floats, Floats], float]:
    return lambda y, predicted, weights: -float(loss(*as_columns(y, predicted), weights).mean())


_LOSSES: dict[str, _Loss] = {
    "mean_squared_error": _squared_error,
    "root_mean_squared_error": lambda *data: np.sqrt(_squared_error(*data)),
    "mean_absolute_error": _absolute_error,
    "mean_absolute_percentage_error": _relative_error,
    "median_absolute_error": lambda y, predicted, weights: _median(abs(y - predicted), weights),
    "max_error": lambda y, predicted, weights: abs(y - predicted)[weights > 0].max(axis=0),
    "mean_squared_log_error": _squared_log_error,
    "root_mean_squared_log_error": lambda *data: np.sqrt(_squared_log_error(*data)),
    "mean_poisson_deviance": _poisson_deviance,
    "mean_gamma_deviance": _gamma_deviance,
}
LABEL_SCORES: dict[str, Callable[[Array, Array, Floats], float]] = {"accuracy": accuracy}
REAL_SCORES: dict[str, Callable[[Floats, Floats, Floats], float]] = {
    "r2": r_squared,
    "explained_variance": _explained_variance,
    "d2_absolute_error_score": _explained_absolute_error,
} | {f"neg_{name}": _negated(loss) for name, loss in _LOSSES.items()}


@dataclass(frozen=True)
class Scorer:
    """Calls what ``scoring=`` names as ``scorer(model, X, y, sample_weight)``.

    That is None for the model's own ``score``, the name of a measure, or a function of
    ``(model, X, y)``, which is given the weights if it has a ``sample_weight`` parameter.
    """

    scoring: Any

    def __post_init__(self) -> None:
        names = [*LABEL_SCORES, *REAL_SCORES]
        named = isinstance(self.scoring, str) and self.scoring in names
        if not (named or self.scoring is None or callable(self.scoring)):
            raise invalid("scoring", f"None, a callable or one of {sorted(names)}", self.scoring)

    def __call__(self, model: Any, X: Data, y: Data, sample_weight: Data = None) -> float:
        if isinstance(self.scoring, str):
            predicted = np.asarray(model.predict(X))
            weights = check_weights(sample_weight, len(predicted))
            if self.scoring in LABEL_SCORES:
                labels = check_labels(y, len(predicted), multi_output=True)
                return LABEL_SCORES[self.scoring](labels, predicted, weights)
            targets = check_targets(y, len(predicted), multi_output=True)
            return REAL_SCORES[self.scoring](targets, predicted, weights)
        function, first = (model.score, ()) if self.scoring is None else (self.scoring, (model,))
        if sample_weight is None or "sample_weight" not in inspect.signature(function).parameters:
            return float(function(*first, X, y))
        return float(function(*first, X, y, sample_weight=sample_weight))
