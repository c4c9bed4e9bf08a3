#include "window_cases.h"

#define F64 BRAZE_FLOAT64
#define F32 BRAZE_FLOAT32
#define F16 BRAZE_FLOAT16
#define BF16 BRAZE_BFLOAT16
#define ALL_OF(activation) .epilogue = {true, true, activation}

// clang-format off
const window_case window_cases[] = {
    /* name, forms, type, x, kernel, filters, pad, strides, dilations, groups */
    {"float32 is not TF32", CONVOLUTIONS, F32, {1, 7, 7, 32}, {3, 3}, 32, {1, 1}},
    {"TF32 on request", FORWARD, F32, {1, 7, 7, 16}, {3, 3}, 16, {1, 1}, ALL_OF(BZ_RELU), .precision = BZ_TF32},
    {"float16", CONVOLUTIONS, F16, {2, 6, 5, 16}, {3, 3}, 24, {1, 1}, ALL_OF(BZ_RELU)},
    {"bfloat16", CONVOLUTIONS, BF16, {1, 6, 6, 16}, {3, 3}, 16, {1, 1}, .epilogue = {.bias = true}},
    {"ReLU alone", FORWARD, F16, {1, 6, 6, 16}, {3, 3}, 16, .epilogue = {.activation = BZ_RELU}},
    {"pointwise, with no activation", FORWARD, F16, {2, 5, 5, 64}, {1, 1}, 32, ALL_OF(0)},
    {"a stride that leaves a remainder", CONVOLUTIONS, F16, {2, 8, 8, 16}, {1, 1}, 16, {0}, {2, 2}},
    {"odd channels and a batch that varies", CONVOLUTIONS, F32, {-2, 7, 6, 5}, {3, 2}, 19, ALL_OF(BZ_SILU)},
    {"a stem", CONVOLUTIONS, F16, {1, 14, 14, 3}, {7, 7}, 16, {3, 3}, {2, 2}, .channels_first = true},
    {"a kernel wider than the image", CONVOLUTIONS, F32, {1, 2, 2, 8}, {5, 5}, 8, {2, 2}, .weights_vary = true},
    {"grouped, with all", FORWARD, F16, {1, 7, 7, 32}, {3, 3}, 32, {1, 1}, .groups = 8, ALL_OF(BZ_RELU)},
    {"grouped and dilated", CONVOLUTIONS, F32, {2, 11, 10, 6}, {3, 3}, 9, {1, 2}, {2, 1}, {2, 2}, 3,
     .epilogue = {true, true, .clamps = true}, .channels_first = true, .weights_vary = true},
    {"unevenly padded", CONVOLUTIONS, F32, {1, 8, 8, 8}, {3, 3}, 8, {0}, {2, 2}, .extra_pad = {1, 1}},
    {"float64", CONVOLUTIONS, F64, {-2, 5, 6, 22}, {3, 2}, 6, {1, 0}, {2, 1}, {1, 2}, 2},
    {"one axis", CONVOLUTIONS, F32, {2, 23, 8}, {4}, 12, {2}, {3}, {2}, .channels_first = true},
    {"one axis, grouped and unevenly padded", CONVOLUTIONS, F16, {1, 20, 16}, {2}, 16, .groups = 2, .extra_pad = {1}},
    {"three axes", CONVOLUTIONS, F16, {1, 3, 5, 4, 8}, {3, 3, 3}, 16, {1, 1, 1}, ALL_OF(BZ_RELU)},
    {"three axes, grouped, dilated and unevenly padded", CONVOLUTIONS, F32, {1, 4, 5, 4, 4}, {2, 2, 3}, 6, {0, 1, 1},
     {1, 2, 1}, {2, 1, 1}, 2, {2, 0, 1}, .channels_first = true},

    {"depthwise", CONVOLUTIONS, F32, {1, 9, 9, 16}, {3, 3}, 16, {1, 1}, .groups = 16},
    {"depthwise, clamped", FORWARD, F16, {-2, 14, 13, 24}, {3, 3}, 24, {1, 1}, .groups = 24,
     .epilogue = {true, true, .clamps = true}},
    {"depthwise 3x3 by 2", FORWARD, F16, {2, 15, 28, 32}, {3, 3}, 32, {1, 1}, {2, 2}, .groups = 32,
     ALL_OF(BZ_HARD_SWISH)},
    {"depthwise 5x5 by 2", FORWARD, F32, {1, 17, 14, 12}, {5, 5}, 12, {2, 2}, {2, 2}, .groups = 12},
    {"depthwise 7x7", FORWARD, F16, {1, 14, 14, 96}, {7, 7}, 96, {3, 3}, .groups = 96},
    {"depthwise, dilated, on odd channels", FORWARD, BF16, {1, 9, -6, 7}, {3, 3}, 7, {2, 2}, {0}, {2, 2}, 7,
     ALL_OF(BZ_RELU)},
    {"depthwise along one axis", FORWARD, F32, {2, 50, 8}, {9}, 8, .groups = 8, ALL_OF(BZ_HARD_SWISH)},

    {"largest", POOL, F16, {-2, 13, 12, 16}, {3, 3}, 0, {1, 1}, {2, 2}, .reduction = BZ_REDUCE_MAX},
    {"largest of bytes", POOL, BRAZE_UINT8, {2, 5, 6, 22}, {3, 2}, 0, {1, 0}, {2, 1}, {1, 2},
     .reduction = BZ_REDUCE_MAX},
    {"largest along one axis, unevenly padded", POOL, F32, {2, 21, 19}, {3}, 0, {0}, {2}, .extra_pad = {2},
     .reduction = BZ_REDUCE_MAX, .channels_first = true},
    {"mean of what is inside", POOL, F32, {2, -7, 9, 4}, {5, 5}, 0, {2, 2}, .reduction = BZ_REDUCE_MEAN},
    {"mean in float64, unevenly padded", POOL, F64, {1, 5, 6, 22}, {3, 2}, 0, {1, 0}, .extra_pad = {0, 1},
     .reduction = BZ_REDUCE_MEAN},
    {"sum over three axes", POOL, F32, {1, 5, 6, 7, 3}, {2, 2, 2}, 0, {1, 1, 1}, {0}, {2, 2, 2},
     .reduction = BZ_REDUCE_SUM, .channels_first = true},
    {"positions, with ties", POOL, BRAZE_INT8, {2, 7, 9, 4}, {4, 4}, 0, {1, 1}, {2, 2}, .reduction = BZ_REDUCE_ARGMAX},
    {"positions of floats", POOL, F32, {2, 5, 6, 22}, {3, 2}, 0, {1, 0}, {2, 1}, {1, 2}, .reduction = BZ_REDUCE_ARGMAX},

    {"one axis", BATCH_NORMS, F32, {-3, 17, 12}},
    {"two axes", BATCH_NORMS, F32, {3, 6, 5, 7}, .channels_first = true},
    {"three axes", BATCH_NORMS, F16, {2, 3, 4, 5, 16}},
    {NULL},
};
// clang-format on

