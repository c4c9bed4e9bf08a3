/* Gradients of matrix products and attention. */
#include "autodiff/rules.h"

#include <math.h>

static bz_value transposed(bz_graph *g, bz_value x) { return bz_move_axis(g, x, -1, -2); }

/* Whether one matrix `b` serves all the rows of `a`, and their number is a dimension that the algebra can express. */
static bool shares_one_matrix(bz_graph *g, bz_value a, bz_value b) {
    int extents = 0;
    for (int axis = 0; axis < a->shape.rank - 1; axis++) {
        if (axis < b->shape.rank - 2 && !bz_dim_is(b->shape.dims[axis], 1))
            return false;
        extents += bz_dim_varies(g, a->shape.dims[axis]);
    }
    return extents < 2;
}

static bz_value as_matrix(bz_graph *g, bz_value x) {
    return bz_reshape(g, x, BZ_DIMS(bz_shape_product(g, &x->shape, 0, x->shape.rank - 1), bz_size(x, -1)));
}

bz_value bz_matmul_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value a = y->inputs[0], b = y->inputs[1];
    if (which == 0)
        return bz_matmul(g, dy, transposed(g, b));
    if (shares_one_matrix(g, a, b)) /* one long product, rather than a matrix for each batch and their sum */
        return bz_reshape(g, bz_matmul(g, transposed(g, as_matrix(g, a)), as_matrix(g, dy)), b->shape);
    return bz_matmul(g, transposed(g, a), dy);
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

/* The forward pass does not keep the weights of [B, H, S, T], so they are computed again. */
static bz_value attention_weights(bz_graph *g, bz_value y, bz_value products) {
    bz_dim queries = bz_size(products, 3), keys = bz_size(products, 4);
    bz_shape by_head = BZ_DIMS(bz_size(y, 0), bz_size(y, 2), queries, keys);
    bz_value scores = bz_scaled(g, bz_reshape(g, products, by_head), y->as.attention.scale);
    if (y->input_count > 3)
        scores = bz_add(g, scores, y->inputs[3]);
    if (y->as.attention.causal) {
        bz_value lead = bz_sub(g, bz_extent(g, keys), bz_extent(g, queries));
        bz_value last_seen = bz_add(g, bz_iota_along(g, 4, 2, queries), lead);
        bz_value seen = bz_binary(g, BZ_LESS_EQUAL, bz_iota_along(g, 4, 3, keys), last_seen);
        scores = bz_select(g, seen, scores, bz_like(g, scores, -INFINITY));
    }
    bz_value weights = bz_softmax(g, scores, 3, false);
    if (!y->as.attention.guarded)
        return weights;
    bz_value blind =
        bz_binary(g, BZ_EQUAL, bz_reduce(g, BZ_REDUCE_MAX, scores, 1U << 3), bz_like(g, scores, -INFINITY));
    return bz_select(g, blind, bz_like(g, weights, 0), weights);
}

bz_value bz_attention_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    const bz_value *inputs = y->inputs;
    bz_dim groups = bz_size(inputs[1], 2);
    bz_value q = by_group(g, inputs[0], groups), k = by_group(g, inputs[1], groups), v = by_group(g, inputs[2], groups);
    bz_value products = bz_matmul(g, q, transposed(g, k)), by_head = attention_weights(g, y, products);
    bz_value weights = bz_reshape(g, by_head, products->shape), out = by_group(g, dy, groups);
    if (which == 2)
        return by_position(g, bz_matmul(g, transposed(g, weights), out), inputs[2], groups);

    bz_value expected = by_group(g, bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, dy, y), 1U << 3), groups);
    bz_value scores = bz_mul(g, weights, bz_sub(g, bz_matmul(g, out, transposed(g, v)), expected));
    if (which == 3)
        return bz_reshape(g, scores, by_head->shape);
    scores = bz_scaled(g, scores, y->as.attention.scale);
    bz_value gradient = which == 0 ? bz_matmul(g, scores, k) : bz_matmul(g, transposed(g, scores), q);
    return by_position(g, gradient, inputs[which], groups);
}
