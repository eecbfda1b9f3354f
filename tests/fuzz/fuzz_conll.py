"""Fuzz `read_conll`: it refuses a file with ValueError, or returns what `write_conll` can keep."""

import bz2
import gzip
import lzma
import sys
from io import BytesIO
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cs725.io"]):
    from cs725.io import read_conll, write_conll

TEXT = "-DOCSTART- -X- O\n\n# a comment\nCafé NN B-NP\n# # I-NP\n\n5 CD O\n".encode()
SEEDS = [
    TEXT,
    b"\xef\xbb\xbf" + TEXT.replace(b" ", b"\t").replace(b"\n", b"\r\n"),
    b"New York\tB-LOC\nis\tO\n",
    b"one\ncolumn\n",
    *(module.compress(TEXT) for module in (gzip, bz2, lzma)),
]


def check(content):
    for comments in None, True, False:
        try:
            rows, _ = read_conll(BytesIO(content), label_column=None, comments=comments)
        except ValueError as error:
            assert str(error).startswith("The file"), error
            continue
        widths = {len(row) for sentence in rows for row in sentence}
        assert all(rows) and len(widths) <= 1
        if widths - {1}:
            X, y = read_conll(BytesIO(content), comments=comments)
            assert [[(*x, label) for x, label in zip(*pair)] for pair in zip(X, y)] == rows
        try:
            write_conll(copy := BytesIO(), rows)
        except ValueError as error:
            assert "byte-order mark" in str(error), error
            continue
        assert read_conll(BytesIO(copy.getvalue()), label_column=None, comments=False)[0] == rows


if __name__ == "__main__":
    for number, seed in enumerate(SEEDS):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
