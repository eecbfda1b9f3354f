"""One-against-one bookkeeping. Pairs of classes run (0, 1), (0, 2), ..., (1, 2), ..."""

import numpy as np


def pair_table(Py_ssize_t n_classes):
    """Entry [c, j] numbers the pair of class c with the j-th of the other classes."""
    table = np.empty((n_classes, n_classes - 1), np.intp)
    cdef Py_ssize_t[:, ::1] out = table
    cdef Py_ssize_t i, j, pair = 0
    for i in range(n_classes):
        for j in range(i + 1, n_classes):
            out[i, j - 1] = out[j, i] = pair
            pair += 1
    return table


def tally(const double[:, ::1] decisions, Py_ssize_t n_classes, bint first_wins_ties):
    """Each class's votes, and the sum of its decision values: two (n_classes, n) arrays.

    `decisions` has a row for each pair, and is positive where the pair's first class wins.
    """
    if 2 * decisions.shape[0] != n_classes * (n_classes - 1):
        raise ValueError("There must be one row of decisions for each pair of classes.")
    totals = np.zeros((2, n_classes, decisions.shape[1]))
    cdef double[:, :, ::1] out = totals
    cdef Py_ssize_t i, j, k, pair = 0
    cdef double value, won
    with nogil:
        for i in range(n_classes):
            for j in range(i + 1, n_classes):
                for k in range(decisions.shape[1]):
                    value = decisions[pair, k]
                    won = value >= 0 if first_wins_ties else value > 0
                    out[0, i, k] += won
                    out[0, j, k] += 1 - won
                    out[1, i, k] += value
                    out[1, j, k] -= value
                pair += 1
    return totals[0], totals[1]
