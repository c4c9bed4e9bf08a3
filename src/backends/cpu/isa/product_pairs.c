/* Products of 8-bit integers of either sign, widened to pairs of int16, so that no sum saturates. */
#include "backends/cpu/isa/finish.h"

BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
    bz_floats products;
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#else
    bz_ints low = ((bz_ints)((bz_bits)a << 16) >> 16) * ((bz_ints)((bz_bits)b << 16) >> 16);
    return (bz_floats)((bz_bits)sum + (bz_bits)(low + ((bz_ints)a >> 16) * ((bz_ints)b >> 16)));
#endif
}

BZ_INLINE void store_sums(const bz_block *block, const bz_tile_part *part, bz_tile_sums sums) {
    if (block->rescale) {
        bz_store_sums(block, part, sums);
        return;
    }
    for (int64_t i = 0; i < part->columns; i += BZ_LANES)
        BZ_EACH (r, part->rows)
            bz_vstore_up_to(block->c + block->places[part->row + r] + part->column + i, sums[r][i / BZ_LANES],
                            part->columns - i);
}

#define STORE_INTEGERS store_sums
#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_pair_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};
