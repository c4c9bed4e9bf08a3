/* Caffe2's quantised operators. The reader lists each input's scale and zero point after the inputs themselves.
 * They compute in float32, in which sums of products of codes are exact up to 2^24. */
#include "lower/caffe2.h"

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

static void give_codes(bz_graph *g, bz_site *n, bz_value y) {
    y = n->row->variant == RECTIFIED ? bz_unary(g, BZ_RELU, y) : y;
    y = bz_unary(g, BZ_ROUND, bz_div(g, y, bz_like(g, y, bz_attribute_float(n, "Y_scale", 1))));
    bz_out(n, 0, bz_saturate(g, bz_plus(g, y, (double)bz_attribute_int(n, "Y_zero_point", 0)), BRAZE_UINT8));
}

static void give_products(bz_graph *g, bz_site *n, bz_value sums) {
    give_codes(g, n, bz_mul(g, sums, bz_mul(g, scale_of(g, n, 0), scale_of(g, n, 1))));
}

static void quantise(bz_graph *g, bz_site *n) { give_codes(g, n, bz_in(n, 0)); }
static void dequantise(bz_graph *g, bz_site *n) { bz_out(n, 0, real_in(g, n, 0)); }

static void conv(bz_graph *g, bz_site *n) {
    if (!bz_is_nhwc(n))
        bz_reject(n, BRAZE_BAD_MODEL, "its order must be NHWC");
    give_products(g, n, bz_caffe2_conv(g, n, centred(g, n, 0), centred(g, n, 1), centred(g, n, 2)));
}

static void fully_connected(bz_graph *g, bz_site *n) {
    give_products(g, n, bz_caffe2_fully_connected(g, n, centred(g, n, 0), centred(g, n, 1), centred(g, n, 2)));
}

static void sum(bz_graph *g, bz_site *n) { give_codes(g, n, bz_add(g, real_in(g, n, 0), real_in(g, n, 1))); }
static void softmax(bz_graph *g, bz_site *n) { give_codes(g, n, bz_caffe2_softmax(g, n, real_in(g, n, 0))); }
static void average_pool(bz_graph *g, bz_site *n) {
    give_codes(g, n, bz_caffe2_pool(g, n, real_in(g, n, 0), BZ_REDUCE_MEAN));
}
static void resize(bz_graph *g, bz_site *n) {
    if (!bz_is_nhwc(n) || bz_attribute_find(n, "output_size", BZ_ATTRIBUTE_INTS))
        bz_reject(n, BRAZE_UNSUPPORTED, "it needs the order NHWC, and scales instead of output_size");
    give_codes(g, n, bz_caffe2_resize(g, n, real_in(g, n, 0), NULL, false));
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
