#include "backends/cuda/tensor_cores/costs.h"

#include <math.h>

/* From an H200. These were then corrected by timings of whole models, where weights do not wait in the cache. */
static const bz_hopper_costs of_halves = {
    .wide_wgmma = 0.322,
    .narrow_wgmma = 0.161,
    .narrow_wgmma_base = 10.3,
    .im2col_load = 0.0165,
    .tiled_load = 0.0087,
    .patch_load = 0.0165,
    .weight_load = 0.0013,
    .load_latency = 328,
    .step_latency = 72,
    .paired_step = 40,
    .epilogue_base = 31,
    .store = 0.034,
    .narrow_store = 0.005,
    .residual = 0.009,
    .transcendental = 0.017,
    .memory_rate = 3700,
    .cache_rate = 11000,
    .looping_start = 2060,
    .paired_start = 680,
    .single_start = 1750,
    .single_column = 2,
    .crowding = 2000,
    .exchange_column = 13.6,
    .exchange_block = 30,
};

/* From an H100. */
static const bz_hopper_costs of_floats = {
    .wide_wgmma = 0.295,
    .narrow_wgmma = 0.2285,
    .narrow_wgmma_base = 5.337,
    .im2col_load = 0.02715,
    .tiled_load = 0.0236,
    .weight_load = 0.003185,
    .load_latency = 100,
    .step_latency = 128,
    .column_latency = 0.1978,
    .serial_share = 1,
    .paired_step = 11.59,
    .epilogue_base = 83.49,
    .store = 0.06,
    .narrow_store = 0.004449,
    .residual = 0.07274,
    .transcendental = 0.05,
    .memory_rate = 2375,
    .cache_rate = 8734,
    .looping_start = 1884,
    .paired_start = 714.6,
    .single_start = 1896,
    .single_column = 0.07408,
    .crowding = 793.8,
    .exchange_column = 12.08,
    .exchange_block = 48.33,
};

static const bz_hopper_costs of_bytes = {
    .wide_wgmma = 0.322,
    .narrow_wgmma = 0.161,
    .narrow_wgmma_base = 10.3,
    .im2col_load = 0.0165,
    .tiled_load = 0.0087,
    .patch_load = 0.0165,
    .weight_load = 0.0013,
    .load_latency = 328,
    .step_latency = 72,
    .paired_step = 40,
    .epilogue_base = 31,
    .store = 0.06,
    .narrow_store = 0.005,
    .residual = 0.05,
    .transcendental = 0.017,
    .memory_rate = 3700,
    .cache_rate = 11000,
    .looping_start = 2060,
    .paired_start = 680,
    .single_start = 1750,
    .single_column = 2,
    .crowding = 2000,
    .exchange_column = 13.6,
    .exchange_block = 30,
};

const bz_hopper_costs *bz_hopper_costs_of(const bz_gemm_shape *shape) {
    return shape->element == 4 ? &of_floats : shape->element == 2 ? &of_halves : &of_bytes;
}

/* The time of things that overlap, but not perfectly. */
static double overlapped(double a, double b) { return sqrt(hypot(a * a, b * b)); }

double bz_hopper_estimate(const bz_hopper_costs *c, const bz_gemm_shape *shape, const bz_epilogue *epilogue,
                          const bz_hopper_candidate *candidate, int processors) {
    const bz_hopper_recipe *r = &candidate->recipe;
    const bz_hopper_tiling *t = &candidate->tiling;
    double split = fmax(r->split, 1), steps = ceil((double)t->tile_steps / split),
           work = (double)(t->tiles * t->cluster);
    /* A cluster lies within one part of the chip, so large ones leave some SMs over. */
    processors -= t->cluster > 2 ? (int)bz_min(4 * (t->cluster - 1), processors / 2) : 0;
    double rounds = ceil(work / processors), resident = fmin(r->resident, ceil((double)t->blocks / processors));
    double taps = r->across ? t->patch.taps_across * t->patch.taps_down : 1, row_bytes = t->depth * shape->element;
    double weight_bytes =
        t->keeps_weights ? t->weight_bytes / fmax(rounds / resident, 1) : (double)t->weight_bytes / r->pair;

    double instructions = (2 * shape->parts - 1) * taps * (t->rows / 64.0) * (row_bytes / 32);
    double multiplying =
        instructions * fmax(c->wide_wgmma * r->columns, c->narrow_wgmma_base + c->narrow_wgmma * r->columns);
    double x_load = r->across ? c->patch_load : shape->spatial ? c->im2col_load : c->tiled_load;
    double loading =
        (t->x_bytes * x_load + weight_bytes * c->weight_load) / 2 * (r->across ? 1 : fmax(64 / row_bytes, 1));
    double waiting = t->stages < steps * rounds / resident ? c->load_latency / t->stages : 0;
    double latency = c->step_latency + c->column_latency * r->columns + c->serial_share * multiplying / r->groups;
    double summing = steps * (overlapped(overlapped(multiplying, loading), overlapped(latency, waiting) / resident) +
                              (r->pair - 1) * c->paired_step);

    double narrowness = r->split ? 0 : 64.0 / t->panel - 1;
    double per_element = c->store + narrowness * c->narrow_store + (epilogue->residual ? c->residual : 0) +
                         (epilogue->activation >= BZ_ACTIVATION_SIGMOID ? c->transcendental : 0);
    double finishing =
        c->epilogue_base + t->rows * r->columns / split * per_element * (r->in_turns || r->groups == 1 ? 0.9 : 1);
    double later_round =
        r->in_turns || resident > 1 ? overlapped(summing, finishing / fmax(resident, 2)) : summing + finishing;

    int64_t traffic = shape->element * shape->x_dims[0] / shape->merged_taps +
                      shape->columns * (shape->result_element + shape->residual_element);
    double memory_bytes = (double)shape->rows * (double)traffic;
    double cache_bytes = work * steps * (t->x_bytes + weight_bytes);
    double time = overlapped(summing + finishing + (rounds - 1) * later_round,
                             overlapped(memory_bytes / c->memory_rate, cache_bytes / c->cache_rate));
    if (!r->split)
        return time + c->looping_start + (r->pair > 1 ? c->paired_start : 0);
    double crowding = c->crowding * floor((work - 1) / processors / r->resident);
    return time + c->single_start + c->single_column * r->columns / split + crowding +
           (r->split > 1 ? rounds * (c->exchange_column * r->columns * r->groups + c->exchange_block * split) : 0);
}
