/* Every format of quantised weights, on every engine and choice, against the evaluator. */
#include "harness.h"
#include "ir/evaluate.h"
#include "ir/quantised/quantised.h"
#include "passes/passes.h"

typedef struct product {
    const char *name;
    int64_t format, rows, depth, columns, block;
    braze_dtype scales, zeros; /* the latter are packed if they are uint8 */
    bool allows_bytes;
} product;

#define F32 BRAZE_FLOAT32
#define F16 BRAZE_FLOAT16
static const product products[] = {
    {"2 bits, one row", BZ_FORMAT_uint2, 1, 192, 70, 32, F16},
    {"2 bits in blocks of less than a word", BZ_FORMAT_uint2, 3, 72, 33, 16, F32, BRAZE_UINT8},
    {"2 bits, many rows", BZ_FORMAT_uint2, 13, 448, 41, 64, BRAZE_BFLOAT16, BRAZE_UINT8},
    {"8 bits, two rows", BZ_FORMAT_uint8, 2, 160, 35, 32, F16, BRAZE_UINT8},
    {"8 bits, many rows", BZ_FORMAT_uint8, 11, 400, 137, 16, F32},
    {"4 bits, a depth that is odd", BZ_FORMAT_uint4, 5, 301, 9, 32, F16, BRAZE_UINT8},
    {"scales within blocks", BZ_FORMAT_q4_0, 2, 96, 37},
    {"signed bytes within blocks", BZ_FORMAT_q8_0, 10, 64, 40},
    {"bytes: one row", BZ_FORMAT_uint4, 1, 256, 300, 32, F16, .allows_bytes = true},
    {"bytes: long blocks", BZ_FORMAT_uint4, 5, 512, 33, 256, F32, BRAZE_UINT8, true},
    {"bytes: many rows", BZ_FORMAT_uint4, 31, 96, 70, 16, F16, F32, true},
    {"bytes: 2 bits", BZ_FORMAT_uint2, 7, 128, 40, 64, F32, .allows_bytes = true},
    {"bytes: 8 bits", BZ_FORMAT_uint8, 8, 128, 40, 32, F16, .allows_bytes = true},
    {"bytes: 8 bits with zero points", BZ_FORMAT_uint8, 1, 64, 19, 32, F32, BRAZE_UINT8, true},
};

/* Without the bit that would make a float16 at any place large or infinite. */
static bz_value random_bytes(bz_graph *g, int64_t rows, int64_t count, bool are_tame) {
    bz_value bytes = bz_cast(g, bz_unary(g, BZ_ABS, test_weights(g, F32, BZ_SHAPE(rows, count), 255.99)), BRAZE_UINT8);
    return are_tame ? bz_binary(g, BZ_AND, bytes, bz_like(g, bytes, 0xbf)) : bytes;
}

static bz_value weights_of(bz_graph *g, const product *c) {
    const bz_format *f = bz_format_of((int)c->format);
    bz_packed_rows rows = {
        (int)c->format,       random_bytes(g, c->columns, bz_ceil_div(c->depth * f->bytes, f->weights), !c->block),
        .depth = c->depth,    .block = c->block,
        .zero_bits = f->bits, .allows_bytes = c->allows_bytes};
    if (c->format == BZ_FORMAT_mxfp4)
        rows.codes = bz_binary(g, BZ_AND, rows.codes, bz_like(g, rows.codes, 0x8f));
    int64_t blocks = c->block ? bz_ceil_div(c->depth, c->block) : 0;
    if (c->block) {
        rows.scales = test_weights(g, c->scales, BZ_SHAPE(c->columns, blocks), 0.1);
        rows.zeros = c->zeros == BRAZE_UINT8 ? random_bytes(g, c->columns, bz_ceil_div(blocks * f->bits, 8), false)
                     : c->zeros              ? test_weights(g, c->zeros, BZ_SHAPE(c->columns, blocks), 9)
                                             : bz_real(g, F32, (1 << f->bits) >> 1);
    }
    return bz_move_axis(g, bz_dequantise_rows(g, &rows, F32), 0, 1);
}

/* Rows that may be rounded are whole numbers with a 127 in every 16, so that rounding changes nothing. */
static void build_product(bz_graph *g, const void *argument) {
    const product *c = argument;
    bz_dim rows = c->rows > 1 ? test_extent(g, 1, c->rows - 1, c->rows) : bz_dim_of(1);
    bz_value x = bz_input(g, F32, BZ_DIMS(rows, bz_dim_of(c->depth)));
    if (c->allows_bytes) {
        bz_value place = bz_binary(g, BZ_AND, bz_iota(g, bz_dim_of(c->depth)), bz_integer(g, BRAZE_INT64, 15));
        x = bz_unary(g, BZ_ROUND, bz_mul(g, x, bz_like(g, x, 127)));
        x = bz_select(g, bz_cast(g, place, BRAZE_BOOL), x, bz_like(g, x, -127));
    }
    bz_value y = bz_add(g, bz_matmul(g, x, weights_of(g, c)), test_weights(g, F32, BZ_SHAPE(c->columns), 1));
    bz_output(g, bz_unary(g, BZ_SILU, bz_add(g, y, bz_input(g, F32, y->shape))));
}

