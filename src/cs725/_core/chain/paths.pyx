"""The paths through one sequence: the best ones, their expectations, and random ones."""

import heapq

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from cs725._core.chain.chain cimport Chain, Steps

cdef enum:
    EDGES_PER_SLICE = 10_000_000  # work between two looks at Ctrl-C


cdef Py_ssize_t checked_length(Chain chain, const double[:, ::1] scores) except -1:
    if scores.shape[0] == 0 or scores.shape[1] != chain.n_states:
        raise ValueError("The scores must have some rows, and one column per state.")
    return scores.shape[0]


def best_path(Chain chain not None, const double[:, ::1] scores):
    """`Chain.viterbi`: the score of the best path through a short sequence, and that path."""
    cdef Py_ssize_t n = checked_length(chain, scores)
    cdef Py_ssize_t[::1] path = np.empty(n, dtype=np.intp)
    cdef uint8_t[::1] pointers = np.empty(n * chain.n_states * chain.pointer_size, np.uint8)
    cdef double[::1] work = np.empty(chain.work_size)
    return chain.viterbi(&scores[0, 0], n, &path[0], &pointers[0], &work[0]), np.asarray(path)


def expectations(Chain chain not None, const double[:, ::1] scores):
    """`Chain.forward_backward`: a short sequence's log total, posteriors and expected moves."""
    cdef Py_ssize_t n = checked_length(chain, scores), k = chain.n_states
    cdef double[:, ::1] posteriors = np.zeros((n, k)), counts = np.zeros((k, k))
    cdef uint8_t[::1] in_logs = np.empty(n, np.uint8)
    cdef double[::1] work = np.empty(chain.work_size)
    log_total = chain.forward_backward(
        &scores[0, 0], n, 1, &posteriors[0, 0], &counts[0, 0], &in_logs[0], &work[0]
    )
    return log_total, np.asarray(posteriors), np.asarray(counts)


