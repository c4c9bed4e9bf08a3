/* Products of uint8 by int8, four to a word, for processors with AVX-512 VNNI. */
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/vector.h"

#ifdef BZ_ISA_AVX512
BZ_INLINE bz_floats add(bz_floats sum, bz_floats residual) { return (bz_floats)((bz_bits)sum + (bz_bits)residual); }

BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_quad_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};
#else
const bz_product_kernels BZ_ISA_NAME(bz_quad_kernels) = {0};
#endif
