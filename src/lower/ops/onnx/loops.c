/* Scan and counted Loops as recurrences. That takes a body that is one plan, and whose states keep their shapes.
 *
 * Any other is left to the host, or for gradients to folding. */
#include "lower/ops/onnx/loops.h"

#include "ir/recurrence.h"
#include "lower/idioms.h"
#include "lower/lowering.h"
#include "lower/ops/onnx/control.h"

enum { MOST_COUNTED = 1 << 24 };

/* In a Loop's body, the step's number and the condition come before the states, and the condition before the next. */
typedef struct iteration {
    bz_graph *g;
    bz_site *n;
    const bz_source_graph *body;
    bool is_loop;
    int states, scanned, collected;
    bz_value *starts;    /* the first states, the scanned inputs with their steps first */
    bz_value *arguments; /* likewise for one step, and then its number */
    bz_value *outputs;   /* of that step: the next states, and what is collected */
    bz_value condition;  /* before that step, and then after it */
} iteration;

static bool begin(iteration *it, bz_graph *g, bz_site *n, bool is_loop, int states, int scanned) {
    int outputs = is_loop + (int)bz_max(states, n->node->outputs.count), fed = states + scanned;
    *it = (iteration){g, n, bz_body_of(n, "body", 2 * is_loop + fed, outputs), is_loop, states, scanned};
    if (!it->body)
        return false;
    it->collected = it->body->outputs.count - is_loop - states;
    it->starts =
        (bz_value *)bz_graph_allocate(g, 2 * ((size_t)fed + 1) + (size_t)it->body->outputs.count, sizeof(bz_value));
    if (!it->starts)
        return false;
    it->arguments = it->starts + fed + 1;
    it->outputs = it->arguments + fed + 1;
    for (int i = 0; i < fed; i++) {
        bz_value x = bz_in(n, 2 * is_loop + i);
        it->starts[i] =
            i < states ? x
                       : bz_move_axis(g, x, bz_axis(g, bz_listed(n, "scan_input_axes", i - states), x->shape.rank), 0);
    }
    return !bz_rejected(n);
}

static void lower_step(iteration *it) { // NOLINT(misc-no-recursion)
    bz_lowering *l = it->n->lowering;
    const int *inputs = it->body->inputs.items, fed = it->states + it->scanned;
    bz_value outer_key = bz_enter_step(l, it->arguments[fed]);
    if (it->is_loop) {
        bz_bind_source(l, *inputs++, it->arguments[fed]);
        bz_bind_source(l, *inputs++, it->condition);
    }
    for (int i = 0; i < fed; i++)
        bz_bind_source(l, inputs[i], it->arguments[i]);
    for (int i = 0; i < it->body->node_count && !bz_rejected(it->n); i++)
        bz_lower_node(l, &it->body->nodes[i]);
    for (int i = 0; i < it->body->outputs.count && !bz_rejected(it->n); i++) {
        bz_value v = bz_look_up(l, it->body->outputs.items[i]);
        if (!v)
            bz_defer_to_host(it->n);
        else if (i < it->is_loop)
            it->condition = v;
        else
            it->outputs[i - it->is_loop] = v;
    }
    l->step_key = outer_key;
}

static bz_value flipped(bz_graph *g, bz_value x, bool flips) {
    bz_dim steps = bz_size(x, 0);
    return flips ? bz_slice(g, x, 0, bz_dim_sub(g, steps, bz_dim_of(1)), steps, -1) : x;
}

/* `v` has the steps first, and if `reversed` the last of them first. */
static void give_collected(const iteration *it, int index, bz_value v, bool reversed) {
    v = flipped(it->g, v, reversed != (bz_listed(it->n, "scan_output_directions", index) != 0));
    int axis = bz_axis(it->g, bz_listed(it->n, "scan_output_axes", index), v->shape.rank);
    bz_out(it->n, it->states + index, bz_move_axis(it->g, v, 0, axis));
}

static bool is_reversed(const iteration *it, int scanned) { return bz_listed(it->n, "scan_input_directions", scanned); }

static bool is_true(bz_value v) {
    double number;
    return bz_is_uniform(v, &number) && number != 0;
}

