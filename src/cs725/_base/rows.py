"""Some rows of a table whose values are left for a distribution to read."""

from typing import Any

import numpy as np

from cs725._base.arrays import _check_shape, check_matrix
from cs725._base.sparse import is_sparse
from cs725._base.tables import as_table, is_frame
from cs725._base.targets import check_weights
from cs725._base.types import Data, Floats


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
