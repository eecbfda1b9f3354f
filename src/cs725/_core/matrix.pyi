from typing import Any

from numpy.typing import NDArray

class Matrix:
    def __init__(self, X: Any) -> None: ...

def all_finite(values: NDArray[Any], n_threads: int = 1) -> bool: ...
def inspect_compressed(
    indices: NDArray[Any], starts: NDArray[Any], width: int
) -> tuple[bool, bool]: ...
