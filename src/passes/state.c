#include "passes/state.h"

#include "passes/rules.h"

#include <math.h>

typedef struct storing {
    bz_state_output **of; /* by the id of an old node: the output that it is, if that has an old state */
    bool *is_updated;     /* for each output */
    const bz_state_output *first;
} storing;

static bz_value stored(bz_graph *g, bz_value v, const bz_state_output *s) {
    return s->logical.type ? bz_cast(g, bz_move_axis(g, v, s->logical.axis, 0), s->stored_type) : v;
}

static bz_value logical(bz_graph *g, bz_value v, const bz_state_output *s) {
    return s->logical.type ? bz_cast(g, bz_move_axis(g, v, 0, s->logical.axis), s->logical.type) : v;
}

/* Whether the old node `v` is made from an input by a chain that has no other reader. */
static bool is_only_reader(const bz_rewriter *r, bz_value v) {
    while (r->uses[v->id] == 1 && v->op != BZ_OP_INPUT)
        v = v->inputs[0];
    return r->uses[v->id] == 1;
}

static bool pads_end_with_zeros(bz_value pad, int axis) {
    double fill;
    bool pads = pad->op == BZ_OP_PAD && bz_is_uniform(pad->inputs[1], &fill) && fill == 0 && !signbit(fill);
    for (int i = 0; pads && i < pad->shape.rank; i++)
        pads =
            bz_dim_is(pad->as.before[i], 0) && (i == axis || bz_dim_same(bz_size(pad, i), bz_size(pad->inputs[0], i)));
    return pads;
}

/* A scatter into the old state, as the model sees it. */
typedef struct writing {
    bz_reduction kind;
    int axis;
    bz_value indices, updates;
    bool is_distinct, needs_zeros;
} writing;

static writing appending(bz_graph *g, bz_value past, bz_value tail, int axis) {
    bz_value steps = bz_iota_along(g, tail->shape.rank, axis, bz_size(tail, axis));
    return (writing){BZ_REDUCE_LAST, axis, bz_add(g, steps, bz_extent(g, bz_size(past, axis))), tail, true};
}

/* It has no updates if `node` is made from the old state in some other way. */
static writing find_writing(bz_rewriter *r, bz_value node, const bz_value *inputs, const bz_state_output *s) {
    bz_graph *g = r->graph;
    bz_value past = logical(g, g->inputs.items[s->input], s);
    int axis = s->logical.axis;
    if (node->op == BZ_OP_CONCAT && s->logical.type && node->as.axis == axis && inputs[0] == past)
        return appending(g, past, bz_concat(g, node->input_count - 1, inputs + 1, axis), axis);
    if (node->op != BZ_OP_SCATTER)
        return (writing){0};
    writing w = {node->as.scatter.kind, node->as.scatter.axis, inputs[1], inputs[2], node->as.scatter.is_distinct};
    w.needs_zeros = s->logical.type && pads_end_with_zeros(inputs[0], axis);
    if ((w.needs_zeros ? inputs[0]->inputs[0] : inputs[0]) != past || !is_only_reader(r, node->inputs[0]))
        return (writing){0};
    return w;
}

static bz_value rule(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    const storing *all = r->state;
    bz_state_output *s = all->of[node->id];
    writing w = s ? find_writing(r, node, inputs, s) : (writing){0};
    bz_value copy = bz_copy_node(g, node, inputs);
    if (!s || !w.updates)
        return copy;
    int moved = s->logical.axis;
    bz_value like = stored(g, copy, s);
    s->input = (int)g->inputs.count;
    all->is_updated[s - all->first] = true;
    s->needs_zeros = w.needs_zeros;
    bz_value data = bz_input(g, like->type, like->shape), indices = bz_move_axis(g, w.indices, moved, 0);
    bz_value updates = stored(g, w.updates, s);
    int axis = w.axis == moved ? 0 : w.axis + (w.axis < moved);
    bz_value written = w.is_distinct ? bz_scatter_distinct(g, data, indices, updates, axis)
                                     : bz_scatter(g, w.kind, data, indices, updates, axis);
    return logical(g, written, s);
}

/* The scatter under what `logical` made of it. */
static bz_value written_state(bz_value v) {
    while (v->op != BZ_OP_SCATTER && v->input_count)
        v = v->inputs[0];
    return v;
}

bool bz_store_state(bz_graph **g, bz_state_output *outputs, bz_error *err) {
    size_t count = (*g)->outputs.count;
    storing all = {bz_allocate((*g)->nodes.count, sizeof(bz_state_output *), err),
                   bz_allocate(count, sizeof(bool), err), outputs};
    bool done = all.of && all.is_updated;
    for (size_t i = 0; done && i < count; i++)
        if (outputs[i].input >= 0)
            all.of[(*g)->outputs.items[i]->id] = &outputs[i];
    done = done && bz_graph_rewrite(g, rule, &all, err);
    for (size_t i = 0; done && i < count; i++) {
        bz_value *output = &(*g)->outputs.items[i];
        (*g)->origin = (*output)->origin;
        *output = all.is_updated[i] ? written_state(*output) : stored(*g, *output, &outputs[i]);
        outputs[i].input = all.is_updated[i] ? outputs[i].input : -1;
    }
    bz_free((void *)all.of);
    bz_free(all.is_updated);
    return done;
}
