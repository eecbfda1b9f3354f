"""Changes each array and number of each case's file in turn, loads it and predicts.

``python -m tests.files.damage [every [case ...]]`` tries one change in `every`. It names each
before it tries it, so that after a crash or a hang the last line printed is the culprit.
"""

import faulthandler
import sys
import warnings

import numpy as np

from cs725._files import graph
from cs725._files.archive import BadFile
from tests.files.cases import CASES, built, outputs

# What Python and NumPy raise for a wrong value. SystemError, say, would mean broken compiled code.
CLEAR = (ArithmeticError, AttributeError, BadFile, LookupError, MemoryError, TypeError, ValueError)
_SECONDS_TO_HANG = 120


def changed_arrays(array):
    yield "flat", array.ravel() if array.ndim != 1 else array[None]
    yield "dtype", np.zeros(array.shape, np.int8 if array.dtype.kind == "f" else float)
    for axis, size in enumerate(array.shape):
        yield f"empty {axis}", array.take([], axis)
        if size:
            yield f"short {axis}", array.take(range(size - 1), axis)
            yield f"long {axis}", array.take(np.arange(size + 1000) % size, axis)
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        values = {limits.min, 0, min(limits.max, 2**30), limits.max}
        yield "reversed", np.flip(array).copy()
        yield "shifted", array + 1
    else:
        values = [np.nan, np.inf, 0, -1, 1e30] if array.dtype.kind == "f" else []
    for value in values if array.size else []:
        yield f"all {value}", np.full_like(array, value)
        one = array.copy()
        one.flat[array.size // 2] = value
        yield f"one {value}", one


def changed_numbers(number):
    if type(number) is int:
        return [-1, 0, number - 1, number + 1, 2**31 - 1, 2**62, 0.5, None]
    return [-1.0, 0.0, 1e300, np.nan, None] if type(number) is float else [not number]


def changed_files(model):
    """(what changed, the contents). The contents are valid only until the next is asked for."""
    contents = graph.flatten(model)
    arrays = contents.arrays
    for entry in contents.model["objects"]:
        state = entry["state"]
        for key, item in list(state.items() if isinstance(state, dict) else enumerate(state)):
            place = f"{entry['type']}.{key}"
            if type(item) in (bool, int, float):
                for state[key] in changed_numbers(item):
                    yield f"{place} = {state[key]}", contents
                state[key] = item
            elif isinstance(item, dict) and "array" in item:
                original = arrays[item["array"]]
                for how, arrays[item["array"]] in changed_arrays(original):
                    yield f"{place} {how}", contents
                arrays[item["array"]] = original
            if isinstance(item, dict):
                state[key] = None
                yield f"{place} = None", contents
                state[key] = item


def limit_memory():
    """So that a huge size ends as a MemoryError here, and does not fill the machine."""
    if sys.platform == "linux":
        import resource

        with open("/proc/self/statm") as file:
            limit = int(file.read().split()[0]) * resource.getpagesize() + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


def try_changes(name, every):
    for number, (change, contents) in enumerate(changed_files(built(name))):
        if number % every == 0:
            print(name, change, end=": ", flush=True)
            faulthandler.dump_traceback_later(_SECONDS_TO_HANG, exit=True)
            try:
                outputs(name, graph.rebuild(contents))
                print("answered")
            except CLEAR as error:
                print(type(error).__name__, f"{str(error)!r:.100}")
    faulthandler.cancel_dump_traceback_later()


def main(every=1, *names):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    for name in names or CASES:
        outputs(name, built(name))  # whatever is imported or allocated once, before the limit
    limit_memory()
    for name in names or CASES:
        try_changes(name, int(every))


if __name__ == "__main__":
    main(*sys.argv[1:])
