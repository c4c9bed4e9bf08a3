/* The kernels that decoding spends its time in: products by compact weights, by a few rows, and one query's attention.
 */
#include "harness.h"
#include "ir/quantised/quantised.h"

#include "backends/gpu/gpu.h"
#include "engine/weights.h"
#include "passes/passes.h"

#include <math.h>

typedef struct product {
    const char *name;
    int64_t rows, depth, columns;
    braze_dtype weights; /* what they are rounded to; uint4 for blocks of codes */
    int block;
    bool has_zeros, has_epilogue, rows_vary, has_sibling;
} product;

static const product products[] = {
    {"one row of codes", 1, 96, 70, BRAZE_UINT4, 32},
    {"codes with zero points and an epilogue", 3, 64, 33, BRAZE_UINT4, 16, true, true},
    {"long columns of the smallest blocks", 2, 4104, 3, BRAZE_UINT4, 8, true},
    {"rows of codes that vary", 4, 128, 40, BRAZE_UINT4, 128, false, true, true},
    {"many rows, and blocks across pieces", 101, 400, 137, BRAZE_UINT4, 40, true, true},
    {"siblings of codes", 1, 64, 24, BRAZE_UINT4, 32, .has_sibling = true},
    {"many rows of siblings", 9, 64, 24, BRAZE_UINT4, 32, true, .has_sibling = true},
    {"one row of bfloat16", 1, 259, 261, BRAZE_BFLOAT16},
    {"three rows of float16", 3, 264, 250, BRAZE_FLOAT16, .has_epilogue = true, .rows_vary = true},
    {"many rows of bfloat16", 7, 401, 170, BRAZE_BFLOAT16, .has_epilogue = true},
    {"one short row", 1, 4, 9, BRAZE_FLOAT32, .has_epilogue = true},
};

/* For "low-bit-mma". Every third is in bfloat16. */
static const product unpacked[] = {
    {"unpacked: one row", 1, 2304, 40, BRAZE_UINT4, 32},
    {"unpacked: zero points, and a depth that ends early", 3, 1072, 72, BRAZE_UINT4, 16, true, true},
    {"unpacked: rows that vary", 8, 1024, 48, BRAZE_UINT4, 64, false, true, true},
    {"unpacked: blocks of several chunks", 13, 1280, 136, BRAZE_UINT4, 256, true},
    {"unpacked: siblings", 40, 576, 120, BRAZE_UINT4, 96, .has_sibling = true},
    {"unpacked: tiles of rows", 150, 896, 270, BRAZE_UINT4, 128, false, true, true},
    {"unpacked: a whole tile", 128, 1152, 264, BRAZE_UINT4, 32, true, true},
};

/* A float32 constant whose elements `type` holds, small ones included. */
static bz_value rounded_weights(bz_graph *g, const product *c) {
    bz_value w = test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(c->columns, c->depth), 1);
    w = bz_cast(g, bz_cast(g, bz_mul(g, w, bz_mul(g, w, w)), c->weights), BRAZE_FLOAT32);
    bz_tensor elements;
    assert_true(bz_known_tensor(g, w, &elements));
    return bz_move_axis(g, bz_constant(g, BRAZE_FLOAT32, w->shape, elements.data), 0, 1);
}

static bz_value coded_weights(bz_graph *g, const product *c, int64_t columns) {
    int64_t blocks = c->depth / c->block;
    bz_value bytes = bz_unary(g, BZ_ABS, test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(columns, c->depth / 2), 255.99));
    bz_packed_rows rows = {BZ_FORMAT_uint4, bz_cast(g, bytes, BRAZE_UINT8), .depth = c->depth, .block = c->block};
    rows.zeros =
        c->has_zeros ? test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(columns, blocks), 9) : bz_real(g, BRAZE_FLOAT32, 8);
    rows.scales = test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(columns, blocks), 0.1);
    return bz_move_axis(g, bz_dequantise_rows(g, &rows, BRAZE_FLOAT32), 0, 1);
}

static void build_product(bz_graph *g, const void *argument) {
    const product *c = argument;
    bz_dim rows = c->rows_vary ? test_extent(g, 1, 2, c->rows) : bz_dim_of(c->rows);
    bz_value x = bz_input(g, BRAZE_FLOAT32, BZ_DIMS(bz_dim_of(1), rows, bz_dim_of(c->depth)));
    bz_value y = bz_matmul(g, x, c->block ? coded_weights(g, c, c->columns) : rounded_weights(g, c));
    if (c->has_epilogue) {
        y = bz_add(g, y, test_weights(g, BRAZE_FLOAT32, BZ_SHAPE(c->columns), 1));
        y = bz_unary(g, BZ_SILU, bz_add(g, y, bz_input(g, BRAZE_FLOAT32, y->shape)));
    }
    if (c->has_sibling) {
        bz_value other = bz_mul(g, bz_matmul(g, x, coded_weights(g, c, c->columns + 8)), bz_like(g, x, 0.3));
        bz_output(g, bz_unsqueeze(g, other, 0));
        y = bz_unsqueeze(g, y, 0);
    }
    bz_output(g, y);
}

