/* Fitting decode/query.cuh to attention for one query. */
#include "backends/gpu/decode/decode.h"
#include "fusion/stride.h"

#include <string.h>

extern const char bz_text_of_decode_query[];

enum { NARROWEST_TEAM = 4, WIDEST_TEAM = 32, WIDEST_HEAD = 256, KEYS_IN_FLIGHT = 4, MOST_SPLITS = 32 };
enum { FEW_THREADS = 128, MANY_THREADS = 256, THREADS_PER_SM = 512 };
/* A thread keeps its sums in registers, and a block's meet in 32 KiB of shared memory. */
enum { MOST_HEADS = 8, MOST_SUMS = 8192 };
enum { UNSPLIT_TILES = 2 }; /* joining the splits costs about as much as these */

typedef struct recipe {
    int32_t threads, heads, splits; /* the first two of a block */
} recipe;

typedef struct sizes {
    int64_t heads; /* of the whole batch */
    int64_t heads_per_group, width;
    int lanes, team;
} sizes;

/* Queries and keys of one element, as when the bias holds finished scores. */
static bool has_scalar_keys(const bz_problem *p) { return bz_dim_is(bz_size(p->inputs[0].value, 3), 1); }

static sizes measure(const bz_problem *p) {
    const bz_graph *g = p->graph;
    sizes s = {bz_dim_bound(g, bz_size(p->anchor, 0)) * bz_dim_bound(g, bz_size(p->anchor, 2)),
               bz_dim_bound(g, bz_size(p->anchor, 2)) / bz_dim_bound(g, bz_size(p->inputs[1].value, 2)),
               bz_dim_bound(g, bz_size(p->anchor, 3)), .lanes = BZ_PACKET_BYTES, .team = NARROWEST_TEAM};
    for (int i = has_scalar_keys(p) ? 2 : 0; i < 3; i++)
        s.lanes = bz_view_packet(g, &p->inputs[i], s.lanes);
    while (s.team < WIDEST_TEAM && (int64_t)s.team * s.lanes < s.width)
        s.team *= 2;
    return s;
}

/* The most heads of a group that a block has room for, up to `most`. */
static int32_t heads_for(const sizes *s, int threads, int most) {
    int64_t sums = bz_round_up(s->width, (int64_t)s->team * s->lanes) / s->team * threads;
    int32_t heads = most;
    while (heads > 1 && (s->heads_per_group % heads || heads * sums > MOST_SUMS))
        heads--;
    return heads;
}

static void offer(const bz_gpu_properties *gpu, const bz_problem *p, const sizes *s, int threads, int most_heads,
                  bz_choices *choices) {
    recipe r = {threads, heads_for(s, threads, most_heads)};
    int64_t blocks = bz_max(s->heads / r.heads, 1), keys = bz_dim_bound(p->graph, bz_size(p->inputs[1].value, 1));
    int64_t tiles = bz_ceil_div(keys, (int64_t)threads / s->team * KEYS_IN_FLIGHT);
    int64_t filling = bz_max((int64_t)gpu->processors * THREADS_PER_SM / threads / blocks, 1);
    bool is_split = tiles > UNSPLIT_TILES && blocks <= BZ_ARRIVAL_COUNTERS;
    r.splits = is_split ? (int32_t)bz_min(bz_min(tiles, MOST_SPLITS), filling) : 1;
    for (int i = 0; i < 2 && r.splits > 0; i++, r.splits /= 2)
        bz_choices_add(choices, &r, sizeof r, "one query, %d heads on %d threads, split-KV %d", r.heads, r.threads,
                       r.splits);
}

