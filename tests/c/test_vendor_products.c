/* The GPU vendor's BLAS engine against the evaluator. */
#include "harness.h"
#include "vendor_cases.h"

typedef enum operand { INPUT, WEIGHTS, TRANSPOSED, TRANSPOSED_WEIGHTS, SLICED, HEADS } operand;

typedef struct product_case {
    const char *name;
    int64_t a[5], b[5]; /* ended by 0 */
    braze_dtype type;
    operand a_is, b_is;
    bz_precision precision;
    test_epilogue epilogue;
    bool varying_rows;
    double tolerance;
} product_case;

#define F16 BRAZE_FLOAT16
#define F32 BRAZE_FLOAT32

static const product_case cases[] = {
    {"float32", {33, 70}, {70, 19}, F32},
    {"float32 is not TF32", {128, 256}, {256, 128}, F32, .b_is = WEIGHTS, .tolerance = 2e-6},
    {"TF32 on request", {64, 128}, {128, 64}, F32, .b_is = WEIGHTS, .precision = BZ_TF32, .tolerance = 2e-3},
    {"float64", {9, 40}, {40, 17}, BRAZE_FLOAT64},
    {"float16", {64, 96}, {96, 80}, F16, .b_is = WEIGHTS},
    {"float16 at odd sizes", {7, 33}, {33, 21}, F16, .b_is = WEIGHTS, .epilogue = {.bias = true}},
    {"float16 with a long sum", {8, 4096}, {4096, 16}, F16},
    {"bfloat16", {32, 64}, {64, 48}, BRAZE_BFLOAT16, .b_is = TRANSPOSED_WEIGHTS, .epilogue = {.bias = true}},
    {"one row", {1, 64}, {64, 40}, F16, .b_is = WEIGHTS, .epilogue = {.bias = true}},
    {"one column", {40, 64}, {64, 1}, F32},
    {"outer product", {12, 1}, {1, 20}, F32},
    {"first transposed", {24, 40}, {40, 16}, F32, .a_is = TRANSPOSED},
    {"both transposed", {3, 24, 40}, {3, 40, 16}, F16, .a_is = TRANSPOSED, .b_is = TRANSPOSED},
    {"unaligned slices", {2, 16, 32}, {2, 32, 24}, F16, .a_is = SLICED, .b_is = SLICED},
    {"heads of one sequence", {1, 4, 16, 32}, {1, 4, 32, 16}, F16, .a_is = HEADS},
    {"heads of several sequences", {2, 3, 8, 16}, {2, 3, 16, 8}, F32, .a_is = HEADS},
    {"shared weights", {2, 3, 10, 32}, {32, 24}, F16, .b_is = WEIGHTS},
    {"shared weights under a transposed batch", {3, 10, 32}, {32, 24}, F32, .a_is = TRANSPOSED, .b_is = WEIGHTS},
    {"shared first operand", {10, 32}, {5, 32, 24}, F32},
    {"second operand shared by groups", {2, 3, 5, 16}, {2, 1, 16, 8}, F32},
    {"bias and ReLU", {20, 32}, {32, 24}, F32, .b_is = WEIGHTS, .epilogue = {.bias = true, .activation = BZ_RELU}},
    {"bias and residual", {2, 16, 64}, {64, 32}, F16, .b_is = WEIGHTS, .epilogue = {true, true}},
    {"residual before ReLU", {32, 64}, {64, 32}, F16, .b_is = WEIGHTS, .epilogue = {true, true, BZ_RELU}},
    {"batched with a bias", {3, 16, 32}, {3, 32, 16}, F16, .epilogue = {.bias = true}},
    {"GELU in float16", {32, 64}, {64, 32}, F16, .b_is = WEIGHTS, .epilogue = {.bias = true, .activation = BZ_GELU}},
    {"tanh GELU in float16", {32, 64}, {64, 32}, F16, .b_is = WEIGHTS, .epilogue = {true, false, BZ_GELU_TANH}},
    {"GELU in float32 stays exact", {32, 16}, {16, 32}, F32, .epilogue = {.activation = BZ_GELU}, .tolerance = 2e-6},
    {"varying rows", {2, 9, 32}, {32, 24}, F16, .b_is = WEIGHTS, .epilogue = {.bias = true}, .varying_rows = true},
    {"varying rows in a batch", {2, 9, 32}, {2, 32, 24}, F32, .varying_rows = true},
};

static bz_value make_operand(bz_graph *g, braze_dtype type, bz_shape shape, operand kind) {
    int last = shape.rank - 1, swapped = kind == HEADS ? last - 2 : last;
    bool moved = kind == TRANSPOSED || kind == TRANSPOSED_WEIGHTS || kind == HEADS;
    bz_shape stored = shape;
    if (moved) {
        stored.dims[last - 1] = shape.dims[swapped];
        stored.dims[swapped] = shape.dims[last - 1];
    }
    if (kind == SLICED)
        stored.dims[last].constant += 3;
    bz_value v =
        kind == WEIGHTS || kind == TRANSPOSED_WEIGHTS ? test_weights(g, type, stored, 0.5) : bz_input(g, type, stored);
    if (kind == SLICED)
        return bz_slice(g, v, last, bz_dim_of(1), shape.dims[last], 1);
    return moved ? bz_move_axis(g, v, swapped, last - 1) : v;
}

static void build_product(bz_graph *g, const void *argument) {
    const product_case *c = argument;
    bz_shape left = test_shape(c->a);
    if (c->varying_rows)
        left.dims[left.rank - 2] = test_extent(g, 1, left.dims[left.rank - 2].constant, 40);
    bz_value a = make_operand(g, c->type, left, c->a_is), b = make_operand(g, c->type, test_shape(c->b), c->b_is);
    bz_output(g, test_apply_epilogue(g, bz_matmul(g, a, b), c->epilogue));
}

static void products_match(void **state) {
    (void)state;
    bz_device *device = test_device("gpu");
    const char *engine = test_vendor_engine(device, TEST_BLAS);
    for (size_t i = 0; i < BZ_COUNT(cases); i++) {
        const product_case *c = &cases[i];
        test_claimed(device, &(test_case){c->name, build_product, c, engine, .precision = c->precision,
                                          .tolerance = c->tolerance});
    }
}

static void build_pointwise(bz_graph *g, const void *argument) {
    (void)argument;
    bz_value x = bz_input(g, F16, BZ_SHAPE(2, 5, 7, 32)), w = test_weights(g, F16, BZ_SHAPE(24, 1, 1, 32), 0.5);
    bz_window window = {.strides = {1, 1}, .dilations = {1, 1}, .groups = 1};
    bz_value y = bz_conv(g, x, w, &window, &x->shape.dims[1]);
    bz_output(g, test_apply_epilogue(g, y, (test_epilogue){true, true, BZ_RELU}));
}

static void a_pointwise_convolution_is_a_product(void **state) {
    (void)state;
    bz_device *device = test_device("gpu");
    test_claimed(device, &(test_case){"1x1 convolution", build_pointwise, NULL, test_vendor_engine(device, TEST_BLAS)});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match),
        cmocka_unit_test(a_pointwise_convolution_is_a_product),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
