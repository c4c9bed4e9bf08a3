/* What a training step adds to the forward graph: the loss, its gradients and the optimiser's update. */
#include "autodiff/autodiff.h"
#include "lower/idioms.h"
#include "runtime/trainer.h"

#include <math.h>

static bz_value over_all(bz_graph *g, bz_reduction kind, bz_value x) {
    unsigned all = bz_axes_from(0, x->shape.rank);
    return all ? bz_drop_axes(g, bz_reduce(g, kind, x, all), all) : x;
}

static bz_value is_finite(bz_graph *g, bz_value x) {
    return bz_less(g, bz_unary(g, BZ_ABS, x), bz_like(g, x, INFINITY));
}

/* `labels` with `shape`, from which theirs may differ only by dimensions of 1. Nothing broadcasts by accident. */
static bz_value labels_like(bz_graph *g, bz_value labels, bz_shape shape, bz_value y) {
    int mine = 0, theirs = 0;
    for (;; mine++, theirs++) {
        while (mine < labels->shape.rank && bz_dim_is(labels->shape.dims[mine], 1))
            mine++;
        while (theirs < shape.rank && bz_dim_is(shape.dims[theirs], 1))
            theirs++;
        if (mine == labels->shape.rank && theirs == shape.rank)
            return bz_reshape(g, labels, shape);
        if (mine == labels->shape.rank || theirs == shape.rank ||
            !bz_dim_same(labels->shape.dims[mine], shape.dims[theirs]))
            return bz_graph_fail(g, BRAZE_BAD_INPUT, "the %s labels have shape %s, but an output of shape %s needs %s",
                                 bz_dtype(labels->type)->name, bz_shape_label(g, &labels->shape).text,
                                 bz_shape_label(g, &y->shape).text, bz_shape_label(g, &shape).text);
    }
}

/* Comparing with the class numbers, where a gather would do, keeps the gradient elementwise. */
static void score_classes(bz_graph *g, bz_value y, bz_value labels, int axis, bz_value *report) {
    bz_shape shape = y->shape;
    shape.dims[axis] = bz_dim_of(1);
    labels = bz_cast(g, labels_like(g, labels, shape, y), BRAZE_INT64);
    bz_value is_label = bz_equal(g, labels, bz_iota_along(g, y->shape.rank, axis, bz_size(y, axis)));
    bz_value is_right = bz_equal(g, labels, bz_reduce(g, BZ_REDUCE_ARGMAX, y, 1U << axis));
    bz_value is_counted = bz_at_most(g, bz_like(g, labels, 0), labels);
    bz_value is_past = bz_at_most(g, bz_extent(g, bz_size(y, axis)), labels);
    bz_value count =
        bz_binary(g, BZ_MAX, over_all(g, BZ_REDUCE_SUM, bz_cast(g, is_counted, y->type)), bz_like(g, y, 1));
    bz_value total = over_all(g, BZ_REDUCE_SUM, bz_where(g, is_label, bz_softmax(g, y, axis, true), 0));
    report[BZ_LOSS] = bz_div(g, bz_sub(g, bz_like(g, y, 0), total), count);
    report[BZ_ACCURACY] = bz_div(g, over_all(g, BZ_REDUCE_SUM, bz_cast(g, is_right, y->type)), count);
    report[BZ_LABELS_PAST_CLASSES] = over_all(g, BZ_REDUCE_SUM, bz_cast(g, is_past, y->type));
}

/* softplus(y) - y * target. Its two smooth halves make the slope right at y = 0, where a new model may well start. */
static bz_value binary_cross_entropy(bz_graph *g, bz_value y, bz_value target) {
    bz_value is_negative = bz_less(g, y, bz_like(g, y, 0));
    bz_value tail = bz_unary(g, BZ_EXP, bz_select(g, is_negative, y, bz_unary(g, BZ_NEG, y)));
    bz_value linear = bz_mul(g, y, bz_sub(g, bz_select(g, is_negative, bz_like(g, y, 0), bz_like(g, y, 1)), target));
    return bz_add(g, linear, bz_unary(g, BZ_LOG1P, tail));
}

