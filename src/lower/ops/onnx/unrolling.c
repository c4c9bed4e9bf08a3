#include "lower/ops/onnx/unrolling.h"

#include "lower/idioms.h"
#include "lower/lowering.h"
#include "lower/ops/onnx/control.h"

#include <string.h>

enum { MOST_STEPS = 10000, MOST_NODES = 1 << 20 };

/* A body's first outputs replace some of its inputs, and the rest are collected. */
typedef struct unrolled {
    bz_graph *g;
    bz_site *n;
    const bz_source_graph *body;
    int first_carried, carried_count, collected_count;
    bz_value *inputs;
    bz_values collected; /* `collected_count` for each step */
    int64_t steps;
} unrolled;

static bool begin(unrolled *u, bz_graph *g, bz_site *n, const bz_source_graph *body, int first_carried, int carried) {
    *u = (unrolled){g, n, body, first_carried, carried, body ? body->outputs.count - carried : 0};
    return body && (u->inputs = bz_graph_allocate(g, (size_t)body->inputs.count, sizeof(bz_value)));
}

static void lower_body(unrolled *u) { // NOLINT(misc-no-recursion)
    bz_lowering *l = u->n->lowering;
    for (int i = 0; i < u->body->inputs.count; i++)
        bz_bind_source(l, u->body->inputs.items[i],
                       u->inputs[i] ? u->inputs[i] : bz_graph_fail(u->g, BRAZE_BAD_MODEL, "input %d is missing", i));
    for (int i = 0; i < u->body->node_count && !bz_rejected(u->n); i++)
        bz_lower_node(l, &u->body->nodes[i]);
}

/* Each step has a random state of its own, or dropout would repeat its mask. */
static void take_step(unrolled *u) { // NOLINT(misc-no-recursion)
    bz_graph *g = u->g;
    bz_lowering *l = u->n->lowering;
    if (u->steps == MOST_STEPS || g->nodes.count > MOST_NODES)
        bz_reject(u->n, BRAZE_UNSUPPORTED, "gradients need it unrolled, but it goes on past step %" PRId64, u->steps);
    bz_value random_state = bz_bound_source(l, BZ_RANDOM_STATE);
    if (random_state)
        bz_bind_source(l, BZ_RANDOM_STATE,
                       bz_binary(g, BZ_RANDOM, random_state, bz_cast(g, bz_step_number(g, u->steps), BRAZE_UINT64)));
    lower_body(u);
    for (int i = 0; i < u->body->outputs.count && !bz_rejected(u->n); i++) {
        bz_value v = bz_look_up(l, u->body->outputs.items[i]);
        if (!v)
            bz_defer_to_host(u->n);
        else if (i < u->carried_count)
            u->inputs[u->first_carried + i] = v;
        else
            (void)bz_push(&u->collected, &g->error, v);
    }
    bz_bind_source(l, BZ_RANDOM_STATE, random_state);
    u->steps++;
}

static bz_value stacked(const unrolled *u, int index, int64_t axis, bool reversed) {
    bz_graph *g = u->g;
    if (!u->collected.items)
        return bz_graph_fail(g, BRAZE_UNSUPPORTED, "it takes no step, so its collected outputs have no shape");
    bz_value *parts = bz_graph_allocate(g, (size_t)u->steps, sizeof(bz_value));
    int along = bz_axis(g, axis, u->collected.items[index]->shape.rank + 1);
    for (int64_t step = 0; parts && step < u->steps; step++)
        parts[reversed ? u->steps - 1 - step : step] =
            bz_unsqueeze(g, u->collected.items[step * u->collected_count + index], along);
    return bz_concat(g, parts ? (int)u->steps : 0, parts, along);
}

/* The node's outputs are the `states` last carried values, and then the collected ones. */
static void finish(unrolled *u, int states) {
    bz_site *n = u->n;
    for (int i = 0, k = -states; i < n->node->outputs.count && !bz_rejected(n); i++, k++)
        bz_out(n, i,
               k < 0 ? u->inputs[u->first_carried + u->carried_count + k]
                     : stacked(u, k, bz_listed(n, "scan_output_axes", k), bz_listed(n, "scan_output_directions", k)));
    bz_free((void *)u->collected.items);
}

static int64_t known_number(bz_graph *g, bz_site *n, bz_value v, const char *what) {
    bz_int_list known = bz_demand_ints(n, bz_cast(g, bz_only_element(g, v, what), BRAZE_INT64));
    return known.count ? known.items[0] : 0;
}

static void loop(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    int inputs = (int)bz_max(n->node->inputs.count, 2), states = inputs - 2;
    int64_t limit = bz_in(n, 0) ? known_number(g, n, bz_in(n, 0), "the trip count") : INT64_MAX;
    bool conditional = bz_in(n, 1) || !bz_in(n, 0);
    unrolled u;
    if (!begin(&u, g, n, bz_body_of(n, "body", inputs, 1 + (int)bz_max(states, n->node->outputs.count)), 1, 1 + states))
        return;
    for (int i = 1; i < inputs; i++)
        u.inputs[i] = i == 1 && !bz_in(n, 1) ? bz_integer(g, BRAZE_BOOL, 1) : bz_in(n, i);
    while (u.steps < limit && !bz_rejected(n) && (!conditional || known_number(g, n, u.inputs[1], "the condition"))) {
        u.inputs[0] = bz_integer(g, BRAZE_INT64, u.steps);
        take_step(&u);
    }
    finish(&u, states);
}

/* Input `index` with its scanned axis first. */
static bz_value scanned_input(bz_graph *g, bz_site *n, int index, int states) {
    bz_value x = bz_in(n, index);
    if (!x)
        return bz_graph_fail(g, BRAZE_BAD_MODEL, "input %d is missing", index);
    return bz_move_axis(g, x, bz_axis(g, bz_listed(n, "scan_input_axes", index - states), x->shape.rank), 0);
}

static void scan(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    int count = n->node->inputs.count, states = count - bz_scanned_count(n, count);
    unrolled u;
    if (!begin(&u, g, n, bz_body_of(n, "body", count, (int)bz_max(states, n->node->outputs.count)), 0, states))
        return;
    for (int i = 0; i < states; i++)
        u.inputs[i] = bz_in(n, i);
    int64_t length = bz_dim_number(g, bz_size(scanned_input(g, n, states, states), 0));
    while (u.steps < length && !bz_rejected(n)) {
        for (int i = states; i < count; i++) {
            bz_value x = scanned_input(g, n, i, states);
            if (bz_dim_number(g, bz_size(x, 0)) != length)
                bz_reject(n, BRAZE_BAD_INPUT, "scanned input %d has shape %s, but the first has %" PRId64 " steps",
                          i - states, bz_shape_label(g, &x->shape).text, length);
            bool reversed = bz_listed(n, "scan_input_directions", i - states);
            u.inputs[i] = bz_pick_step(g, x, 0, reversed ? length - 1 - u.steps : u.steps);
        }
        take_step(&u);
    }
    finish(&u, states);
}

bz_unrolling *bz_unrolling_of(const bz_source_node *node) {
    if (*node->domain)
        return NULL;
    return strcmp(node->op, "Loop") == 0 ? loop : strcmp(node->op, "Scan") == 0 && node->opset >= 9 ? scan : NULL;
}
