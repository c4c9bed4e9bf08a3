/* Moves float32 work to float16 or bfloat16. Products take and give the narrow type, and what follows them keeps it,
 * since kernels compute in float32 and only store narrow values. What may leave the narrow range stays float32, as
 * does all that follows it up to the next product or the end of a norm. */
#include "ir/quantised/quantised.h"
#include "passes/rules.h"

#include <math.h>

enum { NARROWEST_EMBEDDING = 32 };
#define SMALLEST_NORMAL_HALF 0x1p-14

typedef struct lowering {
    braze_dtype narrow;
    bool *stays_wide; /* for each old node */
} lowering;

static bz_value clamped(bz_graph *g, bz_value x, braze_dtype type) {
    return bz_clamp(g, x, bz_like(g, x, -bz_dtype(type)->largest), bz_like(g, x, bz_dtype(type)->largest));
}

/* Finite values stay finite, so that a mask's lowest float32 still sums to a number. */
static bz_value saturated(bz_graph *g, bz_value x, braze_dtype type) {
    bz_value infinite = bz_binary(g, BZ_EQUAL, bz_unary(g, BZ_ABS, x), bz_like(g, x, INFINITY));
    return bz_select(g, infinite, x, clamped(g, x, type));
}

static bool is_product(bz_value v) {
    return v->op == BZ_OP_MATMUL || v->op == BZ_OP_CONV || v->op == BZ_OP_CONV_TRANSPOSE ||
           v->op == BZ_OP_CONV_WEIGHTS || v->op == BZ_OP_ATTENTION;
}

/* A gather of long rows from a constant. Short ones are likelier to be coordinates, which need their digits. */
static bool is_embedding(const bz_graph *g, bz_value v) {
    return v->op == BZ_OP_GATHER && bz_is_constant(v->inputs[0]) && v->as.axis < v->shape.rank - 1 &&
           bz_dim_bound(g, bz_size(v, -1)) >= NARROWEST_EMBEDDING;
}

/* For views of a value that was widened from `type`, as stored state is: the same views of that value. Else NULL. */
static bz_value before_widening(bz_graph *g, bz_value x, braze_dtype type) {
    if (bz_is_map(x, BZ_CAST))
        return x->inputs[0]->type == type ? x->inputs[0] : NULL;
    bz_value inner = bz_op_is_view(x->op) ? before_widening(g, x->inputs[0], type) : NULL;
    return inner ? bz_copy_node(g, x, &inner) : NULL;
}

static bz_value narrow_input(bz_graph *g, bz_value node, int index, bz_value x, braze_dtype type) {
    if (x->type == type)
        return x;
    bz_value narrow = is_product(node) ? bz_quantised_as(g, x, type) : NULL;
    narrow = narrow ? narrow : before_widening(g, x, type);
    if (narrow)
        return narrow;
    bool is_mask = node->op == BZ_OP_ATTENTION && index == 3;
    if (is_mask || !(is_product(node) || is_embedding(g, node)))
        x = saturated(g, x, type);
    else if (bz_is_constant(x))
        x = clamped(g, x, type);
    return bz_cast(g, x, type);
}

/* An epsilon would round to zero, and a huge factor to another number. */
static bool has_extreme_number(bz_value node, braze_dtype type) {
    bool scales = node->as.function == BZ_MUL || node->as.function == BZ_DIV;
    for (int i = 0; i < node->input_count && type == BRAZE_FLOAT16; i++) {
        double number;
        if (bz_is_uniform(node->inputs[i], &number) && number != 0 &&
            (fabs(number) < SMALLEST_NORMAL_HALF || (scales && fabs(number) > bz_dtype(type)->largest)))
            return true;
    }
    return false;
}

static bool map_needs_width(bz_value node, braze_dtype type) {
    switch (node->as.function) {
    case BZ_CAST: return bz_is_float(node->inputs[0]->type) && node->type == BRAZE_FLOAT32;
    case BZ_BITCAST:
    case BZ_EXP:
    case BZ_EXPM1:
    case BZ_SINH:
    case BZ_COSH:
    case BZ_POW: return true;
    default:
        return (node->as.function == BZ_MUL && node->inputs[0] == node->inputs[1]) || has_extreme_number(node, type);
    }
}

static bool accumulates(bz_reduction kind) { return kind == BZ_REDUCE_SUM || kind == BZ_REDUCE_PRODUCT; }

static bool needs_width(bz_value node, braze_dtype type) {
    switch (node->op) {
    case BZ_OP_MAP: return map_needs_width(node, type);
    case BZ_OP_REDUCE: return accumulates(node->as.reduce.kind);
    case BZ_OP_POOL: return accumulates(node->as.window.reduction);
    case BZ_OP_SCATTER: return accumulates(node->as.scatter.kind);
    case BZ_OP_COLLECTIVE: /* the other ranks expect its type */
    case BZ_OP_RECURRENCE: /* the next state has the type of the first */
    case BZ_OP_CELLS:
    case BZ_OP_SCAN: return true;
    default: return false;
    }
}

static bool goes_narrow(const bz_rewriter *r, bz_value node, const bz_value *inputs) {
    lowering *l = r->state;
    if (node->type == BRAZE_FLOAT32 && (is_product(node) || is_embedding(r->old, node)))
        return node->dependence == BZ_ON_DATA;
    bool follows = false, wide = needs_width(node, l->narrow);
    for (int i = 0; i < node->input_count; i++) {
        follows |= inputs[i]->type != node->inputs[i]->type;
        wide |= l->stays_wide[node->inputs[i]->id];
    }
    l->stays_wide[node->id] = wide && node->type == BRAZE_FLOAT32 && node->dependence == BZ_ON_DATA;
    return follows && !wide;
}

/* Input `index` of a map of `function`, behind any views; NULL if `v` is NULL or no such map. */
static bz_value argument(bz_value v, bz_function function, int index) {
    v = v && bz_is_map(v, function) ? v->inputs[index] : NULL;
    while (v && bz_op_is_view(v->op))
        v = v->inputs[0];
    return v;
}

/* x * (scale / deviation) + bias, as batch and group norms end, is back in the range of activations. */
static bool ends_norm(const lowering *l, bz_value node) {
    bz_value variance = argument(argument(argument(argument(node, BZ_ADD, 0), BZ_MUL, 1), BZ_DIV, 1), BZ_SQRT, 0);
    return variance && l->stays_wide[variance->id] && l->stays_wide[node->id];
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    const lowering *l = r->state;
    bool narrow = goes_narrow(r, node, inputs);
    bz_value *typed = (bz_value *)bz_graph_allocate(g, (size_t)node->input_count, sizeof(bz_value));
    for (int i = 0; typed && i < node->input_count; i++) {
        braze_dtype type = node->inputs[i]->type;
        typed[i] = narrow && type == BRAZE_FLOAT32 ? narrow_input(g, node, i, inputs[i], l->narrow)
                                                   : bz_cast(g, inputs[i], type);
    }
    bz_value copy = bz_copy_node(g, node, typed);
    if (!ends_norm(l, node))
        return copy;
    l->stays_wide[node->id] = false;
    return bz_cast(g, copy, l->narrow);
}

bool bz_lower_precision(bz_graph **g, braze_dtype narrow, bz_error *err) {
    lowering l = {narrow, bz_allocate((*g)->nodes.count, sizeof(bool), err)};
    bool done = l.stays_wide && bz_graph_rewrite(g, rule, &l, err);
    bz_free(l.stays_wide);
    return done;
}