static void score(bz_graph *g, const bz_training_settings *s, bz_value y, bz_value labels, bz_value *report) {
    int axis = s->loss == BZ_CROSS_ENTROPY ? bz_axis(g, s->class_axis, y->shape.rank) : 0;
    if (s->loss == BZ_CROSS_ENTROPY && !bz_is_float(labels->type)) {
        score_classes(g, y, labels, axis, report);
        return;
    }
    bz_value each = y;
    bz_value target = s->loss == BZ_OUTPUT_AS_LOSS ? NULL : bz_cast(g, labels_like(g, labels, y->shape, y), y->type);
    if (s->loss == BZ_CROSS_ENTROPY)
        each = bz_unary(g, BZ_NEG, bz_sum_along(g, bz_mul(g, target, bz_softmax(g, y, axis, true)), axis));
    else if (s->loss == BZ_BINARY_CROSS_ENTROPY)
        each = binary_cross_entropy(g, y, target);
    else if (s->loss == BZ_SQUARED_ERROR)
        each = bz_square(g, bz_sub(g, y, target));
    report[BZ_LOSS] = over_all(g, BZ_REDUCE_MEAN, each);
}

static bz_value factor(bz_graph *g, int which) { return bz_pick(g, g->inputs.items[g->inputs.count - 1], 0, which); }

static bz_value averaged(bz_graph *g, bz_value average, bz_value sample, double decay) {
    return bz_add(g, bz_times(g, average, decay), bz_times(g, sample, 1 - decay));
}

/* Replaces a weight, state[0], and the moments that follow it. */
static void optimise(bz_graph *g, const bz_training_settings *s, bz_value *state, bz_value gradient) {
    bz_value decay = s->weight_decay > 0 ? bz_times(g, state[0], s->weight_decay) : NULL;
    if (decay && s->optimizer != BZ_ADAMW)
        gradient = bz_add(g, gradient, decay);
    bz_value direction = gradient;
    if (s->optimizer == BZ_ADAGRAD) {
        state[1] = bz_add(g, state[1], bz_square(g, gradient));
        direction = bz_div(g, gradient, bz_plus(g, bz_unary(g, BZ_SQRT, state[1]), s->epsilon));
    } else if (s->optimizer != BZ_SGD) {
        state[1] = averaged(g, state[1], gradient, s->beta1);
        state[2] = averaged(g, state[2], bz_square(g, gradient), s->beta2);
        bz_value spread = bz_unary(g, BZ_SQRT, bz_mul(g, state[2], factor(g, BZ_SECOND_CORRECTION)));
        direction = bz_div(g, bz_mul(g, state[1], factor(g, BZ_FIRST_CORRECTION)), bz_plus(g, spread, s->epsilon));
    } else if (s->momentum > 0) {
        direction = state[1] = bz_add(g, bz_times(g, state[1], s->momentum), gradient);
    }
    if (decay && s->optimizer == BZ_ADAMW)
        direction = bz_add(g, direction, decay);
    state[0] = bz_sub(g, state[0], bz_mul(g, factor(g, BZ_RATE), direction));
}

/* The scaled loss's gradient for each piece of state: NULL for what is no weight, or does not affect the loss. */
static bz_value *gradients_of(bz_graph *g, const braze_trainer *trainer, bz_value loss) {
    size_t count = trainer->state.count;
    bz_value *gradients = bz_graph_allocate(g, 3 * count, sizeof(bz_value)), scale = factor(g, BZ_LOSS_SCALE);
    if (!gradients)
        return NULL;
    bz_value *wrt = gradients + count, *found = wrt + count;
    int weights = 0;
    for (size_t i = 0; i < count; i++)
        if (!trainer->state.items[i].moment && !trainer->state.items[i].is_statistic)
            wrt[weights++] = g->inputs.items[i];
    bz_differentiate(g, 1, &loss, &scale, weights, wrt, found);
    for (int i = 0; i < weights; i++)
        gradients[wrt[i]->as.index] = bz_is_constant(found[i]) ? NULL : found[i];
    return gradients;
}

