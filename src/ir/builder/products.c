/* Matrix products, convolutions, pools and attention. */
#include "ir/node.h"

static bool is_byte_integer(bz_value v) { return v->type == BRAZE_INT8 || v->type == BRAZE_UINT8; }

/* A product of two inputs, which is zero if either has no elements. */
static bz_value make_product(bz_graph *g, bz_op op, bz_shape shape, bz_value a, bz_value b, const bz_parameters *p) {
    bool widens = is_byte_integer(a) && is_byte_integer(b) && (op == BZ_OP_MATMUL || op == BZ_OP_CONV);
    if (!widens && !(bz_expect_type(g, bz_op_name(op), a, BZ_NUMBERS) && bz_expect_same_type(g, bz_op_name(op), a, b)))
        return bz_failed_value();
    braze_dtype type = widens ? BRAZE_INT32 : a->type;
    if (bz_shape_bound(g, &a->shape) == 0 || bz_shape_bound(g, &b->shape) == 0)
        return bz_full(g, type, shape, 0);
    return bz_make_node(g, op, type, shape, 2, (bz_value[]){a, b}, p);
}

bz_value bz_matmul(bz_graph *g, bz_value a, bz_value b) {
    if (a->shape.rank < 2 || b->shape.rank < 2 || !bz_dim_equal(g, bz_size(a, -1), bz_size(b, -2)))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "matrices of shapes %s and %s cannot be multiplied",
                             bz_shape_label(g, &a->shape).text, bz_shape_label(g, &b->shape).text);
    bz_shape left = a->shape, right = b->shape;
    left.rank -= 2;
    right.rank -= 2;
    bz_shape shape = bz_broadcast_shapes(g, &left, &right);
    shape.dims[shape.rank++] = bz_size(a, -2);
    shape.dims[shape.rank++] = bz_size(b, -1);
    return make_product(g, BZ_OP_MATMUL, shape, bz_with_rank(g, a, shape.rank), bz_with_rank(g, b, shape.rank), NULL);
}

static bool is_within(int64_t value, int64_t lowest) { return value >= lowest && value <= INT32_MAX; }

/* Copies the used part of a window for `x`, with the kernel's sizes from `weights` if given, and checks it. */
static bool take_window(bz_graph *g, bz_value x, bz_value weights, const bz_window *from, bz_window *to) {
    int spatial = x->shape.rank - 2;
    if (spatial < 1 || spatial > BZ_MAX_SPATIAL)
        bz_graph_fail(g, spatial < 1 ? BRAZE_BAD_MODEL : BRAZE_UNSUPPORTED,
                      "input of shape %s needs 1 to %d spatial dimensions", bz_shape_label(g, &x->shape).text,
                      BZ_MAX_SPATIAL);
    if (weights && weights->shape.rank != x->shape.rank)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "input has rank %d, but the weights have rank %d", x->shape.rank,
                      weights->shape.rank);
    for (int i = 0; i < spatial && !bz_graph_failed(g); i++) {
        to->kernel[i] = weights ? bz_dim_number(g, weights->shape.dims[i + 1]) : from->kernel[i];
        to->strides[i] = from->strides[i];
        to->dilations[i] = from->dilations[i];
        to->before[i] = from->before[i];
        if (!is_within(to->kernel[i], 1) || !is_within(to->strides[i], 1) || !is_within(to->dilations[i], 1) ||
            !is_within(to->before[i], -INT32_MAX))
            bz_graph_fail(g, BRAZE_BAD_MODEL,
                          "a window has size %" PRId64 ", stride %" PRId64 ", dilation %" PRId64 " and padding %" PRId64
                          ", but the first three must be positive and all must fit 32 bits",
                          to->kernel[i], to->strides[i], to->dilations[i], to->before[i]);
    }
    to->groups = bz_max(from->groups, 1);
    return !bz_graph_failed(g);
}

/* The channels in one group. */
static int64_t group_share(bz_graph *g, bz_dim channels, int64_t groups) {
    int64_t count = bz_dim_number(g, channels);
    if (count % groups != 0)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%" PRId64 " channels do not divide into %" PRId64 " groups", count, groups);
    return count / groups;
}

static void expect_channels(bz_graph *g, bz_value x, bz_dim expected) {
    if (bz_dim_number(g, bz_size(x, -1)) != bz_dim_number(g, expected))
        bz_graph_fail(g, BRAZE_BAD_MODEL, "input has %" PRId64 " channels, but the weights expect %" PRId64,
                      bz_dim_example(g, bz_size(x, -1)), bz_dim_example(g, expected));
}

static bz_shape image_shape(bz_value x, const bz_dim *spatial, bz_dim channels) {
    bz_shape shape = x->shape;
    for (int axis = 1; axis < shape.rank - 1; axis++)
        shape.dims[axis] = spatial[axis - 1];
    shape.dims[shape.rank - 1] = channels;
    return shape;
}

bz_value bz_conv(bz_graph *g, bz_value x, bz_value w, const bz_window *window, const bz_dim *spatial) {
    bz_parameters p = bz_no_parameters();
    if (!take_window(g, x, w, window, &p.window))
        return bz_failed_value();
    expect_channels(g, x, bz_dim_mul(g, bz_size(w, -1), bz_dim_of(p.window.groups)));
    group_share(g, bz_size(w, 0), p.window.groups);
    return make_product(g, BZ_OP_CONV, image_shape(x, spatial, bz_size(w, 0)), x, w, &p);
}

