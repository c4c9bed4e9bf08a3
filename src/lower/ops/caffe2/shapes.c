/* Caffe2's operators that move elements about: shapes, joins, gathers and sums over runs of rows. */
#include "lower/ops/caffe2/caffe2.h"

static bz_value shape_of(bz_graph *g, bz_value x) { return bz_extents(g, x->shape.rank, x->shape.dims); }
static void shape(bz_graph *g, bz_site *n) {
    bz_value dims = shape_of(g, bz_in(n, 0));
    bz_int_list axes = bz_ints_from(n, "axes", BZ_ABSENT);
    bz_out(n, 0,
           axes.count ? bz_take(g, dims, bz_constant(g, BRAZE_INT64, BZ_SHAPE(axes.count), axes.items), 0) : dims);
}

static void reshape(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_dim_list dims = bz_dims_from(g, n, "shape", 1);
    bz_shape result = {0};
    int inferred = BZ_ABSENT;
    bool is_empty = bz_is_empty(g, x); /* then 0 and -1 both mean 0 */
    for (int i = 0; i < dims.count; i++) {
        bz_dim d = dims.items[i];
        if (bz_dim_is(d, -1) && inferred == BZ_ABSENT)
            inferred = i;
        else if (bz_dim_less(g, d, bz_dim_of(0)))
            bz_reject(n, BRAZE_BAD_MODEL, "the shape may have one -1, and no other negative dimension");
        bz_shape_append(g, &result, bz_dim_is(d, 0) && i < x->shape.rank && !is_empty ? bz_size(x, i) : d);
    }
    if (inferred != BZ_ABSENT && !bz_rejected(n))
        result.dims[inferred] = is_empty ? bz_dim_of(0) : bz_missing_dim(g, &x->shape, &result, inferred);
    bz_out(n, 0, bz_reshape(g, x, result));
    bz_out(n, 1, bz_cast(g, shape_of(g, x), bz_in(n, 1) ? bz_in(n, 1)->type : BRAZE_INT64));
}

static void resize_like(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_reshape(g, bz_in(n, 0), bz_in(n, 1)->shape)); }

static void flatten(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int64_t axis = bz_attribute_int(n, "axis", 1);
    bz_out(n, 0, bz_as_matrix(g, x, axis == x->shape.rank ? (int)axis : bz_axis(g, axis, x->shape.rank)));
}

static void emptiness(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_integer(g, BRAZE_BOOL, bz_is_empty(g, bz_in(n, 0)))); }

unsigned bz_caffe2_listed_dims(bz_graph *g, bz_site *n, int rank) {
    bz_int_list dims = bz_ints_from(n, "dims", BZ_ABSENT);
    unsigned axes = 0;
    for (int i = 0; i < dims.count; i++)
        axes |= 1U << bz_axis(g, dims.items[i], rank);
    return axes;
}

static void expand_dims(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    unsigned axes =
        bz_caffe2_listed_dims(g, n, (int)bz_min(x->shape.rank + bz_ints_from(n, "dims", BZ_ABSENT).count, BZ_MAX_RANK));
    for (int axis = 0; axis < BZ_MAX_RANK; axis++)
        x = axes >> axis & 1 ? bz_unsqueeze(g, x, axis) : x;
    bz_out(n, 0, x);
}

static void squeeze(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_drop_axes(g, bz_in(n, 0), bz_caffe2_listed_dims(g, n, bz_in(n, 0)->shape.rank)));
}

static void transpose(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list listed = bz_ints_from(n, "axes", BZ_ABSENT);
    int order[BZ_MAX_RANK], rank = x->shape.rank;
    for (int i = 0; i < rank; i++)
        order[i] = rank - 1 - i;
    if (!listed.count || bz_list_axes(g, listed, rank, rank, order))
        bz_out(n, 0, bz_transpose(g, x, order));
}

static void to_nhwc(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_channels_last(g, bz_in(n, 0))); }
static void to_nchw(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_channels_first(g, bz_in(n, 0))); }

enum { FORWARD, BACKWARD };

static void channel_shuffle(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    if (!bz_need_rank(g, x, 2))
        return;
    int axis = bz_is_nhwc(n) ? x->shape.rank - 1 : 1;
    int64_t groups = bz_attribute_size(n, "group", 1, 1);
    bz_value split =
        n->row->variant == FORWARD ? bz_split_axis(g, x, axis, groups) : bz_split_axis_by(g, x, axis, groups);
    bz_out(n, 0, bz_reshape(g, bz_move_axis(g, split, axis, axis + 1), x->shape));
}

