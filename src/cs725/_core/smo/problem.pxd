from libc.math cimport INFINITY


cdef enum:
    HISTORY_LENGTH = 48

cdef enum Status:
    CONVERGED
    ITERATION_LIMIT
    STALLED
    ROUNDING_LIMIT


cdef struct Problem:
    Py_ssize_t size
    Py_ssize_t n_groups
    const Py_ssize_t* group_sizes  # groups are runs of consecutive variables
    const double* totals  # the sum that each group must have
    const Py_ssize_t* points  # each variable's point in the kernel program
    const double* linear
    const double* lower  # lower <= 0 <= upper
    const double* upper
    double epsilon
    const double* diagonal  # of the kernel, by point

    double* u  # the start, then the solution
    double* gradient  # Ku + p
    double* levels  # each group's multiplier: the value of the gradient at its free variables

    # `dual` is minus the minimised objective. history[k] is its value after 2^k steps.
    double dual
    double* history
    Py_ssize_t n_steps
    double violation
    double gap
    Status status


cdef inline double up_offset(double u, double upper, double epsilon) noexcept nogil:
    """Raising u changes the objective at the rate gradient + this."""
    return INFINITY if u >= upper else epsilon if u >= 0 else -epsilon


cdef inline double down_offset(double u, double lower, double epsilon) noexcept nogil:
    """Lowering u changes the objective at minus the rate gradient + this."""
    return -INFINITY if u <= lower else -epsilon if u <= 0 else epsilon


cdef inline void select_smallest(
    double* keys, Py_ssize_t* items, Py_ssize_t n, Py_ssize_t count
) noexcept nogil:
    """Reorder both arrays so that the `count` smallest keys come first. No key is NaN."""
    cdef Py_ssize_t low = 0, high = n - 1, i, j
    cdef unsigned long long state = n
    cdef double pivot
    while low < count <= high:
        state = state * 6364136223846793005ULL + 1
        pivot = keys[low + <Py_ssize_t>((state >> 33) % <unsigned long long>(high - low + 1))]
        i, j = low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j] = keys[j], keys[i]
                items[i], items[j] = items[j], items[i]
                i += 1
                j -= 1
        if count <= j:
            high = j
        else:
            low = i
