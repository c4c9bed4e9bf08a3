/* ONNX operators that rearrange or repeat the elements of one tensor. */
#include "lower/idioms.h"
#include "lower/items.h"
#include "lower/ops/common/strings.h"

static void identity(bz_graph *g, bz_site *n) {
    (void)g;
    bz_item_out(n, 0, bz_item_in(n, 0));
}

static void reshape(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_dim_list wanted = bz_dims_from(g, n, "shape", 1);
    bool zero_copies = !bz_attribute_int(n, "allowzero", 0);
    bz_shape shape = {0};
    int inferred = BZ_ABSENT;
    for (int i = 0; i < wanted.count && !bz_graph_failed(g); i++) {
        bz_dim dim = wanted.items[i];
        if (bz_dim_less(g, dim, bz_dim_of(0))) {
            if (inferred != BZ_ABSENT || !bz_dim_equal(g, dim, bz_dim_of(-1)))
                bz_reject(n, BRAZE_BAD_MODEL, "dimension %d is %" PRId64 ", but only a single -1 may be negative", i,
                          bz_dim_example(g, dim));
            inferred = i;
        } else if (zero_copies && !bz_dim_same(dim, bz_size(x, i)) && bz_dim_equal(g, dim, bz_dim_of(0))) {
            bz_need_rank(g, x, i + 1);
            dim = bz_size(x, i);
        }
        bz_shape_append(g, &shape, dim);
    }
    if (inferred != BZ_ABSENT && !bz_graph_failed(g))
        shape.dims[inferred] = bz_missing_dim(g, &x->shape, &shape, inferred);
    bz_out(n, 0, bz_reshape(g, x, shape));
}

static void flatten(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    int rank = x->shape.rank;
    int64_t listed = bz_attribute_int(n, "axis", 1);
    int axis = listed == rank ? rank : bz_axis(g, listed, rank);
    bz_out(
        n, 0,
        bz_reshape(g, x, BZ_DIMS(bz_shape_product(g, &x->shape, 0, axis), bz_shape_product(g, &x->shape, axis, rank))));
}

static void squeeze(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list listed = bz_ints_from(n, "axes", 1);
    unsigned axes = bz_axis_set(g, listed, x->shape.rank);
    for (int i = 0; !listed.count && !bz_has_input(n, 1) && i < x->shape.rank; i++)
        axes |= (unsigned)bz_dim_equal(g, bz_size(x, i), bz_dim_of(1)) << i;
    bz_out(n, 0, bz_drop_axes(g, x, axes));
}

static void unsqueeze(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list listed = bz_ints_from(n, "axes", 1);
    if (listed.count > BZ_MAX_RANK - x->shape.rank) {
        bz_reject(n, BRAZE_UNSUPPORTED, "the result would have more than %d dimensions", BZ_MAX_RANK);
        return;
    }
    bz_shape shape = {x->shape.rank + listed.count};
    unsigned axes = bz_axis_set(g, listed, shape.rank);
    for (int i = 0, next = 0; i < shape.rank; i++)
        shape.dims[i] = axes >> i & 1 ? bz_dim_of(1) : bz_size(x, next++);
    bz_out(n, 0, bz_reshape(g, x, shape));
}

static void transpose(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_int_list listed = bz_ints_from(n, "perm", 1);
    int rank = x->shape.rank, order[BZ_MAX_RANK] = {0};
    if (!bz_list_axes(g, listed, rank, rank, order))
        return;
    for (int i = 0; !listed.count && i < rank; i++)
        order[i] = rank - 1 - i;
    bz_out(n, 0, bz_transpose(g, x, order));
}

static void expand(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_shape wanted = bz_shape_from(g, bz_demand_dims(n, bz_in(n, 1)));
    bz_out(n, 0, bz_broadcast(g, x, bz_broadcast_shapes(g, &x->shape, &wanted)));
}

static bz_value repeat(bz_graph *g, bz_value x, int axis, bz_dim times) {
    if (bz_dim_is(times, 1))
        return x;
    bz_value stacked = bz_unsqueeze(g, x, axis);
    bz_shape shape = stacked->shape;
    shape.dims[axis] = times;
    return bz_merge_axes(g, bz_broadcast(g, stacked, shape), axis, axis + 2);
}

