/* The onednn engine's products against the evaluator. Its convolutions are in test_windows.c. */
#include "backends/cpu/onednn.h"
#include "harness.h"
#include "vendor_cases.h"

typedef struct onednn_case {
    const char *name;
    int64_t x[6], w[6]; /* ended by 0 */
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
};

static void build(bz_graph *g, const void *argument) {
    const onednn_case *c = argument;
    bz_value x = bz_input(g, BRAZE_FLOAT32, test_shape(c->x));
    bz_value w = c->weights_vary ? bz_input(g, BRAZE_FLOAT32, test_shape(c->w))
                                 : test_weights(g, BRAZE_FLOAT32, test_shape(c->w), 0.5);
    bz_output(g, test_apply_epilogue(g, bz_matmul(g, x, w), c->epilogue));
}

/* The product is NaN wherever a row of x has an element below -0.99. */
static void build_with_nans(bz_graph *g, const void *function) {
    bz_value x = bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(60, 32));
    x = bz_unary(g, BZ_SQRT, bz_add(g, x, bz_like(g, x, 0.99)));
    bz_value y = bz_matmul(g, x, test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(32, 48), 0.5));
    bz_output(g, bz_unary(g, *(const bz_function *)function, y));
}

static void activations_pass_nan(void **state) {
    (void)state;
    if (!bz_onednn_library()->handle)
        skip_because("oneDNN was not found");
    static const bz_function functions[] = {BZ_RELU,       BZ_SIGMOID, BZ_TANH,     BZ_SILU,
                                            BZ_HARD_SWISH, BZ_GELU,    BZ_GELU_TANH};
    for (const bz_function *f = functions; f < functions + BZ_COUNT(functions); f++)
        test_claimed(test_device("cpu"), &(test_case){bz_function_of(*f)->name, build_with_nans, f, "onednn"});
}

static void cases_match(void **state) {
    (void)state;
    if (!bz_onednn_library()->handle)
        skip_because("oneDNN was not found");
    for (size_t i = 0; i < BZ_COUNT(cases); i++)
        test_claimed(test_device("cpu"), &(test_case){cases[i].name, build, &cases[i], "onednn"});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cases_match), cmocka_unit_test(activations_pass_nan)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
