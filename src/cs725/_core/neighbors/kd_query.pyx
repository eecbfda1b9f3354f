"""Nearest-neighbour and radius queries of a kd-tree."""

cimport cython
from libc.stdint cimport int32_t, uint8_t, uint64_t

from cs725._core.neighbors._hits cimport COUNT, NEAREST, Hits, offer, ranks_before, to_distance
from cs725._core.neighbors._layout cimport (
    MAX_CHILDREN,
    MAX_DEPTH,
    Node,
    Tree,
    borrow_tree,
    child_boxes,
    damaged,
    is_sound,
)
from cs725._core.neighbors._ops cimport RUN, count_bits, lowest_bit
from cs725._core.neighbors._walk cimport POLL_WORK, Frame, take_nearest
from cs725._core.neighbors.searching cimport Search
from cs725._core.runtime cimport atomic_add


cdef struct Tally:
    Py_ssize_t points
    Py_ssize_t boxes
    Py_ssize_t leaves
    Py_ssize_t branches


@cython.final
@cython.auto_pickle(False)
cdef class TreeSearch(Search):
    """Query i of ``queries`` is answered in row ``rows[i]``, or in row i if that is None."""

    cdef Tree tree
    cdef object arrays
    cdef const double[:, ::1] queries
    cdef const int32_t[::1] rows
    cdef readonly Tally tally  # how many of each were measured or opened

    def __init__(self, arrays, queries, rows, norm, int n_threads):
        self.tree, self.arrays = borrow_tree(arrays), arrays
        self.queries, self.rows = queries, rows
        self.prepare(norm, (self.tree.n_points, arrays.n_features), queries.shape, n_threads)

    cdef void answer(self, Py_ssize_t start, Py_ssize_t stop, int thread) noexcept nogil:
        cdef Py_ssize_t i, row, polled_at = 0
        cdef Tally tally = Tally(0, 0, 0, 0)
        cdef Hits hits
        for i in range(start, stop):
            row = i if self.rows is None else self.rows[i]
            self.open(row, &hits)
            if not self.walk(&self.queries[i, 0], &hits, &tally):
                with gil:
                    self.monitor.fail(damaged())
                return
            self.close(row, &hits)
            if (tally.points - polled_at) * self.metric.terms.n_features > POLL_WORK:
                polled_at = tally.points
                if self.monitor.stopped():
                    return
        atomic_add(&self.tally.points, tally.points)
        atomic_add(&self.tally.boxes, tally.boxes)
        atomic_add(&self.tally.leaves, tally.leaves)
        atomic_add(&self.tally.branches, tally.branches)

    cdef inline bint walk(self, const double* query, Hits* hits, Tally* tally) noexcept nogil:
        """Offer every point that may be wanted. Return False if the tree is damaged."""
        cdef Frame path[MAX_DEPTH]
        cdef const Node* node = self.tree.nodes
        cdef int depth = 0
        while node != NULL:
            if not is_sound(&self.tree, node, depth):
                return False
            if node.n_children:
                self.enter(query, node, hits, &path[depth])
                tally.boxes += node.n_children
                tally.branches += 1
                depth += 1
            else:
                self.scan(query, node, hits)
                tally.points += node.stop - node.start
                tally.leaves += 1
            node = NULL
            while depth and node == NULL:
                node = self.next_child(&path[depth - 1], hits)
                depth -= node == NULL
        return True

    cdef inline void enter(self, const double* query, const Node* node, Hits* hits,
                           Frame* frame) noexcept nogil:
        cdef const double* boxes = child_boxes(&self.tree, node)
        cdef double far[MAX_CHILDREN]
        cdef uint64_t inside
        cdef int c
        frame.children = self.tree.nodes + node.first_child
        frame.waiting = self.ops.to_boxes(
            &self.metric.terms, query, boxes, node.n_children, hits.limit, frame.near
        )
        if hits.mode != COUNT:
            return
        inside = self.ops.across_boxes(
            &self.metric.terms, query, boxes, node.n_children, hits.limit, far
        )
        while inside:
            c, inside = lowest_bit(inside), inside & (inside - 1)
            if to_distance(&self.metric, far[c]) <= hits.worst:
                hits.size += <Py_ssize_t>frame.children[c].stop - frame.children[c].start
                frame.waiting &= ~(<uint64_t>1 << c)

    cdef inline const Node* next_child(self, Frame* frame, const Hits* hits) noexcept nogil:
        """The nearest waiting child that may hold a wanted point, or NULL."""
        cdef int c
        while frame.waiting:
            c = take_nearest(frame)
            if frame.near[c] < hits.limit * (1 - 1e-9) - 1e-300:
                return frame.children + c
            if frame.near[c] > hits.limit * (1 + 1e-9):  # take_nearest ignores the last bits
                return NULL
            # Ties are settled here, so that a query need not visit every copy of a point.
            if ranks_before(to_distance(&self.metric, frame.near[c]),
                            frame.children[c].lowest_index, hits.worst, hits.worst_index):
                return frame.children + c
        return NULL

    cdef inline void scan(self, const double* query, const Node* leaf, Hits* hits) noexcept nogil:
        cdef Py_ssize_t i, first = 0, m = leaf.stop - leaf.start
        cdef const double* block = self.tree.points + leaf.start * self.metric.terms.n_features
        cdef const int32_t* order = self.tree.order + leaf.start
        cdef double reduced[RUN]
        cdef uint8_t items[RUN]
        cdef uint64_t within
        while first < m:
            within = self.ops.to_points(
                &self.metric.terms, query, block + first, m, min(m - first, <Py_ssize_t>RUN),
                hits.limit, reduced
            )
            # Taken nearest first, few points enter the answer only to be pushed out again.
            if within and hits.mode == NEAREST and hits.capacity > 2 and count_bits(within) > 8:
                for i in range(self.ops.roughly_sort(reduced, within, items)):
                    offer(hits, &self.metric, reduced[items[i]], order[first + items[i]])
                within = 0
            while within:
                i, within = lowest_bit(within), within & (within - 1)
                offer(hits, &self.metric, reduced[i], order[first + i])
            first += RUN
