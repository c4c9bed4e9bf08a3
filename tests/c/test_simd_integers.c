/* The CPU on 8-bit integers, and the pass that brings quantised layers to it. Scales are powers of two, so that
 * float32 rounds nothing and every code must be the evaluator's. */
#include "quantised_layers.h"

#include <math.h>

typedef struct integer_case {
    const char *name;
    int64_t a[SIMD_RANK], b[SIMD_RANK];
    braze_dtype a_type, b_type;
    int64_t lowest; /* of the elements, which go up to 255 and wrap */
    int weight;     /* the value of all weights, or 0 for any */
    bool variable, seven_bits;
} integer_case;

static const integer_case integer_products[] = {
    {"unsigned by signed", {2, -13, 67}, {1, 67, 83}, BRAZE_UINT8, BRAZE_INT8},
    {"signed by unsigned", {3, 1, 5, 18}, {1, 2, 18, 64}, BRAZE_INT8, BRAZE_UINT8, .variable = true},
    {"signed", {1, 1}, {1, 200}, BRAZE_INT8, BRAZE_INT8},
    {"sums that pass int16", {7, 32}, {32, 16}, BRAZE_UINT8, BRAZE_UINT8, 254, .variable = true},
    {"weights of 7 bits", {15, 131}, {131, 41}, BRAZE_UINT8, BRAZE_INT8, .seven_bits = true},
    {"pairs that just fit int16", {7, 9}, {9, 16}, BRAZE_UINT8, BRAZE_INT8, 255, .weight = -64},
    {"pairs that just pass int16", {7, 9}, {9, 16}, BRAZE_UINT8, BRAZE_INT8, 255, .weight = 65},
    {"deeper than a block", {60, 14001}, {14001, 17}, BRAZE_UINT8, BRAZE_INT8},
};

static void build_integer_product(bz_graph *g, const void *argument) {
    const integer_case *c = argument;
    bz_value a = bz_cast(g, bz_input(g, BRAZE_INT32, simd_shape(g, c->a)), c->a_type);
    bz_shape shape = simd_shape(g, c->b);
    bz_value b =
        c->variable ? bz_input(g, BRAZE_INT32, shape) : test_weights(g, BRAZE_FLOAT32, shape, c->seven_bits ? 64 : 128);
    if (c->weight)
        b = bz_full(g, BRAZE_INT32, shape, c->weight);
    bz_output(g, bz_matmul(g, a, bz_cast(g, b, c->b_type)));
}

static void integer_products_are_exact(void **state) {
    (void)state;
    for (const integer_case *c = integer_products; c < integer_products + BZ_COUNT(integer_products); c++)
        simd_check((test_case){c->name, build_integer_product, c, .lowest = c->lowest, .highest = 255}, 1);
}

