# A depth-first walk over a kd-tree that takes each node's children nearest first.

from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.string cimport memcpy

from cs725._core.neighbors._layout cimport MAX_CHILDREN, Node
from cs725._core.neighbors._ops cimport lowest_bit

cdef enum:
    POLL_WORK = 1 << 19  # coordinates measured between two looks for Ctrl-C


cdef struct Frame:
    # The children of one node on the path from the root.
    double near[MAX_CHILDREN]  # the reduced distance to each one's box
    uint64_t waiting  # a bit for each one that is still to be seen
    const Node* children


cdef inline int take_nearest(Frame* frame) noexcept nogil:
    """Remove the nearest waiting child, the first of equals, and return its number."""
    cdef uint64_t rest = frame.waiting
    cdef int64_t key, least = INT64_MAX
    cdef int child
    while rest:
        # Non-negative doubles order as their bits do, and the last four can carry the number.
        child = lowest_bit(rest)
        memcpy(&key, &frame.near[child], sizeof(key))
        least = min(least, key & -<int64_t>MAX_CHILDREN | child)
        rest &= rest - 1
    child = least & (MAX_CHILDREN - 1)
    frame.waiting &= ~(<uint64_t>1 << child)
    return child
