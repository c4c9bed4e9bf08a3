/* Fitting decode/query.cuh to attention for one query. */
#include "backends/gpu/decode/decode.h"
#include "fusion/stride.h"

#include <string.h>

extern const char bz_text_of_decode_query[], bz_text_of_decode_join[];

enum { THREADS = 256, WIDEST_TEAM = 32, WIDEST_HEAD = 256, KEYS_IN_FLIGHT = 4, MOST_SPLITS = 16, JOINERS = 64 };

typedef struct recipe {
    int32_t splits;
} recipe;

typedef struct sizes {
    int64_t heads; /* of the whole batch */
    int64_t width, tiles;
    int lanes, team;
} sizes;

/* Queries and keys of one element, as when the bias holds finished scores. */
static bool has_scalar_keys(const bz_problem *p) { return bz_dim_is(bz_size(p->inputs[0].value, 3), 1); }

static sizes measure(const bz_problem *p) {
    const bz_graph *g = p->graph;
    sizes s = {bz_dim_bound(g, bz_size(p->anchor, 0)) * bz_dim_bound(g, bz_size(p->anchor, 2)),
               bz_dim_bound(g, bz_size(p->anchor, 3)), .lanes = BZ_PACKET_BYTES, .team = 1};
    for (int i = has_scalar_keys(p) ? 2 : 0; i < 3; i++)
        s.lanes = bz_view_packet(g, &p->inputs[i], s.lanes);
    while (s.team < WIDEST_TEAM && (int64_t)s.team * s.lanes < s.width)
        s.team *= 2;
    s.tiles = bz_ceil_div(bz_dim_bound(g, bz_size(p->inputs[1].value, 1)), (int64_t)THREADS / s.team * KEYS_IN_FLIGHT);
    return s;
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
    /* Joining the splits takes a launch, which costs about as much as two tiles. */
    int64_t splits =
        s.tiles <= 2 ? 1 : bz_min(bz_min(s.tiles, MOST_SPLITS), bz_max(2 * (int64_t)gpu->processors / s.heads, 1));
    for (recipe r = {(int32_t)splits}; r.splits > 0; r.splits /= 4)
        bz_choices_add(choices, &r, sizeof r, "one query, split-KV %d", r.splits);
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
    bz_pipeline_add(pipeline, (bz_stage){"one_query", s.heads, THREADS, r.splits}, bz_text_of_decode_query);
    if (r.splits > 1)
        bz_pipeline_add(pipeline, (bz_stage){"join_splits", bz_ceil_div(s.heads * s.width, JOINERS), JOINERS},
                        bz_text_of_decode_join);
}