/* A negative bound counts from one past the end. */
static bz_dim slice_bound(bz_graph *g, int64_t bound, bz_dim size) {
    return bound < 0 ? bz_dim_add(g, size, bz_dim_of(bound + 1)) : bz_dim_min(g, bz_dim_of(bound), size);
}

/* The gradient takes the result's as its last input, and pads that instead. */
static void slice(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), y = x;
    bz_dim before[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    bz_int_list starts = bz_ints_from(n, "starts", 1), ends = bz_ints_from(n, "ends", 2);
    if (starts.count != ends.count || starts.count > x->shape.rank)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d starts and %d ends for rank %d", starts.count, ends.count,
                  x->shape.rank);
    for (int i = 0; i < starts.count && !bz_rejected(n); i++) {
        bz_dim end = slice_bound(g, ends.items[i], bz_size(x, i));
        before[i] = slice_bound(g, starts.items[i], bz_size(x, i));
        after[i] = bz_dim_sub(g, bz_size(x, i), end);
        y = bz_slice(g, y, i, before[i], bz_dim_sub(g, end, before[i]), 1);
    }
    bz_value dy = n->row->variant == BACKWARD ? bz_in(n, n->node->inputs.count - 1) : NULL;
    bz_out(n, 0, dy ? bz_pad(g, bz_reshape(g, dy, y->shape), before, after, bz_like(g, dy, 0)) : y);
}

static int joined_axis(bz_graph *g, bz_site *n, int rank) {
    return bz_axis(g, bz_attribute_int(n, "axis", bz_is_nhwc(n) ? 3 : 1), rank);
}

static bool adds_axis(bz_site *n) {
    return bz_attribute_find(n, "axis", BZ_ATTRIBUTE_INTS) && bz_attribute_int(n, "add_axis", 0);
}

static void concat(bz_graph *g, bz_site *n) {
    bool stacks = adds_axis(n);
    int count = n->node->inputs.count, axis = joined_axis(g, n, bz_in(n, 0)->shape.rank + stacks);
    bz_value *parts = bz_graph_allocate(g, (size_t)count, sizeof(bz_value));
    bz_dim *sizes = bz_graph_allocate(g, (size_t)count, sizeof *sizes);
    if (!parts || !sizes)
        return;
    for (int i = 0; i < count; i++) {
        parts[i] = stacks ? bz_unsqueeze(g, bz_in(n, i), axis) : bz_in(n, i);
        sizes[i] = bz_size(parts[i], axis);
    }
    bz_out(n, 0, bz_concat(g, count, parts, axis));
    bz_out(n, 1, bz_cast(g, bz_extents(g, count, sizes), BRAZE_INT32));
}

static void split(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int count = n->node->outputs.count, axis = joined_axis(g, n, x->shape.rank);
    bz_dim_list sizes = bz_dims_from(g, n, "split", 1);
    bz_dim start = bz_dim_of(0);
    if (sizes.count && sizes.count != count)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d sizes for %d outputs", sizes.count, count);
    for (int i = 0; i < count && !bz_rejected(n); i++) {
        bz_dim size = sizes.count ? sizes.items[i] : bz_dim_div(g, bz_size(x, axis), bz_dim_of(count));
        bz_value part = bz_slice(g, x, axis, start, size, 1);
        bz_out(n, i, adds_axis(n) ? bz_squeeze(g, part, axis) : part);
        start = bz_dim_add(g, start, size);
    }
    if (!bz_dim_equal(g, start, bz_size(x, axis)))
        bz_reject(n, BRAZE_BAD_MODEL, "its parts do not add up to axis %d of %s", axis,
                  bz_shape_label(g, &x->shape).text);
}

/* The core wraps negative indices, so these become one that it refuses. */
static bz_value unwrapped(bz_graph *g, bz_value indices, bz_dim size) {
    indices = bz_cast(g, indices, BRAZE_INT64);
    return bz_select(g, bz_less(g, indices, bz_like(g, indices, 0)), bz_extent(g, size), indices);
}

/* A gather as one of [outer, size, inner] by [outer or 1, count, 1]. */
typedef struct gathering {
    bz_value data, indices;
    bz_shape result;
} gathering;

