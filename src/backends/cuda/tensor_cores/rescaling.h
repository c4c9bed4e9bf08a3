/* The host's side of rescaling.cuh and bytes.cuh. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_RESCALING_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_RESCALING_H

#include "backends/cuda/tensor_cores/gemm.h"

/* The recipe's constants. */
void bz_gemm_print_rescaling(bz_text *out, const bz_problem *p);
bz_gemm_rescaling bz_gemm_rescaling_for(const bz_problem *p, const bz_launch *l);
/* The weights of bz_gemm_weights, with their columns padded to whole panels and shuffled within them. */
bz_value bz_hopper_shuffle_columns(bz_graph *g, bz_value weights, int panel);

#endif
