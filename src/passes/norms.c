/* Recognises layer norm, RMS norm and softmax that are spelt out. A reduction keeps its axes, so statistics that
 * broadcast along other axes have a reshape in between, and do not match. The scale and the bias that follow a norm
 * join it later, in affine folding. */
#include "passes/rules.h"

static bool is_reduction(bz_value v, bz_reduction kind) { return v->op == BZ_OP_REDUCE && v->as.reduce.kind == kind; }

/* For x - reduction(x) over `axes`: x. Else NULL. */
static bz_value before_subtracting(bz_value v, bz_reduction kind, unsigned axes) {
    if (!bz_is_map(v, BZ_SUB))
        return NULL;
    bz_value x = v->inputs[0], taken = v->inputs[1];
    return is_reduction(taken, kind) && taken->inputs[0] == x && taken->as.reduce.axes == axes ? x : NULL;
}

/* sqrt(mean(of * of) + epsilon), over the axes from `axis` on. */
typedef struct deviation {
    bz_value of;
    unsigned axes;
    int axis;
    double epsilon;
} deviation;

static bool match_deviation(bz_value v, deviation *d) {
    if (!bz_is_map(v, BZ_SQRT))
        return false;
    bz_value mean = bz_operand_beside_number(v->inputs[0], BZ_ADD, &d->epsilon);
    if (!mean || !is_reduction(mean, BZ_REDUCE_MEAN))
        return false;
    bz_value square = mean->inputs[0];
    if (!bz_is_map(square, BZ_MUL) || square->inputs[0] != square->inputs[1])
        return false;
    d->of = square->inputs[0];
    d->axes = mean->as.reduce.axes;
    d->axis = __builtin_ctz(d->axes);
    return bz_has_unit_dims(mean, d->axis, mean->shape.rank) && bz_shape_same(&v->shape, &mean->shape);
}

static bool match_reciprocal_deviation(bz_value v, deviation *d) {
    return bz_is_map(v, BZ_DIV) && bz_is_number(v->inputs[0], 1) && match_deviation(v->inputs[1], d);
}

/* For a product that has `factor` as an operand: the other one. Else NULL. */
static bz_value cofactor(bz_value v, bz_value factor) {
    if (!bz_is_map(v, BZ_MUL) || (v->inputs[0] != factor && v->inputs[1] != factor))
        return NULL;
    return v->inputs[v->inputs[0] == factor];
}

/* y / deviation(y), or y * (1 / deviation(y)). */
static bz_value match_standardised(bz_rewriter *r, bz_value node) {
    deviation d;
    bool found = bz_is_map(node, BZ_DIV) && match_deviation(node->inputs[1], &d) && d.of == node->inputs[0];
    for (int i = 0; i < 2 && !found && bz_is_map(node, BZ_MUL); i++)
        found = match_reciprocal_deviation(node->inputs[i], &d) && d.of == node->inputs[1 - i];
    if (!found || !bz_shape_same(&node->shape, &d.of->shape))
        return NULL;
    bz_value x = before_subtracting(d.of, BZ_REDUCE_MEAN, d.axes);
    return bz_layer_norm(r->graph, r->mapped[(x ? x : d.of)->id], NULL, NULL, d.axis, d.epsilon, x != NULL);
}

/* TensorFlow's x * f + (bias - mean * f), where f = scale / deviation(x - mean). */
static bz_value match_distributed(bz_rewriter *r, bz_value scaled, bz_value shift) {
    if (!bz_is_map(scaled, BZ_MUL) || !bz_is_map(shift, BZ_SUB))
        return NULL;
    for (int choice = 0; choice < 4; choice++) {
        bz_value f = scaled->inputs[choice / 2], x = scaled->inputs[1 - choice / 2];
        deviation d;
        if (!bz_is_map(f, BZ_MUL) || !match_reciprocal_deviation(f->inputs[choice % 2], &d))
            continue;
        bool same = before_subtracting(d.of, BZ_REDUCE_MEAN, d.axes) && d.of->inputs[0] == x &&
                    cofactor(shift->inputs[1], f) == d.of->inputs[1] && bz_shape_same(&scaled->shape, &x->shape);
        if (same)
            return bz_layer_norm(r->graph, r->mapped[x->id], r->mapped[f->inputs[1 - choice % 2]->id],
                                 r->mapped[shift->inputs[0]->id], d.axis, d.epsilon, true);
    }
    return NULL;
}

/* exp(d) / sum(exp(d)), or d - log(sum(exp(d))), where d = x - max(x). */
static bz_value match_softmax(bz_rewriter *r, bz_value node) {
    bool logarithm = bz_is_map(node, BZ_SUB) && bz_is_map(node->inputs[1], BZ_LOG);
    if (!logarithm && !bz_is_map(node, BZ_DIV))
        return NULL;
    bz_value sum = logarithm ? node->inputs[1]->inputs[0] : node->inputs[1];
    if (!is_reduction(sum, BZ_REDUCE_SUM) || !bz_is_map(sum->inputs[0], BZ_EXP))
        return NULL;
    bz_value e = sum->inputs[0];
    unsigned axes = sum->as.reduce.axes;
    bz_value x = before_subtracting(e->inputs[0], BZ_REDUCE_MAX, axes);
    if (!x || node->inputs[0] != (logarithm ? e->inputs[0] : e) || __builtin_popcount(axes) != 1)
        return NULL;
    return bz_softmax(r->graph, r->mapped[x->id], __builtin_ctz(axes), logarithm);
}

bz_value bz_recognise_norm(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_value found = NULL;
    if (node->op == BZ_OP_MAP && bz_is_float(node->type)) {
        found = match_standardised(r, node);
        found = found ? found : match_softmax(r, node);
        for (int i = 0; i < 2 && !found && bz_is_map(node, BZ_ADD); i++)
            if (bz_shape_same(&node->shape, &node->inputs[i]->shape))
                found = match_distributed(r, node->inputs[i], node->inputs[1 - i]);
    }
    return found ? found : bz_copy_node(r->graph, node, inputs);
}
