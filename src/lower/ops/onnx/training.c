/* ONNX's losses, and the optimisers and the gradient of its training preview. */
#include "lower/idioms.h"
#include "lower/lowering.h"
#include "lower/ops/common/adam.h"

#include <string.h>

static bz_value total_of(bz_graph *g, bz_value x) {
    unsigned all = bz_axes_from(0, x->shape.rank);
    return bz_drop_axes(g, bz_reduce(g, BZ_REDUCE_SUM, x, all), all);
}

static void give_loss(bz_graph *g, bz_site *n, bz_value log_probabilities) {
    enum { MEAN, SUM, NONE };
    int reduction = bz_attribute_word(n, "reduction", (const char *const[]){"mean", "sum", "none", NULL});
    bz_value labels = bz_cast(g, bz_in(n, 1), BRAZE_INT64), counted = bz_integer(g, BRAZE_BOOL, 1);
    bz_expect_rank(g, labels, log_probabilities->shape.rank - 1, "the target");
    if (bz_attribute_find(n, "ignore_index", BZ_ATTRIBUTE_INTS)) {
        bz_value ignored = bz_integer(g, BRAZE_INT64, bz_attribute_int(n, "ignore_index", 0));
        counted = bz_unary(g, BZ_NOT, bz_equal(g, labels, ignored));
        labels = bz_where(g, counted, labels, 0);
    }
    bz_value loss =
        bz_unary(g, BZ_NEG, bz_squeeze(g, bz_gather(g, log_probabilities, bz_unsqueeze(g, labels, 1), 1), 1));
    bz_value weights = bz_full(g, loss->type, labels->shape, 1);
    if (bz_has_input(n, 2))
        weights = bz_take(g, bz_widen(g, bz_in(n, 2)), labels, 0);
    loss = bz_where(g, counted, bz_mul(g, loss, weights), 0);
    if (reduction != NONE)
        loss = total_of(g, loss);
    if (reduction == MEAN)
        loss = bz_div(g, loss, total_of(g, bz_where(g, counted, weights, 0)));
    bz_out(n, 0, bz_cast(g, loss, bz_in(n, 0)->type));
}

static void likelihood_loss(bz_graph *g, bz_site *n) { give_loss(g, n, bz_widen(g, bz_in(n, 0))); }

static void cross_entropy_loss(bz_graph *g, bz_site *n) {
    bz_value log_probabilities = bz_softmax(g, bz_widen(g, bz_in(n, 0)), 1, true);
    give_loss(g, n, log_probabilities);
    bz_out(n, 1, bz_cast(g, log_probabilities, bz_in(n, 0)->type));
}

static const bz_operator losses[] = {
    {"NegativeLogLikelihoodLoss", 12, {2, 3}, likelihood_loss},
    {"SoftmaxCrossEntropyLoss", 12, {2, 3}, cross_entropy_loss},
};

const bz_family bz_onnx_losses = {"", losses, BZ_COUNT(losses)};

/* One tensor that is being optimised. A rule replaces `x` and the moments. */
typedef struct update {
    bz_value rate, steps, x, gradient, moments[2];
} update;
typedef void rule(bz_graph *g, bz_site *n, update *u);

static void adagrad(bz_graph *g, bz_site *n, update *u) {
    bz_value rate = bz_div(g, u->rate, bz_plus(g, bz_times(g, u->steps, bz_attribute_float(n, "decay_factor", 0)), 1));
    u->moments[0] = bz_add(g, u->moments[0], bz_square(g, u->gradient));
    bz_value root = bz_plus(g, bz_unary(g, BZ_SQRT, u->moments[0]), bz_attribute_float(n, "epsilon", 1e-6));
    u->x = bz_sub(g, u->x, bz_div(g, bz_mul(g, rate, u->gradient), root));
}

static bz_value is_first(bz_graph *g, const update *u) { return bz_at_most(g, u->steps, bz_like(g, u->steps, 0)); }

static void adam(bz_graph *g, bz_site *n, update *u) {
    bz_adam a = {bz_attribute_float(n, "alpha", 0.9), bz_attribute_float(n, "beta", 0.999),
                 bz_attribute_float(n, "epsilon", 1e-6), u->moments[0], u->moments[1]};
    bz_adam_observe(g, &a, u->gradient);
    u->moments[0] = a.mean;
    u->moments[1] = a.squares;
    bz_value rate = bz_select(g, is_first(g, u), u->rate, bz_mul(g, u->rate, bz_adam_correction(g, &a, u->steps)));
    u->x = bz_sub(g, u->x, bz_mul(g, rate, bz_adam_direction(g, &a)));
    u->x = bz_times(g, u->x, 1 - bz_attribute_float(n, "norm_coefficient_post", 0));
}

