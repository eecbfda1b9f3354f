"""The update step of k-means: the mean of each cluster, and the inertia about those means."""

cimport cython

from cs725._core.matrix cimport Matrix, Row, row_at

import numpy as np


# A cluster's sums are stale once this many times their value has passed through them.
cdef double MOST_TRAFFIC = 1e3


@cython.final
@cython.auto_pickle(False)
cdef class Tally:
    """Follows the few dense rows that change cluster, from exact moments under `labels`.

    `scatter` is each cluster's inertia. Sums are kept about the starting means.
    """

    cdef const double[:, ::1] X, anchors
    cdef const double[::1] weights
    cdef Py_ssize_t[::1] labels
    cdef double[:, ::1] sums
    cdef double[::1] counts, squares, count_traffic, square_traffic

    def __init__(self, X, weights, labels, counts, means, scatter):
        self.X, self.weights, self.anchors, self.labels = X, weights, means.copy(), labels.copy()
        k = len(means)
        if (
            (len(weights), len(labels), means.shape[1]) != (len(X), *X.shape)
            or (len(counts), len(scatter)) != (k, k) or labels.min() < 0 or labels.max() >= k
        ):
            raise ValueError("The moments, labels and weights do not fit X.")
        self.counts, self.squares, self.sums = counts.copy(), scatter.copy(), np.zeros(means.shape)
        self.count_traffic, self.square_traffic = np.zeros((2, k))

    cdef void add(self, Py_ssize_t i, Py_ssize_t c, double weight) noexcept nogil:
        cdef const double* x = &self.X[i, 0]
        cdef const double* anchor = &self.anchors[c, 0]
        cdef double* total = &self.sums[c, 0]
        cdef double square = 0
        cdef Py_ssize_t j
        for j in range(self.X.shape[1]):
            total[j] += weight * (x[j] - anchor[j])
            square += (x[j] - anchor[j]) * (x[j] - anchor[j])
        self.counts[c] += weight
        self.squares[c] += weight * square
        self.count_traffic[c] += abs(weight)
        self.square_traffic[c] += abs(weight) * square

    def follow(self, const Py_ssize_t[::1] labels not None):
        """Return the means and the inertia under new labels.

        None means that it is time for exact moments and a new tally: because that is quicker,
        because a cluster is empty, or because its sums have lost digits.
        """
        cdef Py_ssize_t i, c, j, k = self.sums.shape[0], d = self.sums.shape[1]
        if labels.shape[0] != self.labels.shape[0]:
            raise ValueError("There must be a label for each row.")
        cdef const Py_ssize_t[::1] moved = np.not_equal(labels, self.labels).nonzero()[0]
        if moved.shape[0] > min(labels.shape[0] // 8, 20000000 // d):
            return None
        for j in range(moved.shape[0]):
            i = moved[j]
            if not 0 <= labels[i] < k:
                raise ValueError("A label is out of range.")
            self.add(i, self.labels[i], -self.weights[i])
            self.add(i, labels[i], self.weights[i])
            self.labels[i] = labels[i]
        means = np.empty((k, d))
        cdef double[:, ::1] mean = means
        cdef double step, scatter, inertia = 0
        for c in range(k):
            if not self.count_traffic[c] < MOST_TRAFFIC * self.counts[c]:
                return None
            scatter = self.squares[c]
            for j in range(d):
                step = self.sums[c, j] / self.counts[c]
                mean[c, j] = self.anchors[c, j] + step
                scatter -= step * self.sums[c, j]
            if not self.square_traffic[c] <= MOST_TRAFFIC * scatter:
                return None
            inertia += scatter
        return means, inertia


def sparse_moments(X, const double[::1] weights, const Py_ssize_t[::1] labels, Py_ssize_t k):
    """Return the weight, the mean and the inertia of each cluster of CSR rows."""
    cdef Matrix matrix = Matrix(X)
    cdef Py_ssize_t i, j, n = X.shape[0]
    if len(weights) != n or len(labels) != n or np.min(labels) < 0 or np.max(labels) >= k:
        raise ValueError("There must be a weight and a label below k for each row.")
    counts = np.bincount(labels, weights, k)
    means, stored = np.zeros((2, k, X.shape[1]))
    cdef double[:, ::1] mean = means, stored_weight = stored
    scatter = np.zeros(k)
    cdef double[::1] count = counts, inertia = scatter
    cdef double difference, share
    cdef Row row
    with nogil:
        for i in range(n):
            row = row_at(&matrix.rows, i)
            share = weights[i] / count[labels[i]] if weights[i] > 0 else 0
            for j in range(row.size):
                mean[labels[i], row.columns[j]] += share * row.values[j]
        for i in range(n):
            row = row_at(&matrix.rows, i)
            for j in range(row.size):
                difference = row.values[j] - mean[labels[i], row.columns[j]]
                inertia[labels[i]] += weights[i] * difference * difference
                stored_weight[labels[i], row.columns[j]] += weights[i]
    return counts, means, scatter + (np.maximum(counts[:, None] - stored, 0) * means**2).sum(axis=1)
