"""Taking some of the samples of any data set: rows of a table, or whole sequences."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cs725._base.arrays import check_indices, check_matrix, is_pandas
from cs725._base.folds import Fold, check_folds
from cs725._base.sparse import is_sparse
from cs725._base.types import Data, Indices
from cs725._base.wrappers import needs_targets, traits_of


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


def _is_array(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or bool(getattr(value, "shape", None))


def _has_classes(y: Data) -> bool:
    """Whether y is one label for each sample, so that folds can be stratified."""
    if (
        y is None
        or is_sparse(y)
        or (isinstance(y, list) and y and _is_array(y[0]) and len(y[0]) != 1)
    ):
        return False
    labels = np.asarray(y)
    if labels.shape[1:] not in ((), (1,)):
        return False
    return labels.dtype.kind != "f" or bool((labels == np.round(labels)).all())


@dataclass
class Part:
    """Some samples, with the arguments of ``fit`` that belong to them."""

    X: Data
    y: Data
    params: dict[str, Any]
    rows: Indices  # of the whole X

    def fit_arguments(self) -> tuple[Data, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)


class Samples:
    """A data set, split by row or, if `params` has ``lengths``, by whole sequence."""

    def __init__(self, estimator: Any, X: Data, y: Data, params: dict[str, Any] | None) -> None:
        if not hasattr(estimator, "fit") or isinstance(estimator, type):
            raise TypeError(f"estimator must be a model with a fit method, not {estimator!r}.")
        self.X, self.y, self.params = indexable(X), indexable(y), dict(params or {})
        self.traits, self.n_rows = traits_of(estimator), count(self.X)
        if y is None and needs_targets(self.traits):
            raise ValueError("This model requires y to be passed, but the target y is None.")
        self.size = self.n_rows
        self.lengths = self.params.get("lengths")
        if self.lengths is not None:
            self.lengths = check_indices(self.lengths, "lengths", self.n_rows + 1)
            if self.lengths.sum() != self.n_rows:
                raise ValueError(f"lengths must add up to the {self.n_rows} rows of X.")
            self.size = len(self.lengths)
        if y is not None and count(self.y) != self.n_rows:
            sizes = [self.n_rows, count(self.y)]
            raise ValueError(f"Found input variables with inconsistent numbers of samples: {sizes}")
        if self.traits.get("pairwise"):
            self.X = self.X if is_sparse(self.X) else np.asarray(self.X)
            if self.X.shape != (self.n_rows, self.n_rows):
                raise ValueError("A precomputed kernel or distance matrix X must be square.")

    def folds(self, cv: Any, groups: Data) -> list[Fold]:
        if self.lengths is not None:
            return check_folds(cv, np.empty((self.size, 0)), None, groups)
        stratify = self.traits.get("estimator_type") == "classifier" and _has_classes(self.y)
        X = self.X if hasattr(self.X, "shape") else np.empty((self.size, 0))
        return check_folds(cv, X, self.y, groups, stratify=stratify)

    def part(self, chosen: Indices, training: Indices) -> Part:
        """The `chosen` samples, for a model that is fitted on the `training` ones."""
        rows = chosen
        if self.lengths is not None:
            lengths, ends = self.lengths[chosen], self.lengths.cumsum()[chosen]
            rows = (ends - lengths.cumsum()).repeat(lengths) + np.arange(lengths.sum())
        params = {}
        for name, value in self.params.items():
            size = count(value) if _is_array(value) else None
            which = rows if size == self.n_rows else chosen if size == self.size else None
            params[name] = value if which is None else take(value, which)
        X = take(self.X, rows)
        return Part(
            X[:, training] if self.traits.get("pairwise") else X, take(self.y, rows), params, rows
        )
