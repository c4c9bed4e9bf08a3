/* Our own tensor-core kernels, on every choice. The stand-in runs those of mma.sync, and only a real card those of
 * wgmma. */
#include "vendor_cases.h"

#include "passes/passes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Skips the test unless the tensor cores take its type, which before capability 8.0 is float16 alone. */
static bz_device *device_for(bool is_float16) {
    bz_device *device = test_device(getenv("TEST_TARGET") ? "gpu" : "cuda");
    const bz_gpu_properties *gpu = bz_gpu_properties_of(device);
    if (!gpu->has_mma || (!is_float16 && gpu->capability < 80))
        skip_because("the GPU has no tensor cores for this type");
    return device;
}

typedef struct product_case {
    const char *name;
    int64_t x[6], w[6]; /* a product when w has two dimensions */
    test_epilogue epilogue;
    int32_t strides[3], before[3], after[3];
    int64_t dilation, groups;
    int64_t skipped_channels, spare_channels; /* x is a slice of a wider tensor */
    bool is_bfloat, rows_vary, width_varies, sides_vary, is_transposed;
    bool has_infinities; /* a few elements of x, which must reach only their own windows and groups */
    bool is_wide;        /* float32 */
} product_case;

static const product_case products[] = {
    {"a product with ragged edges", {2, 75, 200}, {200, 136}, {true, true, BZ_RELU}},
    {"a long sum", {40, 1104}, {1104, 96}, {true, false, BZ_GELU}},
    {"several tiles for each block", {36000, 24}, {24, 40}, {true, true}},
    {"wide tiles in turns", {9000, 72}, {72, 264}, {false, false, BZ_SILU}},
    {"eight channels, in bfloat16", {300, 8}, {8, 24}, {true, false, BZ_GELU_TANH}, .is_bfloat = true},
    {"eight columns", {700, 32}, {32, 8}, {true}},
    {"rows that vary", {2, 50, 64}, {64, 64}, {false, true, BZ_HARD_SWISH}, .rows_vary = true},
    {"3x3", {3, 9, 11, 72}, {40, 3, 3, 72}, {true, true, BZ_RELU}, .before = {1, 1}, .after = {1, 1}},
    {"uneven windows", {2, 13, 17, 32}, {64, 2, 3, 32}, {true}, {2, 3}, {0, 2}, {1, 0}, .dilation = 2},
    {"1x1 with a stride", {2, 14, 14, 64}, {128, 1, 1, 64}, {true, false, BZ_SIGMOID}, {2, 2}},
    {"a row of taps as one pixel", {2, 15, 15, 16}, {64, 4, 4, 16}, {true, false, BZ_RELU}},
    {"small groups", {2, 10, 10, 96}, {96, 3, 3, 8}, {true}, .before = {1, 1}, .after = {1, 1}, .groups = 12},
    {"a slice of the channels", {2, 9, 9, 32}, {32, 3, 3, 32}, {true}, .skipped_channels = 24},
    {"1x1 over a slice", {3, 5, 1, 64}, {40, 1, 1, 64}, {true}, .rows_vary = true, .skipped_channels = 8},
    {"one axis", {2, 90, 40}, {48, 5, 40}, {false, false, BZ_TANH}, {2}, {2}, {2}},
    {"three axes", {2, 4, 6, 7, 64}, {64, 3, 2, 3, 64}, {true, true}, {1, 2, 1}, {1, 0, 1}, {1, 1, 0}},
    {"images that vary", {3, 7, 7, 64}, {64, 3, 3, 64}, {true}, .before = {1, 1}, .after = {1, 1}, .rows_vary = true},
    {"sides that vary", {2, 9, 12, 32}, {32, 3, 3, 32}, {true}, .before = {1, 1}, .after = {1, 1}, .sides_vary = true},
    {"sides that vary under a stride",
     {1, 9, 9, 16},
     {32, 3, 3, 16},
     {true},
     {2, 2},
     .after = {1, 1},
     .sides_vary = true},
    {"sides that vary, a row of taps", {1, 9, 12, 8}, {32, 4, 4, 8}, {true}, .sides_vary = true},
    {"channels that end within 16 bytes", {70, 77}, {77, 24}, {true}, .spare_channels = 3},
    {"infinities in a product", {300, 136}, {136, 48}, {true, true}, .has_infinities = true},
    {"infinities in small groups",
     {2, 10, 10, 96},
     {96, 3, 3, 4},
     {true},
     .before = {1, 1},
     .after = {1, 1},
     .groups = 24,
     .has_infinities = true},
    {"groups of 48",
     {2, 70, 144},
     {144, 9, 48},
     {true, false, BZ_GELU},
     .before = {4},
     .after = {4},
     .groups = 3,
     .has_infinities = true},
    {"groups that widen", {2, 9, 9, 120}, {280, 3, 3, 24}, {true, true}, {2, 2}, .groups = 5, .has_infinities = true},
    {"groups wider than a tile", {1, 12, 12, 272}, {320, 1, 1, 136}, {true}, .groups = 2},
    {"a strided row of taps", {2, 21, 22, 4}, {32, 7, 7, 4}, {true}, {2, 2}, .has_infinities = true},
};

