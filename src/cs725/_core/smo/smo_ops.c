/* Both scans track only the best value and its block. A new best is rare, so the branch is
 * cheaper than carrying indices, and it keeps divisions out of the main loop. */
#include "smo/smo_ops.h"

#include "simd/vector.h"

static void update(double *g, double a, const double *row_a, double b, const double *row_b,
                   const double *up, const double *down, ptrdiff_t n, Extremes *out) {
    double least = INFINITY;
    vec most = vsplat(-INFINITY);
    ptrdiff_t best = -1;
    for (ptrdiff_t block = 0; block < n; block += TILE_WIDTH) {
        vec low = {0}, high = {0};
        UNROLL for (int k = 0; k < TILE_WIDTH; k += LANES) {
            ptrdiff_t i = block + k;
            vec x = vfma(vsplat(b), vload(row_b + i), vfma(vsplat(a), vload(row_a + i), vload(g + i)));
            vstore(g + i, x);
            low = k ? vmin(x + vload(up + i), low) : x + vload(up + i);
            high = k ? vmax(x + vload(down + i), high) : x + vload(down + i);
        }
        most = vmax(high, most);
        if (vless_bits(low, vsplat(least))) {
            least = lane_min(low);
            best = block;
        }
    }
    *out = (Extremes){least, lane_max(most), -1};
    unsigned hits = 0;
    if (best >= 0)
        UNROLL for (int k = 0; k < TILE_WIDTH; k += LANES)
            hits |= vat_most_bits(vload(g + best + k) + vload(up + best + k), vsplat(least)) << k;
    if (hits) out->rising = best + __builtin_ctz(hits);
}

static ptrdiff_t partner(const double *g, const double *down, const double *diagonal,
                         const double *row, ptrdiff_t n, double least_up, double own_diagonal,
                         double least_curvature) {
#define SLOPE(i) vmax(vload(g + (i)) + vload(down + (i)) - least_up, vsplat(0))
#define CURVATURE(i) \
    vmax(vfma(vsplat(-2), vload(row + (i)), vload(diagonal + (i)) + own_diagonal), vsplat(least_curvature))
#define GAIN(i) (SLOPE(i) * SLOPE(i) / CURVATURE(i))
    double best_gain = 0;
    ptrdiff_t best = -1;
    for (ptrdiff_t block = 0; block < n; block += TILE_WIDTH) {
        vec excess = {0};
        UNROLL for (int k = 0; k < TILE_WIDTH; k += LANES) {
            vec slope = SLOPE(block + k);
            excess = vmax(vfma(slope, slope, -best_gain * CURVATURE(block + k)), excess);
        }
        if (vless_bits(vsplat(0), excess)) {
            __asm__ volatile("" ::: "memory"); /* reload here, instead of spilling above */
            vec gain = {0};
            UNROLL for (int k = 0; k < TILE_WIDTH; k += LANES) gain = vmax(GAIN(block + k), gain);
            if (lane_max(gain) > best_gain) {
                best_gain = lane_max(gain);
                best = block;
            }
        }
    }
    unsigned hits = 0;
    if (best >= 0)
        UNROLL for (int k = 0; k < TILE_WIDTH; k += LANES)
            hits |= vat_most_bits(vsplat(best_gain), GAIN(best + k)) << k;
    return hits ? best + __builtin_ctz(hits) : -1;
}

SIMD_TABLE(smo_ops) = {update, partner};
