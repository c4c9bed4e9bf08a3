/* Caffe2's quantised operators. The reader lists each input's scale and zero point after the inputs themselves.
 * Sums of products of codes are exact, in int32. They are then rounded as Caffe2's
 * fixed-point kernels (QNNPACK) round them: in a deep net, codes that are 1 away grow into different results. */
#include "lower/ops/caffe2/caffe2.h"
#include "lower/ops/common/quantise.h"

enum { PLAIN, RECTIFIED };

static bz_value parameter_of(bz_graph *g, bz_site *n, int index, int which) {
    return bz_pick(g, bz_in(n, n->node->inputs.count / 2 + index), 0, which);
}
static bz_value scale_of(bz_graph *g, bz_site *n, int index) { return parameter_of(g, n, index, 0); }
static bz_value centred(bz_graph *g, bz_site *n, int index) {
    return bz_sub(g, bz_cast(g, bz_in(n, index), BRAZE_FLOAT32), parameter_of(g, n, index, 1));
}
static bz_value real_in(bz_graph *g, bz_site *n, int index) {
    return bz_mul(g, centred(g, n, index), scale_of(g, n, index));
}

static bz_value result_scale(bz_graph *g, bz_site *n) {
    return bz_real(g, BRAZE_FLOAT32, bz_attribute_float(n, "Y_scale", 1));
}
static bz_value precise(bz_graph *g, bz_value x) { return bz_cast(g, x, BRAZE_FLOAT64); }

/* From steps of the result's scale. */
static void give_steps(bz_graph *g, bz_site *n, bz_value y) {
    y = n->row->variant == RECTIFIED ? bz_unary(g, BZ_RELU, y) : y;
    bz_out(n, 0, bz_to_codes(g, n, y, bz_like(g, y, (double)bz_attribute_int(n, "Y_zero_point", 0)), BRAZE_UINT8));
}

static void give_codes(bz_graph *g, bz_site *n, bz_value y) {
    give_steps(g, n, bz_div(g, y, bz_cast(g, result_scale(g, n), y->type)));
}

static bz_value round_up_halves(bz_graph *g, bz_value x) { return bz_unary(g, BZ_FLOOR, bz_plus(g, x, 0.5)); }
static bz_value round_out_halves(bz_graph *g, const bz_site *n, bz_value x) {
    return bz_is_unrounded(n) ? x : bz_mul(g, bz_unary(g, BZ_SIGN, x), round_up_halves(g, bz_unary(g, BZ_ABS, x)));
}

/* The largest that a positive float32 is at least. */
static bz_value power_of_two_in(bz_graph *g, bz_value x) {
    enum { EXPONENT_BITS = 0x7F800000 };
    bz_value bits = bz_and(g, bz_bitcast(g, x, BRAZE_INT32), bz_integer(g, BRAZE_INT32, EXPONENT_BITS));
    return bz_bitcast(g, bits, BRAZE_FLOAT32);
}

/* Fixed point rounds twice: after a factor in [0.5, 1), and after the shift that is left. */
static void give_products(bz_graph *g, bz_site *n, bz_value sums) {
    bz_value factor = bz_div(g, bz_mul(g, scale_of(g, n, 0), scale_of(g, n, 1)), result_scale(g, n));
    bz_value shift = bz_binary(g, BZ_MIN, bz_times(g, power_of_two_in(g, factor), 2), bz_like(g, factor, 1));
    bz_value y = bz_mul(g, precise(g, sums), precise(g, bz_div(g, factor, shift)));
    give_steps(g, n, round_out_halves(g, n, bz_mul(g, round_up_halves(g, y), precise(g, shift))));
}

static void quantise(bz_graph *g, bz_site *n) { give_codes(g, n, bz_in(n, 0)); }
static void dequantise(bz_graph *g, bz_site *n) { bz_out(n, 0, real_in(g, n, 0)); }

/* An operand of a product, less its zero point: in int32, unless the activations are left unrounded. */
static bz_value operand(bz_graph *g, bz_site *n, int index) {
    bz_value codes = bz_in(n, index);
    if (bz_is_float(bz_in(n, 0)->type))
        return centred(g, n, index);
    bz_value zero = bz_cast(g, parameter_of(g, n, index, 1), codes->type);
    return bz_sub(g, bz_cast(g, codes, BRAZE_INT32), bz_cast(g, zero, BRAZE_INT32));
}

