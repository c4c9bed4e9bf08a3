/* The GPU vendor's convolution engine against the evaluator. */
#include "harness.h"
#include "vendor_cases.h"

typedef struct conv_case { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of the tables */
    const char *name;
    braze_dtype type;
    int64_t x[6], w[6]; /* ended by 0 */
    int64_t pad, extra_after, stride, dilation;
    double tolerance;
    test_epilogue epilogue;
    bz_precision precision;
} conv_case;

#define F16 BRAZE_FLOAT16
#define F32 BRAZE_FLOAT32

/* Each is also run for its two gradients. */
static const conv_case plain[] = {
    {"float32 is not TF32", F32, {2, 9, 9, 32}, {32, 3, 3, 32}, .pad = 1, .tolerance = 3e-5},
    {"TF32 on request", F32, {2, 9, 9, 16}, {16, 3, 3, 16}, .pad = 1, .precision = BZ_TF32, .tolerance = 2e-3},
    {"float16", F16, {2, 10, 8, 16}, {24, 3, 3, 16}, .pad = 1},
    {"bfloat16", BRAZE_BFLOAT16, {2, 8, 8, 16}, {16, 3, 3, 16}, .pad = 1},
    {"odd channels", F32, {1, 7, 6, 5}, {7, 3, 2, 5}},
    {"stem", F16, {1, 20, 20, 3}, {16, 7, 7, 3}, .pad = 3, .stride = 2},
    {"stride leaves a remainder", F16, {2, 8, 8, 16}, {16, 1, 1, 16}, .stride = 2},
    {"dilated", F32, {1, 12, 12, 8}, {8, 3, 3, 8}, .pad = 2, .dilation = 2},
    {"grouped", F16, {2, 8, 8, 32}, {32, 3, 3, 8}, .pad = 1},
    {"depthwise", F32, {1, 9, 9, 16}, {16, 3, 3, 1}, .pad = 1},
    {"one dimension", F32, {2, 30, 8}, {12, 5, 8}, .pad = 2, .stride = 2},
    {"three dimensions", F16, {1, 4, 6, 6, 8}, {16, 3, 3, 3, 8}, .pad = 1},
};

static const conv_case fused[] = {
    {"bias", F16, {2, 8, 8, 32}, {32, 3, 3, 32}, .pad = 1, .epilogue = {.bias = true}},
    {"bias and ReLU", F16, {2, 8, 8, 32}, {32, 3, 3, 32}, .pad = 1, .epilogue = {.bias = true, .activation = BZ_RELU}},
    {"ReLU alone", F16, {1, 8, 8, 16}, {16, 3, 3, 16}, .epilogue = {.activation = BZ_RELU}},
    {"bias and residual", F16, {2, 7, 7, 64}, {32, 1, 1, 64}, .epilogue = {true, true}},
    {"residual and ReLU", F16, {2, 7, 7, 32}, {64, 3, 3, 32}, .pad = 1, .epilogue = {true, true, BZ_RELU}},
    {"float32 with all", F32, {1, 7, 7, 16}, {16, 3, 3, 16}, .pad = 1, .epilogue = {true, true, BZ_RELU}},
    {"grouped with all", F16, {1, 7, 7, 32}, {32, 3, 3, 4}, .pad = 1, .epilogue = {true, true, BZ_RELU}},
    {"3-D with all", F16, {1, 3, 5, 5, 16}, {16, 3, 3, 3, 16}, .pad = 1, .epilogue = {true, true, BZ_RELU}},
    {"an activation it lacks", F16, {1, 6, 6, 8}, {8, 3, 3, 8}, .epilogue = {.bias = true, .activation = BZ_SILU}},
};

/* A library may decline these, but must not get them wrong. */
static const conv_case unusual[] = {
    {"uneven padding", F32, {1, 8, 8, 8}, {8, 3, 3, 8}, .extra_after = 1, .stride = 2},
    {"uneven padding in float16", F16, {1, 8, 8, 16}, {16, 2, 2, 16}, .extra_after = 1},
    {"float64", BRAZE_FLOAT64, {1, 6, 6, 4}, {4, 3, 3, 4}, .pad = 1},
    {"kernel wider than the image", F32, {1, 2, 2, 8}, {8, 5, 5, 8}, .pad = 2},
};

typedef struct request {
    const conv_case *c;
    bz_op op;
} request;

static void build_convolution(bz_graph *g, const void *argument) {
    const request *r = argument;
    const conv_case *c = r->c;
    bz_shape x = test_shape(c->x), w = test_shape(c->w), y = x;
    int last = x.rank - 1;
    bz_window window = {.groups = c->x[last] / c->w[last]};
    y.dims[last] = w.dims[0];
    for (int i = 0; i < x.rank - 2; i++) {
        window.kernel[i] = c->w[i + 1];
        window.strides[i] = bz_max(c->stride, 1);
        window.dilations[i] = bz_max(c->dilation, 1);
        window.before[i] = c->pad;
        int64_t room = c->x[i + 1] + 2 * c->pad + c->extra_after - (window.kernel[i] - 1) * window.dilations[i] - 1;
        y.dims[i + 1] = bz_dim_of(room / window.strides[i] + 1);
    }
    bz_value first = bz_input(g, c->type, r->op == BZ_OP_CONV ? x : y);
    bz_value second = r->op == BZ_OP_CONV_WEIGHTS ? bz_input(g, c->type, x) : test_weights(g, c->type, w, 0.25);
    if (r->op == BZ_OP_CONV)
        bz_output(g, test_apply_epilogue(g, bz_conv(g, first, second, &window, &y.dims[1]), c->epilogue));
    else if (r->op == BZ_OP_CONV_TRANSPOSE)
        bz_output(g, bz_conv_transpose(g, first, second, &window, &x.dims[1]));
    else
        bz_output(g, bz_conv_weights(g, first, second, &window));
}

static void run(const conv_case *cases, size_t count, bz_op op, bool must_claim) {
    bz_device *device = test_device("gpu");
    const char *engine = test_vendor_engine(device, TEST_DNN);
    for (const conv_case *c = cases; c < cases + count; c++) {
        test_case t = {c->name, build_convolution,         &(request){c, op},
                       engine,  .precision = c->precision, .tolerance = c->tolerance};
        if (must_claim)
            test_claimed(device, &t);
        else if (test_check(device, &t).claimed == 0)
            print_message("%s declines the %s of: %s\n", engine, bz_op_name(op), c->name);
    }
}

static void convolutions_match(void **state) {
    (void)state;
    run(plain, BZ_COUNT(plain), BZ_OP_CONV, true);
}

static void input_gradients_match(void **state) {
    (void)state;
    run(plain, BZ_COUNT(plain), BZ_OP_CONV_TRANSPOSE, true);
}

static void weight_gradients_match(void **state) {
    (void)state;
    run(plain, BZ_COUNT(plain), BZ_OP_CONV_WEIGHTS, true);
}

static void epilogues_match(void **state) {
    (void)state;
    run(fused, BZ_COUNT(fused), BZ_OP_CONV, true);
}

static void unusual_convolutions_match(void **state) {
    (void)state;
    for (bz_op op = BZ_OP_CONV; op <= BZ_OP_CONV_WEIGHTS; op++)
        run(unusual, BZ_COUNT(unusual), op, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_match),         cmocka_unit_test(input_gradients_match),
        cmocka_unit_test(weight_gradients_match),     cmocka_unit_test(epilogues_match),
        cmocka_unit_test(unusual_convolutions_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
