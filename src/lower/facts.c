/* Lifetimes of a model's values, and which of them come from weights alone. */
#include "lower/operators.h"
#include "lower/segment.h"

#include <limits.h>

enum { DEEPEST = 64 }; /* such values are lowered again on demand, by recursion */

static void note_uses(bz_value_facts *facts, const bz_source_graph *graph, bz_ids ids, int node) {
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT && facts[ids.items[i]].graph == graph->index &&
            facts[ids.items[i]].last_use < node)
            facts[ids.items[i]].last_use = node;
}

static int depth_of(const bz_value_facts *facts, const bz_source_node *node) {
    const bz_operator *row = bz_operator_find(node);
    /* A sequence that has been made real cannot be lowered again, so neither can what comes of one. */
    bool starts_sequence = row && (row->only_folds || (row->sees_sequences && !bz_has_input(&(bz_site){node}, 0)));
    int depth = row && row->lower && !row->random && !row->has_effects && !starts_sequence ? 1 : BZ_ABSENT;
    for (int i = 0; i < node->attribute_count; i++)
        depth = node->attributes[i].kind == BZ_ATTRIBUTE_GRAPH ? BZ_ABSENT : depth;
    for (int i = 0; depth != BZ_ABSENT && i < node->inputs.count; i++) {
        int below = node->inputs.items[i] == BZ_ABSENT ? 0 : facts[node->inputs.items[i]].depth;
        depth = below == BZ_ABSENT || below == DEEPEST ? BZ_ABSENT : (int)bz_max(depth, below + 1);
    }
    return depth;
}

static void define_values(bz_value_facts *facts, const bz_source_graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        facts[graph->inputs.items[i]] = (bz_value_facts){graph->index, -1, BZ_ABSENT, true};
    for (const bz_source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        int depth = depth_of(facts, node);
        for (int i = 0; i < node->outputs.count; i++)
            if (node->outputs.items[i] != BZ_ABSENT)
                facts[node->outputs.items[i]] = (bz_value_facts){graph->index, -1, depth};
    }
}

bz_value_facts *bz_find_facts(const bz_model *model, bz_error *err) {
    bz_value_facts *facts = bz_allocate((size_t)model->value_count, sizeof *facts, err);
    if (!facts)
        return NULL;
    for (int id = 0; id < model->value_count; id++)
        facts[id] = (bz_value_facts){BZ_ABSENT, INT_MAX, model->values[id].initializer ? 0 : BZ_ABSENT};
    for (int index = 0; index < model->graph_count; index++)
        define_values(facts, model->graphs[index]);
    for (int index = 0; index < model->graph_count; index++) {
        const bz_source_graph *graph = model->graphs[index];
        for (int i = 0; i < graph->node_count; i++) {
            note_uses(facts, graph, graph->nodes[i].inputs, i);
            note_uses(facts, graph, graph->nodes[i].captures, i);
        }
        note_uses(facts, graph, graph->outputs, INT_MAX);
    }
    return facts;
}
