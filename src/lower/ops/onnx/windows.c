/* ONNX's convolutions and pools. Each moves the channels last and back, and the layout pass cancels those moves. */
#include "lower/ops/common/window.h"

#include <math.h>

static void finish_conv(bz_graph *g, bz_site *n, bz_value y) {
    bz_value bias = bz_in(n, 2);
    if (bias)
        y = bz_add(g, y, bz_reshape(g, bias, BZ_DIMS(bz_size(y, -1))));
    bz_out(n, 0, bz_channels_first(g, y));
}

static void conv(bz_graph *g, bz_site *n) { finish_conv(g, n, bz_sliding_conv(g, n, bz_in(n, 0), bz_in(n, 1))); }

/* How far `count` windows reach along an axis, pads included. */
static bz_dim reach(bz_graph *g, const bz_window *window, int axis, bz_dim count) {
    int64_t stride = window->strides[axis];
    return bz_dim_add(g, bz_dim_mul(g, count, bz_dim_of(stride)), bz_dim_of(bz_window_span(window, axis) - stride));
}

static void conv_transpose(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), w = bz_in(n, 1);
    bz_sliding s;
    if (!bz_sliding_read(g, n, x, w, &s))
        return;
    int64_t extra[BZ_MAX_SPATIAL] = {0}, wanted[BZ_MAX_SPATIAL + 2] = {0};
    /* Some exporters list the batch and the channels too. */
    int listed = bz_ints_from(n, "output_shape", 3).count, skipped = listed == s.rank + 2 ? 2 : 0;
    bz_sliding_list(n, "output_padding", s.rank, 0, extra);
    bz_sliding_list(n, "output_shape", s.rank + skipped, 0, wanted);
    for (int i = 0; i < s.rank; i++) {
        bz_dim size = bz_size(x, 2 + i), full = bz_dim_add(g, reach(g, &s.window, i, size), bz_dim_of(extra[i]));
        if (listed || s.auto_pad >= BZ_PADS_SAME_UPPER) {
            s.result[i] = listed ? bz_dim_of(wanted[skipped + i]) : bz_dim_mul(g, size, bz_dim_of(s.window.strides[i]));
            bz_sliding_share_pads(&s, i, bz_dim_number(g, bz_dim_sub(g, full, s.result[i])));
        } else {
            s.result[i] = bz_dim_sub(g, full, bz_dim_of(s.window.before[i] + s.after[i]));
        }
    }
    finish_conv(g, n, bz_conv_transpose(g, bz_channels_last(g, x), bz_channels_last(g, w), &s.window, s.result));
}

static bz_value pool(bz_graph *g, bz_sliding s, bz_reduction reduction, bz_value x) {
    s.window.reduction = reduction;
    return bz_channels_first(g, bz_pool_windows(g, bz_channels_last(g, x), &s.window, s.result));
}

static bz_value to_column_major(bz_graph *g, bz_value position, bz_value x) {
    bz_value result = bz_like(g, position, 0);
    for (int axis = x->shape.rank - 1; axis >= 2; axis--) {
        bz_value size = bz_extent(g, bz_size(x, axis));
        result = bz_add(g, bz_mul(g, result, size), bz_binary(g, BZ_REM, position, size));
        position = bz_div(g, position, size);
    }
    return result;
}

static void max_pool(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_sliding s;
    /* Without dilation each window has an element of x, so padding that is below them all never shows. */
    bool pads_unseen = !bz_has_output(n, 1) && bz_sliding_read(g, n, x, NULL, &s);
    for (int i = 0; pads_unseen && i < s.rank; i++)
        pads_unseen = s.window.dilations[i] == 1;
    if (pads_unseen && bz_dtype_in(x->type, BZ_FLOATS) && bz_dtype_size(x->type) > 1) {
        bz_value padded = bz_sliding_padded(g, n, x, NULL, -INFINITY, &s);
        if (padded)
            bz_out(n, 0, pool(g, s, BZ_REDUCE_MAX, bz_channels_first(g, padded)));
        return;
    }
    if (!bz_sliding_over(g, n, x, NULL, &s))
        return;
    bz_out(n, 0, pool(g, s, BZ_REDUCE_MAX, x));
    if (!bz_has_output(n, 1))
        return;
    int rank = x->shape.rank;
    bz_value position = pool(g, s, BZ_REDUCE_ARGMAX, x), start = bz_iota_along(g, rank, 0, bz_size(x, 0));
    if (bz_attribute_int(n, "storage_order", 0))
        position = to_column_major(g, position, x);
    start = bz_add(g, bz_mul(g, start, bz_extent(g, bz_size(x, 1))), bz_iota_along(g, rank, 1, bz_size(x, 1)));
    for (int axis = 2; axis < rank; axis++)
        start = bz_mul(g, start, bz_extent(g, bz_size(x, axis)));
    bz_out(n, 1, bz_add(g, start, position));
}

