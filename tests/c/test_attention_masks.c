/* NaN and infinity in the keys and values that a mask hides, on every engine that runs attention. */
#include "harness.h"

#include "backends/gpu/gpu.h"

#include <math.h>

typedef struct masked_case {
    const char *name;
    int64_t queries, keys, heads, groups, width;
    double fill; /* of the bias, for every third key and the last 20; 0 for no bias */
    unsigned options;
    bool hides_all;   /* from the first of the two sequences */
    bool spoils_seen; /* a key that the queries do see is NaN */
} masked_case;

static const masked_case cases[] = {
    {"padding", 37, 150, 4, 2, 40, -INFINITY},
    {"padding, for one query", 1, 300, 4, 2, 64, -INFINITY},
    {"padding, for two queries", 2, 45, 1, 1, 24, -INFINITY, BZ_ATTENTION_GUARDED, .hides_all = true},
    {"the future", 70, 90, 2, 1, 64, 0, BZ_ATTENTION_CAUSAL},
    {"a finite fill", 20, 70, 2, 2, 16, -3e38, .hides_all = true},
    {"a finite fill, for one query", 1, 140, 2, 2, 32, -3e38, BZ_ATTENTION_ZEROES_NAN, .hides_all = true},
    {"NaN that is seen", 20, 70, 2, 2, 16, -INFINITY, BZ_ATTENTION_GUARDED, true, true},
    {"NaN that is seen, by one query", 1, 70, 2, 2, 16, -INFINITY, BZ_ATTENTION_GUARDED, true, true},
    {"NaN that is zeroed", 66, 66, 2, 2, 64, 0, BZ_ATTENTION_ZEROES_NAN, .spoils_seen = true},
    {"NaN that is zeroed, for one query", 1, 200, 2, 1, 16, -INFINITY, BZ_ATTENTION_ZEROES_NAN, .spoils_seen = true},
};

typedef struct typed_case {
    const masked_case *c;
    braze_dtype type;
} typed_case;

static bz_value compared(bz_graph *g, bz_function function, bz_value x, int64_t number) {
    return bz_binary(g, function, x, bz_integer(g, BRAZE_INT64, number));
}

/* NaN and infinity by turns, in the rows of `x` [B, T, G, D] that `where` [B, T] names. */
static bz_value spoilt(bz_graph *g, bz_value x, bz_value where) {
    bz_value is_even = compared(g, BZ_EQUAL, compared(g, BZ_MOD, bz_iota_along(g, 4, 1, bz_size(x, 1)), 2), 0);
    where = bz_reshape(g, where, BZ_DIMS(bz_size(where, 0), bz_size(where, 1), bz_dim_of(1), bz_dim_of(1)));
    return bz_select(g, where, bz_select(g, is_even, bz_like(g, x, NAN), bz_like(g, x, INFINITY)), x);
}

static void build(bz_graph *g, const void *argument) {
    const masked_case *c = ((const typed_case *)argument)->c;
    braze_dtype type = ((const typed_case *)argument)->type;
    bz_value q = bz_input(g, type, BZ_SHAPE(2, c->queries, c->heads, c->width));
    bz_value k = bz_input(g, type, BZ_SHAPE(2, c->keys, c->groups, c->width)), v = bz_input(g, type, k->shape);
    bz_value key = bz_iota_along(g, 2, 1, bz_dim_of(c->keys)), sequence = bz_iota_along(g, 2, 0, bz_dim_of(2));
    bz_value hidden = bz_unary(g, BZ_NOT, compared(g, BZ_LESS, key, c->keys - 20)), bias = NULL;
    if (c->fill != 0) {
        hidden = bz_binary(g, BZ_OR, hidden, compared(g, BZ_EQUAL, compared(g, BZ_MOD, key, 3), 0));
        hidden = bz_binary(g, BZ_OR, hidden, compared(g, BZ_LESS, sequence, c->hides_all));
        bz_value fill = bz_like(g, q, isinf(c->fill) ? c->fill : fmax(c->fill, -bz_dtype(type)->largest));
        bias = bz_select(g, hidden, fill, bz_input(g, type, hidden->shape));
        bias = bz_reshape(g, bias, BZ_SHAPE(2, 1, 1, c->keys));
    }
    if (bias || c->options & BZ_ATTENTION_CAUSAL) {
        k = spoilt(g, k, hidden);
        v = !bias || isinf(c->fill) ? spoilt(g, v, hidden) : v;
    }
    if (c->spoils_seen)
        k = spoilt(g, k, compared(g, BZ_EQUAL, bz_mul(g, key, sequence), 4));
    bz_output(g, bz_attention(g, q, k, v, bias, 0.7, c->options));
}

/* Returns how many cases the engine took. */
static int check(bz_device *device, const char *engine, braze_dtype type) {
    int taken = 0;
    for (const masked_case *c = cases; c < cases + BZ_COUNT(cases); c++) {
        test_case t = {c->name, build, &(typed_case){c, type}, engine, .only_if_claimed = true};
        taken += test_check(device, &t).claimed > 0;
    }
    return taken;
}

static void on_the_cpu(void **state) {
    (void)state;
    for (int isa = 0; test_use_isa(isa); isa++)
        assert_int_equal(check(test_device("cpu"), "simd", BRAZE_FLOAT32), BZ_COUNT(cases));
}

static void on_any_gpu(void **state) {
    (void)state;
    for (int half = 0; half < 2; half++) {
        assert_int_equal(check(test_device("gpu"), "fuser", half ? BRAZE_FLOAT16 : BRAZE_FLOAT32), BZ_COUNT(cases));
        assert_int_equal(check(test_device("gpu"), "decode", half ? BRAZE_FLOAT16 : BRAZE_FLOAT32), 4);
    }
}

static void on_tensor_cores(void **state) {
    (void)state;
    bz_device *gpu = test_device("gpu");
    if (!bz_gpu_properties_of(gpu)->has_mma)
        skip_because("it needs NVIDIA's tensor cores");
    assert_int_equal(check(gpu, "flash", BRAZE_FLOAT16), BZ_COUNT(cases));
    if (bz_gpu_properties_of(gpu)->capability < 80) /* which has no other type */
        return;
    assert_int_equal(check(gpu, "flash", BRAZE_BFLOAT16), BZ_COUNT(cases));
    assert_int_equal(check(gpu, "flash", BRAZE_FLOAT32), BZ_COUNT(cases));
}

/* An argument picks tests by name. */
int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    const struct CMUnitTest tests[] = {cmocka_unit_test(on_the_cpu), cmocka_unit_test(on_any_gpu),
                                       cmocka_unit_test(on_tensor_cores)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
