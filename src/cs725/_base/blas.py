"""Holding BLAS to one thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# The sides of the matrices for which `serial_blas` pays. Smaller ones get one thread anyway.
MIDDLING_WIDTHS = range(129, 1025)

_lock = threading.Lock()
_holders: list[Any] = []  # one entry for each open block, all of them the first block's limit


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas(wanted: bool = True) -> Iterator[None]:
    """For middling factorisations next to our own threaded loops.

    BLAS threads spin for a while after a call, and so slow the loop that follows by more than they
    saved. Blocks may overlap on several threads: the last to end lifts the limit.
    """
    if not wanted:
        yield
        return
    with _lock:
        _holders.append(_holders[0] if _holders else _libraries().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
