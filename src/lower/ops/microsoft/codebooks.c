/* Products by weights whose codes stand for floats: bitsandbytes' NF4 and FP4, NVFP4 and FP8. Each block has a scale.
 */
#include "lower/ops/common/delegate.h"
#include "lower/ops/microsoft/blocks.h"

/* The quantiles of a normal distribution, from the QLoRA paper (Dettmers and others, 2023, appendix E). */
static const float nf4[16] = {-1.0F,        -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F,
                              -0.09105004F, 0.0F,         0.07958030F,  0.16093020F,  0.24611230F,  0.33791524F,
                              0.44070983F,  0.56261700F,  0.72295684F,  1.0F};
/* Without their signs, which are the codes' highest bits. bitsandbytes' FP4 is in twelfths. */
static const float fp4_twelfths[8] = {0, 0.0625F, 8, 12, 4, 6, 2, 3}, e2m1[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

static bz_value with_signs(bz_graph *g, const float magnitudes[8]) {
    bz_value positive = bz_constant(g, BRAZE_FLOAT32, BZ_SHAPE(8), magnitudes);
    return bz_join(g, positive, bz_unary(g, BZ_NEG, positive), 0);
}

/* Multiplies each block along the last axis by its scale. */
static bz_value scaled(bz_graph *g, bz_value w, bz_value scales, int64_t block_size) {
    scales = bz_repeat(g, bz_cast(g, scales, BRAZE_FLOAT32), -1, block_size);
    return bz_mul(g, w, bz_slice(g, scales, -1, bz_dim_of(0), bz_size(w, -1), 1));
}

/* `w` is [N, K]. */
static bz_value project(bz_graph *g, bz_value x, bz_value w) {
    bz_expect_rank(g, w, 2, "B");
    return bz_numpy_matmul(g, x, bz_move_axis(g, bz_cast(g, w, x->type), 0, 1));
}

/* Blocks run on from one row into the next, and a byte's high half comes first. */
static void matmul_bnb4(bz_graph *g, bz_site *n) {
    int64_t depth = bz_attribute_size(n, "K", 0, 1), columns = bz_attribute_size(n, "N", 0, 1);
    int64_t bytes = bz_ceil_div(depth * columns, 2);
    bz_value packed = bz_reshape(g, bz_in(n, 1), BZ_SHAPE(bytes, 1));
    bz_value codes = bz_slice(g, bz_unpacked_codes(g, packed, 4, 2), 1, bz_dim_of(1), bz_dim_of(2), -1);
    bz_value table = bz_attribute_int(n, "quant_type", 1) ? bz_constant(g, BRAZE_FLOAT32, BZ_SHAPE(16), nf4)
                                                          : bz_times(g, with_signs(g, fp4_twelfths), 1.0 / 12);
    bz_value w = bz_take(g, table, bz_part(g, bz_merge_axes(g, codes, 0, 2), 0, 0, depth * columns), 0);
    w = bz_reshape(g, scaled(g, w, bz_in(n, 2), bz_attribute_size(n, "block_size", 0, 1)), BZ_SHAPE(columns, depth));
    bz_out(n, 0, project(g, bz_in(n, 0), bz_attribute_int(n, "transB", 1) ? w : bz_move_axis(g, w, 0, 1)));
}

static void matmul_fp4(bz_graph *g, bz_site *n) {
    bz_value codes = bz_unpacked_codes(g, bz_in(n, 1), 4, 2 * bz_dim_number(g, bz_size(bz_in(n, 1), -1)));
    bz_value w = scaled(g, bz_take(g, with_signs(g, e2m1), codes, 0), bz_bitcast(g, bz_in(n, 2), BRAZE_FLOAT8_E4M3FN),
                        bz_attribute_size(n, "block_size", 16, 1));
    w = bz_mul(g, w, bz_only_element(g, bz_in(n, 3), "weight_scale_2"));
    bz_out(n, 0, bz_plus_input(g, n, project(g, bz_in(n, 0), w), 5));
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
    bz_value w =
        scaled(g, bz_cast(g, bz_in(n, 1), BRAZE_FLOAT32), bz_in(n, 2), bz_attribute_size(n, "block_size", 128, 1));
    bz_out(n, 0, bz_plus_input(g, n, project(g, x, w), 4));
}

static const bz_operator rows[] = {
    {"MatMulBlockQuantizedFp4Weight", 1, {4, 6}, matmul_fp4},
    {"MatMulBlockQuantizedFp8Weight", 1, {3, 5}, matmul_fp8},
    {"MatMulBnb4", 1, {3, 3}, matmul_bnb4},
};

const bz_family bz_microsoft_codebooks = {"com.microsoft", rows, BZ_COUNT(rows)};
