cdef extern from "chain/chain_ops.h" nogil:
    enum:
        FEW_STATES
        PADDING
        WORK_VECTORS
    const double FLOOR "CHAIN_FLOOR"
    const double FAR "CHAIN_FAR"

    ctypedef struct Moves:
        Py_ssize_t n_states, width
        bint sparse
        const Py_ssize_t* first_edge
        const int* source
        const double* edge_factor
        double* score
        double* factor
        double* factor_transposed
        double* floor
        double* stay
        double* worst_move
        double* best_exit

    ctypedef struct chain_ops:
        void (*factors)(const double*, Py_ssize_t, Py_ssize_t, double*, double*) noexcept nogil
        void (*inflow)(const Moves*, const double*, double*) noexcept nogil
        Py_ssize_t (*forward)(
            const Moves*, const double*, const double*, const Py_ssize_t*, Py_ssize_t, double*,
            double*, double*, double*
        ) noexcept nogil
        void (*backward)(
            const Moves*, double*, Py_ssize_t, double*, double*, double*
        ) noexcept nogil
        void (*maximize)(
            const Moves*, const double*, const Py_ssize_t*, Py_ssize_t, double*, void*, double*
        ) noexcept nogil

    const chain_ops* chain_ops_within(int level, Py_ssize_t n_states)
