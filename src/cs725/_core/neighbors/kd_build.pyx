"""Build a kd-tree whose nodes have up to 16 children.

A node is cut in two at the mean of its most varied feature, and the largest part is cut again
until the parts are small enough to be its children. Nodes are numbered level by level, so the
children of a node are consecutive and nothing recurses. ``_layout.pxd`` describes the result.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, int32_t, uint64_t
from libc.string cimport memcpy

from cs725._core.neighbors._layout cimport (
    MAX_CHILDREN,
    NODE_FIELDS,
    PADDING,
    Node,
    Tree,
    borrow_tree,
    damaged,
    is_sound,
)

cdef enum:
    BLOCK = 64  # rows that a partition examines before it moves any
    GROWTH = 8  # ratio between the sizes of nodes on successive levels
    LEAST_SHARE = 32  # each side of a cut gets 1/32 of the rows or more: depth is O(log n)


cdef struct Rows:
    double* values  # row-major while the tree is cut
    int32_t* order  # the original index of each row
    const double* importance  # scales each feature's variance when a cut is chosen
    Py_ssize_t d
    Py_ssize_t min_leaf
    Py_ssize_t max_leaf


cdef struct Cut:
    # Rows go left if (feature's value, index) < (value, index), so equal values part by index.
    Py_ssize_t feature
    double value
    int32_t index


cdef inline void swap_rows(const Rows* rows, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    cdef Py_ssize_t j, d = rows.d
    cdef double* x = rows.values + a * d
    cdef double* z = rows.values + b * d
    if d == 3:
        x[0], x[1], x[2], z[0], z[1], z[2] = z[0], z[1], z[2], x[0], x[1], x[2]
    else:
        for j in range(d):
            x[j], z[j] = z[j], x[j]
    rows.order[a], rows.order[b] = rows.order[b], rows.order[a]


cdef inline Py_ssize_t misplaced(const Rows* rows, Cut cut, Py_ssize_t first, Py_ssize_t step,
                                 Py_ssize_t count, bint on_left, int* found) noexcept nogil:
    """List, without branching, the i < count whose row ``first + i * step`` must change sides."""
    cdef const double* x = rows.values + first * rows.d + cut.feature
    cdef const int32_t* order = rows.order + first
    cdef Py_ssize_t i, n_found = 0, stride = step * rows.d
    cdef double value
    if cut.index == 0:
        for i in range(count):
            found[n_found] = i
            n_found += (x[i * stride] < cut.value) != on_left
    else:
        for i in range(count):
            found[n_found] = i
            value = x[i * stride]
            n_found += on_left != (
                (value < cut.value) | ((value == cut.value) & (order[i * step] < cut.index))
            )
    return n_found


cdef Py_ssize_t partition(const Rows* rows, Cut cut, Py_ssize_t start,
                          Py_ssize_t stop) noexcept nogil:
    """Move the rows that go left to the front, and return where the others begin."""
    cdef int left[BLOCK]
    cdef int right[BLOCK]
    cdef Py_ssize_t i, count, n_left = 0, n_right = 0, at_left = 0, at_right = 0
    cdef Py_ssize_t left_base = start, right_base = stop
    # Invariant: outside [start, stop) only the listed rows are on the wrong side.
    while start < stop:
        if n_left == 0:
            count = min(<Py_ssize_t>BLOCK, stop - start if n_right else (stop - start) // 2)
            n_left, at_left, left_base = misplaced(rows, cut, start, 1, count, True, left), 0, start
            start += count
        if n_right == 0:
            count = min(<Py_ssize_t>BLOCK, stop - start)
            at_right, right_base = 0, stop - 1
            n_right = misplaced(rows, cut, right_base, -1, count, False, right)
            stop -= count
        count = min(n_left, n_right)
        for i in range(count):
            swap_rows(rows, left_base + left[at_left + i], right_base - right[at_right + i])
        n_left, n_right = n_left - count, n_right - count
        at_left, at_right = at_left + count, at_right + count
    for i in range(n_left - 1, -1, -1):
        start -= 1
        swap_rows(rows, left_base + left[at_left + i], start)
    for i in range(n_right - 1, -1, -1):
        swap_rows(rows, right_base - right[at_right + i], start)
        start += 1
    return start


cdef double propose_cut(const Rows* rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t step,
                        Cut* cut) noexcept nogil:
    """Cut at the mean of the most varied feature of every step-th row; return that variation."""
    cdef Py_ssize_t i, j, count = (stop - start + step - 1) // step, stride = step * rows.d
    cdef const double* x
    cdef double deviation, total, squares, spread, widest = -1, share = 1.0 / count
    cut.feature, cut.value, cut.index = 0, 0, 0
    for j in range(rows.d):
        x = rows.values + start * rows.d + j
        total = squares = 0
        for i in range(1, count):
            deviation = x[i * stride] - x[0]
            total += deviation
            squares += deviation * deviation
        spread = (squares - total * total * share) * rows.importance[j]
        if spread > widest:
            widest, cut.feature, cut.value = spread, j, x[0] + total * share
    return widest


cdef Py_ssize_t bisect(const Rows* rows, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Cut a range of rows in two parts, neither tiny, and return where the second begins."""
    cdef Py_ssize_t size = stop - start, least = max(rows.min_leaf, size // LEAST_SHARE)
    cdef Py_ssize_t lowest = start + least, highest = stop - least, middle, pivot
    cdef Py_ssize_t n_sampled = min(16 + size // 32, 256)
    cdef uint64_t state = start
    cdef Cut cut
    if not propose_cut(rows, start, stop, max(size // n_sampled, 1), &cut) > 0:
        propose_cut(rows, start, stop, 1, &cut)
    while True:  # quickselect, for any rank from lowest to highest
        middle = partition(rows, cut, start, stop)
        if middle < lowest:
            start = middle
        elif middle > highest:
            stop = middle
        else:
            return middle
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        pivot = start + <Py_ssize_t>(((state >> 32) * <uint64_t>(stop - start)) >> 32)
        cut.value, cut.index = rows.values[pivot * rows.d + cut.feature], rows.order[pivot]


cdef int divide(const Rows* rows, const Node* node, int32_t* edges) noexcept nogil:
    """Cut a node into children, child c from edges[c] to edges[c + 1]; return their number."""
    cdef Py_ssize_t size = node.stop - node.start, child_size = rows.max_leaf
    cdef int c, largest, n_children = 1
    if size <= rows.max_leaf:
        return 0
    while child_size * GROWTH < size:
        child_size *= GROWTH
    edges[0], edges[1] = node.start, node.stop
    while n_children < MAX_CHILDREN:
        largest = 0
        for c in range(1, n_children):
            if edges[c + 1] - edges[c] > edges[largest + 1] - edges[largest]:
                largest = c
        if edges[largest + 1] - edges[largest] <= child_size:
            break
        for c in range(n_children, largest, -1):
            edges[c + 1] = edges[c]
        edges[largest + 1] = bisect(rows, edges[largest], edges[largest + 2])
        n_children += 1
    return n_children


cdef object divide_level(const Rows* rows, int32_t[:, ::1] level, Py_ssize_t first_child,
                         int n_threads):
    """Give children to the nodes of one level, and return them: the next level."""
    cdef Node* nodes = <Node*>&level[0, 0]
    cdef int32_t[:, ::1] edges = np.empty((level.shape[0], MAX_CHILDREN + 1), dtype=np.int32)
    cdef Py_ssize_t i, c, n_next = 0
    for i in prange(level.shape[0], nogil=True, schedule="guided", num_threads=n_threads):
        nodes[i].n_children = divide(rows, nodes + i, &edges[i, 0])
    for i in range(level.shape[0]):
        nodes[i].first_child = first_child + n_next
        n_next += nodes[i].n_children
    next_level = np.zeros((n_next, NODE_FIELDS), dtype=np.int32)
    cdef int32_t[:, ::1] table = next_level
    cdef Node* child = <Node*>&table[0, 0]
    for i in range(level.shape[0]):
        for c in range(nodes[i].n_children):
            child.start, child.stop = edges[i, c], edges[i, c + 1]
            child += 1
    return next_level


cdef list cut_levels(const Rows* rows, Py_ssize_t n, int n_threads):
    """Permute the rows into tree order, and return the nodes of each level."""
    cdef list levels = []
    cdef Py_ssize_t n_nodes = 0
    level = np.zeros((1, NODE_FIELDS), dtype=np.int32)
    level[0, 1] = n
    while len(level):
        levels.append(level)
        n_nodes += len(level)
        level = divide_level(rows, level, n_nodes, n_threads)
        PyErr_CheckSignals()
    return levels


cdef void finish_leaf(const Rows* rows, Node* leaf, double* scratch) noexcept nogil:
    """Turn the leaf's points feature-major, and note its lowest index."""
    cdef Py_ssize_t i, j, d = rows.d, m = leaf.stop - leaf.start
    cdef double* block = rows.values + leaf.start * d
    cdef int32_t lowest = INT32_MAX
    memcpy(scratch, block, m * d * sizeof(double))
    for j in range(d):
        for i in range(m):
            block[j * m + i] = scratch[i * d + j]
    for i in range(leaf.start, leaf.stop):
        lowest = min(lowest, rows.order[i])
    leaf.lowest_index = lowest


cdef inline void enclose(const double* lows, const double* highs, Py_ssize_t m, double* low,
                         double* high) noexcept nogil:
    cdef double least = INFINITY, most = -INFINITY
    cdef Py_ssize_t i
    for i in range(m):
        least = least if least < lows[i] else lows[i]
        most = most if most > highs[i] else highs[i]
    low[0], high[0] = least, most


cdef void finish_children(const Rows* rows, Node* nodes, Node* parent, double* boxes,
                          double* scratch) noexcept nogil:
    """Write the boxes of a node's children. Those of its grandchildren are already there."""
    cdef Py_ssize_t c, j, m, d = rows.d, width = parent.n_children
    cdef double* out = boxes + 2 * d * parent.first_child
    cdef const double* lows
    cdef const double* highs
    cdef Node* child
    cdef int32_t lowest = INT32_MAX
    for c in range(width):
        child = nodes + parent.first_child + c
        if child.n_children:
            m, lows = child.n_children, boxes + 2 * d * child.first_child
            highs = lows + d * m
        else:
            finish_leaf(rows, child, scratch)
            m, lows = child.stop - child.start, rows.values + child.start * d
            highs = lows
        for j in range(d):
            enclose(lows + j * m, highs + j * m, m, out + j * width + c, out + (d + j) * width + c)
        lowest = min(lowest, child.lowest_index)
    parent.lowest_index = lowest


cdef tuple copy_rows(X, const double[::1] importance, Py_ssize_t min_leaf, Py_ssize_t max_leaf,
                     Rows* rows):
    """Point ``rows`` at a padded copy of X and at its indices, and return the two arrays."""
    n, d = X.shape
    if not 0 < n < INT32_MAX:
        raise ValueError(f"A kd-tree holds from 1 to {INT32_MAX - 1} points, not {n}.")
    if importance.shape[0] != d or min_leaf < 1 or max_leaf < 2 * min_leaf - 1:
        raise ValueError("The feature weights or the leaf sizes do not suit the points.")
    points, order = np.empty(n * d + PADDING), np.arange(n, dtype=np.int32)
    points[: n * d].reshape(n, d)[...] = X
    points[n * d :] = 0
    cdef double[::1] values = points
    cdef int32_t[::1] indices = order
    rows[0] = Rows(&values[0], &indices[0], &importance[0], d, min_leaf, max_leaf)
    return points, order


def build(X, const double[::1] importance, Py_ssize_t min_leaf, Py_ssize_t max_leaf,
          int n_threads):
    """Return the points, order, nodes and boxes of a tree over the rows of X, which has no NaN."""
    cdef Rows rows
    points, order = copy_rows(X, importance, min_leaf, max_leaf, &rows)
    levels = cut_levels(&rows, len(order), n_threads)
    table = np.concatenate(levels)
    boxes = np.zeros(2 * rows.d * len(table) + PADDING)
    cdef int32_t[:, ::1] table_view = table
    cdef double[::1] box_view = boxes
    cdef double[:, ::1] scratch = np.empty((n_threads, min(max_leaf, len(order)) * rows.d + 16))
    cdef Node* nodes = <Node*>&table_view[0, 0]
    cdef Py_ssize_t i, start, stop = len(table)
    if stop == 1:
        finish_leaf(&rows, nodes, &scratch[0, 0])
    for level in reversed(levels):
        start = stop - len(level)
        for i in prange(start, stop, nogil=True, schedule="guided", num_threads=n_threads):
            if nodes[i].n_children:
                finish_children(&rows, nodes, nodes + i, &box_view[0], &scratch[threadid(), 0])
        stop = start
        PyErr_CheckSignals()
    return points, order, table, boxes


def group(X, const double[::1] importance, Py_ssize_t size, int n_threads):
    """Reorder the rows of X so that each run of about ``size`` is close together.

    Return the reordered rows and the index that each had.
    """
    cdef Rows rows
    points, order = copy_rows(X, importance, 1, size, &rows)
    cut_levels(&rows, len(order), n_threads)
    return points[: X.size].reshape(X.shape), order


def unpack(arrays):
    """Return a tree's points as the rows that it was built from."""
    cdef Tree tree = borrow_tree(arrays)
    cdef double[:, ::1] out = np.zeros((tree.n_points, arrays.n_features))
    cdef Py_ssize_t i, j, k, d = out.shape[1]
    cdef const Node* node
    for k in range(tree.n_nodes):
        node = tree.nodes + k
        if not is_sound(&tree, node, 0):
            raise damaged()
        for i in range(node.start, node.start if node.n_children else node.stop):
            if not 0 <= tree.order[i] < tree.n_points:
                raise damaged()
            for j in range(d):
                out[tree.order[i], j] = tree.points[
                    node.start * d + j * (node.stop - node.start) + i - node.start
                ]
    return out.base