static void build_product(bz_graph *g, const void *argument) {
    const product_case *c = argument;
    braze_dtype type = c->is_wide ? BRAZE_FLOAT32 : c->is_bfloat ? BRAZE_BFLOAT16 : BRAZE_FLOAT16;
    bz_shape shape = test_shape(c->x);
    if (c->rows_vary)
        shape.dims[0] = test_extent(g, 1, c->x[0], 9);
    if (c->width_varies)
        shape.dims[1] = test_extent(g, 2, c->x[1], 40);
    for (int axis = 1; c->sides_vary && axis <= 2; axis++)
        shape.dims[axis] = test_extent(g, 6 + axis, c->x[axis], 19 + axis);
    bz_dim channels = shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 1].constant += c->skipped_channels + c->spare_channels;
    bz_value x = bz_slice(g, bz_input(g, type, shape), -1, bz_dim_of(c->skipped_channels), channels, 1);
    if (c->has_infinities)
        x = bz_select(g, bz_binary(g, BZ_LESS, x, bz_like(g, x, -0.997)), bz_like(g, x, INFINITY), x);
    bz_value w = test_weights(g, type, test_shape(c->w), 0.2);
    bz_window window = {.groups = c->groups};
    bz_dim spatial[3];
    for (int i = 0; i < w->shape.rank - 2; i++) {
        window.strides[i] = bz_max(c->strides[i], 1);
        window.dilations[i] = bz_max(c->dilation, 1);
        window.before[i] = c->before[i];
        int64_t span = (c->w[i + 1] - 1) * window.dilations[i] + 1;
        bz_dim slack = bz_dim_of(c->before[i] + c->after[i] + window.strides[i] - span);
        bz_dim stride = bz_dim_of(window.strides[i]);
        spatial[i] = c->is_transposed ? bz_dim_sub(g, bz_dim_mul(g, shape.dims[i + 1], stride), slack)
                                      : bz_dim_div(g, bz_dim_add(g, shape.dims[i + 1], slack), stride);
    }
    bz_value y = w->shape.rank == 2 ? bz_matmul(g, x, w)
                                    : (c->is_transposed ? bz_conv_transpose : bz_conv)(g, x, w, &window, spatial);
    bz_output(g, test_apply_epilogue(g, y, c->epilogue));
}

static void check_product(const product_case *c, bz_precision precision, double tolerance) {
    bz_device *device = device_for(!c->is_wide && !c->is_bfloat);
    const char *engine = bz_gpu_properties_of(device)->capability == 90 ? "hopper" : "mma";
    test_claimed(device,
                 &(test_case){c->name, build_product, c, engine, .precision = precision, .tolerance = tolerance});
}

static void product_matches_reference(void **state) { check_product(*state, BZ_FP32, 0); }

/* The tolerance is that of a float32 sum in any order. TF32 alone is 200 times as far off. */
static void float_product_keeps_its_accuracy(void **state) {
    product_case c = *(const product_case *)*state;
    c.is_wide = true;
    check_product(&c, BZ_FP32, 1.5e-6);
}

static void tf32_product_is_rounded(void **state) {
    (void)state;
    static const product_case c = {"tf32", {2, 9, 11, 72}, {136, 3, 3, 72}, {true, true, BZ_RELU}, .is_wide = true};
    check_product(&c, BZ_TF32, 6e-4);
}

typedef struct attention_case {
    const char *name;
    int64_t queries, keys, heads, groups, width;
    int64_t bias[5];
    bool is_causal, is_bfloat, keys_vary, queries_vary, hides_rows, is_wide, has_ends;
} attention_case;

