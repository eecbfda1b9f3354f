/* The limits of one core. Built by roofline.py for the processor at hand. */
#include <stddef.h>

#if defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif
#define CHAINS 12 /* enough independent sums to hide the latency of a multiply-add */

typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));

volatile double sink;

static void keep(const vec *sums) {
    for (int c = 0; c < CHAINS; c++)
        for (int i = 0; i < LANES; i++) sink += sums[c][i];
}

/* Returns the operations done. */
double multiply_add(long n_rounds, double factor) {
    vec sums[CHAINS];
    for (int c = 0; c < CHAINS; c++) sums[c] = (vec){0} + (double)c;
    for (long round = 0; round < n_rounds; round++)
        _Pragma("GCC unroll 12") for (int c = 0; c < CHAINS; c++)
            sums[c] = sums[c] * factor + factor;
    keep(sums);
    return 2.0 * LANES * CHAINS * n_rounds;
}

/* Returns the bytes read. */
double stream(const double *values, long size) {
    vec sums[CHAINS] = {{0}};
    const long length = size / LANES / CHAINS;
    for (long i = 0; i < length; i++)
        _Pragma("GCC unroll 12") for (int c = 0; c < CHAINS; c++)
            sums[c] += ((const vec *)values)[c % 4 * 3 * length + 3 * i + c / 4];
    keep(sums);
    return 8.0 * LANES * CHAINS * length;
}
