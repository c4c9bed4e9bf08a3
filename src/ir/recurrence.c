#include "ir/recurrence.h"

#include "ir/node.h"

#include <stdlib.h>

bz_value bz_parameter(bz_graph *g, int depth, int index, braze_dtype type, bz_shape shape) {
    bz_parameters p = bz_no_parameters();
    p.parameter.depth = depth;
    p.parameter.index = index;
    p.parameter.serial = (int)g->nodes.count;
    return bz_make_node(g, BZ_OP_PARAMETER, type, shape, 0, NULL, &p);
}

static bz_shape row_shape(bz_value sequence) {
    bz_shape shape = {.rank = (int)bz_max(sequence->shape.rank - 1, 0)};
    memcpy(shape.dims, sequence->shape.dims + 1, (size_t)shape.rank * sizeof(bz_dim));
    return shape;
}

bz_value bz_row_parameter(bz_graph *g, int depth, int index, bz_value sequence) {
    return bz_parameter(g, depth, index, sequence->type, row_shape(sequence));
}

static int by_id(const void *a, const void *b) { return (*(const bz_value *)a)->id - (*(const bz_value *)b)->id; }

bool bz_list_body(const bz_loop *loop, const bz_table *given, bz_values *nodes, bz_error *err) {
    bz_table seen = {0};
    bool sound = true;
    const bz_value *inputs = loop->outputs;
    int count = loop->states + loop->collected;
    for (size_t next = 0; sound; next++) {
        for (int i = 0; sound && i < count; i++)
            if (!bz_table_get(&seen, inputs[i]->hash))
                sound = bz_table_put(&seen, inputs[i]->hash, nodes, err) && bz_push(nodes, err, inputs[i]);
        if (next == nodes->count)
            break;
        bz_value v = nodes->items[next];
        inputs = v->inputs;
        bool is_opened = v->depth >= loop->depth || (given && !bz_table_get(given, v->hash));
        count = is_opened ? v->input_count : 0;
    }
    if (sound && nodes->count)
        qsort((void *)nodes->items, nodes->count, sizeof(bz_value), by_id);
    bz_table_free(&seen);
    return sound;
}

static bool has_form(bz_graph *g, bz_value v, braze_dtype type, const bz_shape *shape) {
    bool same = v->type == type && v->shape.rank == shape->rank;
    for (int axis = 0; same && axis < shape->rank; axis++)
        same = bz_dim_equal(g, v->shape.dims[axis], shape->dims[axis]);
    return same;
}

static void check_loop(bz_graph *g, const bz_loop *loop) {
    for (int i = 0; i < loop->states; i++) {
        bz_value state = loop->parameters[i], next = loop->outputs[i];
        if (!has_form(g, loop->starts[i], state->type, &state->shape) || !has_form(g, next, state->type, &state->shape))
            bz_graph_fail(g, BRAZE_BAD_MODEL, "state %d is %s of shape %s, but becomes %s of shape %s", i,
                          bz_dtype(state->type)->name, bz_shape_label(g, &loop->starts[i]->shape).text,
                          bz_dtype(next->type)->name, bz_shape_label(g, &next->shape).text);
    }
    bz_dim steps = bz_size(loop->starts[loop->states], 0);
    for (int i = loop->states; i < loop->states + loop->sequences; i++) {
        bz_value x = loop->starts[i];
        bz_shape row = row_shape(x);
        if (x->shape.rank == 0 || !bz_dim_equal(g, bz_size(x, 0), steps) ||
            !has_form(g, loop->parameters[i], x->type, &row))
            bz_graph_fail(g, BRAZE_BAD_INPUT, "scanned input %d has shape %s, but the first has %" PRId64 " steps",
                          i - loop->states, bz_shape_label(g, &x->shape).text, bz_dim_example(g, steps));
    }
}

static void append(bz_graph *g, bz_values *list, const bz_value *values, int count) {
    for (int i = 0; i < count && !bz_graph_failed(g); i++)
        (void)bz_push(list, &g->error, values[i]);
}

