/* The operators whose weights are quantised in blocks, as onnxruntime's tools write them. */
#include "lower/ops/microsoft/blocks.h"
#include "lower/ops/common/delegate.h"

enum { ACCURACY_OF_BYTES = 4 };

bz_packed_rows bz_rows_of_codes(bz_graph *g, bz_quantised w, int64_t bits, int64_t block, int64_t depth) {
    bool is_packed = w.codes->type == BRAZE_UINT8;
    int format = !is_packed  ? BZ_FORMAT_ELEMENTS
                 : bits == 2 ? BZ_FORMAT_uint2
                 : bits == 4 ? BZ_FORMAT_uint4
                             : BZ_FORMAT_uint8;
    bz_value zeros = w.zero || !is_packed ? w.zero : bz_real(g, BRAZE_FLOAT32, 1 << (bits - 1));
    return (bz_packed_rows){format, w.codes, w.scale, zeros, depth, block, (int)bits};
}

static bz_value shifts_in_byte(bz_graph *g, int64_t bits) {
    return bz_cast(g, bz_times(g, bz_iota(g, bz_dim_of(8 / bits)), (double)bits), BRAZE_UINT8);
}

bz_value bz_unpacked_codes(bz_graph *g, bz_value bytes, int64_t bits, int64_t count) {
    bz_value codes = bz_binary(g, BZ_SHIFT_RIGHT, bz_unsqueeze(g, bytes, -1), shifts_in_byte(g, bits));
    codes = bz_and(g, codes, bz_integer(g, BRAZE_UINT8, (1 << bits) - 1));
    return bz_part(g, bz_merge_axes(g, codes, bytes->shape.rank - 1, bytes->shape.rank + 1), -1, 0, count);
}

static bz_value packed_codes(bz_graph *g, bz_value codes, int64_t bits) {
    codes = bz_binary(g, BZ_SHIFT_LEFT, bz_split_axis_by(g, codes, -1, 8 / bits), shifts_in_byte(g, bits));
    return bz_sum_along(g, codes, -1);
}

