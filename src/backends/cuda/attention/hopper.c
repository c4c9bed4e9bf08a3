/* The recipes and operands of attention/hopper.cuh. */
#include "backends/cuda/attention/flash.h"
#include "backends/cuda/tensor_cores/operands.h"
#include "backends/gpu/codegen/pipeline.h"

#include <assert.h>

enum { PANEL = 64, GROUP_QUERIES = 64, KILOBYTE = 1024 };
/* Of the tiles in a row: fewer do not repay looking for the hidden ones, and the traits of more have no room. */
enum { FEWEST_SKIPPED = 3, MOST_SKIPPED = KILOBYTE - 128 };

static bool accepts(const bz_problem *p, const bz_gpu_properties *gpu) {
    bz_dim queries = bz_size(p->anchor, 1), keys = bz_size(p->inputs[1].value, 1);
    /* Its tensor maps hold the lengths, so a growing cache would need a recording for each. */
    bool accepted = gpu->capability == 90 && bz_flash_bound(p, 0, 1) > GROUP_QUERIES / 2 &&
                    bz_flash_bound(p, 1, 1) > 0 && (!bz_dim_varies(p->graph, keys) || bz_dim_same(queries, keys));
    for (int input = 0; input < 3; input++)
        for (int axis = 0; axis < 3; axis++)
            accepted &= p->inputs[input].strides[axis].factor > 0 || bz_flash_bound(p, input, axis) == 1;
    return accepted;
}

int bz_flash_hopper_shared_bytes(const bz_problem *p, const bz_flash_recipe *r) {
    return KILOBYTE + (16 * r->warps + r->stages * 2 * r->keys) * (int)bz_round_up(bz_flash_bound(p, 0, 3), PANEL) * 2;
}

/* The registers of a processor allow this many warpgroups, each with the scores of this many keys. */
typedef struct occupancy {
    int groups, resident, most_keys;
} occupancy;

static void offer(const bz_problem *p, const bz_gpu_properties *gpu, occupancy o, bz_choices *choices) {
    assert(o.resident > 0 && o.most_keys > 0);
    int64_t keys = bz_flash_bound(p, 1, 1), tiles = bz_ceil_div(keys, o.most_keys);
    bz_flash_recipe r = {4 * o.groups, 1, (int32_t)bz_min(tiles, 3), (int32_t)bz_round_up(bz_ceil_div(keys, tiles), 16),
                         o.resident};
    int room = (gpu->shared_bytes + KILOBYTE) / o.resident - KILOBYTE;
    if (r.stages == 3 && bz_flash_hopper_shared_bytes(p, &r) > room)
        r.stages = 2;
    if (bz_flash_hopper_shared_bytes(p, &r) <= room &&
        (o.groups - 1) * (int64_t)GROUP_QUERIES < bz_flash_bound(p, 0, 1))
        bz_flash_offer(choices, r);
}

/* In warpgroups that an SM runs one after another. The more of them share the keys, the less each loads, and a lone
 * one has nothing to run beside its softmax. */
static double estimate(const bz_problem *p, const bz_gpu_properties *gpu, occupancy o) {
    const double unshared_loads = 0.15, idle_softmax = 0.5;
    bz_tensor q = bz_problem_example(p, &p->inputs[0]);
    int64_t blocks = q.dims[0] * q.dims[2] * bz_ceil_div(q.dims[1], (int64_t)o.groups * GROUP_QUERIES);
    int64_t rounds = bz_max(bz_ceil_div(blocks, gpu->processors), 1);
    bool shares = o.groups > 1 && bz_flash_bound(p, 1, 1) > o.most_keys;
    return (double)(rounds * o.groups) * (1 +
                                          (shares         ? -unshared_loads
                                           : o.groups > 1 ? unshared_loads
                                                          : 0) +
                                          idle_softmax / (double)(bz_min(rounds, o.resident) * o.groups));
}

