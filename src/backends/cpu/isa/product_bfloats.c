/* Products of pairs of bfloat16, summed in float32, by AVX512-BF16. */
#include "backends/cpu/isa/finish.h"

#ifdef BZ_ISA_AVX512
BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_bfloat_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};
#else
const bz_product_kernels BZ_ISA_NAME(bz_bfloat_kernels) = {0};
#endif
