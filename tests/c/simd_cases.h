/* What the tests of the simd engine share. Each runs against the evaluator: every choice, on every instruction set that
 * the machine has, on one thread and on several. */
#ifndef BZ_TESTS_SIMD_CASES_H
#define BZ_TESTS_SIMD_CASES_H

#include "harness.h"

/* A group's setup and teardown. */
int simd_open_devices(void **state);
int simd_close_devices(void **state);
/* Fails unless simd takes so many steps. Returns the most steps and the fewest choices that any run had. */
test_outcome simd_check(test_case c, int claimed);

/* Dimensions up to the first 0. A negative one is an extent with that example. */
enum { SIMD_RANK = 6 };
bz_dim simd_dim(bz_graph *g, int64_t n);
bz_shape simd_shape(bz_graph *g, const int64_t *dims);

#endif
