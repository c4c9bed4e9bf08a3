#include "lower/ops/common/delegate.h"
#include "lower/lowering.h"
#include "lower/operators.h"

#include <limits.h>

bz_value bz_given_output(bz_graph *g, bz_site *n, int index) {
    bz_value y = bz_has_output(n, index) ? bz_bound_source(n->lowering, n->node->outputs.items[index]) : NULL;
    return y ? y : bz_graph_fail(g, BRAZE_BAD_MODEL, "output %d is missing", index);
}

static bz_value lower_other(bz_graph *g, bz_site *n, const char *domain, const char *op, bz_ids inputs) {
    bz_source_node node = *n->node;
    node.domain = domain;
    node.op = op;
    node.opset = INT_MAX;
    node.inputs = inputs;
    bz_site other = *n;
    other.node = &node;
    other.row = bz_operator_find(&node);
    if (!bz_graph_failed(g) && bz_check_inputs(&node, other.row, &g->error))
        other.row->lower(g, &other);
    return bz_given_output(g, n, 0);
}

/* Each input gets a source number of its own, counted down from the top, where no model has any. */
bz_value bz_lower_as(bz_graph *g, bz_site *n, const char *domain, const char *op, const bz_value *inputs, int count) {
    int *sources = bz_graph_allocate(g, (size_t)count, sizeof *sources);
    for (int i = 0; sources && i < count; i++) {
        sources[i] = inputs[i] ? INT_MAX - inputs[i]->id : BZ_ABSENT;
        bz_bind_source(n->lowering, sources[i], inputs[i]);
    }
    return lower_other(g, n, domain, op, (bz_ids){sources, count});
}

bz_value bz_lower_renamed(bz_graph *g, bz_site *n, const char *domain, const char *op) {
    return lower_other(g, n, domain, op, n->node->inputs);
}

void bz_lower_as_onnx(bz_graph *g, bz_site *n) { bz_lower_renamed(g, n, "", n->row->name); }

bz_value bz_needed_input(bz_graph *g, bz_site *n, int index) {
    return bz_has_input(n, index) ? bz_in(n, index) : bz_graph_fail(g, BRAZE_BAD_MODEL, "input %d is missing", index);
}
