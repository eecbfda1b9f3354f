"""Dask collections as lists of delayed pieces, cut at the same rows."""

import sys
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from cs725._base.alignment import realigned
from cs725._base.arrays import is_pandas
from cs725._base.samples import count
from cs725._base.sparse import is_sparse
from cs725._base.types import Data, Indices
from cs725.hmm._sequences import join, offsets_of


class Parcel:
    """Hides a value from Dask, which would search containers and call functions."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(realigned(state))


def sent_once(value: Any) -> Any:
    """A key for a `Parcel`. The scheduler holds it, and each worker fetches it once."""
    from dask import delayed

    return delayed(Parcel(value), pure=False)


def kind_of(X: Data) -> str | None:
    """ "array", "frame" or "bag" for a Dask collection, and None for anything else."""
    for kind, module, names in (
        ("array", "dask.array", ["Array"]),
        ("frame", "dask.dataframe", ["DataFrame", "Series"]),
        ("bag", "dask.bag", ["Bag"]),
    ):
        if any(isinstance(X, getattr(sys.modules.get(module), name, ())) for name in names):
            return kind
    return None


def require_collection(X: Data, local_method: str) -> str:
    kind = kind_of(X)
    if kind is None:
        raise TypeError(
            f"X must be a Dask array, data frame or bag, not {type(X).__name__}. For data in "
            f"memory, call the model's own {local_method}."
        )
    if kind == "array" and (not X.ndim or np.isnan(X.shape[1:]).any()):
        raise ValueError(
            f"X must have rows of a known width, but has shape {X.shape}. Call "
            "X.compute_chunk_sizes()."
        )
    return kind


def cut(values: Data, start: int, stop: int) -> Data:
    if is_sparse(values):
        return values.tocsr()[start:stop]
    return values.iloc[start:stop] if is_pandas(values) else values[start:stop]


def stack(parts: Sequence[Data]) -> Data:
    """Pieces of one collection, end to end."""
    if isinstance(parts[0], list):
        return list(chain.from_iterable(parts))
    return parts[0] if len(parts) == 1 else join(parts)[0]


def _spliced(spans: Parcel, *parts: Data) -> Data:
    return stack([cut(part, *span) for part, span in zip(parts, spans.value)])


def _opened(parcel: Parcel) -> Data:
    return parcel.value


def _split(rows: Data, offsets: Indices) -> list[Data]:
    return [cut(rows, *span) for span in pairwise(offsets.tolist())]


class Pieces:
    """`parts` are delayed runs of whole rows, or lists of a bag's items."""

    def __init__(self, parts: list[Any], sizes: Any = None) -> None:
        self.parts = parts
        self.is_measured = sizes is not None and not np.isnan(sizes).any()
        self._sizes = sizes

    @classmethod
    def of(cls, values: Data) -> "Pieces":
        """Those of a collection or of data in memory."""
        from dask import delayed

        kind = kind_of(values)
        if kind == "array":
            if max(values.numblocks[1:], default=1) > 1:
                values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
            return cls(list(values.to_delayed().ravel()), values.chunks[0])
        if kind == "bag":
            return cls([delayed(list)(part) for part in values.to_delayed()])
        if kind == "frame":
            return cls(list(values.to_delayed()))
        return cls([delayed(_opened)(sent_once(values))], [count(values)])

    @cached_property
    def offsets(self) -> Indices:
        """The first row of each part, and the number of rows. Unless known, they take a pass."""
        from dask import compute, delayed

        if not self.is_measured:
            self._sizes, self.is_measured = compute(*map(delayed(count), self.parts)), True
        return offsets_of(self._sizes)

    def cut_at(self, offsets: Indices, name: str) -> "Pieces":
        from dask import delayed

        own = self.offsets
        if own[-1] != offsets[-1]:
            raise ValueError(
                f"X and {name} have inconsistent numbers of samples: [{offsets[-1]}, {own[-1]}]."
            )
        if np.array_equal(own, offsets):
            return self
        parts = []
        for start, stop in pairwise(offsets.tolist()):
            first = min(int(own.searchsorted(start, "right")), len(self.parts)) - 1
            used = range(first, max(first + 1, int(own.searchsorted(stop))))
            spans = [(max(start - own[i], 0), stop - own[i]) for i in used]
            parts.append(delayed(_spliced)(Parcel(spans), *(self.parts[i] for i in used)))
        return Pieces(parts, np.diff(offsets))

    def beside(self, X: "Pieces", name: str) -> "Pieces":
        """These, cut as X is. As many parts of unknown size are taken to be so already."""
        if len(self.parts) == len(X.parts) and not self.is_measured:
            return self
        return self.cut_at(X.offsets, name)

    def as_sequences(self, offsets: Indices, groups: Indices, name: str) -> "Pieces":
        """Lists of the sequences that start at `offsets`: those from each of `groups` on."""
        from dask import delayed

        rows = self.cut_at(offsets[groups], name).parts
        parts = [
            delayed(_split)(part, offsets[first : last + 1] - offsets[first])
            for part, (first, last) in zip(rows, pairwise(groups.tolist()))
        ]
        return Pieces(parts, np.diff(groups))