static const layer_case layers[] = {
    {"a projection", {2, -7, 68}, 83, .zero = 131, .activation = BZ_RELU},
    {"one row", {1, 130}, 300, .residual = REAL_RESIDUAL, .activation = BZ_GELU, .gives_reals = true},
    {"a projection by unsigned weights",
     {13, 37},
     24,
     .zero = 9,
     .weight_zero = 120,
     .one_scale = true,
     .other_steps = 1},
    {"pointwise", {2, 5, 7, 24}, 40, {1, 1}, .residual = CODED_RESIDUAL, .activation = BZ_RELU},
    {"a reshape comes last", {2, 3, 8}, 9, .gives_reals = true, .reshapes = true},
    {"a reshape comes between", {2, 3, 8}, 9, .reshapes = true},
    {"pointwise with a stride", {1, 9, 9, 16}, 130, {1, 1}, .stride = 2, .zero = 255, .channels_first = true},
    {"3x3", {2, 9, -10, 32}, 72, {3, 3}, 1, .residual = CODED_RESIDUAL, .choices = 2},
    {"channels end mid-word", {1, 8, 7, 35}, 19, {3, 3}, 1, .residual = REAL_RESIDUAL, .choices = 2},
    {"many channels", {1, 4, 5, 520}, 24, {3, 3}, 1, .channels_first = true, .choices = 2},
    {"three axes", {1, 3, 6, 5, 32}, 18, {3, 3, 3}, 1, .gives_reals = true, .choices = 2},
    {"padded by a zero point", {1, 7, 8, 32}, 16, {3, 3}, 1, .zero = 77, .other_steps = 1, .choices = 2},
    {"a stem", {1, 23, 21, 3}, 64, {7, 7}, 3, 2, .zero = 114, .channels_first = true, .other_steps = 1},
    {"one axis", {2, 50, 6}, 24, {5}, 2, 2, 3, .one_scale = true},
    {"uneven groups", {1, 6, 6, 15}, 21, {3, 3}, 1, .groups = 3, .residual = CODED_RESIDUAL},
    {"whole groups", {1, 6, 6, 32}, 32, {3, 3}, 1, .groups = 2},
    {"depthwise", {2, 9, 15, 144}, 144, {3, 3}, 1, .groups = 144, .activation = BZ_RELU, .choices = 2},
    {"depthwise, ragged", {1, 7, -9, 21}, 21, {5, 5}, 2, 2, .groups = 21, .residual = CODED_RESIDUAL, .choices = 2},
    {"signed codes", {1, 6, 6, 16}, 20, {3, 3}, 1, .is_signed = true, .other_steps = 2},
    {"unsigned weights",
     {1, 6, 6, 16},
     20,
     {2, 2},
     .zero = 3,
     .weight_zero = 140,
     .one_scale = true,
     .other_steps = 2,
     .simd_steps = 1},
    {"groups of unsigned weights are summed as reals",
     {1, 6, 6, 16},
     16,
     {3, 3},
     .groups = 16,
     .weight_zero = 99,
     .one_scale = true,
     .other_steps = 2},
    {"a maximum stays in 8 bits", {1, 9, 10, 8}, 76, {1, 1}, .pools = true, .other_steps = 1, .simd_steps = 1},
};

static void layers_are_exact_and_stay_whole(void **state) {
    (void)state;
    for (const layer_case *c = layers; c < layers + BZ_COUNT(layers); c++) {
        test_case t = {c->name, build_layer, c, .optimise = true, .highest = 255};
        test_outcome outcome = simd_check(t, 1 + c->simd_steps);
        if (outcome.steps != 1 + c->other_steps || outcome.choices < c->choices)
            fail_msg("%s: %d steps and %d choices", c->name, outcome.steps, outcome.choices);
    }
}

/* Maps between layers, which the fuser takes. */
typedef struct map_case {
    const char *name;
    bz_value (*make)(bz_graph *g, bz_value codes);
    braze_dtype type;
    int64_t dims[SIMD_RANK];
} map_case;

static bz_value real_of(bz_graph *g, bz_value codes) { return dequantise(g, codes, 77, power_of_two(g, -5)); }

static bz_value codes_of(bz_graph *g, bz_value x, int exponent, braze_dtype type) {
    return quantise(g, x, 30, power_of_two(g, exponent), type);
}

static bz_value gated(bz_graph *g, bz_value codes) {
    bz_value x = real_of(g, codes), gate = codes_of(g, bz_unary(g, BZ_SIGMOID, x), -7, BRAZE_UINT8);
    return codes_of(g, bz_mul(g, x, dequantise(g, gate, 30, power_of_two(g, -7))), -5, codes->type);
}

/* No two codes give the same, so that any misplaced entry of a table shows. */
static bz_value scrambled(bz_graph *g, bz_value x) {
    for (int i = 0; i < 3; i++)
        x = bz_binary(g, BZ_XOR, bz_mul(g, x, bz_like(g, x, 37)), bz_like(g, x, 91));
    return x;
}

static bz_value leaky(bz_graph *g, bz_value codes) {
    bz_value x = real_of(g, codes), below = bz_binary(g, BZ_LESS, x, bz_like(g, x, 0));
    return codes_of(g, bz_select(g, below, bz_mul(g, x, bz_like(g, x, 0.125)), x), -5, codes->type);
}

static bz_value summed(bz_graph *g, bz_value codes) {
    bz_value other = bz_input(g, codes->type, BZ_DIMS(bz_size(codes, -1)));
    return codes_of(g, bz_add(g, real_of(g, codes), real_of(g, other)), -4, codes->type);
}

