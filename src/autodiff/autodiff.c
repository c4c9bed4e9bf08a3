/* Walks the graph backwards, and applies each operation's rule where a path leads from a wanted value to an output. */
#include "autodiff/autodiff.h"

#include "autodiff/rules.h"
#include "ir/recurrence.h"

static bz_value broadcast_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    return bz_unbroadcast(g, dy, &y->inputs[which]->shape);
}

/* The operations left out have no float input or no float result. */
static bz_gradient_rule *const rules[BZ_OP_END] = {
    [BZ_OP_RESHAPE] = bz_reshape_gradient,
    [BZ_OP_TRANSPOSE] = bz_transpose_gradient,
    [BZ_OP_SLICE] = bz_slice_gradient,
    [BZ_OP_BROADCAST] = broadcast_gradient,
    [BZ_OP_MAP] = bz_map_gradient,
    [BZ_OP_REDUCE] = bz_reduce_gradient,
    [BZ_OP_PAD] = bz_pad_gradient,
    [BZ_OP_CONCAT] = bz_concat_gradient,
    [BZ_OP_GATHER] = bz_gather_gradient,
    [BZ_OP_SOFTMAX] = bz_softmax_gradient,
    [BZ_OP_LAYER_NORM] = bz_layer_norm_gradient,
    [BZ_OP_MATMUL] = bz_matmul_gradient,
    [BZ_OP_CONV] = bz_conv_gradient,
    [BZ_OP_CONV_TRANSPOSE] = bz_conv_transpose_gradient,
    [BZ_OP_CONV_WEIGHTS] = bz_conv_weights_gradient,
    [BZ_OP_POOL] = bz_pool_gradient,
    [BZ_OP_ATTENTION] = bz_attention_gradient,
    [BZ_OP_SCATTER] = bz_scatter_gradient,
    [BZ_OP_SCAN] = bz_scan_gradient,
    [BZ_OP_DEQUANTISE] = bz_dequantise_gradient,
    [BZ_OP_COLLECTIVE] = bz_collective_gradient,
};

typedef struct progress {
    bool follows;      /* it depends on a wanted value through floats alone */
    bz_value gradient; /* so far; NULL for zero */
} progress;

static bool is_the_same_along(bz_value v, unsigned axes) {
    for (int axis = 0; axis < v->shape.rank; axis++)
        if (axes >> axis & 1 && !bz_dim_is(v->shape.dims[axis], 1))
            return false;
    return true;
}

/* A factor that the terms share is taken out, which often leaves a sum that is needed anyway: that for a bias. A
 * 16-bit sum might overflow without its factor. */
static bz_value sum_over(bz_graph *g, bz_value x, unsigned axes) {
    if (bz_is_map(x, BZ_MUL) && x->type == bz_dtype(x->type)->compute && is_the_same_along(x->inputs[1], axes))
        return bz_mul(g, bz_reduce(g, BZ_REDUCE_SUM, x->inputs[0], axes), x->inputs[1]);
    return bz_reduce(g, BZ_REDUCE_SUM, x, axes);
}

bz_value bz_unbroadcast(bz_graph *g, bz_value gradient, const bz_shape *shape) {
    unsigned axes = 0;
    for (int axis = 0; axis < gradient->shape.rank; axis++)
        if (axis >= shape->rank || bz_dim_is(bz_dim_simplify(g, shape->dims[axis]), 1))
            axes |= (unsigned)!bz_dim_is(gradient->shape.dims[axis], 1) << axis;
    return axes ? sum_over(g, gradient, axes) : gradient;
}

static void add_gradient(bz_graph *g, progress *all, bz_value x, bz_value gradient) {
    bz_value *sum = &all[x->id].gradient;
    gradient = bz_broadcast(g, gradient, x->shape);
    *sum = *sum ? bz_add(g, *sum, gradient) : gradient;
}

