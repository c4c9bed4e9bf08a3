/* The simd engine's float kernels. */
#include "simd_cases.h"

#include "backends/cpu/isa.h"

#include <math.h>
#include <stdio.h>

/* Returns the fewest choices that any run had. */
static int check(const char *name, test_builder *build, const void *argument, double tolerance) {
    return simd_check((test_case){name, build, argument, .tolerance = tolerance}, 1).choices;
}

static bz_value operand(bz_graph *g, bz_shape shape, bool constant) {
    return constant ? test_weights(g, BRAZE_FLOAT32, shape, 0.25) : bz_input(g, BRAZE_FLOAT32, shape);
}

/* An operand whose last axis is stored at position `stored`. */
static bz_value moved_operand(bz_graph *g, bz_shape shape, int stored, bool constant) {
    bz_dim last = shape.dims[shape.rank - 1];
    for (int i = shape.rank - 1; i > stored; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[stored] = last;
    return bz_move_axis(g, operand(g, shape, constant), stored, -1);
}

/* NaN where x is below -0.99. */
static bz_value with_nans(bz_graph *g, bz_value x) { return bz_unary(g, BZ_SQRT, bz_add(g, x, bz_like(g, x, 0.99))); }

typedef struct epilogue {
    bool bias, residual, clamp, leaky;
    bz_function activation;
} epilogue;

static void finish(bz_graph *g, bz_value y, const epilogue *e) {
    if (e->bias)
        y = bz_add(g, y, operand(g, BZ_DIMS(bz_size(y, -1)), true));
    if (e->residual)
        y = bz_add(g, y, operand(g, y->shape, false));
    if (e->clamp)
        y = bz_clamp(g, y, bz_like(g, y, -0.25), bz_like(g, y, 0.5));
    if (e->leaky)
        y = bz_select(g, bz_binary(g, BZ_LESS, y, bz_like(g, y, 0)), bz_mul(g, y, bz_like(g, y, 0.125)), y);
    bz_output(g, e->activation ? bz_unary(g, e->activation, y) : y);
}

typedef struct matmul_case {
    const char *name;
    int64_t a[SIMD_RANK], b[SIMD_RANK];
    epilogue epilogue;
    bool variable, transposed, nans; /* b is an input; b is stored by columns; a has some */
} matmul_case;

static const matmul_case matmuls[] = {
    {"one element", {1, 1}, {1, 1}},
    {"whole tiles", {12, 32}, {32, 128}, {.bias = true, .residual = true, .activation = BZ_RELU}},
    {"ragged everywhere", {13, 37}, {37, 83}, {.bias = true, .residual = true, .clamp = true}},
    {"three vectors wide", {9, 10}, {10, 48}, {.bias = true, .leaky = true}, .transposed = true},
    {"one row", {1, 130}, {130, 300}, {.bias = true, .activation = BZ_GELU}, .transposed = true},
    {"two rows", {2, 70}, {70, 200}, {.residual = true, .activation = BZ_TANH}, .variable = true},
    {"one column", {100, 70}, {70, 1}, {.bias = true, .activation = BZ_SIGMOID}, .variable = true},
    {"deeper than a block", {50, 4500}, {4500, 20}, {.bias = true, .residual = true, .activation = BZ_SILU}},
    {"taller than a block", {250, 300}, {300, 112}, {.activation = BZ_GELU_TANH}},
    {"batches that broadcast", {2, 1, 7, 9}, {1, 3, 9, 20}, {.bias = true}, .variable = true},
    {"batches of weights", {3, 2, 5, 16}, {3, 1, 16, 33}, {.activation = BZ_HARD_SWISH}, .transposed = true},
    {"rows that vary", {2, -7, 24}, {24, 40}, {.bias = true, .residual = true}},
    {"columns that vary", {3, 24}, {24, -40}, .variable = true, .transposed = true},
    {"NaN passes a ReLU", {60, 16}, {16, 70}, {.activation = BZ_RELU}, .nans = true},
};

static void build_matmul(bz_graph *g, const void *argument) {
    const matmul_case *c = argument;
    bz_value a = operand(g, simd_shape(g, c->a), false);
    bz_shape shape = simd_shape(g, c->b);
    bz_value b = moved_operand(g, shape, shape.rank - 1 - c->transposed, !c->variable);
    finish(g, bz_matmul(g, c->nans ? with_nans(g, a) : a, b), &c->epilogue);
}

static void products_match(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(matmuls); i++)
        assert_int_equal(check(matmuls[i].name, build_matmul, &matmuls[i], 0), 2);
}

