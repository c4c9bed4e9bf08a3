/* Folds constant scales and shifts into the product or the norm beside them. A product is left as
 * add(product, bias), which is where the planner expects an epilogue to start. New weights are lazy constants, so
 * the old ones keep their values for any other user. */
#include "ir/quantised/quantised.h"
#include "passes/rules.h"

#include <math.h>

/* What an old node is in the new graph, but for a reshape that keeps the last axis. The values are NULL for other
 * nodes. */
typedef struct affine {
    bz_value product;
    bz_value bias;   /* a vector, or NULL */
    bool is_rounded; /* known beforehand, of any old node */
} affine;

/* An infinite factor would turn a sum of products into NaN, and a tiny one the weights into zeros. Tiny factors beside
 * larger ones are a batch norm's dead channels, which many trained networks have. */
static bool is_safe_factor(bz_graph *g, bz_function function, bz_value c) {
    bz_tensor t;
    double limit = sqrt(bz_dtype(c->type)->largest), largest = 0;
    bool safe = bz_known_tensor(g, c, &t);
    for (int64_t i = 0; safe && i < bz_tensor_count(&t); i++) {
        double factor = fabs(function == BZ_DIV ? 1 / bz_tensor_real(&t, i) : bz_tensor_real(&t, i));
        safe = factor <= limit;
        largest = fmax(largest, factor);
    }
    return safe && (largest == 0 || largest >= 1 / limit);
}

/* The product with each of its channels multiplied or divided by the vector `c`, or NULL. */
static bz_value scale_weights(bz_graph *g, bz_value product, bz_function function, bz_value c) {
    bz_value w = product->inputs[1];
    bool grouped = product->op == BZ_OP_CONV_TRANSPOSE && product->as.window.groups > 1;
    if (!bz_is_constant(w) || grouped || !is_safe_factor(g, function, c))
        return NULL;
    if (product->op == BZ_OP_CONV)
        c = bz_move_axis(g, bz_with_rank(g, c, w->shape.rank), -1, 0);
    g->origin = product->origin;
    w = product->op == BZ_OP_MATMUL ? bz_scale_columns(g, w, function, c) : bz_binary(g, function, w, c);
    return bz_copy_node(g, product, (bz_value[]){product->inputs[0], w});
}

static affine fold_into_product(bz_graph *g, affine a, bz_function function, bz_value c) {
    if (!bz_has_unit_dims(c, 0, c->shape.rank - 1))
        return (affine){0};
    c = bz_reshape(g, c, BZ_DIMS(bz_size(c, -1)));
    if (function == BZ_MUL || function == BZ_DIV)
        return (affine){scale_weights(g, a.product, function, c), a.bias ? bz_binary(g, function, a.bias, c) : NULL};
    c = function == BZ_SUB ? bz_unary(g, BZ_NEG, c) : c;
    return (affine){a.product, a.bias ? bz_add(g, a.bias, c) : c};
}

static bz_value fold_into_norm(bz_graph *g, bz_value norm, bz_function function, bz_value c) {
    bz_value scale = norm->inputs[1], bias = norm->inputs[2];
    if (!bz_is_constant(scale) || !bz_is_constant(bias) || !bz_has_unit_dims(c, 0, norm->as.norm.axis))
        return NULL;
    if (function == BZ_ADD || function == BZ_SUB) {
        bias = function == BZ_ADD && bz_is_number(bias, 0) ? c : bz_binary(g, function, bias, c);
    } else if (is_safe_factor(g, function, c)) {
        scale = function == BZ_MUL && bz_is_number(scale, 1) ? c : bz_binary(g, function, scale, c);
        bias = bz_is_number(bias, 0) ? bias : bz_binary(g, function, bias, c);
    } else {
        return NULL;
    }
    g->origin = norm->origin;
    return bz_copy_node(g, norm, (bz_value[]){norm->inputs[0], scale, bias});
}

