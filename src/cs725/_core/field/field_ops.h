/* Sums of dense rows of weights, their transpose, and the vector step of L-BFGS. */
#ifndef CS725_FIELD_OPS_H
#define CS725_FIELD_OPS_H

#include <stddef.h>
#include <stdint.h>

#include "simd/levels.h"

/* Token t has the entries from starts[t] to starts[t + 1]. Each names a row of a matrix. */
typedef struct {
    const int64_t *starts;
    const int32_t *columns;
    const double *values; /* NULL if all are 1 */
} Entries;

/* A matrix has rows of `width`, a multiple of `lanes`. A table has n rows of k <= width, one for
 * each token, and `lanes` spare values after them. */
typedef struct {
    int lanes;

    /* table[t] = the sum over t's entries of value * matrix[column]. */
    void (*gather)(Entries entries, ptrdiff_t n, const double *matrix, ptrdiff_t width,
                   double *table, ptrdiff_t k);

    /* matrix[column] += value * table[t], in units of the last place of rounders[column]. */
    void (*scatter)(Entries entries, ptrdiff_t n, const double *table, ptrdiff_t k,
                    const double *rounders, uint64_t *matrix, ptrdiff_t width);

    /* out = a x + b y, and returns out . z. Any of the vectors may be the same. */
    double (*combine)(double a, const double *x, double b, const double *y, double *out,
                      const double *z, ptrdiff_t n);
} field_ops;

SIMD_DECLARE(field_ops)

#endif