static const attention_case attentions[] = {
    {"whole tiles", 128, 128, 3, 3, 64},
    {"ragged tiles", 197, 197, 2, 2, 64},
    {"causal, with a past and grouped heads", 70, 333, 4, 2, 32, .is_causal = true},
    {"a mask of keys", 50, 50, 2, 2, 40, {2, 1, 1, 50}},
    {"a full bias, in bfloat16", 33, 81, 2, 1, 128, {1, 2, 33, 81}, .is_bfloat = true},
    {"one query over a growing cache", 1, 70, 4, 4, 64, .keys_vary = true},
    {"more tiles than stages, of wide heads", 200, 700, 1, 1, 80},
    {"the widest heads", 40, 50, 1, 1, 256},
    {"causal over several blocks", 400, 400, 1, 1, 64, .is_causal = true},
    {"sentences that vary", 150, 150, 2, 1, 64, .is_causal = true, .keys_vary = true, .queries_vary = true},
    {"causal queries before the first key", 200, 60, 1, 1, 64, .is_causal = true, .hides_rows = true},
    {"queries that see no key", 20, 70, 2, 2, 16, {2, 1, 20, 1}, .hides_rows = true},
    {"rows with their own ends", 150, 260, 2, 1, 64, .hides_rows = true, .has_ends = true},
    {"float32 attention: rows with their own ends", 70, 90, 2, 1, 32, .hides_rows = true, .is_wide = true,
     .has_ends = true},
    {"float32 attention: ragged tiles", 197, 197, 2, 2, 64, .is_wide = true},
    {"float32 attention: causal, with a past", 70, 333, 4, 2, 20, .is_causal = true, .is_wide = true},
    {"float32 attention: a full bias and wide heads", 33, 81, 2, 1, 160, {1, 2, 33, 81}, .is_wide = true},
    {"float32 attention: sentences that vary", 150, 150, 2, 1, 32, .is_causal = true, .keys_vary = true,
     .queries_vary = true, .is_wide = true},
    {"float32 attention: queries that see no key",
     20,
     70,
     2,
     2,
     16,
     {2, 1, 20, 1},
     .hides_rows = true,
     .is_wide = true},
};

/* Keys and values are halves of one tensor, as a merged projection gives them. */
static void build_attention(bz_graph *g, const void *argument) {
    const attention_case *c = argument;
    braze_dtype type = c->is_wide ? BRAZE_FLOAT32 : c->is_bfloat ? BRAZE_BFLOAT16 : BRAZE_FLOAT16;
    bz_dim keys = c->keys_vary ? test_extent(g, 1, c->keys, 300) : bz_dim_of(c->keys), groups = bz_dim_of(c->groups);
    bz_dim queries = c->queries_vary ? keys : bz_dim_of(c->queries);
    bz_value q = bz_input(g, type, BZ_DIMS(bz_dim_of(2), queries, bz_dim_of(c->heads), bz_dim_of(c->width)));
    bz_value both = bz_input(g, type, BZ_DIMS(bz_dim_of(2), keys, bz_dim_of(2 * c->groups), bz_dim_of(c->width)));
    bz_value bias = c->bias[0] ? bz_input(g, type, test_shape(c->bias)) : NULL;
    if (bias && c->hides_rows)
        bias = bz_select(g, bz_binary(g, BZ_LESS, bias, bz_like(g, bias, 0)), bz_like(g, bias, -INFINITY), bias);
    if (c->has_ends) { /* the first row's begin below 0, and the second's stop rising before the last key */
        bz_value starts = bz_constant(g, BRAZE_INT64, BZ_SHAPE(2, 1, 1, 1), (int64_t[]){-3, c->keys - c->queries + 1});
        bias = bz_binary(g, BZ_MIN, bz_add(g, starts, bz_iota_along(g, 4, 2, queries)),
                         bz_integer(g, BRAZE_INT64, c->keys - 9));
    }
    bz_output(g,
              bz_attention(g, q, bz_slice(g, both, 2, bz_dim_of(0), groups, 1), bz_slice(g, both, 2, groups, groups, 1),
                           bias, 0.7, c->is_causal * BZ_ATTENTION_CAUSAL | c->hides_rows * BZ_ATTENTION_GUARDED));
}

static void attention_matches_reference(void **state) {
    const attention_case *c = *state;
    test_claimed(device_for(!c->is_wide && !c->is_bfloat),
                 &(test_case){c->name, build_attention, c, "flash", .tolerance = c->is_wide ? 2e-6 : 0});
}

