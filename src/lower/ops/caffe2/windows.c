/* Caffe2's convolutions, pools and resizing, with their gradients. All work with the channels last. */
#include "lower/ops/caffe2/caffe2.h"

#include <stdio.h>
#include <string.h>

/* Reads the scalar `name` or else the whole set NAME_SUFFIX, both only in two dimensions, or else the list. Returns
 * whether there was any. */
static bool read_sizes(bz_site *n, int rank, const char *name, const char *suffixes, int64_t least, int64_t *values) {
    int count = (int)strlen(suffixes), found = 0;
    char names[4][16], list[16];
    bool has_scalar = bz_attribute_find(n, name, BZ_ATTRIBUTE_INTS) != NULL;
    for (int i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "%s_%c", name, suffixes[i]);
        found += has_scalar || bz_attribute_find(n, names[i], BZ_ATTRIBUTE_INTS);
    }
    snprintf(list, sizeof list, "%ss", name);
    if (found < count) {
        bz_sliding_list(n, list, rank * count / 2, least, values);
        return bz_attribute_find(n, list, BZ_ATTRIBUTE_INTS) != NULL;
    }
    if (rank != 2)
        bz_reject(n, BRAZE_BAD_MODEL, "\"%s\" is for 2 spatial axes, but the input has %d: use \"%s\"", name, rank,
                  list);
    for (int i = 0; i < count; i++)
        values[i] = bz_attribute_size(n, has_scalar ? name : names[i], least, least);
    return true;
}

bz_legacy_pad bz_caffe2_read_window(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_sliding *s) {
    bz_need_rank(g, x, 3);
    if (x->shape.rank > 5)
        bz_reject(n, BRAZE_BAD_MODEL, "the input has %d spatial axes, but the limit is 3", x->shape.rank - 2);
    *s = (bz_sliding){.rank = bz_rejected(n) ? 0 : x->shape.rank - 2,
                      .window.groups = w ? bz_attribute_size(n, "group", 1, 1) : 1};
    int64_t pads[2 * BZ_MAX_SPATIAL] = {0}, legacy = bz_attribute_size(n, "legacy_pad", 0, 0);
    for (int i = 0; i < s->rank; i++)
        s->window.strides[i] = s->window.dilations[i] = 1;
    if (!read_sizes(n, s->rank, "kernel", "hw", 1, s->window.kernel))
        bz_reject(n, BRAZE_BAD_MODEL, "the kernel's size is missing");
    read_sizes(n, s->rank, "stride", "hw", 1, s->window.strides);
    read_sizes(n, s->rank, "dilation", "hw", 1, s->window.dilations);
    bool has_pads = read_sizes(n, s->rank, "pad", "tlbr", 0, pads);
    if (legacy > BZ_LEGACY_CAFFE || (has_pads && (legacy == BZ_LEGACY_VALID || legacy == BZ_LEGACY_SAME)))
        bz_reject(n, BRAZE_BAD_MODEL, "legacy_pad is %" PRId64 ", but should be 0 to 3, and 0 or 3 with pads", legacy);
    for (int i = 0; i < s->rank; i++) {
        s->window.before[i] = pads[i];
        s->after[i] = pads[s->rank + i];
        if (s->window.dilations[i] > 1 && (!w || legacy == BZ_LEGACY_SAME))
            bz_reject(n, BRAZE_BAD_MODEL, "pools and legacy_pad 2 take no dilation");
        if (!w && bz_max(pads[i], s->after[i]) >= s->window.kernel[i])
            bz_reject(n, BRAZE_BAD_MODEL, "a pool's pads must be smaller than its kernel");
        if (w &&
            (w->shape.rank != x->shape.rank || !bz_dim_equal(g, bz_size(w, 1 + i), bz_dim_of(s->window.kernel[i]))))
            bz_reject(n, BRAZE_BAD_MODEL, "the weights do not have the kernel's size %s",
                      bz_dims_label(s->rank, s->window.kernel).text);
    }
    return (bz_legacy_pad)legacy;
}

static bz_dim plus(bz_graph *g, bz_dim d, int64_t number) { return bz_dim_add(g, d, bz_dim_of(number)); }
static bz_dim times(bz_graph *g, bz_dim d, int64_t number) { return bz_dim_mul(g, d, bz_dim_of(number)); }
static bz_dim divide_up(bz_graph *g, bz_dim d, int64_t by) { return bz_dim_div(g, plus(g, d, by - 1), bz_dim_of(by)); }