static gathering gathering_of(bz_graph *g, bz_site *n) {
    bz_value data = bz_in(n, 0), indices = bz_in(n, 1);
    int axis = bz_axis_argument(g, n, "axis", n->row->variant, data), rank = data->shape.rank;
    int matched = bz_attribute_int(n, "match_outer", 0) ? axis : 0;
    gathering s = {0};
    for (int i = 0; i < matched; i++)
        if (matched >= indices->shape.rank || !bz_dim_equal(g, bz_size(data, i), bz_size(indices, i)))
            bz_reject(n, BRAZE_BAD_MODEL, "the indices and the data differ in dimension %d", i);
    if (!bz_attribute_int(n, "wrap_indices", bz_attribute_int(n, "axis", n->row->variant) == 0))
        indices = unwrapped(g, indices, bz_size(data, axis));
    bz_shape_extend(g, &s.result, &data->shape, 0, axis);
    bz_shape_extend(g, &s.result, &indices->shape, matched, indices->shape.rank);
    bz_shape_extend(g, &s.result, &data->shape, axis + 1, rank);
    s.data = bz_reshape(g, data,
                        BZ_DIMS(bz_shape_product(g, &data->shape, 0, axis), bz_size(data, axis),
                                bz_shape_product(g, &data->shape, axis + 1, rank)));
    s.indices = bz_unsqueeze(g, bz_as_matrix(g, indices, matched), 2);
    return s;
}

static void gather(bz_graph *g, bz_site *n) {
    gathering s = gathering_of(g, n);
    bz_out(n, 0, bz_reshape(g, bz_gather(g, s.data, s.indices, 1), s.result));
}

static void gather_gradient(bz_graph *g, bz_site *n) {
    gathering s = gathering_of(g, n);
    bz_value dy = bz_reshape(g, bz_in(n, 2), BZ_DIMS(bz_size(s.data, 0), bz_size(s.indices, 1), bz_size(s.data, 2)));
    bz_value sums = bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, dy->type, s.data->shape, 0), s.indices, dy, 1);
    bz_out(n, 0, bz_reshape(g, sums, bz_in(n, 0)->shape));
}

/* `count` rows of zeros, with row i of `rows` added at `indices[i]`. */
static bz_value add_rows(bz_graph *g, bz_dim count, bz_value indices, bz_value rows) {
    bz_shape result = rows->shape;
    result.dims[0] = count;
    return bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, rows->type, result, 0), bz_place_at(g, indices, 0, result.rank),
                      rows, 0);
}

static void sparse_to_dense(bz_graph *g, bz_site *n) {
    bz_value indices = bz_in(n, 0);
    bz_dim count = bz_in(n, 2) ? bz_size(bz_in(n, 2), 0) : bz_dim_of(bz_attribute_size(n, "output_first_dim", 0, 0));
    if (!bz_in(n, 2) && bz_dim_is(count, 0)) {
        bz_dim_list largest = bz_demand_dims(n, bz_reduce(g, BZ_REDUCE_MAX, bz_flat(g, indices), 1));
        count = largest.count ? bz_dim_max(g, bz_dim_add(g, largest.items[0], bz_dim_of(1)), count) : count;
    }
    if (bz_expect_rank(g, indices, 1, "the indices") && bz_need_rank(g, bz_in(n, 1), 1))
        bz_out(n, 0, add_rows(g, count, unwrapped(g, indices, count), bz_in(n, 1)));
}

bz_value bz_run_numbers(bz_graph *g, bz_value lengths, bz_dim count) {
    bz_expect_rank(g, lengths, 1, "the lengths");
    bz_value ends = bz_scan(g, BZ_REDUCE_SUM, bz_cast(g, lengths, BRAZE_INT64), 0, false, false);
    bz_value ending = add_rows(g, bz_dim_add(g, count, bz_dim_of(1)), ends, bz_full(g, BRAZE_INT64, ends->shape, 1));
    return bz_slice(g, bz_scan(g, BZ_REDUCE_SUM, ending, 0, false, false), 0, bz_dim_of(0), count, 1);
}

enum { PLAIN, MEAN, WEIGHTED };