/* The passes reshape these for the tensor cores. */
static const product_case misfits[] = {
    {"7x7 over three channels", {2, 30, 26, 3}, {16, 7, 7, 3}, {true, false, BZ_RELU}, {2, 2}, {3, 3}, {3, 3}},
    {"patches", {1, 17, 16, 3}, {24, 4, 4, 3}, {true}, {4, 4}},
    {"a clip", {1, 4, 12, 12, 3}, {8, 3, 7, 7, 3}, {0}, {1, 2, 2}, {1, 3, 3}, {1, 3, 3}},
    {"dilated, over one channel", {2, 9, 9, 1}, {8, 3, 3, 1}, {0}, {2, 1}, {2, 2}, {2, 2}, .dilation = 2},
    {"a vocabulary", {2, 5, 16}, {16, 101}, {true}, .rows_vary = true},
    {"a detector's head", {2, 6, 6, 16}, {21, 3, 3, 16}, {true, false, BZ_SIGMOID}},
    {"one column and a residual", {2, 6, 6, 5}, {1, 1, 1, 5}, {true, true, BZ_RELU}},
    {"doubling", {2, 5, 4, 16}, {16, 2, 2, 8}, {true}, {2, 2}, .is_transposed = true},
    {"overlapping, to three channels",
     {1, 5, 6, 8},
     {8, 4, 3, 3},
     {true},
     {2, 2},
     {1, 1},
     {1, 0},
     .is_transposed = true},
    {"a vocoder", {1, 7, 8}, {8, 16, 8}, {true}, {8}, {4}, {4}, .width_varies = true, .is_transposed = true},
    {"cropped past a tap",
     {1, 6, 5, 4, 8},
     {8, 3, 3, 5, 4},
     {0},
     {2, 1, 3},
     {5, 1, 0},
     {-1, 1, 2},
     .is_transposed = true},
};

static void misfit_is_fitted_and_keeps_values(void **state) {
    const product_case *c = *state;
    product_case infinite = *c;
    infinite.has_infinities = true;
    infinite.x[0] = 8;
    test_check(test_device("cpu"), &(test_case){c->name, build_product, c, .optimise = true, .precision = BZ_FP16});
    test_check(test_device("cpu"),
               &(test_case){c->name, build_product, &infinite, .optimise = true, .precision = BZ_FP16});

    bz_error err;
    bz_graph *g = bz_graph_create(&err);
    assert_non_null(g);
    build_product(g, c);
    assert_true(bz_optimise(&g, BRAZE_FLOAT16, &err));
    int fitted = 0;
    for (size_t id = 0; id < g->nodes.count; id++) {
        bz_value v = g->nodes.items[id];
        if (v->op != BZ_OP_CONV && v->op != BZ_OP_MATMUL)
            continue;
        int64_t step = v->op == BZ_OP_CONV ? v->as.window.strides[v->shape.rank - 3] : 1;
        assert_int_equal(bz_size(v, -1).constant % 8, 0);
        assert_int_equal(bz_size(v->inputs[0], -1).constant * step % 8, 0);
        fitted++;
    }
    assert_true(fitted > 0);
    assert_int_equal(bz_shape_varies(g, &g->inputs.items[0]->shape), c->rows_vary || c->width_varies);
    bz_graph_destroy(g);
}

/* An argument picks tests by name, since compiling every choice takes minutes. */
int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    struct CMUnitTest tests[2 * BZ_COUNT(products) + BZ_COUNT(attentions) + BZ_COUNT(misfits) + 1], *next = tests;
    static char wide_names[BZ_COUNT(products)][80];
    for (size_t i = 0; i < BZ_COUNT(misfits); i++)
        *next++ = (struct CMUnitTest){misfits[i].name, misfit_is_fitted_and_keeps_values,
                                      .initial_state = (void *)&misfits[i]};
    for (size_t i = 0; i < BZ_COUNT(attentions); i++)
        *next++ = (struct CMUnitTest){attentions[i].name, attention_matches_reference,
                                      .initial_state = (void *)&attentions[i]};
    for (size_t i = 0; i < BZ_COUNT(products); i++)
        *next++ =
            (struct CMUnitTest){products[i].name, product_matches_reference, .initial_state = (void *)&products[i]};
    for (size_t i = 0; i < BZ_COUNT(products); i++) {
        snprintf(wide_names[i], sizeof wide_names[i], "float32: %s", products[i].name);
        *next++ =
            (struct CMUnitTest){wide_names[i], float_product_keeps_its_accuracy, .initial_state = (void *)&products[i]};
    }
    *next = (struct CMUnitTest)cmocka_unit_test(tf32_product_is_rounded);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
