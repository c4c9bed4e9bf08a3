/* Fused groups on the CPU and on a GPU: their values under every schedule, and how many kernels they make. */
#include "harness.h"

#include <math.h>
#include <string.h>

typedef struct fused_case {
    const char *name;
    void (*build)(bz_graph *g, bz_value x);
    braze_dtype type;
    int64_t dims[5]; /* of x, up to the first 0; -n is an extent from 1 to 2n with the example n */
    int steps;
    bz_fault fault;
    int64_t lowest, highest;
} fused_case;

#define F32 BRAZE_FLOAT32
#define F16 BRAZE_FLOAT16
#define LAST(x) (1U << ((x)->shape.rank - 1))

static bz_value twin(bz_graph *g, bz_value x) { return bz_input(g, x->type, x->shape); }
static bz_value channels(bz_graph *g, bz_value x) { return test_weights(g, x->type, BZ_DIMS(bz_size(x, -1)), 1); }
static bz_value norm(bz_graph *g, bz_value x) {
    return bz_layer_norm(g, x, channels(g, x), channels(g, x), -1, 1e-5, true);
}
static bz_value part(bz_graph *g, bz_value x, int axis, int64_t start, int64_t count, int64_t step) {
    return bz_slice(g, x, axis, bz_dim_of(start), bz_dim_of(count), step);
}
static bz_value pad_last(bz_graph *g, bz_value x, int64_t before, int64_t after, double fill) {
    bz_dim amounts[2][BZ_MAX_RANK] = {0};
    amounts[0][x->shape.rank - 1] = bz_dim_of(before);
    amounts[1][x->shape.rank - 1] = bz_dim_of(after);
    return bz_pad(g, x, amounts[0], amounts[1], bz_like(g, x, fill));
}

static void linear(bz_graph *g, bz_value x) {
    bz_value y = bz_sub(g, bz_mul(g, x, bz_like(g, x, 2)), bz_mul(g, twin(g, x), bz_like(g, x, 3)));
    bz_output(g, bz_add(g, y, bz_like(g, x, 1)));
}

static void bias_gelu(bz_graph *g, bz_value x) { bz_output(g, bz_unary(g, BZ_GELU, bz_add(g, x, channels(g, x)))); }

static void two_outputs(bz_graph *g, bz_value x) {
    bz_value power = bz_unary(g, BZ_EXP, x);
    bz_output(g, bz_add(g, power, x));
    bz_output(g, bz_cast(g, bz_mul(g, power, twin(g, x)), F16));
}

static void costly_under_broadcast(bz_graph *g, bz_value x) {
    bz_output(g, bz_mul(g, x, bz_unary(g, BZ_TANH, bz_input(g, x->type, BZ_DIMS(bz_size(x, -1))))));
}

static void long_chain(bz_graph *g, bz_value x) {
    bz_value y = x;
    for (int i = 0; i < 150; i++)
        y = bz_add(g, bz_mul(g, y, bz_like(g, x, 0.5)), x);
    bz_output(g, y);
}

static void many_inputs(bz_graph *g, bz_value x) {
    for (int i = 0; i < 40; i++)
        x = bz_add(g, x, twin(g, x));
    bz_output(g, x);
}

static void swap_last(bz_graph *g, bz_value x) { bz_output(g, bz_move_axis(g, x, -1, -2)); }
static void swap_and_add(bz_graph *g, bz_value x) {
    bz_value y = bz_move_axis(g, bz_unary(g, BZ_RELU, x), -1, -2);
    bz_output(g, bz_add(g, y, twin(g, y)));
}
static void channels_last(bz_graph *g, bz_value x) { bz_output(g, bz_cast(g, bz_move_axis(g, x, 1, -1), F16)); }
static void channels_last_padded(bz_graph *g, bz_value x) {
    bz_output(g, pad_last(g, bz_cast(g, bz_move_axis(g, x, 1, -1), F16), 0, 1, 0));
}
static void channels_first(bz_graph *g, bz_value x) { bz_output(g, bz_move_axis(g, x, -1, 1)); }

static void merge_heads(bz_graph *g, bz_value x) {
    bz_value y = bz_move_axis(g, x, 1, 2);
    y = bz_reshape(g, y, BZ_DIMS(bz_shape_product(g, &y->shape, 0, 2), bz_shape_product(g, &y->shape, 2, 4)));
    bz_output(g, bz_add(g, y, channels(g, y)));
}

