"""Proximal Newton for a smooth loss under an L1 or elastic-net penalty.

Each step minimises the loss's quadratic model plus the penalty, over the weights that are non-zero
or want to be. Coordinate descent finds which of them are zero. Where it is slow to settle the
others, as it is on correlated or uncentred features, a linear solve does that with their signs held
fixed: by conjugate gradients and, if even those struggle, by Cholesky's method.

Arrays over the rows are stored output by output here, since the work goes down columns.
"""

cimport cython
from libc.math cimport INFINITY, copysign, fabs
from libc.string cimport memcpy

from cs725._core.margin.design cimport Design, margin_ops, row_add, row_dot
from cs725._core.margin.hessian cimport factorise, solve_factored
from cs725._core.margin.losses cimport own_curvature
from cs725._core.margin.objective cimport Objective, address
from cs725._core.matrix cimport Row, row_at

import numpy as np

from cs725._core.margin.record import ROUNDING, require_no_overflow


cdef enum:
    MAX_ROUNDS = 30
    SWEEPS_PER_ROUND = 4
    MAX_CG_STEPS = 200
    MAX_FACE = 500  # the most non-zero weights to solve for directly
    PATIENCE = 15  # the steps after which that is tried in any case
    MAX_HALVINGS = 100

cdef double NOISE = ROUNDING
cdef double DAMPING = 1e-14  # keeps the model bounded where features are collinear


cdef struct Coordinate:
    Py_ssize_t index  # among all the weights
    Py_ssize_t output
    Row column
    double l1
    double ridge  # the curvature that does not come from the data
    double curvature  # all of it
    double slope  # of the model's smooth part; the latest that was computed
    double change, residual, direction  # of conjugate gradients


cdef inline double violation(double weight, double slope, double l1) noexcept nogil:
    return fabs(slope + copysign(l1, weight)) if weight != 0 else max(fabs(slope) - l1, 0)


