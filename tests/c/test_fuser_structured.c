/* The generated GPU kernels for structured operations. Those with windows are in test_windows.c. */
#include "harness.h"

#define F32 BRAZE_FLOAT32
#define F16 BRAZE_FLOAT16

/* -n is an extent from 1 to 2n with the example n. */
static bz_dim size(bz_graph *g, int64_t n) { return n >= 0 ? bz_dim_of(n) : test_extent(g, 1, -n, -2 * n); }

/* An input whose `axis` is the contiguous one. */
static bz_value input_along(bz_graph *g, braze_dtype type, bz_shape shape, int axis) {
    bz_shape stored = shape;
    for (int d = axis; d + 1 < shape.rank; d++)
        stored.dims[d] = shape.dims[d + 1];
    stored.dims[shape.rank - 1] = shape.dims[axis];
    return bz_move_axis(g, bz_input(g, type, stored), -1, axis);
}

static bz_value with_epilogue(bz_graph *g, bz_value y, bz_function activation) {
    y = bz_add(g, y, test_weights(g, y->type, BZ_DIMS(bz_size(y, -1)), 1));
    y = bz_add(g, y, bz_input(g, y->type, y->shape));
    return bz_unary(g, activation, y);
}

static test_outcome check_one_step(test_case c) {
    test_outcome outcome = test_check(test_device("gpu"), &c);
    if (outcome.steps != 1 || outcome.claimed != 1)
        fail_msg("%s: %s took %d of %d steps; expected the only one", c.name, c.engine, outcome.claimed, outcome.steps);
    return outcome;
}

typedef struct product_case {
    const char *name;
    braze_dtype type;
    int64_t batch, m, k, n;
    bool transposed;
    bz_function activation; /* with a bias and a residual; BZ_CAST is for none */
} product_case;

static void build_product(bz_graph *g, const void *argument) {
    const product_case *c = argument;
    bz_dim m = size(g, c->m), k = size(g, c->k), n = size(g, c->n);
    bz_value a = input_along(g, c->type, BZ_DIMS(size(g, c->batch), bz_dim_of(1), m, k), c->transposed ? 2 : 3);
    bz_value b = input_along(g, c->type == BRAZE_UINT8 ? BRAZE_INT8 : c->type, BZ_DIMS(bz_dim_of(2), k, n),
                             c->transposed ? 1 : 2);
    bz_value y = bz_matmul(g, a, b);
    bz_output(g, c->activation ? with_epilogue(g, y, c->activation) : y);
}

static void products_match(void **state) {
    static const product_case cases[] = {
        {"ragged tiles", F32, 2, 70, 37, 67, .activation = BZ_RELU},
        {"transposed", F16, 1, 33, 48, 20, true, BZ_GELU},
        {"extents", F32, -2, -9, -20, -5},
        {"vector", BRAZE_FLOAT64, 1, 1, 50, 3, .activation = BZ_TANH},
        {"mixed signs", BRAZE_UINT8, 1, 17, 40, 18},
        {"int64", BRAZE_INT64, 1, 5, 6, 7, true},
    };
    for (const product_case *c = cases; c < cases + BZ_COUNT(cases); c++)
        check_one_step((test_case){c->name, build_product, c, "fuser", .lowest = -100, .highest = 127});
    (void)state;
}

typedef struct attention_case {
    const char *name;
    braze_dtype type;
    int queries, keys, heads, groups, depth, width;
    bool causal, biased;
} attention_case;

static void build_attention(bz_graph *g, const void *argument) {
    const attention_case *c = argument;
    bz_dim two = bz_dim_of(2), one = bz_dim_of(1), s = size(g, c->queries), t = c->keys ? size(g, c->keys) : s;
    bz_value q = bz_input(g, c->type, BZ_DIMS(two, s, bz_dim_of(c->heads), bz_dim_of(c->depth)));
    bz_value k = input_along(g, c->type, BZ_DIMS(two, t, bz_dim_of(c->groups), bz_dim_of(c->depth)), 1);
    bz_value v = bz_input(g, c->type, BZ_DIMS(two, t, bz_dim_of(c->groups), bz_dim_of(c->width)));
    bz_value bias = c->biased ? bz_input(g, c->type, BZ_DIMS(two, one, s, t)) : NULL;
    bz_output(g, bz_attention(g, q, k, v, bias, 0.7, c->causal));
}