/* Whether the weights take fewer than `bits` for an element, with all that comes with them. */
static bool stays_compact(bz_device *device, const product *c, int bits) {
    bz_error err;
    test_bench bench;
    test_bench_open(&bench, device, "");
    bz_graph *g = bz_graph_create(&err);
    build_product(g, c);
    assert_true(bz_optimise(&g, bz_device_is_host(device) ? BRAZE_FLOAT32 : BRAZE_FLOAT16, &err));
    bz_plan *plan = bz_plan_create(g, &bench.options, &err);
    assert_non_null(plan);
    size_t bytes = bz_weight_store_bytes(bench.options.store);
    bz_plan_destroy(plan);
    test_bench_close(&bench);
    return (int64_t)bytes * 8 < c->depth * c->columns * bits;
}

typedef struct attending {
    const char *name;
    int64_t batch, heads, groups, keys, size;
    bool has_bias, hides_all, has_ends;
    int queries; /* 0 for one */
} attending;

static const attending attentions[] = {
    {"grouped heads over a long cache", 1, 2, 1, 300, 64, true},
    {"a batch of heads that fill no team", 2, 3, 3, 70, 24},
    {"odd heads, wider than a team", 1, 1, 1, 40, 35, true},
    {"a query that sees nothing", 1, 2, 2, 130, 32, true, true},
    {"rows of their own lengths, from none to all", 5, 8, 2, 700, 64, .has_ends = true},
    {"seven heads in a group", 2, 7, 1, 150, 128, true},
    {"more heads in a group than in a block", 3, 12, 1, 90, 8, .has_ends = true},
};

static const attending prompts = {"queries with their own ends", 4, 4, 2, 150, 64, .queries = 70, .has_ends = true};

/* The first row's begin below 0, and the last row's go past the keys. */
static bz_value rising_ends(bz_graph *g, const attending *c, int64_t queries) {
    bz_value rows = bz_iota_along(g, 4, 0, bz_dim_of(c->batch));
    bz_value starts = bz_mul(g, rows, bz_integer(g, BRAZE_INT64, c->keys / (c->batch - 1) + 3));
    bz_value steps = bz_binary(g, BZ_MIN, bz_iota_along(g, 4, 2, bz_dim_of(queries)), bz_integer(g, BRAZE_INT64, 50));
    return bz_add(g, bz_add(g, starts, steps), bz_integer(g, BRAZE_INT64, -2));
}

static void build_attention(bz_graph *g, const void *argument) {
    const attending *c = argument;
    bz_dim keys = test_extent(g, 1, c->keys / 2, c->keys), batch = bz_dim_of(c->batch), one = bz_dim_of(1);
    bz_shape cache = BZ_DIMS(keys, batch, bz_dim_of(c->groups), bz_dim_of(c->size));
    int64_t queries = bz_max(c->queries, 1);
    bz_value q = bz_input(g, BRAZE_FLOAT32, BZ_SHAPE(c->batch, queries, c->heads, c->size));
    bz_value k = bz_move_axis(g, bz_input(g, BRAZE_FLOAT32, cache), 0, 1);
    bz_value v = bz_move_axis(g, bz_input(g, BRAZE_FLOAT32, cache), 0, 1), bias = NULL;
    if (c->has_bias) {
        bias = bz_input(g, BRAZE_FLOAT32, BZ_DIMS(batch, one, one, keys));
        bz_value hidden =
            bz_binary(g, BZ_LESS, bz_iota(g, keys), bz_integer(g, BRAZE_INT64, c->hides_all ? c->keys : c->keys / 3));
        bias = bz_select(g, hidden, bz_like(g, bias, -INFINITY), bias);
    }
    bz_output(g, bz_attention(g, q, k, v, c->has_ends ? rising_ends(g, c, queries) : bias, 0.7, BZ_ATTENTION_GUARDED));
}

static void the_cpu_matches_the_evaluator(void **state) {
    (void)state;
    bz_device *cpu = test_device("cpu");
    for (int isa = 0; test_use_isa(isa); isa++) {
        for (const product *c = products; c < products + BZ_COUNT(products); c++)
            assert_int_equal(test_check(cpu, &(test_case){c->name, build_product, c, "simd", true}).claimed, 1);
        for (const attending *c = attentions; c < attentions + BZ_COUNT(attentions); c++)
            assert_int_equal(test_check(cpu, &(test_case){c->name, build_attention, c, "simd"}).choices, 2);
        assert_int_equal(test_check(cpu, &(test_case){prompts.name, build_attention, &prompts, "simd"}).claimed, 1);
    }
}