/* Whether training has noted a change to a running statistic inside a body, where nothing could read it. */
static bool has_inner_change(const bz_lowering *l) {
    for (int id = 0; l->whole.changes && id < l->scope->model->value_count; id++)
        if (l->whole.changes[id] && l->whole.changes[id]->depth > 0)
            return true;
    return false;
}

static bz_dim trip_count(const iteration *it) {
    bz_graph *g = it->g;
    bz_dim_list known =
        bz_demand_dims(it->n, bz_cast(g, bz_only_element(g, bz_in(it->n, 0), "the trip count"), BRAZE_INT64));
    return known.count ? bz_dim_max(g, known.items[0], bz_dim_of(0)) : bz_dim_of(0);
}

static void lower_as_recurrence(iteration *it) { // NOLINT(misc-no-recursion)
    bz_graph *g = it->g;
    bz_lowering *l = it->n->lowering;
    int fed = it->states + it->scanned, keys = l->keys_drawn;
    bz_value *starts = (bz_value *)bz_graph_allocate(g, (size_t)fed + 1, sizeof(bz_value));
    if (!starts)
        return;
    bz_loop loop = {l->depth + 1,  it->states, it->scanned, it->collected, it->scanned && is_reversed(it, 0),
                    it->arguments, starts,     it->outputs};
    for (int i = 0; i < fed; i++) {
        starts[i] = flipped(g, it->starts[i], i >= it->states && is_reversed(it, i - it->states) != loop.reverse);
        it->arguments[i] = i < it->states ? bz_parameter(g, loop.depth, i, starts[i]->type, starts[i]->shape)
                                          : bz_row_parameter(g, loop.depth, i, starts[i]);
    }
    it->arguments[fed] = bz_parameter(g, loop.depth, fed, BRAZE_INT64, (bz_shape){0});
    l->depth++;
    lower_step(it);
    l->depth--;
    if (bz_rejected(it->n) || has_inner_change(l) || (it->is_loop && !is_true(it->condition))) {
        bz_defer_to_host(it->n);
        return;
    }
    for (int i = 0; i < it->states; i++) /* before the trip count is demanded for nothing */
        bz_expect_shape(g, it->outputs[i], it->arguments[i]->shape, "a next state");
    bz_dim steps = it->is_loop ? trip_count(it) : bz_size(starts[it->states], 0);
    if (it->is_loop && !bz_dim_less(g, steps, bz_dim_of(MOST_COUNTED)))
        bz_defer_to_host(it->n);
    starts[fed] = bz_iota(g, steps);
    loop.sequences += it->is_loop || l->keys_drawn != keys;
    for (int i = 0; i < it->n->node->outputs.count && !bz_rejected(it->n); i++) {
        bz_value result = bz_loop_result(g, &loop, i);
        if (i < it->states)
            bz_out(it->n, i, result);
        else
            give_collected(it, i - it->states, result, loop.reverse);
    }
}

static bool attempt(iteration *it) { // NOLINT(misc-no-recursion)
    int collectives = it->g->collectives;
    lower_as_recurrence(it);
    return !bz_abandon_body(it->n->lowering, collectives);
}

static bool has_only_tensors(bz_site *n, int first) {
    for (int i = first; i < n->node->inputs.count; i++)
        if (!bz_in(n, i))
            return false;
    return true;
}

bool bz_recur_loop(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    if (!bz_in(n, 0) || (bz_has_input(n, 1) && !(bz_in(n, 1) && is_true(bz_in(n, 1)))) || !has_only_tensors(n, 2))
        return false;
    iteration it;
    if (!begin(&it, g, n, true, (int)bz_max(n->node->inputs.count - 2, 0), 0))
        return true;
    it.condition = bz_in(n, 1) ? bz_in(n, 1) : bz_integer(g, BRAZE_BOOL, 1);
    return attempt(&it);
}

bool bz_recur_scan(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    if (n->node->opset < 9 || !has_only_tensors(n, 0))
        return false;
    iteration it;
    int scanned = bz_scanned_count(n, n->node->inputs.count);
    return !scanned || !begin(&it, g, n, false, n->node->inputs.count - scanned, scanned) || attempt(&it);
}
