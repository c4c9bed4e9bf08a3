/* ONNX's normalisations. */
#include "ir/collective.h"
#include "lower/idioms.h"
#include "lower/ops/common/moments.h"
#include "lower/whole.h"

#include <math.h>

static double epsilon_of(bz_site *n) { return bz_attribute_float(n, "epsilon", 1e-5F); }

/* Those of all ranks' samples, from each rank's own and the number of samples behind them. One exchange does. */
static bz_moments moments_over_ranks(bz_graph *g, bz_moments own, bz_value x) {
    enum { MEAN, VARIANCE, SIZE, COUNT };
    bz_value size = bz_dim_as(g, bz_shape_product(g, &x->shape, 0, x->shape.rank), x->type);
    bz_value parts[COUNT] = {own.mean, own.variance, bz_broadcast(g, size, own.mean->shape)};
    for (int i = 0; i < COUNT; i++)
        parts[i] = bz_with_rank(g, bz_merge_axes(g, parts[i], 0, x->shape.rank), 2);
    bz_value all = bz_all_gather(g, bz_concat(g, COUNT, parts, 0));
    bz_value means = bz_pick(g, all, 1, MEAN), sizes = bz_detached(g, bz_pick(g, all, 1, SIZE));
    bz_value shares = bz_div(g, sizes, bz_sum_along(g, sizes, 0));
    bz_value mean = bz_sum_along(g, bz_mul(g, shares, means), 0);
    bz_value spreads = bz_add(g, bz_pick(g, all, 1, VARIANCE), bz_square(g, bz_sub(g, means, mean)));
    bz_value variance = bz_sum_along(g, bz_mul(g, shares, spreads), 0);
    return (bz_moments){bz_reshape(g, mean, own.mean->shape), bz_reshape(g, variance, own.mean->shape)};
}

static bz_value deviation(bz_graph *g, bz_site *n, bz_value variance) {
    return bz_unary(g, BZ_SQRT, bz_add(g, variance, bz_like(g, variance, epsilon_of(n))));
}

/* Input `index`, in x's type, with its first axis along x's channels. It may not make the result larger than x. */
static bz_value per_channel(bz_graph *g, bz_site *n, int index, bz_value x) {
    bz_value v = bz_place_at(g, bz_cast(g, bz_in(n, index), x->type), x->shape.rank > 1, x->shape.rank);
    bz_broadcast(g, v, x->shape);
    return v;
}

static bz_value like_input(bz_graph *g, bz_site *n, int index, bz_value v) {
    return bz_cast(g, bz_reshape(g, v, bz_in(n, index)->shape), bz_in(n, index)->type);
}

static void batch_norm_training(bz_graph *g, bz_site *n, bz_value x) {
    unsigned axes = bz_attribute_int(n, "spatial", 1) ? bz_axes_from(2, x->shape.rank) | 1 : 1;
    bz_moments batch = bz_batch_moments(g, x, axes);
    if (bz_shares_batch_norm(n))
        batch = moments_over_ranks(g, batch, x);
    bz_value factor = bz_div(g, per_channel(g, n, 1, x), deviation(g, n, batch.variance));
    bz_value y = bz_add(g, bz_mul(g, bz_sub(g, x, batch.mean), factor), per_channel(g, n, 2, x));
    bz_out(n, 0, like_input(g, n, 0, y));
    double momentum = bz_attribute_float(n, "momentum", 0.9F);
    for (int i = 0; i < 2; i++) {
        bz_value current = i ? batch.variance : batch.mean;
        bz_value kept = bz_mul(g, per_channel(g, n, 3 + i, x), bz_like(g, x, momentum));
        bz_out(n, 1 + i, like_input(g, n, 3 + i, bz_add(g, kept, bz_mul(g, current, bz_like(g, x, 1 - momentum)))));
        bz_out(n, 3 + i, like_input(g, n, 3 + i, current));
        bz_value change = bz_times(g, bz_sub(g, current, per_channel(g, n, 3 + i, x)), 1 - momentum);
        bz_note_change(n, 3 + i, like_input(g, n, 3 + i, change));
    }
}