static bz_sliding slide(bz_graph *g, bz_site *n, bz_value x, bz_value w) {
    bz_sliding s;
    bz_legacy_pad legacy = bz_caffe2_read_window(g, n, x, w, &s);
    for (int i = 0; i < s.rank && !bz_rejected(n); i++) {
        int64_t stride = s.window.strides[i], span = bz_window_span(&s.window, i), head = s.window.before[i];
        bz_dim size = bz_size(x, 1 + i);
        if (legacy == BZ_LEGACY_SAME) { /* a negative total skips input */
            s.result[i] = divide_up(g, size, stride);
            s.window.before[i] =
                (bz_dim_number(g, bz_dim_sub(g, times(g, s.result[i], stride), size)) + span - stride) / 2;
        } else if (legacy == BZ_LEGACY_CAFFE) {
            s.result[i] = plus(g, divide_up(g, plus(g, size, 2 * head - span), stride), 1);
            if (head > 0)
                s.result[i] = bz_dim_min(g, s.result[i], divide_up(g, plus(g, size, head), stride));
        } else {
            s.result[i] = divide_up(g, plus(g, size, head + s.after[i] - span + 1), stride);
        }
        if (bz_dim_less(g, s.result[i], bz_dim_of(1)))
            bz_reject(n, BRAZE_BAD_MODEL, "the window spans %" PRId64 ", which is more than the padded input", span);
    }
    return s;
}

/* Engines expect windows that start at or before the input, so what is skipped is cut off. Stores how much in `cut`. */
static bz_value skip_input(bz_graph *g, bz_sliding *s, bz_value x, bz_dim *cut) {
    for (int i = 0; i < s->rank; i++) {
        cut[1 + i] = bz_dim_of(bz_max(-s->window.before[i], 0));
        s->window.before[i] += cut[1 + i].constant;
        x = bz_slice(g, x, 1 + i, cut[1 + i], bz_dim_sub(g, bz_size(x, 1 + i), cut[1 + i]), 1);
    }
    return x;
}

static bz_value with_bias(bz_graph *g, bz_site *n, bz_value y, bz_value bias) {
    return bz_to_order(g, n, bias ? bz_add(g, y, bz_per_channel(g, bias, y, "the bias")) : y);
}

static bz_value ordered_in(bz_graph *g, bz_site *n, int index) { return bz_from_order(g, n, bz_in(n, index)); }

bz_value bz_caffe2_conv(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_value bias) {
    x = bz_from_order(g, n, x);
    w = bz_from_order(g, n, w);
    bz_sliding s = slide(g, n, x, w);
    x = skip_input(g, &s, x, (bz_dim[BZ_MAX_RANK]){{0}});
    return bz_rejected(n) ? x : with_bias(g, n, bz_conv(g, x, w, &s.window, s.result), bias);
}

static void conv(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_caffe2_conv(g, n, bz_in(n, 0), bz_in(n, 1), bz_in(n, 2))); }

static void give_gradients(bz_graph *g, bz_site *n, bz_value dw, bz_value dy, bz_value dx) {
    bool has_bias = !bz_attribute_int(n, "no_bias", 0);
    bz_out(n, 0, bz_to_order(g, n, dw));
    if (has_bias)
        bz_out(n, 1, bz_channel_sums(g, dy));
    bz_out(n, 1 + has_bias, bz_to_order(g, n, dx));
}

static void conv_gradient(bz_graph *g, bz_site *n) {
    bz_value x = ordered_in(g, n, 0), w = ordered_in(g, n, 1), dy = ordered_in(g, n, 2);
    bz_dim cut[BZ_MAX_RANK] = {{0}}, none[BZ_MAX_RANK] = {{0}};
    bz_sliding s = slide(g, n, x, w);
    x = skip_input(g, &s, x, cut);
    if (bz_rejected(n))
        return;
    bz_value dx = bz_conv_transpose(g, dy, w, &s.window, x->shape.dims + 1);
    give_gradients(g, n, bz_conv_weights(g, dy, x, &s.window), dy, bz_pad(g, dx, cut, none, bz_like(g, dx, 0)));
}

