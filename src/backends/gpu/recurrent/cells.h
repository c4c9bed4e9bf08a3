/* Whole recurrent layers and their gradients, for the fuser. */
#ifndef BZ_BACKENDS_GPU_RECURRENT_CELLS_H
#define BZ_BACKENDS_GPU_RECURRENT_CELLS_H

#include "backends/gpu/codegen/pipeline.h"

bool bz_propose_cells(const bz_gpu_properties *gpu, const bz_problem *p, bz_choices *choices, bz_error *err);
void bz_add_cells(bz_pipeline *pipeline, const bz_choice *choice);

#endif
