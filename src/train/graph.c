/* What a training step adds to the forward graph: the loss, its gradients and the optimiser's update. */
#include "autodiff/autodiff.h"
#include "lower/idioms.h"
#include "lower/ops/common/adam.h"
#include "train/ranks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bz_value is_finite(bz_graph *g, bz_value x) {
    return bz_less(g, bz_unary(g, BZ_ABS, x), bz_like(g, x, INFINITY));
}

static bz_value factor(bz_graph *g, int which) { return bz_pick(g, g->inputs.items[g->inputs.count - 1], 0, which); }

/* Replaces a weight, state[0], and the moments that follow it, provided that the step is sound. */
static void optimise(bz_graph *g, const bz_training_settings *s, bz_value *state, bz_value gradient,
                     bz_value is_sound) {
    bz_value decay = s->weight_decay > 0 ? bz_times(g, state[0], s->weight_decay) : NULL;
    if (decay && s->optimizer != BZ_ADAMW)
        gradient = bz_add(g, gradient, decay);
    bz_value direction = gradient, moments[BZ_MOST_MOMENTS] = {0};
    if (s->optimizer == BZ_ADAGRAD) {
        moments[0] = bz_add(g, state[1], bz_square(g, gradient));
        direction = bz_div(g, gradient, bz_plus(g, bz_unary(g, BZ_SQRT, moments[0]), s->epsilon));
    } else if (s->optimizer != BZ_SGD) {
        bz_adam adam = {s->beta1, s->beta2, s->epsilon, state[1], state[2]};
        bz_adam_observe(g, &adam, gradient);
        moments[0] = adam.mean;
        moments[1] = adam.squares;
        /* As in PyTorch, each average is corrected before epsilon is added. */
        adam.mean = bz_mul(g, adam.mean, factor(g, BZ_FIRST_CORRECTION));
        adam.squares = bz_mul(g, adam.squares, factor(g, BZ_SECOND_CORRECTION));
        direction = bz_adam_direction(g, &adam);
    } else if (s->momentum > 0) {
        direction = moments[0] = bz_add(g, bz_times(g, state[1], s->momentum), gradient);
    }
    if (decay && s->optimizer == BZ_ADAMW)
        direction = bz_add(g, direction, decay);
    for (int i = 0; i < BZ_MOST_MOMENTS && moments[i]; i++)
        state[1 + i] = bz_select(g, is_sound, moments[i], state[1 + i]);
    state[0] = bz_select(g, is_sound, bz_sub(g, state[0], bz_mul(g, factor(g, BZ_RATE), direction)), state[0]);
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

/* The graph's inputs for the weights and statistics, with equal shapes side by side: those can share kernels. */
typedef struct roster {
    bz_value *items;
    size_t count;
} roster;

static int by_shape(const void *left, const void *right) {
    bz_value a = *(const bz_value *)left, b = *(const bz_value *)right;
    int64_t order = a->shape.rank - b->shape.rank;
    for (int axis = 0; order == 0 && axis < a->shape.rank; axis++)
        order = a->shape.dims[axis].constant - b->shape.dims[axis].constant;
    return order ? (order > 0) - (order < 0) : a->id - b->id;
}

static roster roster_of(bz_graph *g, const braze_trainer *trainer) {
    roster r = {bz_graph_allocate(g, trainer->state.count, sizeof(bz_value))};
    for (size_t i = 0; r.items && i < trainer->state.count; i++)
        if (!trainer->state.items[i].moment)
            r.items[r.count++] = g->inputs.items[i];
    if (r.items)
        qsort((void *)r.items, r.count, sizeof(bz_value), by_shape);
    return r;
}

static bz_value added(bz_graph *g, bz_value sum, bz_value term) { return sum ? bz_add(g, sum, term) : term; }

/* The squares of all gradients of one shape are added up first, and then need only one reduction. NULL for none. */
static bz_value sum_of_squares(bz_graph *g, roster r, const bz_value *gradients) {
    bz_value total = NULL, squares = NULL;
    for (size_t turn = 0; turn < r.count; turn++) {
        bz_value gradient = gradients[r.items[turn]->as.index];
        if (gradient && squares && !bz_shape_same(&gradient->shape, &squares->shape)) {
            total = added(g, total, bz_over_all(g, BZ_REDUCE_SUM, squares));
            squares = NULL;
        }
        squares = gradient ? added(g, squares, bz_square(g, gradient)) : squares;
    }
    return squares ? added(g, total, bz_over_all(g, BZ_REDUCE_SUM, squares)) : NULL;
}

/* For each piece of state, the rows that stand for its gradient, if any do. `gradients` then keeps their distinct ones.
 */
static const bz_rows *find_rows(bz_graph *g, const braze_trainer *trainer, bz_value *gradients) {
    bz_rows *rows = gradients ? bz_graph_allocate(g, trainer->state.count, sizeof *rows) : NULL;
    for (size_t i = 0; rows && i < trainer->state.count; i++) {
        g->origin = g->inputs.items[i]->origin;
        if (gradients[i] && (rows[i] = bz_rows_of(g, &trainer->settings, gradients[i])).indices)
            gradients[i] = rows[i].distinct;
    }
    g->origin = "loss";
    return rows;
}

static void optimise_rows(bz_graph *g, const braze_trainer *trainer, bz_value *state, const bz_rows *rows,
                          bz_value gradient, bz_value is_sound) {
    bz_value taken[1 + BZ_MOST_MOMENTS];
    for (int j = 0; j <= BZ_MOST_MOMENTS; j++)
        taken[j] = bz_take_rows(g, state[j <= trainer->moment_count ? j : 0], rows);
    optimise(g, &trainer->settings, taken, gradient, is_sound);
    for (int j = 0; j <= bz_min(trainer->moment_count, BZ_MOST_MOMENTS); j++)
        state[j] = bz_put_rows(g, state[j], rows, taken[j]);
}

static void update(bz_graph *g, const braze_trainer *trainer, bz_value loss, const bz_value *changes,
                   bz_value *report) {
    const bz_training_settings *s = &trainer->settings;
    bz_value *gradients = gradients_of(g, trainer, loss);
    changes = bz_sum_over_ranks(g, trainer, gradients, changes);
    const bz_rows *rows = find_rows(g, trainer, gradients);
    const bz_value *old = g->inputs.items;
    roster r = roster_of(g, trainer);
    bz_value *renewed = bz_graph_allocate(g, trainer->state.count, sizeof(bz_value));
    bz_value zero = bz_real(g, trainer->real, 0), squares = rows ? sum_of_squares(g, r, gradients) : NULL;
    if (!squares || !renewed) {
        bz_graph_fail(g, BRAZE_BAD_MODEL, "there is nothing to train: the loss has no gradient for any weight");
        return;
    }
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
                               bz_equal(g, bz_add(g, report[BZ_LABELS_PAST_CLASSES], report[BZ_FAULTS]), zero));

    memcpy((void *)renewed, (const void *)old, trainer->state.count * sizeof(bz_value));
    for (size_t turn = 0; turn < r.count; turn++) {
        size_t i = (size_t)r.items[turn]->as.index;
        g->origin = old[i]->origin;
        bz_value gradient = rows[i].indices ? rows[i].gradients : gradients[i];
        if (gradient && trainer->scales_loss) /* what it is made from may likewise have overflowed unseen */
            gradient = bz_where(g, is_finite(g, gradient), gradient, 0);
        if (trainer->state.items[i].is_statistic)
            renewed[i] = bz_select(g, is_sound, bz_add(g, old[i], bz_cast(g, changes[i], trainer->real)), old[i]);
        else if (rows[i].indices)
            optimise_rows(g, trainer, renewed + i, &rows[i], bz_mul(g, gradient, shrink), is_sound);
        else if (gradient)
            optimise(g, s, renewed + i, bz_mul(g, gradient, shrink), is_sound);
    }
    for (size_t i = 0; i < trainer->state.count; i++)
        bz_output(g, renewed[i]);
}

