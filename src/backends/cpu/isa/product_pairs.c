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

#define STORE_INTEGERS bz_store_sums
#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_pair_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};
