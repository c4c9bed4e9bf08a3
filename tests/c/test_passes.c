/* Each row builds a graph as an exporter would spell it, and lists the operations that the passes must leave.
 * Its values are then checked against those of the graph as it was built. */
#include "harness.h"

#include "lower/idioms.h"
#include "passes/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bz_value input(bz_graph *g, bz_shape shape) { return bz_input(g, BRAZE_FLOAT32, shape); }
static bz_value weights(bz_graph *g, bz_shape shape) { return test_weights(g, BRAZE_FLOAT32, shape, 0.5); }
static bz_value times(bz_graph *g, bz_value x, double c) { return bz_mul(g, x, bz_like(g, x, c)); }
static bz_value plus(bz_graph *g, bz_value x, double c) { return bz_add(g, x, bz_like(g, x, c)); }
static bz_value relu(bz_graph *g, bz_value x) { return bz_unary(g, BZ_RELU, x); }
static bz_dim some(bz_graph *g) { return test_extent(g, 2, 3, 5); }
#define N(number) bz_dim_of(number)

/* Convolutional networks, with their channels first. */

static bz_value image(bz_graph *g) { return input(g, BZ_DIMS(some(g), N(4), N(5), N(6))); }

static bz_value conv_by(bz_graph *g, bz_value x, bz_value w) {
    bz_window window = {.strides = {1, 1}, .dilations = {1, 1}, .groups = 1};
    bz_dim lost = N(bz_size(w, 1).constant - 1);
    bz_dim spatial[] = {bz_dim_sub(g, bz_size(x, 2), lost), bz_dim_sub(g, bz_size(x, 3), lost)};
    return bz_channels_first(g, bz_conv(g, bz_channels_last(g, x), w, &window, spatial));
}

static bz_value conv(bz_graph *g, bz_value x, int64_t channels) {
    return conv_by(g, x, weights(g, BZ_SHAPE(channels, 1, 1, bz_size(x, 1).constant)));
}

static bz_value batch_norm(bz_graph *g, bz_value x) {
    bz_shape shape = BZ_DIMS(bz_size(x, 1), N(1), N(1));
    bz_value centred = bz_sub(g, x, weights(g, shape));
    return bz_add(g, weights(g, shape), bz_div(g, centred, plus(g, weights(g, shape), 1)));
}

static bz_value pooled(bz_graph *g, bz_value x) { return bz_reduce(g, BZ_REDUCE_MEAN, x, 0xC); }

static bz_value residual_block(bz_graph *g) {
    bz_value x = relu(g, batch_norm(g, conv(g, image(g), 8)));
    return pooled(g, relu(g, bz_add(g, x, batch_norm(g, conv(g, x, 8)))));
}

static bz_value squeeze_excite(bz_graph *g) {
    bz_value x = conv(g, image(g), 8), squeezed = relu(g, batch_norm(g, conv(g, pooled(g, x), 2)));
    return pooled(g, conv(g, bz_mul(g, x, bz_unary(g, BZ_SIGMOID, conv(g, squeezed, 8))), 3));
}

/* Three branches begin alike. A fourth has another activation, and a fifth would lose its residual. */
static bz_value branches(bz_graph *g) {
    bz_value x = relu(g, conv(g, image(g), 16)), parts[5];
    for (int i = 0; i < 3; i++)
        parts[i] = relu(g, batch_norm(g, conv(g, x, 8 + 8 * i)));
    parts[1] = conv(g, parts[1], 8);
    parts[3] = bz_unary(g, BZ_TANH, conv(g, x, 8));
    parts[4] = bz_add(g, conv(g, x, 16), x);
    return bz_concat(g, 5, (bz_value[]){parts[3], parts[0], parts[4], parts[1], parts[2]}, 1);
}

static bz_value channel_shuffle(bz_graph *g) {
    bz_value x = conv(g, image(g), 4);
    x = bz_concat(g, 2, (bz_value[]){x, conv(g, x, 4)}, 1);
    bz_value grouped = bz_reshape(g, x, BZ_DIMS(bz_size(x, 0), N(2), N(4), N(5), N(6)));
    x = bz_reshape(g, bz_move_axis(g, grouped, 1, 2), x->shape);
    return pooled(g, conv(g, bz_slice(g, x, 1, N(3), N(5), 1), 3));
}

