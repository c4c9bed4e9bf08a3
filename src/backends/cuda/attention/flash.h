/* What the files of the "flash" engine share. */
#ifndef BZ_BACKENDS_CUDA_ATTENTION_FLASH_H
#define BZ_BACKENDS_CUDA_ATTENTION_FLASH_H

#include "backends/gpu/gpu.h"
#include "base/text.h"
#include "engine/engine.h"

/* The fields are those that attention/softmax.cuh explains. */
typedef struct bz_flash_recipe {
    int32_t warps, blocks, stages, keys;
    int32_t resident; /* blocks on one processor for attention/hopper.cuh, or 0 for flash.cuh */
} bz_flash_recipe;

static inline int64_t bz_flash_bound(const bz_problem *p, int input, int axis) {
    return bz_dim_bound(p->graph, bz_size(p->inputs[input].value, axis));
}
/* Adds the recipe, unless it is there already. */
void bz_flash_offer(bz_choices *choices, bz_flash_recipe recipe);

/* The kernel for compute capability 9.0. */

typedef struct bz_flash_maps {
    _Alignas(64) uint64_t of[4][16]; /* the queries, keys, values and result */
} bz_flash_maps;

/* Adds the recipes that fit, if any, the likeliest to be fastest first. */
void bz_flash_hopper_offer(const bz_problem *p, const bz_gpu_properties *gpu, bz_choices *choices);
int bz_flash_hopper_shared_bytes(const bz_problem *p, const bz_flash_recipe *r);
/* Whether a kernel before it finds the tiles that the bias hides, and then that kernel's grid and its table's bytes. */
bool bz_flash_hopper_surveys(const bz_problem *p, const bz_flash_recipe *r);
bz_gpu_grid bz_flash_survey_grid(const bz_launch *l, const bz_flash_recipe *r);
size_t bz_flash_survey_bytes(const bz_problem *p, const bz_flash_recipe *r);
/* The members that its recipe has beyond the other kernel's. */
void bz_flash_hopper_print(bz_text *out, const bz_problem *p, const bz_flash_recipe *r);
bool bz_flash_hopper_map(const bz_launch *l, const bz_flash_recipe *r, bz_flash_maps *maps, bz_error *err);

#endif
