#include "lower/ops/onnx/folding.h"

#include "base/watch.h"
#include "lower/idioms.h"
#include "lower/items.h"
#include "lower/lowering.h"
#include "lower/operators.h"
#include "lower/ops/onnx/control.h"

/* Of the bodies' nodes in one segment, each counted at every step. It keeps lowering to a fraction of a second. */
enum { MOST_FOLDED_NODES = 1 << 15 };
/* Gradients have no host to fall back on, so they go further. */
enum { MOST_GRADIENT_STEPS = 10000, MOST_GRADIENT_NODES = 1 << 20 };

/* Whether it gives the same for the same inputs, and does nothing else. */
static bool is_pure(const bz_source_node *node) { // NOLINT(misc-no-recursion)
    const bz_operator *row = bz_operator_find(node);
    bool pure = row && !row->random && !row->has_effects;
    for (const bz_attribute *a = node->attributes; a < node->attributes + node->attribute_count; a++)
        for (int i = 0; pure && a->kind == BZ_ATTRIBUTE_GRAPH && i < a->graph->node_count; i++)
            pure = is_pure(&a->graph->nodes[i]);
    return pure;
}

static bool need_no_data(bz_lowering *l, bz_ids ids) { // NOLINT(misc-no-recursion)
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT && !bz_item_needs_no_data(bz_look_up_item(l, ids.items[i])))
            return false;
    return true;
}

static bool has_sequence(const bz_lowering *l, bz_ids ids) {
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT && bz_bound_sequence(l, ids.items[i]))
            return true;
    return false;
}

/* Gradients need one plan, and only folding can put a loop with sequences into one. */
bool bz_is_worth_folding(bz_site *n) { // NOLINT(misc-no-recursion)
    bz_lowering *l = n->lowering;
    const bz_source_node *node = n->node;
    bool is_needed = l->whole.given && (has_sequence(l, node->inputs) || has_sequence(l, node->captures));
    return (is_needed || (need_no_data(l, node->inputs) && need_no_data(l, node->captures))) && is_pure(node);
}

/* A body's first outputs replace some of its inputs, and the rest are collected. */
typedef struct folding {
    bz_graph *g;
    bz_site *n;
    const bz_source_graph *body;
    int first_carried, carried_count, collected_count;
    bz_item *inputs;
    bz_values collected; /* `collected_count` for each step */
    int steps;
} folding;

static bool begin(folding *f, bz_graph *g, bz_site *n, const bz_source_graph *body, int first_carried, int carried) {
    *f = (folding){g, n, body, first_carried, carried, body ? body->outputs.count - carried : 0};
    return body && (f->inputs = bz_graph_allocate(g, (size_t)body->inputs.count, sizeof(bz_item)));
}

static void take_step(folding *f) { // NOLINT(misc-no-recursion)
    bz_site *n = f->n;
    bz_lowering *l = n->lowering;
    l->folded_nodes += 1 + f->body->node_count;
    if (l->whole.given && (f->steps == MOST_GRADIENT_STEPS || f->g->nodes.count > MOST_GRADIENT_NODES))
        bz_reject(n, BRAZE_UNSUPPORTED, "gradients need it unrolled, but it goes on past step %d", f->steps);
    if (!l->whole.given && (f->steps == BZ_MOST_FOLDED_ITEMS || l->folded_nodes > MOST_FOLDED_NODES))
        bz_defer_to_host(n);
    f->steps++;
    if (bz_rejected(n) || !bz_may_go_on(n->error))
        return;
    for (int i = 0; i < f->body->inputs.count; i++)
        bz_bind_item(l, f->body->inputs.items[i], f->inputs[i]);
    bz_value outer_key = bz_enter_step(l, bz_integer(f->g, BRAZE_INT64, f->steps));
    for (int i = 0; i < f->body->node_count && !bz_rejected(n); i++)
        bz_lower_node(l, &f->body->nodes[i]);
    l->step_key = outer_key;
    if (l->segment->ending ==
        BZ_AT_DEMAND) { /* each step would end a segment, and the next would start from the first */
        l->segment->ending = BZ_AT_HOST_NODE;
        l->demanded = NULL;
    }
    for (int i = 0; i < f->body->outputs.count && !bz_rejected(n); i++) {
        bz_item item = bz_look_up_item(l, f->body->outputs.items[i]);
        if (i < f->carried_count ? !bz_item_is_lowered(item) : !item.tensor)
            bz_defer_to_host(n);
        else if (i < f->carried_count)
            f->inputs[f->first_carried + i] = item;
        else
            (void)bz_push(&f->collected, n->error, item.tensor);
    }
}

/* What the steps gave for one collected output. With no step only the host knows its type and shape. */
static bz_sequence *collected(const folding *f, int index, bool reversed) {
    if (!f->collected.items) {
        bz_defer_to_host(f->n);
        return NULL;
    }
    bz_sequence *s = bz_sequence_create(f->n, BRAZE_SEQUENCE, f->collected.items[index]->type, f->steps);
    for (int step = 0; s && step < f->steps; step++)
        s->items[reversed ? f->steps - 1 - step : step] = f->collected.items[step * f->collected_count + index];
    return s;
}