static bz_value padded_conv(bz_graph *g, double fill) {
    bz_value x = conv(g, image(g), 4);
    x = bz_pad(g, x, (bz_dim[]){N(0), N(0), N(1), N(2)}, (bz_dim[]){N(0), N(0), N(0), N(1)}, bz_like(g, x, fill));
    return pooled(g, conv_by(g, x, weights(g, BZ_SHAPE(3, 3, 3, 4))));
}
static bz_value zero_pad(bz_graph *g) { return padded_conv(g, 0); }
static bz_value other_pad(bz_graph *g) { return padded_conv(g, 1); }

static bz_value conv_is_output(bz_graph *g) {
    bz_value x = conv(g, image(g), 8);
    bz_output(g, x);
    return times(g, x, 3);
}

static bz_value shift_along_rows(bz_graph *g) {
    return times(g, bz_add(g, conv(g, image(g), 5), weights(g, BZ_SHAPE(5, 1))), 3);
}

static bz_value shared_weights(bz_graph *g) {
    bz_value w = weights(g, BZ_SHAPE(4, 1, 1, 4));
    return pooled(g, conv_by(g, batch_norm(g, conv_by(g, image(g), w)), w));
}

/* Activations and norms. */

static bz_value rows(bz_graph *g) { return input(g, BZ_DIMS(some(g), N(6), N(6))); }

static bz_value gelu_with(bz_graph *g, double root) {
    bz_value x = rows(g), gate = plus(g, bz_unary(g, BZ_ERF, bz_div(g, x, bz_like(g, x, root))), 1);
    return times(g, bz_mul(g, gate, x), 0.5);
}
static bz_value gelu(bz_graph *g) { return gelu_with(g, M_SQRT2); }
static bz_value not_gelu(bz_graph *g) { return gelu_with(g, 1.415); }

static bz_value gelu_tanh(bz_graph *g) {
    bz_value x = rows(g), cube = bz_binary(g, BZ_POW, x, bz_like(g, x, 3));
    bz_value gate = bz_unary(g, BZ_TANH, times(g, bz_add(g, x, times(g, cube, 0.044715)), sqrt(2 / M_PI)));
    return bz_mul(g, times(g, x, 0.5), plus(g, gate, 1));
}

static bz_value silu_of_product(bz_graph *g) {
    bz_value x = times(g, rows(g), 3);
    return bz_mul(g, bz_unary(g, BZ_SIGMOID, x), x);
}

static bz_value hard_swish(bz_graph *g) {
    bz_value x = times(g, rows(g), 5), gate = bz_binary(g, BZ_MIN, relu(g, plus(g, x, 3)), bz_like(g, x, 6));
    return bz_div(g, bz_mul(g, x, gate), bz_like(g, x, 6));
}

static bz_value mean_of(bz_graph *g, bz_value x, int axis, bool keep) {
    bz_value mean = bz_reduce(g, BZ_REDUCE_MEAN, x, 1U << axis);
    return keep ? mean : bz_squeeze(g, mean, axis);
}

static bz_value deviation(bz_graph *g, bz_value x, int axis, bool keep) {
    return bz_unary(g, BZ_SQRT, plus(g, mean_of(g, bz_binary(g, BZ_POW, x, bz_like(g, x, 2)), axis, keep), 1e-5));
}

static bz_value standardised(bz_graph *g, bz_value x, int axis, bool keep) {
    x = bz_sub(g, x, mean_of(g, x, axis, keep));
    return bz_div(g, x, deviation(g, x, axis, keep));
}

static bz_value layer_norm(bz_graph *g) {
    return bz_add(g, bz_mul(g, weights(g, BZ_SHAPE(6)), standardised(g, rows(g), 2, true)), weights(g, BZ_SHAPE(6)));
}

static bz_value norm_lookalike(bz_graph *g) { return standardised(g, input(g, BZ_SHAPE(6, 6)), 1, false); }

static bz_value norm_over_channels(bz_graph *g) {
    return pooled(g, batch_norm(g, standardised(g, conv(g, image(g), 8), 1, true)));
}

static bz_value group_norm(bz_graph *g) {
    bz_value x = conv(g, image(g), 8), groups = bz_reshape(g, x, BZ_DIMS(bz_size(x, 0), N(2), N(120)));
    groups = bz_layer_norm(g, groups, weights(g, BZ_SHAPE(2, 1)), weights(g, BZ_SHAPE(2, 1)), 2, 1e-5, true);
    return pooled(g, conv(g, bz_reshape(g, groups, x->shape), 3));
}

static bz_value rms_norm(bz_graph *g) {
    bz_value x = rows(g);
    return bz_mul(g, bz_mul(g, x, bz_div(g, bz_like(g, x, 1), deviation(g, x, 2, true))), weights(g, BZ_SHAPE(6)));
}

