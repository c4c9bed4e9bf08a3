/* Inner loops for weights of 16 bits or fewer. They are cut into strips as for bz_block, and are turned into floats in
 * registers for a lone row (GEMV), or in the cache for many. */
#ifndef BZ_BACKENDS_CPU_SIMD_COMPACT_H
#define BZ_BACKENDS_CPU_SIMD_COMPACT_H

#include "backends/cpu/simd/kernels.h"

/* A lone row reads so many strips at once, far apart. One Zen 3 core fetches 15 GB/s in one stream, and 24 in four. */
enum { BZ_COMPACT_STREAMS = 4 };

/* Weights in their file's own format. */
typedef struct bz_packed_matrix bz_packed_matrix;
/* Stores `rows` floats of each column. `row` is a multiple of BZ_UNPACKED_DEPTH. */
void bz_unpack_columns(const bz_packed_matrix *m, int64_t column, int64_t columns, int64_t row, int64_t rows,
                       float *to);
enum { BZ_UNPACKED_DEPTH = 256 };

/* Each array holds strip after strip, and in a strip row after row. A row of codes is a word for each column, with
 * several rows of the matrix in it. */
typedef struct bz_compact {
    braze_dtype type; /* of the elements; or of the scales, if those are codes */
    int64_t depth;
    const void *elements;
    int bits; /* of a code, or 0 */
    /* Of codes: a row for each `block` rows of the matrix. Without `zeros`, all are `zero`. */
    const void *scales, *zeros;
    braze_dtype zero_type;
    float zero;
    int64_t block;
    int64_t run;              /* how many elements of a row of bytes share a scale; it divides `block` */
    bz_packed_matrix *matrix; /* in place of all but the depth; the kernel's own */
} bz_compact;

typedef struct bz_compact_kernels {
    bool has_float16;
    /* For codes: stores the row `a` as multiply_row takes it, in depth + depth / block floats. */
    void (*prepare_row)(const bz_compact *b, const float *a, float *prepared);
    /* c = a b, for `columns` columns from the strip `first` on. */
    void (*multiply_row)(const bz_compact *b, const float *a, int64_t first, int64_t columns, float *c,
                         const bz_post_ops *finish);
    /* `count` rows of a strip from `row` on, as floats. For codes both are whole words. */
    void (*expand)(const bz_compact *b, int64_t strip, int64_t row, int64_t count, float *to);
} bz_compact_kernels;
BZ_ISA_DECLARE(bz_compact_kernels, bz_compact_kernels);

/* Up to BZ_TILE_ROWS rows that are rounded to bytes, and the `columns` results from a strip on. Each row takes
 * BZ_RUN_HEAD more bytes for each run. */
typedef struct bz_byte_tile {
    const uint8_t *bytes;
    int64_t rows, strip, columns;
    float *c;
    int64_t pitch;
    bz_post_ops finish;
} bz_byte_tile;
enum { BZ_RUN_HEAD = 8 };

/* By VNNI or Arm's dot products; or, for up to 4 bits and runs of up to 32, by sums of pairs. */
enum { BZ_BY_DOTS, BZ_BY_PAIRS };

/* NULL where the instruction set has none. */
typedef struct bz_byte_kernels {
    /* Stores `x` as one row of a tile. */
    void (*round_row)(const bz_compact *b, const float *x, int64_t row, int64_t rows, uint8_t *tile);
    void (*multiply[2])(const bz_compact *b, const bz_byte_tile *tile);
} bz_byte_kernels;
BZ_ISA_DECLARE(bz_byte_kernels, bz_byte_kernels);

#endif
