/* Constant matrices that need fewer than 32 bits for an element. A product by one row is bound by memory, so it is as
 * much faster as they are smaller. */
#ifndef BZ_BACKENDS_OPERANDS_COMPACT_H
#define BZ_BACKENDS_OPERANDS_COMPACT_H

#include "engine/engine.h"

enum { BZ_CODES_IN_WORD = 8 };

/* A matrix [K, N] that is (codes - zero) * scale, with a zero and a scale for each block of rows in each column. */
typedef struct bz_blocks {
    bz_value codes;         /* uint4 [K, N] */
    bz_value scales, zeros; /* float32 [K / size, N]; `zeros` is NULL if they are all `zero` */
    float zero;
    int64_t size; /* a multiple of BZ_CODES_IN_WORD */
} bz_blocks;

/* Whether `p` is a product by one constant matrix. */
bool bz_has_one_matrix(const bz_problem *p);
/* Whether that matrix is made of 4-bit blocks, in the way that lowerings write it and passes then leave it. Rounding
 * to a 16-bit float is taken for no change. Otherwise declines. */
bool bz_find_blocks(const bz_problem *p, bz_blocks *blocks, bz_error *err);
/* The zero of each block, even if they are all the same. */
bz_value bz_all_zeros(bz_graph *g, const bz_blocks *b);
/* The codes at `row` and after it in a column of the host tensor `codes`, the first in the lowest bits. */
uint32_t bz_word_of_codes(const bz_tensor *codes, int64_t row, int64_t column);

/* Sets `type` to bfloat16 or float16 if that holds every element of a float32 constant exactly, as when the model was
 * trained in it; else to float32. Works on the host only. */
bool bz_find_exact_type(bz_build_env *env, bz_graph *g, bz_value constant, braze_dtype *type, bz_error *err);

#endif
