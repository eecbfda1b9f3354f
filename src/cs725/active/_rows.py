"""Joining batches of rows: arrays, sparse matrices, data frames or lists."""

import copy
import sys

import numpy as np

from cs725._base.arrays import is_pandas
from cs725._base.sparse import is_sparse
from cs725._base.types import Data


def _is_polars(rows: Data) -> bool:
    return type(rows).__module__.startswith("polars.")


def stack(old: Data, new: Data) -> Data:
    """The old rows, if any, and then a copy of the new."""
    new = copy.deepcopy(new)
    if type(new).__name__ == "Categorical":  # as an array it would lose its order
        new = sys.modules["pandas"].Series(new)
    if old is None:
        return new
    if is_sparse(old) or is_sparse(new):
        from scipy import sparse

        return sparse.vstack([sparse.csr_array(old), sparse.csr_array(new)], format="csr")
    if (hasattr(old, "columns") or hasattr(new, "columns")) and (
        type(old) is not type(new) or list(old.columns) != list(new.columns)
    ):
        raise ValueError("Every batch must be a data frame with the same columns, or none may be.")
    if is_pandas(old) and is_pandas(new):
        return sys.modules["pandas"].concat([old, new], ignore_index=True)
    if _is_polars(old) and _is_polars(new):
        if not hasattr(old, "columns"):  # polars widens the dtypes of frames, but not of series
            return stack(old.to_frame(), new.to_frame(old.name)).to_series()
        return sys.modules["polars"].concat([old, new], how="vertical_relaxed")
    if isinstance(old, (list, tuple)):
        return [*old, *new]
    old, new = np.asarray(old), np.asarray(new)
    if (old.dtype.kind in "SU") != (new.dtype.kind in "SU") and object not in (
        old.dtype,
        new.dtype,
    ):
        raise ValueError("One batch holds strings and another numbers. Use one kind throughout.")
    return np.concatenate([old, new])