typedef struct window_case {
    const char *name;
    int64_t x[SIMD_RANK], kernel[BZ_MAX_SPATIAL], outputs;
    int64_t pad, stride, dilation, groups; /* 0 means 1, but for the padding */
    epilogue epilogue;
    bz_reduction reduction;
    int choices; /* at least */
    bool variable, channels_first, nans;
} window_case;

static const window_case convolutions[] = {
    {"pointwise", {2, 5, 7, 24}, {1, 1}, 40, .epilogue = {.bias = true, .residual = true, .activation = BZ_RELU}},
    {"pointwise with a stride", {1, 9, 9, 16}, {1, 1}, 32, .stride = 2},
    {"channels end mid-vector", {1, 9, 10, 19}, {3, 3}, 35, 1, .epilogue = {true, true, true}, .choices = 3},
    {"many tiles", {2, 30, 26, 16}, {3, 3}, 16, 1, .epilogue = {.bias = true, .activation = BZ_SILU}, .choices = 3},
    {"many channels", {1, 5, 5, 520}, {3, 3}, 64, 1, .channels_first = true, .choices = 3},
    {"no padding", {1, 7, 8, 32}, {3, 3}, 16, .variable = true, .choices = 3},
    {"an image that varies", {1, -6, 7, 16}, {3, 3}, 20, 1, .epilogue = {.residual = true}, .choices = 3},
    {"a batch that varies", {-2, 12, 12, 16}, {3, 3}, 8, 1, .choices = 3},
    {"three axes", {1, 3, 6, 5, 17}, {3, 3, 3}, 18, 1, .channels_first = true, .choices = 3},
    {"one axis", {2, 50, 16}, {5}, 24, 2, 2, 3},
    {"kernel wider than the image", {1, 2, 2, 16}, {5, 5}, 8, 2},
    {"a stem", {1, 23, 21, 3}, {7, 7}, 64, 3, 2, .epilogue = {.bias = true, .clamp = true}, .channels_first = true},
    {"a stem of three axes", {-1, 4, 9, 9, 3}, {3, 5, 5}, 16, 1, 2},
    {"patches", {1, 17, 18, 3}, {4, 4}, 24, 0, 4, .channels_first = true},
    {"uneven groups", {1, 6, 6, 15}, {3, 3}, 21, 1, .groups = 3, .epilogue = {true, true}, .variable = true},
    {"a depth multiplier", {1, 6, 6, 5}, {3, 3}, 10, 1, .groups = 5},
    {"depthwise", {2, 9, 15, 32}, {3, 3}, 32, 1, .groups = 32, .epilogue = {true, true, true}, .choices = 2},
    {"depthwise, wide", {1, 3, 9, 256}, {3, 3}, 256, 1, 2, .groups = 256, .epilogue = {.leaky = true}, .choices = 2},
    {"depthwise 5x5", {1, 7, -9, 21}, {5, 5}, 21, 2, .groups = 21, .epilogue = {.activation = BZ_SILU}, .choices = 2},
    {"depthwise 5x5 with a stride", {1, 7, 30, 20}, {5, 5}, 20, 2, 2, .groups = 20, .variable = true, .choices = 2},
    {"depthwise 7x7", {1, 7, 15, 16}, {7, 7}, 16, 3, .groups = 16, .epilogue = {.bias = true}, .choices = 2},
    {"depthwise, dilated", {1, 9, 9, 3}, {3, 2}, 3, 2, 1, 2, 3, .epilogue = {true, true}, .choices = 2},
    {"depthwise NaN", {1, 9, 9, 16}, {3, 3}, 16, .groups = 16, .epilogue = {.clamp = true}, .nans = true, .choices = 2},
    {"groups of 2", {1, 5, 15, 6}, {3, 3}, 6, 1, .groups = 3, .choices = 2},
    {"groups of 4", {1, 5, 15, 36}, {3, 3}, 36, 1, .groups = 9, .epilogue = {.bias = true}, .choices = 2},
    {"groups of 4 with a stride", {1, 5, 30, 32}, {3, 3}, 32, 1, 2, .groups = 8, .choices = 2},
    {"groups of 8", {1, 5, 15, 32}, {3, 3}, 32, 1, .groups = 4, .channels_first = true},
    {"groups of 16 with a stride", {1, 5, 29, 32}, {3, 3}, 32, 1, 2, .groups = 2},
    {"groups of 3 to 16", {1, 20, 6}, {4}, 32, 1, .groups = 2},
};

