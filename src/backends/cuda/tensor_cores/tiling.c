/* The Hopper kernel's recipes: what each needs, and which is likely to be fastest. */
#include "backends/cuda/tensor_cores/hopper.h"

#include <math.h>
#include <stdlib.h>

/* Shared memory: a processor has a kilobyte more than a block can ask for, and takes one for each block. */
enum { KILOBYTE = 1024, MOST_RECIPES = 160 };

int bz_hopper_depth(const bz_hopper_shape *shape) {
    return shape->channels <= 16 ? 16 : shape->channels <= 32 ? 32 : 64;
}

bool bz_hopper_tile(const bz_hopper_shape *shape, const bz_hopper_recipe *r, const bz_gpu_properties *gpu,
                    bz_hopper_tiling *t) {
    int warps = 4 * r->groups;
    t->rows = 64 * r->blocks * (r->in_turns ? 1 : r->groups);
    t->depth = bz_hopper_depth(shape);
    t->panel = r->columns % 64 == 0 ? 64 : r->columns % 32 == 0 ? 32 : 16;
    t->threads = 32 * (warps + 1);
    t->cluster = r->split ? r->split : r->pair;
    t->steps = shape->taps * bz_ceil_div(shape->channels, t->depth);
    t->column_tiles = bz_ceil_div(shape->columns, r->columns);
    t->tiles = bz_ceil_div(shape->rows, (int64_t)t->rows * r->pair) * t->column_tiles;
    t->blocks = t->cluster * (r->split ? t->tiles : bz_min(t->tiles, gpu->processors * r->resident / r->pair));

    int stage = (int)bz_round_up((int64_t)(t->rows + r->columns) * t->depth * 2, KILOBYTE),
        fixed = BZ_HOPPER_HEAD_BYTES;
    if (r->split > 1)
        fixed += t->rows * r->columns * 4;
    if (!r->split)
        fixed += (int)bz_round_up((int64_t)warps * r->columns * 2, KILOBYTE) + warps * r->blocks * 16 * r->columns * 2;
    int room = (gpu->shared_bytes + KILOBYTE) / r->resident - KILOBYTE - fixed;
    int64_t needed = bz_ceil_div(t->tiles * t->cluster, t->blocks) * bz_ceil_div(t->steps, bz_max(r->split, 1));
    t->stages = (int)bz_min(bz_min(room / stage, BZ_HOPPER_MOST_STAGES), needed);
    t->shared_bytes = fixed + t->stages * stage;
    return t->stages >= bz_min(3, needed) && t->steps >= r->split && t->tiles < INT32_MAX / 16 &&
           (!shape->is_grouped || r->columns == BZ_HOPPER_GROUP_WIDTH);
}

/* The time of things that overlap, but not perfectly. */
static double overlapped(double a, double b) { return sqrt(hypot(a * a, b * b)); }

/* In nanoseconds. The constants are fitted to timings of `braze tune` and of whole models on an H200. */
static double estimate(const bz_hopper_shape *shape, const bz_epilogue *epilogue, const bz_hopper_recipe *r,
                       const bz_hopper_tiling *t, int processors) {
    double split = fmax(r->split, 1), steps = ceil((double)t->steps / split), work = (double)(t->tiles * t->cluster);
    /* A cluster lies within one part of the chip, so large ones leave some processors over. */
    processors -= t->cluster > 2 ? (int)bz_min(4 * (t->cluster - 1), processors / 2) : 0;
    double rounds = ceil(work / processors), resident = fmin(r->resident, ceil((double)t->blocks / processors));
    double weight_rows = (double)r->columns / r->pair;

    double multiplying = t->rows / 64.0 * t->depth / 16 * fmax(0.322 * r->columns, 10.3 + 0.161 * r->columns);
    double loading = (t->rows * (shape->spatial ? 0.0165 : 0.0087) + weight_rows * 0.0013) * fmax(t->depth, 32);
    double waiting = t->stages < steps * rounds / resident ? 328.0 / t->stages : 0;
    double summing =
        steps * (overlapped(overlapped(multiplying, loading), overlapped(72, waiting) / resident) + (r->pair - 1) * 40);

    double narrowness = r->split ? 0 : 64.0 / t->panel - 1;
    double per_element = 0.034 + narrowness * 0.005 + (epilogue->residual ? 0.009 : 0) +
                         (epilogue->activation >= BZ_ACTIVATION_SIGMOID ? 0.017 : 0);
    double finishing = 31 + t->rows * r->columns / split * per_element * (r->in_turns || r->groups == 1 ? 0.9 : 1);
    double later_round =
        r->in_turns || resident > 1 ? overlapped(summing, finishing / fmax(resident, 2)) : summing + finishing;

    double memory_bytes =
        2.0 * (double)shape->rows * (double)(shape->x_dims[0] + shape->columns * (epilogue->residual ? 2 : 1));
    double cache_bytes = 2 * work * steps * (t->rows + weight_rows) * t->depth;
    double time = overlapped(summing + finishing + (rounds - 1) * later_round,
                             overlapped(memory_bytes / 3700, cache_bytes / 11000));
    if (!r->split)
        return time + 2060 + (r->pair > 1 ? 680 : 0);
    /* The fit has few cases of single tiles that outnumber the room for them, and those were slow. */
    double crowding = 2000 * floor((work - 1) / processors / r->resident);
    return time + 1750 + 2 * r->columns / split + crowding +
           (r->split > 1 ? rounds * (13.6 * r->columns * r->groups + 30 * split) : 0);
}

