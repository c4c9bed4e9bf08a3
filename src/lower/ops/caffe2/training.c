/* Caffe2's losses and counters. */
#include "lower/host.h"
#include "lower/ops/caffe2/caffe2.h"
#include "lower/ops/common/ranking.h"

#include <math.h>

#define LEAST_PROBABILITY 1e-20

static bz_value total(bz_graph *g, bz_reduction kind, bz_value x) {
    return bz_squeeze(g, bz_reduce(g, kind, bz_flat(g, x), 1), 0);
}
static bz_value at_least(bz_graph *g, bz_value x, double least) {
    return bz_binary(g, BZ_MAX, x, bz_like(g, x, least));
}
static bz_value negated(bz_graph *g, bz_value x) { return bz_unary(g, BZ_NEG, x); }
/* One element of `v` for each row of the matrix `x`. */
static bz_value column_for(bz_graph *g, bz_value v, bz_value x) {
    return bz_reshape(g, v, BZ_DIMS(bz_size(x, 0), bz_dim_of(1)));
}
static bz_value is_label(bz_graph *g, bz_value x, bz_value labels) {
    return bz_equal(g, bz_iota_along(g, 2, 1, bz_size(x, 1)), bz_cast(g, column_for(g, labels, x), BRAZE_INT64));
}
static bz_value at_label(bz_graph *g, bz_value x, bz_value labels) {
    return bz_gather(g, x, column_for(g, labels, x), 1);
}

static void averaged_loss(bz_graph *g, bz_site *n) {
    bz_out(n, 0, total(g, bz_is_empty(g, bz_in(n, 0)) ? BZ_REDUCE_SUM : BZ_REDUCE_MEAN, bz_in(n, 0)));
}

static void averaged_loss_gradient(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), count = bz_dim_as(g, bz_size(bz_flat(g, x), 0), x->type);
    bz_out(n, 0, bz_broadcast(g, bz_div(g, bz_only_element(g, bz_in(n, 1), "the gradient"), count), x->shape));
}

static void sum_of_squares(bz_graph *g, bz_site *n) {
    bool averages = bz_attribute_int(n, "average", 0) && !bz_is_empty(g, bz_in(n, 0));
    bz_out(n, 0, total(g, averages ? BZ_REDUCE_MEAN : BZ_REDUCE_SUM, bz_square(g, bz_in(n, 0))));
}

/* With three inputs, its gradient. */
static void cross_entropy(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), dy = bz_in(n, 2), p = bz_as_matrix(g, x, x->shape.rank > 1);
    bz_value right = at_least(g, at_label(g, p, bz_in(n, 1)), LEAST_PROBABILITY);
    if (dy)
        bz_out(n, 0,
               bz_reshape(
                   g, bz_where(g, is_label(g, p, bz_in(n, 1)), negated(g, bz_div(g, column_for(g, dy, p), right)), 0),
                   x->shape));
    else
        bz_out(n, 0, bz_flat(g, negated(g, bz_unary(g, BZ_LOG, right))));
}

/* What each row counts for in the loss. */
static bz_value row_shares(bz_graph *g, bz_site *n, bz_value x, bz_value weights) {
    weights = weights ? column_for(g, weights, x) : bz_full(g, x->type, BZ_DIMS(bz_size(x, 0), bz_dim_of(1)), 1);
    bz_value sum = total(g, BZ_REDUCE_SUM, weights);
    bz_value whole = bz_attribute_int(n, "average_by_batch_size", 0) ? bz_dim_as(g, bz_size(x, 0), sum->type) : sum;
    bz_value shares = bz_times(g, bz_div(g, weights, whole), bz_attribute_float(n, "scale", 1));
    return bz_select(g, bz_equal(g, sum, bz_like(g, sum, 0)), bz_like(g, sum, 0), shares);
}

static bz_value logits_of(bz_graph *g, bz_site *n) {
    return bz_as_matrix(g, bz_in(n, 0), bz_axis_argument(g, n, "axis", 1, bz_in(n, 0)));
}

static void softmax_with_loss(bz_graph *g, bz_site *n) {
    bz_value x = logits_of(g, n), labels = bz_in(n, 1), logs = bz_softmax(g, x, 1, true);
    bz_value terms = bz_attribute_int(n, "label_prob", 0)
                         ? bz_mul(g, bz_reshape(g, labels, x->shape), at_least(g, logs, log(LEAST_PROBABILITY)))
                         : at_label(g, logs, labels);
    bz_out(n, 0, bz_reshape(g, bz_softmax(g, x, 1, false), bz_in(n, 0)->shape));
    bz_out(n, 1, negated(g, total(g, BZ_REDUCE_SUM, bz_mul(g, terms, row_shares(g, n, x, bz_in(n, 2))))));
}