/* No split of an axis can undo this one. */
static void tangled_reshape(bz_graph *g, bz_value x) {
    bz_value y = bz_reshape(g, bz_move_axis(g, x, 0, 1), x->shape);
    bz_output(g, bz_sub(g, bz_move_axis(g, y, 0, 1), bz_move_axis(g, x, 0, 1)));
}

static void rotary(bz_graph *g, bz_value x) {
    int64_t half = bz_size(x, -1).constant / 2;
    bz_value halves[] = {bz_unary(g, BZ_NEG, part(g, x, -1, half, half, 1)), part(g, x, -1, 0, half, 1)};
    bz_output(g, bz_add(g, bz_mul(g, x, channels(g, x)), bz_mul(g, bz_concat(g, 2, halves, -1), channels(g, x))));
}

static void backwards(bz_graph *g, bz_value x) { bz_output(g, bz_unary(g, BZ_ABS, part(g, x, -1, 20, 7, -3))); }
static void padded(bz_graph *g, bz_value x) {
    bz_output(g, pad_last(g, bz_add(g, x, channels(g, x)), 3, -1, -INFINITY));
}

static void growing_cache(bz_graph *g, bz_value x) {
    bz_value step = bz_input(g, x->type, BZ_DIMS(bz_size(x, 0), bz_dim_of(1), bz_size(x, 2)));
    bz_output(g, bz_concat(g, 2, (bz_value[]){x, step}, 1));
}

static void many_parts(bz_graph *g, bz_value x) {
    bz_value parts[40];
    for (int i = 0; i < 40; i++)
        parts[i] = i ? twin(g, x) : x;
    bz_output(g, bz_concat(g, 40, parts, -1));
}

static void positions(bz_graph *g, bz_value x) {
    bz_value at = bz_add(g, bz_iota(g, bz_size(x, -1)), bz_extent(g, bz_size(x, 0)));
    bz_output(g, bz_mul(g, x, bz_cast(g, at, x->type)));
}

static void embeddings(bz_graph *g, bz_value ids) {
    bz_value words = bz_take(g, test_weights(g, F16, BZ_SHAPE(11, 96), 1), ids, 0);
    bz_value kinds = bz_take(g, test_weights(g, F16, BZ_SHAPE(11, 96), 2), twin(g, ids), 0);
    bz_output(g, norm(g, bz_add(g, words, kinds)));
}

static void gather_elements(bz_graph *g, bz_value ids) {
    bz_output(g, bz_gather(g, bz_input(g, F32, ids->shape), ids, -1));
}
static void take_from_one(bz_graph *g, bz_value ids) {
    bz_output(g, bz_take(g, bz_input(g, F32, BZ_SHAPE(1, 4)), ids, 0));
}
static void take_from_repeats(bz_graph *g, bz_value ids) {
    bz_output(g, bz_take(g, bz_broadcast(g, bz_input(g, F32, BZ_SHAPE(1, 4)), BZ_SHAPE(3, 4)), ids, 0));
}
static void divide(bz_graph *g, bz_value x) { bz_output(g, bz_div(g, twin(g, x), x)); }
/* A masked load gives 0, which must not count as a divisor or as an index. */
static void padded_quotient(bz_graph *g, bz_value x) { bz_output(g, pad_last(g, bz_div(g, twin(g, x), x), 2, 3, 7)); }
static void joined_lookup(bz_graph *g, bz_value ids) {
    bz_value table = bz_input(g, F32, BZ_SHAPE(4)), rows = bz_take(g, table, bz_sub(g, ids, bz_like(g, ids, 100)), 0);
    bz_output(g, bz_concat(g, 2, (bz_value[]){rows, twin(g, rows)}, -1));
}

static void softmax(bz_graph *g, bz_value x) { bz_output(g, bz_softmax(g, bz_mul(g, x, bz_like(g, x, 8)), -1, false)); }
static void log_softmax_down(bz_graph *g, bz_value x) { bz_output(g, bz_softmax(g, x, 1, true)); }
static void huge_softmax(bz_graph *g, bz_value x) {
    bz_output(g, bz_softmax(g, bz_mul(g, x, bz_like(g, x, 3e30)), -1, false));
}

static void residual_norm(bz_graph *g, bz_value x) {
    bz_value sum = bz_add(g, x, twin(g, x));
    bz_output(g, norm(g, sum));
    bz_output(g, sum);
}

