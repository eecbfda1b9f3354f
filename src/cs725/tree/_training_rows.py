"""Training data in a form that the engine reads, copying as little as possible."""

from typing import Any

import numpy as np

from cs725._base.arrays import is_pandas
from cs725._base.sparse import is_sparse
from cs725._base.tables import categorical_by_dtype, is_frame, read_columns, split_columns
from cs725._base.types import Array, Checked, Data, Floats
from cs725._core.splits.tables import Columns, is_readable
from cs725.tree._structure import check_rows

_FEW_ROWS = 256  # a copy of so short a column is cheaper than a view of it


def _has_categories(X: Data, selection: Any) -> bool:
    if isinstance(selection, str) and selection == "from_dtype":
        return not is_sparse(X) and bool(categorical_by_dtype(X).any())
    return selection is not None


def _is_one_array(frame: Data) -> bool:
    """Whether ``np.asarray`` of a data frame is known to be a view of numbers."""
    blocks = getattr(frame, "_mgr", None) if is_pandas(frame) else None
    return getattr(blocks, "is_single_block", False) and isinstance(frame.dtypes.iloc[0], np.dtype)


def _narrowed(values: Floats) -> Array:
    """The same numbers, in the smallest type that holds them."""
    for dtype in (np.uint8, np.int16, np.float32):
        with np.errstate(all="ignore"):
            narrow = values.astype(dtype)
        if ((narrow == values) | ((narrow != narrow) & np.isnan(values))).all():
            return narrow
    return values


def _read_columns(X: Data, selection: Any) -> tuple[Columns, list[Array | None]]:
    arrays, categories, columns = [], [], split_columns(X)
    checked = read_columns(X, columns, selection, "categorical_features")
    for column, (values, found) in zip(columns, checked):
        categories.append(found)
        if len(values) > _FEW_ROWS:
            own = np.asarray(column) if found is None else None
            is_view = own is not None and own.base is not None and is_readable(own)
            values = np.asarray(own) if is_view else _narrowed(values)
        arrays.append(np.require(values, requirements="A"))
    return Columns(arrays), categories


def _read_sparse(X: Data) -> Checked:
    checked = check_rows(X, "csc" if X.format == "csc" else "csr")
    only_widened = X.format == checked.format and np.may_share_memory(X.indices, checked.indices)
    return X if only_widened and is_readable(X.data) else checked


def read_training_rows(X: Data, categorical_features: Any) -> tuple[Any, list[Array | None] | None]:
    """X for `grow`, and the categories of each column or None if no column has any."""
    has_categories = _has_categories(X, categorical_features)
    if has_categories or (
        is_frame(X) and len(X) > _FEW_ROWS and X.shape[1] and not _is_one_array(X)
    ):
        columns, categories = _read_columns(X, categorical_features if has_categories else None)
        return columns, categories if any(found is not None for found in categories) else None
    if is_sparse(X):
        return _read_sparse(X), None
    if is_pandas(X):
        X = np.asarray(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and is_readable(X):
        return X, None
    return check_rows(X), None
