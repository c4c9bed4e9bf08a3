/* A kernel that meets a fault goes on, and the host hears of it only when the step has ended. The update must know
 * sooner, so a step's graph looks for the same faults itself. */
#include "ir/recurrence.h"
#include "lower/idioms.h"
#include "train/trainer.h"

#include <string.h>

static bz_value is_out_of_range(bz_graph *g, bz_value index, bz_value count) {
    return bz_binary(g, BZ_OR, bz_less(g, index, bz_unary(g, BZ_NEG, count)), bz_at_most(g, count, index));
}

/* Where `v` meets a fault, or NULL if it cannot. */
static bz_value faults_of(bz_graph *g, bz_value v) {
    if (v->op == BZ_OP_GATHER || v->op == BZ_OP_SCATTER) {
        int axis = v->op == BZ_OP_GATHER ? v->as.axis : v->as.scatter.axis;
        return is_out_of_range(g, v->inputs[1], bz_extent(g, bz_size(v->inputs[0], axis)));
    }
    if (bz_is_map(v, BZ_INDEX))
        return is_out_of_range(g, v->inputs[0], v->inputs[1]);
    if (v->op == BZ_OP_MAP && bz_function_can_fault(v->as.function, v->type))
        return bz_equal(g, v->inputs[1], bz_like(g, v, 0));
    return NULL;
}

static bz_value count_among(bz_graph *g, const bz_values *nodes, int depth, braze_dtype type);

/* The count for each step, from a loop with the same states; or NULL. */
static bz_value faults_in_body(bz_graph *g, bz_value recurrence, braze_dtype type) { // NOLINT(misc-no-recursion)
    bz_loop loop = bz_loop_of(recurrence);
    bz_values body = {0};
    bz_value count = bz_list_body(&loop, NULL, &body, &g->error) ? count_among(g, &body, loop.depth, type) : NULL;
    bz_free((void *)body.items);
    bz_value *outputs = count ? (bz_value *)bz_graph_allocate(g, (size_t)loop.states + 1, sizeof(bz_value)) : NULL;
    if (!outputs)
        return NULL;
    memcpy((void *)outputs, (const void *)loop.outputs, (size_t)loop.states * sizeof(bz_value));
    outputs[loop.states] = count;
    loop.outputs = outputs;
    loop.collected = 1;
    return bz_recurrence(g, &loop, loop.states);
}

/* For the nodes at this depth; NULL if none can meet a fault. The list may be the graph's own, and grow. */
static bz_value count_among(bz_graph *g, const bz_values *nodes, int depth,
                            braze_dtype type) { // NOLINT(misc-no-recursion)
    bz_value total = NULL;
    for (size_t at = 0, count = nodes->count; at < count && !bz_graph_failed(g); at++) {
        bz_value v = nodes->items[at];
        if (v->depth != depth || bz_shape_bound(g, &v->shape) == 0)
            continue;
        bz_value faults = v->op == BZ_OP_RECURRENCE ? faults_in_body(g, v, type) : faults_of(g, v);
        bz_value own = faults ? bz_over_all(g, BZ_REDUCE_SUM, bz_cast(g, faults, type)) : NULL;
        total = own && total ? bz_add(g, total, own) : own ? own : total;
    }
    return total;
}

bz_value bz_count_faults(bz_graph *g, braze_dtype type) {
    bz_value total = count_among(g, &g->nodes, 0, type);
    return total ? total : bz_real(g, type, 0);
}