/* The node's outputs are the `states` last carried values, and then the collected ones, stacked. */
static void finish(folding *f, int states) {
    bz_site *n = f->n;
    for (int i = 0, k = -states; i < n->node->outputs.count && !bz_rejected(n); i++, k++)
        if (k < 0)
            bz_item_out(n, i, f->inputs[f->first_carried + f->carried_count + k]);
        else
            bz_out(n, i,
                   bz_sequence_join(n, collected(f, k, bz_listed(n, "scan_output_directions", k)),
                                    bz_listed(n, "scan_output_axes", k), true));
    bz_free((void *)f->collected.items);
}

/* A large constant is not computed while lowering, and a condition on one would compute all earlier steps again. */
static bool goes_on(bz_site *n, bz_value condition) {
    int64_t holds = 0;
    bool is_lazy = condition && bz_is_constant(condition) && condition->op != BZ_OP_CONSTANT;
    return bz_settled_number(n, is_lazy ? NULL : condition, &holds) && holds;
}

void bz_fold_loop(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    int inputs = (int)bz_max(n->node->inputs.count, 2), states = inputs - 2;
    bool conditional = bz_has_input(n, 1) || !bz_has_input(n, 0);
    int64_t limit = INT64_MAX;
    folding f;
    if ((bz_has_input(n, 0) && !bz_settled_number(n, bz_in(n, 0), &limit)) ||
        !begin(&f, g, n, bz_body_of(n, "body", inputs, 1 + (int)bz_max(states, n->node->outputs.count)), 1, 1 + states))
        return;
    for (int i = 1; i < inputs; i++)
        f.inputs[i] = i == 1 && !bz_has_input(n, 1) ? (bz_item){bz_integer(g, BRAZE_BOOL, 1)} : bz_item_in(n, i);
    while (f.steps < limit && !bz_rejected(n) && (!conditional || goes_on(n, f.inputs[1].tensor))) {
        f.inputs[0] = (bz_item){bz_integer(g, BRAZE_INT64, f.steps)};
        take_step(&f);
    }
    finish(&f, states);
}

/* Input `index` with its scanned axis first. Its length is the same for all; if not, or if it changes with the extents,
 * the node is the host's. */
static bz_value scanned_input(bz_graph *g, bz_site *n, int index, int states, int64_t *length) {
    bz_value x = bz_in(n, index);
    x = x ? bz_move_axis(g, x, bz_axis(g, bz_listed(n, "scan_input_axes", index - states), x->shape.rank), 0) : NULL;
    int64_t own = x && !bz_dim_varies(g, bz_size(x, 0)) ? bz_dim_number(g, bz_size(x, 0)) : -1;
    if (own < 0 || (index > states && own != *length))
        bz_defer_to_host(n);
    *length = own;
    return x;
}

void bz_fold_scan(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    int count = n->node->inputs.count, states = count - bz_scanned_count(n, count);
    bz_value *scanned = bz_graph_allocate(g, (size_t)count, sizeof(bz_value));
    int64_t length = 0;
    folding f;
    if (!scanned ||
        !begin(&f, g, n, bz_body_of(n, "body", count, (int)bz_max(states, n->node->outputs.count)), 0, states))
        return;
    for (int i = 0; i < count; i++)
        if (i < states)
            f.inputs[i] = bz_item_in(n, i);
        else
            scanned[i] = scanned_input(g, n, i, states, &length);
    while (f.steps < length && !bz_rejected(n)) {
        for (int i = states; i < count; i++) {
            bool reversed = bz_listed(n, "scan_input_directions", i - states);
            f.inputs[i] = (bz_item){bz_pick(g, scanned[i], 0, reversed ? length - 1 - f.steps : f.steps)};
        }
        take_step(&f);
    }
    finish(&f, states);
}

bool bz_fold_sequence_map(bz_graph *g, bz_site *n) { // NOLINT(misc-no-recursion)
    int count = n->node->inputs.count;
    const bz_sequence *first = bz_item_in(n, 0).sequence;
    for (int i = 0; first && i < count; i++) {
        const bz_sequence *other = bz_item_in(n, i).sequence;
        if (other && (other->kind != BRAZE_SEQUENCE || other->count != first->count))
            return false;
    }
    if (!first || !is_pure(n->node))
        return false;
    folding f;
    if (!begin(&f, g, n, bz_body_of(n, "body", count, n->node->outputs.count), 0, 0))
        return true;
    while (f.steps < first->count && !bz_rejected(n)) {
        for (int i = 0; i < count; i++) {
            bz_item item = bz_item_in(n, i);
            f.inputs[i] = item.sequence ? (bz_item){item.sequence->items[f.steps]} : item;
        }
        take_step(&f);
    }
    for (int i = 0; i < n->node->outputs.count && !bz_rejected(n); i++)
        bz_item_out(n, i, (bz_item){.sequence = collected(&f, i, false)});
    bz_free((void *)f.collected.items);
    return true;
}
