/* Element types: what each is, and how one element is read and written. */
#ifndef BZ_BASE_DTYPE_H
#define BZ_BASE_DTYPE_H

#include "base/error.h"

enum { BZ_DTYPE_END = BRAZE_INT2 + 1 };

/* Bits, so that they form sets. */
typedef enum bz_class {
    BZ_FLOATS = 1,
    BZ_SIGNED = 2,
    BZ_UNSIGNED = 4,
    BZ_BOOLS = 8,
    BZ_STRINGS = 16,
    BZ_INTEGERS = BZ_SIGNED | BZ_UNSIGNED,
    BZ_NUMBERS = BZ_FLOATS | BZ_INTEGERS,
} bz_class;

typedef struct bz_dtype_info {
    const char *name; /* NumPy's, or that of ml_dtypes: "float32", "float8_e4m3fn" */
    int size;         /* bytes in memory */
    int bits;         /* of which these hold the value, and are packed in ONNX files */
    bz_class class;
    braze_dtype compute; /* what kernels calculate in: float32, float64, int32, int64 or uint64 */
    double largest;      /* the largest finite value */
} bz_dtype_info;

/* For a number that is no type, a row named "unknown" with size 0. */
const bz_dtype_info *bz_dtype(braze_dtype type);
static inline bool bz_dtype_in(braze_dtype type, bz_class classes) { return (bz_dtype(type)->class & classes) != 0; }
static inline bool bz_is_float(braze_dtype type) { return bz_dtype_in(type, BZ_FLOATS); }
static inline int64_t bz_dtype_size(braze_dtype type) { return bz_dtype(type)->size; }

/* An element at full width: `real` for floats; `integer` for the rest, uint64 by its bits. */
typedef union bz_scalar {
    double real;
    int64_t integer;
} bz_scalar;

/* `element` need not be aligned. Floats round to nearest even and overflow as the type does (to infinity, else to NaN,
 * else to the largest value); integers wrap. */
bz_scalar bz_scalar_load(braze_dtype type, const void *element);
void bz_scalar_store(braze_dtype type, void *element, bz_scalar value);
/* What a cast gives, rounded to `to`. Float to integer truncates, saturates at the limits of int64 (of uint64 for that
 * type), takes NaN to 0, and then wraps. Anything but zero is true. */
bz_scalar bz_scalar_cast(bz_scalar value, braze_dtype from, braze_dtype to);

#endif
