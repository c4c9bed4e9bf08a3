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
