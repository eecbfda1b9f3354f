"""Passes over weighted rows that are centred on the fly: moments, residuals and Gram matrices.

The shape of the data alone fixes the order of every sum, whatever the number of threads.
"""

from libc.math cimport sqrt
from libc.stdint cimport uint8_t

from cs725._core.matrix cimport Matrix, Row, row_at
from cs725._core.runtime cimport Monitor, run_tasks, simd_level
from cs725._core.squares.stages cimport run_stages

import numpy as np


cdef extern from "squares/square_ops.h" nogil:
    const square_ops* square_ops_for(int level)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)

cdef enum:
    CHUNK_VALUES = 1 << 16
    MOST_CHUNKS = 64
    DEPTH = 128
    PANEL_VALUES = 1 << 18
    PACKED_ROWS = 32

cdef const square_ops* ops = square_ops_for(simd_level())


cdef const square_ops* square_table() noexcept nogil:
    return ops


cdef struct Sweep:
    const double* X
    Py_ssize_t n_rows
    Py_ssize_t n_columns
    Py_ssize_t n_chunks
    const double* mean
    const double* weights
    const double* coef
    double* residuals
    double* sums  # a row for each chunk
    Py_ssize_t stride


cdef Sweep plan_sweep(const double[:, ::1] X, const double[::1] mean, const double[::1] weights):
    if mean.shape[0] != X.shape[1] or weights.shape[0] != X.shape[0]:
        raise ValueError("X must have shape (len(weights), len(mean)).")
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1]
    cdef Py_ssize_t n_chunks = max(1, min(n * d // CHUNK_VALUES, n // 32, MOST_CHUNKS))
    return Sweep(&X[0, 0], n, d, n_chunks, &mean[0], &weights[0], NULL, NULL, NULL, 0)


cdef inline Py_ssize_t chunk_start(const Sweep* sweep, Py_ssize_t chunk) noexcept nogil:
    return sweep.n_rows * chunk // sweep.n_chunks


cdef object sum_over_chunks(
    void (*task)(void*, Py_ssize_t, int) noexcept nogil, Sweep* sweep, Py_ssize_t n, int n_threads
):
    sweep.stride = n + 16  # no cache line is shared between chunks
    partial = np.zeros((sweep.n_chunks, sweep.stride))
    cdef double[:, ::1] sums = partial
    cdef Monitor monitor = Monitor()
    cdef Py_ssize_t chunk
    sweep.sums = &sums[0, 0]
    with nogil:
        run_tasks(task, sweep, sweep.n_chunks, n_threads, monitor)
        for chunk in range(1, sweep.n_chunks):
            ops.axpy(1, &sums[chunk, 0], sweep.sums, n)
    monitor.check()
    return partial[0, :n].copy()


cdef void moments_task(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef Py_ssize_t i, d = s.n_columns
    cdef double* sums = s.sums + chunk * s.stride
    for i in range(chunk_start(s, chunk), chunk_start(s, chunk + 1)):
        ops.add_moments(s.weights[i], s.X + i * d, s.mean, sums, sums + d, d)


def dense_moments(X, origin, weights, int n_threads):
    """Return the weighted sums of X - origin and of its squares, by column.

    A NaN or an infinity anywhere in X, even in a row of no weight, shows in the sums.
    """
    cdef Sweep sweep = plan_sweep(X, origin, weights)
    return sum_over_chunks(moments_task, &sweep, 2 * sweep.n_columns, n_threads).reshape(2, -1)


cdef void residuals_task(void* context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef Sweep* s = <Sweep*>context
    cdef Py_ssize_t i, d = s.n_columns
    cdef const double* x
    for i in range(chunk_start(s, chunk), chunk_start(s, chunk + 1)):
        if s.weights[i] == 0:
            s.residuals[i] = 0
            continue
        x = s.X + i * d
        if s.coef != NULL:
            s.residuals[i] -= ops.centred_dot(x, s.mean, s.coef, d)
        ops.centred_axpy(s.weights[i] * s.residuals[i], x, s.mean, s.sums + chunk * s.stride, d)


def dense_residuals(X, mean, weights, y, const double[::1] coef, int n_threads):
    """Return r = y - (X - mean) coef and (X - mean)' (weights * r), reading X once.

    A `coef` of None is zero. A row of no weight gets a residual of 0.
    """
    cdef Sweep sweep = plan_sweep(X, mean, weights)
    residuals = np.array(y, np.float64)
    cdef double[::1] r = residuals
    if r.shape[0] != sweep.n_rows or (coef is not None and coef.shape[0] != sweep.n_columns):
        raise ValueError("X must have shape (len(y), len(coef)).")
    sweep.residuals = &r[0]
    if coef is not None:
        sweep.coef = &coef[0]
    return residuals, sum_over_chunks(residuals_task, &sweep, sweep.n_columns, n_threads)


# A panel is a run of rows, cut into blocks of DEPTH rows, each cut into strips of columns.
cdef struct Panel:
    Sweep data
    const double* Y
    Py_ssize_t n_targets
    const Py_ssize_t* rows
    Py_ssize_t n_rows
    Py_ssize_t height  # the most rows that it holds
    const Py_ssize_t* columns
    Py_ssize_t n_columns
    Py_ssize_t n_in_order  # leading columns that are X's own, in whole strips
    Py_ssize_t n_strips
    Py_ssize_t width  # of a strip
    const double* units  # NULL in double precision
    double* values
    double* gram


cdef inline double* strip_at(const Panel* p, Py_ssize_t block, Py_ssize_t strip) noexcept nogil:
    return p.values + (block * p.n_strips + strip) * DEPTH * STRIP_WIDTH


cdef void pack_double(const Panel* p, Py_ssize_t i, double* out) noexcept nogil:
    cdef const double* x = p.data.X + i * p.data.n_columns
    cdef const double* mean = p.data.mean
    cdef const Py_ssize_t* columns
    cdef double* part
    cdef double scale = sqrt(p.data.weights[i])
    cdef Py_ssize_t j, first = p.n_in_order, stride = DEPTH * STRIP_WIDTH
    ops.spread(scale, x, mean, p.n_in_order, out, stride)
    while first < p.n_columns:
        part, columns = out + first * DEPTH, p.columns + first
        for j in range(min(<Py_ssize_t>STRIP_WIDTH, p.n_columns - first)):
            prefetch(x + p.data.n_columns + columns[j])
            part[j] = scale * (x[columns[j]] - mean[columns[j]])
        first += STRIP_WIDTH
    for j in range(p.n_columns, p.n_columns + p.n_targets):
        out[j // STRIP_WIDTH * stride + j % STRIP_WIDTH] = (
            scale * p.Y[i * p.n_targets + j - p.n_columns]
        )


cdef void pack_single(const Panel* p, Py_ssize_t i, float* out) noexcept nogil:
    cdef const double* x = p.data.X + i * p.data.n_columns
    cdef double value, scale = sqrt(p.data.weights[i])
    cdef Py_ssize_t j, width = 2 * STRIP_WIDTH
    ops.spread_single(scale, x, p.data.mean, p.units, p.n_in_order, out, DEPTH * width)
    for j in range(p.n_in_order, p.n_columns + p.n_targets):
        if j < p.n_columns:
            value = x[p.columns[j]] - p.data.mean[p.columns[j]]
        else:
            value = p.Y[i * p.n_targets + j - p.n_columns]
        out[j // width * DEPTH * width + j % width] = <float>(scale * value * p.units[j])


cdef void pack_rows(const Panel* p, Py_ssize_t task) noexcept nogil:
    cdef Py_ssize_t k
    cdef double* out
    for k in range(task * PACKED_ROWS, min((task + 1) * PACKED_ROWS, p.n_rows)):
        out = strip_at(p, k // DEPTH, 0) + k % DEPTH * STRIP_WIDTH
        if p.units == NULL:
            pack_double(p, p.rows[k], out)
        else:
            pack_single(p, p.rows[k], <float*>out)


cdef void add_products(const Panel* p, Py_ssize_t task) noexcept nogil:
    """Add the panel's share of one strip of rows of the lower triangle, the longest first."""
    cdef Py_ssize_t block, j, i = p.n_strips - 1 - task, stride = p.n_strips * p.width
    cdef Py_ssize_t height = min(p.width, p.n_columns + p.n_targets - i * p.width)
    for j in range(i + 1):
        for block in range((p.n_rows + DEPTH - 1) // DEPTH):
            ops.add_strip_product(
                p.units != NULL,
                strip_at(p, block, i),
                strip_at(p, block, j),
                min(<Py_ssize_t>DEPTH, p.n_rows - block * DEPTH),
                height,
                height if j == i else p.width,
                p.gram + (i * stride + j) * p.width,
                stride,
            )


cdef void panel_task(void* context, Py_ssize_t stage, Py_ssize_t task) noexcept nogil:
    """Stages take turns to fill the panel with the next rows and to multiply it out."""
    cdef Panel p = (<Panel*>context)[0]
    p.rows += stage // 2 * p.height
    p.n_rows = min(p.height, p.n_rows - stage // 2 * p.height)
    if stage % 2:
        add_products(&p, task)
    else:
        pack_rows(&p, task)


cdef object aligned_zeros(Py_ssize_t n):
    """Zeros that start on a cache line."""
    buffer = np.zeros(n + 8)
    cdef double[::1] view = buffer
    cdef Py_ssize_t skip = (-<size_t>&view[0]) % 64 // 8
    return buffer[skip : skip + n]


cdef void mirror(double[:, ::1] matrix, Py_ssize_t n) noexcept nogil:
    """Copy the lower triangle of the leading n x n block to the upper."""
    cdef Py_ssize_t i, j, band
    for band in range((n + 15) // 16):
        for j in range(min(16 * band + 16, n)):
            for i in range(max(16 * band, j + 1), min(16 * band + 16, n)):
                matrix[j, i] = matrix[i, j]


def dense_gram(
    X, mean, weights, columns, const double[:, ::1] Y, known, int n_threads,
    const double[::1] units=None,
):
    """Return Z' diag(weights) Z, where Z is the given columns of X - mean followed by Y.

    `known` is None, or a leading block of the result, which is then not computed again.
    With `units`, Z's columns are multiplied by them and rounded to single precision, which takes
    half the time.
    """
    cdef Panel p
    p.data = plan_sweep(X, mean, weights)
    cdef const Py_ssize_t[::1] chosen = columns, rows = np.flatnonzero(weights)
    cdef Py_ssize_t j, m = chosen.shape[0] + Y.shape[1]
    cdef Py_ssize_t n_known = 0 if known is None else len(known)
    for j in range(chosen.shape[0]):
        if not 0 <= chosen[j] < p.data.n_columns:
            raise ValueError("A column is out of range.")
    if Y.shape[0] != p.data.n_rows or not n_known < m or (units is not None and units.shape[0] != m):
        raise ValueError("Y, the known block or the units do not fit X.")
    p.Y, p.n_targets, p.columns, p.n_columns = &Y[0, 0], Y.shape[1], &chosen[0], chosen.shape[0]
    p.n_in_order = 0
    while p.n_in_order < p.n_columns and chosen[p.n_in_order] == p.n_in_order:
        p.n_in_order += 1
    p.units, p.width = NULL, STRIP_WIDTH
    if units is not None:
        p.units, p.width = &units[0], 2 * STRIP_WIDTH
    p.n_in_order -= p.n_in_order % p.width
    p.n_strips = (m + p.width - 1) // p.width

    cdef Py_ssize_t width = p.n_strips * p.width, block_size = DEPTH * p.n_strips * STRIP_WIDTH
    cdef Py_ssize_t n_blocks = min(
        max(4, PANEL_VALUES // block_size), (rows.shape[0] + DEPTH - 1) // DEPTH
    )
    padded = aligned_zeros(width * width).reshape(width, width)
    cdef double[:, ::1] gram = padded
    cdef double[::1] values = aligned_zeros(n_blocks * block_size)
    cdef Monitor monitor = Monitor()
    p.values, p.gram = &values[0], &gram[0, 0]
    if p.n_strips == 1 or rows.shape[0] * m * m < 1 << 22:
        n_threads = 1
    p.rows, p.n_rows, p.height = &rows[0], rows.shape[0], max(1, n_blocks) * DEPTH
    n_tasks = p.height // PACKED_ROWS, p.n_strips - n_known // p.width
    cdef const Py_ssize_t[::1] ends = np.array(
        n_tasks * ((p.n_rows + p.height - 1) // p.height), np.intp
    ).cumsum()
    with nogil:
        run_stages(panel_task, &p, &ends[0], ends.shape[0], n_threads, monitor)
    monitor.check()
    if n_known:
        padded[:n_known, :n_known] = known
    with nogil:
        mirror(gram, m)
    return padded[:m, :m]


def sparse_moments(Matrix lines not None, bint by_column, const double[::1] weights, bint centre):
    """Return each column's weighted mean, its sum of squares about that, and whether it is full.

    `lines` holds the rows of sparse X or, if `by_column`, its columns. A full column stores a
    value in every row that has weight. Without `centre` the means are 0.
    """
    cdef Py_ssize_t n = lines.rows.n_rows, d = lines.rows.n_columns
    if by_column:
        n, d = d, n
    if weights.shape[0] != n or lines.rows.starts == NULL:
        raise ValueError("X must be sparse, with a row for each weight.")
    results = np.zeros(d), np.zeros(d), np.zeros(d, np.uint8)
    cdef double[::1] mean = results[0], squares = results[1]
    cdef uint8_t[::1] full = results[2]
    # Sums are taken about a stored value, so a constant column has a spread of exactly 0.
    cdef double[::1] origin = np.zeros(d), stored = np.zeros(d)
    cdef Py_ssize_t[::1] count = np.zeros(d, np.intp)
    cdef Py_ssize_t line, k, j, n_weighted = np.count_nonzero(weights)
    cdef double weight, deviation, absent, total = np.sum(weights)
    cdef Row row
    with nogil:
        for line in range(lines.rows.n_rows):
            row = row_at(&lines.rows, line)
            for k in range(row.size):
                j = line if by_column else row.columns[k]
                weight = weights[row.columns[k] if by_column else line]
                if weight > 0:
                    if centre and weight > stored[j]:
                        # The new row outweighs all before it, so it becomes the origin.
                        deviation = origin[j] - row.values[k]
                        squares[j] += deviation * (2 * mean[j] + stored[j] * deviation)
                        mean[j] += stored[j] * deviation
                        origin[j] = row.values[k]
                    deviation = row.values[k] - origin[j]
                    mean[j] += weight * deviation
                    squares[j] += weight * deviation * deviation
                    stored[j] += weight
                    count[j] += 1
        for j in range(d):
            full[j] = count[j] == n_weighted
            if centre and count[j]:
                squares[j] = max(squares[j] - mean[j] * (mean[j] / stored[j]), 0)
                mean[j] = origin[j] + mean[j] / stored[j]
                absent = 0 if full[j] else max(total - stored[j], 0)
                squares[j] += absent * mean[j] * mean[j] * (stored[j] / total)
                mean[j] *= 1 if full[j] else stored[j] / total
            else:
                mean[j] = 0
    return results[0], results[1], results[2].view(bool)


def sparse_gram(Matrix X not None, const double[::1] weights):
    """Return X' diag(weights) X for CSR rows, not centred."""
    if weights.shape[0] != X.rows.n_rows or X.rows.starts == NULL:
        raise ValueError("X must be sparse, with a row for each weight.")
    result = np.zeros((X.rows.n_columns, X.rows.n_columns))
    cdef double[:, ::1] gram = result
    cdef Monitor monitor = Monitor()
    cdef Py_ssize_t i, a, b
    cdef double scaled
    cdef double* out
    cdef Row row
    with nogil:
        for i in range(X.rows.n_rows):
            if i % 64 == 0 and monitor.stopped():
                break
            row = row_at(&X.rows, i)
            for a in range(row.size if weights[i] > 0 else 0):
                scaled, out = weights[i] * row.values[a], &gram[row.columns[a], 0]
                for b in range(a + 1):
                    out[row.columns[b]] += scaled * row.values[b]
        mirror(gram, gram.shape[0])
    monitor.check()
    return result
