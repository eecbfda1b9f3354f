from cs725._core.kernel.program cimport Panel, Program, Scratch
from cs725._core.runtime cimport Monitor
from cs725._core.smo.problem cimport Problem


cdef extern from "smo/smo_ops.h" nogil:
    ctypedef struct Extremes:
        double least_up
        double most_down
        Py_ssize_t rising


cdef struct RowCache:
    double* values
    Py_ssize_t capacity  # in doubles
    Py_ssize_t n_slots
    Py_ssize_t n_used
    Py_ssize_t* slot_of  # by member; -1 if its row is absent
    Py_ssize_t* member_in  # by slot
    Py_ssize_t* last_use  # by slot
    Py_ssize_t clock
    Py_ssize_t hand


cdef class WorkingSet:
    cdef Program program
    cdef Monitor monitor
    cdef Scratch* scratch
    cdef int n_threads

    # Each group is padded to whole tiles by members that cannot move, whose variable is -1.
    cdef Problem* problem
    cdef Py_ssize_t size
    cdef Py_ssize_t* group_starts
    cdef Extremes* extremes
    cdef Py_ssize_t* variables
    cdef Py_ssize_t* points
    cdef double* u
    cdef double* gradient
    cdef double* up
    cdef double* down
    cdef double* diagonal
    cdef double least_curvature
    cdef Panel panel

    cdef RowCache cache
    cdef Py_ssize_t batch_size
    cdef double* keys
    cdef Py_ssize_t* candidates

    cdef void load(self, Problem* problem, const Py_ssize_t* chosen, Py_ssize_t n) noexcept nogil
    cdef bint optimise(self, double tol, Py_ssize_t last_step) noexcept nogil
    cdef bint step(self, Py_ssize_t group) noexcept nogil
    cdef double move(self, Py_ssize_t member, double value) noexcept nogil
    cdef void update(
        self, double a, const double* row_a, double b, const double* row_b
    ) noexcept nogil
    cdef const double* row(self, Py_ssize_t member) noexcept nogil
    cdef Py_ssize_t likely_next(self, Py_ssize_t* members, Py_ssize_t wanted) noexcept nogil
    cdef void compute_rows(self, Py_ssize_t member) noexcept nogil
