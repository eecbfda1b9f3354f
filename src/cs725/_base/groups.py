"""Labels that put rows into groups."""

import numpy as np

from cs725._base.arrays import as_array
from cs725._base.targets import encode_labels
from cs725._base.types import Array, Data, Indices


def encode_groups(groups: Data, n_rows: int, name: str) -> tuple[Array, Indices]:
    """The sorted labels, and each row's position among them."""
    labels = as_array(groups, name)
    if labels.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), one a row, but has {labels.shape}.")
    if labels.dtype.kind == "U" and not isinstance(groups, np.ndarray):
        # NumPy would turn a NaN or a number among strings into a string.
        labels = labels if all(isinstance(g, str) for g in groups) else np.array(groups, object)
    try:
        if not any(label is None for label in labels[:1]) and (labels == labels).all():
            return encode_labels(labels)
    except TypeError:
        pass
    raise ValueError(f"{name} must hold labels of one kind, with none missing.")


def rows_of_groups(codes: Indices, n_groups: int) -> list[Indices]:
    """The rows of each group, in their original order."""
    ends = np.bincount(codes, minlength=n_groups).cumsum()
    return np.split(codes.argsort(kind="stable"), ends[:-1])
