/* ONNX's linear quantisation, and the products and convolutions of quantised tensors. */
#include "lower/ops/common/quantise.h"
#include "ir/quantised/quantised.h"
#include "lower/lowering.h"
#include "lower/ops/common/window.h"

static bool is_zero(bz_value v) {
    double number;
    return !v || (bz_is_uniform(v, &number) && number == 0);
}

/* A scale or zero point, for the tensor, for an axis or for blocks along it, made to broadcast to `x`. */
static bz_value spread(bz_graph *g, bz_site *n, bz_value x, bz_value v) {
    int64_t block = bz_attribute_size(n, "block_size", 0, 0);
    if (!v || bz_shape_bound(g, &v->shape) == 1)
        return v ? bz_reshape(g, v, (bz_shape){0}) : NULL;
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 1), x->shape.rank);
    if (block)
        return bz_slice(g, bz_repeat(g, v, axis, block), axis, bz_dim_of(0), bz_size(x, axis), 1);
    bz_expect_shape(g, v, BZ_DIMS(bz_size(x, axis)), "a scale or zero point");
    return bz_place_at(g, v, axis, x->shape.rank);
}

static bz_value less_zero(bz_graph *g, bz_value codes, bz_value zero, braze_dtype type) {
    codes = bz_cast(g, codes, type);
    return is_zero(zero) ? codes : bz_sub(g, codes, bz_cast(g, zero, type));
}

bool bz_is_unrounded(const bz_site *n) { return n->lowering->scope->is_unrounded; }

bz_value bz_to_codes(bz_graph *g, const bz_site *n, bz_value x, bz_value zero, braze_dtype type) {
    bool is_unrounded = bz_is_unrounded(n);
    if (!is_zero(zero))
        x = bz_add(g, bz_is_float(type) || is_unrounded ? x : bz_unary(g, BZ_ROUND, x), bz_cast(g, zero, x->type));
    if (!is_unrounded)
        return bz_saturate(g, x, type);
    const bz_dtype_info *info = bz_dtype(type);
    double lowest = info->class == BZ_UNSIGNED ? 0 : -info->largest - !bz_is_float(type);
    return bz_cast(g, bz_clamp(g, x, bz_like(g, x, lowest), bz_like(g, x, info->largest)), BRAZE_FLOAT32);
}

/* Zero stands for the default. */
static braze_dtype type_attribute(bz_site *n, const char *name, braze_dtype otherwise) {
    return bz_attribute_int(n, name, 0) ? bz_attribute_dtype(n, name, otherwise) : otherwise;
}

static void quantize(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), scale = spread(g, n, x, bz_in(n, 1)), zero = spread(g, n, x, bz_in(n, 2));
    braze_dtype type = zero ? zero->type : type_attribute(n, "output_dtype", BRAZE_UINT8);
    bool own_precision = bz_is_float(scale->type) && bz_dtype(scale->type)->bits > 8;
    braze_dtype precision = type_attribute(n, "precision", own_precision ? scale->type : BRAZE_FLOAT32);
    x = bz_div(g, bz_widen(g, bz_cast(g, x, precision)), bz_widen(g, bz_cast(g, scale, precision)));
    x = bz_widen(g, bz_cast(g, x, precision));
    if (bz_is_float(type) && bz_attribute_int(n, "saturate", 1))
        x = bz_clamp(g, x, bz_like(g, x, -bz_dtype(type)->largest), bz_like(g, x, bz_dtype(type)->largest));
    bz_out(n, 0, bz_to_codes(g, n, x, zero, type));
}

/* Constant codes with a scale for each block, as a quantised weight. NULL for anything else. */
static bz_value packed_weight(bz_graph *g, bz_site *n) {
    bz_value parts[] = {bz_in(n, 0), bz_in(n, 1), bz_in(n, 2)}, x = parts[0];
    int64_t block = bz_attribute_size(n, "block_size", 0, 0);
    if (!block || !bz_is_constant(x) || bz_dtype_size(x->type) != 1 || bz_shape_bound(g, &x->shape) == 0)
        return NULL;
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 1), x->shape.rank);
    braze_dtype type = type_attribute(n, "output_dtype", parts[1]->type);
    for (size_t i = 0; i < BZ_COUNT(parts) && parts[i]; i++)
        parts[i] = i && bz_shape_bound(g, &parts[i]->shape) == 1 ? bz_reshape(g, parts[i], (bz_shape){0})
                                                                 : bz_move_axis(g, parts[i], axis, -1);
    bz_packed_rows rows = {BZ_FORMAT_ELEMENTS, parts[0], parts[1], parts[2], bz_size(x, axis).constant, block};
    return bz_move_axis(g, bz_dequantise_rows(g, &rows, type), -1, axis);
}

