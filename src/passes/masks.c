/* A constant mask is judged by its elements, and any other by its formula. */
#include "passes/masks.h"

#include "passes/rules.h"

#include <math.h>

enum { MOST_ELEMENTS = 1 << 22, DEEPEST = 8 };

/* The causal flag hides a key from every score, so the lowest float16, which a score can fall below, does not count. */
#define HIDING bz_hiding_bias(BRAZE_FLOAT32)

static bz_mask classify_elements(bz_graph *g, bz_value bias, bz_dim queries, bz_dim keys) {
    bz_tensor t;
    if (!bz_known_tensor(g, bias, &t))
        return BZ_MASK_OTHER;
    int64_t rows = t.dims[t.rank - 2], columns = t.dims[t.rank - 1], count = bz_tensor_count(&t);
    bool zero = true, causal = bz_dim_is(queries, rows) && bz_dim_is(keys, columns) && columns >= rows;
    for (int64_t i = 0; i < count && (zero || causal); i++) {
        double element = bz_tensor_real(&t, i);
        zero &= element == 0;
        causal &= i % columns <= i / columns % rows + columns - rows ? element == 0 : element <= HIDING;
    }
    return zero ? BZ_MASK_ZERO : causal ? BZ_MASK_CAUSAL : BZ_MASK_OTHER;
}

/* An integer that is query * s + key * t + rest, at position (s, t). */
typedef struct linear {
    bz_graph *g;
    int64_t query, key;
    bz_dim rest;
} linear;

static void add_dim(linear *sum, bz_dim d, int sign) {
    sum->rest = (sign > 0 ? bz_dim_add : bz_dim_sub)(sum->g, sum->rest, d);
}

static bool same_matrix_shape(bz_value a, bz_value b) {
    return bz_dim_same(bz_size(a, -1), bz_size(b, -1)) && bz_dim_same(bz_size(a, -2), bz_size(b, -2));
}

/* Which of the last two axes the elements run along, if that is the only one that is not 1: -1 or -2. Else 0. */
static int vector_axis(bz_value v) {
    int rank = v->shape.rank;
    if (bz_has_unit_dims(v, 0, rank - 1))
        return -1;
    return bz_has_unit_dims(v, 0, rank - 2) && bz_dim_is(bz_size(v, -1), 1) ? -2 : 0;
}

/* Adds sign * v to `sum`. If `along` is not 0, v is a vector that ends up along that axis. */
static bool add_linear(linear *sum, bz_value v, int sign, int along, int depth) {
    double number;
    along = along ? along : vector_axis(v);
    if (v->type != BRAZE_INT64 || depth == DEEPEST)
        return false;
    if (bz_is_uniform(v, &number)) {
        add_dim(sum, bz_dim_of(fabs(number) < INT32_MAX ? (int64_t)number : 0), sign);
        return fabs(number) < INT32_MAX;
    }
    if (v->op == BZ_OP_EXTENT || v->op == BZ_OP_IOTA) {
        if (v->op == BZ_OP_EXTENT)
            add_dim(sum, v->as.extent, sign);
        else
            *(along == -1 ? &sum->key : &sum->query) += sign;
        return true;
    }
    if (v->op == BZ_OP_RESHAPE && along) {
        int spread = 0;
        for (int axis = 0; axis < v->inputs[0]->shape.rank; axis++)
            spread += !bz_dim_is(bz_size(v->inputs[0], axis), 1);
        return spread <= 1 && add_linear(sum, v->inputs[0], sign, along, depth + 1);
    }
    if (v->op == BZ_OP_RESHAPE)
        return same_matrix_shape(v, v->inputs[0]) && add_linear(sum, v->inputs[0], sign, 0, depth + 1);
    return (bz_is_map(v, BZ_ADD) || bz_is_map(v, BZ_SUB)) && add_linear(sum, v->inputs[0], sign, along, depth + 1) &&
           add_linear(sum, v->inputs[1], bz_is_map(v, BZ_SUB) ? -sign : sign, along, depth + 1);
}

/* Looks through what leaves each matrix as it is. */
static bz_value matrices_of(bz_value v) {
    while ((v->op == BZ_OP_RESHAPE || v->op == BZ_OP_BROADCAST) && same_matrix_shape(v, v->inputs[0]))
        v = v->inputs[0];
    return v;
}

/* Whether `condition` has the value `truth` exactly where t <= s + T - S. */
static bool is_causal_condition(bz_graph *g, bz_value condition, bool truth, bz_dim queries, bz_dim keys) {
    for (condition = matrices_of(condition); bz_is_map(condition, BZ_NOT); truth = !truth)
        condition = matrices_of(condition->inputs[0]);
    if (!bz_is_map(condition, BZ_LESS) && !bz_is_map(condition, BZ_LESS_EQUAL))
        return false;
    /* The key is seen where `slack` is not negative. */
    linear slack = {g, .rest = bz_dim_of(-(bz_is_map(condition, BZ_LESS) == truth))};
    int sign = truth ? 1 : -1;
    if (!add_linear(&slack, condition->inputs[1], sign, 0, 0) || !add_linear(&slack, condition->inputs[0], -sign, 0, 0))
        return false;
    add_dim(&slack, keys, -1);
    add_dim(&slack, queries, 1);
    return slack.query == 1 && slack.key == -1 && bz_dim_is(slack.rest, 0);
}

static bool is_causal_formula(bz_graph *g, bz_value bias, bz_dim queries, bz_dim keys) {
    double chosen, otherwise;
    bias = matrices_of(bias);
    if (!bz_is_map(bias, BZ_SELECT) || !bz_is_uniform(bias->inputs[1], &chosen) ||
        !bz_is_uniform(bias->inputs[2], &otherwise))
        return false;
    return (chosen == 0 || otherwise == 0) && chosen + otherwise <= HIDING &&
           is_causal_condition(g, bias->inputs[0], chosen == 0, queries, keys) &&
           bz_dim_least(g, bz_dim_sub(g, keys, queries)) >= 0;
}

bz_mask bz_classify_mask(bz_graph *g, bz_value bias, bz_dim queries, bz_dim keys) {
    if (bz_is_number(bias, 0))
        return BZ_MASK_ZERO;
    if (is_causal_formula(g, bias, queries, keys))
        return BZ_MASK_CAUSAL;
    if (bz_is_constant(bias) && bz_shape_bound(g, &bias->shape) <= MOST_ELEMENTS)
        return classify_elements(g, bias, queries, keys);
    return BZ_MASK_OTHER;
}
