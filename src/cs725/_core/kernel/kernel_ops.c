#include "kernel/kernel_ops.h"

#include "simd/vector.h"

enum { TOGETHER = LANES == 8 ? 3 : 6 }; /* vectors whose exponentials advance together */

#define EACH UNROLL for (int k = 0; k < TOGETHER; k++)

static void scaled_exp(double *values, ptrdiff_t n, double scale) {
    for (ptrdiff_t i = 0; i < n; i += TOGETHER * LANES) {
        vec x[TOGETHER];
        EACH x[k] = scale * vload(values + i + k * LANES);
        vexp_each(x, TOGETHER);
        EACH vstore(values + i + k * LANES, x[k]);
    }
}

static void gaussian(double *dots, ptrdiff_t n, double gamma, double norm, const double *norms) {
    for (ptrdiff_t i = 0; i < n; i += TOGETHER * LANES) {
        vec x[TOGETHER];
        EACH {
            vec sum = norm + vload(norms + i + k * LANES);
            x[k] = -gamma * vmax(vsplat(0), vfma(vsplat(-2), vload(dots + i + k * LANES), sum));
        }
        vexp_each(x, TOGETHER);
        EACH vstore(dots + i + k * LANES, x[k]);
    }
}

static void tanh_in_place(double *values, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        vec x = vload(values + i), e = vexp(-2 * vabs(x)), size = (1 - e) / (1 + e);
        /* Near 0, 1 - e cancels, and four terms of the series are exact. */
        vec s = x * x, series = x + x * s * (-1.0 / 3 + s * (2.0 / 15 - s * (17.0 / 315)));
        vstore(values + i, vselect(s < 2e-4, series, vselect(x < 0, -size, size)));
    }
}

INLINE vec accumulate(Measure measure, vec x, vec z, vec sum) {
    return measure == DOT         ? vfma(x, z, sum)
           : measure == MANHATTAN ? sum + vabs(x - z)
                                  : vfma(x - z, x - z, sum);
}

INLINE double measured(Measure measure, const double *x, const double *z, ptrdiff_t depth) {
    vec sum[4] = {0};
    ptrdiff_t i = 0;
    for (; i + 4 * LANES <= depth; i += 4 * LANES)
        UNROLL for (int k = 0; k < 4; k++)
            sum[k] = accumulate(measure, vload(x + i + k * LANES), vload(z + i + k * LANES), sum[k]);
    for (; i + LANES <= depth; i += LANES)
        sum[0] = accumulate(measure, vload(x + i), vload(z + i), sum[0]);
    for (; i < depth; i++) sum[1] = accumulate(measure, (vec){x[i]}, (vec){z[i]}, sum[1]);
    return lane_sum((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

static double pair(Measure measure, const double *x, const double *z, ptrdiff_t depth) {
    return measure == DOT         ? measured(DOT, x, z, depth)
           : measure == MANHATTAN ? measured(MANHATTAN, x, z, depth)
                                  : measured(SQUARED_DISTANCE, x, z, depth);
}

static void scattered_dots(const double *values, const int32_t *columns, ptrdiff_t n_values,
                           const double *scattered, double *out) {
    enum { WIDE = SCATTER_WIDTH / LANES };
    vec even[WIDE] = {0}, odd[WIDE] = {0};
#define ADD(sum, k)                                                                           \
    UNROLL for (int v = 0; v < WIDE; v++) sum[v] = vfma(                                      \
        vsplat(values[k]), vload(scattered + (ptrdiff_t)columns[k] * SCATTER_WIDTH + v * LANES), \
        sum[v])
    ptrdiff_t k = 0;
    for (; k + 1 < n_values; k += 2) {
        ADD(even, k);
        ADD(odd, k + 1);
    }
    if (k < n_values) ADD(even, k);
#undef ADD
    UNROLL for (int v = 0; v < WIDE; v++) vstore(out + v * LANES, even[v] + odd[v]);
}

SIMD_TABLE(kernel_ops) = {scaled_exp, gaussian, tanh_in_place, pair, scattered_dots};
