# What every search does with a point that may be a neighbour.
#
# Engines compare "reduced" distances, which are sums over the features (for the Euclidean
# distance, its square). Points are ranked by (distance, index), where the distance is the very
# number that is reported: two reduced distances can round to the same one.

from libc.math cimport M_PI, INFINITY, asin, pow, sin, sqrt

from cs725._core.neighbors._ops cimport Terms

cdef enum Kind:  # how a reduced distance becomes a distance
    UNCHANGED
    EUCLIDEAN
    COSINE  # half the squared distance between unit vectors
    HAVERSINE  # the arc between unit vectors
    MINKOWSKI
    HAMMING

cdef enum Mode:
    NEAREST  # keep the k nearest points
    COUNT  # count the points within a radius
    GATHER  # list them

cdef enum:
    MAX_SORTED = 96  # up to here the nearest points are kept in order, and beyond in a heap


cdef struct Metric:
    Kind kind
    Terms terms
    double total_weight


cdef struct Hits:
    # The answer to one query, so far. A point is wanted if it ranks before (worst, worst_index).
    Mode mode
    double worst
    Py_ssize_t worst_index
    double limit  # no wanted point has a greater reduced distance
    double* distances
    Py_ssize_t* indices
    Py_ssize_t size
    Py_ssize_t capacity


cdef inline double to_distance(const Metric* metric, double reduced) noexcept nogil:
    if metric.kind == EUCLIDEAN:
        return sqrt(reduced)
    if metric.kind == COSINE:
        return min(0.5 * reduced, 2.0)
    if metric.kind == HAVERSINE:
        return 2 * asin(min(0.5 * sqrt(reduced), 1.0))
    if metric.kind == MINKOWSKI:
        return pow(reduced, 1 / metric.terms.power)
    if metric.kind == HAMMING:
        return reduced / metric.total_weight
    return reduced


cdef inline double reduced_limit(const Metric* metric, double distance) noexcept nogil:
    """A bound on every reduced distance that rounds to ``distance`` or less."""
    cdef double slack = 1 + 2e-15
    if metric.kind == EUCLIDEAN:
        return distance * distance * slack + 1e-320
    if metric.kind == COSINE:
        return 2 * distance * slack if distance < 2 else INFINITY
    if metric.kind == HAVERSINE:
        return 4 * pow(sin(0.5 * distance), 2) * slack if distance < M_PI else INFINITY
    if metric.kind == MINKOWSKI:  # the rounding of 1 / p is magnified by |log(reduced)| < 745
        return pow(distance * slack, metric.terms.power) * (1 + 1e-12) + 1e-320
    if metric.kind == HAMMING:
        return distance * metric.total_weight * slack
    return distance


cdef inline bint ranks_before(double distance, Py_ssize_t index, double other,
                              Py_ssize_t other_index) noexcept nogil:
    return distance < other or (distance == other and index < other_index)


cdef inline void sift_down(double* distances, Py_ssize_t* indices, Py_ssize_t size, Py_ssize_t at,
                           double distance, Py_ssize_t index) noexcept nogil:
    """Put a point in the hole ``at`` of a heap whose root ranks last."""
    cdef Py_ssize_t child = 2 * at + 1
    while child < size:
        if child + 1 < size:
            child += ranks_before(
                distances[child], indices[child], distances[child + 1], indices[child + 1]
            )
        if not ranks_before(distance, index, distances[child], indices[child]):
            break
        distances[at], indices[at] = distances[child], indices[child]
        at, child = child, 2 * child + 1
    distances[at], indices[at] = distance, index


cdef inline void replace_worst(Hits* hits, double distance, Py_ssize_t index) noexcept nogil:
    cdef double* distances = hits.distances
    cdef Py_ssize_t* indices = hits.indices
    cdef Py_ssize_t at, worst_at = 0
    if hits.capacity > MAX_SORTED:
        sift_down(distances, indices, hits.capacity, 0, distance, index)
    else:
        worst_at = hits.capacity - 1
        at = min(hits.size, worst_at)
        while at and not ranks_before(distances[at - 1], indices[at - 1], distance, index):
            distances[at], indices[at] = distances[at - 1], indices[at - 1]
            at -= 1
        distances[at], indices[at] = distance, index
    hits.size += 1
    hits.worst, hits.worst_index = distances[worst_at], indices[worst_at]


cdef inline void offer(Hits* hits, const Metric* metric, double reduced,
                       Py_ssize_t index) noexcept nogil:
    """Take a point into the answer if it is wanted."""
    if not reduced <= hits.limit:
        return
    cdef double distance = to_distance(metric, reduced)
    if not ranks_before(distance, index, hits.worst, hits.worst_index):
        return
    if hits.mode == NEAREST:
        replace_worst(hits, distance, index)
        hits.limit = reduced_limit(metric, hits.worst)
    else:
        if hits.size < hits.capacity:
            hits.distances[hits.size], hits.indices[hits.size] = distance, index
        hits.size += 1


cdef inline void want_nearest(Hits* hits, double* distances, Py_ssize_t* indices,
                              Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t i, nobody = <Py_ssize_t>(<size_t>-1 >> 1)
    hits[0] = Hits(NEAREST, INFINITY, nobody, INFINITY, distances, indices, 0, k)
    for i in range(k):
        distances[i], indices[i] = INFINITY, nobody
