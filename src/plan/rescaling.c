/* Finding what follows a product of 8-bit integers, in the order of engine/rescaling.h. */
#include "engine/rescaling.h"
#include "plan/walk.h"

#include <math.h>

static bool is_unit_before(bz_value v, int end) {
    for (int axis = 0; axis < end; axis++)
        if (!bz_dim_is(v->shape.dims[axis], 1))
            return false;
    return true;
}

static bool goes_by_column(const bz_chain_walk *w, bz_value v) {
    return is_unit_before(v, v->shape.rank) || bz_is_bias(v, w->chain.nodes[0]);
}

static bool goes_by_row(const bz_chain_walk *w, bz_value v) {
    bz_shape shape = w->value->shape;
    shape.dims[shape.rank - 1] = bz_dim_of(1);
    return bz_shape_same(&v->shape, &shape);
}

static bz_value next_map(bz_chain_walk *w, bz_function function) {
    bz_take_reshape(w);
    bz_value node = bz_next_reader(w, 1);
    bool commutes = function != BZ_SUB && function != BZ_DIV;
    return node && bz_is_map(node, function) && (commutes || node->inputs[0] == w->value) ? node : NULL;
}

/* Returns the position of the other operand, or 0. */
static int take_map(bz_chain_walk *w, bz_function function, bool (*suits)(const bz_chain_walk *, bz_value)) {
    bz_value node = next_map(w, function), operand = bz_other_argument(w, node, function);
    if (!operand || !suits(w, operand))
        return 0;
    bz_take_node(w, node);
    return bz_take_operand(w, operand);
}

static bool take_number(bz_chain_walk *w, bz_function function, float *number) {
    bz_value node = next_map(w, function);
    if (!bz_is_scalar(bz_other_argument(w, node, function), number))
        return false;
    bz_take_node(w, node);
    return true;
}

static bool take_unary(bz_chain_walk *w, bz_function function, braze_dtype type) {
    bz_value node = next_map(w, function);
    if (!node || node->type != type)
        return false;
    bz_take_node(w, node);
    return true;
}

static bz_coding take_coding(bz_chain_walk *w) {
    bz_chain_walk trial = *w;
    bz_coding c = {true, take_map(&trial, BZ_MUL, goes_by_column)};
    /* The kernels divide by correcting a product with the reciprocal, which must not overflow or underflow. */
    if (!c.factors && take_number(&trial, BZ_DIV, &c.divisor) && !(c.divisor > 0x1p-100F && c.divisor < 0x1p100F))
        return (bz_coding){0};
    bool rounds = take_unary(&trial, BZ_ROUND, BRAZE_FLOAT32);
    take_number(&trial, BZ_ADD, &c.zero);
    float lowest, highest;
    if (!rounds || !take_number(&trial, BZ_MAX, &lowest) || !take_number(&trial, BZ_MIN, &highest) ||
        !take_unary(&trial, BZ_CAST, BRAZE_UINT8) || lowest != 0 || highest != UINT8_MAX ||
        c.zero != fminf(fmaxf(floorf(c.zero), 0), UINT8_MAX))
        return (bz_coding){0};
    *w = trial;
    return c;
}

static void take_inner_coding(bz_chain_walk *w, bz_rescaling *r) {
    bz_chain_walk trial = *w;
    bz_coding c = take_coding(&trial);
    float zero = 0, scale = 1;
    if (!c.is_used || !take_unary(&trial, BZ_CAST, BRAZE_FLOAT32))
        return;
    take_number(&trial, BZ_SUB, &zero);
    take_number(&trial, BZ_MUL, &scale);
    if (zero != c.zero)
        return;
    r->inner = c;
    r->inner_scale = scale;
    *w = trial;
}

/* For a free map `function` of a value and a number: that value. Else `v`. */
static bz_value before_number(const bz_chain_walk *w, bz_value v, bz_function function, float *number) {
    bool matches = bz_is_map(v, function) && !w->readers->claimed[v->id] && bz_is_scalar(v->inputs[1], number);
    return matches ? v->inputs[0] : v;
}

/* A dequantised residual is read as its codes. */
static void take_residual(bz_chain_walk *w, bz_rescaling *r) {
    bz_value sum = next_map(w, BZ_ADD), residual = bz_other_argument(w, sum, BZ_ADD);
    if (!residual || !bz_shape_same(&residual->shape, &sum->shape))
        return;
    r->residual_scale = 1;
    bz_value centred = before_number(w, residual, BZ_MUL, &r->residual_scale);
    bz_value wide = before_number(w, centred, BZ_SUB, &r->residual_zero);
    if (bz_is_map(wide, BZ_CAST) && wide->inputs[0]->type == BRAZE_UINT8 && !w->readers->claimed[wide->id]) {
        bz_take_node(w, wide);
        if (centred != wide)
            bz_take_node(w, centred);
        if (residual != centred)
            bz_take_node(w, residual);
        residual = wide->inputs[0];
    }
    w->end.epilogue.residual = bz_take_operand(w, residual);
    bz_take_node(w, sum);
}

/* All that follows the bias. It does not end by decoding for maps, which are quicker on the codes themselves. */
static void take_ending(bz_chain_walk *w, bz_rescaling *r) {
    const bz_chain_walk biased = *w;
    take_inner_coding(w, r);
    take_residual(w, r);
    bz_take_reshape(w);
    w->end.epilogue.activation = bz_take_activation(w);
    r->outer = take_coding(w);
    bz_value reader = w->readers->last[w->value->id];
    if (r->inner.is_used && !w->end.epilogue.residual && !r->outer.is_used && reader && reader->op == BZ_OP_MAP) {
        *w = biased;
        r->inner = (bz_coding){0};
        r->outer = take_coding(w);
    }
}

void bz_take_rescaling(bz_chain_walk *w, bz_graph *g) {
    bz_rescaling r = {.offsets = take_map(w, BZ_SUB, goes_by_column)};
    r.row_offsets = take_map(w, BZ_SUB, goes_by_row);
    r.offsets = r.offsets ? r.offsets : take_map(w, BZ_SUB, goes_by_column);
    if (take_unary(w, BZ_CAST, BRAZE_FLOAT32)) {
        r.scales = take_map(w, BZ_MUL, goes_by_column);
        w->end.epilogue.bias = take_map(w, BZ_ADD, goes_by_column);
        take_ending(w, &r);
    }
    if (w->value->op == BZ_OP_RESHAPE) /* its readers would look through it */
        w->end.node_count--;
    bz_rescaling *kept = w->end.node_count > 1 ? bz_graph_allocate(g, 1, sizeof r) : NULL;
    if (!kept)
        return;
    *kept = r;
    w->end.epilogue.rescaling = kept;
    w->chain.ends[w->chain.end_count++] = w->end;
}
