"""Formats rows as svmlight text, each number in the fewest digits that read back as it."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, strlen

from cs725._core.matrix cimport Matrix, Row, row_at

import numpy as np


cdef enum:
    TEXT_SIZE = 1 << 18
    FIELD_SIZE = 64  # more than a pair, or a label with its query and line break, can take


cdef inline char* put_whole(char* out, int64_t number) noexcept:
    cdef uint64_t size = -<uint64_t>number if number < 0 else <uint64_t>number, rest = size // 10
    out[0] = c'-'
    out += number < 0
    while rest:
        out, rest = out + 1, rest // 10
    cdef char* end = out + 1
    while True:
        out[0] = c'0' + size % 10
        out, size = out - 1, size // 10
        if not size:
            return end


cdef inline char* put_real(char* out, double number) except NULL:
    if fabs(number) < 1e15 and number == <int64_t>number:
        return put_whole(out, <int64_t>number)
    cdef char* text = PyOS_double_to_string(number, c'r', 0, 0, NULL)  # as repr; needs the GIL
    cdef size_t size = strlen(text)
    memcpy(out, text, size)
    PyMem_Free(text)
    return out + size


def format_rows(
    Matrix X not None, const double[::1] labels, const int64_t[::1] queries, int first_index
):
    """Yield the text in pieces of bounded size, without the zeros. `queries` may be None."""
    cdef Py_ssize_t n_rows = X.rows.n_rows, i, k
    if labels.shape[0] != n_rows or (queries is not None and queries.shape[0] != n_rows):
        raise ValueError("Each row needs a label, and a query if any has one.")
    cdef unsigned char[::1] buffer = np.empty(TEXT_SIZE + 2 * FIELD_SIZE, np.uint8)
    cdef char* start = <char*>&buffer[0]
    cdef char* out = start
    cdef Row row
    for i in range(n_rows):
        row = row_at(&X.rows, i)
        out = put_real(out, labels[i])
        if queries is not None:
            memcpy(out, b" qid:", 5)
            out = put_whole(out + 5, queries[i])
        for k in range(row.size + 1):
            if k == row.size:
                out[0] = c'\n'
                out += 1
            elif row.values[k] != 0:
                out[0] = c' '
                out = put_whole(out + 1, first_index + (row.columns[k] if row.columns else k))
                out[0] = c':'
                out = put_real(out + 1, row.values[k])
            if out - start >= TEXT_SIZE:
                yield start[:out - start].decode("ascii")
                out = start
    yield start[:out - start].decode("ascii")
