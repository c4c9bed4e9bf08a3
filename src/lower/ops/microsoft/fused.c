/* The fused and quantised operators that onnxruntime's tools write. They are taken apart, for the passes to fuse. */
#include "lower/ops/common/activation.h"
#include "lower/ops/common/delegate.h"
#include "lower/ops/common/window.h"
#include "lower/ops/microsoft/blocks.h"

#include <math.h>
#include <string.h>

static void gelu(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_unary(g, (bz_function)n->row->variant, bz_plus_input(g, n, bz_in(n, 0), 1)));
}

static void quick_gelu(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    double alpha = bz_attribute_float(n, "alpha", 1.702);
    bz_out(n, 0, alpha == 1 ? bz_unary(g, BZ_SILU, x) : bz_mul(g, x, bz_unary(g, BZ_SIGMOID, bz_times(g, x, alpha))));
}

static void gemm_gelu(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_unary(g, BZ_GELU_TANH, bz_plus_input(g, n, bz_numpy_matmul(g, bz_in(n, 0), bz_in(n, 1)), 2)));
}

static void split_gelu(bz_graph *g, bz_site *n) {
    bz_value halves = bz_split_axis(g, bz_plus_input(g, n, bz_in(n, 0), 1), -1, 2);
    bz_out(n, 0, bz_mul(g, bz_pick(g, halves, -2, 0), bz_unary(g, BZ_GELU, bz_pick(g, halves, -2, 1))));
}

static void bias_add(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_plus_input(g, n, bz_plus_input(g, n, bz_in(n, 0), 1), 2));
}

static void gated_add(bz_graph *g, bz_site *n) {
    bz_value gate = bz_in(n, 2);
    gate = bz_has_input(n, 3) ? bz_unary(g, BZ_SIGMOID, bz_numpy_matmul(g, gate, bz_in(n, 3))) : gate;
    bz_out(n, 0, bz_add(g, bz_in(n, 0), bz_mul(g, bz_in(n, 1), gate)));
}

/* The axes from `axis` on are one. The bias broadcasts as it did in the Add that this was made from. */
static void bias_softmax(bz_graph *g, bz_site *n) {
    bz_value x = bz_plus_input(g, n, bz_in(n, 0), 1);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 1), x->shape.rank);
    bz_out(n, 0, bz_reshape(g, bz_softmax(g, bz_merge_axes(g, x, axis, x->shape.rank), axis, false), x->shape));
}

static bz_value operand(bz_graph *g, bz_site *n, int index, const char *batch_moved, const char *transposed) {
    bz_value x = bz_in(n, index);
    x = x->shape.rank > 2 && bz_attribute_int(n, batch_moved, 0) ? bz_move_axis(g, x, 0, -2) : x;
    return x->shape.rank > 1 && bz_attribute_int(n, transposed, 0) ? bz_move_axis(g, x, -1, -2) : x;
}

static void fused_matmul(bz_graph *g, bz_site *n) {
    bz_value y =
        bz_numpy_matmul(g, operand(g, n, 0, "transBatchA", "transA"), operand(g, n, 1, "transBatchB", "transB"));
    bz_out(n, 0, bz_times(g, y, bz_attribute_float(n, "alpha", 1)));
}

/* A parameter that is NaN takes its default. */
static bz_value activated(bz_graph *g, bz_site *n, bz_value x, double alpha, double beta) {
    const bz_named_activation *found = bz_find_activation(bz_attribute_string(n, "activation", ""));
    if (!found)
        return x;
    bz_named_activation a = *found;
    a.alpha = isnan(alpha) ? a.alpha : alpha;
    a.beta = isnan(beta) ? a.beta : beta;
    return bz_apply_activation(g, &a, x);
}

static void fused_gemm(bz_graph *g, bz_site *n) {
    bz_value y = bz_matmul(g, operand(g, n, 0, "transBatchA", "transA"), operand(g, n, 1, "transBatchB", "transB"));
    y = bz_times(g, y, bz_attribute_float(n, "alpha", 1));
    y = bz_has_input(n, 2) ? bz_add(g, y, bz_times(g, bz_in(n, 2), bz_attribute_float(n, "beta", 1))) : y;
    bool is_selu = strcmp(bz_attribute_string(n, "activation", ""), "Selu") == 0;
    double second = bz_attribute_float(n, is_selu ? "activation_gamma" : "activation_beta", NAN);
    bz_out(n, 0, activated(g, n, y, bz_attribute_float(n, "activation_alpha", NAN), second));
}