static void update(bz_graph *g, const braze_trainer *trainer, const bz_value *changes, bz_value *report) {
    const bz_training_settings *s = &trainer->settings;
    const bz_value *gradients = gradients_of(g, trainer, report[BZ_LOSS]), *old = g->inputs.items;
    bz_value zero = bz_real(g, trainer->real, 0), squares = zero;
    for (size_t i = 0; gradients && i < trainer->state.count; i++)
        if (gradients[i])
            squares = bz_add(g, squares, over_all(g, BZ_REDUCE_SUM, bz_square(g, gradients[i])));
    if (squares == zero)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "there is nothing to train: the loss has no gradient for any weight");
    bz_value shrink = bz_div(g, bz_like(g, zero, 1), factor(g, BZ_LOSS_SCALE));
    bz_value norm = bz_unary(g, BZ_SQRT, squares);
    /* A fused kernel does not round, so the norm can be finite though a gradient overflows where it is stored. */
    if (trainer->scales_loss)
        norm = bz_where(g, bz_less(g, norm, bz_like(g, norm, bz_dtype(BRAZE_FLOAT16)->largest)), norm, INFINITY);
    norm = report[BZ_GRADIENT_NORM] = bz_mul(g, norm, shrink);
    if (s->clip_norm > 0) {
        bz_value limit = bz_like(g, norm, s->clip_norm);
        shrink = bz_mul(g, shrink, bz_div(g, limit, bz_binary(g, BZ_MAX, norm, limit)));
    }
    bz_value is_sound = bz_and(g, bz_and(g, is_finite(g, report[BZ_LOSS]), is_finite(g, norm)),
                               bz_equal(g, report[BZ_LABELS_PAST_CLASSES], zero));

    for (size_t i = 0, count; gradients && i < trainer->state.count && !bz_graph_failed(g); i += count) {
        const bz_state *state = &trainer->state.items[i];
        bz_value next[1 + BZ_MOST_MOMENTS] = {old[i], zero, zero};
        count = state->is_statistic ? 1 : 1 + (size_t)trainer->moment_count;
        for (size_t j = 1; j < count; j++)
            next[j] = old[i + j];
        g->origin = old[i]->origin;
        bz_value gradient = gradients[i];
        if (gradient && trainer->scales_loss) /* what it is made from may likewise have overflowed unseen */
            gradient = bz_where(g, is_finite(g, gradient), gradient, 0);
        if (state->is_statistic)
            next[0] = bz_add(g, old[i], bz_cast(g, changes[i], trainer->real));
        else if (gradient)
            optimise(g, s, next, bz_mul(g, gradient, shrink));
        for (size_t j = 0; j < count; j++)
            bz_output(g, next[j] == old[i + j] ? next[j] : bz_select(g, is_sound, next[j], old[i + j]));
    }
}

void bz_finish_step(bz_graph *g, const bz_job *job, const bz_value *values) {
    const braze_trainer *trainer = job->details;
    g->origin = "loss";
    if (!bz_is_float(values[0]->type))
        bz_graph_fail(g, BRAZE_BAD_MODEL, "the output has type %s, but a loss needs floats",
                      bz_dtype(values[0]->type)->name);
    bz_value y = bz_cast(g, values[0], trainer->real), zero = bz_like(g, y, 0);
    bz_value report[BZ_REPORT_COUNT] = {zero, bz_like(g, y, NAN), zero, zero};
    score(g, &trainer->settings, y, g->inputs.items[g->inputs.count - 2], report);
    if (job->mode == BZ_TRAINING && !bz_graph_failed(g))
        update(g, trainer, values + 1, report);
    g->origin = "loss";
    for (int i = 0; i < BZ_REPORT_COUNT; i++)
        report[i] = bz_with_rank(g, report[i], 1);
    bz_output(g, bz_concat(g, BZ_REPORT_COUNT, report, 0));
}