/* For x + c, x - c, x * c or x / c, where c is a constant and x has no other user: the position of x. Else -1. */
static int foldable_operand(const bz_rewriter *r, bz_value node) {
    bool commutes = bz_is_map(node, BZ_ADD) || bz_is_map(node, BZ_MUL);
    if (!commutes && !bz_is_map(node, BZ_SUB) && !bz_is_map(node, BZ_DIV))
        return -1;
    int side = commutes && bz_is_constant(node->inputs[0]);
    bz_value x = node->inputs[side];
    return bz_is_constant(node->inputs[1 - side]) && r->uses[x->id] == 1 && bz_shape_same(&x->shape, &node->shape)
               ? side
               : -1;
}

static bz_value fold_map(bz_rewriter *r, bz_value node, const bz_value *inputs, int side) {
    bz_graph *g = r->graph;
    affine *forms = r->state, before = forms[node->inputs[side]->id];
    if (inputs[side]->op == BZ_OP_LAYER_NORM)
        return fold_into_norm(g, inputs[side], node->as.function, inputs[1 - side]);
    affine after = before.product ? fold_into_product(g, before, node->as.function, inputs[1 - side]) : before;
    if (!after.product)
        return NULL;
    forms[node->id] = after;
    return bz_reshape(g, after.bias ? bz_add(g, after.product, after.bias) : after.product, node->shape);
}

/* A number that scales a product's input, and nothing else, can scale its weights instead. Else NULL.
 * One that is far from 1 brings the input into range, which float16 will need if the precision is lowered. */
static bz_value fold_input_scale(bz_rewriter *r, bz_value node, bz_value product) {
    const double widest = 256;
    double number;
    bz_value x = bz_operand_beside_number(product->inputs[0], BZ_MUL, &number);
    if (!x || fabs(number) > widest || fabs(number) < 1 / widest || r->uses[node->inputs[0]->id] != 1 ||
        !bz_shape_same(&x->shape, &product->inputs[0]->shape))
        return NULL;
    bz_value scaled = scale_weights(r->graph, product, BZ_MUL, bz_like(r->graph, x, number));
    return scaled ? bz_copy_node(r->graph, product, (bz_value[]){x, scaled->inputs[1]}) : NULL;
}

static bz_value fold(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    affine *forms = r->state;
    if (!bz_is_float(node->type) || bz_is_constant(node))
        return bz_copy_node(r->graph, node, inputs);
    /* Divided weights are rounded, which would move a quotient that is then quantised across a tie. */
    int side = bz_is_map(node, BZ_DIV) && forms[node->id].is_rounded ? -1 : foldable_operand(r, node);
    bz_value v = side < 0 ? NULL : fold_map(r, node, inputs, side);
    if (v)
        return v;
    v = bz_copy_node(r->graph, node, inputs);
    if (v->op == node->op && (v->op == BZ_OP_MATMUL || v->op == BZ_OP_CONV || v->op == BZ_OP_CONV_TRANSPOSE)) {
        bz_value folded = fold_input_scale(r, node, v);
        v = forms[node->id].product = folded ? folded : v;
    }
    if (node->op == BZ_OP_RESHAPE && r->uses[node->inputs[0]->id] == 1 && node->shape.rank > 0 &&
        bz_dim_same(bz_size(node, -1), bz_size(node->inputs[0], -1)))
        forms[node->id] = forms[node->inputs[0]->id];
    return v;
}

bool bz_fold_affine(bz_graph **g, bz_error *err) {
    affine *forms = bz_allocate((*g)->nodes.count, sizeof *forms, err);
    for (size_t id = (*g)->nodes.count; forms && id-- > 0;) {
        bz_value v = (*g)->nodes.items[id];
        if (bz_is_map(v, BZ_ROUND) || (bz_op_is_view(v->op) && forms[id].is_rounded))
            forms[v->inputs[0]->id].is_rounded = true;
    }
    bool done = forms && bz_graph_rewrite(g, fold, forms, err);
    bz_free(forms);
    return done;
}