/* An input that is stored in the case's layout. */
static bz_value image(bz_graph *g, const window_case *c, bz_shape shape) {
    if (!c->channels_first)
        return bz_input(g, c->type, shape);
    bz_shape stored = shape;
    stored.dims[1] = shape.dims[shape.rank - 1];
    for (int axis = 2; axis < shape.rank; axis++)
        stored.dims[axis] = shape.dims[axis - 1];
    return bz_move_axis(g, bz_input(g, c->type, stored), 1, -1);
}

static bz_value batch_norm(bz_graph *g, bz_value x, bool trains) {
    bz_value wide = bz_cast(g, x, BRAZE_FLOAT32);
    bz_shape channels = BZ_DIMS(bz_size(x, -1));
    unsigned others = (1U << (x->shape.rank - 1)) - 1;
    bz_value mean = trains ? bz_reduce(g, BZ_REDUCE_MEAN, wide, others) : test_weights(g, F32, channels, 1);
    bz_value centred = bz_sub(g, wide, mean);
    bz_value variance = trains ? bz_reduce(g, BZ_REDUCE_MEAN, bz_mul(g, centred, centred), others)
                               : bz_unary(g, BZ_EXP, test_weights(g, F32, channels, 1));
    bz_value deviation = bz_unary(g, BZ_SQRT, bz_add(g, variance, bz_like(g, variance, 1e-5)));
    bz_value scaled = bz_mul(g, centred, bz_div(g, test_weights(g, F32, channels, 1), deviation));
    return bz_cast(g, bz_add(g, scaled, test_weights(g, F32, channels, 1)), x->type);
}

/* Also gives the shapes of the weights and of the result. */
static bz_window window_of(bz_graph *g, const window_case *c, const bz_shape *x, bz_shape *w, bz_shape *y) {
    bz_window window = {.groups = bz_max(c->groups, 1), .reduction = c->reduction};
    int last = x->rank - 1;
    *w = *y = *x;
    for (int i = 0; i < last - 1; i++) {
        window.kernel[i] = c->kernel[i];
        window.strides[i] = bz_max(c->strides[i], 1);
        window.dilations[i] = bz_max(c->dilations[i], 1);
        window.before[i] = c->pad[i];
        int64_t growth = 2 * c->pad[i] + c->extra_pad[i] - (c->kernel[i] - 1) * window.dilations[i] - 1;
        y->dims[i + 1] = bz_dim_div(g, bz_dim_add(g, x->dims[i + 1], bz_dim_of(growth + window.strides[i])),
                                    bz_dim_of(window.strides[i]));
        w->dims[i + 1] = bz_dim_of(c->kernel[i]);
    }
    w->dims[0] = y->dims[last] = bz_dim_of(c->filters);
    w->dims[last] = bz_dim_of(c->x[last] / window.groups);
    return window;
}

static bz_value build_form(bz_graph *g, const window_case *c, window_form form, bz_shape x) {
    if (form & BATCH_NORMS)
        return batch_norm(g, image(g, c, x), form == BATCH_NORM_IN_TRAINING);
    bz_shape w, y;
    bz_window window = window_of(g, c, &x, &w, &y);
    bz_value first = image(g, c, form & (FORWARD | POOL) ? x : y);
    if (form == POOL)
        return bz_pool_windows(g, first, &window, y.dims + 1);
    if (form == WEIGHTS_GRADIENT)
        return bz_conv_weights(g, first, image(g, c, x), &window);
    bz_value weights = c->weights_vary ? image(g, c, w) : test_weights(g, c->type, w, 0.25);
    bz_value result = form == FORWARD ? bz_conv(g, first, weights, &window, y.dims + 1)
                                      : bz_conv_transpose(g, first, weights, &window, x.dims + 1);
    return test_apply_epilogue(g, result, c->epilogue);
}

void window_build(bz_graph *g, const void *problem) {
    const window_problem *p = problem;
    bz_shape x = {0};
    for (const int64_t *size = p->of->x; *size; size++)
        x.dims[x.rank++] = *size > 0 ? bz_dim_of(*size) : test_extent(g, 1, -*size, -2 * *size);
    bz_output(g, build_form(g, p->of, p->form, x));
}
