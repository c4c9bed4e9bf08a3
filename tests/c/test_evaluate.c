/* The evaluator is every engine's oracle, so it is checked against small results that anyone can work out. */
#include "harness.h"
#include "ir/evaluate.h"

#include <math.h>

#define NUMBERS(...) BZ_COUNT(((double[]){__VA_ARGS__})), ((double[]){__VA_ARGS__})

typedef struct bench {
    bz_graph *g;
    bz_tensor inputs[16];
    bz_error err;
} bench;

static int set_up(void **state) {
    static bench b;
    b = (bench){0};
    b.g = bz_graph_create(&b.err);
    *state = &b;
    return b.g == NULL;
}

static int tear_down(void **state) {
    bz_graph_destroy(((bench *)*state)->g);
    return 0;
}

/* An input, so that nothing is folded while the graph is built. */
static bz_value given(bench *b, braze_dtype type, bz_shape shape, size_t count, const double *numbers) {
    bz_tensor *t = &b->inputs[b->g->inputs.count];
    *t = bz_shape_tensor(&shape, NULL, type, bz_graph_allocate(b->g, count, sizeof(double)));
    assert_int_equal(bz_tensor_count(t), count);
    for (size_t i = 0; i < count; i++)
        bz_tensor_set_real(t, (int64_t)i, numbers[i]);
    return bz_input(b->g, type, shape);
}

static bool evaluate(bench *b, bz_value v, bz_tensor *result) {
    assert_string_equal(b->g->error.message, "");
    return bz_evaluate(b->g, b->g->variables.example, b->inputs, 1, &v, result, &b->g->arena, &b->err);
}

static void expect(bench *b, bz_value v, size_t count, const double *numbers) {
    bz_tensor result;
    assert_true(evaluate(b, v, &result));
    assert_int_equal(bz_tensor_count(&result), count);
    for (size_t i = 0; i < count; i++) {
        double found = bz_tensor_real(&result, (int64_t)i);
        if (isnan(numbers[i]) ? !isnan(found) : !(fabs(found - numbers[i]) <= 1e-6 * fabs(numbers[i])))
            fail_msg("element %zu of a %s is %g, not %g", i, bz_op_name(v->op), found, numbers[i]);
    }
}

static bz_value two_by_three(bench *b) { return given(b, BRAZE_FLOAT32, BZ_SHAPE(2, 3), NUMBERS(1, 2, 3, 4, 5, 6)); }

static void moves(void **state) {
    bench *b = *state;
    bz_graph *g = b->g;
    bz_value x = two_by_three(b), indices = given(b, BRAZE_INT64, BZ_SHAPE(1, 2), NUMBERS(-1, 2));
    expect(b, bz_move_axis(g, x, 0, 1), NUMBERS(1, 4, 2, 5, 3, 6));
    expect(b, bz_slice(g, x, 1, bz_dim_of(2), bz_dim_of(2), -2), NUMBERS(3, 1, 6, 4));
    expect(b, bz_broadcast(g, indices, BZ_SHAPE(2, 2)), NUMBERS(-1, 2, -1, 2));
    expect(b, bz_pad(g, x, BZ_SHAPE(0, 1).dims, BZ_SHAPE(0, -1).dims, bz_like(g, x, 9)), NUMBERS(9, 1, 2, 9, 4, 5));
    bz_value last = bz_gather(g, x, indices, 1);
    expect(b, bz_concat(g, 2, (bz_value[]){last, x}, 1), NUMBERS(3, 3, 1, 2, 3, 6, 6, 4, 5, 6));
    expect(b, bz_scatter(g, BZ_REDUCE_SUM, x, indices, last, 1), NUMBERS(1, 2, 9, 4, 5, 18));
}

static void lanes(void **state) {
    bench *b = *state;
    bz_graph *g = b->g;
    bz_value x = two_by_three(b), odd = given(b, BRAZE_FLOAT32, BZ_SHAPE(4), NUMBERS(2, NAN, 2, -1));
    expect(b, bz_reduce(g, BZ_REDUCE_PRODUCT, x, 1), NUMBERS(4, 10, 18));
    expect(b, bz_reduce(g, BZ_REDUCE_MEAN, x, 3), NUMBERS(3.5));
    expect(b, bz_reduce(g, BZ_REDUCE_MEAN, given(b, BRAZE_INT32, BZ_SHAPE(2), NUMBERS(-1, -2)), 1), NUMBERS(-1));
    expect(b, bz_reduce(g, BZ_REDUCE_MIN, odd, 1), NUMBERS(NAN));
    expect(b, bz_reduce(g, BZ_REDUCE_ARGMIN, odd, 1), NUMBERS(1));
    expect(b, bz_reduce(g, BZ_REDUCE_MAX, bz_full(g, BRAZE_INT8, BZ_SHAPE(0), 0), 1), NUMBERS(-128));
    expect(b, bz_scan(g, BZ_REDUCE_SUM, x, 1, true, true), NUMBERS(5, 3, 0, 11, 6, 0));
    expect(b, bz_argsort(g, odd, 0, true, bz_dim_of(3)), NUMBERS(1, 0, 2));
    expect(b, bz_softmax(g, bz_unary(g, BZ_LOG, x), 0, false), NUMBERS(1. / 5, 2. / 7, 3. / 9, 4. / 5, 5. / 7, 6. / 9));
    expect(b, bz_softmax(g, given(b, BRAZE_FLOAT32, BZ_SHAPE(2), NUMBERS(0, -50)), 0, true), NUMBERS(-exp(-50), -50));
    expect(b, bz_layer_norm(g, x, x, NULL, 1, 1. / 3, true), NUMBERS(-1, 0, 3, -4, 0, 6));
}

