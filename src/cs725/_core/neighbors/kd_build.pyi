from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
@final
class Cutter: ...

def build(
    X: NDArray[np.float64],
    importance: NDArray[np.float64],
    min_leaf: int,
    max_leaf: int,
    n_threads: int,
) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int32], NDArray[np.float64]]: ...
def group(
    X: NDArray[np.float64], importance: NDArray[np.float64], size: int, n_threads: int
) -> tuple[NDArray[np.float64], NDArray[np.int32]]: ...
def unpack(arrays: Any) -> NDArray[np.float64]: ...
