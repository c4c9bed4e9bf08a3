/* ONNX operators that read, write or find elements by their indices. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"
#include "lower/ops/cpu/cpu.h"

/* One index that is known and in range is a slice, which costs no copy. Otherwise NULL. */
static bz_value take_as_view(bz_graph *g, bz_site *n, bz_value data, bz_value indices, int axis) {
    if (indices->dependence == BZ_ON_DATA || indices->shape.rank > 1 || !bz_dim_is(bz_size(indices, 0), 1) ||
        !bz_dtype_in(indices->type, BZ_INTEGERS))
        return NULL;
    bz_dim_list index = bz_demand_dims(n, indices);
    if (!index.count)
        return NULL;
    bz_dim size = bz_size(data, axis), at = index.items[0];
    if (bz_dim_less(g, at, bz_dim_of(0)))
        at = bz_dim_add(g, at, size);
    if (bz_dim_less(g, at, bz_dim_of(0)) || !bz_dim_less(g, at, size))
        return NULL;
    bz_value part = bz_slice(g, data, axis, at, bz_dim_of(1), 1);
    return indices->shape.rank ? part : bz_squeeze(g, part, axis);
}

static void gather(bz_graph *g, bz_site *n) {
    bz_value data = bz_in(n, 0), indices = bz_in(n, 1);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 0), data->shape.rank);
    bz_value view = take_as_view(g, n, data, indices, axis);
    bz_out(n, 0, view ? view : bz_take(g, data, indices, axis));
}

static int elements_axis(bz_graph *g, bz_site *n) {
    int rank = bz_in(n, 0)->shape.rank;
    if (bz_in(n, 1)->shape.rank != rank)
        bz_reject(n, BRAZE_BAD_MODEL, "the indices have rank %d, but the data has rank %d", bz_in(n, 1)->shape.rank,
                  rank);
    return bz_axis(g, bz_attribute_int(n, "axis", 0), rank);
}

static void gather_elements(bz_graph *g, bz_site *n) {
    bz_value data = bz_in(n, 0), indices = bz_in(n, 1);
    int axis = elements_axis(g, n);
    for (int i = 0; i < data->shape.rank; i++)
        if (i != axis)
            data = bz_slice(g, data, i, bz_dim_of(0), bz_size(indices, i), 1);
    bz_out(n, 0, bz_gather(g, data, indices, axis));
}

/* The last axis of the indices holds tuples, which address `*length` axes of the data from `first` on.
 * Returns each tuple's row-major position among those axes. Every part of a tuple is checked on its own. */
static bz_value tuple_positions(bz_graph *g, bz_site *n, int64_t first, int *length) {
    bz_value data = bz_in(n, 0), tuples = bz_cast(g, bz_in(n, 1), BRAZE_INT64);
    int64_t count = bz_dim_number(g, bz_size(tuples, -1));
    *length = 0;
    if (first < 0 || first >= tuples->shape.rank || count > data->shape.rank - first)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "indices of shape %s do not fit data of shape %s from axis %" PRId64,
                             bz_shape_label(g, &tuples->shape).text, bz_shape_label(g, &data->shape).text, first);
    *length = (int)count;
    bz_shape shape = {0};
    bz_shape_extend(g, &shape, &tuples->shape, 0, tuples->shape.rank - 1);
    bz_value position = bz_full(g, BRAZE_INT64, shape, 0);
    for (int i = 0; i < *length; i++) {
        bz_value size = bz_extent(g, bz_size(data, (int)first + i));
        bz_value part = bz_reshape(g, bz_slice(g, tuples, -1, bz_dim_of(i), bz_dim_of(1), 1), shape);
        part = bz_binary(g, BZ_INDEX, part, size);
        position = i ? bz_add(g, bz_mul(g, position, size), part) : part;
    }
    return position;
}

static void gather_nd(bz_graph *g, bz_site *n) {
    int length;
    bz_value data = bz_in(n, 0), positions = tuple_positions(g, n, bz_attribute_int(n, "batch_dims", 0), &length);
    if (bz_graph_failed(g))
        return;
    int batch = (int)bz_attribute_int(n, "batch_dims", 0);
    bz_shape shape = positions->shape;
    bz_shape_extend(g, &shape, &data->shape, batch + length, data->shape.rank);
    data = bz_merge_axes(g, data, batch, batch + length);
    if (batch == 0) {
        bz_out(n, 0, bz_take(g, data, positions, 0));
        return;
    }
    positions = bz_place_at(g, bz_merge_axes(g, positions, batch, positions->shape.rank), 0, data->shape.rank);
    bz_out(n, 0, bz_reshape(g, bz_gather(g, data, positions, batch), shape));
}

/* The mean of each element and its updates. That of integers rounds down. */
static bz_value scatter_mean(bz_graph *g, bz_value data, bz_value indices, bz_value updates, int axis) {
    bool real = bz_is_float(data->type);
    braze_dtype wide = real ? BRAZE_FLOAT64 : data->type == BRAZE_UINT64 ? BRAZE_UINT64 : BRAZE_INT64;
    bz_value sum = bz_scatter(g, BZ_REDUCE_SUM, bz_cast(g, data, wide), indices, bz_cast(g, updates, wide), axis);
    bz_value count = bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, wide, data->shape, 1), indices,
                                bz_full(g, wide, updates->shape, 1), axis);
    if (!real)
        sum = bz_sub(g, sum, bz_binary(g, BZ_MOD, sum, count));
    return bz_cast(g, bz_div(g, sum, count), data->type);
}