static void batch_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), wide = bz_widen(g, x);
    bool is_written_to_train = n->node->opset >= 14 ? bz_attribute_int(n, "training_mode", 0) : bz_has_output(n, 1);
    bool is_frozen = bz_is_constant(bz_in(n, 3));
    if (bz_mode_of(n) == BZ_AS_WRITTEN ? is_written_to_train : bz_mode_of(n) == BZ_TRAINING && !is_frozen) {
        batch_norm_training(g, n, wide);
        return;
    }
    for (int i = 0; i < 4 && bz_mode_of(n) != BZ_AS_WRITTEN; i++)
        bz_out(n, 1 + i, bz_in(n, 3 + i % 2));
    /* One product and one sum, which the passes can fold into the weights of a convolution. */
    bz_value factor = bz_div(g, per_channel(g, n, 1, wide), deviation(g, n, per_channel(g, n, 4, wide)));
    bz_value shift = bz_sub(g, per_channel(g, n, 2, wide), bz_mul(g, per_channel(g, n, 3, wide), factor));
    bz_out(n, 0, bz_add(g, bz_mul(g, x, bz_cast(g, factor, x->type)), bz_cast(g, shift, x->type)));
}

static void instance_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    if (bz_need_rank(g, x, 3))
        bz_out(n, 0, bz_layer_norm(g, x, per_channel(g, n, 1, x), per_channel(g, n, 2, x), 2, epsilon_of(n), true));
}

/* Scale and bias go by channel from opset 21, and by group before. */
static void group_norm(bz_graph *g, bz_site *n) {
    bz_out(
        n, 0,
        bz_group_norm(g, bz_in(n, 0), bz_attribute_int(n, "num_groups", 0), bz_in(n, 1), bz_in(n, 2), epsilon_of(n)));
}

static void layer_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    bz_out(n, 0, bz_layer_norm(g, x, bz_in(n, 1), bz_in(n, 2), axis, epsilon_of(n), true));
    if (!bz_has_output(n, 1) && !bz_has_output(n, 2))
        return;
    braze_dtype stash = bz_attribute_dtype(n, "stash_type", BRAZE_FLOAT32);
    bz_moments row = bz_moments_of(g, bz_widen(g, x), bz_axes_from(axis, x->shape.rank));
    bz_out(n, 1, bz_cast(g, row.mean, stash));
    bz_out(n, 2, bz_cast(g, bz_div(g, bz_like(g, row.mean, 1), deviation(g, n, row.variance)), stash));
}

/* The result has the type of the scale, which may differ from the input's. */
static void rms_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), scale = bz_in(n, 1);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    if (x->type != scale->type)
        x = bz_widen(g, x);
    bz_value y = bz_layer_norm(g, x, bz_cast(g, scale, x->type), NULL, axis, epsilon_of(n), false);
    bz_out(n, 0, bz_cast(g, y, scale->type));
}

static bz_value one_unless(bz_graph *g, bz_value condition, bz_value v) {
    return bz_select(g, condition, v, bz_like(g, v, 1));
}

/* Dividing by the largest magnitude first keeps the sum in range. A row of zeros stays zero. */
static void lp_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_in(n, 0));
    unsigned axes = 1U << bz_axis(g, bz_attribute_int(n, "axis", -1), x->shape.rank);
    int64_t p = bz_attribute_int(n, "p", 2);
    if (p != 1 && p != 2)
        bz_reject(n, BRAZE_BAD_MODEL, "p is %" PRId64 ", but must be 1 or 2", p);
    bz_value peak = bz_reduce(g, BZ_REDUCE_MAX, bz_unary(g, BZ_ABS, x), axes), nonzero = bz_cast(g, peak, BRAZE_BOOL);
    x = bz_div(g, x, one_unless(g, bz_binary(g, BZ_AND, nonzero, bz_less(g, peak, bz_like(g, x, INFINITY))), peak));
    bz_value sum = bz_reduce(g, BZ_REDUCE_SUM, p == 1 ? bz_unary(g, BZ_ABS, x) : bz_square(g, x), axes);
    bz_value length = p == 1 ? sum : bz_unary(g, BZ_SQRT, sum);
    bz_out(n, 0, like_input(g, n, 0, bz_div(g, x, one_unless(g, nonzero, length))));
}

