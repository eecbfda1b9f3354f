from collections.abc import Callable
from typing import TypeVar

from cs725._core.runtime import Monitor

_Result = TypeVar("_Result")

def map_tasks(
    function: Callable[[int], _Result], n_tasks: int, n_threads: int, monitor: Monitor
) -> list[_Result]: ...
