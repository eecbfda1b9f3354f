# The terms of the objective that belong to one variable v, at the value u.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, exp, fabs, log, log1p

from cs725._core.smo.problem cimport LOGISTIC, NO_PENALTY, SQUARED, Problem


cdef inline double own_cost(const Problem* p, Py_ssize_t v, double u) noexcept nogil:
    cdef double a = fabs(u), c
    if p.penalty == NO_PENALTY or a == 0:
        return p.epsilon * a
    c = p.strengths[v]
    if p.penalty == SQUARED:
        return p.epsilon * a + a * a / (4 * c)
    return a * log(a / c) + ((c - a) * log1p(-a / c) if p.penalty == LOGISTIC else -a)


cdef inline double penalty_slope(const Problem* p, Py_ssize_t v, double u) noexcept nogil:
    if p.penalty == NO_PENALTY:
        return 0
    cdef double a = fabs(u), c = p.strengths[v]
    if p.penalty == SQUARED:
        return u / (2 * c)
    return copysign(1, u) * log(a / (c - a if p.penalty == LOGISTIC else c))


cdef inline double penalty_curvature(const Problem* p, Py_ssize_t v, double u) noexcept nogil:
    if p.penalty == NO_PENALTY:
        return 0
    cdef double a = fabs(u), c = p.strengths[v]
    if p.penalty == SQUARED:
        return 1 / (2 * c)
    return 1 / a + (1 / (c - a) if p.penalty == LOGISTIC else 0)


cdef inline double slope_error(const Problem* p, Py_ssize_t v, double u) noexcept nogil:
    """Close to c, the logistic slope jumps between neighbouring floats. No step can do better."""
    if p.penalty != LOGISTIC or fabs(u) < 0.999 * p.strengths[v]:
        return 0
    return 2 * DBL_EPSILON * p.strengths[v] / (p.strengths[v] - fabs(u))


cdef inline double up_offset(const Problem* p, Py_ssize_t v, double u) noexcept nogil:
    """Raising u changes the objective at the rate gradient + this."""
    cdef double[2] barriers = [0, INFINITY]  # a branch here would often be mispredicted
    if p.penalty == NO_PENALTY and p.epsilon == 0:
        return barriers[u >= p.upper[v]]
    if u >= p.upper[v]:
        return INFINITY
    return penalty_slope(p, v, u) + slope_error(p, v, u) + (p.epsilon if u >= 0 else -p.epsilon)


cdef inline double down_offset(const Problem* p, Py_ssize_t v, double u) noexcept nogil:
    """Lowering u changes the objective at minus the rate gradient + this."""
    cdef double[2] barriers = [0, -INFINITY]
    if p.penalty == NO_PENALTY and p.epsilon == 0:
        return barriers[u <= p.lower[v]]
    if u <= p.lower[v]:
        return -INFINITY
    return penalty_slope(p, v, u) - slope_error(p, v, u) + (-p.epsilon if u <= 0 else p.epsilon)


cdef inline double regret(const Problem* p, Py_ssize_t v, double level) noexcept nogil:
    """The variable's share of the duality gap: its term of the Lagrangian, less the least one."""
    cdef double rate = p.gradient[v] - level, least = 0, best, margin
    cdef double lower = p.lower[v], upper = p.upper[v]
    if p.penalty == NO_PENALTY and p.epsilon == 0 and upper - lower < INFINITY:  # with no branch
        return max(rate * (p.u[v] - lower), rate * (p.u[v] - upper))
    if p.penalty > SQUARED:  # the least is minus the loss
        margin = rate * copysign(1, p.u[v])
        least = -p.strengths[v] * (
            max(-margin, 0.0) + log1p(exp(-fabs(margin))) if p.penalty == LOGISTIC else exp(-margin)
        )
    elif fabs(rate) > p.epsilon:
        best = lower if rate > 0 else upper
        least = (rate - copysign(p.epsilon, rate)) * best
        if p.penalty == SQUARED:
            best = 2 * p.strengths[v] * (copysign(p.epsilon, rate) - rate)
            best = min(max(best, lower), upper)
            least = rate * best + own_cost(p, v, best)
    return max(rate * p.u[v] + own_cost(p, v, p.u[v]) - least, 0.0)