void bz_flash_hopper_offer(const bz_problem *p, const bz_gpu_properties *gpu, bz_choices *choices) {
    static const occupancy by_panels[][7] = {
        {{2, 2, 128}, {1, 3, 128}, {3, 1, 208}, {1, 4, 80}, {4, 1, 128}, {1, 2, 256}},
        {{3, 1, 128}, {2, 1, 128}, {1, 2, 96}},
        {{2, 1, 112}, {1, 1, 128}},
        {{2, 1, 80}, {2, 1, 64}, {1, 1, 96}},
    };
    enum { GUESSED_AMONG = 3 }; /* the others have won only in tuning */
    if (!accepts(p, gpu))
        return;
    const occupancy *all = by_panels[(bz_flash_bound(p, 0, 3) - 1) / PANEL], *best = all;
    for (const occupancy *o = all + 1; o->groups && o < all + GUESSED_AMONG; o++)
        best = estimate(p, gpu, *o) < estimate(p, gpu, *best) ? o : best;
    offer(p, gpu, *best, choices);
    for (const occupancy *o = all; o->groups; o++)
        offer(p, gpu, *o, choices);
}

static int64_t key_tiles(const bz_problem *p, const bz_flash_recipe *r) {
    return bz_ceil_div(bz_flash_bound(p, 1, 1), r->keys);
}

static bool skips(const bz_problem *p, const bz_flash_recipe *r) {
    return bz_has_key_bias(p->anchor) && key_tiles(p, r) >= FEWEST_SKIPPED && key_tiles(p, r) <= MOST_SKIPPED;
}

bool bz_flash_hopper_surveys(const bz_problem *p, const bz_flash_recipe *r) {
    return r->resident && skips(p, r) && p->inputs[3].strides[2].factor != 0;
}

bz_gpu_grid bz_flash_survey_grid(const bz_launch *l, const bz_flash_recipe *r) {
    const bz_tensor *q = &l->inputs[0], *bias = &l->inputs[3];
    int64_t tiles = bz_ceil_div(q->dims[1], 16 * (int64_t)r->warps) * bz_ceil_div(l->inputs[1].dims[1], r->keys);
    return (bz_gpu_grid){
        {(unsigned)tiles, bias->strides[1] ? (unsigned)q->dims[2] : 1, bias->strides[0] ? (unsigned)q->dims[0] : 1},
        {16 * (unsigned)r->warps}};
}

size_t bz_flash_survey_bytes(const bz_problem *p, const bz_flash_recipe *r) {
    int64_t planes = (p->inputs[3].strides[0].factor ? bz_flash_bound(p, 0, 0) : 1) * bz_flash_bound(p, 0, 2);
    return (size_t)(planes * bz_ceil_div(bz_flash_bound(p, 0, 1), 16 * (int64_t)r->warps) * key_tiles(p, r));
}

void bz_flash_hopper_print(bz_text *out, const bz_problem *p, const bz_flash_recipe *r) {
    bool varies = bz_dim_varies(p->graph, bz_size(p->inputs[1].value, 1));
    int last_keys = varies ? r->keys : (int)bz_round_up((bz_flash_bound(p, 1, 1) - 1) % r->keys + 1, 16);
    bz_print(out, "    enum { LAST_KEYS = %d, SKIPS = %d, SURVEYS = %d, MASK_PACKET = %d };\n", last_keys, skips(p, r),
             bz_flash_hopper_surveys(p, r), skips(p, r) ? bz_view_packet(p->graph, &p->inputs[3], 8) : 1);
    bz_hopper_print_multiply(out, r->keys, p->anchor->type, false);
    if (last_keys != r->keys)
        bz_hopper_print_multiply(out, last_keys, p->anchor->type, false);
}

static bool map_heads(void *to, const bz_tensor *t, int rows, bz_error *err) {
    static const int axes[] = {0, 2, 1};
    bz_tensor heads = *t;
    for (int i = 0; i < 3; i++) {
        heads.dims[i] = t->dims[axes[i]];
        heads.strides[i] = heads.dims[i] == 1 ? PANEL : t->strides[axes[i]];
    }
    return bz_hopper_map_tiles(to, &heads, rows, PANEL, err);
}

bool bz_flash_hopper_map(const bz_launch *l, const bz_flash_recipe *r, bz_flash_maps *maps, bz_error *err) {
    return map_heads(maps->of[0], &l->inputs[0], 16 * r->warps, err) &&
           map_heads(maps->of[1], &l->inputs[1], r->keys, err) && map_heads(maps->of[2], &l->inputs[2], r->keys, err) &&
           map_heads(maps->of[3], &l->outputs[0], 16, err);
}