bz_value bz_recurrence(bz_graph *g, const bz_loop *loop, int result) {
    int fed = loop->states + loop->sequences, made = loop->states + loop->collected;
    bz_value like = result < made ? loop->outputs[result] : loop->parameters[result - made];
    bz_shape shape = like->shape;
    if (result >= loop->states && shape.rank++ == BZ_MAX_RANK)
        return bz_graph_fail(g, BRAZE_UNSUPPORTED, "a tensor of rank %d cannot be stacked", BZ_MAX_RANK);
    if (result >= loop->states) {
        memcpy(shape.dims + 1, like->shape.dims, (size_t)like->shape.rank * sizeof(bz_dim));
        shape.dims[0] = bz_size(loop->starts[loop->states], 0);
    }
    check_loop(g, loop);
    bz_values body = {0}, inputs = {0};
    append(g, &inputs, loop->starts, fed);
    if (!bz_graph_failed(g) && bz_list_body(loop, NULL, &body, &g->error))
        for (size_t i = 0; i < body.count; i++)
            append(g, &inputs, body.items + i, body.items[i]->depth < loop->depth);
    bz_parameters p = bz_no_parameters();
    p.recurrence.result = result;
    p.recurrence.depth = loop->depth;
    p.recurrence.states = loop->states;
    p.recurrence.sequences = loop->sequences;
    p.recurrence.operands = (int)inputs.count;
    p.recurrence.reverse = loop->reverse;
    append(g, &inputs, loop->parameters, fed);
    append(g, &inputs, loop->outputs, made);
    bz_value v = bz_make_node(g, BZ_OP_RECURRENCE, like->type, shape, (int)inputs.count, inputs.items, &p);
    bz_free((void *)body.items);
    bz_free((void *)inputs.items);
    return v;
}

static bz_loop loop_over(bz_value node, const bz_value *inputs) {
    int states = node->as.recurrence.states, sequences = node->as.recurrence.sequences;
    int first_output = node->as.recurrence.operands + states + sequences;
    return (bz_loop){.depth = node->as.recurrence.depth,
                     .states = states,
                     .sequences = sequences,
                     .collected = node->input_count - first_output - states,
                     .reverse = node->as.recurrence.reverse,
                     .parameters = inputs + node->as.recurrence.operands,
                     .starts = inputs,
                     .outputs = inputs + first_output};
}

bz_loop bz_loop_of(bz_value recurrence) { return loop_over(recurrence, recurrence->inputs); }

bz_value bz_copy_recurrence(bz_graph *g, bz_value node, const bz_value *inputs) {
    bz_loop loop = loop_over(node, inputs);
    return bz_recurrence(g, &loop, node->as.result);
}

bool bz_are_siblings(bz_value a, bz_value b) {
    size_t skipped = sizeof a->as.result;
    return a->op == b->op && a->input_count == b->input_count &&
           memcmp((const void *)a->inputs, (const void *)b->inputs, (size_t)a->input_count * sizeof(bz_value)) == 0 &&
           memcmp((const char *)&a->as + skipped, (const char *)&b->as + skipped, sizeof a->as - skipped) == 0;
}

bool bz_feeds_body(bz_value recurrence, int operand) {
    return operand < recurrence->as.recurrence.states + recurrence->as.recurrence.sequences ||
           !bz_is_constant(recurrence->inputs[operand]);
}

/* Copies the listed nodes that `copies`, which goes by the original's hash, lacks; and finds the body's outputs. */
static void copy_body(bz_graph *g, const bz_loop *loop, const bz_values *nodes, bz_table *copies, bz_value *outputs) {
    bz_values inputs = {0};
    const char *origin = g->origin;
    for (size_t at = 0; at < nodes->count && !bz_graph_failed(g); at++) {
        bz_value node = nodes->items[at];
        if (bz_table_get(copies, node->hash))
            continue;
        inputs.count = 0;
        for (int i = 0; i < node->input_count; i++)
            append(g, &inputs, &(bz_value){bz_table_get(copies, node->inputs[i]->hash)}, 1);
        g->origin = node->origin;
        bz_value copy = bz_copy_node(g, node, inputs.items);
        if (!bz_graph_failed(g))
            (void)bz_table_put(copies, node->hash, (void *)copy, &g->error);
    }
    g->origin = origin;
    for (int i = 0; i < loop->states + loop->collected; i++)
        outputs[i] = bz_graph_failed(g) ? bz_failed_value() : bz_table_get(copies, loop->outputs[i]->hash);
    bz_free((void *)inputs.items);
}

