#include "lower/lowering.h"
#include "lower/operators.h"

#include <string.h>

bz_mode bz_mode_of(const bz_site *n) { return n->lowering->whole.mode; }

bool bz_may_be_differentiated(const bz_site *n) {
    const bz_source_graph *graph = n->lowering->scope->graph;
    bool may = n->lowering->whole.given != NULL;
    for (int i = 0; !may && i < graph->node_count; i++)
        may = strcmp(graph->nodes[i].op, "Gradient") == 0;
    return may;
}

bool bz_shares_batch_norm(const bz_site *n) { return n->lowering->whole.shares_batch_norm; }

void bz_note_change(bz_site *n, int index, bz_value change) {
    if (bz_mode_of(n) == BZ_TRAINING)
        n->lowering->whole.changes[n->node->inputs.items[index]] = change;
}

static void mark(bool *needed, bz_ids ids) {
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT)
            needed[ids.items[i]] = true;
}

static bool is_needed(const bool *needed, const bz_source_node *node) {
    for (int i = 0; i < node->outputs.count; i++)
        if (node->outputs.items[i] != BZ_ABSENT && needed[node->outputs.items[i]])
            return true;
    return bz_operator_find(node)->has_effects;
}

static void lower_uncut(bz_lowering *l, const bz_source_node *node) {
    bz_lower_node(l, node);
    if (l->segment->ending != BZ_AT_END)
        bz_error_set(&l->g->error, BRAZE_UNSUPPORTED,
                     "node \"%s\" (%s): %s, but gradients need the whole model in one plan", node->name, node->op,
                     l->segment->ending == BZ_AT_DEMAND ? "its shape or its course depends on data"
                                                        : "it runs on the host");
}

void bz_lower_whole(bz_graph *g, const bz_scope *scope, const bz_whole *whole) {
    const bz_source_graph *graph = scope->graph;
    bool *needed = bz_graph_allocate(g, (size_t)scope->model->value_count, sizeof *needed);
    if (!needed)
        return;
    mark(needed, scope->results);
    for (int i = graph->node_count; i-- > 0;)
        if (is_needed(needed, &graph->nodes[i])) {
            mark(needed, graph->nodes[i].inputs);
            mark(needed, graph->nodes[i].captures);
        }

    bz_segment segment = {0};
    bz_lowering l = {scope, NULL, &segment, g, .whole = *whole, .folds_sequences = true};
    bz_bind_source(&l, BZ_RANDOM_STATE, whole->random_state);
    for (int id = 0; id < scope->model->value_count; id++)
        bz_bind_source(&l, id, whole->given[id]);
    for (int i = 0; i < graph->node_count && !bz_graph_failed(g); i++)
        if (is_needed(needed, &graph->nodes[i]))
            lower_uncut(&l, &graph->nodes[i]);
    for (int i = 0; i < scope->results.count && !bz_graph_failed(g); i++) {
        int id = scope->results.items[i];
        bz_value v = bz_look_up(&l, id);
        bz_output(g, v ? v
                       : bz_graph_fail(g, BRAZE_UNSUPPORTED, "output \"%s\" is no numeric tensor",
                                       scope->model->values[id].name));
    }
    bz_table_free(&l.values);
    bz_table_free(&l.sequences);
    bz_free(l.input_sources.items);
    bz_segment_free(&segment);
}
