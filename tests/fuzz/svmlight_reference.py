"""A slow svmlight reader, made of regular expressions and Python's own ``float``."""

import math
import re

REAL = rb"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf|infinity)"
ROW = re.compile(rb"(%s)(?: qid:([+-]?\d+))?((?: \+?\d+:%s)*)" % (REAL, REAL), re.IGNORECASE)


def real(text):
    if math.isinf(value := float(text)) and b"i" not in text.lower():
        raise ValueError("overflow")
    return value


def parse(content):
    """Each row's label, query or None, and sorted pairs. A bad line raises ValueError."""
    rows = []
    for line in re.split(rb"[\r\n]", content):
        line = line.removeprefix(b"\xef\xbb\xbf").partition(b"#")[0]
        if line := re.sub(rb"[ \t]+", b" ", line).strip(b" "):
            if not (match := ROW.fullmatch(line)):
                raise ValueError("syntax")
            fields = [field.split(b":") for field in match[3].split()]
            pairs = {int(index): real(value) for index, value in fields}
            query = match[2] and int(match[2])
            if len(pairs) < len(fields) or max(pairs, default=0) >= 2**31 - 1:
                raise ValueError("index")
            if not -(2**63) <= (query or 0) < 2**63:
                raise ValueError("query")
            rows.append((real(match[1]), query, sorted(pairs.items())))
    return rows
