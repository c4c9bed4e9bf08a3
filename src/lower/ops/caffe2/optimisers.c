/* Caffe2's optimisers. */
#include "lower/ops/caffe2/caffe2.h"
#include "lower/ops/common/adam.h"

static bz_value rate(bz_graph *g, bz_site *n, int index) {
    return bz_only_element(g, bz_in(n, index), "the learning rate");
}
static bz_value mixed(bz_graph *g, bz_value a, double a_share, bz_value b, double b_share) {
    return bz_add(g, bz_times(g, a, a_share), bz_times(g, b, b_share));
}
static bz_value over_root(bz_graph *g, bz_site *n, bz_value x, bz_value squares) {
    return bz_div(g, x, bz_plus(g, bz_unary(g, BZ_SQRT, squares), bz_attribute_float(n, "epsilon", 1e-5F)));
}

static void momentum_sgd(bz_graph *g, bz_site *n) {
    double momentum = bz_attribute_float(n, "momentum", 0);
    bz_value old = bz_in(n, 1), fresh = bz_add(g, bz_times(g, old, momentum), bz_mul(g, bz_in(n, 0), rate(g, n, 2)));
    bz_value step = bz_attribute_int(n, "nesterov", 0) ? mixed(g, fresh, 1 + momentum, old, -momentum) : fresh;
    bz_out(n, 0, step);
    bz_out(n, 1, fresh);
    if (bz_in(n, 3))
        bz_out(n, 2, bz_sub(g, bz_in(n, 3), step));
}

static void adagrad(bz_graph *g, bz_site *n) {
    bz_value w = bz_in(n, 0), gradient = mixed(g, bz_in(n, 2), 1, w, bz_attribute_float(n, "weight_decay", 0));
    bz_value squares = mixed(g, bz_in(n, 1), bz_attribute_float(n, "decay", 1), bz_square(g, gradient), 1);
    bz_value effective_rate = over_root(g, n, rate(g, n, 3), squares), update = bz_mul(g, effective_rate, gradient);
    bz_out(n, 0, bz_add(g, w, update));
    bz_out(n, 1, squares);
    bz_out(n, 2, effective_rate);
    bz_out(n, 3, update);
}

static void adam(bz_graph *g, bz_site *n) {
    bz_adam a = {bz_attribute_float(n, "beta1", 0.9F), bz_attribute_float(n, "beta2", 0.999F),
                 bz_attribute_float(n, "epsilon", 1e-5F), bz_in(n, 1), bz_in(n, 2)};
    bz_adam_observe(g, &a, bz_in(n, 3));
    bz_value steps = bz_cast(g, bz_plus(g, bz_caffe2_iteration(g, n, 5), 1), BRAZE_FLOAT64);
    bz_value step = bz_mul(g, bz_cast(g, bz_adam_correction(g, &a, steps), a.mean->type), bz_adam_direction(g, &a));
    bz_out(n, 0, bz_add(g, bz_in(n, 0), bz_mul(g, rate(g, n, 4), step)));
    bz_out(n, 1, a.mean);
    bz_out(n, 2, a.squares);
    bz_out(n, 3, step);
}

static void rms_prop(bz_graph *g, bz_site *n) {
    double decay = bz_attribute_float(n, "decay", 0.9F);
    bz_value gradient = bz_in(n, 0), squares = mixed(g, bz_in(n, 1), decay, bz_square(g, gradient), 1 - decay);
    bz_value root = bz_unary(g, BZ_SQRT, bz_plus(g, squares, bz_attribute_float(n, "epsilon", 1e-5F)));
    bz_value step = mixed(g, bz_in(n, 2), bz_attribute_float(n, "momentum", 0),
                          bz_div(g, bz_mul(g, rate(g, n, 3), gradient), root), 1);
    bz_out(n, 0, step);
    bz_out(n, 1, squares);
    bz_out(n, 2, step);
}

/* SGD on some rows of a table: (table, its factor, indices, rows, their factor, rows, their factor, ...).
 * A row that is listed twice is scaled twice, and only then added to. */
static void scatter_weighted_sum(bz_graph *g, bz_site *n) {
    bz_value table = bz_in(n, 0), indices = bz_cast(g, bz_flat(g, bz_in(n, 2)), BRAZE_INT64);
    int count = n->node->inputs.count;
    if (count % 2 == 0)
        bz_reject(n, BRAZE_BAD_MODEL, "it has %d inputs, but needs an odd number", count);
    if (!bz_need_rank(g, table, 1) || bz_rejected(n))
        return;
    bz_value y = bz_as_matrix(g, table, 1);
    bz_shape shape = BZ_DIMS(bz_size(indices, 0), bz_size(y, 1));
    indices = bz_unsqueeze(g, indices, 1);
    y = bz_scatter(g, BZ_REDUCE_PRODUCT, y, indices,
                   bz_broadcast(g, bz_only_element(g, bz_in(n, 1), "a factor"), shape), 0);
    for (int i = 3; i < count; i += 2) {
        bz_value factor = bz_only_element(g, bz_in(n, i + 1), "a factor");
        y = bz_scatter(g, BZ_REDUCE_SUM, y, indices, bz_mul(g, bz_reshape(g, bz_in(n, i), shape), factor), 0);
    }
    bz_out(n, 0, bz_reshape(g, y, table->shape));
}

static const bz_operator rows[] = {
    {"Adagrad", 1, {4, 4}, adagrad},          {"Adam", 1, {6, 6}, adam},
    {"MomentumSGD", 1, {3, 3}, momentum_sgd}, {"MomentumSGDUpdate", 1, {4, 4}, momentum_sgd},
    {"RmsProp", 1, {4, 4}, rms_prop},         {"ScatterWeightedSum", 1, {5, BZ_MANY}, scatter_weighted_sum},
};

const bz_family bz_caffe2_optimisers = {"caffe2", rows, BZ_COUNT(rows)};
