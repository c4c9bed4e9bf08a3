/* What the methods for quantised weights share. */
#ifndef BZ_BACKENDS_CPU_SIMD_LOW_BIT_LOW_BIT_H
#define BZ_BACKENDS_CPU_SIMD_LOW_BIT_LOW_BIT_H

#include "backends/cpu/simd/product.h"
#include "backends/operands/blocks.h"

/* Sets the kernel's `compact` to the product's blocks. One copy serves every method and any number of rows. */
bool bz_simd_fetch_blocks(bz_simd *k, bz_build_env *env, bz_error *err);

/* From simd/compact.c: the product in float32, by whatever `compact` holds. */
void bz_simd_reserve_compact(bz_simd *k);
void bz_simd_run_compact(const bz_simd *k, const bz_launch *launch);

#endif
