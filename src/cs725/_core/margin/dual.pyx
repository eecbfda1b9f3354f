"""Dual coordinate descent with shrinking (Hsieh et al. 2008), for the L2 penalty |W|^2 / 2.

It maximises sum h(a_i) - |W|^2 / 2 over one row's duals at a time, keeping W = A' X. A row that
sits firmly on a bound is set aside, and all rows are visited again at intervals.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from cs725._core.margin.design cimport Design, add_row, score_row
from cs725._core.margin.losses cimport KinkedLoss, Move
from cs725._core.margin.objective cimport Objective, address
from cs725._core.matrix cimport Row, row_at
from cs725._core.random cimport random_below

import numpy as np

from cs725._core.margin.record import ROUNDING, require_no_overflow


cdef extern from *:
    void __builtin_prefetch(const void*) nogil


cdef enum:
    PASSES_BETWEEN_FULL_SWEEPS = 4


@cython.final
@cython.auto_pickle(False)
cdef class DualDescent:
    """Starts from zero duals. `norms` has the squared length of each row of the design."""

    cdef Objective objective
    cdef Design design
    cdef KinkedLoss loss
    cdef readonly object duals
    cdef object weights, work
    cdef const double[::1] norms
    cdef Py_ssize_t[::1] order
    cdef Py_ssize_t n_active, n_visits
    cdef uint64_t seed
    cdef double* W
    cdef double* A
    cdef double* scratch
    cdef double violation

    def __init__(self, Objective objective not None, const double[::1] norms, uint64_t seed):
        if objective.l1 != 0 or objective.l2 != 1 or objective.free_intercept:
            raise ValueError("Dual descent needs the plain L2 penalty on every weight.")
        if norms.shape[0] != objective.design.n_rows:
            raise ValueError("There must be a norm for each row.")
        self.objective, self.design, self.norms, self.seed = objective, objective.design, norms, seed
        self.loss = <KinkedLoss?>objective.loss
        self.weights = np.zeros(objective.shape)
        self.duals = np.zeros((self.design.n_rows, objective.k))
        self.work = np.empty(objective.size)
        self.W, self.A, self.scratch = address(self.weights), address(self.duals), address(self.work)
        self.order = np.flatnonzero(self.loss.costs)

    cdef inline void prefetch(self, Py_ssize_t i) noexcept nogil:
        """The order is random, so the processor cannot guess the next row."""
        cdef Row x = row_at(&self.design.rows, i)
        cdef Py_ssize_t j, size = min(x.size, 192)
        for j in range(0, size, 8):
            __builtin_prefetch(x.values + j)
        if x.columns != NULL:
            for j in range(0, size, 16):
                __builtin_prefetch(x.columns + j)
        __builtin_prefetch(self.A + i * self.objective.k)
        __builtin_prefetch(&self.norms[i])

    cdef void sweep(self, double firm) noexcept nogil:
        """Visit the active rows in random order, and drop those whose slack exceeds `firm`."""
        cdef Py_ssize_t k = self.objective.k, width = self.design.width, n = self.n_active
        cdef Py_ssize_t* order = &self.order[0]
        cdef Py_ssize_t place, i, c, kept = 0
        cdef double* z = self.scratch
        cdef double* moved = z + k
        cdef double* a
        cdef double worst = 0
        cdef Move move
        for place in range(n - 1, 0, -1):
            i = random_below(&self.seed, place + 1)
            order[place], order[i] = order[i], order[place]
        for place in range(n):
            if place + 2 < n:
                self.prefetch(order[place + 2])
            i = order[place]
            a = self.A + i * k
            for c in range(k):
                z[c] = score_row(self.design, i, self.W + c * width)
            move = self.loss.ascend(i, z, max(self.norms[i], 1e-100), a, moved)
            if move.violation > 0:
                worst = max(worst, move.violation)
                for c in range(k):
                    if moved[c] != a[c]:
                        add_row(self.design, moved[c] - a[c], i, self.W + c * width)
                        a[c] = moved[c]
            if move.slack <= firm:
                order[kept], order[place] = i, order[kept]
                kept += 1
            if place % 256 == 255 and self.objective.monitor.stopped():
                break
        self.n_active, self.n_visits, self.violation = kept, self.n_visits + n + 1, worst

    cdef bint run_round(self, double tolerance, Py_ssize_t max_visits) noexcept nogil:
        """Sweep all the rows, then the active ones until they are ten times nearer their optimum.

        Returns whether all the rows met the tolerance.
        """
        cdef Py_ssize_t n = self.order.shape[0]
        self.n_active = n
        self.sweep(self.violation)
        if self.violation <= tolerance:
            return True
        cdef double enough = max(self.violation / 10, 0.7 * tolerance)
        max_visits = min(max_visits, self.n_visits + PASSES_BETWEEN_FULL_SWEEPS * n)
        while self.violation > enough and self.n_visits < max_visits:
            if self.objective.monitor.stopped():
                break
            self.sweep(self.violation)
        return False

    cdef int certify(self, solution) except -1:
        cdef double value, bound
        with nogil:
            value = self.objective.evaluate(self.W, self.scratch)
            bound = self.objective.dual_objective(self.A, self.W)
        require_no_overflow(value)
        solution.weights, solution.objective = self.weights.copy(), value
        solution.raise_bound(bound)

    def minimise(self, solution, double unit, double tol, max_iter):
        """Sweep until no row is more than ``tol * unit`` from its optimality condition, and the
        duality gap is small. An iteration is as many visits as there are rows."""
        cdef Py_ssize_t n = self.order.shape[0] + 1, max_visits = min(max_iter, 2**62 // n) * n
        cdef double tolerance = tol * unit
        cdef bint met, last = max_visits == 0 or n == 1
        self.violation = INFINITY
        relative_gap = max(tol, 10 * ROUNDING)
        if last:
            self.certify(solution)
        while not (last or solution.finished or self.objective.monitor.stopped()):
            with nogil:
                met = self.run_round(tolerance, max_visits)
            last = self.n_visits >= max_visits
            self.certify(solution)
            solution.residual = self.violation / unit
            if met:
                solution.finished = solution.gap <= relative_gap * solution.objective
                tolerance = min(tolerance, self.violation) / 4
            n_iter = min(max_iter, (self.n_visits + n - 1) // n)
            solution.history[n_iter - 1:] = []
            solution.history += [solution.objective] * (n_iter - solution.n_iter)
            self.objective.monitor.record(n_iter, solution.objective)
