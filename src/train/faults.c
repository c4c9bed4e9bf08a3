/* A kernel that meets a fault goes on, and the host hears of it only when the step has ended. The update must know
 * sooner, so a step's graph looks for the same faults itself. */
#include "lower/idioms.h"
#include "train/trainer.h"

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

bz_value bz_count_faults(bz_graph *g, braze_dtype type) {
    size_t count = g->nodes.count;
    bz_value total = bz_real(g, type, 0);
    for (size_t id = 0; id < count && !bz_graph_failed(g); id++) {
        bz_value v = g->nodes.items[id], faults = faults_of(g, v);
        if (faults && bz_shape_bound(g, &v->shape) > 0)
            total = bz_add(g, total, bz_over_all(g, BZ_REDUCE_SUM, bz_cast(g, faults, type)));
    }
    return total;
}
