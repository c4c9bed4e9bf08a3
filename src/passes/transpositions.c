/* Sinks transpositions towards the outputs until they meet their inverses. An operation on a transposed value is done
 * on the value as it is stored, and its result is transposed instead. So a convolutional network keeps its channels
 * last from end to end. Each function returns NULL where it does not apply. */
#include "passes/layout.h"
#include "passes/rules.h"

/* A constant is rearranged once for the model, so its layout is no reason for anything. */
static bool find_layout(bz_graph *g, bz_value v, bz_layout *layout) {
    return v->dependence == BZ_ON_DATA && bz_layout_of(g, v, layout);
}

static bool is_stored_channels_last(const bz_layout *layout, bz_value v) {
    return layout->count == v->shape.rank && layout->count >= 4 && layout->place[1] == layout->count - 1;
}

/* The operands that `votes` accepts choose a layout by majority. A tie goes to channels-last, or else to none. */
static bz_value elect(bz_graph *g, bz_value node, const bz_value *inputs, bool (*votes)(bz_value node, bz_value input),
                      bz_layout *layout) {
    bz_value leader = NULL;
    int lead = 0;
    for (int i = 0; i < node->input_count; i++) {
        bz_layout own;
        if (inputs[i]->dependence != BZ_ON_DATA || !votes(node, inputs[i]))
            continue;
        bool transposed = find_layout(g, inputs[i], &own);
        lead += transposed ? 1 : -1;
        if (transposed && (!leader || is_stored_channels_last(&own, inputs[i]))) {
            leader = inputs[i];
            *layout = own;
        }
    }
    return leader && (lead > 0 || (lead == 0 && is_stored_channels_last(layout, leader))) ? leader : NULL;
}

static bool is_whole(bz_value node, bz_value input) { return bz_shape_same(&node->shape, &input->shape); }
static bool is_distinct(bz_value node, bz_value input) { return node != input && input->op != BZ_OP_BROADCAST; }

/* The builder makes a reshape of a transposition that only moves dimensions of 1, such as that of [N, 1, 1, C].
 * It has to sink as well, or it would part a convolution from its activation. */
static bool find_unit_layout(bz_value v, bz_layout *layout) {
    if (v->op != BZ_OP_RESHAPE || v->dependence != BZ_ON_DATA || v->inputs[0]->shape.rank != v->shape.rank)
        return false;
    *layout = (bz_layout){v->inputs[0], v->shape.rank};
    int next[2] = {0, 0}; /* where to look for a dimension that is not 1, and for one that is */
    for (int axis = 0; axis < layout->count; axis++) {
        bool unit = bz_dim_is(bz_size(v, axis), 1);
        while (next[unit] < layout->count && bz_dim_is(bz_size(layout->stored, next[unit]), 1) != unit)
            next[unit]++;
        if (next[unit] == layout->count || !bz_dim_same(bz_size(layout->stored, next[unit]), bz_size(v, axis)))
            return false;
        layout->axis[axis] = axis;
        layout->place[axis] = next[unit]++;
    }
    return true;
}

static bz_value sink_map(bz_graph *g, bz_value node, const bz_value *inputs) {
    bz_layout layout;
    bool found = elect(g, node, inputs, is_whole, &layout) != NULL;
    for (int i = 0; i < node->input_count && !found; i++)
        found = is_whole(node, inputs[i]) && find_unit_layout(inputs[i], &layout);
    if (!found)
        return NULL;
    bz_value entered[3] = {0};
    for (int i = 0; i < node->input_count; i++)
        entered[i] = bz_layout_enter(g, &layout, inputs[i]);
    return bz_layout_leave(g, &layout, bz_copy_node(g, node, entered), node->shape);
}

static bz_value sink_concat(bz_graph *g, bz_value node, const bz_value *inputs) {
    bz_layout layout;
    bz_value leader = elect(g, node, inputs, is_distinct, &layout);
    bz_value *parts = leader ? (bz_value *)bz_graph_allocate(g, (size_t)node->input_count, sizeof(bz_value)) : NULL;
    if (!parts)
        return NULL;
    layout = bz_layout_coarsen(g, &layout, leader);
    for (int i = 0; i < node->input_count; i++)
        parts[i] = bz_layout_enter(g, &layout, inputs[i]);
    return bz_layout_leave(g, &layout, bz_concat(g, node->input_count, parts, layout.place[node->as.axis]),
                           node->shape);
}

/* The stored axes that make up a set of the value's. */
static unsigned stored_axes(const bz_layout *layout, unsigned axes) {
    unsigned stored = 0;
    for (int i = 0; i < layout->count; i++)
        stored |= (axes >> layout->axis[i] & 1) << layout->place[i];
    return stored;
}

/* If the value's axes from `first` on are the last stored ones, in any order: the first of those. Else 0. */
static int trailing_axes(const bz_layout *layout, int first) {
    unsigned stored = stored_axes(layout, ~0U << first);
    int start = layout->count - __builtin_popcount(stored);
    return stored & ((1U << start) - 1) ? 0 : start;
}

static bz_value mean(bz_graph *g, bz_value x, unsigned axes) { return bz_reduce(g, BZ_REDUCE_MEAN, x, axes); }

/* A norm over other axes than the last ones, as instance and group norms are when the channels come last. The passes
 * over x take whole rows of channels and give moments for each channel, which are then pooled within each group. */