static bz_sliding slide_back(bz_graph *g, bz_site *n, bz_value x, bz_value w) {
    bz_sliding s;
    int64_t extra[BZ_MAX_SPATIAL] = {0};
    bz_caffe2_read_window(g, n, x, w, &s);
    read_sizes(n, s.rank, "adj", "hw", 0, extra);
    for (int i = 0; i < s.rank; i++) {
        s.window.dilations[i] = 1;
        s.result[i] = plus(g, times(g, plus(g, bz_size(x, 1 + i), -1), s.window.strides[i]),
                           s.window.kernel[i] + extra[i] - s.window.before[i] - s.after[i]);
    }
    return s;
}

static void conv_transpose(bz_graph *g, bz_site *n) {
    bz_value x = ordered_in(g, n, 0), w = ordered_in(g, n, 1);
    bz_sliding s = slide_back(g, n, x, w);
    if (!bz_rejected(n))
        bz_out(n, 0, with_bias(g, n, bz_conv_transpose(g, x, w, &s.window, s.result), bz_in(n, 2)));
}

static void conv_transpose_gradient(bz_graph *g, bz_site *n) {
    bz_value x = ordered_in(g, n, 0), w = ordered_in(g, n, 1), dy = ordered_in(g, n, 2);
    bz_sliding s = slide_back(g, n, x, w);
    if (!bz_rejected(n))
        give_gradients(g, n, bz_conv_weights(g, x, dy, &s.window), dy, bz_conv(g, dy, w, &s.window, x->shape.dims + 1));
}

static bool is_global(bz_site *n) { return bz_attribute_int(n, "global_pooling", 0) != 0; }

bz_value bz_caffe2_pool(bz_graph *g, bz_site *n, bz_value x, bz_reduction reduction) {
    x = bz_from_order(g, n, x);
    if (is_global(n))
        return bz_to_order(g, n, bz_reduce(g, reduction, x, bz_axes_from(2, x->shape.rank) >> 1));
    bz_sliding s = slide(g, n, x, NULL);
    bool counts_pads = reduction == BZ_REDUCE_MEAN && bz_attribute_int(n, "count_include_pad", 0);
    s.window.reduction = counts_pads ? BZ_REDUCE_SUM : reduction;
    x = skip_input(g, &s, x, (bz_dim[BZ_MAX_RANK]){{0}});
    bz_value y = bz_rejected(n) ? x : bz_pool_windows(g, x, &s.window, s.result);
    return bz_to_order(g, n, counts_pads ? bz_times(g, y, 1 / bz_window_volume(&s)) : y);
}

bz_value bz_caffe2_pool_size(bz_graph *g, bz_site *n, bz_value x) {
    x = bz_from_order(g, n, x);
    if (is_global(n))
        return bz_dim_as(g, bz_shape_product(g, &x->shape, 1, x->shape.rank - 1), x->type);
    bz_sliding s = slide(g, n, x, NULL);
    return bz_like(g, x, bz_window_volume(&s));
}

static void pool(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_caffe2_pool(g, n, bz_in(n, 0), n->row->variant)); }