static void tile(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0);
    bz_shape times = bz_shape_from(g, bz_demand_dims(n, bz_cast(g, bz_in(n, 1), BRAZE_INT64)));
    /* Opset 1 repeats the one axis that a third input names. */
    bz_int_list listed = bz_demand_ints(n, bz_has_input(n, 2) ? bz_cast(g, bz_in(n, 2), BRAZE_INT64) : NULL);
    int axes[BZ_MAX_RANK] = {0};
    if (!listed.count && times.rank != x->shape.rank)
        bz_reject(n, BRAZE_BAD_MODEL, "there are %d repeats, but the input has rank %d", times.rank, x->shape.rank);
    if (!bz_list_axes(g, listed, times.rank, x->shape.rank, axes))
        return;
    for (int i = 0; i < times.rank; i++)
        x = repeat(g, x, axes[i], times.dims[i]);
    bz_out(n, 0, x);
}

/* Reads what DepthToSpace and SpaceToDepth share. False after a failure. */
static bool read_blocks(bz_site *n, bz_dim *block, bool *channel_first) {
    int64_t size = bz_attribute_int(n, "blocksize", 0);
    int rank = bz_in(n, 0)->shape.rank;
    if (size < 1 || rank != 4)
        bz_reject(n, BRAZE_BAD_MODEL,
                  "blocksize is %" PRId64 " and the input's rank %d, but they must be positive and 4", size, rank);
    *block = bz_dim_of(size);
    *channel_first = bz_attribute_word(n, "mode", (const char *const[]){"DCR", "CRD", NULL});
    return !bz_rejected(n);
}

static void depth_to_space(bz_graph *g, bz_site *n) {
    bz_dim b;
    bool channel_first;
    if (!read_blocks(n, &b, &channel_first))
        return;
    bz_value x = bz_in(n, 0);
    bz_dim batch = bz_size(x, 0), c = bz_dim_div(g, bz_size(x, 1), bz_dim_mul(g, b, b));
    bz_dim h = bz_size(x, 2), w = bz_size(x, 3);
    if (channel_first)
        x = bz_transpose(g, bz_reshape(g, x, BZ_DIMS(batch, c, b, b, h, w)), (int[]){0, 1, 4, 2, 5, 3});
    else
        x = bz_transpose(g, bz_reshape(g, x, BZ_DIMS(batch, b, b, c, h, w)), (int[]){0, 3, 4, 1, 5, 2});
    bz_out(n, 0, bz_reshape(g, x, BZ_DIMS(batch, c, bz_dim_mul(g, h, b), bz_dim_mul(g, w, b))));
}

static void space_to_depth(bz_graph *g, bz_site *n) {
    bz_dim b;
    bool channel_first;
    if (!read_blocks(n, &b, &channel_first))
        return;
    bz_value x = bz_in(n, 0);
    bz_dim batch = bz_size(x, 0), c = bz_size(x, 1);
    bz_dim h = bz_dim_div(g, bz_size(x, 2), b), w = bz_dim_div(g, bz_size(x, 3), b);
    x = bz_reshape(g, x, BZ_DIMS(batch, c, h, b, w, b));
    x = bz_transpose(g, x, channel_first ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
    bz_out(n, 0, bz_merge_axes(g, x, 1, 4));
}

static const bz_operator rows[] = {
    {"DepthToSpace", 1, {1, 1}, depth_to_space, bz_host_on_strings},
    {"Expand", 8, {2, 2}, expand, bz_host_on_strings},
    {"Flatten", 1, {1, 1}, flatten, bz_host_on_strings},
    {"Identity", 1, {1, 1}, identity, bz_host_identity, .passes_along = true, .sees_sequences = true},
    {"Reshape", 1, {1, 2}, reshape, bz_host_on_strings},
    {"SpaceToDepth", 1, {1, 1}, space_to_depth, bz_host_on_strings},
    {"Squeeze", 1, {1, 2}, squeeze, bz_host_on_strings},
    {"Tile", 1, {2, 3}, tile, bz_host_on_strings},
    {"Transpose", 1, {1, 1}, transpose, bz_host_on_strings},
    {"Unsqueeze", 1, {1, 2}, unsqueeze, bz_host_on_strings},
};

const bz_family bz_onnx_shapes = {"", rows, BZ_COUNT(rows)};