static void softmax_with_loss_gradient(bz_graph *g, bz_site *n) {
    int count = n->node->inputs.count;
    bz_value p = bz_reshape(g, bz_in(n, count - 2), logits_of(g, n)->shape), labels = bz_in(n, 1);
    labels = bz_attribute_int(n, "label_prob", 0) ? bz_reshape(g, labels, p->shape)
                                                  : bz_cast(g, is_label(g, p, labels), p->type);
    bz_value shares = bz_mul(g, row_shares(g, n, p, count == 5 ? bz_in(n, 2) : NULL),
                             bz_only_element(g, bz_in(n, count - 1), "the gradient"));
    bz_out(n, 0, bz_reshape(g, bz_mul(g, bz_sub(g, p, labels), shares), bz_in(n, 0)->shape));
}

static void accuracy(bz_graph *g, bz_site *n) {
    bz_value p = bz_in(n, 0), labels = bz_cast(g, column_for(g, bz_in(n, 1), p), BRAZE_INT64);
    bz_expect_rank(g, p, 2, "the predictions");
    bz_value above =
        bz_ranks_above(g, p, at_label(g, p, labels), bz_less(g, bz_iota_along(g, 2, 1, bz_size(p, 1)), labels));
    bz_value rank = bz_sum_along(g, bz_cast(g, above, BRAZE_INT64), 1);
    bz_value hit = bz_less(g, rank, bz_integer(g, BRAZE_INT64, bz_attribute_int(n, "top_k", 1)));
    bz_out(n, 0, total(g, BZ_REDUCE_MEAN, bz_cast(g, hit, BRAZE_FLOAT32)));
}

/* The lists of a ranking as the rows of a matrix, padded to the longest. */
typedef struct lists {
    bz_value positions, present;
} lists;

static lists lists_of(bz_graph *g, bz_site *n, bz_value lengths) {
    lengths = bz_cast(g, bz_as_matrix(g, bz_flat(g, lengths), 1), BRAZE_INT64);
    bz_dim_list longest = bz_demand_dims(n, at_least(g, bz_reduce(g, BZ_REDUCE_MAX, lengths, 1), 0));
    bz_value place = bz_iota_along(g, 2, 1, longest.count ? longest.items[0] : bz_dim_of(0));
    bz_value present = bz_less(g, place, lengths);
    return (lists){bz_where(g, present, bz_add(g, bz_scan(g, BZ_REDUCE_SUM, lengths, 0, true, false), place), 0),
                   present};
}

static void lambda_rank(bz_graph *g, bz_site *n) {
    lists l = lists_of(g, n, bz_in(n, 2));
    bz_value scores = bz_flat(g, bz_in(n, 0));
    bool as_ndcg = bz_attribute_int(n, "use_ndcg_as_loss", 0) != 0;
    bz_ranking ranking = {
        .scores = bz_take(g, scores, l.positions, 0),
        .relevances = bz_take(g, bz_flat(g, bz_in(n, 1)), l.positions, 0),
        .present = l.present,
        .linear_gain = as_ndcg && !bz_attribute_int(n, "use_exp_gain", 1),
        .dcg_as_loss = as_ndcg,
        .is_normalised = bz_attribute_int(n, "use_idcg_normalization", 1) != 0,
    };
    bz_lambdas result = bz_lambda_rank(g, &ranking);
    bz_out(n, 0, result.losses);
    bz_out(n, 1,
           bz_scatter(g, BZ_REDUCE_SUM, bz_full(g, scores->type, scores->shape, 0), bz_flat(g, l.positions),
                      bz_flat(g, result.lambdas), 0));
}

static void lambda_rank_gradient(bz_graph *g, bz_site *n) {
    bz_value dy = bz_flat(g, bz_in(n, 2));
    bz_value factors = bz_take(g, bz_flat(g, bz_in(n, 3)), bz_run_numbers(g, bz_in(n, 1), bz_size(dy, 0)), 0);
    bz_out(n, 0, bz_reshape(g, bz_mul(g, dy, factors), bz_in(n, 0)->shape));
}

/* Runs do not overlap, so there is nothing to lock. */
static void create_mutex(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_integer(g, BRAZE_BOOL, 0)); }

/* The counter at an input; 0 after rejecting. */
static int64_t counter_at(bz_site *n, int index) {
    const braze_value *value = bz_host_in(n, index);
    if (value && bz_value_is_numeric(value) && value->tensor.type == BRAZE_INT64 &&
        bz_tensor_count(&value->tensor) == 1)
        return bz_tensor_integer(&value->tensor, 0);
    bz_reject(n, BRAZE_BAD_INPUT, "input %d should be a counter: one int64", index);
    return 0;
}

