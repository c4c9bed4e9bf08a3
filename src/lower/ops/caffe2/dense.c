/* Caffe2's products, normalisations and LSTM cell, with their gradients. */
#include "lower/ops/caffe2/caffe2.h"
#include "lower/ops/common/moments.h"

#include <math.h>

static bz_value transposed(bz_graph *g, bz_value x) { return bz_move_axis(g, x, -1, -2); }
static bz_value matrix_at(bz_graph *g, bz_site *n, bz_value x, const char *axis) {
    return bz_as_matrix(g, x, bz_axis_argument(g, n, axis, 1, x));
}

bz_value bz_caffe2_fully_connected(bz_graph *g, bz_site *n, bz_value x, bz_value w, bz_value bias) {
    bz_value y = bz_matmul(g, matrix_at(g, n, x, "axis"), transposed(g, matrix_at(g, n, w, "axis_w")));
    bz_shape shape = {0};
    bz_shape_extend(g, &shape, &x->shape, 0, bz_axis_argument(g, n, "axis", 1, x));
    bz_shape_append(g, &shape, bz_size(y, 1));
    return bz_reshape(g, bz_add(g, y, bz_per_channel(g, bias, y, "the bias")), shape);
}

static void fully_connected(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_caffe2_fully_connected(g, n, bz_in(n, 0), bz_in(n, 1), bz_in(n, 2)));
}

static void fully_connected_gradient(bz_graph *g, bz_site *n) {
    bz_value x = matrix_at(g, n, bz_in(n, 0), "axis"), w = matrix_at(g, n, bz_in(n, 1), "axis_w");
    bz_value dy = bz_reshape(g, bz_in(n, 2), BZ_DIMS(bz_size(x, 0), bz_size(w, 0)));
    bz_out(n, 0, bz_reshape(g, bz_matmul(g, transposed(g, dy), x), bz_in(n, 1)->shape));
    bz_out(n, 1, bz_channel_sums(g, dy));
    bz_out(n, 2, bz_reshape(g, bz_matmul(g, dy, w), bz_in(n, 0)->shape));
}

static bz_value turned(bz_graph *g, bz_site *n, bz_value x, const char *flag) {
    return bz_attribute_int(n, flag, 0) && x->shape.rank > 1 ? transposed(g, x) : x;
}

/* A third input, which gradients have, gives the result its shape. */
static void matmul(bz_graph *g, bz_site *n) {
    bz_value a = matrix_at(g, n, bz_in(n, 0), "axis_a"), b = matrix_at(g, n, bz_in(n, 1), "axis_b");
    bz_value y = bz_matmul(g, turned(g, n, a, "trans_a"), turned(g, n, b, "trans_b"));
    bz_out(n, 0, bz_in(n, 2) ? bz_reshape(g, y, bz_in(n, 2)->shape) : y);
}

static void batch_matmul(bz_graph *g, bz_site *n) {
    bz_value y = bz_numpy_matmul(g, turned(g, n, bz_in(n, 0), "trans_a"), turned(g, n, bz_in(n, 1), "trans_b"));
    bz_out(n, 0, y->shape.rank ? y : bz_with_rank(g, y, 1));
}

bz_value bz_caffe2_softmax(bz_graph *g, bz_site *n, bz_value x) {
    return bz_reshape(g, bz_softmax(g, matrix_at(g, n, x, "axis"), 1, false), x->shape);
}

static void softmax(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_caffe2_softmax(g, n, bz_in(n, 0))); }

static void softmax_gradient(bz_graph *g, bz_site *n) {
    bz_value y = bz_in(n, 0), dy = bz_in(n, 1);
    unsigned axes = bz_axes_from(bz_axis_argument(g, n, "axis", 1, y), y->shape.rank);
    bz_out(n, 0, bz_mul(g, y, bz_sub(g, dy, bz_reduce(g, BZ_REDUCE_SUM, bz_mul(g, y, dy), axes))));
}

static bz_value per_channel(bz_graph *g, bz_site *n, int index, bz_value x) {
    return bz_per_channel(g, bz_in(n, index), x, "a scale, bias or statistic");
}

static bz_value count_per_channel(bz_graph *g, bz_value x) {
    return bz_dim_as(g, bz_shape_product(g, &x->shape, 0, x->shape.rank - 1), x->type);
}

static bz_value blended(bz_graph *g, bz_value running, bz_value batch, double momentum) {
    return bz_add(g, bz_times(g, running, momentum), bz_times(g, batch, 1 - momentum));
}

