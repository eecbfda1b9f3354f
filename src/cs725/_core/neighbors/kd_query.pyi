from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from cs725._core.neighbors.searching import Search

@final
class TreeSearch(Search):
    tally: dict[str, int]
    def __init__(
        self,
        arrays: Any,
        queries: NDArray[np.float64],
        rows: NDArray[np.int32] | None,
        norm: Any,
        n_threads: int,
    ) -> None: ...
