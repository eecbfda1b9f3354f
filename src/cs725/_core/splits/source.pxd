# The user's matrix, read where it lies: dense with any strides, separate columns, CSR or CSC.

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)


cdef enum Kind:  # in the order of tables.KINDS
    FLOAT64
    FLOAT32
    INT64
    INT32
    INT16
    INT8
    UINT64
    UINT32
    UINT16
    UINT8
    BOOL


cdef struct Strip:
    # Evenly spaced numbers of one kind.
    const char* cells
    Py_ssize_t stride
    Kind kind


cdef struct Source:
    Py_ssize_t n_rows
    Py_ssize_t n_columns
    const char* cells  # of a dense array, or NULL
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    Kind kind
    const Strip* columns  # if they lie apart, or NULL
    const int64_t* starts  # of each line: a row of CSR or a column of CSC. NULL unless sparse
    const int32_t* indices
    Strip stored
    bint lines_are_rows


cdef inline double read_cell(const char* cell, bint single) noexcept nogil:
    return (<const float*>cell)[0] if single else (<const double*>cell)[0]


cdef inline double read_strip(Strip strip, Py_ssize_t i) noexcept nogil:
    cdef const char* cell = strip.cells + i * strip.stride
    if strip.kind <= FLOAT32:
        return read_cell(cell, strip.kind == FLOAT32)
    if strip.kind == INT64:
        return (<const int64_t*>cell)[0]
    if strip.kind == INT32:
        return (<const int32_t*>cell)[0]
    if strip.kind == INT16:
        return (<const int16_t*>cell)[0]
    if strip.kind == INT8:
        return (<const int8_t*>cell)[0]
    if strip.kind == UINT64:
        return (<const uint64_t*>cell)[0]
    if strip.kind == UINT32:
        return (<const uint32_t*>cell)[0]
    if strip.kind == UINT16:
        return (<const uint16_t*>cell)[0]
    return (<const uint8_t*>cell)[0] if strip.kind == UINT8 else cell[0] != 0


cdef inline Strip dense_column(const Source* X, Py_ssize_t j) noexcept nogil:
    if X.columns != NULL:
        return X.columns[j]
    return Strip(X.cells + j * X.column_stride, X.row_stride, X.kind)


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
    if X.starts == NULL:
        return read_strip(dense_column(X, j), i)
    if not X.lines_are_rows:
        i, j = j, i
    cdef Py_ssize_t start = X.starts[i], at = find(X.indices + start, X.starts[i + 1] - start, j)
    return read_strip(X.stored, start + at) if at >= 0 else 0.0
