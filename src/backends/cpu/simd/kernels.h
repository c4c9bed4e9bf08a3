/* The simd engine's inner loops, which isa/ compiles for each instruction set. They know nothing of graphs or threads.
 * Sizes, pitches and offsets count floats. */
#ifndef BZ_BACKENDS_CPU_SIMD_KERNELS_H
#define BZ_BACKENDS_CPU_SIMD_KERNELS_H

#include "backends/cpu/isa.h"
#include "engine/problem.h"
#include "engine/rescaling.h"

enum { BZ_TILE_ROWS = 6, BZ_LINE = 16 /* floats in a cache line */ };

/* activation(sum + bias + residual). The bias goes by column, and the residual is laid out as the result is.
 * Either may be NULL. ReLU comes as a clamp. */
typedef struct bz_post_ops {
    const float *bias, *residual;
    bz_activation activation;
    float low, high;
} bz_post_ops;

/* The same for a result that starts `offset` further on, at `column`. */
static inline bz_post_ops bz_post_ops_at(bz_post_ops f, int64_t offset, int64_t column) {
    f.bias = f.bias ? f.bias + column : NULL;
    f.residual = f.residual ? f.residual + offset : NULL;
    return f;
}

/* A step of 0 repeats one number, and 1 goes along the row. */
typedef struct bz_by_column {
    const float *data;
    int64_t step;
} bz_by_column;

/* A bz_rescaling with its operands. Those that it lacks are neutral numbers, or NULL if they are integers. */
typedef struct bz_rescale {
    bz_rescaling steps;
    bz_post_ops finish; /* for its activation, and a residual of floats */
    bz_by_column offsets, scales, bias, inner_factors, outer_factors;
    const uint32_t *row_offsets;
    const uint8_t *residual_codes;
    void *y;
    int64_t columns;
    int16_t outer_zero;
    bool keeps_integers; /* it stops after the offsets */
} bz_rescale;

/* Where rows of input lie: tap t of row r is at starts[t * pitch + r]. So a convolution needs no copy of its input. */
typedef struct bz_sources {
    const float **starts;
    int64_t pitch, taps;
} bz_sources;

/* c = a b, for a block that suits the caches.
 *
 * A row of `a` is `run` floats from each tap, `offset` past its start. `b` is packed: its columns are cut into strips
 * two vectors wide, the last filled up with zeros, and each strip holds all its rows, one after another. */
typedef struct bz_block {
    bz_sources a;
    int64_t offset, run;
    const float *b;
    int64_t strip_pitch;
    const float *next_b; /* what the caller multiplies by next, to be prefetched; NULL if `b` is in the cache */
    float *c;
    const int64_t *places; /* of each row in `c` */
    int64_t rows, columns;
    bz_post_ops finish;
    /* Integer sums go through this, to rows that start at `place` plus `places`. Without it they go to `c` as they are,
     * in whole vectors and uncorrected. */
    const bz_rescale *rescale;
    int64_t place, column;
    const uint32_t *notes; /* of a survey */
} bz_block;

/* A matrix to be packed. `data` may be unaligned. With `taps` above 1, the rows come with the tap varying fastest,
 * as in ONNX's weights, and are packed with it varying slowest. */
typedef struct bz_unpacked {
    const float *data;
    int64_t rows, row_stride, columns, column_stride, taps;
} bz_unpacked;

typedef struct bz_product_kernels {
    int64_t lanes;
    int64_t strip, panel; /* columns in a strip, and in a register tile */
    void (*multiply)(const bz_block *block);
    void (*pack)(const bz_unpacked *from, float *to, int64_t strip_pitch);
    /* The matrix row by row, `pitch` apart, each filled up with zeros to whole vectors. Quick when it lies by columns.
     */
    void (*transpose)(const bz_unpacked *from, float *to, int64_t pitch);
    /* c = a b for one row and a `b` that is not packed, with one of its strides 1. `c` is dense. */
    void (*multiply_row)(const float *a, const bz_unpacked *b, float *c, const bz_post_ops *finish);
    /* If there is one, it comes before `multiply`. See bz_product_notes for its room. */
    void (*survey)(const bz_block *block, uint32_t *notes);
} bz_product_kernels;
BZ_ISA_DECLARE(bz_product_kernels, bz_product_kernels);
/* Integer products, which do not pack. Each "float" of the operands is a word of two int16, or for the other three of
 * four uint8 in `a` and four int8 in `b`. Quads are exact only if no two neighbours in `b` sum to more than 128. */
BZ_ISA_DECLARE(bz_product_kernels, bz_pair_kernels);
BZ_ISA_DECLARE(bz_product_kernels, bz_quad_kernels);
BZ_ISA_DECLARE(bz_product_kernels, bz_corrected_kernels);
BZ_ISA_DECLARE(bz_product_kernels, bz_dot_kernels);
/* Words of two bfloat16, with float sums. */
BZ_ISA_DECLARE(bz_product_kernels, bz_bfloat_kernels);
typedef struct bz_amx_kernels {
    bz_product_kernels bytes, bfloats;
} bz_amx_kernels;
BZ_ISA_DECLARE(bz_amx_kernels, bz_amx_kernels);
/* Depthwise: a tap of `a` has a uint8 for each column of the whole result, and `b` a row of whole floats for each. */
enum { BZ_MOST_CHANNEL_TAPS = (1 << 24) / (255 * 255) };
BZ_ISA_DECLARE(bz_product_kernels, bz_channel_kernels);