static void mean_variance_norm(bz_graph *g, bz_site *n) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    bz_value x = bz_widen(g, bz_in(n, 0));
    bz_int_list listed = {all_but_channels, BZ_COUNT(all_but_channels)};
    if (n->node->opset < 9 && bz_attribute_int(n, "across_channels", 0))
        listed.count = 0;
    if (bz_attribute_find(n, "axes", BZ_ATTRIBUTE_INTS))
        listed = bz_ints_from(n, "axes", 1);
    bz_moments m =
        bz_moments_of(g, x, listed.count ? bz_axis_set(g, listed, x->shape.rank) : bz_axes_from(0, x->shape.rank));
    bz_value spread =
        bz_add(g, bz_unary(g, BZ_SQRT, m.variance), bz_like(g, x, bz_attribute_float(n, "epsilon", 1e-9F)));
    x = bz_sub(g, x, m.mean);
    bz_out(n, 0, like_input(g, n, 0, bz_attribute_int(n, "normalize_variance", 1) ? bz_div(g, x, spread) : x));
}

/* The neighbours' squares are summed as shifted copies, which fuse into one kernel whatever the layout. */
static void local_response_norm(bz_graph *g, bz_site *n) {
    enum { LARGEST_SIZE = 4096 };
    bz_value x = bz_widen(g, bz_in(n, 0));
    int64_t size = bz_attribute_int(n, "size", 0);
    if (size < 1 || size > LARGEST_SIZE)
        bz_reject(n, BRAZE_BAD_MODEL, "size is %" PRId64 ", but must be in [1, %d]", size, LARGEST_SIZE);
    if (!bz_need_rank(g, x, 2))
        return;
    bz_dim before[BZ_MAX_RANK] = {[1] = {(size - 1) / 2}}, after[BZ_MAX_RANK] = {[1] = {size / 2}};
    bz_value padded = bz_pad(g, x, before, after, bz_like(g, x, 0)), sum = bz_like(g, x, 0);
    for (int64_t i = 0; i < size; i++)
        sum = bz_add(g, sum, bz_square(g, bz_slice(g, padded, 1, bz_dim_of(i), bz_size(x, 1), 1)));
    bz_value base = bz_mul(g, sum, bz_like(g, x, bz_attribute_float(n, "alpha", 1e-4F) / (double)size));
    base = bz_add(g, base, bz_like(g, x, bz_attribute_float(n, "bias", 1)));
    bz_value factor = bz_binary(g, BZ_POW, base, bz_like(g, x, -bz_attribute_float(n, "beta", 0.75)));
    bz_out(n, 0, like_input(g, n, 0, bz_mul(g, x, factor)));
}

static const bz_operator rows[] = {
    {"BatchNormalization", 1, {5, 5}, batch_norm},
    {"GroupNormalization", 18, {3, 3}, group_norm},
    {"InstanceNormalization", 1, {3, 3}, instance_norm},
    {"LRN", 1, {1, 1}, local_response_norm},
    {"LayerNormalization", 1, {2, 3}, layer_norm},
    {"LpNormalization", 1, {1, 1}, lp_norm},
    {"MeanVarianceNormalization", 1, {1, 1}, mean_variance_norm},
    {"RMSNormalization", 23, {2, 2}, rms_norm},
};

const bz_family bz_onnx_norms = {"", rows, BZ_COUNT(rows)};