bool bz_propose_one_query(const bz_gpu_properties *gpu, const bz_problem *p, bz_choices *choices, bz_error *err) {
    if (!bz_dim_is(bz_size(p->anchor, 1), 1))
        return bz_decline(err, "there is more than one query");
    sizes s = measure(p);
    if (s.width > WIDEST_HEAD || !bz_dim_is(bz_size(p->anchor, 3), s.width) ||
        !(has_scalar_keys(p) || bz_dim_is(bz_size(p->inputs[0].value, 3), s.width)))
        return bz_decline(err, "it needs keys and values of one size, up to %d", WIDEST_HEAD);
    for (int i = has_scalar_keys(p) ? 2 : 0; i < 3; i++)
        if (!bz_stride_is(&p->inputs[i].strides[3], 1))
            return bz_decline(err, "its heads are not contiguous");
    /* Small blocks serve more heads, and more of them are resident at once. Large ones get through a row sooner. */
    int32_t heads = heads_for(&s, FEW_THREADS, MOST_HEADS);
    bool is_small = s.heads / heads >= gpu->processors || heads_for(&s, MANY_THREADS, MOST_HEADS) < heads;
    offer(gpu, p, &s, is_small ? FEW_THREADS : MANY_THREADS, MOST_HEADS, choices);
    offer(gpu, p, &s, is_small ? MANY_THREADS : FEW_THREADS, MOST_HEADS, choices);
    offer(gpu, p, &s, MANY_THREADS, (heads + 1) / 2, choices);
    return true;
}

void bz_add_one_query(bz_pipeline *pipeline, const bz_choice *choice) {
    const bz_problem *p = pipeline->problem;
    bz_value node = p->anchor;
    recipe r;
    memcpy(&r, choice->recipe, sizeof r);
    sizes s = measure(p);
    bz_define_packet(pipeline, node->type, s.lanes);
    bz_define_dim(pipeline, "SIZE_B", bz_size(node, 0));
    bz_define_dim(pipeline, "SIZE_H", bz_size(node, 2));
    bz_define_dim(pipeline, "SIZE_T", bz_size(node->inputs[1], 1));
    bz_define_dim(pipeline, "SIZE_G", bz_size(node->inputs[1], 2));
    for (int k = 0; k < node->input_count; k++) {
        bz_define(pipeline, bz_say("AT%d(i0, i1, i2, i3)", k).text, "(in%d + (bz_offset)(0", k);
        for (int d = 0; d < 4; d++)
            bz_print(&pipeline->macros, " + (i%d) * %s", d, bz_say_stride(p->graph, &p->inputs[k].strides[d]).text);
        bz_print(&pipeline->macros, "))");
    }
    bz_define(pipeline, "WIDTH", "%d", (int)s.width);
    bz_define(pipeline, "SCALAR_KEYS", "%d", has_scalar_keys(p));
    bz_define(pipeline, "HAS_ENDS", "%d", bz_has_key_ends(node));
    bz_define(pipeline, "HAS_BIAS", "%d", bz_has_key_bias(node));
    bz_define(pipeline, "KEY_BIAS(b, h, t)", "%s", bz_has_key_bias(node) ? "DECODE(*AT3(b, h, 0, t))" : "0.0f");
    bz_define(pipeline, "HEADS", "%d", r.heads);
    bz_define(pipeline, "UNSPLIT_TILES", "%d", UNSPLIT_TILES);
    bz_define(pipeline, "TEAM", "%d", s.team);
    bz_define(pipeline, "KEYS", "%d", KEYS_IN_FLIGHT);
    bz_define(pipeline, "SPLITS", "%d", r.splits);
    bz_define(pipeline, "SCALE", "%s", bz_say_constant(node->type, (bz_scalar){.real = node->as.attention.scale}).text);
    /* With no keys at all, the result is an empty sum. */
    bz_define(pipeline, "RESULT(sum, total)",
              "ENCODE(SIZE_T == 0 || (total == 0 ? %d : %d && total != total) ? 0 : sum / total)",
              node->as.attention.guarded, node->as.attention.zeroes_nan);
    bz_define(pipeline, "HIDING_BIAS", "%.1ff", bz_hiding_bias(node->type));
    bz_define(pipeline, "SHIFT(largest)", "(largest == -BZ_INFINITY ? 0 : largest)");
    /* A split's sums, and then its largest score and its total weight. */
    bz_define(pipeline, "PART(head, split)", "((bz_f32 *)workspace + ((head) * SPLITS + (split)) * (WIDTH + 2))");
    pipeline->workspace = r.splits > 1 ? (size_t)(s.heads * r.splits * (s.width + 2)) * sizeof(float) : 0;
    pipeline->largest_index += (double)pipeline->workspace;
    pipeline->counts_arrivals = r.splits > 1;
    bz_pipeline_add(pipeline, (bz_stage){"one_query", s.heads / r.heads, r.threads, r.splits}, bz_text_of_decode_query);
}
