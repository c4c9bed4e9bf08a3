/* Copies between strided rectangles of elements. */
#ifndef BZ_BACKENDS_CPU_TILE_BLOCK_H
#define BZ_BACKENDS_CPU_TILE_BLOCK_H

#include "backends/cpu/tile/primitives.h"

typedef struct bz_tile_block {
    char *data;
    int64_t pitch, step; /* bytes from row to row, and from column to column */
} bz_tile_block;

/* Elements have `size` bytes: 1, 2, 4 or 8. The source may be unaligned, and may repeat with strides of zero. */
void bz_tile_block_copy(const bz_vector_primitives *vectors, bz_tile_block to, bz_tile_block from, int64_t rows,
                        int64_t columns, int64_t size);

#endif
