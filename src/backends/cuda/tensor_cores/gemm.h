/* What the engines that run an implicit GEMM share on the host: the other side of tensor_cores/gemm.cuh. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_GEMM_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_GEMM_H

#include "backends/cuda/tensor_cores/arguments.cuh"
#include "backends/cuda/tensor_cores/shape.h"
#include "base/text.h"

typedef struct bz_gemm_constant {
    const char *name;
    int value;
} bz_gemm_constant;

/* The shape to choose a recipe for, since one serves the whole range of rows, and the largest; or declines. */
bool bz_gemm_describe_range(const bz_problem *p, bz_gemm_shape *typical, bz_gemm_shape *largest, bz_error *err);
/* Only the rows may vary, and with them the sizes of images: the channels decide the weights' layout. */
void bz_gemm_fix_all_but_rows(const bz_problem *p);
/* Opens `struct recipe`, with the engine's own constants, those of gemm.cuh, the type `sum`, the epilogue's `activate`,
 * and for 16 bits `decode` and `encode`. */
void bz_gemm_print_recipe(bz_text *out, const bz_problem *p, const bz_gemm_shape *shape, const bz_gemm_constant *own,
                          size_t count);
/* More constants, for a recipe that is open. */
void bz_gemm_print_constants(bz_text *out, const bz_gemm_constant *constants, size_t count);
/* All but the weights and the counts of tiles and stages. */
bz_gemm_arguments bz_gemm_arguments_for(const bz_gemm_shape *s, int64_t steps, const bz_epilogue *e,
                                        const bz_launch *l);

#endif
