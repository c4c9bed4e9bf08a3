/* Vector loops for the operators that run on the host. The CPU back end has them for each instruction set, and the
 * runtime hands them to the operators, which lie in a layer before it. Each runs on the calling thread. */
#ifndef BZ_IR_HOST_KERNELS_H
#define BZ_IR_HOST_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

enum { BZ_PANEL = 8 };

/* `count` vectors of `length` numbers, stored as [panels, length, BZ_PANEL]. Zeros fill the last panel. */
typedef struct bz_panels {
    const double *data;
    int64_t count, length;
} bz_panels;

typedef struct bz_score_kernels {
    void (*widen)(double *to, const float *from, int64_t count);
    /* For each of the dense rows of x and each vector, their dot product or their squared distance. A row of y has
     * room for whole panels. */
    void (*products)(double *y, const double *x, int64_t rows, const bz_panels *vectors);
    void (*distances)(double *y, const double *x, int64_t rows, const bz_panels *vectors);
    double (*dot)(const double *a, const double *b, int64_t count);
    /* x = f(scale * x + offset), where `count` is rounded up to whole panels. */
    void (*exp)(double *x, int64_t count, double scale, double offset);
    void (*tanh)(double *x, int64_t count, double scale, double offset);
    void (*sigmoid)(double *x, int64_t count, double scale, double offset);
    void (*power)(double *x, int64_t count, double scale, double offset, double exponent);
} bz_score_kernels;

typedef struct bz_host_kernels {
    const bz_score_kernels *scores;
} bz_host_kernels;

#endif
