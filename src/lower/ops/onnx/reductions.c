/* ONNX operators that work along axes: reductions, scans, sorting and softmax. */
#include "lower/idioms.h"

#include <math.h>

static unsigned reduced_axes(bz_graph *g, bz_site *n) {
    int rank = bz_in(n, 0)->shape.rank;
    bz_int_list listed = bz_ints_from(n, "axes", 1);
    if (!listed.count && !bz_attribute_int(n, "noop_with_empty_axes", 0))
        return bz_axes_from(0, rank);
    return bz_axis_set(g, listed, rank);
}

static bz_value keep_or_drop(bz_graph *g, bz_site *n, bz_value y, unsigned axes) {
    return bz_attribute_int(n, "keepdims", 1) ? y : bz_drop_axes(g, y, axes);
}

static void reduce(bz_graph *g, bz_site *n) {
    unsigned axes = reduced_axes(g, n);
    bz_out(n, 0, keep_or_drop(g, n, bz_reduce(g, n->row->variant, bz_in(n, 0), axes), axes));
}

typedef enum sum_form { L1, SUM_SQUARE, L2, LOG_SUM, LOG_SUM_EXP } sum_form;

/* The largest value is taken out before the exponential, unless it is infinite. */
static bz_value log_sum_exp(bz_graph *g, bz_value x, unsigned axes) {
    bz_value peak = bz_reduce(g, BZ_REDUCE_MAX, x, axes);
    peak = bz_select(g, bz_less(g, bz_unary(g, BZ_ABS, peak), bz_like(g, x, INFINITY)), peak, bz_like(g, x, 0));
    bz_value sum = bz_reduce(g, BZ_REDUCE_SUM, bz_unary(g, BZ_EXP, bz_sub(g, x, peak)), axes);
    return bz_add(g, bz_unary(g, BZ_LOG, sum), peak);
}

static bz_value sum_in_form(bz_graph *g, sum_form form, bz_value x, unsigned axes) {
    if (form >= L2 && !bz_is_float(x->type))
        x = bz_cast(g, x, BRAZE_FLOAT64);
    switch (form) {
    case L1: return bz_reduce(g, BZ_REDUCE_SUM, bz_unary(g, BZ_ABS, x), axes);
    case SUM_SQUARE: return bz_reduce(g, BZ_REDUCE_SUM, bz_square(g, x), axes);
    case L2: return bz_unary(g, BZ_SQRT, bz_reduce(g, BZ_REDUCE_SUM, bz_square(g, x), axes));
    case LOG_SUM: return bz_unary(g, BZ_LOG, bz_reduce(g, BZ_REDUCE_SUM, x, axes));
    default: return log_sum_exp(g, x, axes);
    }
}

static void reduce_in_form(bz_graph *g, bz_site *n) {
    unsigned axes = reduced_axes(g, n);
    bz_value x = bz_in(n, 0), y = sum_in_form(g, n->row->variant, bz_widen(g, x), axes);
    bz_out(n, 0, keep_or_drop(g, n, bz_cast(g, y, x->type), axes));
}

static void arg_extreme(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 0), x->shape.rank);
    bool backwards = bz_attribute_int(n, "select_last_index", 0);
    bz_dim last = bz_dim_sub(g, bz_size(x, axis), bz_dim_of(1));
    if (backwards)
        x = bz_slice(g, x, axis, last, bz_size(x, axis), -1);
    bz_value position = bz_reduce(g, n->row->variant, x, 1U << axis);
    bz_out(n, 0, keep_or_drop(g, n, backwards ? bz_sub(g, bz_extent(g, last), position) : position, 1U << axis));
}

static void cumulate(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list axis = bz_demand_ints(n, bz_only_element(g, bz_in(n, 1), "axis"));
    if (axis.count)
        bz_out(n, 0,
               bz_scan(g, n->row->variant, x, bz_axis(g, axis.items[0], x->shape.rank),
                       bz_attribute_int(n, "exclusive", 0), bz_attribute_int(n, "reverse", 0)));
}

/* log(exp(a) + exp(b)). Equal arguments are a case of their own, since they may be infinite. */
static bz_value log_add_exp(bz_graph *g, bz_value a, bz_value b) {
    bz_value gap = bz_select(g, bz_equal(g, a, b), bz_like(g, a, 0), bz_unary(g, BZ_ABS, bz_sub(g, a, b)));
    bz_value tail = bz_unary(g, BZ_LOG1P, bz_unary(g, BZ_EXP, bz_unary(g, BZ_NEG, gap)));
    return bz_add(g, bz_binary(g, BZ_MAX, a, b), tail);
}