/* An average that counts the pads. A window that overhangs even those covers fewer positions than the kernel has. */
static bz_value padded_average(bz_graph *g, bz_sliding s, bz_value x) {
    enum { MOST_FILTER_TAPS = 25 };
    bz_sliding within_pads = s;
    bz_shape padded = BZ_SHAPE(1, 1);
    bool overhangs = false;
    double whole = 1;
    for (int i = 0; i < s.rank; i++) {
        bz_dim size = bz_dim_add(g, bz_size(x, 2 + i), bz_dim_of(s.window.before[i] + s.after[i]));
        bz_shape_append(g, &padded, size);
        /* Whether it does may follow the size's remainder, and is then not worth a plan of its own. */
        overhangs |= bz_dim_bound(g, bz_dim_sub(g, reach(g, &s.window, i, s.result[i]), size)) > 0;
        whole *= (double)s.window.kernel[i];
        within_pads.window.before[i] = 0;
    }
    if (!overhangs && s.rank == 2 && whole <= MOST_FILTER_TAPS && x->type == BRAZE_FLOAT32 &&
        (s.window.groups = bz_dim_number(g, bz_size(x, 1))) > 0) {
        /* A box filter is one step, and keeps a narrow type narrow. */
        bz_shape box = BZ_SHAPE(s.window.groups, s.window.kernel[0], s.window.kernel[1], 1);
        return bz_channels_first(
            g, bz_conv(g, bz_channels_last(g, x), bz_full(g, x->type, box, 1 / whole), &s.window, s.result));
    }
    bz_value wide = bz_widen(g, x);
    bz_value counts =
        overhangs ? pool(g, within_pads, BZ_REDUCE_SUM, bz_full(g, wide->type, padded, 1)) : bz_like(g, wide, whole);
    return bz_cast(g, bz_div(g, pool(g, s, BZ_REDUCE_SUM, wide), counts), x->type);
}

bz_value bz_sliding_average(bz_graph *g, bz_site *n, bz_value x) {
    bz_sliding s;
    if (!bz_sliding_over(g, n, x, NULL, &s))
        return x;
    bool padded = false;
    for (int i = 0; i < s.rank; i++)
        padded |= s.window.before[i] || s.after[i];
    if (!padded || !bz_attribute_int(n, "count_include_pad", 0))
        return pool(g, s, BZ_REDUCE_MEAN, x);
    return padded_average(g, s, x);
}

static void average_pool(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_sliding_average(g, n, bz_in(n, 0))); }

static void global_pool(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    if (bz_need_rank(g, x, 2))
        bz_out(n, 0, bz_reduce(g, n->row->variant, x, bz_axes_from(2, x->shape.rank)));
}

enum { WINDOWED, GLOBAL };

static void lp_pool(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_in(n, 0));
    double p = n->node->opset < 2 ? bz_attribute_float(n, "p", 2) : (double)bz_attribute_int(n, "p", 2);
    bool global = n->row->variant == GLOBAL;
    bz_sliding s;
    if (global ? !bz_need_rank(g, x, 2) : !bz_sliding_over(g, n, x, NULL, &s))
        return;
    bz_value powers = bz_binary(g, BZ_POW, bz_unary(g, BZ_ABS, x), bz_like(g, x, p));
    bz_value sum = global ? bz_reduce(g, BZ_REDUCE_SUM, powers, bz_axes_from(2, x->shape.rank))
                          : pool(g, s, BZ_REDUCE_SUM, powers);
    bz_out(n, 0, bz_cast(g, bz_binary(g, BZ_POW, sum, bz_like(g, x, 1 / p)), bz_in(n, 0)->type));
}

static void max_unpool(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), indices = bz_in(n, 1);
    bz_sliding s;
    if (!bz_sliding_read(g, n, x, NULL, &s))
        return;
    bz_shape shape = x->shape;
    for (int i = 0; i < s.rank; i++)
        shape.dims[2 + i] =
            bz_dim_sub(g, reach(g, &s.window, i, bz_size(x, 2 + i)), bz_dim_of(s.window.before[i] + s.after[i]));
    if (bz_has_input(n, 2))
        shape = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 2)));
    bz_value values = bz_merge_axes(g, x, 0, x->shape.rank);
    bz_value zeros = bz_merge_axes(g, bz_full(g, x->type, shape, 0), 0, shape.rank);
    bz_out(
        n, 0,
        bz_reshape(g, bz_scatter(g, BZ_REDUCE_LAST, zeros, bz_reshape(g, indices, values->shape), values, 0), shape));
}

static const bz_operator rows[] = {
    {"AveragePool", 1, {1, 1}, average_pool},
    {"Conv", 1, {2, 3}, conv},
    {"ConvTranspose", 1, {2, 3}, conv_transpose},
    {"GlobalAveragePool", 1, {1, 1}, global_pool, .variant = BZ_REDUCE_MEAN},
    {"GlobalLpPool", 1, {1, 1}, lp_pool, .variant = GLOBAL},
    {"GlobalMaxPool", 1, {1, 1}, global_pool, .variant = BZ_REDUCE_MAX},
    {"LpPool", 1, {1, 1}, lp_pool, .variant = WINDOWED},
    {"MaxPool", 1, {1, 1}, max_pool},
    {"MaxUnpool", 9, {2, 3}, max_unpool},
};

const bz_family bz_onnx_windows = {"", rows, BZ_COUNT(rows)};