static const window_case transposed_convolutions[] = {
    {"doubling", {2, 5, 6, 16}, {2, 2}, 24, 0, 2, .epilogue = {true, true, true}},
    {"overlapping", {1, -5, 4, 9}, {4, 3}, 17, 1, 2, .channels_first = true},
    {"phases with no tap", {1, 4, 4, 8}, {2, 1}, 8, 0, 3, .epilogue = {.bias = true}},
    {"dilated groups", {1, 9, 12}, {5}, 8, 3, 4, 2, 2, .variable = true},
    {"three axes", {1, 3, 3, 4, 16}, {3, 3, 3}, 4, 1, .choices = 3},
    {"depthwise",
     {2, 5, 9, 20},
     {3, 3},
     20,
     1,
     2,
     .groups = 20,
     .epilogue = {true, true, .activation = BZ_TANH},
     .choices = 2},
    {"depthwise phases with no tap",
     {1, 4, 4, 16},
     {1, 2},
     16,
     0,
     3,
     .groups = 16,
     .epilogue = {.bias = true},
     .choices = 2},
    {"groups of 4", {1, 4, 9, 32}, {3, 3}, 32, 1, .groups = 8, .variable = true, .choices = 2},
};

static const window_case pools[] = {
    {"largest", {2, 11, 12, 64}, {3, 3}, .pad = 1, .stride = 2, .reduction = BZ_REDUCE_MAX},
    {"largest passes NaN", {1, 9, 9, 19}, {2, 2}, .dilation = 2, .reduction = BZ_REDUCE_MAX, .nans = true},
    {"mean of what is inside", {1, -6, 7, 70}, {3, 4}, .pad = 2, .reduction = BZ_REDUCE_MEAN},
    {"mean of a whole image", {1, 7, 7, 1024}, {7, 7}, .reduction = BZ_REDUCE_MEAN},
    {"sum over three axes", {1, 4, 5, 6, 3}, {2, 2, 3}, .pad = 1, .reduction = BZ_REDUCE_SUM},
};

/* Fills in the result's spatial dimensions. */
static bz_window window_of(bz_graph *g, const window_case *c, bz_value x, bool transposed, bz_dim *spatial) {
    bz_window w = {.groups = bz_max(c->groups, 1), .reduction = c->reduction};
    for (int i = 0; i < x->shape.rank - 2; i++) {
        w.kernel[i] = c->kernel[i];
        w.strides[i] = bz_max(c->stride, 1);
        w.dilations[i] = bz_max(c->dilation, 1);
        w.before[i] = c->pad;
        bz_dim stride = bz_dim_of(w.strides[i]), size = bz_size(x, i + 1);
        bz_dim growth = bz_dim_of((w.kernel[i] - 1) * w.dilations[i] + 1 - 2 * c->pad - w.strides[i]);
        spatial[i] = transposed ? bz_dim_add(g, bz_dim_mul(g, size, stride), growth)
                                : bz_dim_div(g, bz_dim_sub(g, size, growth), stride);
    }
    return w;
}

static bz_value image_of(bz_graph *g, const window_case *c) {
    bz_shape shape = simd_shape(g, c->x);
    bz_value x = moved_operand(g, shape, c->channels_first ? 1 : shape.rank - 1, false);
    return c->nans ? with_nans(g, x) : x;
}