static int64_t bits_of(bz_site *n) {
    int64_t bits = bz_attribute_int(n, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        bz_reject(n, BRAZE_UNSUPPORTED, "bits is %" PRId64 ", but must be 2, 4 or 8", bits);
    return bz_rejected(n) ? 4 : bits;
}

static bz_value as_rows(bz_graph *g, bz_value x, int64_t count) {
    return bz_split_axis(g, bz_merge_axes(g, x, 0, x->shape.rank), 0, count);
}

/* The order of rows that makes the groups of `g_idx` blocks. NULL unless they are constant and all of a block's size,
 * as GPTQ makes them. */
static const int64_t *order_of_groups(bz_graph *g, bz_value groups, const bz_packed_rows *rows, bool *is_sorted) {
    bz_tensor t;
    int64_t depth = rows->depth, size = rows->block;
    if (!bz_is_constant(groups) || !bz_dtype_in(groups->type, BZ_INTEGERS) ||
        bz_shape_bound(g, &groups->shape) != depth || !bz_known_tensor(g, groups, &t))
        return NULL;
    int64_t count = bz_ceil_div(depth, size), *order = bz_graph_allocate(g, (size_t)(depth + count), sizeof *order);
    *is_sorted = true;
    for (int64_t row = 0; order && row < depth; row++) {
        int64_t group = bz_tensor_integer(&t, row), *filled = order + depth;
        if (group < 0 || group >= count || filled[group] == bz_min(size, depth - group * size))
            return NULL;
        int64_t place = group * size + filled[group]++;
        order[place] = row;
        *is_sorted &= place == row;
    }
    return order;
}

/* With any other groups, each weight gets its own scale and zero point. */
static void spread_over_groups(bz_graph *g, bz_packed_rows *rows, bz_value groups) {
    if (rows->zeros && rows->zeros->shape.rank) {
        int64_t count = bz_dim_number(g, bz_size(rows->scales, -1));
        bool is_packed = rows->zeros->type == BRAZE_UINT8;
        rows->zeros =
            bz_take(g, is_packed ? bz_unpacked_codes(g, rows->zeros, rows->zero_bits, count) : rows->zeros, groups, -1);
    }
    rows->scales = bz_take(g, rows->scales, groups, -1);
    rows->zero_bits = 0;
    rows->block = 1;
}

/* Returns `x` with its columns in the order that the weights then have. */
static bz_value follow_groups(bz_graph *g, bz_packed_rows *rows, bz_value groups, bz_value x) {
    bool is_sorted = false;
    int64_t bits = rows->zero_bits, depth = rows->depth;
    const int64_t *order = order_of_groups(g, groups, rows, &is_sorted);
    if (order && is_sorted)
        return x;
    if (!order || rows->format == BZ_FORMAT_ELEMENTS || depth * bits % 8 ||
        !bz_dim_equal(g, bz_size(x, -1), bz_dim_of(depth))) {
        spread_over_groups(g, rows, groups);
        return x;
    }
    bz_value places = bz_constant(g, BRAZE_INT64, BZ_SHAPE(depth), order);
    rows->codes = packed_codes(g, bz_take(g, bz_unpacked_codes(g, rows->codes, bits, depth), places, -1), bits);
    return bz_take(g, x, places, -1);
}

static void matmul_n_bits(bz_graph *g, bz_site *n) {
    int64_t count = bz_attribute_size(n, "N", 0, 1);
    if (bz_attribute_int(n, "weight_prepacked", 0))
        bz_reject(n, BRAZE_UNSUPPORTED, "its weights are prepacked for another runtime's kernels");
    bz_quantised b = {as_rows(g, bz_in(n, 1), count), as_rows(g, bz_in(n, 2), count),
                      bz_has_input(n, 3) ? as_rows(g, bz_in(n, 3), count) : NULL};
    bz_packed_rows rows =
        bz_rows_of_codes(g, b, bits_of(n), bz_attribute_size(n, "block_size", 128, 1), bz_attribute_size(n, "K", 0, 1));
    rows.allows_bytes = bz_attribute_int(n, "accuracy_level", 0) == ACCURACY_OF_BYTES;
    bz_value x = bz_has_input(n, 4) ? follow_groups(g, &rows, bz_in(n, 4), bz_in(n, 0)) : bz_in(n, 0);
    bz_value y = bz_numpy_matmul(g, x, bz_move_axis(g, bz_dequantise_rows(g, &rows, b.scale->type), 0, 1));
    bz_out(n, 0, bz_plus_input(g, n, y, 5));
}

/* Only the rows that are gathered are unpacked. Unlike in Gather, an index out of range gives zeros. */
static void gather_quantised(bz_graph *g, bz_site *n) {
    bz_value data = bz_in(n, 0), indices = bz_cast(g, bz_in(n, 1), BRAZE_INT64);
    int rank = data->shape.rank, axis = bz_axis(g, bz_attribute_int(n, "gather_axis", 0), rank);
    if (bz_axis(g, bz_attribute_int(n, "quantize_axis", 1), rank) != rank - 1 || axis == rank - 1)
        bz_reject(n, BRAZE_UNSUPPORTED, "blocks must lie along the last axis, and be gathered along another");
    int64_t bits = bits_of(n), count = bz_dim_number(g, bz_size(data, -1)) * (data->type == BRAZE_UINT8 ? 8 / bits : 1);
    bz_value size = bz_extent(g, bz_size(data, axis));
    bz_value exists = bz_and(g, bz_at_most(g, bz_times(g, size, -1), indices), bz_less(g, indices, size));
    indices = bz_where(g, exists, indices, 0);
    bz_quantised w = {bz_take(g, data, indices, axis), bz_take(g, bz_in(n, 2), indices, axis),
                      bz_has_input(n, 3) ? bz_take(g, bz_in(n, 3), indices, axis) : NULL};
    bz_packed_rows rows = bz_rows_of_codes(g, w, bits, bz_attribute_size(n, "block_size", 128, 1), count);
    bz_value y = bz_dequantise_rows(g, &rows, w.scale->type);
    bz_out(n, 0, bz_where(g, bz_place_at(g, exists, axis, y->shape.rank), y, 0));
}

static const bz_operator operators[] = {
    {"GatherBlockQuantized", 1, {3, 4}, gather_quantised},
    {"MatMulNBits", 1, {3, 6}, matmul_n_bits},
};

const bz_family bz_microsoft_blocks = {"com.microsoft", operators, BZ_COUNT(operators)};