static bz_value tensorflow_norm(bz_graph *g) {
    bz_value x = rows(g), mean = mean_of(g, x, 2, true);
    bz_value f =
        bz_mul(g, bz_div(g, bz_like(g, x, 1), deviation(g, bz_sub(g, x, mean), 2, true)), weights(g, BZ_SHAPE(6)));
    return bz_add(g, bz_mul(g, x, f), bz_sub(g, weights(g, BZ_SHAPE(6)), bz_mul(g, mean, f)));
}

static bz_value softmax(bz_graph *g) {
    bz_value x = rows(g), e = bz_unary(g, BZ_EXP, bz_sub(g, x, bz_reduce(g, BZ_REDUCE_MAX, x, 2)));
    return bz_div(g, e, bz_reduce(g, BZ_REDUCE_SUM, e, 2));
}

/* Attention, over [B, S, 16] in 4 heads. */

static bz_value tokens(bz_graph *g) { return input(g, BZ_DIMS(some(g), test_extent(g, 2, 7, 9), N(16))); }

static bz_value project(bz_graph *g, bz_value x, int64_t width) {
    return bz_add(g, weights(g, BZ_SHAPE(width)), bz_matmul(g, x, weights(g, BZ_SHAPE(16, width))));
}

static bz_value heads(bz_graph *g, bz_value x, int64_t count) {
    bz_dim b = bz_size(x, 0), s = bz_size(x, 1);
    x = bz_move_axis(g, bz_reshape(g, project(g, x, count * 4), BZ_DIMS(b, s, N(count), N(4))), 1, 2);
    x = bz_broadcast(g, bz_unsqueeze(g, x, 2), BZ_DIMS(b, N(count), N(4 / count), s, N(4)));
    return bz_reshape(g, x, BZ_DIMS(b, N(4), s, N(4)));
}

static bz_value scores(bz_graph *g, bz_value x, int64_t groups) {
    return bz_matmul(g, times(g, heads(g, x, 4), 0.7), times(g, bz_move_axis(g, heads(g, x, groups), 2, 3), 0.7));
}

static bz_value attend(bz_graph *g, bz_value x, bz_value p, int64_t groups) {
    bz_value y = bz_move_axis(g, bz_matmul(g, p, heads(g, x, groups)), 1, 2);
    return project(g, bz_reshape(g, y, x->shape), 16);
}

static bz_value guarded_softmax(bz_graph *g, bz_value s) {
    bz_value p = bz_softmax(g, s, -1, false);
    return bz_select(g, bz_unary(g, BZ_NOT, bz_equal(g, p, p)), bz_like(g, p, 0), p);
}

static bz_value with_mask(bz_graph *g, bz_value x, bz_value visible, double hidden) {
    bz_value bias = bz_select(g, visible, bz_like(g, x, 0), bz_like(g, x, hidden));
    return attend(g, x, guarded_softmax(g, bz_add(g, scores(g, x, 4), bias)), 4);
}

/* Key t is visible to query s when t <= s + ahead. */
static bz_value triangle(bz_graph *g, bz_value x, int ahead, double hidden) {
    bz_value query = bz_iota_along(g, 2, 0, bz_size(x, 1)), key = bz_iota_along(g, 2, 1, bz_size(x, 1));
    return with_mask(g, x, bz_less(g, key, plus(g, query, ahead + 1)), hidden);
}

static bz_value causal(bz_graph *g) { return triangle(g, tokens(g), 0, -INFINITY); }
static bz_value looks_ahead(bz_graph *g) { return triangle(g, tokens(g), 1, -3e38); }
static bz_value mild_mask(bz_graph *g) { return triangle(g, tokens(g), 0, -2); }
static bz_value blank_first_row(bz_graph *g) { return triangle(g, input(g, BZ_SHAPE(2, 9, 16)), -1, -INFINITY); }

static bz_value stored_causal(bz_graph *g) {
    bool visible[9][9];
    for (int i = 0; i < 81; i++)
        visible[i / 9][i % 9] = i % 9 <= i / 9;
    return with_mask(g, input(g, BZ_SHAPE(2, 9, 16)), bz_constant(g, BRAZE_BOOL, BZ_SHAPE(9, 9), visible), -INFINITY);
}

static bz_value hides_nothing(bz_graph *g) {
    bz_value x = tokens(g), query = bz_iota_along(g, 2, 0, bz_size(x, 1));
    return with_mask(g, x, bz_binary(g, BZ_LESS_EQUAL, bz_like(g, query, 0), query), -INFINITY);
}