static void momentum(bz_graph *g, bz_site *n, update *u) {
    double alpha = bz_attribute_float(n, "alpha", 0), beta = bz_attribute_float(n, "beta", 1);
    bz_value added = bz_select(g, is_first(g, u), u->gradient, bz_times(g, u->gradient, beta));
    bz_value direction = u->moments[0] = bz_add(g, bz_times(g, u->moments[0], alpha), added);
    if (bz_attribute_word(n, "mode", (const char *const[]){"standard", "nesterov", NULL}))
        direction = bz_add(g, u->gradient, bz_times(g, direction, alpha));
    u->x = bz_sub(g, u->x, bz_mul(g, u->rate, direction));
}

/* After the rate and the step count come all tensors, then all gradients, then each moment of all. */
static void optimise(bz_graph *g, bz_site *n, rule *apply, int moments) {
    int inputs = n->node->inputs.count, count = (inputs - 2) / (2 + moments);
    for (int i = 0; i < inputs; i++)
        if (!bz_has_input(n, i) || count * (2 + moments) != inputs - 2)
            bz_reject(n, BRAZE_BAD_MODEL, "it has %d inputs, but needs 2 and then %d for each tensor", inputs,
                      2 + moments);
    for (int i = 0; i < count && !bz_rejected(n); i++) {
        bz_value x = bz_in(n, 2 + i);
        update u = {bz_cast(g, bz_in(n, 0), x->type), bz_cast(g, bz_in(n, 1), x->type), x};
        u.gradient = bz_add(g, bz_in(n, 2 + count + i), bz_times(g, x, bz_attribute_float(n, "norm_coefficient", 0)));
        for (int m = 0; m < moments; m++)
            u.moments[m] = bz_in(n, 2 + (2 + m) * count + i);
        apply(g, n, &u);
        bz_out(n, i, u.x);
        for (int m = 0; m < moments; m++)
            bz_out(n, (1 + m) * count + i, u.moments[m]);
    }
}

static void lower_adagrad(bz_graph *g, bz_site *n) { optimise(g, n, adagrad, 1); }
static void lower_adam(bz_graph *g, bz_site *n) { optimise(g, n, adam, 2); }
static void lower_momentum(bz_graph *g, bz_site *n) { optimise(g, n, momentum, 1); }

/* A value that the graph has so far, by its name. */
static bz_value named(bz_site *n, const char *name) {
    const bz_model *model = n->lowering->scope->model;
    for (int id = 0; id < model->value_count; id++)
        if (strcmp(model->values[id].name, name) == 0 && bz_bound_source(n->lowering, id))
            return bz_bound_source(n->lowering, id);
    return bz_graph_fail(n->lowering->g, BRAZE_BAD_MODEL, "no value \"%s\" comes before it", name);
}

/* Differentiates the nodes that are already there, so its inputs must be the very values that it names. */
static void gradient(bz_graph *g, bz_site *n) {
    const bz_attribute *xs = bz_attribute_need(n, "xs", BZ_ATTRIBUTE_STRINGS),
                       *zs = bz_attribute_find(n, "zs", BZ_ATTRIBUTE_STRINGS);
    if (n->lowering->scope->start != 0)
        bz_reject(n, BRAZE_UNSUPPORTED, "it follows a node that runs on the host, or whose shape depends on data");
    size_t count = xs ? xs->count : 0;
    bz_value y = named(n, bz_attribute_string(n, "y", "")), *wrt = bz_graph_allocate(g, 2 * count, sizeof(bz_value));
    for (size_t i = 0; wrt && i < count + (zs ? zs->count : 0); i++) {
        const char *name = (i < count ? xs->strings[i] : zs->strings[i - count]).bytes;
        bz_value x = named(n, name);
        if (x != bz_in(n, (int)i) || (i < count && x->dependence != BZ_ON_DATA))
            bz_reject(n, BRAZE_UNSUPPORTED, "input %zu must be \"%s\" itself, and no constant", i, name);
        if (i < count)
            wrt[i] = x;
    }
    if (!wrt || bz_rejected(n))
        return;
    bz_value seed = bz_full(g, y->type, y->shape, 1);
    n->lowering->scope->differentiate(g, 1, &y, &seed, (int)count, wrt, wrt + count);
    for (size_t i = 0; i < count; i++)
        bz_out(n, (int)i, wrt[count + i]);
}

static const bz_operator optimisers[] = {
    {"Adagrad", 1, {5, BZ_MANY}, lower_adagrad},
    {"Adam", 1, {6, BZ_MANY}, lower_adam},
    {"Gradient", 1, {1, BZ_MANY}, gradient},
    {"Momentum", 1, {5, BZ_MANY}, lower_momentum},
};

const bz_family bz_onnx_optimisers = {"ai.onnx.preview.training", optimisers, BZ_COUNT(optimisers)};