static bz_value scatter(bz_graph *g, bz_site *n, bz_value data, bz_value indices, bz_value updates, int axis) {
    static const char *const words[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    static const bz_reduction kinds[] = {BZ_REDUCE_LAST, BZ_REDUCE_SUM, BZ_REDUCE_PRODUCT,
                                         BZ_REDUCE_MAX,  BZ_REDUCE_MIN, BZ_REDUCE_MEAN};
    bz_reduction kind = kinds[bz_attribute_word(n, "reduction", words)];
    return kind == BZ_REDUCE_MEAN ? scatter_mean(g, data, indices, updates, axis)
                                  : bz_scatter(g, kind, data, indices, updates, axis);
}

static void scatter_elements(bz_graph *g, bz_site *n) {
    bz_out(n, 0, scatter(g, n, bz_in(n, 0), bz_in(n, 1), bz_in(n, 2), elements_axis(g, n)));
}

static void scatter_nd(bz_graph *g, bz_site *n) {
    int length;
    bz_value positions = tuple_positions(g, n, 0, &length), data = bz_merge_axes(g, bz_in(n, 0), 0, length);
    positions = bz_merge_axes(g, positions, 0, positions->shape.rank);
    bz_shape shape = data->shape;
    shape.dims[0] = bz_size(positions, 0);
    bz_value updates = bz_reshape(g, bz_in(n, 2), shape);
    data = scatter(g, n, data, bz_place_at(g, positions, 0, shape.rank), updates, 0);
    bz_out(n, 0, bz_reshape(g, data, bz_in(n, 0)->shape));
}

/* The row-major positions of the elements that are not zero. Only their count leaves the device: each position is
 * scattered to its rank among them, and those of the zeros to one spare place at the end. */
static bz_value nonzero_positions(bz_graph *g, bz_site *n, bz_value x) {
    bz_value chosen = bz_cast(g, bz_merge_axes(g, x, 0, x->shape.rank), BRAZE_BOOL);
    bz_value ones = bz_cast(g, chosen, BRAZE_INT64);
    bz_dim_list total = bz_demand_dims(n, bz_reduce(g, BZ_REDUCE_SUM, ones, 1));
    bz_dim count = total.count ? total.items[0] : bz_dim_of(0);
    bz_value places = bz_select(g, chosen, bz_scan(g, BZ_REDUCE_SUM, ones, 0, true, false), bz_extent(g, count));
    bz_value room = bz_full(g, BRAZE_INT64, BZ_DIMS(bz_dim_add(g, count, bz_dim_of(1))), 0);
    room = bz_scatter(g, BZ_REDUCE_LAST, room, places, bz_iota(g, bz_size(chosen, 0)), 0);
    return bz_slice(g, room, 0, bz_dim_of(0), count, 1);
}

static void nonzero(bz_graph *g, bz_site *n) {
    if (bz_compacts(bz_in(n, 0)->type) && bz_defer_on_cpu(n))
        return;
    bz_value x = bz_in(n, 0), rest = bz_with_rank(g, nonzero_positions(g, n, x), 2), coordinates[BZ_MAX_RANK];
    int rank = x->shape.rank;
    if (rank == 0) {
        bz_out(n, 0, bz_slice(g, rest, 0, bz_dim_of(0), bz_dim_of(0), 1));
        return;
    }
    for (int i = rank - 1; i > 0; i--) {
        bz_value size = bz_extent(g, bz_dim_max(g, bz_size(x, i), bz_dim_of(1)));
        coordinates[i] = bz_binary(g, BZ_REM, rest, size);
        rest = bz_div(g, rest, size);
    }
    coordinates[0] = rest;
    bz_out(n, 0, bz_concat(g, rank, coordinates, 0));
}

static void compress(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), condition = bz_in(n, 1);
    if (condition->dependence == BZ_ON_DATA && bz_compacts(x->type) && bz_compacts(condition->type) &&
        bz_defer_on_cpu(n))
        return;
    if (!bz_attribute_find(n, "axis", BZ_ATTRIBUTE_INTS))
        x = bz_merge_axes(g, x, 0, x->shape.rank);
    int axis = bz_axis(g, bz_attribute_int(n, "axis", 0), x->shape.rank);
    bz_out(n, 0, bz_take(g, x, nonzero_positions(g, n, condition), axis));
}

static const bz_operator rows[] = {
    {"Compress", 9, {2, 2}, compress, bz_host_compress},
    {"Gather", 1, {2, 2}, gather, bz_host_on_strings},
    {"GatherElements", 11, {2, 2}, gather_elements, bz_host_on_strings},
    {"GatherND", 11, {2, 2}, gather_nd, bz_host_on_strings},
    {"NonZero", 9, {1, 1}, nonzero, bz_host_nonzero},
    {"Scatter", 9, {3, 3}, scatter_elements, bz_host_on_strings},
    {"ScatterElements", 11, {3, 3}, scatter_elements, bz_host_on_strings},
    {"ScatterND", 11, {3, 3}, scatter_nd, bz_host_on_strings},
};

const bz_family bz_onnx_indexing = {"", rows, BZ_COUNT(rows)};