void bz_finish_step(bz_graph *g, const bz_job *job, const bz_value *values) {
    const braze_trainer *trainer = job->details;
    g->origin = "loss";
    if (!bz_is_float(values[0]->type))
        bz_graph_fail(g, BRAZE_BAD_MODEL, "the output has type %s, but a loss needs floats",
                      bz_dtype(values[0]->type)->name);
    bz_value y = bz_cast(g, values[0], trainer->real), zero = bz_like(g, y, 0);
    bz_value report[BZ_REPORT_COUNT] = {zero, bz_like(g, y, NAN), zero, zero, zero, zero};
    if (job->mode == BZ_TRAINING)
        report[BZ_FAULTS] = bz_count_faults(g, trainer->real);
    bz_value labels = g->inputs.items[g->inputs.count - 2];
    bz_score_output(g, &trainer->settings, y, labels, report);
    if (job->mode == BZ_TRAINING && !bz_graph_failed(g))
        update(g, trainer, bz_pool_scores(g, trainer, y, labels, report), values + 1, report);
    g->origin = "loss";
    for (int i = 0; i < BZ_REPORT_COUNT; i++)
        report[i] = bz_with_rank(g, report[i], 1);
    bz_output(g, bz_concat(g, BZ_REPORT_COUNT, report, 0));
}
