/* Products and convolutions of narrow elements. Neighbours along the inner dimension are joined into 32-bit words, and
 * from there on the words travel as floats do. The form's variant says how. */
#ifndef BZ_BACKENDS_CPU_SIMD_WORDS_H
#define BZ_BACKENDS_CPU_SIMD_WORDS_H

#include "backends/cpu/simd/phases.h"

typedef enum bz_word_kind {
    BZ_WORD_QUAD,    /* four bytes as they are */
    BZ_WORD_PAIR,    /* two bytes, widened to int16 */
    BZ_WORD_BFLOATS, /* two floats, rounded to bfloat16 */
    BZ_WORD_CHANNEL, /* of a depthwise convolution: quads of the input, and each weight as a float */
} bz_word_kind;

/* Packs the weights and sizes the workspace, for the kernel's `products`. */
bool bz_words_prepare(bz_simd *k, bz_build_env *env, bz_error *err);
/* `rescale` is NULL when the sums are floats. */
void bz_words_run(const bz_simd *k, const bz_launch *launch, const bz_rescale *rescale);
/* Estimated cycles with two elements in a word, and a word as quick as a float. */
double bz_pairs_cost(const bz_simd *k);
/* Declines unless there are matrix registers, and rows and columns enough to fill most of one. */
bool bz_suits_amx(const bz_simd *k, bz_error *err);

/* The parts of the first two. */

/* A matrix for each group or batch. */
bz_matrices bz_words_matrices(const bz_simd_form *form, const bz_tensor *weights);
/* Packs the strip that starts at `column`. */
void bz_words_pack_strip(const bz_simd_form *form, const bz_matrices *matrices, int64_t matrix, int64_t column,
                         float *to);
/* The dense words of an input, with no data. Each group of channels starts a word. */
bz_tensor bz_words_shape(const bz_simd_form *form, const bz_tensor *x);
/* Adds room for the first input's words to what threads share. */
void bz_words_reserve(bz_simd *k);
/* The first input as words: itself where it can be, or else a copy in that room. */
bz_tensor bz_words_join(const bz_simd *k, const bz_launch *launch);
/* The epilogue of an integer product, at this launch. */
bz_rescale bz_integer_rescale(const bz_simd *k, const bz_launch *launch);

#endif