static void batch_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_from_order(g, n, bz_in(n, 0)));
    bz_value mean = per_channel(g, n, 3, x), variance = per_channel(g, n, 4, x);
    bool trains = bz_attribute_need(n, "is_test", BZ_ATTRIBUTE_INTS) && !bz_attribute_int(n, "is_test", 0);
    int64_t batches = bz_attribute_size(n, "num_batches", 1, 1);
    if (n->node->outputs.count != (trains ? 5 : 1) || (trains && batches > 1 && !bz_in(n, 6)))
        bz_reject(n, BRAZE_BAD_MODEL, "it needs 1 output to test, 5 to train, and 7 inputs for several batches");
    if (trains && bz_is_empty(g, x)) { /* which has no statistics to learn from */
        for (int i = 0; i < 5; i++)
            bz_out(n, i, i < 3 ? bz_in(n, i ? 2 + i : 0) : bz_full(g, mean->type, mean->shape, 0));
        return;
    }
    if (trains && !bz_rejected(n)) {
        bz_value count = bz_times(g, count_per_channel(g, x), (double)batches);
        double momentum = bz_attribute_float(n, "momentum", 0.9F);
        if (batches > 1) { /* from the net's own sums, whose rounding must not make the variance negative */
            mean = bz_div(g, per_channel(g, n, 5, x), count);
            variance = bz_unary(g, BZ_RELU, bz_sub(g, bz_div(g, per_channel(g, n, 6, x), count), bz_square(g, mean)));
        } else {
            bz_moments batch = bz_moments_of(g, x, bz_axes_from(0, x->shape.rank - 1));
            mean = bz_reshape(g, batch.mean, mean->shape);
            variance = bz_reshape(g, batch.variance, variance->shape);
        }
        bz_value unbiased = bz_mul(g, variance, bz_div(g, count, bz_plus(g, count, -1)));
        bz_out(n, 1, blended(g, bz_in(n, 3), mean, momentum));
        bz_out(n, 2, blended(g, bz_in(n, 4), unbiased, momentum));
        bz_out(n, 3, mean);
    }
    bz_value deviation = bz_unary(g, BZ_SQRT, bz_plus(g, variance, bz_attribute_float(n, "epsilon", 1e-5F)));
    bz_value factor = bz_div(g, per_channel(g, n, 1, x), deviation);
    bz_value bias = per_channel(g, n, 2, x);
    bz_value y = trains ? bz_add(g, bz_mul(g, bz_sub(g, x, mean), factor), bias)
                        : bz_add(g, bz_mul(g, x, factor), bz_sub(g, bias, bz_mul(g, mean, factor))); /* which folds */
    bz_out(n, 0, bz_to_order(g, n, bz_cast(g, y, bz_in(n, 0)->type)));
    bz_out(n, 4, bz_div(g, bz_like(g, x, 1), deviation));
}

/* From the mean at input `index`, and the inverse deviation after it. */
static bz_value standardised(bz_graph *g, bz_site *n, bz_value x, int index) {
    return bz_mul(g, bz_sub(g, x, per_channel(g, n, index, x)), per_channel(g, n, index + 1, x));
}

static void batch_norm_gradient(bz_graph *g, bz_site *n) {
    bz_value x = bz_from_order(g, n, bz_in(n, 0)), dy = bz_from_order(g, n, bz_in(n, 2)), z = standardised(g, n, x, 3);
    bz_value dscale = bz_channel_sums(g, bz_mul(g, dy, z)), dbias = bz_channel_sums(g, dy);
    if (bz_in(n, 6)) {
        double share = 1 / (double)bz_attribute_size(n, "num_batches", 1, 1);
        dscale = bz_times(g, per_channel(g, n, 5, x), share);
        dbias = bz_times(g, per_channel(g, n, 6, x), share);
    }
    bz_value dz = bz_sub(g, dy, bz_div(g, bz_add(g, dbias, bz_mul(g, z, dscale)), count_per_channel(g, x)));
    bz_out(n, 0, bz_to_order(g, n, bz_mul(g, dz, bz_mul(g, per_channel(g, n, 1, x), per_channel(g, n, 4, x)))));
    bz_out(n, 1, dscale);
    bz_out(n, 2, dbias);
}

static void channel_stats(bz_graph *g, bz_site *n) {
    bz_value x = bz_from_order(g, n, bz_in(n, 0));
    bz_out(n, 0, bz_channel_sums(g, x));
    bz_out(n, 1, bz_channel_sums(g, bz_square(g, x)));
}

static void channel_backprop_stats(bz_graph *g, bz_site *n) {
    bz_value x = bz_channels_last(g, bz_in(n, 0)), dy = bz_channels_last(g, bz_in(n, 3));
    bz_out(n, 0, bz_channel_sums(g, bz_mul(g, dy, standardised(g, n, x, 1))));
    bz_out(n, 1, bz_channel_sums(g, dy));
}