static void the_gpu_matches_the_evaluator(void **state) {
    (void)state;
    bz_device *gpu = test_device("gpu");
    for (const product *c = products; c < products + BZ_COUNT(products); c++) {
        const char *engine = c->rows <= 4 ? "decode" : c->block ? "low-bit" : NULL;
        /* Every other case is in half precision. */
        bool is_half = (c - products) % 2 == 0;
        test_case t = {c->name, build_product, c, engine, true, is_half ? BZ_FP16 : BZ_FP32, is_half ? 4e-3 : 0};
        if (engine)
            assert_int_equal(test_check(gpu, &t).claimed, 1);
    }
}

static void the_gpus_attention_matches_the_evaluator(void **state) {
    (void)state;
    bz_device *gpu = test_device("gpu");
    assert_int_equal(test_check(gpu, &(test_case){prompts.name, build_attention, &prompts, "fuser"}).claimed, 1);
    for (const attending *c = attentions; c < attentions + BZ_COUNT(attentions); c++)
        assert_int_equal(test_check(gpu, &(test_case){c->name, build_attention, c, "decode"}).claimed, 1);
    test_case half = {"half precision", build_attention, attentions, "decode", true, BZ_FP16, 4e-3};
    assert_int_equal(test_check(gpu, &half).claimed, 1);
}

static void the_tensor_cores_match_the_evaluator(void **state) {
    const product *c = *state;
    bz_device *gpu = test_device("gpu");
    if (bz_gpu_properties_of(gpu)->capability < 80)
        skip_because("it needs compute capability 8.0");
    bool is_brief = (c - unpacked) % 3 == 2;
    test_case t = {
        c->name, build_product, c, "low-bit-mma", true, is_brief ? BZ_BF16 : BZ_FP16, is_brief ? 2e-2 : 4e-3};
    assert_int_equal(test_check(gpu, &t).claimed, 1);
}

/* Two caches, each of whose rows is written at a position of its own. The second's updates are strided. */
static void build_cache_writes(bz_graph *g, const void *argument) {
    int64_t width = *(const int64_t *)argument;
    bz_dim fresh = test_extent(g, 1, 3, 300), two = bz_dim_of(2), size = bz_dim_of(width);
    bz_value indices = bz_add(g, bz_iota_along(g, 3, 0, fresh), bz_input(g, BRAZE_INT64, BZ_SHAPE(1, 2, 1)));
    bz_value updates[] = {bz_input(g, BRAZE_FLOAT16, BZ_DIMS(fresh, two, size)),
                          bz_move_axis(g, bz_input(g, BRAZE_FLOAT16, BZ_DIMS(two, fresh, size)), 0, 1)};
    for (int i = 0; i < 2; i++)
        bz_output(g,
                  bz_scatter_distinct(g, bz_input(g, BRAZE_FLOAT16, BZ_SHAPE(303, 2, width)), indices, updates[i], 0));
}

static void two_caches_are_written_in_one_step(void **state) {
    (void)state;
    for (int64_t width = 3; width <= 24; width *= 8) {
        test_case c = {"two caches", build_cache_writes, &width};
        assert_int_equal(test_check(test_device("gpu"), &c).steps, 2); /* the other makes the indices */
    }
}

static void weights_stay_compact_on_the_cpu(void **state) {
    (void)state;
    bz_device *cpu = test_device("cpu");
    for (int64_t rows = 1; rows <= 16; rows *= 16) {
        assert_true(stays_compact(cpu, &(product){"", rows, 256, 256, BRAZE_UINT4, 32}, 6));
        assert_true(stays_compact(cpu, &(product){"", rows, 256, 256, BRAZE_BFLOAT16}, 17));
        assert_false(stays_compact(cpu, &(product){"", rows, 256, 256, BRAZE_FLOAT32}, 32));
    }
}

static void codes_stay_compact_on_the_gpu(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 16; rows *= 16)
        assert_true(stays_compact(test_device("gpu"), &(product){"", rows, 256, 250, BRAZE_UINT4, 32, true}, 7));
}

int main(int count, char **arguments) {
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    struct CMUnitTest tests[4 + BZ_COUNT(unpacked)] = {
        cmocka_unit_test(the_cpu_matches_the_evaluator),
        cmocka_unit_test(the_gpu_matches_the_evaluator),
        cmocka_unit_test(the_gpus_attention_matches_the_evaluator),
        cmocka_unit_test(two_caches_are_written_in_one_step),
        cmocka_unit_test(weights_stay_compact_on_the_cpu),
        cmocka_unit_test(codes_stay_compact_on_the_gpu),
    };
    for (size_t i = 0; i < BZ_COUNT(unpacked); i++)
        tests[4 + i] = (struct CMUnitTest){unpacked[i].name, the_tensor_cores_match_the_evaluator,
                                           .initial_state = (void *)&unpacked[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
