/* The com.microsoft operators that tell attention where its tokens are. */
#include "lower/ops/common/attention.h"

#include <math.h>

/* `ids` is [B, S], or one number: the position of the first token. */
static bz_value token_positions(bz_graph *g, bz_value ids, bz_dim length) {
    return ids->shape.rank < 2 ? bz_add(g, bz_only_element(g, ids, "position_ids"), bz_iota(g, length)) : ids;
}

/* Which of time, height and width each pair is turned by. They come one after another, or take turns. */
static bz_value streams_of_pairs(bz_graph *g, bz_site *n, int64_t pairs) {
    bz_int_list sections = bz_ints_from(n, "mrope_section", BZ_MANY);
    bz_value pair = bz_iota(g, bz_dim_of(pairs));
    if (sections.count != 3 ||
        (double)sections.items[0] + (double)sections.items[1] + (double)sections.items[2] != (double)pairs)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "\"mrope_section\" must be three numbers whose sum is %" PRId64,
                             pairs);
    bz_value sizes = bz_constant(g, BRAZE_INT64, BZ_SHAPE(3), sections.items);
    if (bz_attribute_int(n, "mrope_layout", 0)) {
        bz_value turn = bz_binary(g, BZ_REM, pair, bz_like(g, pair, 3));
        return bz_where(g, bz_less(g, pair, bz_times(g, bz_take(g, sizes, turn, 0), 3)), turn, 0);
    }
    bz_value ends = bz_unsqueeze(g, bz_scan(g, BZ_REDUCE_SUM, sizes, 0, false, false), 1);
    return bz_sum_along(g, bz_cast(g, bz_at_most(g, ends, pair), BRAZE_INT64), 0);
}

/* Input `index` at the positions of the tokens in `x`, [B, S, pairs]. */
static bz_value table_rows(bz_graph *g, bz_site *n, int index, bz_value x, int64_t pairs) {
    if (!n->row->variant)
        return bz_part(g, bz_take(g, bz_in(n, index), token_positions(g, bz_in(n, 1), bz_size(x, 1)), 0), -1, 0, pairs);
    bz_expect_rank(g, bz_in(n, 1), 3, "position_ids");
    bz_value rows = bz_part(g, bz_take(g, bz_in(n, index), bz_in(n, 1), 0), -1, 0, pairs);
    rows = bz_squeeze(g, bz_gather(g, rows, bz_with_rank(g, streams_of_pairs(g, n, pairs), 4), 0), 0);
    return bz_times(g, rows, bz_attribute_float(n, "scale", 1));
}

/* RotaryEmbedding, and MRotaryEmbedding, whose tokens each have three positions. */
static void rotary_embedding(bz_graph *g, bz_site *n) {
    int64_t pairs = bz_dim_number(g, bz_size(bz_in(n, 2), -1)), heads = bz_attribute_int(n, "num_heads", 0);
    heads = heads || pairs == 0 ? heads : bz_dim_number(g, bz_size(bz_in(n, 0), -1)) / (2 * pairs);
    int64_t turned = bz_attribute_size(n, "rotary_embedding_dim", 0, 0);
    bz_value x = bz_heads_of(g, bz_in(n, 0), heads), tables[2];
    for (int i = 0; i < 2; i++)
        tables[i] = table_rows(g, n, 2 + i, x, turned ? turned / 2 : pairs);
    x = bz_rotate(g, x, tables[0], tables[1], bz_attribute_int(n, "interleaved", 0));
    bz_out(n, 0, bz_heads_as(g, x, bz_in(n, 0)));
}

/* T5's buckets of distances: half of them exact, and the rest ever wider. The table is stored column by column. */
static void relative_position_bias(bz_graph *g, bz_site *n) {
    bz_value table = bz_in(n, 0);
    bz_dim_list queries = bz_demand_dims(n, bz_only_element(g, bz_in(n, 1), "query_length"));
    bz_dim_list keys = bz_demand_dims(n, bz_only_element(g, bz_in(n, 2), "key_length"));
    if (!bz_expect_rank(g, table, 2, "bias_table"))
        return;
    bool both_ways = bz_attribute_int(n, "is_bidirectional", 0);
    int64_t buckets = bz_dim_number(g, bz_size(table, 0)) / (both_ways ? 2 : 1), exact = buckets / 2;
    if (exact == 0) {
        bz_reject(n, BRAZE_BAD_MODEL, "bias_table has fewer than two buckets for each direction");
        return;
    }
    double widest = log((double)bz_attribute_size(n, "max_distance", 0, exact + 1) / (double)exact);
    bz_value back = bz_sub(g, bz_iota_along(g, 2, 0, queries.items[0]), bz_iota(g, keys.items[0]));
    back = bz_cast(g, back, BRAZE_FLOAT32);
    bz_value distance = bz_unary(g, both_ways ? BZ_ABS : BZ_RELU, back), least = bz_like(g, back, (double)exact);
    /* A distance at a bucket's very edge must not fall short of it by rounding. */
    bz_value far = bz_times(g, bz_unary(g, BZ_LOG, bz_div(g, distance, least)), (double)(buckets - exact) / widest);
    far = bz_binary(g, BZ_MIN, bz_plus(g, far, (double)exact + 1e-5), bz_like(g, far, (double)buckets - 1));
    bz_value bucket = bz_select(g, bz_less(g, distance, least), distance, far);
    if (both_ways)
        bucket = bz_select(g, bz_less(g, back, bz_like(g, back, 0)), bz_plus(g, bucket, (double)buckets), bucket);
    table = bz_reshape(g, table, BZ_DIMS(bz_dim_of(1), bz_size(table, 1), bz_size(table, 0)));
    bz_out(n, 0, bz_take(g, table, bz_cast(g, bucket, BRAZE_INT64), 2));
}

static const bz_operator rows[] = {
    {"MRotaryEmbedding", 1, {4, 4}, rotary_embedding, .variant = true},
    {"RelativePositionBias", 1, {3, 3}, relative_position_bias},
    {"RotaryEmbedding", 1, {4, 4}, rotary_embedding},
};

const bz_family bz_microsoft_positions = {"com.microsoft", rows, BZ_COUNT(rows)};
