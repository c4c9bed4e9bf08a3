/* ONNX operators that cut tensors apart, join them and pad them. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"

/* A bound counts from the back when negative, and is then clamped to [low, high]. */
static bz_dim clamp_bound(bz_graph *g, bz_dim bound, bz_dim size, int64_t low, bz_dim high) {
    if (bz_dim_less(g, bound, bz_dim_of(0)))
        bound = bz_dim_add(g, bound, size);
    return bz_dim_min(g, bz_dim_max(g, bound, bz_dim_of(low)), high);
}

static bz_value slice_axis(bz_graph *g, bz_value x, int axis, bz_dim start, bz_dim end, int64_t step) {
    if (step == 0)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "the step along axis %d is zero", axis);
    step = bz_max(bz_min(step, BZ_MAX_ELEMENTS), -BZ_MAX_ELEMENTS);
    bz_dim size = bz_size(x, axis), high = step > 0 ? size : bz_dim_sub(g, size, bz_dim_of(1));
    start = clamp_bound(g, start, size, 0, high);
    end = clamp_bound(g, end, size, step > 0 ? 0 : -1, high);
    bz_dim span = step > 0 ? bz_dim_sub(g, end, start) : bz_dim_sub(g, start, end);
    if (bz_dim_less(g, span, bz_dim_of(1)))
        return bz_slice(g, x, axis, bz_dim_of(0), bz_dim_of(0), 1);
    int64_t stride = step > 0 ? step : -step;
    bz_dim count = bz_dim_div(g, bz_dim_add(g, span, bz_dim_of(stride - 1)), bz_dim_of(stride));
    return bz_slice(g, x, axis, start, count, bz_dim_is(count, 1) ? 1 : step);
}

static void slice(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_dim_list starts = bz_dims_from(g, n, "starts", 1), ends = bz_dims_from(g, n, "ends", 2);
    bz_int_list steps = bz_demand_ints(n, bz_in(n, 4));
    int axes[BZ_MAX_RANK] = {0};
    if (ends.count != starts.count || (steps.count && steps.count != starts.count))
        bz_reject(n, BRAZE_BAD_MODEL, "there are %d starts, %d ends and %d steps, but there must be as many of each",
                  starts.count, ends.count, steps.count);
    if (!bz_list_axes(g, bz_ints_from(n, "axes", 3), starts.count, x->shape.rank, axes))
        return;
    for (int i = 0; i < starts.count; i++)
        x = slice_axis(g, x, axes[i], starts.items[i], ends.items[i], steps.count ? steps.items[i] : 1);
    bz_out(n, 0, x);
}

static void split(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 0), x->shape.rank), parts = n->node->outputs.count;
    bz_dim_list sizes = bz_dims_from(g, n, "split", 1);
    int64_t asked = sizes.count ? sizes.count : bz_attribute_int(n, "num_outputs", parts);
    if (asked != parts)
        bz_reject(n, BRAZE_BAD_MODEL, "%" PRId64 " parts are asked for, but there are %d outputs", asked, parts);
    bz_dim whole = bz_size(x, axis), start = bz_dim_of(0), even = whole;
    if (!sizes.count)
        even = bz_dim_div(g, bz_dim_add(g, whole, bz_dim_of(parts - 1)), bz_dim_of(parts));
    for (int i = 0; i < parts && !bz_graph_failed(g); i++) {
        bz_dim size = sizes.count ? sizes.items[i] : bz_dim_min(g, even, bz_dim_sub(g, whole, start));
        bz_out(n, i, bz_slice(g, x, axis, start, size, 1));
        start = bz_dim_add(g, start, size);
    }
    if (!bz_dim_equal(g, start, whole))
        bz_reject(n, BRAZE_BAD_MODEL, "the parts add up to %" PRId64 ", but axis %d has %" PRId64 " elements",
                  bz_dim_example(g, start), axis, bz_dim_example(g, whole));
}

static void concat(bz_graph *g, bz_site *n) {
    bz_value *parts = (bz_value *)bz_graph_allocate(g, (size_t)n->node->inputs.count, sizeof(bz_value));
    if (!parts || (n->node->opset >= 4 && !bz_attribute_need(n, "axis", BZ_ATTRIBUTE_INTS)))
        return;
    int count = 0;
    for (int i = 0; i < n->node->inputs.count; i++)
        if (bz_has_input(n, i))
            parts[count++] = bz_in(n, i);
    bz_out(n, 0, bz_concat(g, count, parts, bz_axis(g, bz_attribute_int(n, "axis", 1), parts[0]->shape.rank)));
}

