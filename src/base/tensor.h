/* Elements in memory, with plain dimensions. A tensor owns nothing. */
#ifndef BZ_BASE_TENSOR_H
#define BZ_BASE_TENSOR_H

#include "base/dtype.h"

enum { BZ_MAX_RANK = 12 };
#define BZ_MAX_ELEMENTS ((int64_t)1 << 44) /* so that offsets in bytes never overflow */

typedef struct bz_tensor {
    braze_dtype type;
    int rank;
    int64_t dims[BZ_MAX_RANK];
    int64_t strides[BZ_MAX_RANK]; /* in elements; may be zero or negative */
    void *data;                   /* the first element; a weight in a mapped file may be unaligned */
} bz_tensor;

/* Row-major. The dimensions are trusted: pass those from outside through bz_dims_check first. */
bz_tensor bz_tensor_dense(braze_dtype type, int rank, const int64_t *dims, void *data);
/* Refuses a rank or an element count past the limits, and negative dimensions, with `status`. */
bool bz_dims_check(size_t rank, const int64_t *dims, braze_status status, bz_error *err);
int64_t bz_tensor_count(const bz_tensor *tensor);
static inline size_t bz_tensor_bytes(const bz_tensor *t) {
    return (size_t)(bz_tensor_count(t) * bz_dtype_size(t->type));
}
bool bz_tensor_is_dense(const bz_tensor *tensor);

/* Element `index` of a dense host tensor of any numeric type, converted as by a cast. */
double bz_tensor_real(const bz_tensor *tensor, int64_t index);
int64_t bz_tensor_integer(const bz_tensor *tensor, int64_t index);
void bz_tensor_set_real(const bz_tensor *tensor, int64_t index, double value);
void bz_tensor_set_integer(const bz_tensor *tensor, int64_t index, int64_t value);

/* A shape as text, "1x3x224x224" or "scalar", returned by value for use as a printf argument. */
typedef struct bz_label {
    char text[160];
} bz_label;
bz_label bz_dims_label(int rank, const int64_t *dims);

#endif