static void products(void **state) {
    bench *b = *state;
    bz_graph *g = b->g;
    bz_value x = two_by_three(b);
    expect(b, bz_matmul(g, x, bz_move_axis(g, x, 0, 1)), NUMBERS(14, 32, 32, 77));
    bz_value bytes = given(b, BRAZE_UINT8, BZ_SHAPE(1, 2), NUMBERS(255, 200));
    expect(b, bz_matmul(g, bytes, given(b, BRAZE_INT8, BZ_SHAPE(2, 1), NUMBERS(-128, 1))), NUMBERS(-32440));

    /* Windows of two cover positions (-1, 0) and (1, 2) of three pixels with two channels, each a group. */
    bz_value image = bz_reshape(g, x, BZ_SHAPE(1, 3, 2));
    bz_value w = given(b, BRAZE_FLOAT32, BZ_SHAPE(2, 2, 1), NUMBERS(1, 10, 100, 1000));
    bz_value dy = given(b, BRAZE_FLOAT32, BZ_SHAPE(1, 2, 2), NUMBERS(1, 2, 3, 4));
    bz_window window = {{2}, {2}, {1}, {1}, .groups = 2, .reduction = BZ_REDUCE_MEAN};
    expect(b, bz_conv(g, image, w, &window, BZ_SHAPE(2).dims), NUMBERS(10, 2000, 53, 6400));
    expect(b, bz_conv_transpose(g, dy, w, &window, BZ_SHAPE(3).dims), NUMBERS(10, 2000, 3, 400, 30, 4000));
    expect(b, bz_conv_weights(g, dy, image, &window), NUMBERS(9, 16, 16, 28));
    expect(b, bz_pool_windows(g, image, &window, BZ_SHAPE(2).dims), NUMBERS(1, 2, 4, 5));
    window.reduction = BZ_REDUCE_ARGMAX;
    expect(b, bz_pool_windows(g, image, &window, BZ_SHAPE(2).dims), NUMBERS(0, 0, 2, 2));
}

/* Two queries and two heads share three keys. The weights are in proportion to 2^(query * key) times 1, 1 and 3. */
static void attention(void **state) {
    bench *b = *state;
    bz_value q = given(b, BRAZE_FLOAT32, BZ_SHAPE(1, 2, 2, 1), NUMBERS(0, 1, 0, 1));
    bz_value k = given(b, BRAZE_FLOAT32, BZ_SHAPE(1, 3, 1, 1), NUMBERS(0, 1, 0));
    bz_value v = given(b, BRAZE_FLOAT32, BZ_SHAPE(1, 3, 1, 1), NUMBERS(6, 12, 24));
    bz_value bias = given(b, BRAZE_FLOAT32, BZ_SHAPE(3), NUMBERS(0, 0, log(3)));
    expect(b, bz_attention(b->g, q, k, v, bias, log(2), true), NUMBERS(9, 10, 18, 17));
}

static void only_casts_round_on_the_way(void **state) {
    bench *b = *state;
    bz_graph *g = b->g;
    bz_value x = given(b, BRAZE_FLOAT16, BZ_SHAPE(1), NUMBERS(2048)), next = bz_add(g, x, bz_like(g, x, 1));
    expect(b, bz_sub(g, next, x), NUMBERS(1));
    bz_value wide = bz_cast(g, x, BRAZE_FLOAT32);
    expect(b, bz_sub(g, bz_cast(g, bz_add(g, wide, bz_like(g, wide, 1)), BRAZE_FLOAT16), x), NUMBERS(0));
}

static void a_fault_fails_only_what_needs_it(void **state) {
    bench *b = *state;
    bz_value x = two_by_three(b), bad = bz_gather(b->g, x, given(b, BRAZE_INT64, BZ_SHAPE(1), NUMBERS(3)), 1);
    expect(b, bz_reduce(b->g, BZ_REDUCE_SUM, x, 3), NUMBERS(21));
    bz_tensor result;
    assert_false(evaluate(b, bad, &result));
    assert_int_equal(b->err.status, BRAZE_BAD_INPUT);
}

static void a_long_chain_needs_no_stack(void **state) {
    bench *b = *state;
    bz_value one = given(b, BRAZE_INT32, BZ_SHAPE(1), NUMBERS(1)), sum = one;
    for (int i = 1; i < 50000; i++)
        sum = bz_add(b->g, sum, one);
    expect(b, sum, NUMBERS(50000));
}

static void build_dense_layer(bz_graph *g, const void *argument) {
    (void)argument;
    bz_value x = bz_input(g, BRAZE_FLOAT16, BZ_DIMS(test_extent(g, 1, 3, 8), bz_dim_of(5)));
    bz_value y = bz_matmul(g, x, bz_move_axis(g, test_weights(g, x->type, BZ_SHAPE(4, 5), 1), 0, 1));
    y = bz_unary(g, BZ_RELU, bz_add(g, y, test_weights(g, x->type, BZ_SHAPE(4), 1)));
    bz_output(g, bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, y, y), 1));
}

static void the_reference_engine_takes_every_step_at_every_extent(void **state) {
    (void)state;
    test_outcome outcome =
        test_check(test_device("cpu"), &(test_case){"dense layer", build_dense_layer, .engine = "reference"});
    assert_true(outcome.steps > 1);
    assert_int_equal(outcome.claimed, outcome.steps);
}

int main(void) {
#define ON_BENCH(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        ON_BENCH(moves),
        ON_BENCH(lanes),
        ON_BENCH(products),
        ON_BENCH(attention),
        ON_BENCH(only_casts_round_on_the_way),
        ON_BENCH(a_fault_fails_only_what_needs_it),
        ON_BENCH(a_long_chain_needs_no_stack),
        cmocka_unit_test(the_reference_engine_takes_every_step_at_every_extent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
