import sys

import pytest

from tests.support import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="reads each thread's affinity from /proc")
def test_moving_workers_apart_leaves_every_threads_affinity_as_it_was():
    code = """
        import os, numpy as np
        from cs725.svm import SVC
        X, y = np.random.default_rng(0).normal(size=(900, 5)), np.arange(900) % 3
        allowed = os.sched_getaffinity(0)
        for cores in (allowed, {min(allowed)}, allowed):
            for thread in map(int, os.listdir("/proc/self/task")):
                os.sched_setaffinity(thread, {min(allowed)})
                os.sched_setaffinity(thread, cores)
            SVC(n_jobs=2).fit(X, y)
            print(all(os.sched_getaffinity(int(t)) == cores for t in os.listdir("/proc/self/task")))
    """
    assert run_python(code).split() == ["True"] * 3