static void note_copy(bz_graph *g, bz_table *copies, bz_value original, bz_value copy) {
    if (!bz_graph_failed(g))
        (void)bz_table_put(copies, original->hash, (void *)copy, &g->error);
}

bz_graph *bz_body_graph(const bz_graph *g, bz_value recurrence, bz_error *err) {
    bz_loop loop = bz_loop_of(recurrence);
    bz_graph *body = bz_graph_create(err);
    if (!body)
        return NULL;
    body->variables = g->variables;
    body->origin = recurrence->origin;
    bz_table copies = {0};
    for (int i = 0; i < bz_operand_count(recurrence); i++) {
        bz_value v = i < loop.states + loop.sequences ? loop.parameters[i] : recurrence->inputs[i];
        if (bz_feeds_body(recurrence, i))
            note_copy(body, &copies, v, bz_input(body, v->type, v->shape));
    }
    bz_values nodes = {0};
    int count = loop.states + loop.collected;
    bz_value *outputs = (bz_value *)bz_graph_allocate(body, (size_t)count, sizeof(bz_value));
    if (!bz_graph_failed(body) && bz_list_body(&loop, &copies, &nodes, &body->error)) {
        copy_body(body, &loop, &nodes, &copies, outputs);
        for (int i = 0; i < count; i++)
            bz_output(body, outputs[i]);
    }
    bz_free((void *)nodes.items);
    bz_table_free(&copies);
    if (!bz_graph_failed(body))
        return body;
    *err = body->error;
    bz_graph_destroy(body);
    return NULL;
}

/* The body's outputs once more, with `arguments` in place of the parameters. */
static void apply_body(bz_graph *g, bz_value recurrence, const bz_value *arguments, bz_value *outputs) {
    bz_loop loop = bz_loop_of(recurrence);
    bz_table copies = {0};
    bz_values nodes = {0};
    for (int i = 0; i < bz_operand_count(recurrence); i++) {
        bool is_start = i < loop.states + loop.sequences;
        note_copy(g, &copies, is_start ? loop.parameters[i] : recurrence->inputs[i],
                  is_start ? arguments[i] : recurrence->inputs[i]);
    }
    if (!bz_graph_failed(g))
        (void)bz_list_body(&loop, NULL, &nodes, &g->error);
    copy_body(g, &loop, &nodes, &copies, outputs);
    bz_free((void *)nodes.items);
    bz_table_free(&copies);
}

bz_value bz_spell_out(bz_graph *g, bz_value recurrence) {
    bz_loop loop = bz_loop_of(recurrence);
    int fed = loop.states + loop.sequences, made = loop.states + loop.collected, result = recurrence->as.result;
    int64_t steps = bz_dim_number(g, bz_size(loop.starts[loop.states], 0));
    bz_value *arguments = (bz_value *)bz_graph_allocate(g, (size_t)(fed + made + steps), sizeof(bz_value));
    if (!arguments)
        return bz_failed_value();
    bz_value *outputs = arguments + fed, *rows = outputs + made;
    memcpy((void *)arguments, (const void *)loop.starts, (size_t)loop.states * sizeof(bz_value));
    for (int64_t step = 0; step < steps && !bz_graph_failed(g); step++) {
        int64_t t = loop.reverse ? steps - 1 - step : step;
        for (int i = loop.states; i < fed; i++)
            arguments[i] = bz_squeeze(g, bz_slice(g, loop.starts[i], 0, bz_dim_of(t), bz_dim_of(1), 1), 0);
        apply_body(g, recurrence, arguments, outputs);
        if (result >= loop.states)
            rows[t] = bz_unsqueeze(g, result < made ? outputs[result] : arguments[result - made], 0);
        memcpy((void *)arguments, (const void *)outputs, (size_t)loop.states * sizeof(bz_value));
    }
    return bz_graph_failed(g)     ? bz_failed_value()
           : result < loop.states ? arguments[result]
                                  : bz_concat(g, (int)steps, rows, 0);
}

bz_value bz_loop_result(bz_graph *g, const bz_loop *loop, int result) {
    bz_value v = bz_recurrence(g, loop, result);
    return v->op == BZ_OP_RECURRENCE && bz_dim_is(bz_size(loop->starts[loop->states], 0), 1) ? bz_spell_out(g, v) : v;
}
