"""`Chunks` on Dask. A pass is one graph, so a lost worker's share is simply computed again."""

import copy
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from cs725._base.alignment import realigned
from cs725._base.blas import own_share
from cs725._base.chunks import Chunk, Chunks, add
from cs725._base.samples import count, take
from cs725._base.sparse import is_sparse
from cs725._base.targets import check_labels, check_weights, encode_labels
from cs725._base.types import Array, Data, Floats, Indices
from cs725.distributed._pieces import Parcel, kind_of, sent_once, stack
from cs725.hmm._sequences import offsets_of

_FAN_IN = 8
_SAMPLE_ROWS = 10_000
_ROWS_PER_COMPONENT = 100
_FEWEST_SEQUENCES = 10
_ARGUMENTS = {"X": "X", "y": "y", "weights": "sample_weight", "states": "states"}


def _read(index: int, fields: Parcel, *parts: Data) -> Chunk | None:
    """None for a chunk that adds nothing. The first field sets the number of samples."""
    (names, keeps_weightless), size = fields.value, count(parts[0])
    found = dict(zip(names, parts))
    for name, part in found.items():
        if count(part) != size:
            raise ValueError(
                f"In chunk {index}, {names[0]} and {_ARGUMENTS[name]} have inconsistent numbers of "
                f"samples: [{size}, {count(part)}]. Partition them alike."
            )
    if "weights" in found:
        found["weights"] = check_weights(found["weights"], size, allow_all_zero=True)
        if not (keeps_weightless or found["weights"].any()):
            return None
    return Chunk(index, **{"X": None, **found}) if size else None


def _apply(steps: Parcel, chunk: Any) -> Any:
    with own_share():
        for function, args in steps.value:
            if chunk is not None:
                chunk = function(chunk, *args)
    return chunk


def _combine(add: Parcel, *parts: Any) -> Any:
    present = [realigned(part) for part in parts if part is not None]
    with own_share():
        return reduce(add.value, present) if present else None


def _tallied(labels: Array, weights: Floats | None) -> tuple[Array, Floats]:
    classes, codes = encode_labels(labels)
    return classes, np.bincount(codes, weights).astype(np.float64)


def _tally(chunk: Chunk) -> tuple[Array, Floats]:
    return _tallied(check_labels(chunk.y, count(chunk.y)), chunk.weights)


def _add_tallies(first: tuple[Array, Floats], second: tuple[Array, Floats]) -> tuple[Array, Floats]:
    return _tallied(*map(np.concatenate, zip(first, second)))


def _weighted(chunk: Chunk) -> Indices:
    return np.arange(count(chunk.X)) if chunk.weights is None else np.flatnonzero(chunk.weights)


def _sizes(chunk: Chunk, of_sequences: bool) -> list[tuple[int, int, int]]:
    """The chunk's index, and its numbers of samples and of rows that have weight."""
    kept = _weighted(chunk)
    n_rows = sum(map(count, take(chunk.X, kept))) if of_sequences else len(kept)
    return [(chunk.index, len(kept), n_rows)]


def _picked(chunk: Chunk, positions: dict[int, Indices]) -> list[list[Data]]:
    rows = _weighted(chunk)[positions[chunk.index]]
    X = chunk.X.tocsr() if is_sparse(chunk.X) else chunk.X
    return [[take(values, rows) for values in (X, chunk.y, chunk.weights, chunk.states)]]


class DaskChunks(Chunks):
    """`fields` has the delayed parts of each field of `Chunk` that was given, X first."""

    def __init__(self, X: Data, fields: dict[str, list[Any]], of_sequences: bool) -> None:
        self._fields, self._of_sequences = fields, of_sequences
        self._steps: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = ()
        self._parts = self._read(fields, keeps_weightless=False)
        self.columns = X.columns if kind_of(X) == "frame" and X.ndim == 2 else None
        if kind_of(X) != "bag":
            dtypes = {X.dtype} if self.columns is None else set(X.dtypes)
            self.dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(object)
            widths = X.shape[1:2] if self.columns is None else [len(self.columns)]
            self.n_features = widths[0] if widths else 1

    @staticmethod
    def _read(fields: dict[str, list[Any]], keeps_weightless: bool) -> list[Any]:
        from dask import delayed

        names = Parcel((list(fields), keeps_weightless))
        return [delayed(_read)(i, names, *parts) for i, parts in enumerate(zip(*fields.values()))]

    def _mapped(self) -> list[Any]:
        from dask import delayed

        steps = sent_once(self._steps)
        return [delayed(_apply)(steps, part) for part in self._parts]

    def _of(self, parts: list[Any]) -> "DaskChunks":
        other = copy.copy(self)
        other._parts, other._steps = parts, ()
        return other

    def map(self, function: Callable[..., Any], *args: Any) -> "DaskChunks":
        other = copy.copy(self)
        other._steps = (*self._steps, (function, args))
        return other

    def kept(self) -> "DaskChunks":
        from dask import persist

        return self._of(list(persist(*self._mapped())))

    def sum(self, function: Callable[..., Any], *args: Any, add: Callable[..., Any] = add) -> Any:
        from dask import delayed

        level = self.map(function, *args)._mapped()
        while len(level) > 1:
            level = [
                delayed(_combine)(Parcel(add), *level[first : first + _FAN_IN])
                for first in range(0, len(level), _FAN_IN)
            ]
        total = level[0].compute()
        if total is None:
            raise ValueError("X has 0 samples, or every weight in sample_weight is zero.")
        return realigned(total)

    def classes(self, min_classes: int = 1) -> tuple[Array, Floats]:
        if "y" not in self._fields:
            raise ValueError("This model requires y to be passed, but the target y is None.")
        fields = {name: parts for name, parts in self._fields.items() if name in ("y", "weights")}
        targets = self._of(self._read(fields, keeps_weightless=True))
        classes, totals = targets.sum(_tally, add=_add_tallies)
        return encode_labels(classes, min_classes)[0], totals

    def sample(self, n_components: int) -> tuple[Chunk, float]:
        indices, sizes, n_rows = zip(*self.sum(_sizes, self._of_sequences, add=operator.add))
        offsets, n = offsets_of(sizes), sum(sizes)
        wanted = max(_SAMPLE_ROWS, _ROWS_PER_COMPONENT * n_components) * n // max(sum(n_rows), 1)
        size = min(n, max(wanted, _FEWEST_SEQUENCES))
        # A generator of its own leaves the model's draws as they are in a local fit.
        chosen = np.sort(np.random.default_rng(0).choice(n, size, replace=False))
        groups = np.split(chosen, chosen.searchsorted(offsets[1:-1]))
        positions = {i: group - first for i, group, first in zip(indices, groups, offsets)}
        fields = zip(*self.sum(_picked, positions, add=operator.add))
        return Chunk(0, *(None if f[0] is None else stack(f) for f in fields)), size / n
