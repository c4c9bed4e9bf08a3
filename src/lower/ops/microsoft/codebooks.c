/* Products by weights whose codes stand for floats: bitsandbytes' NF4 and FP4, NVFP4 and FP8. Each block has a scale.
 */
#include "lower/ops/common/delegate.h"
#include "lower/ops/microsoft/blocks.h"

/* `w` is [N, K]. */
static bz_value project(bz_graph *g, bz_value x, bz_value w) {
    bz_expect_rank(g, w, 2, "B");
    return bz_numpy_matmul(g, x, bz_move_axis(g, bz_cast(g, w, x->type), 0, 1));
}

/* Blocks run on from one row into the next. Unless they end with the rows, all the weights are one long row. */
static void matmul_bnb4(bz_graph *g, bz_site *n) {
    int64_t depth = bz_attribute_size(n, "K", 0, 1), columns = bz_attribute_size(n, "N", 0, 1);
    int64_t block = bz_attribute_size(n, "block_size", 0, 1), count = depth % block || depth % 2 ? 1 : columns;
    int64_t length = depth * columns / count;
    bz_value scales = bz_part(g, bz_in(n, 2), -1, 0, count * bz_ceil_div(length, block));
    bz_packed_rows rows = {.format = bz_attribute_int(n, "quant_type", 1) ? BZ_FORMAT_nf4 : BZ_FORMAT_fp4,
                           .codes = bz_reshape(g, bz_in(n, 1), BZ_SHAPE(count, bz_ceil_div(length, 2))),
                           .scales = bz_reshape(g, scales, BZ_SHAPE(count, bz_ceil_div(length, block))),
                           .depth = length,
                           .block = block};
    bz_value w = bz_reshape(g, bz_dequantise_rows(g, &rows, BRAZE_FLOAT32), BZ_SHAPE(columns, depth));
    bz_out(n, 0, project(g, bz_in(n, 0), bz_attribute_int(n, "transB", 1) ? w : bz_move_axis(g, w, 0, 1)));
}

static void matmul_fp4(bz_graph *g, bz_site *n) {
    bz_packed_rows rows = {BZ_FORMAT_e2m1,
                           bz_in(n, 1),
                           bz_bitcast(g, bz_in(n, 2), BRAZE_FLOAT8_E4M3FN),
                           .depth = 2 * bz_dim_number(g, bz_size(bz_in(n, 1), -1)),
                           .block = bz_attribute_size(n, "block_size", 16, 1),
                           .factor = bz_only_element(g, bz_in(n, 3), "weight_scale_2")};
    bz_out(n, 0, bz_plus_input(g, n, project(g, bz_in(n, 0), bz_dequantise_rows(g, &rows, BRAZE_FLOAT32)), 5));
}

static void matmul_fp8(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), scale = bz_in(n, 3);
    if (scale) {
        double largest = bz_dtype(BRAZE_FLOAT8_E4M3FN)->largest;
        bz_value real = bz_div(g, bz_cast(g, x, BRAZE_FLOAT32), bz_only_element(g, scale, "a_scale"));
        real = bz_clamp(g, real, bz_like(g, real, -largest), bz_like(g, real, largest));
        bz_quantised rounded = {bz_to_codes(g, n, real, NULL, BRAZE_FLOAT8_E4M3FN), scale};
        x = bz_cast(g, bz_dequantise(g, rounded), x->type);
    }
    bz_packed_rows rows = {BZ_FORMAT_ELEMENTS, bz_in(n, 1), bz_in(n, 2),
                           .depth = bz_dim_number(g, bz_size(bz_in(n, 1), -1)),
                           .block = bz_attribute_size(n, "block_size", 128, 1)};
    bz_value w = bz_dequantise_rows(g, &rows, BRAZE_FLOAT32);
    bz_out(n, 0, bz_plus_input(g, n, project(g, x, w), 4));
}

static const bz_operator operators[] = {
    {"MatMulBlockQuantizedFp4Weight", 1, {4, 6}, matmul_fp4},
    {"MatMulBlockQuantizedFp8Weight", 1, {3, 5}, matmul_fp8},
    {"MatMulBnb4", 1, {3, 3}, matmul_bnb4},
};

const bz_family bz_microsoft_codebooks = {"com.microsoft", operators, BZ_COUNT(operators)};
