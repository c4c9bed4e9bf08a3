/* Mixtures of experts: MoE, and QMoE with quantised weights. A router picks k small networks for each token.
 *
 * While the tokens make no more choices than there are experts, each choice gathers its expert's weights, and no others
 * are read. More tokens would read some weights twice, so they all go through every expert, in products by constant
 * weights. */
#include "lower/ops/common/activation.h"
#include "lower/ops/common/delegate.h"
#include "lower/ops/microsoft/blocks.h"

#include <math.h>

enum { GATE, DOWN, UP }; /* the layers, which the schema calls fc1, fc2 and fc3 */
enum { FIRST_LAYER = 2, FIRST_ZERO_POINT = 11, ROUTER_WEIGHTS = 14 };

/* A matrix [N, depth] for each expert. */
typedef struct layer {
    bz_quantised w; /* floats have no scale; scales and zero points are [experts, N, blocks] */
    bz_value bias;
    int64_t depth, bits, block_size;
} layer;

typedef struct routing {
    int64_t experts;
    bz_value chosen, shares; /* [tokens, k] */
    bool gathers;
} routing;

/* No attribute need say so. But those codes have the shape of the transposed matrix, and the scales keep theirs. */
static bool is_packed_for_cuda(bz_graph *g, const layer *l) {
    bz_dim outputs = bz_size(l->w.scale, 1);
    return !bz_dim_equal(g, outputs, bz_size(l->w.codes, 1)) && bz_dim_is(outputs, l->depth);
}

/* With one scale to a row, the zero points are packed along the rows. Here each gets a byte of its own. */
static void read_scales(bz_graph *g, bz_site *n, int which, layer *l) {
    static const char *const own_bits[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                           "fc3_expert_weight_bits"};
    bz_dim experts = bz_size(l->w.codes, 0), count = bz_size(l->w.codes, 1);
    l->bits = bz_attribute_int(n, own_bits[which], bz_attribute_int(n, "expert_weight_bits", 4));
    l->block_size = l->depth = l->depth * 8 / l->bits;
    l->w.scale = bz_needed_input(g, n, FIRST_LAYER + 3 * which + 1);
    l->w.zero = bz_in(n, FIRST_ZERO_POINT + which);
    if (is_packed_for_cuda(g, l))
        bz_reject(n, BRAZE_UNSUPPORTED,
                  "the weights are [experts, inputs, outputs], as they are packed for CUDA; export the model for the "
                  "CPU, or with qmoe_weights_prepacked=0");
    if (l->w.scale->shape.rank == 2)
        l->w.scale = bz_unsqueeze(g, l->w.scale, 2);
    else if (!bz_dim_is(bz_size(l->w.scale, 2), 1))
        l->block_size = bz_attribute_size(n, "block_size", 0, 1);
    if (l->w.zero && l->w.zero->shape.rank == 2)
        l->w.zero = bz_unsqueeze(g, bz_unpacked_codes(g, l->w.zero, l->bits, bz_dim_number(g, count)), 2);
    if (l->depth == 0 || l->depth % l->block_size || l->w.codes->type != BRAZE_UINT8)
        bz_reject(n, BRAZE_BAD_MODEL, "quantised weights must be bytes, in one or more whole blocks");
    else
        bz_expect_shape(g, l->w.scale, BZ_DIMS(experts, count, bz_dim_of(l->depth / l->block_size)),
                        "a layer's scales");
}

static int first_input(const bz_site *n, int which) { return FIRST_LAYER + (n->row->variant ? 3 : 2) * which; }

/* False after a failure. */
static bool read_layer(bz_graph *g, bz_site *n, const routing *r, int which, layer *l) {
    bool is_quantised = n->row->variant;
    bz_value w = bz_needed_input(g, n, first_input(n, which));
    *l = (layer){{w}, bz_in(n, first_input(n, which) + 1 + is_quantised), bz_dim_number(g, bz_size(w, 2))};
    bz_expect_shape(g, w, BZ_DIMS(bz_dim_of(r->experts), bz_size(w, 1), bz_size(w, 2)), "a layer's weights");
    if (is_quantised)
        read_scales(g, n, which, l);
    if (l->bias)
        bz_expect_shape(g, l->bias, BZ_DIMS(bz_size(w, 0), bz_size(w, 1)), "a layer's bias");
    return !bz_graph_failed(g);
}

/* The chosen experts' part of `v` [experts, N, blocks, bytes], as [tokens, k, blocks, bytes, N] of `type`. With N last,
 * all that follows works on long rows, and a block's scale needs no index of its own. */
static bz_value chosen_columns(bz_graph *g, const routing *r, bz_value v, braze_dtype type) {
    return bz_cast(g, bz_take(g, bz_move_axis(g, v, 1, 3), r->chosen, 0), type);
}

