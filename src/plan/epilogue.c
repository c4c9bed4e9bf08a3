#include "plan/epilogue.h"

#include <math.h>

enum { ACTIVATION_NODES = 6 }; /* the most that one takes, its constants included */

typedef struct walk {
    const bz_readers *readers;
    bz_chain chain;
    struct bz_chain_end end;
    bz_value value; /* the chain's result so far */
} walk;

/* The latest reader of the chain's value, if it is read `uses` times in all and the reader is free. */
static bz_value reader(const walk *w, int uses) {
    bz_value last = w->readers->last[w->value->id];
    return last && w->readers->uses[w->value->id] == uses && !w->readers->claimed[last->id] ? last : NULL;
}

static void take(walk *w, bz_value node) { w->value = w->chain.nodes[w->end.node_count++] = node; }

/* The other argument of `node`, if that is `function` of the chain's value and keeps its shape. */
static bz_value other_argument(const walk *w, bz_value node, bz_function function) {
    if (!node || !bz_is_map(node, function) || !bz_shape_same(&node->shape, &w->value->shape))
        return NULL;
    return node->inputs[0] == w->value ? node->inputs[1] : node->inputs[1] == w->value ? node->inputs[0] : NULL;
}

static bool is_scalar(bz_value v, float *number) {
    double real;
    bool scalar = v && v->op == BZ_OP_CONSTANT && bz_is_uniform(v, &real) && (double)(float)real == real;
    for (int axis = 0; scalar && axis < v->shape.rank; axis++)
        scalar = bz_dim_is(v->shape.dims[axis], 1);
    if (scalar)
        *number = (float)real;
    return scalar;
}

static bool is_bias(bz_value v, bz_value anchor) {
    bool bias = bz_dim_same(bz_size(v, -1), bz_size(anchor, -1));
    for (int axis = 0; axis < v->shape.rank - 1; axis++)
        bias &= bz_dim_is(v->shape.dims[axis], 1);
    return bias;
}

static bool take_addend(walk *w) {
    bz_value anchor = w->chain.nodes[0], sum = reader(w, 1), addend = other_argument(w, sum, BZ_ADD);
    bz_epilogue *e = &w->end.epilogue;
    if (!sum || !addend)
        return false;
    int *role = !e->bias && is_bias(addend, anchor)                          ? &e->bias
                : !e->residual && bz_shape_same(&addend->shape, &sum->shape) ? &e->residual
                                                                             : NULL;
    if (!role)
        return false;
    *role = anchor->input_count + w->end.addend_count;
    w->chain.addends[w->end.addend_count++] = addend;
    take(w, sum);
    return true;
}

static bool take_limit(walk *w, bz_function function, float *limit) {
    bz_value node = reader(w, 1), constant = other_argument(w, node, function);
    if (!node || !is_scalar(constant, limit))
        return false;
    take(w, constant);
    take(w, node);
    return true;
}

/* select(x < 0, x * slope, x) */
static bool take_leaky(walk *w) {
    bz_value choice = reader(w, 3);
    if (!choice || !bz_is_map(choice, BZ_SELECT) || choice->inputs[2] != w->value)
        return false;
    bz_value test = choice->inputs[0], product = choice->inputs[1];
    bz_value zero = other_argument(w, test, BZ_LESS), slope = other_argument(w, product, BZ_MUL);
    float threshold;
    if (!is_scalar(zero, &threshold) || threshold != 0 || test->inputs[0] != w->value ||
        w->readers->uses[test->id] != 1 || w->readers->uses[product->id] != 1 ||
        !is_scalar(slope, &w->end.epilogue.low))
        return false;
    const bz_value nodes[] = {zero, test, slope, product, choice};
    for (size_t i = 0; i < BZ_COUNT(nodes); i++)
        take(w, nodes[i]);
    return true;
}

static bz_activation take_function(walk *w) {
    static const bz_activation activations[BZ_FUNCTION_END] = {
        [BZ_RELU] = BZ_ACTIVATION_RELU,
        [BZ_SIGMOID] = BZ_ACTIVATION_SIGMOID,
        [BZ_TANH] = BZ_ACTIVATION_TANH,
        [BZ_SILU] = BZ_ACTIVATION_SILU,
        [BZ_HARD_SWISH] = BZ_ACTIVATION_HARD_SWISH,
        [BZ_GELU] = BZ_ACTIVATION_GELU,
        [BZ_GELU_TANH] = BZ_ACTIVATION_GELU_TANH,
    };
    bz_value node = reader(w, 1);
    bz_activation activation = node && node->op == BZ_OP_MAP ? activations[node->as.function] : BZ_ACTIVATION_NONE;
    if (activation)
        take(w, node);
    return activation;
}

static bz_activation take_activation(walk *w) {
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

bz_chain bz_find_chain(bz_value anchor, const bz_readers *readers) {
    walk w = {readers, {{anchor}}, {.node_count = 1}, anchor};
    w.chain.ends[w.chain.end_count++] = w.end;
    bool is_product = anchor->op == BZ_OP_MATMUL || anchor->op == BZ_OP_CONV || anchor->op == BZ_OP_CONV_TRANSPOSE;
    while (is_product && bz_is_float(anchor->type) && !w.end.epilogue.activation &&
           w.end.node_count + 1 + ACTIVATION_NODES <= BZ_CHAIN_NODES) {
        bz_value next = reader(&w, 1);
        if (next && next->op == BZ_OP_RESHAPE && bz_dim_same(bz_size(next, -1), bz_size(anchor, -1)))
            take(&w, next);
        if (!take_addend(&w) && !(w.end.epilogue.activation = take_activation(&w)))
            break;
        w.chain.ends[w.chain.end_count++] = w.end;
    }
    return w.chain;
}
