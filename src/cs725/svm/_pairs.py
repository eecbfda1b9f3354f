"""The two-class problems of one-against-one classification, in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cs725._base.types import Array, Floats, Indices

_VARIABLES_AT_ONCE = 1 << 18


@dataclass
class Pairs:
    """Consecutive pairs of classes. Each lists the rows of its first class, then of its second."""

    numbers: slice  # among all pairs
    classes: Indices  # (n_pairs, 2)
    sizes: Indices  # (n_pairs, 2)
    points: Indices  # these three by variable
    signs: Floats  # 1 in the first class and -1 in the second
    lines: Array  # the line of dual_coef_ that holds the variable

    def starts(self) -> Indices:
        """Where each class of each pair begins, flattened."""
        return self.sizes.cumsum() - self.sizes.ravel()

    def by_class(self, reduction: np.ufunc, values: Array) -> Array:
        return reduction.reduceat(values, self.starts()).reshape(-1, 2)

    def box(self, bounds: Floats) -> tuple[Floats, Floats]:
        """Lower and upper limits: a variable has its class's sign, and at most this size."""
        signed = self.signs * bounds
        return np.minimum(signed, 0), np.maximum(signed, 0)


def pair_batches(rows: Indices, counts: Indices) -> Iterator[Pairs]:
    """`rows` lists the training rows class by class, and `counts` how many each class has."""
    labels = np.arange(len(counts))
    classes = np.transpose(np.nonzero(labels[:, None] < labels))
    class_starts, ends = counts.cumsum() - counts, counts[classes].sum(axis=1).cumsum()
    budget, first = max(_VARIABLES_AT_ONCE, 2 * len(rows)), 0
    while first < len(classes):
        last = int(ends.searchsorted(budget + (ends[first - 1] if first else 0), "right"))
        own = np.ascontiguousarray(classes[first:last])
        other, sizes = own[:, ::-1], counts[own]
        lengths = sizes.ravel()
        offsets = (class_starts[own].ravel() - lengths.cumsum() + lengths).repeat(lengths)
        yield Pairs(
            numbers=slice(first, last),
            classes=own,
            sizes=sizes,
            points=rows[offsets + np.arange(len(offsets))],
            signs=np.where(own < other, 1.0, -1.0).repeat(lengths),
            lines=(other - (other > own)).astype(np.int32).repeat(lengths),
        )
        first = last
