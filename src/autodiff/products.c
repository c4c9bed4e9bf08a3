/* Gradients of matrix products and attention. */
#include "autodiff/rules.h"
#include "ir/quantised/quantised.h"

#include <math.h>

static bz_value transposed(bz_graph *g, bz_value x) { return bz_move_axis(g, x, -1, -2); }

/* Whether one matrix `b` serves all the rows of `a`. */
static bool shares_one_matrix(bz_value b) {
    for (int axis = 0; axis < b->shape.rank - 2; axis++)
        if (!bz_dim_is(b->shape.dims[axis], 1))
            return false;
    return true;
}

static bz_value as_matrix(bz_graph *g, bz_value x) {
    return bz_reshape(g, x, BZ_DIMS(bz_shape_product(g, &x->shape, 0, x->shape.rank - 1), bz_size(x, -1)));
}

bz_value bz_matmul_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value a = y->inputs[0], b = y->inputs[1];
    if (which == 0)
        return bz_matmul(g, dy, transposed(g, b));
    if (shares_one_matrix(b)) /* one long product, rather than a matrix for each batch and their sum */
        return bz_reshape(g, bz_matmul(g, transposed(g, as_matrix(g, a)), as_matrix(g, dy)), b->shape);
    return bz_matmul(g, transposed(g, a), dy);
}

/* A weight is linear in its scale and in its zero point. */
bz_value bz_dequantise_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    if (which != BZ_SCALES && which != BZ_ZEROS)
        return bz_graph_fail(g, BRAZE_UNSUPPORTED, "quantised weights have gradients for scales and zero points only");
    int last = y->shape.rank - 1;
    bz_value inputs[] = {y->inputs[BZ_CODES], bz_with_rank(g, bz_real(g, BRAZE_FLOAT32, 1), last + 1),
                         y->inputs[BZ_ZEROS], y->inputs[BZ_FACTORS]};
    bz_value terms = bz_cast(g, dy, BRAZE_FLOAT32);
    if (which == BZ_SCALES)
        terms = bz_mul(g, terms, bz_cast(g, bz_copy_dequantise(g, y, inputs), BRAZE_FLOAT32));
    int64_t depth = bz_size(y, last).constant, size = y->as.quantised.block;
    bz_dim none[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    after[last] = bz_dim_of(bz_round_up(depth, size) - depth);
    bz_shape blocks = bz_unsqueeze(g, y, -1)->shape;
    blocks.dims[last] = bz_dim_of(bz_ceil_div(depth, size));
    blocks.dims[bz_min(last + 1, BZ_MAX_RANK - 1)] = bz_dim_of(size);
    terms = bz_reshape(g, bz_pad(g, terms, none, after, bz_like(g, terms, 0)), blocks);
    bz_value sums = bz_squeeze(g, bz_reduce(g, BZ_REDUCE_SUM, terms, 2U << last), -1);
    for (int i = BZ_SCALES; which == BZ_ZEROS && i < BZ_QUANTISED_INPUTS; i++)
        sums = i == BZ_ZEROS ? bz_unary(g, BZ_NEG, sums) : bz_mul(g, sums, bz_cast(g, y->inputs[i], BRAZE_FLOAT32));
    return bz_cast(g, sums, y->inputs[which]->type);
}

/* From [B, length, heads, depth] to [B, groups, heads in a group, length, depth]. */
static bz_value by_group(bz_graph *g, bz_value x, bz_dim groups) {
    bz_dim in_group = bz_dim_div(g, bz_size(x, 2), groups);
    bz_shape shape = BZ_DIMS(bz_size(x, 0), bz_size(x, 1), groups, in_group, bz_size(x, 3));
    return bz_move_axis(g, bz_reshape(g, x, shape), 1, 3);
}

/* Back to the layout of `x`. A key or a value gets the sum over its group. */
static bz_value by_position(bz_graph *g, bz_value gradient, bz_value x, bz_dim groups) {
    gradient = bz_unbroadcast(g, gradient, &by_group(g, x, groups)->shape);
    return bz_reshape(g, bz_move_axis(g, gradient, 3, 1), x->shape);
}

/* `x`, with `fill` where `condition` holds, if there is one. */
static bz_value filled(bz_graph *g, bz_value x, bz_value condition, double fill) {
    return condition ? bz_select(g, condition, bz_like(g, x, fill), x) : x;
}