typedef struct candidate {
    bz_hopper_recipe recipe;
    bz_hopper_tiling tiling;
    double time;
} candidate;

static int by_time(const void *left, const void *right) {
    double a = ((const candidate *)left)->time, b = ((const candidate *)right)->time;
    return (a > b) - (a < b);
}

static size_t list_recipes(bz_hopper_recipe *recipes) {
    static const bz_hopper_recipe looping[] = {
        {1, 256, 2, 0, 1, 0, 1}, {1, 256, 2, 0, 2, 0, 1}, {1, 192, 2, 0, 1, 0, 1}, {1, 192, 2, 0, 2, 0, 1},
        {2, 128, 2, 0, 1, 0, 1}, {2, 128, 2, 0, 2, 0, 1}, {2, 128, 2, 1, 1, 0, 1}, {2, 128, 2, 1, 2, 0, 1},
        {1, 128, 2, 0, 1, 0, 1}, {1, 256, 2, 1, 1, 0, 1}, {1, 128, 2, 1, 1, 0, 1}, {1, 128, 1, 0, 1, 0, 2},
        {2, 96, 2, 1, 1, 0, 1},  {1, 96, 2, 0, 1, 0, 1},  {1, 96, 2, 0, 1, 0, 2},  {1, 160, 2, 0, 1, 0, 1},
        {2, 64, 2, 0, 1, 0, 1},  {2, 64, 2, 1, 1, 0, 1},  {1, 64, 2, 0, 1, 0, 2},  {1, 64, 1, 0, 1, 0, 3},
        {1, 32, 2, 0, 1, 0, 2},  {2, 32, 2, 0, 1, 0, 2},  {1, 16, 2, 0, 1, 0, 2},  {2, 16, 2, 0, 1, 0, 2},
        {1, 128, 2, 0, 1, 0, 2}, {1, 48, 2, 0, 1, 0, 2},  {1, 16, 1, 0, 1, 0, 2},  {1, 32, 1, 0, 1, 0, 2},
        {1, 48, 1, 0, 1, 0, 2},  {1, 64, 1, 0, 1, 0, 2},  {1, 96, 1, 0, 1, 0, 2},  {1, 192, 3, 0, 1, 0, 1},
        {1, 128, 3, 0, 1, 0, 1}, {1, 96, 3, 0, 1, 0, 1},  {1, 64, 3, 0, 1, 0, 1},  {1, 160, 3, 0, 1, 0, 1},
        {3, 64, 2, 1, 1, 0, 1},  {1, 192, 2, 1, 1, 0, 1},
    };
    static const int widths[] = {16, 32, 48, 64, 96, 128}, splits[] = {1, 2, 3, 4, 6, 8};
    size_t count = 0;
    for (; count < BZ_COUNT(looping); count++)
        recipes[count] = looping[count];
    for (size_t w = 0; w < BZ_COUNT(widths); w++)
        for (size_t s = 0; s < BZ_COUNT(splits); s++) {
            if (widths[w] / 8 % splits[s] != 0)
                continue;
            recipes[count++] = (bz_hopper_recipe){1, widths[w], 1, 0, 1, splits[s], 2};
            for (int groups = 1; groups <= 2 && widths[w] >= 48 && splits[s] <= 4; groups++)
                recipes[count++] = (bz_hopper_recipe){1, widths[w], groups, 0, 1, splits[s], 1};
        }
    return count;
}

void bz_hopper_rank(const bz_hopper_shape *shape, int64_t most_rows, const bz_epilogue *epilogue,
                    const bz_gpu_properties *gpu, bz_choices *choices) {
    bz_hopper_recipe recipes[MOST_RECIPES];
    candidate candidates[MOST_RECIPES];
    bz_hopper_shape largest = *shape;
    largest.rows = most_rows;
    size_t listed = list_recipes(recipes), count = 0;
    for (size_t i = 0; i < listed; i++) {
        candidate *c = &candidates[count];
        c->recipe = recipes[i];
        if (!bz_hopper_tile(&largest, &c->recipe, gpu, &c->tiling) ||
            !bz_hopper_tile(shape, &c->recipe, gpu, &c->tiling) ||
            (!shape->is_grouped && c->recipe.columns >= 2 * shape->columns + 16))
            continue;
        c->time = estimate(shape, epilogue, &c->recipe, &c->tiling, gpu->processors) + 1e-3 * (double)i;
        count++;
    }
    qsort(candidates, count, sizeof *candidates, by_time);
    for (const candidate *c = candidates; c < candidates + count; c++) {
        const bz_hopper_recipe *r = &c->recipe;
        if (r->split)
            bz_choices_add(choices, r, sizeof *r, "tile %dx%d, split %d, %d resident", c->tiling.rows, r->columns,
                           r->split, r->resident);
        else
            bz_choices_add(choices, r, sizeof *r, "tile %dx%d, %d warpgroups%s%s, %d resident", c->tiling.rows,
                           r->columns, r->groups, r->in_turns ? " in turns" : "", r->pair > 1 ? ", paired" : "",
                           r->resident);
    }
}
