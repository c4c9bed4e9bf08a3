#include "plan/in_place.h"

enum { MOST_NODES = 256 };

/* What a node of a group has to do with the input and the output in question. */
typedef struct relation {
    bool follows_input, leads_to_output;
} relation;

static bool is_reshaped(bz_value v, bz_value original) {
    while (v != original && v->op == BZ_OP_RESHAPE)
        v = v->inputs[0];
    return v == original;
}

static bool reads(bz_value node, bz_value input) {
    for (int k = 0; k < node->input_count; k++)
        if (is_reshaped(node->inputs[k], input))
            return true;
    return false;
}

static void relate(const bz_problem *p, bz_value input, bz_value output, relation *relations) {
    for (int i = 0; i < p->node_count; i++) {
        relations[i] = (relation){reads(p->nodes[i], input), p->nodes[i] == output};
        for (int earlier = 0; earlier < i; earlier++)
            relations[i].follows_input |= relations[earlier].follows_input && reads(p->nodes[i], p->nodes[earlier]);
    }
    for (int i = p->node_count; i-- > 0;)
        for (int later = i + 1; later < p->node_count; later++)
            relations[i].leads_to_output |= relations[later].leads_to_output && reads(p->nodes[later], p->nodes[i]);
}

/* An engine may let such a result stand for its argument, and so read that later. */
static bool may_pass_on(bz_value node) {
    return bz_is_map(node, BZ_SELECT) || bz_is_map(node, BZ_BITCAST) || bz_is_map(node, BZ_CAST);
}

/* Each element of the input must be read only for its own place, and before the output's can be known. */
static bool group_may_overwrite(const bz_problem *p, bz_value input, bz_value output) {
    relation relations[MOST_NODES];
    bool may = p->node_count <= MOST_NODES;
    for (int k = 0; k < p->output_count; k++)
        may &= bz_shape_same(&p->outputs[k].root->shape, &input->shape) && !is_reshaped(p->outputs[k].root, input);
    if (may)
        relate(p, input, output, relations);
    for (int i = 0; may && i < p->node_count; i++) {
        bz_value node = p->nodes[i];
        may = node->op != BZ_OP_REDUCE && !bz_op_is_composite(node->op);
        /* Only a broadcast could move an element in a map, and the outputs have too few for that. */
        if (relations[i].follows_input)
            may &= node->op == BZ_OP_MAP || node->op == BZ_OP_RESHAPE;
        if (reads(node, input) && node != output && p->output_count > 1)
            may &= relations[i].leads_to_output && !may_pass_on(node);
    }
    return may;
}

/* Whether the step makes `output` by a scatter into `input`, which it reads in no other way. */
static bool scatters_into(const bz_problem *p, bz_value input, bz_value output) {
    int data = p->outputs[0].root == output ? 0 : p->anchor->input_count;
    bool does = p->anchor->op == BZ_OP_SCATTER && is_reshaped(p->inputs[data].value, input);
    for (int k = 0; does && k < p->input_count; k++)
        does = (p->inputs[k].root == input) == (k == data);
    return does;
}

bool bz_may_overwrite(const bz_problem *p, bz_value input, bz_value output) {
    if (p->anchor)
        return scatters_into(p, input, output);
    return input->type == output->type && group_may_overwrite(p, input, output);
}
