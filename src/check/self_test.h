/* The self-test: small graphs that between them need every kind of kernel. */
#ifndef BZ_CHECK_SELF_TEST_H
#define BZ_CHECK_SELF_TEST_H

#include "check/check.h"

typedef struct bz_kernel_case { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of the table */
    const char *name;
    /* The graph's one output, from its first input. It may add more inputs. */
    bz_value (*build)(bz_graph *g, bz_value x);
    braze_dtype type;
    int64_t dims[5]; /* of x, up to the first 0. A negative one is a run-time extent. */
    bool faults;     /* the run must fail, as on bad input */
} bz_kernel_case;

/* Ended by a case with no name. */
extern const bz_kernel_case bz_kernel_cases[];

/* Floats in [-1, 1), or integers from 0 to 7, in a dense tensor. */
void bz_fill_with_noise(const bz_tensor *tensor, uint64_t seed);

#endif
