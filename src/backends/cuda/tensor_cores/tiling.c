/* The Hopper kernel's recipes: what each needs, and which is likely to be fastest. */
#include "backends/cuda/tensor_cores/costs.h"

#include <stdlib.h>

/* Shared memory: an SM has a kilobyte more than a block can ask for, and takes one for each block. */
enum { KILOBYTE = 1024 };

/* An SM has four schedulers, each with 512 registers for each lane. A float32 consumer holds its sums twice, and both
 * parts of a step's x. */
enum { SCHEDULERS = 4, SCHEDULER_REGISTERS = 512, FLOAT_REGISTERS_BESIDE_SUMS = 64 };

/* False if a float32 consumer would have too few. */
static bool share_registers(const bz_hopper_recipe *r, bz_hopper_tiling *t) {
    int warps = (4 * r->groups + 1) * r->resident;
    t->takes_registers =
        r->columns + FLOAT_REGISTERS_BESIDE_SUMS > SCHEDULER_REGISTERS / bz_ceil_div(warps, SCHEDULERS) / 8 * 8;
    return r->blocks == 1 && !r->in_turns &&
           (!t->takes_registers || (r->groups == 2 && r->resident == 1 && r->columns <= 128));
}

bool bz_hopper_tile(const bz_gemm_shape *shape, const bz_hopper_recipe *r, const bz_gpu_properties *gpu,
                    bz_hopper_tiling *t) {
    int warps = 4 * r->groups;
    t->rows = 64 * r->blocks * (r->in_turns ? 1 : r->groups);
    t->depth = bz_gemm_depth(shape);
    t->panel = r->columns % 64 == 0 ? 64 : r->columns % 32 == 0 ? 32 : 16;
    t->takes_registers = false;
    if (shape->element == 4 && !share_registers(r, t))
        return false;
    t->threads = 32 * (warps + (t->takes_registers ? 4 : 1));
    t->cluster = r->split ? r->split : r->pair;
    t->steps = shape->taps * bz_ceil_div(shape->channels, t->depth);
    t->column_tiles = bz_ceil_div(shape->columns, r->columns);
    t->tiles = bz_ceil_div(shape->rows, (int64_t)t->rows * r->pair) * t->column_tiles;
    t->blocks = t->cluster * (r->split ? t->tiles : bz_min(t->tiles, gpu->processors * r->resident / r->pair));

    int stage = (int)bz_round_up((int64_t)(t->rows + shape->parts * r->columns) * t->depth * shape->element, KILOBYTE);
    t->ring_offset = BZ_HOPPER_HEAD_BYTES;
    if (r->split > 1)
        t->ring_offset += t->rows * r->columns * 4;
    if (!r->split && shape->element == 2)
        t->ring_offset +=
            (int)bz_round_up((int64_t)warps * r->columns * 2, KILOBYTE) + warps * r->blocks * 16 * r->columns * 2;
    int room = (gpu->shared_bytes + KILOBYTE) / r->resident - KILOBYTE - t->ring_offset;
    int64_t needed = bz_ceil_div(t->tiles * t->cluster, t->blocks) * bz_ceil_div(t->steps, bz_max(r->split, 1));
    t->stages = (int)bz_min(bz_min(room / stage, BZ_HOPPER_MOST_STAGES), needed);
    t->shared_bytes = t->ring_offset + t->stages * stage;
    return t->stages >= bz_min(3, needed) && t->steps >= r->split && t->tiles < INT32_MAX / 16 &&
           (shape->merged_columns == shape->columns || shape->merged_columns % r->columns == 0);
}

static int by_time(const void *left, const void *right) {
    double a = ((const bz_hopper_candidate *)left)->time, b = ((const bz_hopper_candidate *)right)->time;
    return (a > b) - (a < b);
}

#define TILE(blocks_, columns_, groups_) .blocks = (blocks_), .columns = (columns_), .groups = (groups_)