/* Each cell of the input collects from the windows that cover it. Every cell tied for a maximum gets the whole. */
static void pool_gradient(bz_graph *g, bz_site *n) {
    bz_value x = ordered_in(g, n, 0), y = ordered_in(g, n, 1), dy = ordered_in(g, n, 2);
    bool is_max = n->row->variant == BZ_REDUCE_MAX;
    bz_shape shape = x->shape;
    bz_sliding s = is_global(n) ? (bz_sliding){0} : slide(g, n, x, NULL);
    if (!bz_expect_shape(g, dy, y->shape, "the gradient"))
        return;
    if (is_global(n) && !is_max)
        dy = bz_div(g, dy, bz_dim_as(g, bz_shape_product(g, &shape, 1, shape.rank - 1), dy->type));
    else if (!is_max && bz_attribute_int(n, "count_include_pad", 0))
        dy = bz_times(g, dy, 1 / bz_window_volume(&s));
    unsigned window_axes = 0;
    for (int i = s.rank - 1; i >= 0; i--) {
        int64_t stride = s.window.strides[i], kernel = s.window.kernel[i], head = s.window.before[i];
        bz_value cell = bz_plus(g, bz_iota_along(g, 2, 0, shape.dims[1 + i]), (double)head), zero = bz_like(g, cell, 0);
        bz_value window = bz_sub(g, bz_div(g, cell, bz_like(g, cell, (double)stride)),
                                 bz_iota_along(g, 2, 1, bz_dim_of(bz_ceil_div(kernel, stride))));
        window = bz_clamp(g, window, bz_like(g, cell, -1), bz_extent(g, s.result[i]));
        bz_value inside = bz_clamp(g, window, zero, bz_extent(g, plus(g, s.result[i], -1)));
        bz_value start = bz_times(g, window, (double)stride), end = bz_plus(g, start, (double)kernel);
        bz_value covers =
            bz_and(g, bz_equal(g, window, inside), bz_and(g, bz_at_most(g, start, cell), bz_less(g, cell, end)));
        y = bz_take(g, y, inside, 1 + i);
        dy = bz_take(g, dy, inside, 1 + i);
        if (!is_max && !bz_attribute_int(n, "count_include_pad", 0)) {
            bz_value cells = bz_sub(g, bz_binary(g, BZ_MIN, end, bz_extent(g, plus(g, shape.dims[1 + i], head))),
                                    bz_binary(g, BZ_MAX, start, bz_like(g, start, (double)head)));
            dy = bz_div(g, dy, bz_place_at(g, bz_cast(g, cells, dy->type), 1 + i, dy->shape.rank));
        }
        dy = bz_where(g, bz_place_at(g, covers, 1 + i, dy->shape.rank), dy, 0);
        x = bz_unsqueeze(g, x, 2 + i);
        window_axes = (window_axes | 1U) << 2; /* axes 2, 4, ... */
    }
    dy = is_max ? bz_where(g, bz_equal(g, x, y), dy, 0) : dy;
    dy = window_axes ? bz_reshape(g, bz_reduce(g, BZ_REDUCE_SUM, dy, window_axes), shape) : bz_broadcast(g, dy, shape);
    bz_out(n, 0, bz_to_order(g, n, dy));
}

/* Along one axis, result i is x[low[i]] * (1 - share[i]) + x[high[i]] * share[i]. Only `low` serves the nearest. */
typedef struct sources {
    bz_value low, high, share;
} sources;

float bz_caffe2_scale_along(bz_site *n, bz_value scales, int axis) {
    bz_real_list given = bz_demand_reals(n, scales);
    if (scales && given.count != 2)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d scales, but needs 2", given.count);
    double scale =
        given.count == 2 ? given.items[axis - 1] : bz_attribute_float(n, axis == 1 ? "height_scale" : "width_scale", 1);
    if (!(scale > 0 && scale < 1e6))
        bz_reject(n, BRAZE_BAD_MODEL, "a scale is %g, but should be above 0 and below a million", scale);
    return bz_rejected(n) ? 1 : (float)scale;
}

static sources sources_along(bz_graph *g, bz_value x, int axis, bz_dim count, float scale, bool bilinear) {
    bz_value at = bz_cast(g, bz_iota(g, count), BRAZE_FLOAT32), last = bz_extent(g, plus(g, bz_size(x, axis), -1));
    if (bilinear)
        at = bz_mul(g, at,
                    bz_div(g, bz_cast(g, last, at->type),
                           bz_dim_as(g, bz_dim_max(g, plus(g, count, -1), bz_dim_of(1)), at->type)));
    else
        at = bz_div(g, at, bz_like(g, at, scale));
    bz_value low = bz_binary(g, BZ_MIN, bz_cast(g, at, BRAZE_INT64), last);
    bz_value share = bz_cast(g, bz_sub(g, at, bz_cast(g, low, at->type)), x->type);
    return (sources){low, bz_binary(g, BZ_MIN, bz_plus(g, low, 1), last), bz_place_at(g, share, axis, 4)};
}

bz_value bz_caffe2_resize(bz_graph *g, bz_value x, int axis, float scale, bool bilinear) {
    bz_dim count = bz_dim_of((int64_t)((float)bz_min(bz_dim_number(g, bz_size(x, axis)), INT32_MAX) * scale));
    sources s = sources_along(g, x, axis, count, scale, bilinear);
    bz_value low = bz_take(g, x, s.low, axis);
    return bilinear
               ? bz_add(g, bz_mul(g, low, bz_one_minus(g, s.share)), bz_mul(g, bz_take(g, x, s.high, axis), s.share))
               : low;
}

