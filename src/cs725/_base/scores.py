"""The default scores of classifiers and regressors, on checked arrays."""

import numpy as np

from cs725._base.errors import warn
from cs725._base.types import Array, Floats


def accuracy(y: Array, predicted: Array, weights: Floats) -> float:
    """The weighted share of rows whose every output is right."""
    if (y.dtype.kind in "biuf") != (predicted.dtype.kind in "biuf"):
        raise ValueError("y and the model's classes must both be strings or both be numbers.")
    y, predicted = as_columns(y, predicted)
    return float(np.average((y == predicted).all(axis=1), weights=weights))


def r_squared(y: Floats, predicted: Floats, weights: Floats) -> float:
    """R^2, averaged over outputs. A constant output scores 1 if predicted exactly, else 0."""
    y, predicted = as_columns(y, predicted)
    if len(y) < 2:
        warn("R^2 score is not well-defined with less than two samples.")
        return float("nan")
    error = weights @ (y - predicted) ** 2
    spread = weights @ (y - np.average(y, axis=0, weights=weights)) ** 2
    return share_explained(error, spread)


def share_explained(error: Floats, spread: Floats) -> float:
    """1 - error / spread, averaged over outputs. With no spread it is 1 for no error, else 0."""
    unexplained = np.divide(error, spread, out=(error > 0).astype(np.float64), where=spread > 0)
    return float(1 - unexplained.mean())


def as_columns(y: Array, predicted: Array) -> tuple[Array, Array]:
    y, predicted = y.reshape(len(y), -1), predicted.reshape(len(predicted), -1)
    if y.shape != predicted.shape:
        raise ValueError(f"y has {y.shape[1]} outputs, but the model has {predicted.shape[1]}.")
    return y, predicted
