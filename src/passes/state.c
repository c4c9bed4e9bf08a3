#include "passes/state.h"

#include "passes/rules.h"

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

static bool pads_end(bz_value pad, int axis) {
    bool pads = pad->op == BZ_OP_PAD;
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
} writing;

static writing appending(bz_graph *g, bz_value past, bz_value tail, int axis) {
    bz_value steps = bz_iota_along(g, tail->shape.rank, axis, bz_size(tail, axis));
    return (writing){BZ_REDUCE_LAST, axis, bz_add(g, steps, bz_extent(g, bz_size(past, axis))), tail};
}

static bz_value indices_for(bz_graph *g, const writing *w, bz_shape shape) {
    shape.dims[w->axis] = bz_size(w->updates, w->axis);
    return bz_broadcast(g, w->indices, shape);
}

/* Fills the padding and then writes the updates, in one scatter. */
static writing after_padding(bz_graph *g, bz_value pad, writing second) {
    int axis = second.axis;
    bz_shape tail = pad->shape;
    for (int i = 0; i < tail.rank; i++)
        if (i != axis && !bz_dim_same(tail.dims[i], bz_size(second.updates, i)))
            return (writing){0};
    tail.dims[axis] = bz_dim_sub(g, tail.dims[axis], bz_size(pad->inputs[0], axis));
    writing first = appending(g, pad->inputs[0], bz_broadcast(g, pad->inputs[1], tail), axis);
    bz_value indices[] = {indices_for(g, &first, second.indices->shape),
                          indices_for(g, &second, second.indices->shape)};
    return (writing){BZ_REDUCE_LAST, axis, bz_concat(g, 2, indices, axis),
                     bz_concat(g, 2, (bz_value[]){first.updates, second.updates}, axis)};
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
    writing w = {node->as.scatter.kind, node->as.scatter.axis, inputs[1], inputs[2]};
    bool is_padded = s->logical.type && w.kind == BZ_REDUCE_LAST && w.axis == axis && pads_end(inputs[0], axis);
    if ((is_padded ? inputs[0]->inputs[0] : inputs[0]) != past || !is_only_reader(r, node->inputs[0]))
        return (writing){0};
    return is_padded ? after_padding(g, inputs[0], w) : w;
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
    bz_value written = bz_scatter(g, w.kind, bz_input(g, like->type, like->shape), bz_move_axis(g, w.indices, moved, 0),
                                  stored(g, w.updates, s), w.axis == moved ? 0 : w.axis + (w.axis < moved));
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