static void fused_conv(bz_graph *g, bz_site *n) {
    const bz_attribute *given = bz_attribute_find(n, "activation_params", BZ_ATTRIBUTE_FLOATS);
    size_t count = given ? given->count : 0;
    bz_value y = bz_plus_input(g, n, bz_sliding_conv(g, n, bz_in(n, 0), bz_in(n, 1)), 2);
    y = bz_has_input(n, 3) ? bz_add(g, y, bz_channels_last(g, bz_in(n, 3))) : y;
    bz_out(n, 0,
           bz_channels_first(
               g, activated(g, n, y, count > 0 ? given->floats[0] : NAN, count > 1 ? given->floats[1] : NAN)));
}

static void dynamic_matmul(bz_graph *g, bz_site *n) {
    bz_quantised b = {bz_in(n, 1), bz_in(n, 2), bz_in(n, 3)};
    bz_out(n, 0, bz_plus_input(g, n, bz_scaled_product(g, bz_quantise_dynamically(g, n, bz_in(n, 0)), b), 4));
}

static void integer_matmul(bz_graph *g, bz_site *n) {
    bz_quantised a = {bz_in(n, 0), bz_in(n, 2), bz_in(n, 4)}, b = {bz_in(n, 1), bz_in(n, 3), bz_in(n, 5)};
    bz_out(n, 0, bz_plus_input(g, n, bz_cast(g, bz_scaled_product(g, a, b), a.scale->type), 6));
}

bz_value bz_unpacked_codes(bz_graph *g, bz_value bytes, int64_t bits, int64_t count) {
    bz_value shifts = bz_cast(g, bz_times(g, bz_iota(g, bz_dim_of(8 / bits)), (double)bits), BRAZE_UINT8);
    bz_value codes = bz_binary(g, BZ_SHIFT_RIGHT, bz_unsqueeze(g, bytes, -1), shifts);
    codes = bz_and(g, codes, bz_integer(g, BRAZE_UINT8, (1 << bits) - 1));
    return bz_part(g, bz_merge_axes(g, codes, bytes->shape.rank - 1, bytes->shape.rank + 1), -1, 0, count);
}

static bz_value zero_points(bz_graph *g, bz_quantised w, int64_t bits) {
    if (!w.zero)
        return bz_full(g, BRAZE_INT32, w.scale->shape, w.codes->type == BRAZE_UINT8 ? 1 << (bits - 1) : 0);
    return w.zero->type == BRAZE_UINT8 ? bz_unpacked_codes(g, w.zero, bits, bz_dim_number(g, bz_size(w.scale, -1)))
                                       : w.zero;
}

bz_value bz_dequantised_rows(bz_graph *g, bz_quantised w, int64_t bits, int64_t block_size, int64_t count,
                             bz_value blocks) {
    bool packed = w.codes->type == BRAZE_UINT8;
    bz_value per_block[] = {zero_points(g, w, bits), w.scale};
    for (int i = 0; i < 2; i++) {
        bz_value x = bz_cast(g, per_block[i], BRAZE_FLOAT32);
        per_block[i] = blocks ? bz_take(g, x, blocks, -1) : bz_part(g, bz_repeat(g, x, -1, block_size), -1, 0, count);
    }
    bz_value codes = bz_cast(g, packed ? bz_unpacked_codes(g, w.codes, bits, count) : w.codes, BRAZE_FLOAT32);
    return bz_cast(g, bz_mul(g, bz_sub(g, codes, per_block[0]), per_block[1]), w.scale->type);
}

static int64_t block_size_of(bz_site *n) { return bz_attribute_size(n, "block_size", 128, 1); }