/* A pole gives infinity, and a root NaN. The second input keeps them from a table. */
static bz_value unbounded(bz_graph *g, bz_value codes) {
    bz_value x = real_of(g, codes), y = real_of(g, bz_input(g, codes->type, codes->shape));
    bz_value pole = bz_div(g, y, bz_unary(g, BZ_FLOOR, x)), root = bz_unary(g, BZ_SQRT, bz_unary(g, BZ_FLOOR, y));
    return codes_of(g, bz_add(g, bz_unary(g, BZ_FLOOR, pole), bz_unary(g, BZ_FLOOR, root)), -3, codes->type);
}

static bz_value between_codes(bz_graph *g, bz_value codes) {
    bz_value x =
        bz_unary(g, BZ_ROUND, bz_add(g, real_of(g, codes), real_of(g, bz_input(g, codes->type, codes->shape))));
    x = bz_add(g, x, bz_like(g, x, -0.5));
    return bz_cast(g, bz_clamp(g, x, bz_like(g, x, 0), bz_like(g, x, UINT8_MAX)), BRAZE_UINT8);
}

static bz_value joined(bz_graph *g, bz_value codes) {
    bz_value same = dequantise(g, bz_input(g, codes->type, codes->shape), 30, power_of_two(g, -4));
    return codes_of(g, bz_concat(g, 2, (bz_value[]){real_of(g, codes), same}, -1), -4, codes->type);
}

static const map_case maps[] = {
    {"decoding", real_of, BRAZE_UINT8, {-203}},
    {"signed decoding", real_of, BRAZE_INT8, {7, 29}},
    {"a table", scrambled, BRAZE_UINT8, {-5003}},
    {"a signed table", scrambled, BRAZE_INT8, {41, 127}},
    {"a gate", gated, BRAZE_UINT8, {41, 127}},
    {"a signed gate", gated, BRAZE_INT8, {41, 127}},
    {"a gate too small for a table", gated, BRAZE_UINT8, {9, 127}},
    {"a choice", leaky, BRAZE_UINT8, {41, 127}},
    {"a sum, with ties", summed, BRAZE_UINT8, {-41, 127}},
    {"a signed sum", summed, BRAZE_INT8, {300, 19}},
    {"infinities and NaNs", unbounded, BRAZE_UINT8, {41, 127}},
    {"a zero point that is no code", between_codes, BRAZE_UINT8, {41, 127}},
    {"parts of a concat", joined, BRAZE_UINT8, {-70, 83}},
    {"signed parts", joined, BRAZE_INT8, {70, 83}},
};

static void build_map(bz_graph *g, const void *argument) {
    const map_case *c = argument;
    bz_output(g, c->make(g, bz_input(g, c->type, simd_shape(g, c->dims))));
}

static void maps_of_codes_are_exact(void **state) {
    (void)state;
    for (const map_case *c = maps; c < maps + BZ_COUNT(maps); c++)
        for (int optimise = 0; optimise < 2; optimise++)
            simd_check((test_case){c->name, build_map, c, "fuser", optimise, .highest = 255}, 1);
}

/* Winograd's sums are four times the result's, so this is the deepest that it takes, at the largest products. */
static void build_extreme_convolution(bz_graph *g, const void *channels) {
    static const bz_window window = {.strides = {1, 1}, .dilations = {1, 1}};
    bz_value x = bz_input(g, BRAZE_UINT8, BZ_SHAPE(1, 4, 4, *(const int64_t *)channels));
    bz_value w = bz_full(g, BRAZE_INT8, BZ_SHAPE(2, 3, 3, *(const int64_t *)channels), -128);
    bz_output(g, bz_conv(g, x, w, &window, (bz_dim[]){bz_dim_of(2), bz_dim_of(2)}));
}

static void extreme_convolutions_do_not_wrap(void **state) {
    (void)state;
    static const int64_t fitting = 1827, passing = 1828;
    test_case c = {"extreme", build_extreme_convolution, &fitting, .lowest = 255, .highest = 255};
    int choices = simd_check(c, 1).choices;
    c.argument = &passing;
    assert_int_equal(simd_check(c, 1).choices, choices - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integer_products_are_exact),
        cmocka_unit_test(layers_are_exact_and_stay_whole),
        cmocka_unit_test(maps_of_codes_are_exact),
        cmocka_unit_test(extreme_convolutions_do_not_wrap),
    };
    return cmocka_run_group_tests(tests, simd_open_devices, simd_close_devices);
}