static product in_format(int format, int64_t rows) {
    const bz_format *f = bz_format_of(format);
    return (product){f->name, format, rows, 512, 37, f->weights == BZ_UNPACKED_AT_ONCE ? 64 : 0, F32};
}

static void the_cpu_multiplies_in_every_way(void **state) {
    (void)state;
    bz_device *cpu = test_device("cpu");
    for (int isa = 0; test_use_isa(isa); isa++) {
        for (const product *c = products; c < products + BZ_COUNT(products); c++)
            assert_int_equal(test_check(cpu, &(test_case){c->name, build_product, c, "simd", true}).claimed, 1);
        for (int format = 1; format < BZ_FORMAT_END; format++) {
            product c = in_format(format, 5);
            assert_int_equal(test_check(cpu, &(test_case){c.name, build_product, &c, "simd", true}).claimed, 1);
        }
    }
}

static void the_gpu_multiplies_blocks(void **state) {
    (void)state;
    bz_device *gpu = test_device("gpu");
    for (const product *c = products; !c->allows_bytes; c++) {
        const char *engine = c->depth % 8 ? NULL : c->rows <= 8 ? "decode" : "low-bit";
        bool is_half = (c - products) % 2 == 0;
        test_case t = {c->name, build_product, c, engine, true, is_half ? BZ_FP16 : BZ_FP32, is_half ? 4e-3 : 0};
        assert_int_equal(test_check(gpu, &t).claimed, engine != NULL);
    }
}

static void the_gpu_unpacks_every_format(void **state) {
    (void)state;
    bz_device *gpu = test_device("gpu");
    for (int format = 1; format < BZ_FORMAT_END; format++) {
        product c = in_format(format, 1);
        test_check(gpu, &(test_case){c.name, build_product, &c, NULL, true});
    }
}

static void a_large_matrix_is_unpacked_in_pieces(void **state) {
    (void)state;
    enum { DEPTH = 256, COLUMNS = 70001, BLOCK_BYTES = 144 };
    bz_error err;
    bz_arena arena = {0};
    uint8_t *bytes = bz_arena_allocate(&arena, COLUMNS, BLOCK_BYTES, &err);
    for (uint32_t i = 0; i < COLUMNS * BLOCK_BYTES; i++)
        bytes[i] = (i * 2654435761U >> 24) & 0xbf;
    float row[DEPTH];
    for (int i = 0; i < DEPTH; i++)
        row[i] = (float)(i % 7 - 3);
    bz_tensor codes = bz_tensor_dense(BRAZE_UINT8, 2, (int64_t[]){COLUMNS, BLOCK_BYTES}, bytes);
    bz_tensor x = bz_tensor_dense(F32, 2, (int64_t[]){1, DEPTH}, row), before, after;
    bz_graph *g = bz_graph_create(&err);
    bz_value w = bz_dequantise_rows(g, &(bz_packed_rows){BZ_FORMAT_q4_k, bz_weight(g, &codes), .depth = DEPTH}, F32);
    bz_output(g, bz_matmul(g, bz_input(g, F32, BZ_SHAPE(1, DEPTH)), bz_move_axis(g, w, 0, 1)));
    assert_true(bz_evaluate(g, NULL, &x, 1, g->outputs.items, &before, &arena, &err));
    assert_true(bz_optimise(&g, F32, &err));
    int pieces = 0;
    for (size_t id = 0; id < g->nodes.count; id++)
        pieces += g->nodes.items[id]->op == BZ_OP_DEQUANTISE && !bz_is_constant(g->nodes.items[id]);
    assert_int_equal(pieces, 2);
    assert_true(bz_evaluate(g, NULL, &x, 1, g->outputs.items, &after, &arena, &err));
    assert_memory_equal(before.data, after.data, COLUMNS * sizeof(float));
    bz_graph_destroy(g);
    bz_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_multiplies_in_every_way),
        cmocka_unit_test(a_large_matrix_is_unpacked_in_pieces),
        cmocka_unit_test(the_gpu_multiplies_blocks),
        cmocka_unit_test(the_gpu_unpacks_every_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