static int64_t bits_of(bz_site *n) {
    int64_t bits = bz_attribute_int(n, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        bz_reject(n, BRAZE_UNSUPPORTED, "bits is %" PRId64 ", but must be 2, 4 or 8", bits);
    return bz_rejected(n) ? 4 : bits;
}

static bz_value as_rows(bz_graph *g, bz_value x, int64_t count) {
    return bz_split_axis(g, bz_merge_axes(g, x, 0, x->shape.rank), 0, count);
}

/* If the last block is cut short, all are cut into equal smaller ones. */
bz_value bz_dequantised_columns(bz_graph *g, bz_quantised w, int64_t bits, int64_t given_size, int64_t depth) {
    int64_t size = depth % given_size ? bz_min(given_size & -given_size, depth & -depth) : given_size;
    bz_value per_block[] = {zero_points(g, w, bits), w.scale};
    for (int i = 0; i < 2; i++) {
        bz_value x =
            bz_part(g, bz_repeat(g, bz_cast(g, per_block[i], BRAZE_FLOAT32), 1, given_size / size), 1, 0, depth / size);
        per_block[i] = bz_unsqueeze(g, bz_move_axis(g, x, 0, 1), 1);
    }
    bz_value codes = bz_move_axis(g, bz_cast(g, bz_unpacked_codes(g, w.codes, bits, depth), BRAZE_UINT4), 0, 1);
    codes = bz_cast(g, bz_split_axis_by(g, codes, 0, size), BRAZE_FLOAT32);
    return bz_cast(g, bz_merge_axes(g, bz_mul(g, bz_sub(g, codes, per_block[0]), per_block[1]), 0, 2), w.scale->type);
}

static void matmul_n_bits(bz_graph *g, bz_site *n) {
    int64_t count = bz_attribute_size(n, "N", 0, 1);
    if (bz_attribute_int(n, "weight_prepacked", 0))
        bz_reject(n, BRAZE_UNSUPPORTED, "its weights are prepacked for another runtime's kernels");
    bz_quantised b = {as_rows(g, bz_in(n, 1), count), as_rows(g, bz_in(n, 2), count),
                      bz_has_input(n, 3) ? as_rows(g, bz_in(n, 3), count) : NULL};
    int64_t bits = bits_of(n), depth = bz_attribute_size(n, "K", 0, 1);
    bool is_regular = bits <= 4 && b.codes->type == BRAZE_UINT8 && !bz_has_input(n, 4) && !bz_rejected(n);
    bz_value w = is_regular
                     ? bz_dequantised_columns(g, b, bits, block_size_of(n), depth)
                     : bz_move_axis(g, bz_dequantised_rows(g, b, bits, block_size_of(n), depth, bz_in(n, 4)), 0, 1);
    bz_out(n, 0, bz_plus_input(g, n, bz_numpy_matmul(g, bz_in(n, 0), w), 5));
}

/* Only the rows that are gathered are unpacked. Unlike in Gather, an index out of range gives zeros. */
static void gather_quantised(bz_graph *g, bz_site *n) {
    bz_value data = bz_in(n, 0), indices = bz_cast(g, bz_in(n, 1), BRAZE_INT64);
    int rank = data->shape.rank, axis = bz_axis(g, bz_attribute_int(n, "gather_axis", 0), rank);
    if (bz_axis(g, bz_attribute_int(n, "quantize_axis", 1), rank) != rank - 1 || axis == rank - 1)
        bz_reject(n, BRAZE_UNSUPPORTED, "blocks must lie along the last axis, and be gathered along another");
    int64_t bits = bits_of(n), count = bz_dim_number(g, bz_size(data, -1)) * (data->type == BRAZE_UINT8 ? 8 / bits : 1);
    bz_value rows = bz_extent(g, bz_size(data, axis));
    bz_value exists = bz_and(g, bz_at_most(g, bz_times(g, rows, -1), indices), bz_less(g, indices, rows));
    indices = bz_where(g, exists, indices, 0);
    bz_quantised w = {bz_take(g, data, indices, axis), bz_take(g, bz_in(n, 2), indices, axis),
                      bz_has_input(n, 3) ? bz_take(g, bz_in(n, 3), indices, axis) : NULL};
    bz_value y = bz_dequantised_rows(g, w, bits, block_size_of(n), count, NULL);
    bz_out(n, 0, bz_where(g, bz_place_at(g, exists, axis, y->shape.rank), y, 0));
}

static const bz_operator rows[] = {
    {"BiasAdd", 1, {3, 3}, bias_add},
    {"BiasGelu", 1, {2, 2}, gelu, .variant = BZ_GELU},
    {"BiasSoftmax", 1, {2, 2}, bias_softmax},
    {"BiasSplitGelu", 1, {2, 2}, split_gelu},
    {"DynamicQuantizeMatMul", 1, {3, 5}, dynamic_matmul},
    {"FastGelu", 1, {1, 2}, gelu, .variant = BZ_GELU_TANH},
    {"FusedConv", 1, {2, 4}, fused_conv},
    {"FusedGemm", 1, {2, 3}, fused_gemm},
    {"FusedMatMul", 1, {2, 2}, fused_matmul},
    {"GatedAdd", 1, {3, 4}, gated_add},
    {"GatherBlockQuantized", 1, {3, 4}, gather_quantised},
    {"Gelu", 1, {1, 1}, gelu, .variant = BZ_GELU},
    {"GemmFastGelu", 1, {2, 3}, gemm_gelu},
    {"MatMulIntegerToFloat", 1, {4, 7}, integer_matmul},
    {"MatMulNBits", 1, {3, 6}, matmul_n_bits},
    {"QuickGelu", 1, {1, 1}, quick_gelu},
    {"TransposeMatMul", 1, {2, 2}, fused_matmul},
};

const bz_family bz_microsoft_fused = {"com.microsoft", rows, BZ_COUNT(rows)};
