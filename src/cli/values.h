/* Host values, compared and shown to people. */
#ifndef BZ_CLI_VALUES_H
#define BZ_CLI_VALUES_H

#include "base/value.h"

/* Kinds, types, shapes, integers, booleans and strings must be equal, and floats close.
 * A failure says how many elements differ, and shows the first. */
bool cli_compare(const braze_value *found, const braze_value *expected, bz_error *err);

typedef struct cli_difference {
    double error;     /* the largest, over the largest expected value */
    int64_t blown_up; /* elements that are NaN or infinite, and should not be */
} cli_difference;
/* Of two dense numeric tensors with as many elements. */
cli_difference cli_difference_of(const bz_tensor *found, const bz_tensor *expected);

/* Prints its type, shape, range and first elements. */
void cli_summarise(const char *name, const braze_value *value);

#endif