static void offset_norm(bz_graph *g, bz_value x) { bz_output(g, norm(g, bz_add(g, x, bz_like(g, x, 30)))); }
static void transposed_norm(bz_graph *g, bz_value x) { bz_output(g, norm(g, bz_move_axis(g, x, 1, -1))); }

static void spelled_norm(bz_graph *g, bz_value x) {
    bz_value mean = bz_reduce(g, BZ_REDUCE_MEAN, x, LAST(x)), centred = bz_sub(g, x, mean);
    bz_value variance = bz_reduce(g, BZ_REDUCE_MEAN, bz_mul(g, centred, centred), LAST(x));
    bz_output(g, bz_div(g, centred, bz_unary(g, BZ_SQRT, variance)));
    bz_output(g, mean);
}

static void group_norm(bz_graph *g, bz_value x) {
    bz_value groups = bz_reshape(g, x, BZ_DIMS(bz_size(x, 0), bz_size(x, 1), bz_dim_of(3), bz_dim_of(8)));
    bz_value centred = bz_sub(g, groups, bz_reduce(g, BZ_REDUCE_MEAN, groups, 1U << 1 | 1U << 3));
    bz_output(g, bz_mul(g, bz_reshape(g, centred, x->shape), channels(g, x)));
}

static void average_pool(bz_graph *g, bz_value x) { bz_output(g, bz_reduce(g, BZ_REDUCE_MEAN, x, 1U << 1 | 1U << 2)); }
static void column_sums(bz_graph *g, bz_value x) {
    bz_value y = bz_unary(g, BZ_RELU, x);
    bz_output(g, y);
    bz_output(g, bz_unary(g, BZ_SQRT, bz_reduce(g, BZ_REDUCE_SUM, y, 1U)));
}

static void spread(bz_graph *g, bz_value x) {
    unsigned all = 2 * LAST(x) - 1;
    bz_output(g, bz_sub(g, bz_reduce(g, BZ_REDUCE_MAX, x, all), bz_reduce(g, BZ_REDUCE_MIN, x, all)));
}
static void total(bz_graph *g, bz_value x) {
    bz_output(g, bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, x, x), 2 * LAST(x) - 1));
}
static void row_product(bz_graph *g, bz_value x) { bz_output(g, bz_reduce(g, BZ_REDUCE_PRODUCT, x, LAST(x))); }
static void row_mean(bz_graph *g, bz_value x) { bz_output(g, bz_reduce(g, BZ_REDUCE_MEAN, x, LAST(x))); }
static void argmax(bz_graph *g, bz_value x) { bz_output(g, bz_reduce(g, BZ_REDUCE_ARGMAX, x, LAST(x))); }
static void argmin_of_nans(bz_graph *g, bz_value x) {
    bz_output(g, bz_reduce(g, BZ_REDUCE_ARGMIN, bz_unary(g, BZ_SQRT, x), 1U));
}

static void rows_and_columns(bz_graph *g, bz_value x) {
    bz_output(g, bz_add(g, bz_reduce(g, BZ_REDUCE_SUM, x, 1U), bz_reduce(g, BZ_REDUCE_MAX, x, 2U)));
}

static void sum_of_broadcast(bz_graph *g, bz_value x) {
    bz_value y = bz_broadcast(g, bz_unsqueeze(g, x, 1), BZ_DIMS(bz_size(x, 0), bz_dim_of(50)));
    bz_output(g, bz_reduce(g, BZ_REDUCE_SUM, y, 2U));
}

/* The reduced axis has no elements at the extent's lowest value. */
static void sum_of_tail(bz_graph *g, bz_value x) {
    bz_value tail = bz_slice(g, x, 1, bz_dim_of(1), bz_dim_sub(g, bz_size(x, 1), bz_dim_of(1)), 1);
    bz_output(g, bz_reduce(g, BZ_REDUCE_SUM, tail, 2U));
}

static void max_of_nothing(bz_graph *g, bz_value x) {
    bz_value none = bz_input(g, x->type, BZ_DIMS(bz_size(x, 0), bz_dim_of(0)));
    bz_output(g, bz_binary(g, BZ_MAX, x, bz_reduce(g, BZ_REDUCE_MAX, none, 2U)));
}

