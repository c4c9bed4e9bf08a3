/* A running error analysis: each element's exact value, and how far an engine may be from it. */
#ifndef BZ_TESTS_ERROR_BOUNDS_H
#define BZ_TESTS_ERROR_BOUNDS_H

#include "ir/graph.h"

typedef struct bounded {
    bz_tensor value; /* dense; floats are float64 */
    /* Zero where the value must be met exactly, as a NaN or the sum of a window of zeros must. Infinite where nothing
     * can be said: past an overflow, or where rounding decides between an infinity and NaN. */
    double *error;
} bounded;

/* One for each node of `g`, by id, when its floats are rounded to `type`. An operation adds an error in proportion to
 * the magnitudes that it reads for that element, and no others. Softmax, norms and attention must be spelt out, and the
 * right operand of a product must be exact wherever the left one is infinite, and the other way round. */
const bounded *bound_errors(const bz_graph *g, const int64_t *extents, const bz_tensor *inputs, braze_dtype type,
                            bz_arena *arena);

#endif