/* The codes in a byte are taken apart as floats, highest first, so that the whole kernel works in one type. */
static bz_value by_chosen_codes(bz_graph *g, const routing *r, const layer *l, bz_value x) {
    int64_t blocks = l->depth / l->block_size, per_byte = 8 / l->bits;
    bz_value rest = chosen_columns(g, r, bz_split_axis(g, l->w.codes, 2, blocks), x->type);
    bz_value zero = bz_like(g, x, 1 << (l->bits - 1)), sum = NULL;
    if (l->w.zero)
        zero = chosen_columns(g, r, bz_unsqueeze(g, bz_unpacked_codes(g, l->w.zero, l->bits, blocks), 3), x->type);
    x = bz_split_axis_by(g, bz_split_axis(g, x, 2, blocks), 3, per_byte);
    for (int64_t i = per_byte - 1; i >= 0; i--) {
        double unit = 1 << i * l->bits;
        bz_value codes = i ? bz_unary(g, BZ_FLOOR, bz_times(g, rest, 1 / unit)) : rest;
        bz_value term = bz_mul(g, bz_sub(g, codes, zero), bz_part(g, x, 4, i, 1));
        sum = sum ? bz_add(g, sum, term) : term;
        rest = bz_sub(g, rest, bz_times(g, codes, unit));
    }
    bz_value scale = chosen_columns(g, r, bz_unsqueeze(g, l->w.scale, 3), x->type);
    return bz_sum_along(g, bz_mul(g, bz_sum_along(g, sum, 3), bz_squeeze(g, scale, 3)), 2);
}

/* Each row of x [tokens, k or 1, depth] by its own expert. As a sum of products it fuses with the gather, so that the
 * weights go from where they lie into the sums. */
static bz_value by_chosen(bz_graph *g, const routing *r, const layer *l, bz_value x) {
    bz_value wide = bz_widen(g, x);
    if (!bz_expect_shape(g, x, BZ_DIMS(bz_size(x, 0), bz_size(x, 1), bz_dim_of(l->depth)), "a layer's input"))
        return x;
    if (l->w.scale)
        return bz_cast(g, by_chosen_codes(g, r, l, wide), x->type);
    bz_value w = bz_widen(g, bz_take(g, l->w.codes, r->chosen, 0));
    return bz_cast(g, bz_sum_along(g, bz_mul(g, w, bz_unsqueeze(g, wide, 2)), 3), x->type);
}

/* The matrix [depth, rows] of some of a layer's experts. */
static bz_value columns_of(bz_graph *g, const layer *l, int64_t first, int64_t count, braze_dtype type) {
    bz_value parts[] = {l->w.codes, l->w.scale, l->w.zero};
    for (int i = 0; i < 3; i++)
        parts[i] = parts[i] ? bz_merge_axes(g, bz_part(g, parts[i], 0, first, count), 0, 2) : NULL;
    if (!parts[1])
        return bz_move_axis(g, parts[0], 0, 1);
    bz_packed_rows rows =
        bz_rows_of_codes(g, (bz_quantised){parts[0], parts[1], parts[2]}, l->bits, l->block_size, l->depth);
    return bz_move_axis(g, bz_dequantise_rows(g, &rows, type), 0, 1);
}

/* x [tokens, k or 1, depth] by all experts, of whose results the chosen are kept. */
static bz_value by_all(bz_graph *g, const routing *r, const layer *l, bz_value x) {
    bz_value chosen = bz_unsqueeze(g, r->chosen, 2);
    if (bz_dim_is(bz_size(x, 1), 1)) {
        bz_value y = bz_matmul(g, bz_squeeze(g, x, 1), columns_of(g, l, 0, r->experts, x->type));
        return bz_gather(g, bz_split_axis(g, y, 1, r->experts), chosen, 1);
    }
    /* Which of a token's choices each expert is. Where it is none, the result goes unread. */
    bz_value is_it = bz_cast(g, bz_equal(g, chosen, bz_iota(g, bz_dim_of(r->experts))), BRAZE_INT32);
    bz_value own = bz_gather(g, x, bz_move_axis(g, bz_reduce(g, BZ_REDUCE_ARGMAX, is_it, 1U << 1), 1, 2), 1);
    bz_value *parts = bz_graph_allocate(g, (size_t)r->experts, sizeof(bz_value));
    for (int64_t e = 0; parts && e < r->experts && !bz_graph_failed(g); e++)
        parts[e] = bz_unsqueeze(g, bz_matmul(g, bz_pick(g, own, 1, e), columns_of(g, l, e, 1, x->type)), 1);
    return parts && !bz_graph_failed(g) ? bz_gather(g, bz_concat(g, (int)r->experts, parts, 1), chosen, 1) : x;
}

/* From [tokens, k or 1, depth] to [tokens, k, N]. */
static bz_value apply_layer(bz_graph *g, bz_site *n, const routing *r, int which, bz_value x) {
    layer l;
    if (!read_layer(g, n, r, which, &l))
        return x;
    bz_value y = (r->gathers ? by_chosen : by_all)(g, r, &l, x);
    return l.bias ? bz_add(g, y, bz_take(g, l.bias, r->chosen, 0)) : y;
}

