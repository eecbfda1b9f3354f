"""Small real data sets, bundled with the package, and seeded generators."""

from cs725.datasets._bundled import load_letter, load_penguins
from cs725.datasets._points import make_moons, make_ordinal, make_rings
from cs725.datasets._sequences import make_sentences, make_sequences

__all__ = [
    "load_letter",
    "load_penguins",
    "make_moons",
    "make_ordinal",
    "make_rings",
    "make_sentences",
    "make_sequences",
]