static void dequantize(bz_graph *g, bz_site *n) {
    bz_value weight = packed_weight(g, n);
    if (weight) {
        bz_out(n, 0, weight);
        return;
    }
    bz_value x = bz_in(n, 0), scale = spread(g, n, x, bz_in(n, 1));
    bz_value y = less_zero(g, x, spread(g, n, x, bz_in(n, 2)), BRAZE_FLOAT32);
    y = bz_mul(g, y, bz_cast(g, scale, y->type));
    bz_out(n, 0, bz_cast(g, y, type_attribute(n, "output_dtype", scale->type)));
}

bz_value bz_dequantise(bz_graph *g, bz_quantised x) {
    bz_value zero = x.zero ? bz_only_element(g, x.zero, "a zero point") : NULL;
    return bz_mul(g, less_zero(g, x.codes, zero, BRAZE_FLOAT32), bz_only_element(g, x.scale, "a scale"));
}

bz_value bz_quantise(bz_graph *g, const bz_site *n, bz_value x, bz_value scale, bz_value zero, braze_dtype type) {
    zero = zero ? bz_only_element(g, zero, "a zero point") : NULL;
    return bz_to_codes(g, n, bz_div(g, x, bz_only_element(g, scale, "a scale")), zero, type);
}

bz_quantised bz_quantise_dynamically(bz_graph *g, const bz_site *n, bz_value x) {
    x = bz_cast(g, x, BRAZE_FLOAT32);
    unsigned all = bz_axes_from(0, x->shape.rank);
    bz_value low = bz_binary(g, BZ_MIN, bz_drop_axes(g, bz_reduce(g, BZ_REDUCE_MIN, x, all), all), bz_like(g, x, 0));
    bz_value high = bz_binary(g, BZ_MAX, bz_drop_axes(g, bz_reduce(g, BZ_REDUCE_MAX, x, all), all), bz_like(g, x, 0));
    bz_value scale = bz_where(g, bz_less(g, low, high), bz_div(g, bz_sub(g, high, low), bz_like(g, x, UINT8_MAX)), 1);
    bz_value zero = bz_saturate(g, bz_div(g, bz_unary(g, BZ_NEG, low), scale), BRAZE_UINT8);
    return (bz_quantised){bz_to_codes(g, n, bz_div(g, x, scale), zero, BRAZE_UINT8), scale, zero};
}

static void dynamic_quantize(bz_graph *g, bz_site *n) {
    bz_quantised q = bz_quantise_dynamically(g, n, bz_in(n, 0));
    bz_out(n, 0, q.codes);
    bz_out(n, 1, q.scale);
    bz_out(n, 2, q.zero);
}

static bz_value per_row(bz_graph *g, bz_value v) {
    if (v->shape.rank != 1)
        return v;
    return bz_dim_is(bz_size(v, 0), 1) ? bz_squeeze(g, v, 0) : bz_unsqueeze(g, v, 1);
}

static bz_value sums_of(bz_graph *g, bz_value codes, int axis) {
    return bz_reduce(g, BZ_REDUCE_SUM, bz_cast(g, codes, BRAZE_INT32), 1U << bz_axis(g, axis, codes->shape.rank));
}

/* The product stays one of 8-bit integers; the zero points come off through sums of rows and columns. */
bz_value bz_integer_product(bz_graph *g, bz_quantised a, bz_quantised b) {
    if (bz_is_float(a.codes->type) || bz_is_float(b.codes->type))
        return bz_numpy_matmul(g, less_zero(g, a.codes, a.zero ? per_row(g, a.zero) : NULL, BRAZE_FLOAT32),
                               less_zero(g, b.codes, b.zero, BRAZE_FLOAT32));
    bool row = a.codes->shape.rank == 1, column = b.codes->shape.rank == 1;
    bz_value left = row ? bz_unsqueeze(g, a.codes, 0) : a.codes, right = column ? bz_unsqueeze(g, b.codes, 1) : b.codes;
    bz_value y = bz_matmul(g, left, right), columns = sums_of(g, right, -2);
    if (!is_zero(b.zero)) {
        bz_value zero = bz_cast(g, b.zero, BRAZE_INT32);
        y = bz_sub(g, y, bz_mul(g, sums_of(g, left, -1), zero));
        columns = bz_sub(g, columns, bz_mul(g, zero, bz_dim_as(g, bz_size(left, -1), BRAZE_INT32)));
    }
    if (!is_zero(a.zero))
        y = bz_sub(g, y, bz_mul(g, per_row(g, bz_cast(g, a.zero, BRAZE_INT32)), columns));
    y = row ? bz_squeeze(g, y, -2) : y;
    return column ? bz_squeeze(g, y, -1) : y;
}

