/* Copies between strided rectangles of elements. */
#ifndef BZ_BACKENDS_CPU_TILE_BLOCK_H
#define BZ_BACKENDS_CPU_TILE_BLOCK_H

#include "backends/cpu/tile/primitives.h"

/* Elements have `size` bytes: 1, 2, 4 or 8. The source may be unaligned, and may repeat with strides of zero. */
void bz_tile_block_copy(const bz_vector_primitives *vectors, bz_tile_block to, bz_tile_block from, int64_t rows,
                        int64_t columns, int64_t size);
/* The same into rows without gaps, from places that tables give. */
void bz_tile_block_gather(const bz_vector_primitives *vectors, bz_tile_block to, const bz_tile_lookup *from,
                          int64_t rows, int64_t columns, int64_t size);

#endif