static void build_either_convolution(bz_graph *g, const window_case *c, bool transposed) {
    bz_value x = image_of(g, c);
    bz_dim spatial[BZ_MAX_SPATIAL];
    bz_window window = window_of(g, c, x, transposed, spatial);
    int last = x->shape.rank - 1;
    bz_shape shape = {last + 1, {bz_dim_of(transposed ? c->x[last] : c->outputs)}};
    for (int i = 1; i < last; i++)
        shape.dims[i] = bz_dim_of(c->kernel[i - 1]);
    shape.dims[last] = bz_dim_of((transposed ? c->outputs : c->x[last]) / window.groups);
    bz_value w = moved_operand(g, shape, c->channels_first ? 1 : last, !c->variable);
    finish(g, (transposed ? bz_conv_transpose : bz_conv)(g, x, w, &window, spatial), &c->epilogue);
}

static void build_convolution(bz_graph *g, const void *c) { build_either_convolution(g, c, false); }
static void build_transposed_convolution(bz_graph *g, const void *c) { build_either_convolution(g, c, true); }

static void build_weights_gradient(bz_graph *g, const void *argument) {
    const window_case *c = argument;
    bz_value x = operand(g, simd_shape(g, c->x), false);
    bz_shape shape = x->shape;
    bz_window window = window_of(g, c, x, false, shape.dims + 1);
    shape.dims[shape.rank - 1] = bz_dim_of(c->outputs);
    bz_output(g, bz_conv_weights(g, operand(g, shape, false), x, &window));
}

static void build_pool(bz_graph *g, const void *argument) {
    bz_value x = image_of(g, argument);
    bz_dim spatial[BZ_MAX_SPATIAL];
    bz_window window = window_of(g, argument, x, false, spatial);
    bz_output(g, bz_pool_windows(g, x, &window, spatial));
}

static void convolutions_match(void **state) {
    (void)state;
    for (const window_case *c = convolutions; c < convolutions + BZ_COUNT(convolutions); c++)
        assert_in_range(check(c->name, build_convolution, c, 2e-5), c->choices, BZ_MAX_CHOICES);
}

/* A clamp hides the size of the sums, and so of their errors. */
static void check_bfloats(const char *name, test_builder *build, const void *argument, const epilogue *e) {
    simd_check((test_case){name, build, argument, .precision = BZ_BF16, .tolerance = e->clamp ? 6e-2 : 1e-2}, 1);
}

static void bfloat_products_match(void **state) {
    (void)state;
    if (!bz_processor_info()->has_bfloat_dots)
        skip_because("the processor has no bfloat16 products");
    for (const matmul_case *c = matmuls; c < matmuls + BZ_COUNT(matmuls); c++)
        check_bfloats(c->name, build_matmul, c, &c->epilogue);
    for (const window_case *c = convolutions; c < convolutions + BZ_COUNT(convolutions); c++)
        check_bfloats(c->name, build_convolution, c, &c->epilogue);
}

static int64_t draw(uint64_t *state, int64_t lowest, int64_t highest) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return lowest + (int64_t)(*state >> 33) % (highest - lowest + 1);
}

/* Half of them suit Winograd or a sliding window. */
static window_case random_convolution(uint64_t seed) {
    uint64_t *s = &seed;
    int64_t spatial = draw(s, 1, 3), kind = draw(s, 0, 3), inputs = kind == 0 ? draw(s, 16, 40) : draw(s, 1, 20);
    window_case c = {
        .x = {draw(s, 1, 2)}, .outputs = draw(s, 1, 90), .pad = draw(s, 0, 2), .stride = 1, .dilation = 1, .groups = 1};
    if (kind > 0) {
        c.stride = draw(s, 1, 3);
        c.dilation = draw(s, 0, 3) ? 1 : 2;
        c.groups = draw(s, 1, kind == 1 ? 24 : kind);
    }
    if (kind == 1)
        c.outputs = inputs = draw(s, 0, 1) ? 1 : 1 << draw(s, 1, 3);
    for (int i = 0; i < spatial; i++) {
        c.kernel[i] = kind == 0 || draw(s, 0, 1) ? 3 : draw(s, 1, 7 - spatial);
        c.x[i + 1] = (c.kernel[i] - 1) * c.dilation + draw(s, 1, 36 / (spatial * spatial));
    }
    c.x[spatial + 1] = inputs * c.groups;
    c.outputs *= c.groups;
    int64_t flags = draw(s, 0, 63);
    c.epilogue = (epilogue){flags & 1, flags & 2, .activation = flags & 4 ? BZ_RELU : flags & 8 ? BZ_GELU : 0};
    c.variable = flags & 16;
    c.channels_first = flags & 32;
    return c;
}