/* The sum is read by a product whose result comes back, so the two additions cannot share a kernel. */
static void around_a_product(bz_graph *g, bz_value x) {
    bz_value sum = bz_add(g, x, twin(g, x));
    bz_value product = bz_matmul(g, sum, test_weights(g, x->type, BZ_DIMS(bz_size(x, 1), bz_size(x, 1)), 1));
    bz_output(g, bz_mul(g, bz_unary(g, BZ_SIN, product), sum));
}

static const fused_case maps[] = {
    {"float32 with a tail", linear, F32, {37, 111}, 1},
    {"float16", linear, F16, {40, 512}, 1},
    {"bfloat16", linear, BRAZE_BFLOAT16, {3, 1001}, 1},
    {"int8 wraps", linear, BRAZE_INT8, {9, 999}, 1, .lowest = -128, .highest = 127},
    {"scalar", linear, BRAZE_FLOAT64, {0}, 1},
    {"extent with a tail", linear, F16, {-700}, 1},
    {"two extents", linear, F32, {-3, -5, 8}, 1},
    {"bias", bias_gelu, F16, {-19, 96}, 1},
    {"bias on odd rows", bias_gelu, F32, {33, 21}, 1},
    {"siblings", two_outputs, F32, {10, 48}, 1},
    {"costly value under a broadcast", costly_under_broadcast, F32, {6, 40}, 2},
    {"long chain", long_chain, F32, {100}, 3},
    {"many inputs", many_inputs, F32, {64}, 2},
    {"iota and extent", positions, F32, {-4, 24}, 1},
    {"around a product", around_a_product, F32, {5, 16}, 3},
};

static const fused_case views[] = {
    {"transpose in registers", swap_last, F16, {2, 72, 136}, 1},
    {"transpose odd sizes", swap_and_add, F32, {3, 49, 37}, 1},
    {"transpose bytes", swap_last, BRAZE_UINT8, {64, 48}, 1, .highest = 255},
    {"transpose an extent", swap_and_add, F16, {2, -20, 40}, 1},
    {"image to channels-last", channels_last, F32, {2, 3, 24, 20}, 1},
    {"odd image", channels_last, F32, {-2, 3, 9, 7}, 1},
    {"image with a fourth channel", channels_last_padded, F32, {1, 3, 16, 20}, 1},
    {"image to channels-first", channels_first, F16, {2, 16, 24, 3}, 1},
    {"merged heads", merge_heads, F16, {2, 3, 5, 16}, 1},
    {"merged heads of an extent", merge_heads, F32, {2, 3, -5, 4}, 1},
    {"tangled reshape", tangled_reshape, F32, {6, 10}, 1},
    {"rotary embedding", rotary, F16, {-6, 4, 32}, 1},
    {"rotary off the vectors", rotary, F32, {5, 12}, 1},
    {"negative step", backwards, BRAZE_INT64, {4, 23}, 1, .lowest = -9, .highest = 9},
    {"pad and cut", padded, F32, {5, 14}, 1},
    {"concat onto an extent", growing_cache, F16, {3, -7, 16}, 1},
    {"forty parts", many_parts, F32, {3, 2}, 2},
};

static const fused_case lookups[] = {
    {"embeddings", embeddings, BRAZE_INT64, {2, -9}, 1, .lowest = -11, .highest = 10},
    {"word out of range", embeddings, BRAZE_INT64, {2, 40}, 1, BZ_FAULT_INDEX, 0, 11},
    {"elements", gather_elements, BRAZE_INT32, {7, 12}, 1, .lowest = -12, .highest = 11},
    {"element out of range", gather_elements, BRAZE_INT64, {7, 12}, 1, BZ_FAULT_INDEX, -20, 11},
    {"out of a single row", take_from_one, BRAZE_INT64, {30}, 1, BZ_FAULT_INDEX, 0, 1},
    {"repeated rows", take_from_repeats, BRAZE_INT64, {30}, 1, .lowest = -3, .highest = 2},
    {"out of repeated rows", take_from_repeats, BRAZE_INT64, {30}, 1, BZ_FAULT_INDEX, 0, 3},
    {"division by zero", divide, BRAZE_INT32, {100}, 1, BZ_FAULT_DIVISION, 0, 1},
    {"no fault under a pad", padded_quotient, BRAZE_INT32, {4, 11}, 1, .lowest = 1, .highest = 9},
    {"no fault in the other part", joined_lookup, BRAZE_INT64, {3, 5}, 1, .lowest = 100, .highest = 103},
};