static void sparse_lengths(bz_graph *g, bz_site *n) {
    int count = n->node->inputs.count;
    bz_value data = bz_in(n, 0), indices = bz_in(n, count - 2), lengths = bz_in(n, count - 1);
    if (!bz_expect_rank(g, indices, 1, "the indices"))
        return;
    bz_value rows = bz_widen(g, bz_take(g, data, unwrapped(g, indices, bz_size(data, 0)), 0));
    if (n->row->variant == WEIGHTED)
        rows = bz_mul(g, rows, bz_place_at(g, bz_in(n, 1), 0, rows->shape.rank));
    bz_value y = add_rows(g, bz_size(lengths, 0), bz_run_numbers(g, lengths, bz_size(indices, 0)), rows);
    if (n->row->variant == MEAN)
        y = bz_div(
            g, y,
            bz_place_at(g, bz_binary(g, BZ_MAX, bz_cast(g, lengths, y->type), bz_like(g, y, 1)), 0, y->shape.rank));
    bz_out(n, 0, y);
}

static void sparse_lengths_gradient(bz_graph *g, bz_site *n) {
    bz_value dy = bz_in(n, 0), lengths = bz_in(n, 1);
    if (n->row->variant == MEAN)
        dy = bz_div(g, dy, bz_place_at(g, bz_cast(g, lengths, dy->type), 0, dy->shape.rank));
    bz_out(n, 0, bz_take(g, dy, bz_run_numbers(g, lengths, bz_size(bz_in(n, 2), 0)), 0));
}

/* From the weights, the result's gradient and the lengths. With the data and the indices too, also for the weights. */
static void weighted_lengths_gradient(bz_graph *g, bz_site *n) {
    bz_value weights = bz_in(n, 0),
             rows = bz_take(g, bz_in(n, 1), bz_run_numbers(g, bz_in(n, 2), bz_size(weights, 0)), 0);
    bz_out(n, 0, bz_mul(g, rows, bz_place_at(g, weights, 0, rows->shape.rank)));
    if (bz_in(n, 4))
        bz_out(n, 1, bz_sum_along(g, bz_as_matrix(g, bz_mul(g, rows, bz_take(g, bz_in(n, 3), bz_in(n, 4), 0)), 1), 1));
}

static const bz_operator rows[] = {
    {"BatchGather", 1, {2, 2}, gather, .variant = 1},
    {"BatchGatherGradient", 1, {3, 3}, gather_gradient, .variant = 1},
    {"ChannelShuffle", 1, {1, 1}, channel_shuffle, .variant = FORWARD},
    {"ChannelShuffleGradient", 1, {1, 1}, channel_shuffle, .variant = BACKWARD},
    {"Concat", 1, {1, BZ_MANY}, concat},
    {"ExpandDims", 1, {1, 1}, expand_dims},
    {"Flatten", 1, {1, 1}, flatten},
    {"Gather", 1, {2, 2}, gather, .variant = 0},
    {"IsEmpty", 1, {1, 1}, emptiness},
    {"NCHW2NHWC", 1, {1, 1}, to_nhwc},
    {"NHWC2NCHW", 1, {1, 1}, to_nchw},
    {"Reshape", 1, {1, 2}, reshape},
    {"ResizeLike", 1, {2, 2}, resize_like},
    {"Shape", 1, {1, 1}, shape},
    {"Slice", 1, {1, 3}, slice, .variant = FORWARD},
    {"SliceGradient", 1, {2, 4}, slice, .variant = BACKWARD},
    {"SparseLengthsIndicesInGradientMeanGradient", 1, {3, 3}, sparse_lengths_gradient, .variant = MEAN},
    {"SparseLengthsIndicesInGradientSumGradient", 1, {3, 3}, sparse_lengths_gradient, .variant = PLAIN},
    {"SparseLengthsIndicesInGradientWeightedSumGradient", 1, {4, 4}, weighted_lengths_gradient},
    {"SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient", 1, {5, 5}, weighted_lengths_gradient},
    {"SparseLengthsMean", 1, {3, 3}, sparse_lengths, .variant = MEAN},
    {"SparseLengthsSum", 1, {3, 3}, sparse_lengths, .variant = PLAIN},
    {"SparseLengthsWeightedSum", 1, {4, 4}, sparse_lengths, .variant = WEIGHTED},
    {"SparseLengthsWeightedSumGradient", 1, {3, 3}, weighted_lengths_gradient},
    {"SparseToDense", 1, {2, 3}, sparse_to_dense},
    {"Split", 1, {1, 2}, split},
    {"Squeeze", 1, {1, 1}, squeeze},
    {"Transpose", 1, {1, 1}, transpose},
};

const bz_family bz_caffe2_shapes = {"caffe2", rows, BZ_COUNT(rows)};
