# The user's matrix, read where it lies: dense in any order and either precision, CSR or CSC.

from libc.stdint cimport int32_t

from cs725._core.matrix cimport Row, Rows, row_at


cdef struct Source:
    const char* cells  # NULL if sparse
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    bint single
    Rows lines  # the rows of CSR, or the columns of CSC
    bint lines_are_rows
    Py_ssize_t n_rows
    Py_ssize_t n_columns


cdef inline double read_cell(const char* cell, bint single) noexcept nogil:
    return (<const float*>cell)[0] if single else (<const double*>cell)[0]


cdef inline Py_ssize_t find(const int32_t* ascending, Py_ssize_t n, double value) noexcept nogil:
    """The position of a value, or -1."""
    cdef Py_ssize_t middle, low = 0, high = n
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low if low < n and ascending[low] == value else -1


cdef inline double value_at(const Source* X, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    if X.cells != NULL:
        return read_cell(X.cells + i * X.row_stride + j * X.column_stride, X.single)
    if not X.lines_are_rows:
        i, j = j, i
    cdef Row line = row_at(&X.lines, i)
    cdef Py_ssize_t at = find(line.columns, line.size, j)
    return line.values[at] if at >= 0 else 0.0