static bz_value spell_out_norm(bz_graph *g, bz_value node, bz_value x, bz_value scale, bz_value bias, unsigned axes) {
    braze_dtype wide = bz_dtype(x->type)->compute;
    unsigned group = axes & 1U << (x->shape.rank - 1), pixels = axes & ~group;
    x = bz_cast(g, x, wide);
    bz_value centre = mean(g, x, pixels), centred = bz_sub(g, x, centre);
    bz_value variance = mean(g, bz_mul(g, centred, centred), pixels);
    bz_value offset = group ? bz_sub(g, centre, mean(g, centre, group)) : NULL;
    if (offset)
        variance = mean(g, bz_add(g, variance, bz_mul(g, offset, offset)), group);
    bz_value deviation = bz_unary(g, BZ_SQRT, bz_add(g, variance, bz_like(g, x, node->as.norm.epsilon)));
    scale = bz_cast(g, scale, wide);
    bias = bz_cast(g, bias, wide);
    if (offset)
        bias = bz_add(g, bz_div(g, bz_mul(g, offset, scale), deviation), bias);
    return bz_cast(g, bz_add(g, bz_mul(g, centred, bz_div(g, scale, deviation)), bias), node->type);
}

static bz_value sink_norm(bz_graph *g, const bz_layout *layout, bz_value node, const bz_value *inputs) {
    int first = node->as.norm.axis, axis = trailing_axes(layout, first);
    if (!axis && (first != 2 || layout->place[0] != 0 || !node->as.norm.centred))
        return NULL;
    bz_value scale = bz_layout_enter(g, layout, inputs[1]), bias = bz_layout_enter(g, layout, inputs[2]);
    return axis ? bz_layer_norm(g, layout->stored, scale, bias, axis, node->as.norm.epsilon, node->as.norm.centred)
                : spell_out_norm(g, node, layout->stored, scale, bias, stored_axes(layout, ~0U << first));
}

/* A projection treats its rows alike, so they may come in any order. Rows that are gathered into windows are better
 * copied first, since each of the projections that read them would need that copy afterwards. */
static bz_value sink_projection(bz_graph *g, const bz_layout *layout, bz_value node, const bz_value *inputs) {
    bool windowed = layout->count > bz_max(node->shape.rank, 3);
    if (!bz_is_projection(node) || windowed || trailing_axes(layout, node->shape.rank - 1) != layout->count - 1)
        return NULL;
    return bz_matmul(g, layout->stored,
                     bz_reshape(g, inputs[1], BZ_DIMS(bz_size(inputs[1], -2), bz_size(inputs[1], -1))));
}

/* The operations that name axes one by one, and so need one atom for each. */
static bz_value sink_by_axes(bz_graph *g, const bz_layout *layout, bz_value node, const bz_value *inputs) {
    bz_node moved = *node;
    bz_value entered[2] = {layout->stored, node->input_count > 1 ? inputs[1] : NULL};
    for (int axis = 0; axis < layout->count; axis++) {
        int place = layout->place[axis];
        moved.shape.dims[place] = node->shape.dims[axis];
        if (node->op == BZ_OP_PAD)
            moved.as.before[place] = node->as.before[axis];
        if (node->op == BZ_OP_SLICE) {
            moved.as.slice.starts[place] = node->as.slice.starts[axis];
            moved.as.slice.steps[place] = node->as.slice.steps[axis];
        }
    }
    if (node->op == BZ_OP_REDUCE)
        moved.as.reduce.axes = stored_axes(layout, node->as.reduce.axes);
    if (node->op == BZ_OP_SOFTMAX)
        moved.as.softmax.axis = layout->place[node->as.softmax.axis];
    if (node->op == BZ_OP_GATHER) {
        moved.as.axis = layout->place[node->as.axis];
        entered[1] = bz_layout_enter(g, layout, inputs[1]);
    }
    return bz_copy_node(g, &moved, entered);
}

static bool gains_from_sinking(const bz_layout *layout, bz_value node) {
    int last = node->shape.rank - 1;
    switch (node->op) {
    case BZ_OP_SLICE:
    case BZ_OP_BROADCAST:
    case BZ_OP_PAD:
    case BZ_OP_REDUCE: return true;
    case BZ_OP_GATHER:
        return bz_has_unit_dims(node->inputs[1], 0, node->as.axis) &&
               bz_has_unit_dims(node->inputs[1], node->as.axis + 1, last + 1);
    case BZ_OP_SOFTMAX: /* is fastest along the last axis */
        return node->as.softmax.axis != last || trailing_axes(layout, last);
    default: return false;
    }
}

/* The operations whose first input decides. */
static bz_value sink_first(bz_graph *g, bz_value node, const bz_value *inputs) {
    bz_layout layout;
    bz_value result = NULL;
    if (!node->input_count || !find_layout(g, inputs[0], &layout))
        return NULL;
    if (node->op == BZ_OP_LAYER_NORM) {
        result = sink_norm(g, &layout, node, inputs);
    } else if (node->op == BZ_OP_MATMUL) {
        result = sink_projection(g, &layout, node, inputs);
    } else if (gains_from_sinking(&layout, node)) {
        layout = bz_layout_coarsen(g, &layout, inputs[0]);
        result = sink_by_axes(g, &layout, node, inputs);
    }
    return result ? bz_layout_leave(g, &layout, result, node->shape) : NULL;
}

bz_value bz_sink_transposition(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (node->op == BZ_OP_TRANSPOSE)
        return bz_permute(g, inputs[0], node->as.order);
    bz_value sunk = node->op == BZ_OP_MAP      ? sink_map(g, node, inputs)
                    : node->op == BZ_OP_CONCAT ? sink_concat(g, node, inputs)
                                               : sink_first(g, node, inputs);
    return sunk ? sunk : bz_copy_node(g, node, inputs);
}
