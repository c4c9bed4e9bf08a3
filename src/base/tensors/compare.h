/* Comparing host values. */
#ifndef BZ_BASE_TENSORS_COMPARE_H
#define BZ_BASE_TENSORS_COMPARE_H

#include "base/value.h"

/* Kinds, types, shapes, integers, booleans and strings must be equal, and floats close.
 * A failure says how many elements differ, and shows the first. */
bool bz_compare_values(const braze_value *found, const braze_value *expected, bz_error *err);

typedef struct bz_difference {
    double error;     /* the largest, over the largest expected value */
    int64_t blown_up; /* elements that are NaN or infinite, and should not be */
} bz_difference;
/* Of two dense numeric tensors with as many elements. */
bz_difference bz_difference_of(const bz_tensor *found, const bz_tensor *expected);

/* An element as text. */
bz_label bz_element_label(const bz_tensor *t, int64_t index);

#endif