typedef enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

/* Pads one axis with its own elements. Negative amounts cut elements off first. */
static bz_value pad_from_inside(bz_graph *g, bz_value x, pad_mode mode, int axis, bz_dim before, bz_dim after) {
    bz_dim zero = bz_dim_of(0), total = bz_dim_add(g, bz_dim_add(g, bz_size(x, axis), before), after);
    bz_dim lead = bz_dim_max(g, before, zero), trail = bz_dim_max(g, after, zero);
    bz_dim size = bz_dim_sub(g, bz_dim_sub(g, total, lead), trail);
    x = bz_slice(g, x, axis, bz_dim_sub(g, lead, before), size, 1);
    if (bz_dim_equal(g, size, total))
        return x;
    if (bz_dim_equal(g, size, zero))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "axis %d has no elements to pad with", axis);
    bz_value at = bz_sub(g, bz_iota(g, total), bz_extent(g, lead));
    bz_value last = bz_extent(g, bz_dim_sub(g, size, bz_dim_of(1)));
    if (mode == PAD_WRAP) {
        at = bz_binary(g, BZ_MOD, at, bz_extent(g, size));
    } else if (mode == PAD_EDGE || bz_dim_equal(g, size, bz_dim_of(1))) {
        at = bz_clamp(g, at, bz_like(g, at, 0), last);
    } else {
        bz_value period = bz_add(g, last, last), phase = bz_binary(g, BZ_MOD, at, period);
        at = bz_binary(g, BZ_MIN, phase, bz_sub(g, period, phase));
    }
    return bz_take(g, x, at, axis);
}

static void pad(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    pad_mode mode = bz_attribute_word(n, "mode", (const char *const[]){"constant", "reflect", "edge", "wrap", NULL});
    bz_dim_list amounts = bz_dims_from(g, n, n->node->opset < 2 ? "paddings" : "pads", 1);
    bz_int_list listed = bz_demand_ints(n, bz_in(n, 3));
    int rank = x->shape.rank, count = bz_has_input(n, 3) ? listed.count : rank, axes[BZ_MAX_RANK] = {0};
    if (amounts.count != 2 * (int64_t)count)
        bz_reject(n, BRAZE_BAD_MODEL, "there are %d pads, but two are needed for each of %d axes", amounts.count,
                  count);
    if (!bz_list_axes(g, listed, count, rank, axes))
        return;
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        before[axes[i]] = amounts.items[i];
        after[axes[i]] = amounts.items[count + i];
    }
    if (mode == PAD_CONSTANT) {
        bz_value fill = bz_in(n, 2);
        bool given = fill && bz_shape_bound(g, &fill->shape) > 0;
        fill = given ? bz_only_element(g, fill, "constant_value") : bz_like(g, x, bz_attribute_float(n, "value", 0));
        x = bz_pad(g, x, before, after, fill);
    }
    for (int i = 0; mode != PAD_CONSTANT && i < rank; i++)
        x = pad_from_inside(g, x, mode, i, before[i], after[i]);
    bz_out(n, 0, x);
}

static void center_crop_pad(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_shape wanted = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 1)));
    int axes[BZ_MAX_RANK] = {0};
    if (!bz_list_axes(g, bz_ints_from(n, "axes", 2), wanted.rank, x->shape.rank, axes))
        return;
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    for (int i = 0; i < wanted.rank; i++) {
        bz_dim growth = bz_dim_sub(g, wanted.dims[i], bz_size(x, axes[i])), zero = bz_dim_of(0), two = bz_dim_of(2);
        before[axes[i]] = bz_dim_less(g, growth, zero)
                              ? bz_dim_sub(g, zero, bz_dim_div(g, bz_dim_sub(g, zero, growth), two))
                              : bz_dim_div(g, growth, two);
        after[axes[i]] = bz_dim_sub(g, growth, before[axes[i]]);
    }
    bz_out(n, 0, bz_pad(g, x, before, after, bz_like(g, x, 0)));
}

static const bz_operator rows[] = {
    {"CenterCropPad", 18, {2, 2}, center_crop_pad, bz_host_on_strings},
    {"Concat", 1, {1, BZ_MANY}, concat, bz_host_on_strings},
    {"Pad", 1, {1, 4}, pad, bz_host_on_strings},
    {"Slice", 1, {1, 5}, slice, bz_host_on_strings},
    {"Split", 1, {1, 2}, split, bz_host_on_strings},
};

const bz_family bz_onnx_slices = {"", rows, BZ_COUNT(rows)};
