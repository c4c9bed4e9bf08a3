#include "plan/walk.h"

#include <math.h>

enum { ACTIVATION_NODES = 6 }; /* the most that one takes, its constants included */

bz_value bz_other_argument(const bz_chain_walk *w, bz_value node, bz_function function) {
    if (!node || !bz_is_map(node, function) || !bz_shape_same(&node->shape, &w->value->shape))
        return NULL;
    return node->inputs[0] == w->value ? node->inputs[1] : node->inputs[1] == w->value ? node->inputs[0] : NULL;
}

bool bz_is_scalar(bz_value v, float *number) {
    double real;
    bool scalar = v && v->op == BZ_OP_CONSTANT && bz_is_uniform(v, &real) && (double)(float)real == real;
    for (int axis = 0; scalar && axis < v->shape.rank; axis++)
        scalar = bz_dim_is(v->shape.dims[axis], 1);
    if (scalar)
        *number = (float)real;
    return scalar;
}

bool bz_is_bias(bz_value v, bz_value anchor) {
    bool bias = bz_dim_same(bz_size(v, -1), bz_size(anchor, -1));
    for (int axis = 0; axis < v->shape.rank - 1; axis++)
        bias &= bz_dim_is(v->shape.dims[axis], 1);
    return bias;
}

static bool take_addend(bz_chain_walk *w) {
    bz_value anchor = w->chain.nodes[0], sum = bz_next_reader(w, 1), addend = bz_other_argument(w, sum, BZ_ADD);
    bz_epilogue *e = &w->end.epilogue;
    if (!sum || !addend)
        return false;
    int *role = !e->bias && bz_is_bias(addend, anchor)                       ? &e->bias
                : !e->residual && bz_shape_same(&addend->shape, &sum->shape) ? &e->residual
                                                                             : NULL;
    if (!role)
        return false;
    *role = bz_take_operand(w, addend);
    bz_take_node(w, sum);
    return true;
}

static bool take_limit(bz_chain_walk *w, bz_function function, float *limit) {
    bz_value node = bz_next_reader(w, 1), constant = bz_other_argument(w, node, function);
    if (!node || !bz_is_scalar(constant, limit))
        return false;
    bz_take_node(w, constant);
    bz_take_node(w, node);
    return true;
}

/* select(x < 0, x * slope, x) */
static bool take_leaky(bz_chain_walk *w) {
    bz_value choice = bz_next_reader(w, 3);
    if (!choice || !bz_is_map(choice, BZ_SELECT) || choice->inputs[2] != w->value)
        return false;
    bz_value test = choice->inputs[0], product = choice->inputs[1];
    bz_value zero = bz_other_argument(w, test, BZ_LESS), slope = bz_other_argument(w, product, BZ_MUL);
    float threshold;
    if (!bz_is_scalar(zero, &threshold) || threshold != 0 || test->inputs[0] != w->value ||
        w->readers->uses[test->id] != 1 || w->readers->uses[product->id] != 1 ||
        !bz_is_scalar(slope, &w->end.epilogue.low))
        return false;
    const bz_value nodes[] = {zero, test, slope, product, choice};
    for (size_t i = 0; i < BZ_COUNT(nodes); i++)
        bz_take_node(w, nodes[i]);
    return true;
}

static bz_activation take_function(bz_chain_walk *w) {
    static const bz_activation activations[BZ_FUNCTION_END] = {
        [BZ_RELU] = BZ_ACTIVATION_RELU,
        [BZ_SIGMOID] = BZ_ACTIVATION_SIGMOID,
        [BZ_TANH] = BZ_ACTIVATION_TANH,
        [BZ_SILU] = BZ_ACTIVATION_SILU,
        [BZ_HARD_SWISH] = BZ_ACTIVATION_HARD_SWISH,
        [BZ_GELU] = BZ_ACTIVATION_GELU,
        [BZ_GELU_TANH] = BZ_ACTIVATION_GELU_TANH,
    };
    bz_value node = bz_next_reader(w, 1);
    bz_activation activation = node && node->op == BZ_OP_MAP ? activations[node->as.function] : BZ_ACTIVATION_NONE;
    if (activation)
        bz_take_node(w, node);
    return activation;
}

bz_activation bz_take_activation(bz_chain_walk *w) {
    if (take_leaky(w))
        return BZ_ACTIVATION_LEAKY;
    bz_activation activation = take_function(w);
    if (activation != BZ_ACTIVATION_NONE && activation != BZ_ACTIVATION_RELU)
        return activation;
    float low = activation ? 0 : -INFINITY, high = INFINITY;
    bool has_low = !activation && take_limit(w, BZ_MAX, &low), has_high = take_limit(w, BZ_MIN, &high);
    if (!has_low && !has_high)
        return activation;
    w->end.epilogue.low = low;
    w->end.epilogue.high = high;
    return low == 0 && high == INFINITY ? BZ_ACTIVATION_RELU : BZ_ACTIVATION_CLAMP;
}

void bz_take_reshape(bz_chain_walk *w) {
    bz_value next = bz_next_reader(w, 1);
    if (next && next->op == BZ_OP_RESHAPE && next->shape.rank > 0 && w->value->op != BZ_OP_RESHAPE &&
        bz_dim_same(bz_size(next, -1), bz_size(w->chain.nodes[0], -1)))
        bz_take_node(w, next);
}

bz_chain bz_find_chain(bz_graph *g, bz_value anchor, const bz_readers *readers, bool rescales) {
    bz_chain_walk w = {readers, {{anchor}}, {.node_count = 1}, anchor};
    w.chain.ends[w.chain.end_count++] = w.end;
    bool is_product = anchor->op == BZ_OP_MATMUL || anchor->op == BZ_OP_CONV || anchor->op == BZ_OP_CONV_TRANSPOSE;
    braze_dtype operands = anchor->inputs[0]->type;
    if (rescales && is_product && anchor->type == BRAZE_INT32 && operands != BRAZE_INT32)
        bz_take_rescaling(&w, g);
    while (is_product && bz_is_float(anchor->type) && !w.end.epilogue.activation &&
           w.end.node_count + 1 + ACTIVATION_NODES <= BZ_CHAIN_NODES) {
        bz_take_reshape(&w);
        if (!take_addend(&w) && !(w.end.epilogue.activation = bz_take_activation(&w)))
            break;
        w.chain.ends[w.chain.end_count++] = w.end;
    }
    return w.chain;
}
