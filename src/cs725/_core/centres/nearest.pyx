"""The assignment step of k-means, on the distance tiles, with Hamerly's bounds.

Each row keeps an upper bound on the distance to its centre and a lower bound on the distance to
every other. Moving the centres loosens both, and a row is measured again only once they meet.
The labels are exactly those that measuring every row would give.
"""

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memcpy

from cs725._core.matrix cimport Matrix, Row, row_at
from cs725._core.runtime cimport Monitor, run_tasks, simd_level
from cs725._core.tiles.tiles cimport SQUARED_DISTANCE, padded, tile_ops, tile_table

import numpy as np


cdef extern from "centres/nearest_ops.h" nogil:
    ctypedef struct nearest_ops:
        void two_least(
            double** lines, Py_ssize_t k, Py_ssize_t n, double* index, double* least, double* next
        ) nogil

    const nearest_ops* nearest_ops_for(int level)

cdef enum:
    BATCH = 48
    TASK_COST = 400000  # multiply-adds

# Bounds are widened by far more than the rounding of a distance.
cdef double SLACK = 1e-9
# A sparse distance below this share of the squared norms has cancelled, and is summed directly.
cdef double CANCELLED = 1e-5


cdef double direct_distance(Row row, const double* centre, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j, at = 0
    cdef double difference, total = 0
    for j in range(d):
        difference = centre[j]
        if at < row.size and row.columns[at] == j:
            difference -= row.values[at]
            at += 1
        total += difference * difference
    return total


@cython.final
@cython.auto_pickle(False)
cdef class Search:
    """Measures the rows of X, dense or canonical CSR, against one set of centres after another."""

    cdef readonly object labels, upper_bounds
    cdef Matrix matrix
    cdef const tile_ops* tiles
    cdef Monitor monitor
    cdef int n_threads
    cdef bint sparse
    cdef Py_ssize_t n, d, k, row_size, task_rows
    cdef const double[:, ::1] centres
    cdef const double[::1] norms, own_move, other_move
    cdef double[::1] panel, upper, lower
    cdef double[:, ::1] scratch, table
    cdef size_t[:, ::1] pointers  # for each thread, its lines of distances and then the centres
    cdef Py_ssize_t[::1] label

    def __init__(self, X, int n_threads):
        self.matrix, self.tiles, self.n_threads = Matrix(X), tile_table(), max(1, n_threads)
        self.n, self.d = X.shape
        self.sparse = self.matrix.rows.starts != NULL
        self.row_size = X.nnz // max(1, self.n) if self.sparse else self.d
        self.centres = None

    def squared_distances(self, centres):
        """Return a row for each centre, with a column for each row of X."""
        self.table = table = np.empty((len(centres), self.n))
        self.run(centres)
        self.centres = None
        return table

    def assign(self, centres):
        """Set `labels` to the nearest centres. The first call's `upper_bounds` are exact."""
        if self.centres is None or len(centres) != self.k:
            self.label = self.labels = np.full(self.n, -1, np.intp)
            self.upper = self.upper_bounds = np.empty(self.n)
            self.lower = np.empty(self.n)
        else:
            step = centres - np.asarray(self.centres)
            self.own_move = moves = np.sqrt((step * step).sum(axis=1)) * (1 + SLACK)
            order = moves.argsort()
            self.other_move = others = np.full(self.k, moves[order[self.k - 1]])
            others[order[self.k - 1]] = moves[order[max(0, self.k - 2)]]
        self.table = None
        self.run(centres)

    cdef run(self, centres):
        if centres.ndim != 2 or not len(centres) or centres.shape[1] != self.d:
            raise ValueError(f"The centres must be rows of {self.d} values.")
        self.centres, self.k = np.array(centres, np.float64, order="C"), len(centres)
        self.task_rows = BATCH * (2 + TASK_COST // (BATCH * (self.k + 4) * (self.row_size + 4)))
        cdef Py_ssize_t c, t, n_tasks = (self.n + self.task_rows - 1) // self.task_rows
        cdef int n_threads = self.n_threads if n_tasks > 1 else 1
        cdef Py_ssize_t work = padded(self.k) if self.sparse else BATCH * self.d
        self.scratch = np.zeros((n_threads, BATCH * self.k + work + 8))
        self.pointers = np.empty((n_threads, 2 * self.k), np.uintp)
        for t in range(n_threads):
            for c in range(self.k):
                self.pointers[t, c] = <size_t>&self.scratch[t, c * BATCH]
                self.pointers[t, self.k + c] = <size_t>&self.centres[c, 0]
        if self.sparse:
            self.norms = np.einsum("ij,ij->i", self.centres, self.centres)
            self.panel = np.empty(padded(self.k) * self.d)
            self.tiles.pack(
                <const double**>&self.pointers[0, self.k], self.k, self.d, &self.panel[0]
            )
        self.monitor = Monitor()
        with nogil:
            run_tasks(search_task, <void*>self, n_tasks, n_threads, self.monitor)
        self.monitor.check()

    cdef double** measure(self, Py_ssize_t* batch, Py_ssize_t size, int thread) noexcept nogil:
        """Return a line of squared distances for each centre, to the rows in `batch`."""
        cdef double** lines = <double**>&self.pointers[thread, 0]
        cdef double* work = &self.scratch[thread, BATCH * self.k]
        cdef const double* points[BATCH]
        cdef Py_ssize_t i, c, j
        cdef double norm
        cdef Row row
        if not self.sparse:
            # The rows take the side of the tile that fills the lanes, as centres are few.
            for i in range(size):
                points[i] = row_at(&self.matrix.rows, batch[i]).values
            self.tiles.pack(points, size, self.d, work)
            self.tiles.tile(
                SQUARED_DISTANCE, <const double**>lines + self.k, self.k, work, size, self.d, lines
            )
            return lines
        for i in range(size):
            row, norm = row_at(&self.matrix.rows, batch[i]), 0
            for j in range(row.size):
                norm += row.values[j] * row.values[j]
            self.tiles.sparse_dots(
                row.values, row.columns, row.size, &self.panel[0], self.k, self.d, work
            )
            for c in range(self.k):
                lines[c][i] = norm + self.norms[c] - 2 * work[c]
                if not lines[c][i] >= CANCELLED * (norm + self.norms[c]):
                    lines[c][i] = direct_distance(row, &self.centres[c, 0], self.d)
        return lines

    cdef void settle(self, Py_ssize_t* batch, Py_ssize_t size, int thread) noexcept nogil:
        cdef double** lines = self.measure(batch, size, thread)
        cdef double[BATCH] index, least, second
        cdef Py_ssize_t i, c
        if self.table is not None:
            for c in range(self.k):
                memcpy(&self.table[c, batch[0]], lines[c], size * sizeof(double))
            return
        nearest_ops_for(simd_level()).two_least(lines, self.k, size, index, least, second)
        for i in range(size):
            self.label[batch[i]] = <Py_ssize_t>index[i]
            self.upper[batch[i]] = least[i]
            self.lower[batch[i]] = second[i] * (1 - SLACK) if second[i] < INFINITY else 0

    cdef void task(self, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t[BATCH] batch
        cdef Py_ssize_t i, size = 0
        cdef bint bounded = self.table is None and self.label[task * self.task_rows] >= 0
        cdef double upper, lower
        for i in range(task * self.task_rows, min((task + 1) * self.task_rows, self.n)):
            batch[size] = i
            if bounded:
                upper = self.upper[i] + self.own_move[self.label[i]]
                lower = self.lower[i] - self.other_move[self.label[i]]
                self.upper[i], self.lower[i] = upper, lower
                size += not upper < lower
            else:
                size += 1
            if size == BATCH:
                self.settle(batch, size, thread)
                size = 0
        if size:
            self.settle(batch, size, thread)


cdef void search_task(void* search, Py_ssize_t task, int thread) noexcept nogil:
    (<Search>search).task(task, thread)