static const fused_case rows[] = {
    {"softmax", softmax, F16, {9, 1024}, 1},
    {"softmax of odd rows", softmax, F32, {13, 197}, 1},
    {"softmax of short rows", softmax, F32, {70, 3}, 1},
    {"softmax past the registers", softmax, F32, {2, 20004}, 1},
    {"softmax over an extent", softmax, F16, {2, -3, -40}, 1},
    {"softmax of huge products", huge_softmax, F32, {8, 32}, 1},
    {"log softmax down columns", log_softmax_down, BRAZE_FLOAT64, {2, 21, 12}, 1},
    {"residual and norm", residual_norm, F16, {-10, 768}, 1},
    {"residual and short norm", residual_norm, BRAZE_BFLOAT16, {45, 96}, 1},
    {"norm far from zero", offset_norm, F32, {3, 520}, 1},
    {"norm over channels-first", transposed_norm, F32, {2, 24, 6, 6}, 1},
    {"spelled-out norm", spelled_norm, F32, {7, 100}, 1},
    {"group norm", group_norm, F16, {2, 25, 24}, 1},
    {"product that wraps", row_product, BRAZE_INT8, {6, 16}, 1, .lowest = 1, .highest = 3},
    {"integer mean", row_mean, BRAZE_INT32, {5, 30}, 1, .lowest = -2000000000, .highest = 1000000000},
    {"argmax with ties", argmax, BRAZE_UINT8, {5, 320}, 1, .highest = 50},
    {"sum of a broadcast", sum_of_broadcast, F32, {12}, 1},
    {"sum that may be empty", sum_of_tail, F32, {4, -9}, 1},
    {"max of nothing", max_of_nothing, BRAZE_INT16, {3, 1}, 1, .lowest = -9, .highest = 9},
};

static const fused_case columns[] = {
    {"global average", average_pool, F16, {1, 7, 7, 256}, 1},
    {"global average of a batch", average_pool, F32, {-3, 5, 5, 20}, 1},
    {"long columns", column_sums, F32, {3001, 12}, 1},
    {"odd columns of an extent", column_sums, F16, {-600, 7}, 1},
    {"total", total, F32, {300, 1000}, 1},
    {"total of an extent", total, BRAZE_INT64, {-9000}, 1, .lowest = -100000, .highest = 100000},
    {"two totals", spread, F16, {77, 1001}, 1},
    {"first NaN", argmin_of_nans, F32, {3, 40}, 1},
    {"rows and columns", rows_and_columns, F32, {20, 20}, 2},
};

static void build(bz_graph *g, const void *argument) {
    const fused_case *c = argument;
    bz_shape shape = {0};
    for (const int64_t *size = c->dims; *size; size++)
        shape.dims[shape.rank++] = *size > 0 ? bz_dim_of(*size) : test_extent(g, 1, -*size, -2 * *size);
    c->build(g, bz_input(g, c->type, shape));
}

static void check(const char *device, const fused_case *cases, size_t count) {
    for (const fused_case *c = cases; c < cases + count; c++) {
        test_case run = {c->name, build, c, "fuser", .lowest = c->lowest, .highest = c->highest, .fault = c->fault};
        test_outcome outcome = test_check(test_device(device), &run);
        int steps = c->steps - (c->build == many_parts && strcmp(device, "cpu") == 0); /* which copies them at once */
        if (outcome.steps != steps || outcome.claimed < steps - (c->build == around_a_product))
            fail_msg("%s: %d steps, %d of them fused; expected %d", c->name, outcome.steps, outcome.claimed, steps);
    }
}

static void maps_fuse(void **device) { check(*device, maps, BZ_COUNT(maps)); }
static void views_fuse(void **device) { check(*device, views, BZ_COUNT(views)); }
static void lookups_fuse_and_fault(void **device) { check(*device, lookups, BZ_COUNT(lookups)); }
static void row_reductions_fuse(void **device) { check(*device, rows, BZ_COUNT(rows)); }
static void column_reductions_fuse(void **device) { check(*device, columns, BZ_COUNT(columns)); }

#define ON_BOTH(test) \
    {#test " on the CPU", test, NULL, NULL, "cpu"}, { #test " on a GPU", test, NULL, NULL, "gpu" }

int main(void) {
    const struct CMUnitTest tests[] = {ON_BOTH(maps_fuse), ON_BOTH(views_fuse), ON_BOTH(lookups_fuse_and_fault),
                                       ON_BOTH(row_reductions_fuse), ON_BOTH(column_reductions_fuse)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
