/* Products of uint8 by int8, four to a word, by the dot products that some processors add to their instruction set. */
#include "backends/cpu/isa/finish.h"

#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
#ifdef BZ_ISA_AVX512
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
}

#define STORE_INTEGERS bz_store_sums
#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_dot_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};

#elif defined(__aarch64__)
/* UDOT takes both sides unsigned. So the weights are read 128 higher, and a survey finds what that adds to each row. */
BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
    __asm__ volatile(".arch armv8.2-a+dotprod\n\tudot %0.4s, %1.16b, %2.16b"
                     : "+w"(sum)
                     : "w"(a), "w"((bz_bits)b ^ 0x80808080U));
    return sum;
}

static void survey(const bz_block *block, uint32_t *notes) {
    for (int64_t row = 0; row < block->rows; row++) {
        bz_floats sum = bz_vzero();
        for (int64_t tap = 0; tap < block->a.taps; tap++) {
            const float *words = block->a.starts[tap * block->a.pitch + row] + block->offset;
            for (int64_t i = 0; i < block->run; i += BZ_LANES)
                sum = multiply_add(sum, bz_vload_up_to(words + i, block->run - i), bz_vzero());
        }
        bz_bits parts = (bz_bits)sum;
        notes[row] = parts[0] + parts[1] + parts[2] + parts[3];
    }
}

static void store_lowered(const bz_block *block, const bz_tile_part *part) {
    for (int64_t r = 0; r < part->rows; r++)
        for (int64_t v = 0; v * BZ_LANES < part->columns; v++)
            part->sums[r * part->pitch + v] =
                (bz_floats)((bz_bits)part->sums[r * part->pitch + v] - block->notes[part->row + r]);
    bz_store_sums(block, part);
}

#define STORE_INTEGERS store_lowered
#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_dot_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply,
                                                        .survey = survey};
#else
const bz_product_kernels BZ_ISA_NAME(bz_dot_kernels) = {0};
#endif
