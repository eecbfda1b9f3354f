"""Fuzz `read_svmlight`: it agrees to the bit with a slow reader, and refuses the same files."""

import importlib.util
import os
import sys
from io import BytesIO
from pathlib import Path

import atheris
import numpy as np
from svmlight_reference import parse

if path := os.environ.get("PARSER"):  # see ./instrumented
    spec = importlib.util.spec_from_file_location("cs725._core.text.svmlight_reader", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

with atheris.instrument_imports(include=["cs725.io"]):
    from cs725.io import _files, read_svmlight, write_svmlight

SEEDS = [
    b"+1 1:2 3:0.5 # a comment\n\n-1 2:1e3\n",
    b"\xef\xbb\xbf2 qid:-7\t5:.25 0:-3.\r\n1 qid:9223372036854775807\r",
    b"0.1 1:0.30000000000000004 2:9007199254740993 3:1.7976931348623157e308 4:4.9E-324",
    b"1 1:nan 2:-Infinity 3:inf 2147483646:000.000000000000000000000123456789012345678901e+22\n",
    b"2.2250738585072011e-308 1:1.00000000000000011102230246251565404236316680908203125\n",
]


def unpack(X, y, queries):
    pairs = list(zip(X.indices.tolist(), X.data.tolist()))
    return list(zip(y.tolist(), queries, (pairs[a:b] for a, b in zip(X.indptr, X.indptr[1:]))))


def check(content):
    _files._BLOCK_SIZE = 16 + 8 * (len(content) % 32)  # so that short files span several blocks
    try:
        expected = parse(content)
    except ValueError:
        expected = None
    try:
        X, y = read_svmlight(BytesIO(content), zero_based=True)
    except ValueError as error:
        assert expected is None and str(error).startswith("The file"), error
        return
    if _files._MAGIC.match(content):
        return
    queries = [query for _, query, _ in expected]
    if None not in queries:
        queries = read_svmlight(BytesIO(content), query_id=True)[2].tolist()
    assert repr(unpack(X, y, queries)) == repr(expected)
    if np.isfinite(y).all():
        write_svmlight(copy := BytesIO(), X, y, zero_based=True)
        kept = [(y + 0, None, [pair for pair in pairs if pair[1]]) for y, _, pairs in expected]
        assert repr(parse(copy.getvalue())) == repr(kept)


if __name__ == "__main__":
    for number, seed in enumerate(SEEDS):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
