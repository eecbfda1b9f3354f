#include "tiles/tile_ops.h"

#include "simd/vector.h"

enum {
    VECTORS = 3,
    STRIP = VECTORS * LANES,
    HEIGHT = REGISTERS / 4,          /* HEIGHT * VECTORS accumulators fill 3/4 of the registers */
    DEPTH_BLOCK = 2304 / STRIP,      /* 18 kB of a strip stay in L1 while the rows pass */
};

static void pack(const double *const *points, ptrdiff_t n, ptrdiff_t depth, double *panel) {
    ptrdiff_t first = 0;
    for (; first + STRIP <= n; first += STRIP, panel += STRIP * depth)
        for (ptrdiff_t k = 0; k < depth; k++)
            UNROLL for (int c = 0; c < STRIP; c++) panel[k * STRIP + c] = points[first + c][k];
    ptrdiff_t padded = (n + TILE_WIDTH - 1) / TILE_WIDTH * TILE_WIDTH;
    memset(panel, 0, (padded - first) * depth * sizeof(double));
    for (int c = 0; first + c < n; c++)
        for (ptrdiff_t k = 0; k < depth; k++) panel[k * STRIP + c] = points[first + c][k];
}

/* `height` rows against one strip, over depths from `begin` to `end`. */
INLINE void block(Measure measure, int height, const double *const *rows, const double *strip,
                  ptrdiff_t stride, ptrdiff_t begin, ptrdiff_t end, int resume,
                  double *const *out, ptrdiff_t column) {
    vec sum[HEIGHT][VECTORS];
    UNROLL for (int r = 0; r < height; r++)
        UNROLL for (int v = 0; v < VECTORS; v++)
            sum[r][v] = resume ? vload(out[r] + column + v * LANES) : vsplat(0);
    for (ptrdiff_t k = begin; k < end; k++) {
        vec z[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) z[v] = vload(strip + k * stride + v * LANES);
        UNROLL for (int r = 0; r < height; r++) {
            vec x = vsplat(rows[r][k]);
            UNROLL for (int v = 0; v < VECTORS; v++)
                sum[r][v] = measure == DOT         ? vfma(x, z[v], sum[r][v])
                            : measure == MANHATTAN ? sum[r][v] + vabs(x - z[v])
                                                   : vfma(x - z[v], x - z[v], sum[r][v]);
        }
    }
    UNROLL for (int r = 0; r < height; r++)
        UNROLL for (int v = 0; v < VECTORS; v++) vstore(out[r] + column + v * LANES, sum[r][v]);
}

INLINE void sweep(Measure measure, const double *const *rows, ptrdiff_t n_rows,
                  const double *points, ptrdiff_t point_stride, ptrdiff_t depth_stride,
                  ptrdiff_t n_points, ptrdiff_t depth, int add, double *const *out) {
    /* A difference needs a register of its own. */
    const int tallest = measure == DOT ? HEIGHT : HEIGHT * 3 / 4;
    n_points = (n_points + TILE_WIDTH - 1) / TILE_WIDTH * TILE_WIDTH;
    for (ptrdiff_t begin = 0; begin == 0 || begin < depth; begin += DEPTH_BLOCK) {
        ptrdiff_t end = begin + DEPTH_BLOCK < depth ? begin + DEPTH_BLOCK : depth;
        for (ptrdiff_t c = 0; c < n_points; c += STRIP) {
            ptrdiff_t r = 0;
#define BLOCKS(height)                                                                      \
    for (; r + (height) <= n_rows; r += (height))                                           \
    block(measure, height, rows + r, points + c * point_stride, depth_stride, begin, end,   \
          add || begin > 0, out + r, c)
            BLOCKS(tallest);
            if (tallest > 4) BLOCKS(4);
            BLOCKS(2);
            BLOCKS(1);
#undef BLOCKS
        }
    }
}

static void tile(Measure measure, const double *const *rows, ptrdiff_t n_rows,
                 const double *panel, ptrdiff_t n_points, ptrdiff_t depth, double *const *out) {
    if (measure == DOT)
        sweep(DOT, rows, n_rows, panel, depth, STRIP, n_points, depth, 0, out);
    else if (measure == SQUARED_DISTANCE)
        sweep(SQUARED_DISTANCE, rows, n_rows, panel, depth, STRIP, n_points, depth, 0, out);
    else
        sweep(MANHATTAN, rows, n_rows, panel, depth, STRIP, n_points, depth, 0, out);
}

static void add_product(const double *const *rows, ptrdiff_t n_rows, const double *matrix,
                        ptrdiff_t stride, ptrdiff_t n_columns, ptrdiff_t depth,
                        double *const *out) {
    sweep(DOT, rows, n_rows, matrix, 1, stride, n_columns, depth, 1, out);
}

static void sparse_dots(const double *values, const int32_t *columns, ptrdiff_t n_values,
                        const double *panel, ptrdiff_t n_points, ptrdiff_t depth, double *out) {
    enum { WIDE = TILE_WIDTH / LANES };
    for (ptrdiff_t c = 0; c < n_points; c += TILE_WIDTH, panel += TILE_WIDTH * depth) {
        vec sum[WIDE] = {0};
        for (ptrdiff_t k = 0; k < n_values; k++) {
            const double *z = panel + (ptrdiff_t)columns[k] * STRIP;
            vec x = vsplat(values[k]);
            UNROLL for (int v = 0; v < WIDE; v++)
                sum[v] = vfma(x, vload(z + v / VECTORS * STRIP * depth + v % VECTORS * LANES),
                              sum[v]);
        }
        UNROLL for (int v = 0; v < WIDE; v++) vstore(out + c + v * LANES, sum[v]);
    }
}

#define IN_PLACE(name, function)                                                            \
    static void name(double *values, ptrdiff_t n) {                                         \
        ptrdiff_t i = 0;                                                                    \
        for (; i + LANES <= n; i += LANES) vstore(values + i, function(vload(values + i))); \
        if (i < n) vstore_first(values + i, n - i, function(vload_first(values + i, n - i, 1))); \
    }
IN_PLACE(exp_in_place, vexp)
IN_PLACE(log_in_place, vlog)

SIMD_TABLE(tile_ops) = {STRIP, pack, tile, sparse_dots, add_product, exp_in_place, log_in_place};
