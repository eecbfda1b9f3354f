"""A fitted model's methods, applied lazily to each chunk."""

import copy
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from cs725._base.blas import own_share
from cs725._base.samples import count
from cs725._base.sparse import is_sparse
from cs725._base.types import Data
from cs725.distributed._pieces import Parcel, Pieces, cut, require_collection, sent_once


def _takes_one_sequence(model: Any, method: str) -> bool:
    """Whether the method, as a hidden Markov model's does, reads its rows as one sequence."""
    model = getattr(model, "best_estimator_", model)
    return "lengths" in inspect.signature(getattr(model, method)).parameters


def _for_rows(function: Callable[[Data], Any], rows: Data) -> Any:
    with own_share():
        result = function(rows)
    if isinstance(result, tuple) or np.shape(result)[:1] != (count(rows),):
        raise TypeError("method must name one that returns an array with a result for each row.")
    return result if is_sparse(result) else np.asarray(result)


def _predict_rows(parcel: Parcel, rows: Data) -> Any:
    function, blank = parcel.value
    return _for_rows(function, rows) if count(rows) else blank


def _predict_sequences(parcel: Parcel, sequences: list[Any]) -> list[Any]:
    function, singly = parcel.value
    with own_share():
        if singly or not sequences:
            return list(map(function, sequences))
        result = function(sequences)
    return result.tolist() if getattr(result, "dtype", None) == np.dtype(object) else list(result)


def _first_result(parcel: Parcel, rows: Data) -> Any:
    return _for_rows(parcel.value, cut(rows, 0, 1)) if count(rows) else None


def _blank_result(function: Callable[[Data], Any], X: Data, pieces: Pieces) -> Any:
    """A result of no rows, for its type and width. Only if a made-up row fails is X read."""
    from dask import delayed

    try:
        row = X._meta_nonempty if hasattr(X, "iloc") else np.ones((1, *X.shape[1:]), X.dtype)
        with warnings.catch_warnings(action="ignore"):
            return cut(_for_rows(function, row), 0, 0)
    except (ValueError, TypeError):
        for part in pieces.parts:
            if (result := delayed(_first_result)(sent_once(function), part).compute()) is not None:
                return cut(result, 0, 0)
        raise


def predict(estimator: Any, X: Data, method: str = "predict") -> Any:
    """Apply a fitted model to each chunk of X, lazily. Each worker receives the model once.

    Parameters
    ----------
    estimator : estimator
        Any fitted model, of cs725 or of scikit-learn. Later changes to it have no effect.
    X : Dask array, data frame or bag
        Rows, or a bag of sequences.
    method : str, default="predict"
        A method with a result for each sample, such as ``"predict_proba"`` or ``"transform"``.

    Returns
    -------
    Dask array or bag
        An array with a chunk for each of X's, or a bag with a result for each sequence.

    Examples
    --------
    >>> import dask.array as da
    >>> from cs725.distributed import predict
    >>> from cs725.tree import DecisionTreeClassifier
    >>> model = DecisionTreeClassifier().fit([[0], [3]], ["low", "high"])
    >>> predict(model, da.arange(4, chunks=2)[:, None]).compute().tolist()
    ['low', 'low', 'high', 'high']
    """
    kind = require_collection(X, str(method))
    if not (isinstance(method, str) and callable(getattr(estimator, method, None))):
        raise ValueError(f"method must name a method of {type(estimator).__name__}: {method!r}.")
    from dask import delayed

    function, pieces = getattr(copy.deepcopy(estimator), method), Pieces.of(X)
    singly = _takes_one_sequence(estimator, method)
    if kind == "bag":
        from dask.bag import from_delayed as bag_of

        parcel = sent_once((function, singly))
        return bag_of([delayed(_predict_sequences)(parcel, part) for part in pieces.parts])
    if singly:
        raise TypeError(f"For {type(estimator).__name__}, X must be a bag of sequences.")
    from dask.array import concatenate, from_delayed

    blank = _blank_result(function, X, pieces)
    parcel = sent_once((function, blank))
    sizes = X.chunks[0] if kind == "array" else [np.nan] * len(pieces.parts)
    blocks = [
        from_delayed(delayed(_predict_rows)(parcel, part), (size, *blank.shape[1:]), meta=blank)
        for part, size in zip(pieces.parts, sizes)
    ]
    return concatenate(blocks, allow_unknown_chunksizes=True)