static bz_value grouped_where(bz_graph *g) {
    bz_value x = tokens(g), hidden = bz_input(g, BRAZE_BOOL, BZ_DIMS(bz_size(x, 0), N(1), N(1), bz_size(x, 1)));
    bz_value s = bz_select(g, hidden, bz_like(g, x, -1e30), bz_div(g, scores(g, x, 2), bz_like(g, x, 3)));
    return attend(g, x, bz_softmax(g, s, -1, false), 2);
}

static bz_value probabilities_are_output(bz_graph *g) {
    bz_value x = tokens(g), p = bz_softmax(g, scores(g, x, 4), -1, false);
    bz_output(g, p);
    return attend(g, x, p, 4);
}

/* As torch.nn.MultiheadAttention has it: the sequence first, and the batch merged with the heads. */
static bz_value sequence_first(bz_graph *g) {
    bz_value x = bz_move_axis(g, input(g, BZ_DIMS(some(g), N(7), N(16))), 0, 1), all = project(g, x, 48), part[3];
    bz_dim b = bz_size(x, 1), merged = bz_dim_mul(g, b, N(4));
    for (int i = 0; i < 3; i++) {
        bz_value own = bz_reshape(g, bz_slice(g, all, 2, N(16L * i), N(16), 1), BZ_DIMS(N(7), merged, N(4)));
        part[i] = bz_reshape(g, bz_move_axis(g, own, 0, 1), BZ_DIMS(b, N(4), N(7), N(4)));
    }
    bz_value p = bz_softmax(g, bz_matmul(g, part[0], bz_move_axis(g, part[1], 2, 3)), -1, false);
    bz_value y = bz_merge_axes(g, bz_merge_axes(g, bz_move_axis(g, bz_matmul(g, p, part[2]), 2, 0), 2, 4), 0, 2);
    return bz_move_axis(g, bz_reshape(g, project(g, y, 16), x->shape), 0, 1);
}

static bz_value quick_gelu(bz_graph *g) {
    bz_value x = project(g, tokens(g), 16);
    return project(g, bz_mul(g, x, bz_unary(g, BZ_SIGMOID, times(g, x, 1.702))), 4);
}

/* Narrow types. */

static bz_value large_sum_of_squares(bz_graph *g) {
    bz_value y = times(g, project(g, tokens(g), 16), 1000);
    return bz_div(g, y, bz_unary(g, BZ_SQRT, bz_reduce(g, BZ_REDUCE_SUM, bz_square(g, y), 4)));
}

/* Some columns are masked throughout, and would be NaN if the mask overflowed. */
static bz_value huge_mask(bz_graph *g) {
    bz_value y = project(g, tokens(g), 16), hidden = bz_input(g, BRAZE_BOOL, y->shape);
    return bz_softmax(g, bz_select(g, hidden, bz_like(g, y, -3e38), y), 0, false);
}

typedef struct row {
    const char *name;
    bz_value (*build)(bz_graph *g);
    /* The operations on data that are left, in alphabetical order, without reshapes and slices. */
    const char *left;
    bz_precision precision;
} row;