static void random_convolutions_match(void **state) {
    (void)state;
    for (int seed = 0; seed < 40; seed++) {
        char name[32];
        snprintf(name, sizeof name, "seed %d", seed);
        window_case c = random_convolution((uint64_t)seed * 0x9E3779B97F4A7C15U);
        check(name, build_convolution, &c, 2e-5);
        check(name, build_weights_gradient, &c, 0);
        c.pad = 0;
        check(name, build_transposed_convolution, &c, 2e-5);
        c.reduction = seed % 2 ? BZ_REDUCE_MAX : BZ_REDUCE_MEAN;
        check(name, build_pool, &c, 0);
    }
}

static void direct_engine_has_no_winograd(void **state) {
    (void)state;
    static const window_case c = {"NaN in a 3x3", {1, 16, 16, 16}, {3, 3}, 16, 1, .nans = true};
    assert_int_equal(simd_check((test_case){c.name, build_convolution, &c, "simd-direct"}, 1).choices, 1);
}

static void transposed_convolutions_match(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(transposed_convolutions); i++) {
        const window_case *c = &transposed_convolutions[i];
        assert_in_range(check(c->name, build_transposed_convolution, c, 2e-5), c->choices, BZ_MAX_CHOICES);
    }
}

static void weights_gradients_match(void **state) {
    (void)state;
    for (const window_case *c = convolutions; c < convolutions + BZ_COUNT(convolutions); c++)
        check(c->name, build_weights_gradient, c, 0);
    const window_case both_ways = {"blocks of outputs and of inputs", {1, 5, 3, 130}, {3, 3}, 135, 1};
    check(both_ways.name, build_weights_gradient, &both_ways, 2);
}

static void pools_match(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(pools); i++)
        check(pools[i].name, build_pool, &pools[i], 0);
}

typedef struct row_case {
    const char *name;
    int64_t x[SIMD_RANK];
    double factor, shift; /* x is multiplied, and then moved */
    int norm_axes;        /* 0 for a softmax */
    bool logarithm, plain, uncentred, nans, per_row;
} row_case;

static const row_case rows[] = {
    {"softmax", {300, 77}, 5},
    {"softmax of large scores", {3, -9}, 300, 1000},
    {"softmax of a long row", {2, 50000}, 3},
    {"softmax passes NaN", {40, 33}, 1, .nans = true},
    {"log softmax", {2, 5, 130}, 100, .logarithm = true},
    {"layer norm", {-100, 200}, 1, .norm_axes = 1},
    {"layer norm far from zero", {3, 5, 13}, 1, 10, .norm_axes = 2},
    {"layer norm without weights", {4, 3}, 1, .norm_axes = 1, .plain = true},
    {"a scale and a bias for each row", {2, 3, 150}, 1, .norm_axes = 1, .per_row = true},
    {"RMS norm", {4, 128}, 1, 1, .norm_axes = 1, .uncentred = true},
};