cdef class Trellis:
    """The score of the best path to every state at every step, and the way back.

    Each row of scores has its own shift. `shift` is that of the last.
    """

    cdef Chain chain
    cdef Py_ssize_t n
    cdef double shift
    cdef double[:, ::1] best
    cdef uint8_t[:, ::1] pointers

    def __init__(self, Chain chain not None, const double[:, ::1] scores):
        cdef Py_ssize_t k = chain.n_states, t = 0, stop
        cdef double[::1] carried = np.empty(chain.belief_size), work = np.empty(chain.work_size)
        self.chain, self.n = chain, checked_length(chain, scores)
        self.best = np.empty((self.n, k))
        self.pointers = np.zeros((self.n, k * chain.pointer_size), dtype=np.uint8)
        while t < self.n:
            stop = min(self.n, t + 1 + EDGES_PER_SLICE // (chain.n_edges + 64))
            with nogil:
                while t < stop:
                    chain.maximize(
                        &carried[0], t == 0, Steps(&scores[t, 0], NULL, NULL, NULL), 1,
                        &self.pointers[t, 0], &work[0],
                    )
                    memcpy(&self.best[t, 0], &carried[0], k * sizeof(double))
                    t += 1
            PyErr_CheckSignals()
        self.shift = carried[chain.width]

    cdef detours(self, const Py_ssize_t[::1] path, Py_ssize_t n_free):
        """The score lost by taking state i at step t < n_free, reached in the best way."""
        cdef Chain chain = self.chain
        cdef double[:, ::1] lost = np.full((n_free, chain.n_states), INFINITY)
        cdef Py_ssize_t t, e, first, stop
        cdef double kept
        with nogil:
            for t in range(n_free):
                first, stop = chain.first_edge[path[t + 1]], chain.first_edge[path[t + 1] + 1]
                kept = -INFINITY
                for e in range(first, stop):
                    kept = max(kept, self.best[t, chain.source[e]] + chain.edge_score[e])
                for e in range(first, stop):
                    if chain.source[e] != path[t]:
                        lost[t, chain.source[e]] = kept - (
                            self.best[t, chain.source[e]] + chain.edge_score[e]
                        )
        return np.ravel(lost)


def best_paths(Chain chain, scores, Py_ssize_t n_paths):
    """Return the scores and the states of the `n_paths` best paths, best first.

    There are fewer if fewer are possible. The first is Viterbi's.

    Every other path is a detour from exactly one better path: it shares that path's
    states after some step t, takes another state at t, and reaches it in the best way.
    Its own detours leave it before t. A heap holds the best unused detour of each path.
    """
    cdef Trellis trellis = Trellis(chain, scores)
    cdef Py_ssize_t k = chain.n_states, n = trellis.n, t
    cdef Py_ssize_t[::1] view
    paths, found, offers, heap = [], [], [], []
    offered, n_offered, bound = [], 0, INFINITY  # n_paths offers lose no more than the bound

    def offer(parent, losses, first_cell):
        """Queue the detours of a path. Cell t * k + i stands for state i at step t."""
        nonlocal offered, n_offered, bound
        wanted = min(n_paths - len(paths), np.count_nonzero(losses < bound))
        if wanted > 0:
            cells = np.flatnonzero(losses <= np.partition(losses, wanted - 1)[wanted - 1])
            cells = cells[np.argsort(losses[cells], kind="stable")[:wanted]]
            offers.append((parent, losses[cells], cells + first_cell))
            heapq.heappush(heap, (losses[cells[0]], len(offers) - 1, 0))
            offered.append(losses[cells])
            n_offered += wanted
            if n_offered // 2 >= n_paths:
                least = np.partition(np.concatenate(offered), n_paths - 1)[:n_paths]
                offered, n_offered, bound = [least], n_paths, least.max()

    offer(np.empty(n, dtype=np.intp), -np.asarray(trellis.best[n - 1]), (n - 1) * k)
    while heap and len(paths) < n_paths:
        loss, index, rank = heapq.heappop(heap)
        parent, losses, cells = offers[index]
        if rank + 1 < len(cells):
            heapq.heappush(heap, (losses[rank + 1], index, rank + 1))
        view = path = parent.copy()
        t, view[t] = divmod(cells[rank], k)
        chain.trace(&trellis.pointers[0, 0], t, &view[0])
        paths.append(path)
        found.append(trellis.shift - loss)
        if len(paths) < n_paths:
            offer(path, loss + trellis.detours(path, t), 0)
        PyErr_CheckSignals()
    return np.array(found, dtype=np.float64), np.array(paths, dtype=np.intp).reshape(-1, n)


def draw_paths(
    Chain chain not None, const double[:, ::1] log_beliefs, const double[:, ::1] uniform
):
    """Draw one path per row of `uniform`, given the forward beliefs in logarithms."""
    cdef Py_ssize_t n = log_beliefs.shape[0], p
    if n == 0 or log_beliefs.shape[1] != chain.n_states or uniform.shape[1] != n:
        raise ValueError("There must be one row of beliefs and one random number per step.")
    cdef Py_ssize_t[:, ::1] paths = np.empty((uniform.shape[0], n), dtype=np.intp)
    cdef double[::1] work = np.empty(chain.work_size)
    for p in range(uniform.shape[0]):
        with nogil:
            chain.draw(&log_beliefs[0, 0], n, &uniform[p, 0], &paths[p, 0], &work[0])
        PyErr_CheckSignals()
    return np.asarray(paths)


def walk(const double[:, ::1] cumulative, Py_ssize_t state, const double[::1] uniform):
    """The states after `state`, one per random number, under rows of cumulative weights."""
    cdef Py_ssize_t k = cumulative.shape[1], t, low, high, middle
    if not 0 <= state < cumulative.shape[0] or not 0 < k <= cumulative.shape[0]:
        raise ValueError("Every state must have a row of weights.")
    cdef Py_ssize_t[::1] states = np.empty(uniform.shape[0], dtype=np.intp)
    cdef double target
    with nogil:
        for t in range(uniform.shape[0]):
            target, low, high = uniform[t] * cumulative[state, k - 1], 0, k - 1
            while low < high:
                middle = (low + high) // 2
                if cumulative[state, middle] > target:
                    high = middle
                else:
                    low = middle + 1
            states[t] = state = low
    return np.asarray(states)
