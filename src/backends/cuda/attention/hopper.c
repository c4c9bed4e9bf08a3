/* The recipes and operands of attention/hopper.cuh. */
#include "backends/cuda/attention/flash.h"
#include "backends/cuda/tensor_cores/operands.h"

enum { PANEL = 64, GROUP_QUERIES = 64, KILOBYTE = 1024 };

static bool accepts(const bz_problem *p, const bz_gpu_properties *gpu) {
    bz_dim queries = bz_size(p->anchor, 1), keys = bz_size(p->inputs[1].value, 1);
    /* Its tensor maps hold the lengths, so a growing cache would need a recording for each. */
    bool accepted = gpu->capability == 90 && bz_flash_bound(p, 0, 3) <= 2 * (int64_t)PANEL &&
                    bz_flash_bound(p, 0, 1) > GROUP_QUERIES / 2 && bz_flash_bound(p, 1, 1) > 0 &&
                    (!bz_dim_varies(p->graph, keys) || bz_dim_same(queries, keys));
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

void bz_flash_hopper_offer(const bz_problem *p, const bz_gpu_properties *gpu, bz_choices *choices) {
    static const occupancy narrow[] = {{2, 2, 128}, {1, 3, 128}, {1, 4, 80}, {3, 1, 208},
                                       {4, 1, 128}, {1, 2, 256}, {0}};
    static const occupancy wide[] = {{3, 1, 128}, {2, 1, 128}, {1, 2, 96}, {0}};
    if (!accepts(p, gpu))
        return;
    const occupancy *all = bz_flash_bound(p, 0, 3) <= PANEL ? narrow : wide;
    bz_tensor q = bz_problem_example(p, &p->inputs[0]);
    int64_t own_groups = bz_ceil_div(q.dims[1], GROUP_QUERIES), groups = q.dims[0] * q.dims[2] * own_groups;
    /* Sharing keys pays where there are many, unless it leaves processors or many warpgroups idle. */
    for (const occupancy *o = all; o->groups; o++) {
        bool is_busy =
            groups >= (int64_t)o->groups * gpu->processors && 5 * bz_round_up(own_groups, o->groups) <= 6 * own_groups;
        if (o->groups == 1 || (is_busy && bz_flash_bound(p, 1, 1) > o->most_keys))
            offer(p, gpu, *o, choices);
    }
    for (const occupancy *o = all; o->groups; o++)
        offer(p, gpu, *o, choices);
}

void bz_flash_hopper_print(bz_text *out, const bz_problem *p, const bz_flash_recipe *r) {
    bool varies = bz_dim_varies(p->graph, bz_size(p->inputs[1].value, 1));
    int last_keys = varies ? r->keys : (int)bz_round_up((bz_flash_bound(p, 1, 1) - 1) % r->keys + 1, 16);
    bz_print(out, "    enum { LAST_KEYS = %d };\n", last_keys);
    bz_hopper_print_multiply(out, r->keys, p->anchor->type);
    if (last_keys != r->keys)
        bz_hopper_print_multiply(out, last_keys, p->anchor->type);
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