static void count_iteration(bz_site *n) {
    int index = n->node->inputs.count - 1;
    int64_t count = counter_at(n, index);
    if (count < 0 || count == INT64_MAX)
        bz_reject(n, BRAZE_BAD_INPUT, "the counter is %" PRId64 ", which is negative or would overflow", count);
    braze_value *next = bz_rejected(n) ? NULL : bz_host_copy(n, &bz_host_in(n, index)->tensor);
    if (next)
        bz_tensor_set_integer(&next->tensor, 0, count + 1);
    bz_host_out(n, 0, next);
}

static int64_t put_amount(bz_site *n) {
    const bz_tensor *x = &bz_host_in(n, 0)->tensor;
    int64_t factor = bz_attribute_int(n, "magnitude_expand", 1);
    bool is_given = bz_value_is_numeric(bz_host_in(n, 0)) && bz_tensor_count(x) > 0;
    if (!is_given)
        bz_attribute_need(n, "default_value", BZ_ATTRIBUTE_FLOATS);
    double real = is_given ? bz_tensor_real(x, 0) : bz_attribute_float(n, "default_value", 0);
    if (factor < 1) {
        bz_reject(n, BRAZE_BAD_MODEL, "magnitude_expand is %" PRId64 ", but should be positive", factor);
        return 0;
    }
    int64_t limit = INT64_MAX / factor;
    if (isnan(real) || fabs(real) >= (double)limit) {
        if (!bz_attribute_int(n, "bound", 0))
            bz_reject(n, BRAZE_BAD_INPUT, "the value %g is NaN or too large for a counter", real);
        return isnan(real) ? 0 : real > 0 ? INT64_MAX : INT64_MIN;
    }
    if (is_given && !bz_is_float(x->type))
        return bz_tensor_integer(x, 0) * factor;
    double product = is_given && x->type == BRAZE_FLOAT64 ? real * (double)factor : (float)real * (float)factor;
    return bz_scalar_cast((bz_scalar){.real = product}, BRAZE_FLOAT64, BRAZE_INT64).integer;
}

/* Its counters follow its input: the first few of these. They wrap. FIRST is empty until the operator has run. */
static void put(bz_site *n) {
    enum { SUM, COUNT, OFFSETS, SQUARED_OFFSETS, FIRST, END };
    uint64_t amount = (uint64_t)put_amount(n), counters[END] = {[FIRST] = amount};
    int count = n->node->inputs.count - 1;
    for (int i = 0; i < count; i++)
        if (i != FIRST || bz_tensor_count(&bz_host_in(n, 1 + i)->tensor))
            counters[i] = (uint64_t)counter_at(n, 1 + i);
    counters[SUM] += amount;
    counters[COUNT]++;
    counters[OFFSETS] += amount - counters[FIRST];
    counters[SQUARED_OFFSETS] += (amount - counters[FIRST]) * (amount - counters[FIRST]);
    for (int i = 0; i < count; i++)
        bz_host_out(n, i, bz_host_scalar(n, BRAZE_INT64, (int64_t)counters[i]));
}

static const bz_operator rows[] = {
    {"Accuracy", 1, {2, 2}, accuracy},
    {"AtomicIter", 1, {2, 2}, .host = count_iteration},
    {"AveragePut", 1, {3, 3}, .host = put},
    {"AveragedLoss", 1, {1, 1}, averaged_loss},
    {"AveragedLossGradient", 1, {2, 2}, averaged_loss_gradient},
    {"CreateMutex", 1, {0, 0}, create_mutex},
    {"IncrementPut", 1, {2, 2}, .host = put},
    {"Iter", 1, {1, 1}, .host = count_iteration},
    {"LabelCrossEntropy", 1, {2, 2}, cross_entropy},
    {"LabelCrossEntropyGradient", 1, {3, 3}, cross_entropy},
    {"LambdaRankNdcg", 1, {3, 3}, lambda_rank},
    {"LambdaRankNdcgGradient", 1, {4, 4}, lambda_rank_gradient},
    {"SoftmaxWithLoss", 1, {2, 3}, softmax_with_loss},
    {"SoftmaxWithLossGradient", 1, {4, 5}, softmax_with_loss_gradient},
    {"StdDevPut", 1, {6, 6}, .host = put},
    {"SumSqrElements", 1, {1, 1}, sum_of_squares},
};

const bz_family bz_caffe2_training = {"caffe2", rows, BZ_COUNT(rows)};