/* The first of its siblings does the work of all: by then each has its whole gradient. */
static void propagate_siblings(bz_graph *g, progress *all, size_t count, bz_value y) {
    for (int id = 0; id < y->id; id++)
        if (bz_are_siblings(g->nodes.items[id], y))
            return;
    size_t room = (size_t)y->input_count; /* it has fewer results and operands than that */
    bz_value *dys = (bz_value *)bz_graph_allocate(g, 2 * room, sizeof(bz_value));
    bool *wanted = bz_graph_allocate(g, room, sizeof *wanted), has_gradient = false, follows = false;
    if (!dys || !wanted)
        return;
    for (size_t id = (size_t)y->id; id < count; id++)
        if (all[id].gradient && bz_are_siblings(g->nodes.items[id], y)) {
            dys[g->nodes.items[id]->as.result] = all[id].gradient;
            has_gradient = true;
        }
    for (int i = 0; i < bz_operand_count(y); i++)
        follows |= wanted[i] = all[y->inputs[i]->id].follows;
    bz_value *gradients = dys + room;
    if (has_gradient && follows)
        (y->op == BZ_OP_CELLS ? bz_cells_gradients : bz_recurrence_gradients)(g, y, dys, wanted, gradients);
    for (int i = 0; i < bz_operand_count(y) && !bz_graph_failed(g); i++)
        if (wanted[i] && gradients[i])
            add_gradient(g, all, y->inputs[i], bz_unbroadcast(g, gradients[i], &y->inputs[i]->shape));
}

static void propagate(bz_graph *g, progress *all, size_t count, bz_value y) {
    g->origin = y->origin;
    if (bz_op_has_siblings(y->op))
        propagate_siblings(g, all, count, y);
    for (int which = 0; !bz_op_has_siblings(y->op) && which < y->input_count && !bz_graph_failed(g); which++) {
        bz_value x = y->inputs[which];
        if (!all[x->id].follows)
            continue;
        bz_value gradient = rules[y->op] ? rules[y->op](g, y, all[y->id].gradient, which)
                                         : bz_graph_fail(g, BRAZE_UNSUPPORTED, "%s has no gradient", bz_op_name(y->op));
        if (gradient)
            add_gradient(g, all, x, bz_unbroadcast(g, gradient, &x->shape));
    }
    if (bz_graph_failed(g) && y->origin)
        bz_error_prefix(&g->error, "the gradient of node \"%s\"", y->origin);
}

static void mark_followers(bz_graph *g, progress *all, int wrt_count, const bz_value *wrt) {
    for (int i = 0; i < wrt_count; i++) {
        if (!bz_is_float(wrt[i]->type))
            bz_graph_fail(g, BRAZE_BAD_ARGUMENT, "a gradient is wanted for a tensor of %s, expected a float type",
                          bz_dtype(wrt[i]->type)->name);
        all[wrt[i]->id].follows = true;
    }
    for (size_t id = 0; id < g->nodes.count; id++) {
        bz_value node = g->nodes.items[id];
        for (int i = 0; i < node->input_count && bz_is_float(node->type); i++)
            all[id].follows |= all[node->inputs[i]->id].follows;
    }
}

void bz_differentiate_within(bz_graph *g, int depth, int output_count, const bz_value *outputs, const bz_value *seeds,
                             int wrt_count, const bz_value *wrt, bz_value *gradients) {
    const char *origin = g->origin;
    size_t count = g->nodes.count;
    progress *all = bz_graph_failed(g) ? NULL : bz_graph_allocate(g, count, sizeof *all);
    if (all) {
        mark_followers(g, all, wrt_count, wrt);
        for (int i = 0; i < output_count; i++)
            if (all[outputs[i]->id].follows)
                add_gradient(g, all, outputs[i], bz_cast(g, seeds[i], outputs[i]->type));
        for (size_t id = count; id-- > 0 && !bz_graph_failed(g);) {
            bz_value y = g->nodes.items[id];
            if (y->depth >= depth && (all[id].gradient || bz_op_has_siblings(y->op)))
                propagate(g, all, count, y);
        }
    }
    g->origin = origin;
    for (int i = 0; i < wrt_count; i++) {
        bz_value gradient = all && !bz_graph_failed(g) ? all[wrt[i]->id].gradient : NULL;
        gradients[i] = gradient ? gradient : bz_full(g, wrt[i]->type, wrt[i]->shape, 0);
    }
}

void bz_differentiate(bz_graph *g, int output_count, const bz_value *outputs, const bz_value *seeds, int wrt_count,
                      const bz_value *wrt, bz_value *gradients) {
    bz_differentiate_within(g, 0, output_count, outputs, seeds, wrt_count, wrt, gradients);
}
