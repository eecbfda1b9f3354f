from cs725._core.matrix cimport Matrix, Row, Rows, row_at


cdef extern from "margin/margin_ops.h" nogil:
    ctypedef struct margin_ops:
        double (*dot)(const double*, const double*, Py_ssize_t) noexcept nogil
        void (*add)(double, const double*, double*, Py_ssize_t) noexcept nogil
        void (*dots)(
            const double*, Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, Py_ssize_t,
            Py_ssize_t, double*, Py_ssize_t,
        ) noexcept nogil
        void (*combine)(
            const double*, Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, Py_ssize_t,
            Py_ssize_t, double*, Py_ssize_t,
        ) noexcept nogil


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) nogil


cdef enum:
    MAX_BLOCK = 128  # the most rows that a pass handles at a time


cdef class Design:
    cdef Matrix matrix
    cdef Rows rows
    cdef const margin_ops* ops
    cdef object given, columns, lock
    cdef readonly object X
    cdef readonly double bias
    cdef readonly bint sparse
    cdef readonly Py_ssize_t n_rows, width, n_values, block

    cdef void score(
        self, Py_ssize_t start, Py_ssize_t count, const double* W, Py_ssize_t k,
        const double* mask, double* out,
    ) noexcept nogil
    cdef void accumulate(
        self, Py_ssize_t start, Py_ssize_t count, const double* A, Py_ssize_t k, double* out
    ) noexcept nogil
    cdef void accumulate_squares(
        self, Py_ssize_t start, Py_ssize_t count, const double* A, Py_ssize_t k, double* out,
        double* scratch,
    ) noexcept nogil
    cdef void accumulate_gram(
        self, const Py_ssize_t* chosen, const double* weights, Py_ssize_t count, double* out,
        Py_ssize_t stride, double* scratch,
    ) noexcept nogil


cdef inline void fetch_some(Row* ahead) noexcept nogil:
    """Ask for the next cache line of a sparse row that will be needed soon, if there is one.

    Spread through the work on another row, such requests overlap with it; in a burst they stall.
    """
    if ahead != NULL and ahead.size > 0:
        prefetch(ahead.values)
        prefetch(ahead.columns)
        ahead.values += 8
        ahead.columns += 8
        ahead.size -= 8


cdef inline double row_dot_ahead(
    const margin_ops* ops, Row x, const double* w, Row* ahead
) noexcept nogil:
    if x.columns == NULL:
        return ops.dot(x.values, w, x.size)
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t j = 0
    while j + 4 <= x.size:
        fetch_some(ahead)
        a += x.values[j] * w[x.columns[j]]
        b += x.values[j + 1] * w[x.columns[j + 1]]
        c += x.values[j + 2] * w[x.columns[j + 2]]
        d += x.values[j + 3] * w[x.columns[j + 3]]
        j += 4
    while j < x.size:
        a += x.values[j] * w[x.columns[j]]
        j += 1
    return (a + b) + (c + d)


cdef inline double row_dot(const margin_ops* ops, Row x, const double* w) noexcept nogil:
    return row_dot_ahead(ops, x, w, NULL)


cdef inline void row_add_ahead(
    const margin_ops* ops, double scale, Row x, double* w, Row* ahead
) noexcept nogil:
    if x.columns == NULL:
        ops.add(scale, x.values, w, x.size)
        return
    cdef Py_ssize_t j = 0, p, q, r, s
    while j + 4 <= x.size:
        fetch_some(ahead)
        # A row's columns differ, so four loads may go before their stores.
        p, q, r, s = x.columns[j], x.columns[j + 1], x.columns[j + 2], x.columns[j + 3]
        w[p], w[q], w[r], w[s] = (
            w[p] + scale * x.values[j], w[q] + scale * x.values[j + 1],
            w[r] + scale * x.values[j + 2], w[s] + scale * x.values[j + 3],
        )
        j += 4
    while j < x.size:
        w[x.columns[j]] += scale * x.values[j]
        j += 1


cdef inline void row_add(const margin_ops* ops, double scale, Row x, double* w) noexcept nogil:
    row_add_ahead(ops, scale, x, w, NULL)


cdef inline double score_row(Design design, Py_ssize_t i, const double* w) noexcept nogil:
    return row_dot(design.ops, row_at(&design.rows, i), w) + design.bias * w[design.width - 1]


cdef inline void add_row(Design design, double a, Py_ssize_t i, double* w) noexcept nogil:
    row_add(design.ops, a, row_at(&design.rows, i), w)
    w[design.width - 1] += a * design.bias
