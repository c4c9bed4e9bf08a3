/* The one way in which engines read a product's quantised weights: as plain blocks, whatever the format. */
#ifndef BZ_BACKENDS_OPERANDS_BLOCKS_H
#define BZ_BACKENDS_OPERANDS_BLOCKS_H

#include "engine/engine.h"

/* A matrix [depth, columns] that is (code - zero) * scale. Codes count from 0. Each block of `size` rows in a column
 * has a zero and a scale. */
typedef struct bz_blocks {
    bz_value source; /* the BZ_OP_DEQUANTISE, [columns, depth] */
    int64_t depth, columns;
    /* An engine may read with a `size` that divides this one, and with more `bits`. */
    int64_t size;           /* divides the depth, and is a multiple of 8 and of the codes in a 32-bit word */
    int bits;               /* 2, 4 or 8 */
    braze_dtype scale_type; /* the narrowest that holds the scales: float16, bfloat16 or float32 */
    braze_dtype zero_type;  /* likewise uint8 or float32 */
    bool has_zeros;         /* or else all are `zero` */
    bool allows_bytes;      /* the rows that it multiplies may be rounded to 8 bits */
    float zero;
} bz_blocks;

/* The BZ_OP_DEQUANTISE [columns, depth] by which `p` multiplies, or NULL. */
bz_value bz_find_quantised(const bz_problem *p);
/* Declines unless `p` is a product by such blocks. */
bool bz_find_blocks(const bz_problem *p, bz_blocks *blocks, bz_error *err);

/* Reads the file's own bytes, from any number of threads. Columns past the last read as zeros. */
typedef struct bz_block_reader bz_block_reader;

typedef struct bz_block_packing {
    const char *name;   /* with `recipe` and the blocks' `size` and `bits`, tells this form from all others */
    const void *recipe; /* plain bytes */
    size_t recipe_size, bytes;
    /* Fills `packed`, which is uninitialised host memory. */
    void (*pack)(const void *recipe, const bz_blocks *blocks, const bz_block_reader *reader, void *packed,
                 bz_pool *pool);
} bz_block_packing;

/* The weights in an engine's own form, on the device. Only that form is kept. */
void *bz_fetch_blocks(bz_build_env *env, bz_graph *g, const bz_blocks *blocks, const bz_block_packing *packing,
                      bz_error *err);

/* Of some neighbouring columns, `count` words of codes or blocks from number `first` on. */
typedef struct bz_block_range {
    int64_t column, columns, first, count;
    int64_t column_step, step; /* between the elements that are stored */
} bz_block_range;

/* A word has its first code in the lowest bits. The range's `step` must be 1. */
void bz_read_codes(const bz_block_reader *reader, bz_block_range range, uint32_t *to);
typedef enum bz_block_number { BZ_BLOCK_SCALE, BZ_BLOCK_ZERO } bz_block_number;
/* As `type`. A finite number that is too large for it saturates. */
void bz_read_numbers(const bz_block_reader *reader, bz_block_number which, bz_block_range range, braze_dtype type,
                     void *to);

#endif
