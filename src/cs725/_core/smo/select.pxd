# Quickselect.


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
