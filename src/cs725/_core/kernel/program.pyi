from typing import Any

import numpy as np
from numpy.typing import NDArray

ELEMENTWISE: dict[str, tuple[int, int]]

def squared_norms(X: Any) -> NDArray[np.float64]: ...

class Program:
    @property
    def n_left(self) -> int: ...
    @property
    def n_right(self) -> int: ...
    @property
    def cost(self) -> float: ...
    def __init__(self, instructions: list[tuple[Any, ...]], n_left: int, n_right: int) -> None: ...
