"""Fuzz `cs725.load`: it refuses a file clearly, or gives a model that predicts without a crash.

An input is a whole zip, or else a case's name and the members of its file, which are then zipped
with the right checksums. Run it from the root, as ``python -m tests.fuzz.fuzz_model_file FOLDER``.
"""

import contextlib
import io
import json
import random
import sys
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["cs725._files"]):
    from cs725._files import archive, graph

from tests.files import damage, forging
from tests.files.cases import CASES, built, outputs
from tests.files.test_round_trip import VALUES

SEPARATOR = b"<member>"
MANIFEST = forging.members_of(forging.as_bytes(None))["manifest.json"]
ODD_VALUES = [None, True, -1, 0, 1, 2, 1000, 2**31 - 1, 2**63, 0.5, 1e308, "", "full", "<U9"]


def unzipped(name, model):
    *members, _ = forging.members_of(forging.as_bytes(model)).values()
    return SEPARATOR.join([name.encode(), *members])


def seeds():
    yield from (unzipped(name, built(name)) for name in CASES)
    yield from (unzipped("", value) for value in VALUES)
    for value in built("kernels.Linear"), built("linear_model.Ridge"):
        yield forging.as_bytes(value)
        yield forging.zipped(forging.members_of(forging.as_bytes(value)), zipfile.ZIP_DEFLATED)


def check(data):
    name = None
    if not data.startswith(b"PK") and SEPARATOR in data:
        name, model, *arrays = data.split(SEPARATOR)
        members = {f"arrays/{i}.npy": array for i, array in enumerate(arrays)}
        members |= {"model.json": model, "manifest.json": MANIFEST}
        name, data = name.decode("latin-1"), forging.zipped(forging.signed(members))
    try:
        model = forging.from_bytes(data)
    except (archive.BadFile, MemoryError):
        return
    if name in CASES:
        with contextlib.suppress(*damage.CLEAR):
            outputs(name, model)


def changed_json(text, n_arrays, rng):
    document = json.loads(text)
    number = rng.randrange(len(document["objects"]))
    entry = document["objects"][number]
    state = entry["state"]
    key = rng.choice(list(state) if isinstance(state, dict) else range(len(state)))
    match rng.randrange(8):
        case 0:
            entry["type"] = rng.choice(list(graph.KINDS))
        case 1:
            del state[key]
        case 2 | 3:
            state[key] = {"object": rng.randrange(number + 1)}
        case 4 | 5:
            state[key] = {"array": rng.randrange(n_arrays + 1)}
        case _:
            state[key] = rng.choice(ODD_VALUES)
    return json.dumps(document, separators=(",", ":")).encode()


def changed_array(content, rng):
    array = archive.npy.decode(iter([content]), len(content))
    changes = [changed for _, changed in damage.changed_arrays(array) if changed.size < 5000]
    np.save(file := io.BytesIO(), rng.choice(changes))
    return file.getvalue()


def mutate(data, max_size, seed):
    """Mostly a change that leaves a member well formed, and otherwise one of libFuzzer's own."""
    rng, parts = random.Random(seed), data.split(SEPARATOR)
    if len(parts) > 1 and rng.random() < 0.75:
        with contextlib.suppress(*damage.CLEAR):
            if len(parts) > 2 and rng.random() < 0.5:
                place = rng.randrange(2, len(parts))
                parts[place] = changed_array(parts[place], rng)
            else:
                parts[1] = changed_json(parts[1], len(parts) - 2, rng)
            return SEPARATOR.join(parts)[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for number, seed in enumerate(seeds()):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
        check(seed)
    damage.limit_memory()
    atheris.Setup(sys.argv, check, custom_mutator=mutate)
    atheris.Fuzz()
