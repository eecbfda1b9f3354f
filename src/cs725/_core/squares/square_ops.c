#include "squares/square_ops.h"

#include "simd/vector.h"

enum { CHAINS = 4, VECTORS = 3, HEIGHT = REGISTERS / 4 };

/* `mean` is NULL or not at compile time. */
INLINE double inner_product(const double *x, const double *mean, const double *w, ptrdiff_t n) {
#define TERM(i) (mean ? vload(x + (i)) - vload(mean + (i)) : vload(x + (i))), vload(w + (i))
    vec sum[CHAINS] = {0};
    ptrdiff_t i = 0;
    for (; i + CHAINS * LANES <= n; i += CHAINS * LANES)
        UNROLL for (int c = 0; c < CHAINS; c++) sum[c] = vfma(TERM(i + c * LANES), sum[c]);
    for (; i + LANES <= n; i += LANES) sum[0] = vfma(TERM(i), sum[0]);
    double total = lane_sum((sum[0] + sum[1]) + (sum[2] + sum[3]));
    for (; i < n; i++) total = sfma(mean ? x[i] - mean[i] : x[i], w[i], total);
    return total;
#undef TERM
}

static double dot(const double *a, const double *b, ptrdiff_t n) {
    return inner_product(a, NULL, b, n);
}

__attribute__((nonnull)) static double centred_dot(const double *x, const double *mean,
                                                   const double *w, ptrdiff_t n) {
    return inner_product(x, mean, w, n);
}

static void axpy(double scale, const double *restrict x, double *restrict y, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) y[i] = sfma(scale, x[i], y[i]);
}

static void centred_axpy(double scale, const double *restrict x, const double *restrict mean,
                         double *restrict y, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) y[i] = sfma(scale, x[i] - mean[i], y[i]);
}

static void add_moments(double weight, const double *restrict x, const double *restrict origin,
                        double *restrict sums, double *restrict squares, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) {
        double deviation = x[i] - origin[i], weighted = weight * deviation;
        sums[i] += weighted;
        squares[i] = sfma(weighted, deviation, squares[i]);
    }
}

static void spread(double scale, const double *x, const double *mean, ptrdiff_t n, double *strips,
                   ptrdiff_t stride) {
    for (ptrdiff_t i = 0; i + STRIP_WIDTH <= n; i += STRIP_WIDTH, strips += stride)
        UNROLL for (int c = 0; c < STRIP_WIDTH; c += LANES)
            vstore(strips + c, scale * (vload(x + i + c) - vload(mean + i + c)));
}

INLINE void add_block(const double *a, const double *b, ptrdiff_t depth, double *out,
                      ptrdiff_t stride) {
    vec sum[HEIGHT][VECTORS] = {0};
    UNROLL for (int r = 0; r < HEIGHT; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) __builtin_prefetch(out + r * stride + v * LANES);
    _Pragma("GCC unroll 4") for (ptrdiff_t k = 0; k < depth * STRIP_WIDTH; k += STRIP_WIDTH) {
        vec z[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) z[v] = vload(b + k + v * LANES);
        UNROLL for (int r = 0; r < HEIGHT; r++) {
            vec x = vsplat(a[k + r]);
            UNROLL for (int v = 0; v < VECTORS; v++) sum[r][v] = vfma(x, z[v], sum[r][v]);
        }
    }
    UNROLL for (int r = 0; r < HEIGHT; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) {
            double *entry = out + r * stride + v * LANES;
            vstore(entry, vload(entry) + sum[r][v]);
        }
}

static void add_strip_product(const double *a, const double *b, ptrdiff_t depth, ptrdiff_t height,
                              ptrdiff_t width, double *out, ptrdiff_t stride) {
    for (ptrdiff_t c = 0; c < width; c += VECTORS * LANES)
        for (ptrdiff_t r = a == b ? c / HEIGHT * HEIGHT : 0; r < height; r += HEIGHT)
            add_block(a + r, b + c, depth, out + r * stride + c, stride);
}

SIMD_TABLE(square_ops) = {
    dot, axpy, centred_dot, centred_axpy, add_moments, spread, add_strip_product,
};
