from typing import Any

import numpy as np
from numpy.typing import NDArray

class Search:
    labels: NDArray[np.intp]
    upper_bounds: NDArray[np.float64]
    def __init__(self, X: Any, n_threads: int) -> None: ...
    def squared_distances(self, centres: NDArray[np.floating]) -> NDArray[np.float64]: ...
    def assign(self, centres: NDArray[np.floating]) -> None: ...
