/* Pieces of generated source, in the dialect that CUDA, HIP and C11 share. It is compiled after
 * bz_text_of_fusion_prelude and bz_text_of_fusion_scalars. Nothing that a model names is ever printed.
 *
 * Elements in memory are unsigned integers, read and written through bz_decode_TYPE and bz_encode_TYPE. Indices have
 * the unsigned type `bz_index`, whose signed twin is `bz_offset`, and variable N of the extents is the bz_index `eN`.
 */
#ifndef BZ_FUSION_SOURCE_H
#define BZ_FUSION_SOURCE_H

#include "ir/view.h"

extern const char bz_text_of_fusion_prelude[], bz_text_of_fusion_scalars[];

/* A short expression, returned by value for use as a printf argument. */
typedef struct bz_phrase {
    char text[400];
} bz_phrase;
BZ_PRINTF(1) bz_phrase bz_say(const char *format, ...);
bz_phrase bz_say_list(const char *format, va_list arguments);

/* The type that values of `type` are calculated in, as the suffix of its name: "f32" for bz_f32. */
const char *bz_held_suffix(braze_dtype type);
bz_phrase bz_say_stored_type(braze_dtype type); /* "bz_u16" */
/* Exact, NaN and infinities too. */
bz_phrase bz_say_constant(braze_dtype type, bz_scalar value);
bz_phrase bz_say_dim(const bz_graph *g, bz_dim d);
bz_phrase bz_say_stride(const bz_graph *g, const bz_stride *stride);

typedef struct bz_call {
    bz_function function;
    braze_dtype from, to; /* as for bz_function_apply */
    const char *arguments[3];
    const char *fault; /* a `bz_i32 *`, needed by functions that can fault */
    bool quick;        /* the result will be rounded to 16 bits, so a few wrong last places of float32 do no harm */
} bz_call;
bz_phrase bz_say_call(const bz_call *call);

/* SUM, PRODUCT, MAX or MIN: of nothing, and of two values. */
bz_phrase bz_say_identity(bz_reduction kind, braze_dtype type);
bz_phrase bz_say_combination(bz_reduction kind, braze_dtype type, const char *a, const char *b);

/* Declares bz_index and bz_offset, of 32 bits if no index can exceed `largest`. */
bz_phrase bz_say_index_types(double largest);
/* Declares each `eN` that varies, from the `const bz_i64 *extents`. */
void bz_print_extents(bz_text *out, const bz_graph *g);

#endif
