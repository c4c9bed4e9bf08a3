/* Products of uint8 by int8, four to a word. With AVX-512 they need VNNI. With AVX2, each two neighbouring products
 * must have a sum that fits int16. */
#include "backends/cpu/simd/kernels.h"
#include "backends/cpu/vector.h"

#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
BZ_INLINE bz_floats add(bz_floats sum, bz_floats residual) { return (bz_floats)((bz_bits)sum + (bz_bits)residual); }

BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
#ifdef BZ_ISA_AVX512
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    static const bz_ints ones = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
    bz_floats products;
    __asm__ volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(a), "v"(b), "m"(ones));
#endif
    return sum;
}

#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_quad_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};
#else
const bz_product_kernels BZ_ISA_NAME(bz_quad_kernels) = {0};
#endif
