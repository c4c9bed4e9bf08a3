/* The tensor cores' fast kernels write rows of whole 16-byte pieces. So a product with another number of columns, such
 * as a vocabulary's or a detector's head, gets a few more of zero weights. They are cut off after its bias and its
 * activation, by a view that its readers look through. */
#include "ir/quantised/quantised.h"
#include "passes/rules.h"

static bz_value pad_axis(bz_graph *g, bz_value x, int axis, int64_t size) {
    bz_dim none[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    after[axis] = bz_dim_sub(g, bz_dim_of(size), bz_size(x, axis));
    return bz_pad(g, x, none, after, bz_like(g, x, 0));
}

static int64_t wide_size(bz_value node) { return bz_round_up(bz_size(node, -1).constant, bz_tensor_core_vector(node)); }

static bz_value cut(bz_graph *g, bz_value wide, bz_value node) {
    return bz_slice(g, wide, -1, bz_dim_of(0), bz_size(node, -1), 1);
}

static bool is_ragged(bz_value node) {
    bool is_conv = node->op == BZ_OP_CONV && node->as.window.groups == 1;
    return (is_conv || bz_is_projection(node)) && bz_suits_tensor_cores(node) && bz_size(node, -1).scale == 0 &&
           bz_size(node, -1).constant != wide_size(node);
}

static bz_value widen_product(bz_graph *g, bz_value node, const bz_value *inputs) {
    if (node->op == BZ_OP_MATMUL)
        return bz_matmul(g, inputs[0], bz_pad_columns(g, inputs[1], wide_size(node)));
    return bz_conv(g, inputs[0], pad_axis(g, inputs[1], 0, wide_size(node)), &node->as.window, node->shape.dims + 1);
}

/* NULL unless `node` is the only reader of a widened value, and has nothing else but constants. */
static bz_value widen_map(const bz_rewriter *r, bz_value node, const bz_value *inputs) {
    if (node->op != BZ_OP_MAP || !bz_has_tensor_core_type(node) || bz_is_constant(node))
        return NULL;
    for (int i = 0; i < node->input_count; i++) {
        bz_value old = node->inputs[i];
        bool was_widened = inputs[i]->op == BZ_OP_SLICE && old->op != BZ_OP_SLICE && r->uses[old->id] == 1 &&
                           bz_dim_is(bz_size(inputs[i]->inputs[0], -1), wide_size(node)) &&
                           inputs[i] == cut(r->graph, inputs[i]->inputs[0], node);
        if (old->type != node->type || !(was_widened || bz_is_constant(old)))
            return NULL;
    }
    bz_value wide[3];
    for (int i = 0; i < node->input_count; i++)
        wide[i] = !bz_is_constant(node->inputs[i]) ? inputs[i]->inputs[0]
                  : bz_dim_is(bz_size(inputs[i], -1), 1)
                      ? inputs[i]
                      : pad_axis(r->graph, inputs[i], node->shape.rank - 1, wide_size(node));
    return bz_map(r->graph, node->as.function, wide);
}

bz_value bz_widen_columns(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_value wide = is_ragged(node) ? widen_product(r->graph, node, inputs) : widen_map(r, node, inputs);
    return wide ? cut(r->graph, wide, node) : bz_copy_node(r->graph, node, inputs);
}