enum { NEAREST, BILINEAR };

static void resize(bz_graph *g, bz_site *n) {
    bz_value x = ordered_in(g, n, 0);
    for (int axis = 1; axis <= 2 && bz_expect_rank(g, x, 4, "the input"); axis++)
        x = bz_caffe2_resize(g, x, axis, bz_caffe2_scale_along(n, bz_in(n, 1), axis), n->row->variant == BILINEAR);
    bz_out(n, 0, bz_to_order(g, n, x));
}

static void resize_gradient(bz_graph *g, bz_site *n) {
    bz_value dy = ordered_in(g, n, 0), x = ordered_in(g, n, 1);
    bool bilinear = n->row->variant == BILINEAR;
    for (int axis = 1; axis <= 2 && bz_expect_rank(g, dy, 4, "the gradient"); axis++) {
        sources s = sources_along(g, x, axis, bz_size(dy, axis), bz_caffe2_scale_along(n, bz_in(n, 2), axis), bilinear);
        bz_shape shape = dy->shape;
        shape.dims[axis] = bz_size(x, axis);
        bz_value sums = bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, dy->type, shape, 0), bz_place_at(g, s.low, axis, 4),
                                   bilinear ? bz_mul(g, dy, bz_one_minus(g, s.share)) : dy, axis);
        dy = bilinear
                 ? bz_scatter(g, BZ_REDUCE_SUM, sums, bz_place_at(g, s.high, axis, 4), bz_mul(g, dy, s.share), axis)
                 : sums;
    }
    bz_out(n, 0, bz_to_order(g, n, dy));
}

static const bz_operator rows[] = {
    {"AveragePool", 1, {1, 1}, pool, .variant = BZ_REDUCE_MEAN},
    {"AveragePool1D", 1, {1, 1}, pool, .variant = BZ_REDUCE_MEAN},
    {"AveragePool1DGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MEAN},
    {"AveragePool2D", 1, {1, 1}, pool, .variant = BZ_REDUCE_MEAN},
    {"AveragePool2DGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MEAN},
    {"AveragePool3D", 1, {1, 1}, pool, .variant = BZ_REDUCE_MEAN},
    {"AveragePool3DGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MEAN},
    {"AveragePoolGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MEAN},
    {"Conv", 1, {2, 3}, conv},
    {"Conv1D", 1, {2, 3}, conv},
    {"Conv1DGradient", 1, {3, 3}, conv_gradient},
    {"Conv2D", 1, {2, 3}, conv},
    {"Conv2DGradient", 1, {3, 3}, conv_gradient},
    {"Conv3D", 1, {2, 3}, conv},
    {"Conv3DGradient", 1, {3, 3}, conv_gradient},
    {"ConvGradient", 1, {3, 3}, conv_gradient},
    {"ConvTranspose", 1, {2, 3}, conv_transpose},
    {"ConvTransposeGradient", 1, {3, 3}, conv_transpose_gradient},
    {"MaxPool", 1, {1, 1}, pool, .variant = BZ_REDUCE_MAX},
    {"MaxPool1D", 1, {1, 1}, pool, .variant = BZ_REDUCE_MAX},
    {"MaxPool1DGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MAX},
    {"MaxPool2D", 1, {1, 1}, pool, .variant = BZ_REDUCE_MAX},
    {"MaxPool2DGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MAX},
    {"MaxPool3D", 1, {1, 1}, pool, .variant = BZ_REDUCE_MAX},
    {"MaxPool3DGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MAX},
    {"MaxPoolGradient", 1, {3, 3}, pool_gradient, .variant = BZ_REDUCE_MAX},
    {"ResizeNearest", 1, {1, 2}, resize, .variant = NEAREST},
    {"ResizeNearestGradient", 1, {2, 3}, resize_gradient, .variant = NEAREST},
    {"UpsampleBilinear", 1, {1, 2}, resize, .variant = BILINEAR},
    {"UpsampleBilinearGradient", 1, {2, 3}, resize_gradient, .variant = BILINEAR},
};

const bz_family bz_caffe2_windows = {"caffe2", rows, BZ_COUNT(rows)};
