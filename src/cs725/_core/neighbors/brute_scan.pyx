"""Brute force that measures every pair in float64."""

cimport cython
from libc.stdint cimport uint64_t

from cs725._core.neighbors._hits cimport Hits, offer
from cs725._core.neighbors._ops cimport RUN, lowest_bit
from cs725._core.neighbors.searching cimport Search
from cs725._core.runtime cimport Monitor

import numpy as np

cdef enum:
    BATCH = 128
    FEW = 3  # so few queries do not repay the transposing of the points
    BLOCK_VALUES = 1 << 13


@cython.final
@cython.auto_pickle(False)
cdef class DenseScan(Search):
    """Transposes a block of points, and measures it from each query of a batch."""

    cdef const double[:, ::1] points, queries
    cdef double[:, ::1] blocks
    cdef Py_ssize_t run_length

    def __init__(self, points, queries, norm, int n_threads):
        self.points, self.queries = points, queries
        self.prepare(norm, points.shape, queries.shape, n_threads)

    cdef int allocate(self) except -1:
        cdef Py_ssize_t d = self.points.shape[1]
        self.share_out(BATCH)
        self.run_length = RUN if d * RUN <= BLOCK_VALUES else RUN // 4
        if self.batch_size > FEW:
            self.blocks = np.zeros((self.n_threads, d * self.run_length))
        return 0

    cdef void answer(self, Py_ssize_t start, Py_ssize_t stop, int thread) noexcept nogil:
        cdef Hits hits[BATCH]
        cdef Py_ssize_t q, m, first = 0
        for q in range(start, stop):
            self.open(q, &hits[q - start])
        while first < self.n_points:
            if first % (8 * RUN) == 0 or self.run_length < RUN:
                if self.monitor.stopped():
                    return
            m = min(self.run_length, self.n_points - first)
            if stop - start > FEW:
                self.measure_block(start, stop, first, m, &self.blocks[thread, 0], hits)
            else:
                for q in range(start, stop):
                    self.measure_rows(q, first, m, &hits[q - start])
            first += m
        for q in range(start, stop):
            self.close(q, &hits[q - start])

    cdef void measure_block(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first,
                            Py_ssize_t m, double* block, Hits* hits) noexcept nogil:
        cdef Py_ssize_t q, i, j, stride = self.run_length
        cdef double reduced[RUN]
        cdef uint64_t within
        for i in range(m):
            for j in range(self.points.shape[1]):
                block[j * stride + i] = self.points[first + i, j]
        for q in range(start, stop):
            within = self.ops.to_points(
                &self.metric.terms, &self.queries[q, 0], block, stride, m, hits.limit, reduced
            )
            while within:
                i, within = lowest_bit(within), within & (within - 1)
                offer(hits, &self.metric, reduced[i], first + i)
            hits += 1

    cdef void measure_rows(self, Py_ssize_t query, Py_ssize_t first, Py_ssize_t m,
                           Hits* hits) noexcept nogil:
        cdef Py_ssize_t i
        cdef Py_ssize_t rows[RUN]
        cdef double reduced[RUN]
        for i in range(m):
            rows[i] = first + i
        self.ops.to_rows(
            &self.metric.terms, &self.queries[query, 0], &self.points[0, 0], rows, m, reduced
        )
        for i in range(m):
            offer(hits, &self.metric, reduced[i], first + i)


@cython.final
@cython.auto_pickle(False)
cdef class GivenScan(Search):
    """Picks from a matrix of reduced distances that has a row for each query."""

    cdef const double[:, ::1] reduced

    def __init__(self, reduced, norm, int n_threads):
        self.reduced = reduced
        self.prepare(norm, (reduced.shape[1], 1), (reduced.shape[0], 1), n_threads)

    cdef void answer(self, Py_ssize_t start, Py_ssize_t stop, int thread) noexcept nogil:
        cdef Py_ssize_t q, i
        cdef Hits hits
        for q in range(start, stop):
            self.open(q, &hits)
            for i in range(self.n_points):
                offer(&hits, &self.metric, self.reduced[q, i], i)
            self.close(q, &hits)


def project(const double[:, ::1] X, const double[::1] center, const double[:, ::1] matrix):
    """Return (X - center) @ matrix. Unlike BLAS, it gives equal rows equal results."""
    if not X.shape[1] == center.shape[0] == matrix.shape[0]:
        raise ValueError("The points and the metric differ in their features.")
    cdef double[:, ::1] out = np.zeros((X.shape[0], matrix.shape[1]))
    cdef Py_ssize_t i, j, c
    cdef double value
    cdef Monitor monitor = Monitor()
    with monitor, nogil:
        for i in range(X.shape[0]):
            if i % 16 == 0 and monitor.stopped():
                break
            for j in range(X.shape[1]):
                value = X[i, j] - center[j]
                for c in range(matrix.shape[1]):
                    out[i, c] += value * matrix[j, c]
    return out.base
