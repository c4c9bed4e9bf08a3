#include "engine/problem.h"

#include "base/digest.h"
#include "ir/cells.h"

#include <math.h>

static const bz_view *operand(const bz_problem *p, int index) {
    return index < p->input_count ? &p->inputs[index] : &p->outputs[index - p->input_count];
}

static bz_hash hash_shape(bz_hash key, const bz_graph *g, bz_value v) {
    key = bz_hash_word(bz_hash_word(key, v->type), (uint64_t)v->shape.rank);
    for (int axis = 0; axis < v->shape.rank; axis++) {
        bz_dim d = bz_dim_simplify(g, v->shape.dims[axis]);
        key = bz_hash_word(bz_checksum_bytes(key, &d, sizeof d), (uint64_t)bz_dim_bound(g, d));
    }
    return key;
}

/* Where `v` stands among the problem's inputs and nodes. */
static uint64_t position_of(const bz_problem *p, bz_value v) {
    for (int i = 0; i < p->input_count; i++)
        if (p->inputs[i].value == v)
            return (uint64_t)i;
    int i = 0;
    while (i < p->node_count && p->nodes[i] != v)
        i++;
    return (uint64_t)p->input_count + (uint64_t)i;
}

bz_hash bz_problem_key(const bz_problem *p) {
    bz_hash key = bz_hash_word((bz_hash){p->precision, p->deterministic}, p->anchor != NULL);
    for (int i = 0; i < p->input_count + p->output_count; i++) {
        const bz_view *view = operand(p, i);
        key = bz_hash_word(hash_shape(key, p->graph, view->value), bz_is_constant(view->value));
        key = bz_hash_word(key, i < p->input_count ? (uint64_t)view->offset % 64 : position_of(p, view->root));
        for (int axis = 0; axis < view->value->shape.rank; axis++)
            key = bz_hash_word(key, (uint64_t)bz_stride_at(&view->strides[axis], p->graph->variables.highest));
    }
    for (int i = 0; i < p->node_count; i++) {
        bz_value node = p->nodes[i];
        key = bz_checksum_bytes(hash_shape(bz_hash_word(key, node->op), p->graph, node), &node->as, sizeof node->as);
        for (int j = 0; j < node->input_count; j++)
            key = bz_hash_word(key, position_of(p, node->inputs[j]));
    }
    return key;
}

static unsigned sources_of(const bz_graph *g, bz_dim d) { return bz_dim_sources(g, bz_dim_simplify(g, d)); }

static unsigned variables_in_node(const bz_graph *g, bz_value v) {
    unsigned variables = v->op == BZ_OP_EXTENT ? sources_of(g, v->as.extent) : 0;
    for (int axis = 0; axis < v->shape.rank; axis++) {
        variables |= sources_of(g, v->shape.dims[axis]);
        if (v->op == BZ_OP_SLICE || v->op == BZ_OP_PAD)
            variables |= sources_of(g, v->op == BZ_OP_SLICE ? v->as.slice.starts[axis] : v->as.before[axis]);
    }
    return variables;
}

unsigned bz_problem_variables(const bz_problem *p) {
    unsigned variables = p->anchor && p->anchor->op == BZ_OP_RECURRENCE ? p->anchor->variables : 0;
    for (int i = 0; i < p->node_count; i++)
        variables |= variables_in_node(p->graph, p->nodes[i]);
    for (int i = 0; i < p->input_count; i++)
        for (int axis = 0; axis < p->inputs[i].value->shape.rank; axis++) {
            const bz_stride *stride = &p->inputs[i].strides[axis];
            variables |= sources_of(p->graph, p->inputs[i].value->shape.dims[axis]);
            for (int term = 0; term < stride->term_count; term++)
                variables |= sources_of(p->graph, stride->terms[term]);
        }
    return variables;
}

bool bz_problem_varies(const bz_problem *p) { return bz_problem_variables(p) != 0; }

void bz_problem_fix(const bz_problem *p) { bz_fix_variables(p->graph, bz_problem_variables(p)); }

static double size_of(const bz_problem *p, bz_value v, int axis) {
    return (double)bz_dim_example(p->graph, bz_size(v, axis));
}

static double count_of(const bz_problem *p, bz_value v) {
    double count = 1;
    for (int axis = 0; axis < v->shape.rank; axis++)
        count *= size_of(p, v, axis);
    return count;
}

static double flops_of(const bz_problem *p, bz_value v) {
    const bz_value *in = v->inputs;
    switch (v->op) {
    case BZ_OP_MATMUL: return 2 * count_of(p, v) * size_of(p, in[0], -1);
    case BZ_OP_CONV: return 2 * count_of(p, v) * count_of(p, in[1]) / size_of(p, in[1], 0);
    case BZ_OP_CONV_TRANSPOSE: return 2 * count_of(p, in[0]) * count_of(p, in[1]) / size_of(p, in[1], 0);
    case BZ_OP_CONV_WEIGHTS: return 2 * count_of(p, in[0]) * count_of(p, v) / size_of(p, v, 0);
    case BZ_OP_ATTENTION: {
        double keys = size_of(p, in[1], 1), queries = fmin(size_of(p, v, 1), keys);
        return 2 * (count_of(p, in[0]) + count_of(p, v)) * (keys - (v->as.attention.causal ? (queries - 1) / 2 : 0));
    }
    case BZ_OP_CELLS: {
        double weights = count_of(p, in[BZ_CELLS_R]) + (v->input_count > BZ_CELLS_W ? count_of(p, in[BZ_CELLS_W]) : 0);
        return v == p->anchor ? 2 * size_of(p, in[BZ_CELLS_X], 0) * size_of(p, in[BZ_CELLS_X], 1) * weights : 0;
    }
    case BZ_OP_MAP: return count_of(p, v);
    case BZ_OP_REDUCE:
    case BZ_OP_POOL:
    case BZ_OP_SCAN:
    case BZ_OP_SOFTMAX:
    case BZ_OP_LAYER_NORM: return count_of(p, in[0]);
    default: return 0;
    }
}

double bz_problem_flops(const bz_problem *p) {
    double flops = 0;
    for (int i = 0; i < p->node_count; i++)
        flops += flops_of(p, p->nodes[i]);
    return flops;
}

double bz_problem_bytes(const bz_problem *p) {
    double bytes = 0;
    for (int i = 0; i < p->input_count + p->output_count; i++) {
        const bz_view *view = operand(p, i);
        double seen = count_of(p, view->value), stored = count_of(p, view->root);
        bytes += (seen < stored ? seen : stored) * (double)bz_dtype_size(view->value->type);
    }
    return bytes;
}

bz_value bz_problem_culprit(const bz_problem *p, bz_fault fault) {
    for (int i = 0; i < p->node_count; i++) {
        bz_value v = p->nodes[i];
        bool divides = bz_is_map(v, BZ_DIV) || bz_is_map(v, BZ_REM) || bz_is_map(v, BZ_MOD);
        if (fault == BZ_FAULT_INDEX ? v->op == BZ_OP_GATHER || bz_is_map(v, BZ_INDEX)
                                    : divides && !bz_is_float(v->type))
            return v;
    }
    return p->outputs[0].root;
}

const char *bz_activation_name(bz_activation activation) {
    static const char *const names[] = {"none", "relu", "clamp",      "leaky_relu", "sigmoid",
                                        "tanh", "silu", "hard_swish", "gelu",       "gelu_tanh"};
    return names[activation];
}