/* No one shift suits every prefix, so this is no sum of exponentials: each round doubles the span of a prefix. */
static void log_cum_sum_exp(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_in(n, 0));
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 0), x->shape.rank);
    bz_dim before[BZ_MAX_RANK] = {0}, after[BZ_MAX_RANK] = {0};
    for (int64_t span = 1; bz_dim_less(g, bz_dim_of(span), bz_size(x, axis)); span *= 2) {
        before[axis] = bz_dim_of(span);
        after[axis] = bz_dim_of(-span);
        x = log_add_exp(g, x, bz_pad(g, x, before, after, bz_like(g, x, -INFINITY)));
    }
    bz_out(n, 0, bz_cast(g, x, bz_in(n, 0)->type));
}

static void top_k(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    bz_dim_list k = bz_dims_from(g, n, "k", 1);
    if (k.count != 1) {
        bz_reject(n, BRAZE_BAD_MODEL, "k has %d elements, but must have one", k.count);
        return;
    }
    bz_value positions = bz_argsort(g, x, axis, bz_attribute_int(n, "largest", 1), k.items[0]);
    bz_out(n, 0, bz_gather(g, x, positions, axis));
    bz_out(n, 1, positions);
}

typedef enum max_form { SOFT, LOG_SOFT, HARD } max_form;

/* Before opset 13, the axes from `axis` on count as one. */
static void softmax(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), y;
    bool merged = n->node->opset < 13;
    int rank = x->shape.rank, axis = bz_axis(g, bz_attribute_int(n, "axis", merged && rank > 1 ? 1 : -1), rank);
    if (merged)
        x = bz_merge_axes(g, x, axis, rank);
    if (n->row->variant == HARD) {
        bz_value positions = bz_iota_along(g, x->shape.rank, axis, bz_size(x, axis));
        y = bz_cast(g, bz_equal(g, positions, bz_reduce(g, BZ_REDUCE_ARGMAX, x, 1U << axis)), x->type);
    } else {
        y = bz_softmax(g, x, axis, n->row->variant == LOG_SOFT);
    }
    bz_out(n, 0, bz_reshape(g, y, bz_in(n, 0)->shape));
}

static const bz_operator rows[] = {
    {"ArgMax", 1, {1, 1}, arg_extreme, .variant = BZ_REDUCE_ARGMAX},
    {"ArgMin", 1, {1, 1}, arg_extreme, .variant = BZ_REDUCE_ARGMIN},
    {"CumProd", 26, {2, 2}, cumulate, .variant = BZ_REDUCE_PRODUCT},
    {"CumSum", 11, {2, 2}, cumulate, .variant = BZ_REDUCE_SUM},
    {"Hardmax", 1, {1, 1}, softmax, .variant = HARD},
    {"LogCumSumExp", 29, {1, 1}, log_cum_sum_exp},
    {"LogSoftmax", 1, {1, 1}, softmax, .variant = LOG_SOFT},
    {"ReduceL1", 1, {1, 2}, reduce_in_form, .variant = L1},
    {"ReduceL2", 1, {1, 2}, reduce_in_form, .variant = L2},
    {"ReduceLogSum", 1, {1, 2}, reduce_in_form, .variant = LOG_SUM},
    {"ReduceLogSumExp", 1, {1, 2}, reduce_in_form, .variant = LOG_SUM_EXP},
    {"ReduceMax", 1, {1, 2}, reduce, .variant = BZ_REDUCE_MAX},
    {"ReduceMean", 1, {1, 2}, reduce, .variant = BZ_REDUCE_MEAN},
    {"ReduceMin", 1, {1, 2}, reduce, .variant = BZ_REDUCE_MIN},
    {"ReduceProd", 1, {1, 2}, reduce, .variant = BZ_REDUCE_PRODUCT},
    {"ReduceSum", 1, {1, 2}, reduce, .variant = BZ_REDUCE_SUM},
    {"ReduceSumSquare", 1, {1, 2}, reduce_in_form, .variant = SUM_SQUARE},
    {"Softmax", 1, {1, 1}, softmax, .variant = SOFT},
    {"TopK", 1, {1, 2}, top_k},
};

const bz_family bz_onnx_reductions = {"", rows, BZ_COUNT(rows)};
