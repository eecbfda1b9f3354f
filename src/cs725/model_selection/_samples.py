"""The parts of a data set that folds name: rows of a table, or whole sequences."""

import inspect
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from cs725._base.arrays import check_indices
from cs725._base.folds import Fold, check_folds
from cs725._base.samples import count, indexable, take
from cs725._base.sparse import is_sparse
from cs725._base.types import Data, Indices
from cs725._base.wrappers import data_for, last_step, needs_targets, prepared, traits_of

# Arguments of ``fit`` that describe the rows, so that prediction needs them too.
_DESCRIPTIONS = ("lengths", "tasks")


def _is_array(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or bool(getattr(value, "shape", None))


def _has_classes(y: Data) -> bool:
    """Whether y is one label for each sample, so that folds can be stratified."""
    if y is None or is_sparse(y):
        return False
    if isinstance(y, list) and y and _is_array(y[0]) and any(len(row) != 1 for row in y):
        return False
    labels = np.asarray(y)
    if labels.shape[1:] not in ((), (1,)):
        return False
    return labels.dtype.kind != "f" or bool((labels == np.round(labels)).all())


def _descriptions(params: dict[str, Any]) -> dict[str, Any]:
    """Without the prefix of a pipeline's step."""
    plain = {name.rpartition("__")[2]: value for name, value in params.items()}
    return {name: plain[name] for name in _DESCRIPTIONS if plain.get(name) is not None}


class _Informed:
    """A fitted model whose methods get the rows' `descriptions`, which a scorer would omit."""

    def __init__(self, model: Any, descriptions: dict[str, Any]) -> None:
        self._model, self._descriptions = model, descriptions

    def __getattr__(self, name: str) -> Any:
        method = getattr(last_step(self._model), name, None)
        wanted = inspect.signature(method).parameters if inspect.ismethod(method) else {}
        passes_on = "X" in wanted and "params" in wanted  # as a search does
        extra = {k: v for k, v in self._descriptions.items() if k in wanted or passes_on}
        if method is None or not extra:
            return getattr(self._model, name)

        @wraps(method)
        def informed(X: Data, *args: Any, **options: Any) -> Any:
            data = data_for(method, prepared(self._model, X), args[0] if args else None, extra)
            return method(*data, *args[1:], **(extra | options))

        return informed


@dataclass
class Part:
    """Some samples, with the arguments of ``fit`` that belong to them."""

    X: Data
    y: Data
    params: dict[str, Any]
    rows: Indices  # of the whole X

    def fit_arguments(self) -> tuple[Data, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)

    def fit(self, model: Any) -> Any:
        model.fit(*data_for(model.fit, self.X, self.y, self.params), **self.params)
        return model

    def informing(self, model: Any) -> Any:
        """The fitted `model`, for use on these samples."""
        descriptions = _descriptions(self.params)
        return _Informed(model, descriptions) if descriptions else model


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
        self.lengths = _descriptions(self.params).get("lengths")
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
