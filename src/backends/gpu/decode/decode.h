/* What the "decode" and "low-bit" engines share. */
#ifndef BZ_BACKENDS_GPU_DECODE_DECODE_H
#define BZ_BACKENDS_GPU_DECODE_DECODE_H

#include "backends/gpu/fuser/structured.h"
#include "backends/operands/blocks.h"
#include "backends/operands/compact.h"

bool bz_propose_few_rows(const bz_gpu_properties *gpu, const bz_problem *p, bz_choices *choices, bz_error *err);
void bz_add_few_rows(bz_pipeline *pipeline, const bz_choice *choice);
bool bz_propose_one_query(const bz_gpu_properties *gpu, const bz_problem *p, bz_choices *choices, bz_error *err);
void bz_add_one_query(bz_pipeline *pipeline, const bz_choice *choice);

/* Makes blocks of codes the pipeline's input 1, column after column. Defines WORDS(n), the words of a column's codes;
 * IN_WORD, how many one has; SCALE(n, k) and ZERO(n, k); and LIFTED(word, i), a code plus LIFT, which is quicker to
 * make than the code itself. */
void bz_define_blocks(bz_pipeline *pipeline, const bz_blocks *blocks);

static inline bool bz_is_gpu_float(braze_dtype type) {
    return type == BRAZE_FLOAT32 || type == BRAZE_FLOAT16 || type == BRAZE_BFLOAT16;
}

#endif
