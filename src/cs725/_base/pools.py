"""Running as one task of many, in a pool that Dask or joblib owns and that fills the cores."""

import os
import sys

from cs725._core.runtime import openmp_threads


def in_pool() -> bool:
    """Whether this thread is running a task of a Dask worker or of joblib."""
    if hasattr(getattr(sys.modules.get("distributed.worker"), "thread_state", None), "key"):
        return True
    local = getattr(sys.modules.get("joblib.parallel"), "_backend", None)
    return bool(getattr(getattr(local, "config", {}).get("backend"), "nesting_level", 0))


def task_threads() -> int:
    """One core, unless ``OMP_NUM_THREADS`` gives each task more."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(int(given), openmp_threads())) if given.isdecimal() else 1