/* What lies between the layers. A gated form without a third layer has both halves in the first. */
static bz_value activate(bz_graph *g, bz_site *n, bz_value gate, bz_value up) {
    enum { RELU, GELU, SILU, IDENTITY, RELU_SQUARED, SWIGLU, GEGLU };
    static const char *const names[] = {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu", NULL};
    static const bz_function functions[] = {
        [RELU] = BZ_RELU, [GELU] = BZ_GELU_TANH, [SILU] = BZ_SILU, [RELU_SQUARED] = BZ_RELU, [GEGLU] = BZ_GELU_TANH};
    int kind = bz_attribute_word(n, "activation_type", names);
    if (kind >= SWIGLU && !up) {
        bool interleaved = bz_attribute_int(n, "swiglu_fusion", 0) != 2;
        bz_value both = interleaved ? bz_split_axis_by(g, gate, 2, 2) : bz_split_axis(g, gate, 2, 2);
        gate = bz_pick(g, both, 2 + interleaved, 0);
        up = bz_pick(g, both, 2 + interleaved, 1);
    }
    if (kind == SWIGLU)
        return bz_limited_swiglu(g, n, gate, up, bz_attribute_float(n, "swiglu_limit", INFINITY),
                                 bz_attribute_int(n, "swiglu_limit_after_activation", 0));
    gate = kind == IDENTITY ? gate : bz_unary(g, functions[kind], gate);
    gate = kind == RELU_SQUARED ? bz_square(g, gate) : gate;
    return up ? bz_mul(g, gate, up) : gate;
}

/* Phi-3.5-MoE's SparseMixer: a choice's share is its softmax among the later experts whose logits are nearly as high.
 */
static bz_value sparse_shares(bz_graph *g, bz_value logits, bz_value chosen) {
    const double jitter = 0.01;
    bz_value all = bz_unsqueeze(g, logits, 1), best = bz_unsqueeze(g, bz_gather(g, logits, chosen, 1), 2);
    bz_value size = bz_binary(g, BZ_MAX, bz_unary(g, BZ_ABS, all), best);
    bz_value is_near = bz_at_most(g, bz_sub(g, best, all), bz_times(g, size, 2 * jitter));
    bz_value is_it = bz_equal(g, bz_unsqueeze(g, chosen, 2), bz_iota(g, bz_size(logits, 1)));
    bz_value taken = bz_scan(g, BZ_REDUCE_SUM, bz_cast(g, is_it, BRAZE_INT32), 1, true, false);
    bz_value counts = bz_and(g, is_near, bz_equal(g, taken, bz_like(g, taken, 0)));
    bz_value terms = bz_where(g, counts, bz_unary(g, BZ_EXP, bz_sub(g, all, best)), 0);
    return bz_div(g, bz_like(g, all, 1), bz_sum_along(g, terms, 2));
}

static routing route(bz_graph *g, bz_site *n, bz_dim tokens) {
    bz_value logits = bz_widen(g, bz_in(n, 1)), given = bz_in(n, ROUTER_WEIGHTS);
    int64_t k = bz_attribute_size(n, "k", 1, 1);
    routing r = {bz_dim_number(g, bz_size(logits, 1))};
    bz_expect_shape(g, logits, BZ_DIMS(tokens, bz_dim_of(r.experts)), "router_probs");
    r.gathers = bz_dim_less(g, tokens, bz_dim_of(r.experts / k + 1));
    r.chosen = bz_argsort(g, logits, 1, true, bz_dim_of(k));
    if (bz_attribute_int(n, "use_sparse_mixer", 0)) {
        r.shares = sparse_shares(g, logits, r.chosen);
        return r;
    }
    r.shares = bz_gather(g, given ? bz_widen(g, given) : bz_softmax(g, logits, 1, false), r.chosen, 1);
    bz_value sum = bz_reduce(g, BZ_REDUCE_SUM, r.shares, 1U << 1);
    if (bz_attribute_int(n, "normalize_routing_weights", 0))
        r.shares = bz_where(g, bz_cast(g, sum, BRAZE_BOOL), bz_div(g, r.shares, sum), 0);
    return r;
}

static void mixture(bz_graph *g, bz_site *n) {
    bz_value input = bz_in(n, 0);
    if (!bz_need_rank(g, input, 2))
        return;
    bz_value x = bz_unsqueeze(g, bz_merge_axes(g, input, 0, input->shape.rank - 1), 1);
    routing r = route(g, n, bz_size(x, 0));
    bz_value gate = apply_layer(g, n, &r, GATE, x);
    bz_value up = bz_has_input(n, first_input(n, UP)) ? apply_layer(g, n, &r, UP, x) : NULL;
    bz_value y = bz_widen(g, apply_layer(g, n, &r, DOWN, activate(g, n, gate, up)));
    y = bz_sum_along(g, bz_mul(g, y, bz_unsqueeze(g, r.shares, 2)), 1);
    bz_out(n, 0, bz_reshape(g, bz_cast(g, y, input->type), input->shape));
}

static const bz_operator rows[] = {
    {"MoE", 1, {3, 8}, mixture},
    {"QMoE", 1, {3, 21}, mixture, .variant = true},
};

const bz_family bz_microsoft_experts = {"com.microsoft", rows, BZ_COUNT(rows)};