#define ROW(build, ...) \
    { #build, build, __VA_ARGS__ }
static const row table[] = {
    ROW(residual_block, "add add add conv conv reduce relu relu transpose"),
    ROW(squeeze_excite, "add conv conv conv conv mul reduce reduce relu sigmoid transpose"),
    ROW(channel_shuffle, "concat conv conv conv reduce transpose transpose"),
    ROW(zero_pad, "conv conv reduce transpose"),
    ROW(other_pad, "conv conv pad reduce transpose"),
    ROW(conv_is_output, "conv mul transpose transpose transpose"),
    ROW(shift_along_rows, "add conv mul transpose transpose"),
    ROW(shared_weights, "add conv conv reduce transpose"),
    ROW(gelu, "gelu"),
    ROW(not_gelu, "add div erf mul mul"),
    ROW(gelu_tanh, "gelu_tanh"),
    ROW(silu_of_product, "mul silu"),
    ROW(hard_swish, "hard_swish mul"),
    ROW(layer_norm, "layer_norm"),
    ROW(norm_lookalike, "add div mul reduce reduce sqrt sub"),
    ROW(norm_over_channels, "conv layer_norm reduce transpose"),
    ROW(group_norm,
        "add add add add conv conv div div mul mul mul mul reduce reduce reduce reduce reduce sqrt sub sub transpose"),
    ROW(quick_gelu, "add add matmul matmul silu"),
    ROW(rms_norm, "layer_norm"),
    ROW(tensorflow_norm, "layer_norm"),
    ROW(softmax, "softmax"),
    ROW(causal, "add add causal_attention matmul matmul"),
    ROW(stored_causal, "add add causal_attention matmul matmul"),
    ROW(hides_nothing, "add add attention matmul matmul"),
    ROW(looks_ahead, "add add biased_attention matmul matmul"),
    ROW(mild_mask, "add add biased_attention matmul matmul"),
    ROW(blank_first_row, "add add biased_attention matmul matmul"),
    ROW(blank_first_row, "add add biased_attention cast cast matmul matmul", BZ_FP16),
    ROW(grouped_where, "add add biased_attention matmul matmul select"),
    ROW(probabilities_are_output,
        "add add matmul matmul matmul matmul mul mul softmax transpose transpose transpose transpose"),
    ROW(sequence_first, "add add attention matmul matmul"),
    ROW(residual_block, "add add add cast cast conv conv pad reduce relu relu transpose", BZ_FP16),
    ROW(branches, "add add cast cast concat conv conv conv conv conv pad relu relu tanh transpose transpose", BZ_FP16),
    ROW(causal, "add add cast cast causal_attention matmul matmul", BZ_BF16),
    ROW(large_sum_of_squares, "add cast cast div matmul mul reduce sqrt", BZ_FP16),
    ROW(huge_mask, "add cast cast matmul select softmax", BZ_FP16),
};

static void build(bz_graph *g, const void *argument) { bz_output(g, ((const row *)argument)->build(g)); }

static const char *name_of(bz_value v) {
    if (v->op == BZ_OP_ATTENTION && (v->as.attention.causal || v->input_count > 3))
        return v->as.attention.causal ? "causal_attention" : "biased_attention";
    return v->op == BZ_OP_MAP ? bz_function_of(v->as.function)->name : bz_op_name(v->op);
}

static int by_name(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static void list_operations(const bz_graph *g, bz_text *out) {
    bz_error err = {0};
    int *uses = bz_graph_count_uses(g, &err);
    const char *names[64];
    size_t count = 0;
    for (size_t id = 0; id < g->nodes.count && count < BZ_COUNT(names); id++) {
        bz_value v = g->nodes.items[id];
        if (uses[id] && v->dependence == BZ_ON_DATA && v->op != BZ_OP_INPUT && v->op != BZ_OP_RESHAPE &&
            v->op != BZ_OP_SLICE)
            names[count++] = name_of(v);
    }
    qsort((void *)names, count, sizeof names[0], by_name);
    for (size_t i = 0; i < count; i++)
        bz_print(out, "%s%s", i ? " " : "", names[i]);
    bz_free(uses);
}

static void check_operations(const row *r) {
    bz_error err = {0};
    bz_text left = {0};
    bz_graph *g = bz_graph_create(&err);
    build(g, r);
    bz_variables before = g->variables;
    if (!bz_optimise(&g,
                     r->precision == BZ_FP16   ? BRAZE_FLOAT16
                     : r->precision == BZ_BF16 ? BRAZE_BFLOAT16
                                               : BRAZE_FLOAT32,
                     &err))
        fail_msg("%s", err.message);
    list_operations(g, &left);
    assert_string_equal(bz_text_get(&left, &err), r->left);
    assert_memory_equal(before.lowest, g->variables.lowest, sizeof before.lowest);
    assert_memory_equal(before.highest, g->variables.highest, sizeof before.highest);
    bz_text_free(&left);
    bz_graph_destroy(g);
}

static void check_values(const row *r, const char *device) {
    double tolerance = r->precision == BZ_FP16 ? 5e-3 : r->precision == BZ_BF16 ? 4e-2 : 0;
    test_check(test_device(device),
               &(test_case){r->name, build, r, .optimise = true, .precision = r->precision, .tolerance = tolerance});
}

static void on_the_cpu(void **state) {
    check_operations(*state);
    check_values(*state, "cpu");
}

static void on_the_gpu(void **state) {
    for (const row *r = table; r < table + BZ_COUNT(table); r++)
        if (r->precision != BZ_FP32 || strstr(r->left, "attention"))
            check_values(r, "gpu");
    (void)state;
}

int main(void) {
    struct CMUnitTest tests[BZ_COUNT(table) + 1] = {[BZ_COUNT(table)] = cmocka_unit_test(on_the_gpu)};
    for (size_t i = 0; i < BZ_COUNT(table); i++)
        tests[i] = (struct CMUnitTest){table[i].name, on_the_cpu, .initial_state = (void *)&table[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