static void conv(bz_graph *g, bz_site *n) {
    if (!bz_is_nhwc(n))
        bz_reject(n, BRAZE_BAD_MODEL, "its order must be NHWC");
    give_products(g, n, bz_caffe2_conv(g, n, operand(g, n, 0), operand(g, n, 1), operand(g, n, 2)));
}

static void fully_connected(bz_graph *g, bz_site *n) {
    give_products(g, n, bz_caffe2_fully_connected(g, n, operand(g, n, 0), operand(g, n, 1), operand(g, n, 2)));
}

/* The larger of the two factors has 22 bits, and the other as many after the point. */
static void sum(bz_graph *g, bz_site *n) {
    bz_value factors[2], total = bz_real(g, BRAZE_FLOAT64, 0);
    for (int i = 0; i < 2; i++)
        factors[i] = bz_div(g, scale_of(g, n, i), result_scale(g, n));
    bz_value unit = bz_times(g, power_of_two_in(g, bz_binary(g, BZ_MAX, factors[0], factors[1])), 0x1p-21);
    for (int i = 0; i < 2; i++) {
        bz_value factor = bz_mul(g, bz_unary(g, BZ_ROUND, bz_div(g, factors[i], unit)), unit);
        total = bz_add(g, total, bz_mul(g, precise(g, centred(g, n, i)), precise(g, factor)));
    }
    give_steps(g, n, round_out_halves(g, n, total));
}

static void softmax(bz_graph *g, bz_site *n) { give_codes(g, n, bz_caffe2_softmax(g, n, real_in(g, n, 0))); }
/* Padding counts, as zeros. */
static void average_pool(bz_graph *g, bz_site *n) {
    bz_value x = centred(g, n, 0), sums = bz_caffe2_pool(g, n, x, BZ_REDUCE_SUM);
    bz_value factor = bz_div(g, scale_of(g, n, 0), bz_mul(g, result_scale(g, n), bz_caffe2_pool_size(g, n, x)));
    give_steps(g, n, round_out_halves(g, n, bz_mul(g, precise(g, sums), precise(g, factor))));
}

/* The channels are last, whatever the order. Caffe2 takes the whole part of the scales that output_size implies. */
static void resize(bz_graph *g, bz_site *n) {
    bz_value x = real_in(g, n, 0);
    bz_int_list sizes = bz_ints_from(n, "output_size", BZ_ABSENT);
    for (int axis = 1; axis <= 2 && bz_expect_rank(g, x, 4, "the input"); axis++) {
        int64_t times = sizes.count == 2 ? sizes.items[axis - 1] / bz_max(bz_dim_number(g, bz_size(x, axis)), 1) : 0;
        if (sizes.count && (times < 1 || times > UINT16_MAX))
            bz_reject(n, BRAZE_BAD_MODEL, "output_size should be a height and a width that enlarge the input");
        else
            x = bz_caffe2_resize(g, x, axis, sizes.count ? (float)times : bz_caffe2_scale_along(n, NULL, axis), false);
    }
    give_codes(g, n, x);
}

static const bz_operator rows[] = {
    {"Int8Add", 1, {4, 4}, sum},
    {"Int8AveragePool", 1, {2, 2}, average_pool},
    {"Int8Conv", 1, {6, 6}, conv},
    {"Int8ConvRelu", 1, {6, 6}, conv, .variant = RECTIFIED},
    {"Int8Dequantize", 1, {2, 2}, dequantise},
    {"Int8FC", 1, {6, 6}, fully_connected},
    {"Int8Quantize", 1, {1, 1}, quantise},
    {"Int8ResizeNearest", 1, {2, 2}, resize},
    {"Int8Softmax", 1, {2, 2}, softmax},
    {"Int8Sum", 1, {4, 4}, sum},
    {"Int8SumRelu", 1, {4, 4}, sum, .variant = RECTIFIED},
};

const bz_family bz_caffe2_int8 = {"caffe2", rows, BZ_COUNT(rows)};
