"""Times one contender on one workload, in a process of its own."""

import logging
import math
import os
import pickle
import re
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

THREAD_VARIABLES = [
    *(f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")),
    "LOKY_MAX_CPU_COUNT",
]
# Settings that would slow someone's BLAS or imports.
CLEARED_VARIABLES = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"]
WARM_UP_ROWS = 500
SHORTEST_BATCH = 0.1  # seconds; quicker calls are timed several at once
LONGEST_REPEATED = 5.0


def timed(call, repeats=1):
    start = perf_counter()
    for _ in range(repeats):
        answer = call()
    return (perf_counter() - start) / repeats, answer


def peak_megabytes(reset=False):
    """The most memory that the process has held since the last reset. 0 outside Linux."""
    with suppress(OSError):
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return 0.0


def thinned(rows):
    n = len(rows) if isinstance(rows, list) else rows.shape[0]
    return rows[:: max(n // WARM_UP_ROWS, 1)]


class FallbackWatch(logging.Filter):
    """Only its log shows that Intel's extension has handed the work to scikit-learn."""

    seen = False

    def __enter__(self):
        self.log = logging.getLogger("sklearnex")
        self.log.addFilter(self)
        self.log.setLevel(logging.INFO)
        return self

    def __exit__(self, *error):
        self.log.setLevel(logging.WARNING)

    def filter(self, record):
        message = record.getMessage()
        self.seen |= "fallback" in message and ".utils." not in message
        return False


def measure(workload, name, reference):
    """The result, and the score. `reference` is the reference's score, or None if this is it."""
    contender = workload.contenders[name]
    attempts = contender.attempts()
    try:
        make = partial(contender.load(), **contender.arguments)
        with suppress(ValueError, RuntimeError):  # a model may need more rows
            workload.prepare(partial(make, **attempts[0]), *map(thinned, workload.inputs))()
    except ImportError as error:
        return {"status": "missing", "note": str(error)}, None

    with FallbackWatch() as fallback:
        for attempt in attempts:
            call = workload.prepare(partial(make, **attempt), *workload.inputs)
            before = peak_megabytes(reset=True)
            seconds, answer = timed(call)
            growth = max(peak_megabytes() - before, 0)
            score = np.asarray(workload.score(answer))
            shortfall = np.ravel(
                workload.shortfall(score, score if reference is None else reference)
            )
            if passed := np.all(shortfall <= workload.tolerance):
                break

    if seconds <= LONGEST_REPEATED:
        batch = math.ceil(SHORTEST_BATCH / seconds)
        seconds = min(seconds, *(timed(call, batch)[0] for _ in range(2 if batch == 1 else 3)))
    status = "ok" if passed else "refused"
    if fallback.seen or contender.inexact:
        status = "fallback" if fallback.seen else "inexact"
    note = contender.inexact or " ".join(f"{key}={value}" for key, value in attempt.items())
    result = dict(status=status, seconds=seconds, mb=growth, gap=shortfall.tolist(), note=note)
    return result, score


def measure_apart(workload, name, reference, n_threads, time_limit):
    """`measure` in a new process, held to as many cores as threads where the system allows."""
    environment = {key: value for key, value in os.environ.items() if key not in CLEARED_VARIABLES}
    environment.update(dict.fromkeys(THREAD_VARIABLES, str(n_threads)))
    pin = None
    if hasattr(os, "sched_setaffinity"):
        pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:n_threads])
    with tempfile.TemporaryDirectory() as folder:
        letterbox = Path(folder, "message")
        letterbox.write_bytes(pickle.dumps((workload, name, reference)))
        try:
            subprocess.run(
                [sys.executable, "-m", __spec__.name, letterbox],
                cwd=Path(__file__).parents[2],
                env=environment,
                preexec_fn=pin,
                timeout=time_limit,
                capture_output=True,
                check=True,
            )
        except subprocess.TimeoutExpired:
            return {"status": "timeout", "note": f"over {time_limit:g} s in all"}, None
        except subprocess.CalledProcessError as error:
            return {"status": "error", "note": f"{error}\n{error.stderr.decode()[-800:]}"}, None
        return pickle.loads(letterbox.read_bytes())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(measure(*pickle.loads(path.read_bytes()))))
