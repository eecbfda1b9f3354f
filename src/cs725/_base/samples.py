"""Counting and taking the samples of any data set, with their values left unread."""

import numpy as np

from cs725._base.arrays import check_matrix, is_pandas
from cs725._base.sparse import is_sparse
from cs725._base.types import Data, Indices


def count(X: Data) -> int:
    shape = getattr(X, "shape", None)
    if not (shape or (shape is None and (hasattr(X, "__len__") or hasattr(X, "__array__")))):
        raise TypeError(f"Expected a sequence of samples, got {type(X).__name__}.")
    return shape[0] if shape else len(X if hasattr(X, "__len__") else np.asarray(X))


def indexable(X: Data) -> Data:
    if is_sparse(X):
        checked = check_matrix(X, sparse="csr", allow_nan=True)
        return checked.astype(X.dtype, copy=False)
    return X if X is None or hasattr(X, "__getitem__") else np.asarray(X)


def take(X: Data, rows: Indices) -> Data:
    """The rows of an `indexable` data set, in a container of the same kind."""
    if X is None:
        return None
    if is_pandas(X):
        return X.iloc[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows.tolist()]
