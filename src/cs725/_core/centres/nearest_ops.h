#ifndef CS725_NEAREST_OPS_H
#define CS725_NEAREST_OPS_H

#include <stddef.h>

#include "simd/levels.h"

typedef struct {
    /* For each of n positions in k lines: the first line with the least value, the root of that
     * value, and the root of the next least. Works up to a multiple of TILE_WIDTH positions. */
    void (*two_least)(double *const *lines, ptrdiff_t k, ptrdiff_t n, double *index, double *least,
                      double *next);
} nearest_ops;

SIMD_DECLARE(nearest_ops)

#endif