static bz_value single(bz_graph *g, bz_value x) { return bz_cast(g, x, BRAZE_FLOAT32); }
static bz_value joint_scale(bz_graph *g, bz_quantised a, bz_quantised b) {
    return bz_mul(g, per_row(g, single(g, a.scale)), single(g, b.scale));
}

bz_value bz_scaled_product(bz_graph *g, bz_quantised a, bz_quantised b) {
    return bz_mul(g, single(g, bz_integer_product(g, a, b)), joint_scale(g, a, b));
}

static void matmul_integer(bz_graph *g, bz_site *n) {
    bz_quantised a = {bz_in(n, 0), .zero = bz_in(n, 2)}, b = {bz_in(n, 1), .zero = bz_in(n, 3)};
    bz_out(n, 0, bz_integer_product(g, a, b));
}

static bz_quantised operand_at(bz_site *n, int first) {
    return (bz_quantised){bz_in(n, first), bz_in(n, first + 1), bz_in(n, first + 2)};
}

/* The codes of a QLinear operator's result, from the sums of products of its operands' codes. */
static bz_value requantised(bz_graph *g, bz_site *n, bz_value sums) {
    bz_value factor = bz_div(g, joint_scale(g, operand_at(n, 0), operand_at(n, 3)), single(g, bz_in(n, 6)));
    return bz_to_codes(g, n, bz_mul(g, single(g, sums), factor), bz_in(n, 7), bz_in(n, 7)->type);
}

static void qlinear_matmul(bz_graph *g, bz_site *n) {
    bz_out(n, 0, requantised(g, n, bz_integer_product(g, operand_at(n, 0), operand_at(n, 3))));
}

/* With the channels last. Sums of float32 would round from 2^24 on, and a bias may cancel all but their last digits. */
static bz_value integer_conv(bz_graph *g, bz_site *n, bz_quantised x, bz_quantised w) {
    braze_dtype type = bz_is_float(x.codes->type) ? BRAZE_FLOAT32 : BRAZE_INT32; /* unrounded codes are floats */
    bz_value filters = less_zero(g, w.codes, w.zero ? bz_place_at(g, w.zero, 0, w.codes->shape.rank) : NULL, type);
    return bz_sliding_conv(g, n, less_zero(g, x.codes, x.zero, type), filters);
}

static void conv_integer(bz_graph *g, bz_site *n) {
    bz_quantised x = {bz_in(n, 0), .zero = bz_in(n, 2)}, w = {bz_in(n, 1), .zero = bz_in(n, 3)};
    bz_out(n, 0, bz_channels_first(g, integer_conv(g, n, x, w)));
}

/* It is subtracted, as the zero points' shares are, so that it joins them. */
bz_value bz_add_integer_bias(bz_graph *g, bz_value sums, bz_value bias) {
    return bias ? bz_sub(g, sums, bz_unary(g, BZ_NEG, bz_cast(g, bias, sums->type))) : sums;
}

static void qlinear_conv(bz_graph *g, bz_site *n) {
    bz_value sums = bz_add_integer_bias(g, integer_conv(g, n, operand_at(n, 0), operand_at(n, 3)), bz_in(n, 8));
    bz_out(n, 0, bz_channels_first(g, requantised(g, n, sums)));
}

static const bz_operator rows[] = {
    {"ConvInteger", 10, {2, 4}, conv_integer},
    {"DequantizeLinear", 10, {2, 3}, dequantize},
    {"DynamicQuantizeLinear", 11, {1, 1}, dynamic_quantize},
    {"MatMulInteger", 10, {2, 4}, matmul_integer},
    {"QLinearConv", 10, {8, 9}, qlinear_conv},
    {"QLinearMatMul", 10, {8, 8}, qlinear_matmul},
    {"QuantizeLinear", 10, {2, 3}, quantize},
};

const bz_family bz_onnx_quantise = {"", rows, BZ_COUNT(rows)};