static void attention_matches(void **state) {
    static const attention_case cases[] = {
        {"masked", F32, 70, 131, 2, 2, 20, 24, .biased = true},
        {"causal", F16, -45, 0, 4, 2, 80, 32, true},
        {"decoding", F32, 1, -50, 3, 1, 8, 140, true, true},
        {"queries that see no key", BRAZE_FLOAT64, 40, 5, 1, 1, 3, 130, true},
    };
    for (const attention_case *c = cases; c < cases + BZ_COUNT(cases); c++)
        check_one_step((test_case){c->name, build_attention, c, "fuser"});
    (void)state;
}

typedef struct line_case {
    const char *name;
    bz_op op;
    braze_dtype type;
    int64_t outer, length, inner;
    bz_reduction kind;
    int64_t count; /* of updates, or of positions kept */
    bool exclusive, reverse;
    bz_fault fault;
} line_case;

static void build_lines(bz_graph *g, const void *argument) {
    const line_case *c = argument;
    bz_dim outer = size(g, c->outer), length = size(g, c->length), inner = size(g, c->inner),
           count = bz_dim_of(c->count);
    bz_value x = input_along(g, c->type, BZ_DIMS(outer, length, inner), 0);
    if (c->op == BZ_OP_SCAN) {
        bz_output(g, bz_scan(g, c->kind, x, 1, c->exclusive, c->reverse));
    } else if (c->op == BZ_OP_ARGSORT) {
        bz_output(g, bz_argsort(g, x, 1, c->reverse, c->count ? count : length));
    } else {
        bz_value indices = bz_input(g, BRAZE_INT64, BZ_DIMS(outer, count, bz_dim_of(1)));
        bz_value updates = bz_input(g, c->type, BZ_DIMS(outer, count, bz_dim_of(bz_max(c->inner - 1, 1))));
        bz_output(g, bz_scatter(g, c->kind, x, indices, updates, 1));
    }
}

static void lines_match(void **state) {
    static const line_case cases[] = {
        {"the last update wins", BZ_OP_SCATTER, F32, -2, 9, 5, BZ_REDUCE_LAST, 30},
        {"sums in float32", BZ_OP_SCATTER, F16, 1, 12, 1, BZ_REDUCE_SUM, 250},
        {"the last of many", BZ_OP_SCATTER, BRAZE_INT64, -2, 12, 3, BZ_REDUCE_LAST, 300},
        {"many sums", BZ_OP_SCATTER, F16, 2, 12, 1, BZ_REDUCE_SUM, 500},
        {"many sums that wrap", BZ_OP_SCATTER, BRAZE_INT4, 2, 12, 4, BZ_REDUCE_SUM, 300},
        {"least of many", BZ_OP_SCATTER, BRAZE_FLOAT64, 1, 20, 2, BZ_REDUCE_MIN, 300},
        {"one of many out of range", BZ_OP_SCATTER, F32, 1, 8, 1, BZ_REDUCE_LAST, 300, .fault = BZ_FAULT_INDEX},
        {"largest update", BZ_OP_SCATTER, BRAZE_INT8, 3, 9, 2, BZ_REDUCE_MAX, 4},
        {"index out of range", BZ_OP_SCATTER, F32, 2, 5, 3, BZ_REDUCE_SUM, 40, .fault = BZ_FAULT_INDEX},
        {"long scan", BZ_OP_SCAN, F32, 2, -700, 1, BZ_REDUCE_SUM},
        {"backward products", BZ_OP_SCAN, BRAZE_INT32, 3, 21, 50, BZ_REDUCE_PRODUCT, 0, true, true},
        {"ties across runs", BZ_OP_ARGSORT, BRAZE_INT16, 2, -600, 1},
        {"the largest few", BZ_OP_ARGSORT, F16, 2, 700, 2, .count = 9, .reverse = true},
        {"short lines", BZ_OP_ARGSORT, F32, 4, 10, 3},
    };
    for (const line_case *c = cases; c < cases + BZ_COUNT(cases); c++)
        check_one_step((test_case){c->name, build_lines, c, "fuser", .lowest = -9, .highest = 8, .fault = c->fault});
    (void)state;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_match), cmocka_unit_test(attention_matches),
                                       cmocka_unit_test(lines_match)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
