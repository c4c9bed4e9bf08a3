/* The Hopper kernel's recipes: what each needs, and which is likely to be fastest. */
#include "backends/cuda/tensor_cores/costs.h"

#include <stdlib.h>

/* Shared memory: an SM has a kilobyte more than a block can ask for, and takes one for each block. */
enum { KILOBYTE = 1024 };

/* An SM has four schedulers, each with 512 registers for each lane. A float32 consumer holds its sums twice, and both
 * parts of a step's x. */
enum { SCHEDULERS = 4, SCHEDULER_REGISTERS = 512, FLOAT_REGISTERS_BESIDE_SUMS = 64, BYTE_REGISTERS_BESIDE_SUMS = 40 };
/* Keeping the weights is worth giving up the stages beyond these, and leaving this share of the SMs idle. */
enum { AMPLE_STAGES = 4, IDLE_PERCENT = 4 };

static int64_t registers_of(const bz_hopper_recipe *r) {
    return SCHEDULER_REGISTERS / bz_ceil_div((4 * (int64_t)r->groups + 1) * r->resident, SCHEDULERS) / 8 * 8;
}

/* A residual of codes waits in registers too. */
static bool bytes_have_registers(const bz_gemm_shape *shape, const bz_hopper_recipe *r) {
    int sums = r->blocks * r->columns / 2;
    return sums + (shape->residual_element == 1 ? sums / 4 : 0) + BYTE_REGISTERS_BESIDE_SUMS <= registers_of(r);
}

/* False if a float32 consumer would have too few. */
static bool share_registers(const bz_hopper_recipe *r, bz_hopper_tiling *t) {
    t->takes_registers = r->columns + FLOAT_REGISTERS_BESIDE_SUMS > registers_of(r);
    return r->blocks == 1 && !r->in_turns &&
           (!t->takes_registers || (r->groups == 2 && r->resident == 1 && r->columns <= 128));
}

/* The columns that are stored together, or 0 if there is no such number. */
static int panel_of(const bz_gemm_shape *shape, const bz_hopper_recipe *r) {
    int own = shape->element == 1 ? r->columns / (int)bz_max(r->split, 1) : r->columns;
    int panel = shape->element == 1 && shape->result_element > 1 ? 16 : 64;
    while (panel >= 16 && (own % panel || (shape->element == 1 && shape->columns % (panel / 4))))
        panel /= 2;
    return panel >= 16 ? panel : 0;
}

/* What one step is, and how many tiles there are. */
static bool cut(const bz_gemm_shape *shape, const bz_hopper_recipe *r, bz_hopper_tiling *t) {
    bz_hopper_patch *patch = &t->patch;
    if (r->across && !bz_hopper_fit_patch(shape, r->across, t->rows / 64 / r->across, r->step_bytes, patch))
        return false;
    t->depth = r->across ? patch->depth : bz_gemm_depth(shape);
    t->tile_steps = r->across ? patch->steps : shape->taps * bz_ceil_div(shape->channels, t->depth);
    t->x_bytes = r->across ? patch->pitch * patch->height : t->rows * t->depth * shape->element;
    t->weight_bytes =
        (r->across ? patch->taps_across * patch->taps_down : shape->parts) * r->columns * t->depth * shape->element;
    t->column_tiles = bz_ceil_div(shape->columns, r->columns);
    t->tiles = (r->across ? patch->count : bz_ceil_div(shape->rows, (int64_t)t->rows * r->pair)) * t->column_tiles;
    return t->tile_steps >= r->split && t->tiles < INT32_MAX / 16 &&
           (shape->merged_columns == shape->columns || shape->merged_columns % r->columns == 0);
}