/* alpha times the mean of x over the neighbouring channels. */
static bz_value neighbourhood(bz_graph *g, bz_site *n, bz_value x) {
    enum { LARGEST_SIZE = 4095 };
    int64_t size = bz_attribute_int(n, "size", 0);
    if (size < 1 || size > LARGEST_SIZE || size % 2 == 0)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "size is %" PRId64 ", but must be odd, and in [1, %d]", size,
                             LARGEST_SIZE);
    int axis = bz_is_nhwc(n) ? -1 : 1;
    bz_value padded = bz_pad_axis(g, x, axis, bz_dim_of(size / 2), bz_dim_of(size / 2), 0), sum = bz_like(g, x, 0);
    for (int64_t i = 0; i < size; i++)
        sum = bz_add(g, sum, bz_slice(g, padded, axis, bz_dim_of(i), bz_size(x, axis), 1));
    return bz_times(g, sum, bz_attribute_float(n, "alpha", 0) / (double)size);
}

/* With three inputs, its gradient. */
static void local_response_norm(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), dy = bz_in(n, 2);
    double beta = bz_attribute_float(n, "beta", 0);
    bz_value base = bz_plus(g, neighbourhood(g, n, bz_square(g, x)), bz_attribute_float(n, "bias", 1));
    bz_value y = bz_mul(g, dy ? dy : x, bz_binary(g, BZ_POW, base, bz_like(g, x, -beta)));
    if (dy)
        y = bz_sub(
            g, y,
            bz_mul(g, bz_times(g, x, 2 * beta), neighbourhood(g, n, bz_div(g, bz_mul(g, dy, bz_in(n, 1)), base))));
    bz_out(n, 0, y);
    bz_out(n, 1, base);
}

typedef struct cell {
    bz_value input, forget, output, candidate; /* the gates */
    bz_value active;                           /* for each row, whether its sequence goes on */
    int next_input;
} cell;

static cell cell_of(bz_graph *g, bz_site *n, int inputs_after) {
    bool has_lengths = bz_attribute_int(n, "sequence_lengths", 1) != 0;
    bz_value gates = bz_split_axis(g, bz_in(n, 2), 2, 4), active = bz_integer(g, BRAZE_BOOL, 1);
    int wanted = 4 + has_lengths + inputs_after;
    if (n->node->inputs.count != wanted)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d inputs, but needs %d", n->node->inputs.count, wanted);
    else if (has_lengths)
        active = bz_place_at(g, bz_less(g, bz_only_element(g, bz_in(n, 4), "the step"), bz_flat(g, bz_in(n, 3))), 1, 3);
    bz_value forget = bz_plus(g, bz_pick(g, gates, 2, 1), bz_attribute_float(n, "forget_bias", 0));
    return (cell){bz_unary(g, BZ_SIGMOID, bz_pick(g, gates, 2, 0)),
                  bz_unary(g, BZ_SIGMOID, forget),
                  bz_unary(g, BZ_SIGMOID, bz_pick(g, gates, 2, 2)),
                  bz_unary(g, BZ_TANH, bz_pick(g, gates, 2, 3)),
                  active,
                  4 + has_lengths};
}

/* A finished row keeps `old`, or drops it. */
static bz_value carried(bz_graph *g, bz_site *n, const cell *c, bz_value fresh, bz_value old) {
    return bz_select(g, c->active, fresh, bz_attribute_int(n, "drop_states", 0) ? bz_like(g, old, 0) : old);
}

static void lstm_unit(bz_graph *g, bz_site *n) {
    cell c = cell_of(g, n, 0);
    bz_value state = bz_add(g, bz_mul(g, c.forget, bz_in(n, 1)), bz_mul(g, c.input, c.candidate));
    bz_out(n, 0, carried(g, n, &c, bz_mul(g, c.output, bz_unary(g, BZ_TANH, state)), bz_in(n, 0)));
    bz_out(n, 1, carried(g, n, &c, state, bz_in(n, 1)));
}

static bz_value through_sigmoid(bz_graph *g, bz_value gate, bz_value a, bz_value b) {
    return bz_mul(g, bz_mul(g, a, b), bz_mul(g, gate, bz_one_minus(g, gate)));
}

static void lstm_unit_gradient(bz_graph *g, bz_site *n) {
    cell c = cell_of(g, n, 4);
    if (bz_rejected(n))
        return;
    bz_value squashed = bz_unary(g, BZ_TANH, bz_in(n, c.next_input + 1));
    bz_value dh = bz_in(n, c.next_input + 2), dc = bz_in(n, c.next_input + 3);
    bz_value total = bz_add(g, dc, bz_mul(g, bz_mul(g, dh, c.output), bz_one_minus(g, bz_square(g, squashed))));
    bz_value gates[] = {through_sigmoid(g, c.input, total, c.candidate),
                        through_sigmoid(g, c.forget, total, bz_in(n, 1)), through_sigmoid(g, c.output, dh, squashed),
                        bz_mul(g, bz_mul(g, total, c.input), bz_one_minus(g, bz_square(g, c.candidate)))};
    bz_out(n, 0, carried(g, n, &c, bz_full(g, dh->type, dh->shape, 0), dh));
    bz_out(n, 1, carried(g, n, &c, bz_mul(g, total, c.forget), dc));
    bz_out(n, 2, bz_where(g, c.active, bz_concat(g, 4, gates, 2), 0));
}

