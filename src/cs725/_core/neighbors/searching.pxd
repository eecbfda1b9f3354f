from cs725._core.neighbors._hits cimport Hits, Metric, Mode
from cs725._core.neighbors._ops cimport distance_ops
from cs725._core.runtime cimport Monitor


cdef class Job:
    cdef const distance_ops* ops
    cdef Metric metric
    cdef object feature_weights
    cdef Monitor monitor
    cdef Py_ssize_t n_points, n_queries, batch_size
    cdef int n_threads

    cdef int prepare(self, norm, points_shape, queries_shape, int n_threads) except -1
    cdef void share_out(self, Py_ssize_t largest_batch) noexcept
    cdef int run(self) except -1
    cdef void answer(self, Py_ssize_t start, Py_ssize_t stop, int thread) noexcept nogil


cdef class Search(Job):
    cdef Mode mode
    cdef Py_ssize_t k
    cdef bint by_distance
    cdef const double[::1] radii
    cdef double[::1] distances
    cdef Py_ssize_t[::1] indices, counts, offsets

    cdef int allocate(self) except -1
    cdef void open(self, Py_ssize_t query, Hits* hits) noexcept nogil
    cdef void close(self, Py_ssize_t query, Hits* hits) noexcept nogil