bz_value bz_conv_transpose(bz_graph *g, bz_value dy, bz_value w, const bz_window *window, const bz_dim *spatial) {
    bz_parameters p = bz_no_parameters();
    if (!take_window(g, dy, w, window, &p.window))
        return bz_failed_value();
    expect_channels(g, dy, bz_size(w, 0));
    group_share(g, bz_size(w, 0), p.window.groups);
    bz_dim channels = bz_dim_mul(g, bz_dim_of(bz_dim_number(g, bz_size(w, -1))), bz_dim_of(p.window.groups));
    return make_product(g, BZ_OP_CONV_TRANSPOSE, image_shape(dy, spatial, channels), dy, w, &p);
}

bz_value bz_conv_weights(bz_graph *g, bz_value dy, bz_value x, const bz_window *window) {
    bz_parameters p = bz_no_parameters();
    if (!take_window(g, x, NULL, window, &p.window))
        return bz_failed_value();
    if (dy->shape.rank != x->shape.rank || !bz_dim_equal(g, bz_size(dy, 0), bz_size(x, 0)))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "a gradient of shape %s does not belong to an input of shape %s",
                             bz_shape_label(g, &dy->shape).text, bz_shape_label(g, &x->shape).text);
    bz_shape kernel = bz_shape_of(x->shape.rank - 2, p.window.kernel);
    bz_shape shape = image_shape(x, kernel.dims, bz_dim_of(group_share(g, bz_size(x, -1), p.window.groups)));
    shape.dims[0] = bz_dim_of(group_share(g, bz_size(dy, -1), p.window.groups) * p.window.groups);
    return make_product(g, BZ_OP_CONV_WEIGHTS, shape, dy, x, &p);
}

/* Kernels step through every place of a window. Nothing stored bounds a pool's, as weights bound a convolution's. */
static bool check_pool_size(bz_graph *g, bz_value x, const bz_window *window) {
    enum { FREE_PLACES = 1 << 16, TIMES_IMAGE = 64 };
    double places = 1, pixels = 1;
    for (int i = 0; i < x->shape.rank - 2; i++) {
        places *= (double)window->kernel[i];
        pixels *= (double)bz_dim_bound(g, x->shape.dims[1 + i]);
    }
    if (places > FREE_PLACES + TIMES_IMAGE * pixels)
        bz_graph_fail(g, BRAZE_UNSUPPORTED, "a pool's window is %s, but the limit is %d places plus %d times the image",
                      bz_dims_label(x->shape.rank - 2, window->kernel).text, FREE_PLACES, TIMES_IMAGE);
    return !bz_graph_failed(g);
}

bz_value bz_pool_windows(bz_graph *g, bz_value x, const bz_window *window, const bz_dim *spatial) {
    bz_parameters p = bz_no_parameters();
    if (!take_window(g, x, NULL, window, &p.window) || !bz_expect_type(g, "a pool", x, BZ_NUMBERS) ||
        !check_pool_size(g, x, &p.window))
        return bz_failed_value();
    p.window.groups = 1;
    p.window.reduction = window->reduction;
    braze_dtype type = window->reduction == BZ_REDUCE_ARGMAX ? BRAZE_INT64 : x->type;
    return bz_make_node(g, BZ_OP_POOL, type, image_shape(x, spatial, bz_size(x, -1)), 1, &x, &p);
}

static bool agree(bz_graph *g, bz_value a, bz_value b, int axis) {
    return bz_dim_equal(g, bz_size(a, axis), bz_size(b, axis));
}

bz_value bz_attention(bz_graph *g, bz_value q, bz_value k, bz_value v, bz_value bias, double scale, unsigned options) {
    int64_t heads = bz_dim_number(g, bz_size(q, 2)), groups = bz_dim_number(g, bz_size(k, 2));
    bool fits = q->shape.rank == 4 && k->shape.rank == 4 && v->shape.rank == 4 && agree(g, q, k, 0) &&
                agree(g, q, k, 3) && agree(g, k, v, 0) && agree(g, k, v, 1) && agree(g, k, v, 2) && groups > 0 &&
                heads % groups == 0;
    if (!fits)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "queries %s, keys %s and values %s do not fit together",
                             bz_shape_label(g, &q->shape).text, bz_shape_label(g, &k->shape).text,
                             bz_shape_label(g, &v->shape).text);
    bz_dim_number(g, bz_size(q, 3));
    bz_dim_number(g, bz_size(v, 3));
    bz_value inputs[] = {q, k, v, bias};
    int count = bias ? 4 : 3;
    bool has_ends = bias && bias->type == BRAZE_INT64 && !(options & BZ_ATTENTION_CAUSAL);
    if (has_ends)
        inputs[3] = bz_conform(g, bias, &BZ_DIMS(bz_size(q, 0), bz_dim_of(1), bz_size(q, 1), bz_dim_of(1)));
    else if (bias)
        inputs[3] = bz_conform(g, bias, &BZ_DIMS(bz_size(q, 0), bz_size(q, 2), bz_size(q, 1), bz_size(k, 1)));
    bz_expect_type(g, "attention", q, BZ_FLOATS);
    for (int i = 1; i < count - has_ends; i++)
        bz_expect_same_type(g, "attention", q, inputs[i]);
    bz_parameters p = bz_no_parameters();
    p.attention.scale = scale;
    p.attention.causal = options & BZ_ATTENTION_CAUSAL;
    p.attention.guarded = options & (BZ_ATTENTION_GUARDED | BZ_ATTENTION_ZEROES_NAN);
    p.attention.zeroes_nan = options & BZ_ATTENTION_ZEROES_NAN;
    bz_shape shape = BZ_DIMS(bz_size(q, 0), bz_size(q, 1), bz_size(q, 2), bz_size(v, 3));
    return bz_make_node(g, BZ_OP_ATTENTION, q->type, shape, count, inputs, &p);
}
