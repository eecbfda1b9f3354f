from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from cs725._core.neighbors.searching import Search

def few_rows(X: NDArray[np.float64]) -> NDArray[np.float64]: ...

class Screen(Search): ...

@final
class DenseScreen(Screen):
    def __init__(
        self, points: NDArray[np.float64], queries: NDArray[np.float64], norm: Any, n_threads: int
    ) -> None: ...

@final
class SparseScreen(Screen):
    def __init__(
        self, points: Any, transposed: Any, queries: Any, norm: Any, n_threads: int
    ) -> None: ...
