"""The forms of X that the engine reads without a copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

KINDS = {
    np.dtype(name): kind
    for kind, name in enumerate(["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"])
}


def is_readable(array: NDArray[Any]) -> bool:
    """Whether the engine can read this array's numbers where they lie."""
    return array.dtype in KINDS and array.flags.aligned


class Columns:
    """A dense table as readable 1-D arrays of one length, none of which holds an infinity."""

    def __init__(self, arrays: list[NDArray[Any]]) -> None:
        self.arrays = arrays
        self.shape = (len(arrays[0]), len(arrays))
        self.size = self.shape[0] * self.shape[1]
