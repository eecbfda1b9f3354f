from libc.stdint cimport int32_t

from cs725._core.splits.criteria cimport Problem, Scratch, Summary


cdef enum:
    # The most categories in a node, counting missing as one, for which every subset is tried.
    MAX_ENUMERATED = 12
    MAX_ENUMERATED_ABSOLUTE = 8


cdef struct Split:
    double threshold  # NaN for a categorical column
    bint missing_left
    Py_ssize_t n_left
    int32_t* categories  # ascending: those that do not go where missing values go
    Py_ssize_t n_categories


cdef double scan_column(
    const Problem* problem, const Summary* node, Scratch* scratch, Py_ssize_t j, Split* split
) noexcept nogil