static void build_rows(bz_graph *g, const void *argument) {
    const row_case *c = argument;
    bz_value x = operand(g, simd_shape(g, c->x), false);
    x = bz_add(g, bz_mul(g, c->nans ? with_nans(g, x) : x, bz_like(g, x, c->factor)), bz_like(g, x, c->shift));
    int axis = x->shape.rank - c->norm_axes;
    if (!c->norm_axes) {
        bz_output(g, bz_softmax(g, x, -1, c->logarithm));
        return;
    }
    bz_shape shape = c->per_row ? BZ_DIMS(bz_size(x, axis - 1), bz_dim_of(1)) : simd_shape(g, c->x + axis);
    bz_value scale = c->plain ? NULL : operand(g, shape, true);
    bz_value bias = c->plain || c->uncentred ? NULL : operand(g, shape, false);
    bz_output(g, bz_layer_norm(g, x, scale, bias, axis, 1e-5, !c->uncentred));
}

static void rows_match(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(rows); i++)
        check(rows[i].name, build_rows, &rows[i], 0);
}

typedef struct attention_case {
    const char *name;
    int64_t batch, queries, keys, heads, groups, depth, width;
    unsigned bias_axes; /* those of [B, H, S, T] that the bias has, from the highest bit down */
    bool causal, heads_first, keys_transposed;
} attention_case;

static const attention_case attentions[] = {
    {"plain", 2, 50, 50, 3, 3, 16, 16},
    {"ragged, with a mask", 2, 7, 21, 2, 2, 9, 11, 0x9, .heads_first = true},
    {"causal, with a bias", 1, 61, 70, 2, 2, 32, 64, 0x7, .causal = true, .keys_transposed = true},
    {"grouped heads", 1, 13, 13, 6, 2, 8, 8, 0x6, .causal = true},
    {"decoding", 2, 1, -37, 4, 2, 24, 20, 0x1, .causal = true, .heads_first = true},
    {"decoding from transposed keys", 1, 1, 30, 2, 2, 20, 8, .keys_transposed = true},
    {"queries that see no key", 1, 12, 5, 1, 1, 8, 8, .causal = true},
    {"many keys", 1, 6, 3000, 1, 1, 8, 8},
};

static bz_value heads_of(bz_graph *g, const attention_case *c, bz_dim length, int64_t heads, int64_t width) {
    bz_dim b = bz_dim_of(c->batch), h = bz_dim_of(heads), w = bz_dim_of(width);
    return c->heads_first ? bz_move_axis(g, operand(g, BZ_DIMS(b, h, length, w), false), 1, 2)
                          : operand(g, BZ_DIMS(b, length, h, w), false);
}

static void build_attention(bz_graph *g, const void *argument) {
    const attention_case *c = argument;
    bz_dim batch = bz_dim_of(c->batch), queries = simd_dim(g, c->queries), keys = simd_dim(g, c->keys);
    bz_value q = heads_of(g, c, queries, c->heads, c->depth), v = heads_of(g, c, keys, c->groups, c->width);
    bz_shape transposed = BZ_DIMS(batch, bz_dim_of(c->groups), bz_dim_of(c->depth), keys);
    bz_value k = c->keys_transposed ? bz_move_axis(g, operand(g, transposed, false), 3, 1)
                                    : heads_of(g, c, keys, c->groups, c->depth);
    bz_shape scores = BZ_DIMS(batch, bz_dim_of(c->heads), queries, keys);
    for (int i = 0; i < 4; i++)
        scores.dims[i] = c->bias_axes >> (3 - i) & 1 ? scores.dims[i] : bz_dim_of(1);
    bz_output(g, bz_attention(g, q, k, v, c->bias_axes ? operand(g, scores, false) : NULL, 0.7, c->causal));
}

static void attention_matches(void **state) {
    (void)state;
    for (size_t i = 0; i < BZ_COUNT(attentions); i++)
        check(attentions[i].name, build_attention, &attentions[i], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match),
        cmocka_unit_test(convolutions_match),
        cmocka_unit_test(transposed_convolutions_match),
        cmocka_unit_test(direct_engine_has_no_winograd),
        cmocka_unit_test(random_convolutions_match),
        cmocka_unit_test(bfloat_products_match),
        cmocka_unit_test(pools_match),
        cmocka_unit_test(weights_gradients_match),
        cmocka_unit_test(rows_match),
        cmocka_unit_test(attention_matches),
    };
    return cmocka_run_group_tests(tests, simd_open_devices, simd_close_devices);
}