typedef struct bz_byte_pool_kernels {
    /* The largest uint8 among the taps, for each of x's `pitch` rows of so many words. `y` is dense. */
    void (*largest)(const bz_sources *x, int64_t words, uint8_t *y);
} bz_byte_pool_kernels;
BZ_ISA_DECLARE(bz_byte_pool_kernels, bz_byte_pool_kernels);

enum { BZ_SLIDE_PIXELS = 8 };

/* One row of a pool, or of a convolution whose groups are too small for products.
 *
 * The rows of `x` are the pixels along the last spatial axis, padding included, and its taps cover the other axes.
 * It reaches far enough for BZ_SLIDE_PIXELS more results than `width`. */
typedef struct bz_slide {
    bz_sources x;
    int64_t taps, stride, dilation; /* along the row */
    int64_t width, channels;        /* of the result */
    int64_t first, end;             /* the vectors of channels to do; see bz_slide_channel */
    int64_t group_inputs, group_outputs;
    const float *weights; /* [vector][x's tap][input of the group][tap along the row][lane] */
    const float *scales;  /* of each pixel of a pool's sum, or NULL */
    float *y;
    int64_t y_pitch; /* between its pixels */
    bz_post_ops finish;
    uintptr_t ahead, ahead_end; /* the input that the next row will be the first to read, to be prefetched */
} bz_slide;

/* The first channel of a vector. The last vector overlaps the one before, so that it is whole. */
static inline int64_t bz_slide_channel(int64_t vector, int64_t lanes, int64_t channels) {
    return bz_max(bz_min(vector * lanes, channels - lanes), 0);
}

typedef struct bz_slide_kernels {
    /* Groups either have a whole number of vectors of outputs, or as many outputs as inputs, several to a vector. */
    void (*convolve)(const bz_slide *row);
    void (*largest)(const bz_slide *row);
    void (*sum)(const bz_slide *row);
    /* sums[tap][channel] += x[tap][pixel][channel] * dy[pixel][channel], over the pixels that `x` has. */
    void (*correlate)(const bz_sources *x, const float *dy, int64_t dy_pitch, int64_t channels, float *sums);
} bz_slide_kernels;
BZ_ISA_DECLARE(bz_slide_kernels, bz_slide_kernels);

/* Square tiles of pixels, and their Winograd transforms: point p of tile t is at points + p * point_pitch +
 * t * tile_pitch. The taps of `pixels` are a tile's pixels, in row-major order. */
typedef struct bz_tiles {
    bz_sources pixels;
    int64_t count, channels;
    float *points;
    int64_t point_pitch, tile_pitch;
    const bz_rescale *rescale; /* of integer results */
} bz_tiles;

typedef struct bz_winograd_transforms {
    /* Nine runs of `count` floats, `from_pitch` apart, become one for each point. `count` is of whole vectors. */
    void (*weights)(const float *from, int64_t from_pitch, int64_t count, float *to, int64_t point_pitch);
    void (*input)(const bz_tiles *tiles);
    /* The pixels point into `y`, or are NULL where a tile overhangs it. */
    void (*output)(const bz_tiles *tiles, float *y, const bz_post_ops *finish);
} bz_winograd_transforms;

typedef struct bz_winograd_kernels {
    bz_winograd_transforms two, four; /* F(2,3) and F(4,3) */
} bz_winograd_kernels;
BZ_ISA_DECLARE(bz_winograd_kernels, bz_winograd_kernels);
/* F(2,3) around bz_pair_kernels. */
BZ_ISA_DECLARE(bz_winograd_transforms, bz_integer_transforms);

/* A step of 0 repeats one number, and 1 goes along the row. */
typedef struct bz_norm {
    const float *scale, *bias;
    int64_t scale_step, bias_step;
    float epsilon;
    bool centred;
} bz_norm;

/* Each works on one row of `count` floats, at least one. `y` may be `x`. */
typedef struct bz_row_kernels {
    void (*normalise)(const float *x, float *y, int64_t count, const bz_norm *norm);
    /* A softmax is the next three in turn. The first stores scale * x + bias, where `bias` may be NULL, or the bias
     * alone where it hides, as in attention, and returns the largest; the second replaces y by exp(y - largest), and
     * returns the sum. */
    float (*prepare)(const float *x, float *y, int64_t count, float scale, const float *bias);
    float (*exponentiate)(float *y, int64_t count, float largest);
    void (*multiply)(float *y, int64_t count, float factor);
    void (*log_softmax)(const float *x, float *y, int64_t count);
} bz_row_kernels;
BZ_ISA_DECLARE(bz_row_kernels, bz_row_kernels);

#endif
