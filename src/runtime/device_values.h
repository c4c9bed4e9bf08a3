/* Tensors that callers make and copy with no model. Any thread may call these. */
#ifndef BZ_RUNTIME_DEVICE_VALUES_H
#define BZ_RUNTIME_DEVICE_VALUES_H

#include "base/value.h"

/* As bz_value_create, but on a GPU the elements are undefined. The dimensions are trusted. */
braze_value *bz_value_create_at(bz_location location, braze_dtype type, int rank, const int64_t *dims, bz_error *err);
bool bz_is_made_on_gpu(const braze_value *value);
/* See braze_value_assign. */
bool bz_value_assign(braze_value *to, const braze_value *from, void *stream, bz_error *err);

#endif
