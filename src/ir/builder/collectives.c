#include "ir/collective.h"
#include "ir/node.h"

#include <math.h>

const char *bz_collective_name(bz_collective kind) {
    static const char *const names[] = {"all_reduce", "broadcast", "all_gather", "send",
                                        "receive",    "start_sum", "await"};
    return names[kind];
}

static bz_parameters parameters_of(bz_graph *g, bz_collective kind, int64_t peer, int64_t tag) {
    bz_ranks ranks = bz_launched_ranks();
    bool is_pair = kind == BZ_COLLECTIVE_SEND || kind == BZ_COLLECTIVE_RECEIVE;
    if (peer < 0 || peer >= ranks.count)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s names rank %" PRId64 ", but the job has ranks 0 to %d",
                      bz_collective_name(kind), peer, ranks.count - 1);
    if (is_pair && peer == ranks.rank)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "%s names rank %d, which is this rank itself", bz_collective_name(kind),
                      ranks.rank);
    if (tag < 0 || tag > BZ_LARGEST_TAG)
        bz_graph_fail(g, BRAZE_BAD_MODEL, "the tag is %" PRId64 ", expected 0 to %d", tag, BZ_LARGEST_TAG);
    bz_parameters p = bz_no_parameters();
    p.collective.kind = kind;
    p.collective.peer = (int)peer;
    p.collective.tag = (int)tag;
    p.collective.serial = g->collectives++;
    return p;
}

static bz_value reduction_node(bz_graph *g, bz_collective kind, bz_reduction reduction, bz_value x) {
    bz_parameters p = parameters_of(g, kind, 0, 0);
    p.collective.reduction = reduction;
    return bz_make_node(g, BZ_OP_COLLECTIVE, x->type, x->shape, 1, &x, &p);
}

/* The libraries' maxima and minima may drop NaN, so a mark for each element goes along, which wins where it is NaN. */
static bz_value extreme_of_floats(bz_graph *g, bz_reduction kind, bz_value x) {
    bz_value rows = x->shape.rank ? x : bz_with_rank(g, x, 1), zero = bz_like(g, x, 0);
    bz_value marks =
        bz_select(g, bz_binary(g, BZ_EQUAL, rows, rows), zero, bz_like(g, x, kind == BZ_REDUCE_MAX ? 1 : -1));
    bz_value both = reduction_node(g, BZ_COLLECTIVE_ALL_REDUCE, kind, bz_concat(g, 2, (bz_value[]){rows, marks}, 0));
    bz_dim count = bz_size(rows, 0);
    bz_value is_number = bz_binary(g, BZ_EQUAL, bz_slice(g, both, 0, count, count, 1), zero);
    return bz_reshape(g, bz_select(g, is_number, bz_slice(g, both, 0, bz_dim_of(0), count, 1), bz_like(g, x, NAN)),
                      x->shape);
}

bz_value bz_all_reduce(bz_graph *g, bz_reduction kind, bz_value x) {
    if (kind > BZ_REDUCE_MIN)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "an all-reduce takes a sum, mean, product, maximum or minimum");
    bz_value wide = bz_cast(g, x, bz_dtype(x->type)->compute);
    if (kind >= BZ_REDUCE_MAX && bz_is_float(x->type))
        return bz_cast(g, extreme_of_floats(g, kind, wide), x->type);
    wide = reduction_node(g, BZ_COLLECTIVE_ALL_REDUCE, kind == BZ_REDUCE_MEAN ? BZ_REDUCE_SUM : kind, wide);
    if (kind == BZ_REDUCE_MEAN)
        wide = bz_div(g, wide, bz_like(g, wide, bz_launched_ranks().count));
    return bz_cast(g, wide, x->type);
}

bz_value bz_broadcast_from(bz_graph *g, bz_value x, int64_t root) {
    bz_parameters p = parameters_of(g, BZ_COLLECTIVE_BROADCAST, root, 0);
    return bz_make_node(g, BZ_OP_COLLECTIVE, x->type, x->shape, 1, &x, &p);
}

bz_value bz_all_gather(bz_graph *g, bz_value x) {
    bz_parameters p = parameters_of(g, BZ_COLLECTIVE_ALL_GATHER, 0, 0);
    bz_shape shape = bz_unsqueeze(g, x, 0)->shape;
    shape.dims[0] = bz_dim_of(bz_launched_ranks().count);
    return bz_make_node(g, BZ_OP_COLLECTIVE, x->type, shape, 1, &x, &p);
}

void bz_send(bz_graph *g, bz_value x, int64_t to, int64_t tag) {
    bz_parameters p = parameters_of(g, BZ_COLLECTIVE_SEND, to, tag);
    bz_make_node(g, BZ_OP_COLLECTIVE, BRAZE_BOOL, (bz_shape){0}, 1, &x, &p);
}

bz_value bz_receive(bz_graph *g, braze_dtype type, bz_shape shape, int64_t from, int64_t tag) {
    bz_parameters p = parameters_of(g, BZ_COLLECTIVE_RECEIVE, from, tag);
    if (!bz_dtype_in(type, BZ_NUMBERS | BZ_BOOLS))
        return bz_graph_fail(g, BRAZE_UNSUPPORTED, "a tensor of type %s cannot be received", bz_dtype(type)->name);
    return bz_make_node(g, BZ_OP_COLLECTIVE, type, shape, 0, NULL, &p);
}

bz_value bz_start_sum(bz_graph *g, bz_value x) {
    if (x->type != BRAZE_FLOAT32 && x->type != BRAZE_FLOAT64)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "a sum of %s cannot be started", bz_dtype(x->type)->name);
    return reduction_node(g, BZ_COLLECTIVE_START, BZ_REDUCE_SUM, x);
}

/* The await keeps both buffers from being used again, and the select keeps readers of the sum behind it. */
bz_value bz_await(bz_graph *g, bz_value started) {
    if (!bz_is_collective(started, BZ_COLLECTIVE_START))
        return started; /* it has no elements */
    bz_parameters p = parameters_of(g, BZ_COLLECTIVE_AWAIT, 0, 0);
    bz_value buffers[] = {started, started->inputs[0]};
    bz_value is_done = bz_make_node(g, BZ_OP_COLLECTIVE, BRAZE_BOOL, (bz_shape){0}, 2, buffers, &p);
    return bz_select(g, is_done, started, bz_like(g, started, 0));
}

bz_value bz_copy_collective(bz_graph *g, bz_value node, const bz_value *inputs) {
    g->collectives = (int)bz_max(g->collectives, node->as.collective.serial + 1);
    return bz_make_node(g, BZ_OP_COLLECTIVE, node->type, node->shape, node->input_count, inputs, &node->as);
}
