"""The data and the known parameters that a distribution is given."""

from typing import Any

import numpy as np

from cs725._base.arrays import _check_shape, as_floats, check_matrix
from cs725._base.scalars import check_real, invalid
from cs725._base.sparse import is_sparse
from cs725._base.tables import as_table, is_frame
from cs725._base.targets import check_weights
from cs725._base.types import Array, Data, Floats


def as_rows(X: Data, flat_is_column: bool = True) -> Data:
    """X as a 2-D frame, array or CSR matrix, with its values left unread."""
    if is_sparse(X):
        return check_matrix(X, sparse="csr", allow_nan=True)
    X = as_table(X)
    if flat_is_column and len(X.shape) == 1:
        X = X[:, None]
    _check_shape(tuple(X.shape), "X", 1, 1)
    return X


def take(X: Data, rows: Any = slice(None), columns: Any = slice(None)) -> Data:
    """Some rows or some columns, by position, of what `as_rows` returns."""
    return X.iloc[rows, columns] if is_frame(X) and hasattr(X, "iloc") else X[rows, columns]


def weighted_rows(X: Data, sample_weight: Data, **options: Any) -> tuple[Data, Floats | None]:
    """The rows of positive weight and their weights. The others must not even add a category."""
    if sample_weight is None:
        return X, None
    weights = check_weights(sample_weight, X.shape[0], **options)
    if weights.all() or not weights.any():
        return X, weights
    kept = np.flatnonzero(weights)
    return take(X, rows=kept), weights[kept]


def total_weight(data: Any, weights: Floats | None) -> float:
    return float(data.shape[0] if weights is None else weights.sum())


def per_column(value: Any, name: str, n_features: int | None, domain: str = "positive") -> Floats:
    """A parameter given as one number or as one for each column, as a fresh vector."""
    array = np.atleast_1d(as_floats(value, name))
    if n_features is None:
        n_features = max(len(array), 1)
    if array.shape not in ((1,), (n_features,)):
        raise invalid(name, f"a number or a vector of length {n_features}", value)
    inside = {
        "finite": True,
        "positive": array > 0,
        "non-negative": array >= 0,
        "between 0 and 1": (array >= 0) & (array <= 1),
    }[domain]
    if not (np.isfinite(array) & inside).all():
        raise invalid(name, domain if domain == "finite" else f"finite and {domain}", value)
    return np.broadcast_to(array, n_features).copy()


def probabilities(value: Any, name: str, size: int | None = None) -> Floats:
    """A vector of probabilities that sum to 1."""
    array = as_floats(value, name)
    if array.ndim != 1 or size not in (None, len(array)):
        raise invalid(name, f"a vector of {size or 'some'} probabilities", value)
    if not ((array >= 0).all() and abs(array.sum() - 1) <= 1e-6):
        raise invalid(name, "made of non-negative numbers that sum to 1", value)
    return array / array.sum()


def refuse_outside(outside: Array, family: str, support: str) -> None:
    """Refuse training data if any row is marked as outside the support."""
    if outside.any():
        raise ValueError(
            f"{family} needs {support}, but row {outside.argmax()} of X has another value. "
            "Transform X, or choose another distribution."
        )


def tail_probabilities(level: Any) -> tuple[float, float]:
    """The probabilities below the two ends of an equal-tailed interval."""
    tail = (1 - check_real(level, "level", above=0, below=1)) / 2
    return tail, 1 - tail
