from cs725._core.splits.criteria cimport Problem, Scratch, Split, Summary


cdef double scan_column(
    const Problem* problem, const Summary* node, Scratch* scratch, Py_ssize_t j, Split* split
) noexcept nogil
