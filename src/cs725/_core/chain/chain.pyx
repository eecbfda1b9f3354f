"""Inference on one sequence of a linear chain.

A path y scores ``start[y_0] + sum_t transition[y_(t-1), y_t] + sum_t scores[t, y_t]``
and weighs the exponential of that.

The forward pass carries ``ahead[j]``, the summed weight of the paths that enter state j
at the next step, in scaled arithmetic. A product that underflows is wrong by less than
2^-950, so a sum of products that reaches ``FLOOR`` is right to rounding. A step in which
some sum does not is redone in logarithms, and scaling resumes once every state is
within range again. So no state is ever rounded to zero, whatever comes later.

The backward pass needs no scores. With ``a`` the forward weights at one step and ``g``
the posterior at the next, the posterior of the move i -> j is
``a[i] * factor[i, j] * g[j] / ahead[j]``.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport uint8_t, uint16_t, uintptr_t
from libc.string cimport memchr, memcpy, memset

from cs725._core.chain.chain_ops cimport (
    FAR, FEW_STATES, FLOOR, PADDING, WORK_VECTORS, chain_ops_within
)
from cs725._core.runtime cimport simd_level

cdef enum:
    BLOCK_CELLS = 2048  # scores exponentiated at a time: they stay in the first cache
    SPARSE_SHARE = 8  # an edge of a list costs about as much as this many of a matrix
    MAX_STATES = 65536  # back pointers have at most two bytes
    SCRATCH_ROWS = 12  # rows of `work` for one step: WORK_VECTORS, and three for logarithms
    RESCALE_STEPS = 1024

cdef double NEGLIGIBLE = -45  # exp of this is lost when added to 1


cdef inline Py_ssize_t block_steps(Py_ssize_t n_states) noexcept nogil:
    return max(1, BLOCK_CELLS // n_states)


cdef inline double* aligned(double* x) noexcept nogil:
    """The next start of a cache line, so that no vector straddles two."""
    return x + (-(<uintptr_t> x) % 64) // sizeof(double)


cdef inline double largest(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double top = -INFINITY
    cdef Py_ssize_t i
    for i in range(n):
        top = x[i] if x[i] > top else top
    return top


cdef inline bint are_scores(const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not x[i] < INFINITY:
            return False
    return True


cdef inline double total(const double* x, Py_ssize_t n) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(n):
        result += x[i]
    return result


cdef inline void rescale(double* x, Py_ssize_t n, double wanted) noexcept nogil:
    """Make x sum to `wanted`, unless it is all zero."""
    cdef double found = total(x, n)
    cdef Py_ssize_t i
    if found > 0:
        for i in range(n):
            x[i] = x[i] / found * wanted


cdef inline void exponentials(const double* x, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = exp(x[i]) if x[i] > -700 else 0


cdef inline const double* first_row(Steps steps, Py_ssize_t n_states) noexcept nogil:
    return steps.scores + (steps.rows[0] * n_states if steps.rows != NULL else 0)


cdef inline Py_ssize_t pick(double* log_weights, Py_ssize_t n, double uniform) noexcept nogil:
    """Draw an index by inversion, never one of weight zero. Overwrites the weights."""
    cdef double top = largest(log_weights, n), left
    cdef Py_ssize_t i, chosen = 0
    for i in range(n):
        log_weights[i] = exp(log_weights[i] - top)
    left = uniform * total(log_weights, n)
    for i in range(n):
        if log_weights[i] > 0:
            chosen = i
            left -= log_weights[i]
            if left < 0:
                break
    return chosen


cdef class Chain:
    """The start and transition scores of a chain, laid out for inference.

    A score of -inf forbids a start or a move. When most moves are forbidden, a step
    costs only the others.
    """

    def __init__(self, start, transition):
        cdef Py_ssize_t k = len(start)
        if not 0 < k <= MAX_STATES:
            raise ValueError(f"A chain must have 1 to {MAX_STATES} states.")
        self.n_states = k
        self.ops = chain_ops_within(simd_level(), k)
        self.width = (k + PADDING - 1) // PADDING * PADDING
        self.pointer_size = 1 if k <= 256 else 2
        self.belief_size = sizeof(Belief) // sizeof(double) + self.width
        self.work_size = (
            self.belief_size
            + PADDING
            + SCRATCH_ROWS * self.width
            + max((2 * k + 1) * block_steps(k), k * self.width)
        )
        # Room for any later `load`. The pages that a sparse chain never touches cost nothing.
        self.start = np.empty(k)
        self.first_edge = np.empty(k + 1, dtype=np.intp)
        self.source = np.empty(k * k, dtype=np.intc)
        self.edge_score, self.edge_factor = np.empty(k * k), np.empty(k * k)
        self.matrices = np.zeros(3 * k * self.width + PADDING)
        self.vectors = np.zeros((4, self.width))

        self.moves.n_states, self.moves.width = k, self.width
        self.moves.first_edge, self.moves.source = &self.first_edge[0], &self.source[0]
        self.moves.edge_factor = &self.edge_factor[0]
        self.moves.score = aligned(&self.matrices[0])
        self.moves.factor = self.moves.score + k * self.width
        self.moves.factor_transposed = self.moves.factor + k * self.width
        self.moves.floor, self.moves.stay = &self.vectors[0, 0], &self.vectors[1, 0]
        self.moves.worst_move, self.moves.best_exit = &self.vectors[2, 0], &self.vectors[3, 0]
        self.set_scores(start, transition)

    def set_scores(self, start, transition):
        cdef const double[::1] first = np.ascontiguousarray(start, dtype=np.float64)
        cdef const double[:, ::1] moves = np.ascontiguousarray(transition, dtype=np.float64)
        cdef Py_ssize_t k = self.n_states
        if not first.shape[0] == moves.shape[0] == moves.shape[1] == k:
            raise ValueError("The transition scores must be square, with a row for each state.")
        if not (are_scores(&first[0], k) and are_scores(&moves[0, 0], k * k)):
            raise ValueError("The scores of a chain must be finite or -inf.")
        with nogil:
            self.load(&first[0], &moves[0, 0])
            self.load_factors()

    cdef void load(self, const double* start, const double* transition) noexcept nogil:
        cdef Py_ssize_t k = self.n_states, i, j, e = 0
        cdef int* source = &self.source[0]
        cdef double* edge_score = &self.edge_score[0]
        cdef double* row
        cdef double worst, best
        memcpy(&self.start[0], start, k * sizeof(double))
        for j in range(k):  # edges are listed by the state that they enter
            self.first_edge[j] = e
            for i in range(k):
                source[e], edge_score[e] = i, transition[i * k + j]
                e += transition[i * k + j] > -INFINITY
        self.first_edge[k] = self.n_edges = e
        self.moves.sparse = self.sparse = k > FEW_STATES and SPARSE_SHARE * e <= k * k
        if self.sparse:
            return
        for i in range(self.width):
            self.moves.stay[i] = transition[i * k + i] if i < k else -INFINITY
            self.moves.worst_move[i] = INFINITY if i < k else -INFINITY
            self.moves.best_exit[i] = -INFINITY
        for i in range(k):
            row, worst, best = self.moves.score + i * self.width, INFINITY, -INFINITY
            memcpy(row, transition + i * k, k * sizeof(double))
            for j in range(i):
                worst, best = min(worst, row[j]), max(best, row[j])
            for j in range(i + 1, k):
                worst, best = min(worst, row[j]), max(best, row[j])
            self.moves.worst_move[i], self.moves.best_exit[i] = min(worst, row[i]), best

    cdef void load_factors(self) noexcept nogil:
        cdef Py_ssize_t k = self.n_states, width = self.width, j, e
        self.peak = largest(&self.edge_score[0], self.n_edges) if self.n_edges else 0
        for e in range(self.n_edges):
            self.edge_factor[e] = exp(self.edge_score[e] - self.peak)
        for j in range(k):
            # Nothing enters a state without edges, so its zero is exact. One state keeps
            # its floor in any case: passing it also vouches for the step's total.
            e = self.first_edge[j + 1] - self.first_edge[j]
            self.moves.floor[j] = FLOOR if e or not self.n_edges else 0
        if self.sparse:
            return
        memset(self.moves.factor, 0, k * width * sizeof(double))
        memset(self.moves.factor_transposed, 0, k * width * sizeof(double))
        for j in range(k):
            for e in range(self.first_edge[j], self.first_edge[j + 1]):
                self.moves.factor[self.source[e] * width + j] = self.edge_factor[e]
                self.moves.factor_transposed[j * width + self.source[e]] = self.edge_factor[e]

    cdef double viterbi(
        self, const double* scores, Py_ssize_t n, Py_ssize_t* path, void* pointers, double* work
    ) noexcept nogil:
        """Write the best path and return its score.

        `pointers` has `n * n_states * pointer_size` bytes. Among equals, the last step
        takes the lowest state and every earlier step the highest.
        """
        if n == 0:
            return 0
        self.maximize(
            work, True, Steps(scores, NULL, NULL, NULL), n, pointers, work + self.belief_size
        )
        return self.finish(work, pointers, n, path)

    cdef double forward_backward(
        self, const double* scores, Py_ssize_t n, double weight, double* posteriors,
        double* counts, uint8_t* in_logs, double* work
    ) noexcept nogil:
        """Return the log of the summed weight of all paths.

        Writes `weight` times the posterior of each state at each step to `posteriors`,
        and adds `weight` times the expected number of each move to the square matrix
        `counts`, unless that is NULL. `in_logs` is scratch space of n bytes. The weight
        must be under 1e30. An impossible sequence has no posteriors and adds nothing.
        """
        cdef Belief* belief = <Belief*> work
        work += self.belief_size
        self.begin(belief, &self.start[0])
        self.forward(belief, Steps(scores, NULL, NULL, NULL), n, posteriors, in_logs, False, work)
        if belief.log_total > -INFINITY:
            self.backward(belief.ahead, True, weight, posteriors, in_logs, n, counts, work)
        return belief.log_total

    cdef void to_factors(
        self, const double* scores, Py_ssize_t n, double* factors, double* peaks
    ) noexcept nogil:
        """Write each row's largest score, and exp(score - that)."""
        self.ops.factors(scores, n, self.n_states, factors, peaks)

    cdef void begin(self, Belief* belief, const double* start) noexcept nogil:
        """Put the belief before the first step, whose states have the scores `start`."""
        cdef Py_ssize_t k = self.n_states, j
        cdef double top = largest(start, k)
        memset(belief, 0, self.belief_size * sizeof(double))
        belief.log_scale = top if top > -INFINITY else 0
        for j in range(k):
            belief.ahead[j] = exp(start[j] - belief.log_scale)
            belief.in_logs |= belief.ahead[j] < FLOOR and start[j] > -INFINITY
        if belief.in_logs:
            for j in range(k):
                belief.ahead[j] = start[j] - belief.log_scale

    cdef void forward(
        self, Belief* belief, Steps steps, Py_ssize_t n, double* lattice, uint8_t* in_logs,
        bint exact, double* work
    ) noexcept nogil:
        """Advance the belief by n steps.

        Unless `lattice` is NULL, its row t gets the forward weights, up to a factor, and
        `in_logs[t]` says whether as logarithms. With `exact`, all rows are.
        """
        cdef Py_ssize_t k = self.n_states, block = block_steps(k), done = 0, size, t, taken
        work = aligned(work)
        cdef double* factors = work + SCRATCH_ROWS * self.width
        cdef double* peaks = factors + block * k
        cdef double* rows = peaks + block
        cdef bint ready
        cdef Steps here
        while done < n:
            size = min(block, n - done)
            if lattice != NULL:
                rows = lattice + done * k
                memset(in_logs + done, 0, size)
            ready, t = False, 0
            while t < size and belief.log_total != -INFINITY:
                here = skip(steps, done + t, k)
                if not (belief.in_logs or exact):
                    if steps.rows == NULL:
                        if not ready:
                            self.to_factors(here.scores, size - t, factors + t * k, peaks + t)
                            ready = True
                        here = Steps(NULL, NULL, factors + t * k, peaks + t)
                    taken = self.ops.forward(
                        &self.moves, here.factors, here.peaks, here.rows, size - t,
                        belief.ahead, &belief.log_scale, rows + t * k, work,
                    )
                    t += taken
                    belief.log_scale += taken * self.peak
                    if t == size:
                        belief.log_total = (
                            belief.log_scale - self.peak + log(total(rows + (t - 1) * k, k))
                        )
                        break
                self._log_step(belief, first_row(skip(steps, done + t, k), k), rows + t * k, work)
                if lattice != NULL:
                    in_logs[done + t] = True
                t += 1
            done += size

    cdef void _log_step(
        self, Belief* belief, const double* scores, double* row, double* work
    ) noexcept nogil:
        """One forward step in logarithms. Only the states out of range sum their edges so."""
        cdef Py_ssize_t k = self.n_states, j
        cdef double* weights = work
        cdef double* inflow = work + self.width
        cdef double top
        for j in range(k):
            row[j] = scores[j] + (belief.ahead[j] if belief.in_logs else log(belief.ahead[j]))
        top = largest(row, k)
        if top == -INFINITY:
            belief.log_total = -INFINITY
            return
        for j in range(k):
            row[j] -= top
        exponentials(row, k, weights)
        belief.log_total = belief.log_scale + top + log(total(weights, k))
        belief.log_scale += top + self.peak
        self.ops.inflow(&self.moves, weights, inflow)
        belief.in_logs = False
        for j in range(k):
            if inflow[j] < FLOOR:
                belief.ahead[j] = self._log_inflow(row, j)
                belief.in_logs |= belief.ahead[j] > -INFINITY
        for j in range(k):
            if not belief.in_logs:
                belief.ahead[j] = inflow[j]
            elif not inflow[j] < FLOOR:
                belief.ahead[j] = log(inflow[j])

    cdef double _log_inflow(self, const double* log_weights, Py_ssize_t state) noexcept nogil:
        """The log of the weight that moves into `state`, without underflow."""
        cdef double top = -INFINITY, terms = 0, term
        cdef Py_ssize_t e
        for e in range(self.first_edge[state], self.first_edge[state + 1]):
            top = max(top, log_weights[self.source[e]] + self.edge_score[e])
        if top == -INFINITY:
            return top
        for e in range(self.first_edge[state], self.first_edge[state + 1]):
            term = log_weights[self.source[e]] + self.edge_score[e] - top
            if term > NEGLIGIBLE:
                terms += exp(term) if term < 0 else 1
        return top - self.peak + (log(terms) if terms > 1 else 0)

    cdef void backward(
        self, double* later, bint ends, double weight, double* lattice, const uint8_t* in_logs,
        Py_ssize_t n, double* counts, double* work
    ) noexcept nogil:
        """Turn n rows of forward weights into posteriors times `weight`, from the last.

        `later`, as long as a belief's `ahead`, carries the posterior of the step after these
        rows, and ends as that of the first. If the sequence `ends` here it is not read.
        """
        cdef Py_ssize_t k = self.n_states, size, j, e, cell
        cdef double* flow = NULL  # sums of a[i] * g[j] / ahead[j]: by edge if sparse
        cdef double* row = lattice + (n - 1) * k
        work = aligned(work)
        if ends and n:
            if in_logs[n - 1]:
                exponentials(row, k, row)
            rescale(row, k, weight)
            memset(later, 0, self.width * sizeof(double))
            memcpy(later, row, k * sizeof(double))
            n -= 1
        if counts != NULL and n:
            flow = work + SCRATCH_ROWS * self.width
            memset(flow, 0, (self.n_edges if self.sparse else k * self.width) * sizeof(double))
        while n:
            if in_logs[n - 1]:
                n -= 1
                self._log_step_back(later, lattice + n * k, flow, counts, work)
            else:
                size = min(n, RESCALE_STEPS)
                if memchr(in_logs + n - size, True, size) != NULL:
                    size = 1
                    while not in_logs[n - 1 - size]:
                        size += 1
                n -= size
                self.ops.backward(&self.moves, lattice + n * k, size, later, flow, work)
            rescale(later, k, weight)  # rounding must not pile up over millions of steps
        if flow != NULL:
            for j in range(k):
                for e in range(self.first_edge[j], self.first_edge[j + 1]):
                    cell = e if self.sparse else self.source[e] * self.width + j
                    counts[self.source[e] * k + j] += flow[cell] * self.edge_factor[e]

    cdef void _log_step_back(
        self, double* later, double* row, double* flow, double* counts, double* work
    ) noexcept nogil:
        """One backward step over a row of logarithms."""
        cdef Py_ssize_t k = self.n_states, j, e, i
        cdef double* weights = work + WORK_VECTORS * self.width
        cdef double* inflow = weights + self.width
        cdef double* from_faint = inflow + self.width
        cdef double log_inflow, share
        exponentials(row, k, weights)
        self.ops.inflow(&self.moves, weights, inflow)
        memset(from_faint, 0, k * sizeof(double))
        for j in range(k):
            if inflow[j] < FLOOR and later[j] > 0:
                log_inflow = self._log_inflow(row, j) + self.peak
                for e in range(self.first_edge[j], self.first_edge[j + 1]):
                    i = self.source[e]
                    share = later[j] * exp(row[i] + self.edge_score[e] - log_inflow)
                    from_faint[i] += share
                    if counts != NULL:
                        counts[i * k + j] += share
                later[j] = 0
        self.ops.backward(&self.moves, weights, 1, later, flow, work)
        for j in range(k):
            row[j] = later[j] = later[j] + from_faint[j]

    cdef void draw(
        self, const double* log_beliefs, Py_ssize_t n, const double* uniform, Py_ssize_t* path,
        double* work
    ) noexcept nogil:
        """Draw a path in proportion to its weight, from the rows of an `exact` forward pass."""
        cdef Py_ssize_t k = self.n_states, t, e, first, n_in
        memcpy(work, log_beliefs + (n - 1) * k, k * sizeof(double))
        path[n - 1] = pick(work, k, uniform[n - 1])
        for t in range(n - 2, -1, -1):
            first = self.first_edge[path[t + 1]]
            n_in = self.first_edge[path[t + 1] + 1] - first
            for e in range(n_in):
                work[e] = log_beliefs[t * k + self.source[first + e]] + self.edge_score[first + e]
            path[t] = self.source[first + pick(work, n_in, uniform[t])] if n_in else 0

    cdef void maximize(
        self, double* best, bint begins, Steps steps, Py_ssize_t n, void* pointers, double* work
    ) noexcept nogil:
        """Advance Viterbi by n > 0 steps.

        `best`, of `belief_size` doubles, carries the score of the best path to each state,
        less a shift in `best[width]`. That keeps an outlier from rounding away what follows.
        Row t of `pointers` gets the state before each state at step t.
        """
        cdef Py_ssize_t k = self.n_states, row_bytes = k * self.pointer_size, j, t
        cdef char* back = <char*> pointers
        work = aligned(work)
        if begins:
            for j in range(self.width):
                best[j] = self.start[j] + first_row(steps, k)[j] if j < k else -INFINITY
            best[self.width] = 0
            steps, back, n = skip(steps, 1, k), back + row_bytes, n - 1
        if not self.sparse:
            self.ops.maximize(&self.moves, steps.scores, steps.rows, n, best, back, work)
            return
        for t in range(n):
            self._sparse_maximize(best, first_row(skip(steps, t, k), k), back + t * row_bytes, work)

    cdef void _sparse_maximize(
        self, double* best, const double* scores, void* pointers, double* work
    ) noexcept nogil:
        cdef const Py_ssize_t* first_edge = &self.first_edge[0]
        cdef const int* source = &self.source[0]
        cdef const double* edge_score = &self.edge_score[0]
        cdef Py_ssize_t k = self.n_states, j, e, before
        cdef double top = largest(best, k), score
        if FAR < fabs(top) < INFINITY:
            best[self.width] += top
            for j in range(k):
                best[j] -= top
        for j in range(k):
            top, before = -INFINITY, 0
            for e in range(first_edge[j], first_edge[j + 1]):
                score = best[source[e]] + edge_score[e]
                before = source[e] if score >= top else before
                top = score if score > top else top
            work[j] = top + scores[j]
            if k <= 256:
                (<uint8_t*> pointers)[j] = before
            else:
                (<uint16_t*> pointers)[j] = before
        memcpy(best, work, k * sizeof(double))

    cdef double finish(
        self, const double* best, const void* pointers, Py_ssize_t n, Py_ssize_t* path
    ) noexcept nogil:
        """Write the best path of a sequence of n > 0 steps, and return its score."""
        cdef Py_ssize_t j, last = 0
        for j in range(self.n_states):
            if best[j] > best[last]:
                last = j
        path[n - 1] = last
        self.trace(pointers, n - 1, path)
        return best[last] + best[self.width]

    cdef void trace(self, const void* pointers, Py_ssize_t last, Py_ssize_t* path) noexcept nogil:
        """Fill `path[:last]` with the best way to the state `path[last]`."""
        cdef Py_ssize_t k = self.n_states, state = path[last], t
        if self.pointer_size == 1:
            for t in range(last, 0, -1):
                path[t - 1] = state = (<const uint8_t*> pointers + t * k)[state]
        else:
            for t in range(last, 0, -1):
                path[t - 1] = state = (<const uint16_t*> pointers + t * k)[state]
