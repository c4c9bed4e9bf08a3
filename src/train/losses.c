/* The losses that a trainer adds to a model's output. */
#include "lower/idioms.h"
#include "lower/ops/common/ranking.h"
#include "train/trainer.h"

bz_value bz_over_all(bz_graph *g, bz_reduction kind, bz_value x) {
    unsigned all = bz_axes_from(0, x->shape.rank);
    return all ? bz_drop_axes(g, bz_reduce(g, kind, x, all), all) : x;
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
    bz_dim classes = shape.dims[axis];
    shape.dims[axis] = bz_dim_of(1);
    labels = bz_cast(g, labels_like(g, labels, shape, y), BRAZE_INT64);
    bz_value is_label = bz_equal(g, labels, bz_iota_along(g, y->shape.rank, axis, classes));
    bz_value is_right = bz_equal(g, labels, bz_reduce(g, BZ_REDUCE_ARGMAX, y, 1U << axis));
    bz_value is_counted = bz_at_most(g, bz_like(g, labels, 0), labels);
    bz_value is_past = bz_at_most(g, bz_extent(g, classes), labels);
    report[BZ_LABELS_COUNTED] = bz_over_all(g, BZ_REDUCE_SUM, bz_cast(g, is_counted, y->type));
    bz_value count = bz_binary(g, BZ_MAX, report[BZ_LABELS_COUNTED], bz_like(g, y, 1));
    bz_value total = bz_over_all(g, BZ_REDUCE_SUM, bz_where(g, is_label, bz_softmax(g, y, axis, true), 0));
    report[BZ_LOSS] = bz_div(g, bz_sub(g, bz_like(g, y, 0), total), count);
    report[BZ_ACCURACY] = bz_div(g, bz_over_all(g, BZ_REDUCE_SUM, bz_cast(g, is_right, y->type)), count);
    report[BZ_LABELS_PAST_CLASSES] = bz_over_all(g, BZ_REDUCE_SUM, bz_cast(g, is_past, y->type));
}

/* softplus(y) - y * target. Its two smooth halves make the slope right at y = 0, where a new model may well start. */
static bz_value binary_cross_entropy(bz_graph *g, bz_value y, bz_value target) {
    bz_value is_negative = bz_less(g, y, bz_like(g, y, 0));
    bz_value tail = bz_unary(g, BZ_EXP, bz_select(g, is_negative, y, bz_unary(g, BZ_NEG, y)));
    bz_value linear = bz_mul(g, y, bz_sub(g, bz_select(g, is_negative, bz_like(g, y, 0), bz_like(g, y, 1)), target));
    return bz_add(g, linear, bz_unary(g, BZ_LOG1P, tail));
}

/* One less the lists' mean NDCG. That has no slope, so a term of value zero lends it the lambdas as one. */
static bz_value ranking_loss(bz_graph *g, bz_value y, bz_value labels, bool linear_gain) {
    while (y->shape.rank > 1 && bz_dim_is(bz_size(y, -1), 1))
        y = bz_squeeze(g, y, -1);
    labels = bz_cast(g, labels_like(g, labels, y->shape, y), y->type);
    bz_shape lists = BZ_DIMS(bz_shape_product(g, &y->shape, 0, y->shape.rank - 1), bz_size(y, -1));
    labels = bz_reshape(g, labels, lists);
    bz_value present = bz_unary(g, BZ_NOT, bz_less(g, labels, bz_like(g, labels, 0)));
    y = bz_where(g, present, bz_reshape(g, y, lists), 0);
    bz_value scores = bz_detached(g, y);
    bz_lambdas found = bz_lambda_rank(
        g, &(bz_ranking){scores, labels, present, linear_gain, .dcg_as_loss = true, .is_normalised = true});
    bz_value slopes = bz_sum_along(g, bz_mul(g, bz_sub(g, y, scores), found.lambdas), 1);
    return bz_over_all(g, BZ_REDUCE_MEAN, bz_add(g, found.losses, slopes));
}

void bz_score_output(bz_graph *g, const bz_training_settings *s, bz_value y, bz_value labels, bz_value *report) {
    int axis = s->loss == BZ_CROSS_ENTROPY ? bz_axis(g, s->class_axis, y->shape.rank) : 0;
    if (s->loss == BZ_CROSS_ENTROPY && !bz_is_float(labels->type)) {
        score_classes(g, y, labels, axis, report);
        return;
    }
    if (s->loss == BZ_LAMBDA_RANK || s->loss == BZ_LINEAR_LAMBDA_RANK) {
        report[BZ_LOSS] = ranking_loss(g, y, labels, s->loss == BZ_LINEAR_LAMBDA_RANK);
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
    report[BZ_LOSS] = bz_over_all(g, BZ_REDUCE_MEAN, each);
}