/* The bias, with -infinity for what causality or the ends hide. NULL if there is none of them. */
static bz_value whole_bias(bz_graph *g, bz_value y) {
    bz_value bias = bz_has_key_bias(y) ? y->inputs[3] : NULL;
    if (bz_has_key_ends(y))
        return filled(g, bz_like(g, y, 0),
                      bz_binary(g, BZ_LESS_EQUAL, y->inputs[3], bz_iota_along(g, 4, 3, bz_size(y->inputs[1], 1))),
                      -INFINITY);
    if (!y->as.attention.causal)
        return bias;
    bz_dim queries = bz_size(y, 1), keys = bz_size(y->inputs[1], 1);
    bz_value lead = bz_sub(g, bz_extent(g, keys), bz_extent(g, queries));
    bz_value last_seen = bz_add(g, bz_iota_along(g, 4, 2, queries), lead);
    bz_value unseen = bz_binary(g, BZ_LESS, last_seen, bz_iota_along(g, 4, 3, keys));
    return filled(g, bias ? bias : bz_like(g, y, 0), unseen, -INFINITY);
}

/* Where the bias is at most `limit`. NULL without a bias. */
static bz_value down_to(bz_graph *g, bz_value bias, double limit) {
    return bias ? bz_binary(g, BZ_LESS_EQUAL, bias, bz_like(g, bias, limit)) : NULL;
}

/* The forward pass does not keep the weights of [B, H, S, T], so they are computed again. */
static bz_value attention_weights(bz_graph *g, bz_value y, bz_value products, bz_value bias) {
    bz_shape by_head = BZ_DIMS(bz_size(y, 0), bz_size(y, 2), bz_size(products, 3), bz_size(products, 4));
    bz_value scores = bz_scaled(g, bz_reshape(g, products, by_head), y->as.attention.scale);
    if (bias)
        scores = bz_select(g, down_to(g, bias, bz_hiding_bias(y->type)), bias, bz_add(g, scores, bias));
    bz_value weights = bz_softmax(g, scores, 3, false);
    if (y->as.attention.zeroes_nan)
        return bz_select(g, bz_binary(g, BZ_EQUAL, weights, weights), weights, bz_like(g, weights, 0));
    if (!y->as.attention.guarded)
        return weights;
    return filled(g, weights, down_to(g, bz_reduce(g, BZ_REDUCE_MAX, scores, 1U << 3), -INFINITY), 0);
}

/* A query or key that is not finite has already spoilt the gradients of the scores that depend on it. The others are
 * zero, and must stay so when they are multiplied by it. */
static bz_value finite_part(bz_graph *g, bz_value x) {
    return bz_select(g, bz_binary(g, BZ_LESS, bz_unary(g, BZ_ABS, x), bz_like(g, x, INFINITY)), x, bz_like(g, x, 0));
}

bz_value bz_attention_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    const bz_value *inputs = y->inputs;
    bz_dim groups = bz_size(inputs[1], 2);
    bz_value q = by_group(g, inputs[0], groups), k = by_group(g, inputs[1], groups), v = by_group(g, inputs[2], groups);
    bz_value products = bz_matmul(g, q, transposed(g, k)), bias = whole_bias(g, y), out = by_group(g, dy, groups);
    bz_value weights = attention_weights(g, y, products, bias);
    if (which == 2)
        return by_position(g, bz_matmul(g, transposed(g, bz_reshape(g, weights, products->shape)), out), inputs[2],
                           groups);

    bz_value expected = by_group(g, bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, dy, y), 1U << 3), groups);
    bz_value excess = bz_sub(g, bz_matmul(g, out, transposed(g, v)), expected);
    bz_value scores = bz_mul(g, weights, bz_reshape(g, excess, weights->shape));
    if (which == 3)
        return filled(g, scores, down_to(g, bias, -INFINITY), 0);
    scores = bz_scaled(g, filled(g, scores, down_to(g, bias, bz_hiding_bias(y->type)), 0), y->as.attention.scale);
    scores = bz_reshape(g, scores, products->shape);
    bz_value other = inputs[1 - which];
    other = by_group(g, bias || y->as.attention.zeroes_nan ? finite_part(g, other) : other, groups);
    return by_position(g, bz_matmul(g, which == 0 ? scores : transposed(g, scores), other), inputs[which], groups);
}