@cython.final
@cython.auto_pickle(False)
cdef class ProximalNewton:
    """`columns` is a design whose rows are the columns of the objective's."""

    cdef Objective objective
    cdef Design columns
    cdef const margin_ops* ops
    cdef object weights, storage
    cdef Py_ssize_t n, k, width, n_working
    cdef Coordinate* working  # in order of output
    cdef double[::1] constant, gradient, target, previous, totals, mean
    cdef double[:, ::1] curvatures, own, moved, trial, bent
    cdef double* W
    cdef double value
    cdef bint struggled, direct
    cdef double[:, ::1] gram
    cdef double[::1] factor

    def __init__(self, Objective objective not None, Design columns not None, weights):
        self.objective, self.columns, self.ops = objective, columns, columns.ops
        self.n, self.k, self.width = objective.design.n_rows, objective.k, objective.design.width
        if (columns.n_rows, columns.width) != (self.width - 1, self.n + 1):
            raise ValueError("The columns do not match the rows.")
        self.weights = objective.checked(weights)
        self.W = address(self.weights)
        self.constant = np.full(self.n, objective.design.bias)
        self.gradient, self.target, self.previous = np.empty((3, objective.size))
        self.totals, self.mean = np.empty((2, self.n))
        self.curvatures, self.own, self.moved, self.trial, self.bent = np.empty((5, self.k, self.n))
        self.storage = np.empty(objective.size * sizeof(Coordinate) // sizeof(double))
        self.working = <Coordinate*>address(self.storage)

    cdef inline double l1_of(self, Py_ssize_t index) noexcept nogil:
        return self.objective.l1 if index % self.width < self.objective.n_penalised else 0

    cdef double largest_violation(self) noexcept nogil:
        cdef Py_ssize_t index
        cdef double worst = 0
        for index in range(self.objective.size):
            worst = max(violation(self.W[index], self.gradient[index], self.l1_of(index)), worst)
        return worst

    cdef void build_model(self) noexcept nogil:
        cdef Py_ssize_t i, j, c, index
        cdef const double* costs = &self.objective.loss.costs[0]
        cdef const double* h
        cdef Coordinate* x
        cdef double total
        for i in range(self.n):
            h, total = self.objective.curvatures + i * self.k, 0
            for c in range(self.k):
                self.curvatures[c, i], self.own[c, i] = h[c], own_curvature(h, c, self.k)
                total += h[c]
            self.totals[i] = max(total, 1e-300)
        self.moved[:, :] = 0
        memcpy(&self.target[0], self.W, self.objective.size * sizeof(double))
        self.n_working = 0
        for index in range(self.objective.size):
            if self.W[index] == 0 and fabs(self.gradient[index]) <= self.l1_of(index):
                continue
            x = self.working + self.n_working
            self.n_working += 1
            x.index, x.output, j = index, index // self.width, index % self.width
            x.l1 = self.l1_of(index)
            if j < self.width - 1:
                x.column = row_at(&self.columns.rows, j)
            else:
                x.column = Row(&self.constant[0], NULL, self.n)
            total = weighted_square(x.column, &self.own[x.output, 0])
            x.ridge = self.objective.l2 if j < self.objective.n_penalised else 0
            x.ridge += DAMPING * (total if total > 0 else weighted_square(x.column, costs))
            x.curvature = max(total + x.ridge, 1e-300)

    cdef void add_to_mean(self, double[:, ::1] U, Py_ssize_t c, double sign) noexcept nogil:
        cdef Py_ssize_t i
        if self.k > 1:
            for i in range(self.n):
                self.mean[i] += sign * (self.curvatures[c, i] / self.totals[i]) * U[c, i]

    cdef void find_mean(self, double[:, ::1] U) noexcept nogil:
        """Each row's mean of U over the outputs, by curvature: what couples the outputs."""
        cdef Py_ssize_t c
        self.mean[:] = 0
        for c in range(self.k):
            self.add_to_mean(U, c, 1)

    cdef void bend(self, double[:, ::1] U, Py_ssize_t c) noexcept nogil:
        """Output c of the rows' Hessians times U, given its mean."""
        cdef Py_ssize_t i
        for i in range(self.n):
            self.bent[c, i] = self.curvatures[c, i] * (U[c, i] - self.mean[i])

    cdef double sweep(self, bint zeros_too) noexcept nogil:
        """One cycle of coordinate descent on the model. Returns the largest violation met."""
        cdef Py_ssize_t place, c = -1
        cdef Coordinate* x
        cdef double old, new, worst = 0
        self.find_mean(self.moved)
        for place in range(self.n_working):
            x = self.working + place
            old = self.target[x.index]
            if old == 0 and not zeros_too:
                continue
            if x.output != c:
                if c >= 0:
                    self.add_to_mean(self.moved, c, 1)
                c = x.output
                self.bend(self.moved, c)
                self.add_to_mean(self.moved, c, -1)
            self.find_slope(x)
            worst = max(worst, violation(old, x.slope, x.l1))
            new = old * x.curvature - x.slope
            new = (new - copysign(x.l1, new)) / x.curvature if fabs(new) > x.l1 else 0
            if new != old:
                self.target[x.index] = new
                move(new - old, x.column, &self.own[c, 0], &self.moved[c, 0], &self.bent[c, 0])
            if place % 64 == 63 and self.objective.monitor.stopped():
                break
        return worst

    cdef inline void find_slope(self, Coordinate* x) noexcept nogil:
        x.slope = self.gradient[x.index] + x.ridge * (self.target[x.index] - self.W[x.index])
        x.slope += row_dot(self.ops, x.column, &self.bent[x.output, 0])

    cdef void bend_all(self, double[:, ::1] U) noexcept nogil:
        cdef Py_ssize_t c
        self.find_mean(U)
        for c in range(self.k):
            self.bend(U, c)

    cdef double curve_direction(self) noexcept nogil:
        """The model's curvature along `direction`, whose scores it leaves in `trial`."""
        cdef Py_ssize_t place
        cdef Coordinate* x
        cdef double total = 0
        self.trial[:, :] = 0
        for place in range(self.n_working):
            x = self.working + place
            if x.direction != 0:
                row_add(self.ops, x.direction, x.column, &self.trial[x.output, 0])
                total += x.ridge * x.direction * x.direction
            if place % 64 == 63 and self.objective.monitor.stopped():
                return 0
        self.bend_all(self.trial)
        return total + self.ops.dot(&self.trial[0, 0], &self.bent[0, 0], self.k * self.n)

    cdef void solve_face(self, double enough) noexcept nogil:
        """Conjugate gradients on the non-zero weights. Leaves its answer in `change`."""
        cdef Py_ssize_t place
        cdef Coordinate* x
        cdef double energy = 0, before, length, worst
        self.bend_all(self.moved)
        for place in range(self.n_working):
            x = self.working + place
            x.change = x.residual = 0
            if self.target[x.index] != 0:
                self.find_slope(x)
                x.slope += copysign(x.l1, self.target[x.index])
                x.residual = -x.slope
            x.direction = x.residual / x.curvature
            energy += x.residual * x.direction
        for _ in range(MAX_CG_STEPS):
            length = self.curve_direction()
            if not length > 0:
                break
            length, before, energy, worst = energy / length, energy, 0, 0
            for place in range(self.n_working):
                x = self.working + place
                if self.target[x.index] != 0:
                    x.change += length * x.direction
                    x.residual -= length * (
                        x.ridge * x.direction + row_dot(self.ops, x.column, &self.bent[x.output, 0])
                    )
                    energy += x.residual * x.residual / x.curvature
                    worst = max(worst, fabs(x.residual))
            if worst <= enough or self.objective.monitor.stopped():
                break
            for place in range(self.n_working):
                x = self.working + place
                x.direction = x.residual / x.curvature + energy / before * x.direction

    cdef void take_change(self) noexcept nogil:
        """Go as far along `change` as lowers the model, stopping each weight at zero."""
        cdef Py_ssize_t place
        cdef Coordinate* x
        cdef double t = 1, first_stop = 1, weight, slope
        for place in range(self.n_working):
            x = self.working + place
            if x.l1 > 0 and x.change * self.target[x.index] < 0:
                first_stop = min(first_stop, -self.target[x.index] / x.change)
        while True:
            slope = 0
            for place in range(self.n_working):
                x = self.working + place
                weight, x.direction = self.target[x.index], t * x.change
                if x.l1 > 0 and x.change * weight < 0 and t >= -weight / x.change:
                    x.direction = -weight
                slope += x.slope * x.direction
            if slope + self.curve_direction() / 2 < 0:
                break
            if t <= first_stop or self.objective.monitor.stopped():
                return
            t = max(t / 3, first_stop)
        for place in range(self.n_working):
            self.target[self.working[place].index] += self.working[place].direction
        self.ops.add(1, &self.trial[0, 0], &self.moved[0, 0], self.k * self.n)

    cdef Py_ssize_t form_face(self, Coordinate** face) noexcept nogil:
        """List the non-zero weights, and find the model's slopes and Hessian on them.

        Returns how many there are, or -1 if too many.
        """
        cdef Py_ssize_t place, a, b, size = 0
        cdef Coordinate* x
        self.bend_all(self.moved)
        for place in range(self.n_working):
            x = self.working + place
            x.direction = 0
            if self.target[x.index] != 0:
                if size == MAX_FACE:
                    return -1
                self.find_slope(x)
                x.slope += copysign(x.l1, self.target[x.index])
                face[size] = x
                size += 1
        for a in range(size):
            self.trial[:, :] = 0
            row_add(self.ops, 1, face[a].column, &self.trial[face[a].output, 0])
            self.bend_all(self.trial)
            for b in range(a):
                self.gram[a, b] = row_dot(self.ops, face[b].column, &self.bent[face[b].output, 0])
                self.gram[b, a] = self.gram[a, b]
            self.gram[a, a] = face[a].curvature
            if self.objective.monitor.stopped():
                return 0
        return size

    cdef bint settle_face(self) noexcept nogil:
        """Minimise over the non-zero weights exactly, dropping each that reaches zero on the way.

        Returns False if they are too many.
        """
        cdef Coordinate* face[MAX_FACE]
        cdef Py_ssize_t[MAX_FACE] left
        cdef double[MAX_FACE] step
        cdef Py_ssize_t a, b, stopper = 0, size = self.form_face(face)
        cdef double t, weight
        cdef Coordinate* x
        if size < 0:
            return False
        for a in range(size):
            left[a] = a
        while size and not self.objective.monitor.stopped():
            for a in range(size):
                step[a] = -face[left[a]].slope
                for b in range(a + 1):
                    self.factor[a * size + b] = self.gram[left[a], left[b]]
            factorise(self.ops, &self.factor[0], size, self.objective.monitor)
            solve_factored(self.ops, &self.factor[0], size, step)
            t, stopper = 1, -1
            for a in range(size):
                weight = self.target[face[left[a]].index]
                if face[left[a]].l1 > 0 and step[a] * weight < 0 and -weight / step[a] < t:
                    t, stopper = -weight / step[a], a
            for a in range(size):
                x = face[left[a]]
                step[a] = -self.target[x.index] if a == stopper else t * step[a]
                self.target[x.index] += step[a]
                x.direction += step[a]
                for b in range(size):
                    face[left[b]].slope += self.gram[left[a], left[b]] * step[a]
            if stopper < 0:
                break
            size -= 1
            left[stopper] = left[size]
        self.curve_direction()
        self.ops.add(1, &self.trial[0, 0], &self.moved[0, 0], self.k * self.n)
        return True

    cdef void solve_model(self, double enough) noexcept nogil:
        cdef double worst
        cdef int attempt, n_solves = 0
        for attempt in range(MAX_ROUNDS):
            worst = self.sweep(True)
            if (attempt and worst <= enough) or self.objective.monitor.stopped():
                return
            if self.direct and self.settle_face():
                continue
            for _ in range(SWEEPS_PER_ROUND):
                if self.sweep(False) <= max(enough, worst / 4):
                    break
            else:
                self.solve_face(max(enough, worst / 100) / 2)
                self.take_change()
                n_solves += 1
                self.struggled |= n_solves >= 3

    cdef void place_at(self, double t) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.objective.size):
            self.W[j] = self.previous[j] + t * (self.target[j] - self.previous[j])

    cdef double search_line(self) noexcept nogil:
        """Backtrack from the model's minimiser. Returns the decrease that it promised."""
        cdef Py_ssize_t j, m = self.objective.size
        cdef double promised = 0, t = 1, ceiling = self.value * (1 + NOISE)
        for j in range(m):
            promised -= self.gradient[j] * (self.target[j] - self.W[j])
            promised -= self.l1_of(j) * (fabs(self.target[j]) - fabs(self.W[j]))
        memcpy(&self.previous[0], self.W, m * sizeof(double))
        memcpy(self.W, &self.target[0], m * sizeof(double))
        self.objective.start_line()
        self.value = self.objective.evaluate(self.W, &self.gradient[0])
        if self.value <= ceiling - 0.01 * promised:
            return promised
        for _ in range(MAX_HALVINGS):
            t /= 2
            self.place_at(t)
            self.value = self.objective.along(t).value + self.objective.penalty(self.W)
            if self.value <= ceiling - 0.01 * t * promised or self.objective.monitor.stopped():
                break
        self.value = self.objective.evaluate(self.W, &self.gradient[0])
        return promised

    def minimise(self, solution, double relative_gap, double max_residual, Py_ssize_t max_iter):
        """Step until both the duality gap and the largest violation are small."""
        cdef double promised = INFINITY, worst = INFINITY, before, bound
        with nogil:
            self.value = self.objective.evaluate(self.W, &self.gradient[0])
        while not self.objective.monitor.stopped():
            with nogil:
                before, worst = worst, self.largest_violation()
                bound = self.objective.lower_bound()
            require_no_overflow(self.value + worst * worst)
            solution.objective, solution.residual = self.value, worst
            solution.raise_bound(bound)
            goal = max(relative_gap, 2 * NOISE) * self.value
            stalled = promised <= NOISE * self.value and worst >= 0.7 * before
            if stalled:
                solution.finished = worst <= max_residual or solution.gap <= 1e-6 * self.value
            else:
                solution.finished = worst <= max_residual and solution.gap <= goal
            if stalled or (solution.finished and solution.n_iter) or solution.n_iter >= max_iter:
                break
            if not self.direct and (self.struggled or solution.n_iter >= PATIENCE):
                self.direct, size = True, min(self.objective.size, <Py_ssize_t>MAX_FACE)
                self.gram, self.factor = np.empty((size, size)), np.empty(size * size)
            with nogil:
                self.build_model()
                self.solve_model(0.1 * worst)
                promised = self.search_line()
            solution.history.append(self.value)
            self.objective.monitor.record(solution.n_iter, self.value)
        solution.weights = self.weights


cdef inline double weighted_square(Row x, const double* weights) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(x.size):
        total += x.values[i] * x.values[i] * weights[i if x.columns == NULL else x.columns[i]]
    return total


cdef inline void move(
    double change, Row x, const double* own, double* moved, double* bent
) noexcept nogil:
    """Change one weight: the scores of its output follow, and so does their Hessian product."""
    cdef Py_ssize_t i, row
    if x.columns == NULL:
        for i in range(x.size):
            moved[i] += change * x.values[i]
            bent[i] += change * x.values[i] * own[i]
    else:
        for i in range(x.size):
            row = x.columns[i]
            moved[row] += change * x.values[i]
            bent[row] += change * x.values[i] * own[row]