enum { SEQUENCE, WINDOW, UPPER, LOWER, UPPER_DIAGONAL, LOWER_DIAGONAL };

/* For each element of a [rows, columns] matrix, with a last axis of 1. */
static bz_value is_masked(bz_graph *g, bz_site *n, int mode, bz_dim rows, bz_dim columns) {
    bz_value i = bz_iota_along(g, 3, 0, rows), j = bz_iota_along(g, 3, 1, columns);
    if (mode <= WINDOW && !bz_in(n, 1))
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "its mode needs a second input, with a number for each row");
    if (mode <= WINDOW)
        i = bz_take(g, bz_cast(g, bz_flat(g, bz_in(n, 1)), BRAZE_INT64), i, 0);
    switch (mode) {
    case WINDOW:
        return bz_less(g, bz_integer(g, BRAZE_INT64, bz_attribute_int(n, "radius", 10)),
                       bz_unary(g, BZ_ABS, bz_sub(g, j, i)));
    case UPPER: return bz_less(g, i, j);
    case LOWER: return bz_less(g, j, i);
    case LOWER_DIAGONAL: return bz_at_most(g, j, i);
    default: return bz_at_most(g, i, j);
    }
}

/* The input as [batch, rows, columns, repeats]. */
static void sequence_mask(bz_graph *g, bz_site *n) {
    static const char *const modes[] = {"sequence", "window", "upper", "lower", "upperdiag", "lowerdiag", NULL};
    bz_value x = bz_in(n, 0);
    bz_attribute_need(n, "mode", BZ_ATTRIBUTE_STRINGS);
    int mode = bz_attribute_word(n, "mode", modes), rank = x->shape.rank;
    int starts[] = {0, bz_attribute_find(n, "batch", BZ_ATTRIBUTE_INTS) ? bz_axis_argument(g, n, "batch", 0, x) + 1 : 0,
                    bz_axis_argument(g, n, "axis", 1, x),
                    bz_attribute_find(n, "repeat_from_axis", BZ_ATTRIBUTE_INTS)
                        ? bz_axis_argument(g, n, "repeat_from_axis", 0, x)
                        : rank,
                    rank};
    if (starts[1] > starts[2] || starts[2] > starts[3])
        bz_reject(n, BRAZE_BAD_MODEL, "batch must come before axis, and repeat_from_axis must not");
    bz_shape parts = {0};
    for (int i = 0; i < 4; i++)
        bz_shape_append(g, &parts, bz_shape_product(g, &x->shape, starts[i], starts[i + 1]));
    double fill = bz_attribute_int(n, "grad", 0) ? 0 : bz_attribute_float(n, "fill_val", -INFINITY);
    bz_value y =
        bz_select(g, is_masked(g, n, mode, parts.dims[1], parts.dims[2]), bz_like(g, x, fill), bz_reshape(g, x, parts));
    bz_out(n, 0, bz_reshape(g, y, x->shape));
}

static const bz_operator rows[] = {
    {"BatchMatMul", 1, {2, 2}, batch_matmul},
    {"ChannelBackpropStats", 1, {4, 4}, channel_backprop_stats},
    {"ChannelStats", 1, {1, 1}, channel_stats},
    {"FC", 1, {3, 3}, fully_connected},
    {"FCGradient", 1, {3, 3}, fully_connected_gradient},
    {"LRN", 1, {1, 1}, local_response_norm},
    {"LRNGradient", 1, {3, 3}, local_response_norm},
    {"LSTMUnit", 1, {4, 5}, lstm_unit},
    {"LSTMUnitGradient", 1, {8, 9}, lstm_unit_gradient},
    {"MatMul", 1, {2, 3}, matmul},
    {"SequenceMask", 1, {1, 2}, sequence_mask},
    {"Softmax", 1, {1, 1}, softmax},
    {"SoftmaxGradient", 1, {2, 2}, softmax_gradient},
    {"SpatialBN", 1, {5, 7}, batch_norm},
    {"SpatialBNGradient", 1, {5, 7}, batch_norm_gradient},
};

const bz_family bz_caffe2_dense = {"caffe2", rows, BZ_COUNT(rows)};