/* Shared memory has the barriers, the epilogue's room, the weights, and the stages of x. */
static bool lay_out(const bz_gemm_shape *shape, const bz_hopper_recipe *r, const bz_gpu_properties *gpu,
                    bz_hopper_tiling *t) {
    /* Within a tile, a stage is given back only once the next is in use. */
    int warps = 4 * r->groups, fewest_stages = r->across && t->tile_steps == 1 ? 2 : 3;
    t->ring_offset = BZ_HOPPER_HEAD_BYTES;
    if (r->split > 1)
        t->ring_offset += t->rows * r->columns * 4;
    if (!r->split && shape->element == 2)
        t->ring_offset +=
            (int)bz_round_up((int64_t)warps * r->columns * 2, KILOBYTE) + warps * r->blocks * 16 * r->columns * 2;
    int64_t x_slot = bz_round_up(t->x_bytes, KILOBYTE), weight_slot = bz_round_up(t->weight_bytes, KILOBYTE);
    int64_t room = (gpu->shared_bytes + KILOBYTE) / r->resident - KILOBYTE - t->ring_offset;
    int64_t streamed_stages = room / bz_max(x_slot + weight_slot, 1),
            kept_stages = (room - t->tile_steps * weight_slot) / bz_max(x_slot, 1);
    int64_t even_blocks = t->blocks / bz_max(t->column_tiles, 1) * t->column_tiles;
    t->keeps_weights =
        !r->split && r->pair == 1 && t->tiles > t->blocks && even_blocks > 0 &&
        kept_stages >= bz_max(bz_min(streamed_stages, AMPLE_STAGES), fewest_stages) &&
        100 * bz_ceil_div(t->tiles, even_blocks) <= (100 + IDLE_PERCENT) * bz_ceil_div(t->tiles, t->blocks);
    t->blocks = t->keeps_weights ? even_blocks : t->blocks;
    int64_t needed =
        bz_ceil_div(t->tiles * t->cluster, bz_max(t->blocks, 1)) * bz_ceil_div(t->tile_steps, bz_max(r->split, 1));
    t->stages = (int)bz_min(bz_min(t->keeps_weights ? kept_stages : streamed_stages, BZ_HOPPER_MOST_STAGES), needed);
    t->x_offset = t->ring_offset + (int)((t->keeps_weights ? t->tile_steps : t->stages) * weight_slot);
    t->shared_bytes = t->x_offset + (int)(t->stages * x_slot);
    return t->stages >= bz_min(fewest_stages, needed);
}

bool bz_hopper_tile(const bz_gemm_shape *shape, const bz_hopper_recipe *r, const bz_gpu_properties *gpu,
                    bz_hopper_tiling *t) {
    *t = (bz_hopper_tiling){.rows = 64 * r->blocks * (r->in_turns ? 1 : r->groups),
                            .panel = panel_of(shape, r),
                            .cluster = r->split ? r->split : r->pair};
    if (!t->panel || (shape->element == 4 && !share_registers(r, t)) ||
        (shape->element == 1 && !bytes_have_registers(shape, r)) || !cut(shape, r, t))
        return false;
    t->threads = 32 * (4 * r->groups + (t->takes_registers ? 4 : 1));
    t->blocks = t->cluster * (r->split ? t->tiles : bz_min(t->tiles, gpu->processors * r->resident / r->pair));
    return lay_out(shape, r, gpu, t);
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

/* Each is tried with the width that suits the shape, and with steps of two sizes. */
static const bz_hopper_recipe over_patches[] = {
    {TILE(1, 0, 2), .in_turns = 1, .across = 1},
    {TILE(2, 0, 2), .in_turns = 1, .across = 1},
    {TILE(2, 0, 2), .in_turns = 1, .across = 2},
    {TILE(4, 0, 2), .in_turns = 1, .across = 2},
    {TILE(2, 0, 2), .across = 2},
    {TILE(2, 0, 2), .across = 1},
    {TILE(1, 0, 2), .across = 1, .resident = 2},
};

static size_t list_patch_recipes(const bz_gemm_shape *shape, bz_hopper_recipe *recipes) {
    enum { WIDEST = 128, MOST_COLUMNS = 256, MOST_SUMS = 256 };
    int64_t widest = bz_round_up(bz_ceil_div(shape->merged_columns, bz_ceil_div(shape->merged_columns, WIDEST)), 16);
    size_t count = 0;
    for (int64_t columns = widest; shape->merged_columns <= MOST_COLUMNS && columns; columns = columns > 64 ? 64 : 0)
        for (size_t i = 0; i < 2 * BZ_COUNT(over_patches); i++) {
            bz_hopper_recipe r = over_patches[i / 2];
            r.columns = (int32_t)columns;
            r.step_bytes = i % 2 ? 64 : 128;
            bool is_new = r.step_bytes == 128 || shape->channels / shape->merged_taps * shape->element > r.step_bytes;
            if (is_new && r.blocks * r.columns * bz_max(r.resident, 1) <= MOST_SUMS)
                recipes[count++] = r;
        }
    return count;
}

static size_t list_recipes(const bz_gemm_shape *shape, bz_hopper_recipe *recipes) {
    static const int widths[] = {16, 32, 48, 64, 96, 128}, splits[] = {1, 2, 3, 4, 6, 8};
    size_t count = list_patch_recipes(shape, recipes);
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