/* `pair` and `resident` are 1 where they are left out. */
static const bz_hopper_recipe looping[] = {
    {TILE(1, 256, 2)},
    {TILE(1, 256, 2), .pair = 2},
    {TILE(1, 192, 2)},
    {TILE(1, 192, 2), .pair = 2},
    {TILE(2, 128, 2)},
    {TILE(2, 128, 2), .pair = 2},
    {TILE(2, 128, 2), .in_turns = 1},
    {TILE(2, 128, 2), .in_turns = 1, .pair = 2},
    {TILE(1, 128, 2)},
    {TILE(1, 256, 2), .in_turns = 1},
    {TILE(1, 128, 2), .in_turns = 1},
    {TILE(1, 128, 1), .resident = 2},
    {TILE(2, 96, 2), .in_turns = 1},
    {TILE(1, 96, 2)},
    {TILE(1, 96, 2), .resident = 2},
    {TILE(1, 160, 2)},
    {TILE(2, 64, 2)},
    {TILE(2, 64, 2), .in_turns = 1},
    {TILE(1, 64, 2), .resident = 2},
    {TILE(1, 64, 1), .resident = 3},
    {TILE(1, 32, 2), .resident = 2},
    {TILE(2, 32, 2), .resident = 2},
    {TILE(1, 16, 2), .resident = 2},
    {TILE(2, 16, 2), .resident = 2},
    {TILE(1, 128, 2), .resident = 2},
    {TILE(1, 48, 2), .resident = 2},
    {TILE(1, 16, 1), .resident = 2},
    {TILE(1, 32, 1), .resident = 2},
    {TILE(1, 48, 1), .resident = 2},
    {TILE(1, 64, 1), .resident = 2},
    {TILE(1, 96, 1), .resident = 2},
    {TILE(1, 192, 3)},
    {TILE(1, 128, 3)},
    {TILE(1, 96, 3)},
    {TILE(1, 64, 3)},
    {TILE(1, 160, 3)},
    {TILE(3, 64, 2), .in_turns = 1},
    {TILE(1, 192, 2), .in_turns = 1},
};
static const bz_hopper_recipe looping_over_floats[] = {
    {TILE(1, 128, 2), .pair = 2},
    {TILE(1, 96, 2), .pair = 2},
    {TILE(1, 64, 2)},
    {TILE(1, 48, 3)},
    {TILE(1, 32, 3)},
    {TILE(1, 16, 3)},
};

static size_t list_recipes(const bz_gemm_shape *shape, bz_hopper_recipe *recipes) {
    static const int widths[] = {16, 32, 48, 64, 96, 128}, splits[] = {1, 2, 3, 4, 6, 8};
    size_t count = 0;
    for (size_t i = 0; i < BZ_COUNT(looping); i++)
        recipes[count++] = looping[i];
    for (size_t i = 0; shape->element == 4 && i < BZ_COUNT(looping_over_floats); i++)
        recipes[count++] = looping_over_floats[i];
    if (shape->merged_columns == 80 || shape->merged_columns == 112) /* which only the narrowest of those divide */
        recipes[count++] = (bz_hopper_recipe){TILE(1, (int32_t)shape->merged_columns, 2)};
    for (size_t w = 0; w < BZ_COUNT(widths); w++)
        for (size_t s = 0; s < BZ_COUNT(splits); s++) {
            if (widths[w] / 8 % splits[s] != 0)
                continue;
            recipes[count++] = (bz_hopper_recipe){TILE(1, widths[w], 1), .split = splits[s], .resident = 2};
            for (int groups = 1; groups <= 2 && widths[w] >= 48 && splits[s] <= 4; groups++)
                recipes[count++] = (bz_hopper_recipe){TILE(1, widths[w], groups), .split = splits[s]};
        }
    for (size_t i = 0; i < count; i++) {
        recipes[i].pair += recipes[i].pair == 0;
        recipes[i].resident += recipes[i].resident == 0;
    }
    return count;
}

int bz_hopper_rank(const bz_gemm_shape *shape, int64_t most_rows, const bz_epilogue *epilogue,
                   const bz_gpu_properties *gpu, bz_hopper_candidate candidates[BZ_HOPPER_MOST_RECIPES]) {
    bz_hopper_recipe recipes[BZ_HOPPER_MOST_RECIPES];
    bz_gemm_shape largest = *shape;
    largest.rows = most_rows;
    size_t listed = list_recipes(shape, recipes), count = 0;
    for (size_t i = 0; i < listed; i++) {
        bz_hopper_candidate *c = &candidates[count];
        c->recipe = recipes[i];
        if (!bz_hopper_tile(&largest, &c->recipe, gpu, &c->tiling) ||
            !bz_hopper_tile(shape, &c->recipe, gpu, &c->tiling) || c->recipe.columns >= 2 * shape->columns + 16)
            continue;
        c->time = bz_hopper_estimate(bz_hopper_costs_of(shape), shape, epilogue, c, gpu->processors) + 1e-3 * (double)i;
        count++;
    }
    qsort(candidates, count, sizeof *candidates, by_time);
    return (int)count;
}
