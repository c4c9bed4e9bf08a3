/* The onednn engine against the evaluator. */
#include "backends/cpu/onednn.h"
#include "harness.h"
#include "vendor_cases.h"

typedef struct onednn_case {
    const char *name;
    int64_t x[6], w[6];                      /* ended by 0 */
    int64_t before, after, stride, dilation; /* a product has no stride */
    test_epilogue epilogue;
    bool weights_vary;
} onednn_case;

static const onednn_case cases[] = {
    {"product", {33, 70}, {70, 19}},
    {"shared weights with all", {2, 9, 40}, {40, 24}, .epilogue = {true, true, BZ_RELU}},
    {"batched", {3, 10, 16}, {3, 16, 12}, .weights_vary = true},
    {"GELU", {8, 32}, {32, 48}, .epilogue = {true, false, BZ_GELU}},
    {"tanh GELU", {8, 32}, {32, 48}, .epilogue = {true, false, BZ_GELU_TANH}},
    {"sigmoid", {8, 32}, {32, 48}, .epilogue = {.activation = BZ_SIGMOID}},
    {"tanh", {8, 32}, {32, 48}, .epilogue = {.activation = BZ_TANH}},
    {"convolution with all", {2, 9, 8, 17}, {33, 3, 3, 17}, 1, 1, 1, 1, {true, true, BZ_RELU}},
    {"uneven and strided", {1, 8, 8, 8}, {16, 3, 3, 8}, 0, 1, 2, 1, {.activation = BZ_SILU}},
    {"dilated", {1, 12, 12, 8}, {8, 3, 3, 8}, 2, 2, 1, 2},
    {"grouped", {1, 7, 7, 32}, {32, 3, 3, 8}, 1, 1, 1, 1, {.bias = true}},
    {"depthwise", {1, 9, 9, 16}, {16, 3, 3, 1}, 1, 1, 1, 1, {true, false, BZ_HARD_SWISH}},
    {"one dimension", {2, 30, 8}, {12, 5, 8}, 2, 2, 2, 1},
    {"three dimensions", {1, 4, 6, 6, 8}, {16, 3, 3, 3, 8}, 1, 1, 1, 1},
};

static bz_value convolve(bz_graph *g, const onednn_case *c, bz_value x, bz_value w) {
    int last = x->shape.rank - 1;
    bz_window window = {.groups = c->x[last] / c->w[last]};
    bz_dim spatial[BZ_MAX_SPATIAL];
    for (int i = 0; i < last - 1; i++) {
        window.strides[i] = c->stride;
        window.dilations[i] = c->dilation;
        window.before[i] = c->before;
        spatial[i] =
            bz_dim_of((c->x[i + 1] + c->before + c->after - (c->w[i + 1] - 1) * c->dilation - 1) / c->stride + 1);
    }
    return bz_conv(g, x, w, &window, spatial);
}

static void build(bz_graph *g, const void *argument) {
    const onednn_case *c = argument;
    bz_value x = bz_input(g, BRAZE_FLOAT32, test_shape(c->x));
    bz_value w = c->weights_vary ? bz_input(g, BRAZE_FLOAT32, test_shape(c->w))
                                 : test_weights(g, BRAZE_FLOAT32, test_shape(c->w), 0.5);
    bz_output(g, test_apply_epilogue(g, c->stride ? convolve(g, c, x, w) : bz_matmul(g, x, w), c->epilogue));
}

static void cases_match(void **state) {
    (void)state;
    if (!bz_onednn_library()->handle)
        skip();
    for (size_t i = 0; i < BZ_COUNT(cases); i++)
        test_claimed(test_device("cpu"), &(test_case){cases[i].name, build, &cases[i], "onednn"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cases_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
