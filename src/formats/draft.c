#include "formats/draft.h"

enum { MAX_VALUES = 1 << 24, MAX_NODES = 1 << 24 };

typedef BZ_LIST(int) id_list;

bz_draft_graph *bz_draft_add_graph(bz_draft *draft, bz_error *err) {
    bz_draft_graph *graph = bz_storage_allocate(draft->storage, 1, sizeof *graph, err);
    if (!graph)
        return NULL;
    graph->graph.index = (int)draft->graphs.count;
    return bz_push(&draft->graphs, err, graph) ? graph : NULL;
}

bool bz_draft_add_value(bz_draft *draft, const bz_draft_graph *owner, const char *name, int *id, bz_error *err) {
    if (draft->values.count == MAX_VALUES)
        return bz_fail(err, BRAZE_UNSUPPORTED, "the model has more than %d values, which is the limit", MAX_VALUES);
    *id = (int)draft->values.count;
    bz_source_value value = {.name = name, .declared.rank = BZ_ABSENT, .producer = BZ_ABSENT};
    return bz_storage_charge(draft->storage, 1, sizeof value, err) && bz_push(&draft->values, err, value) &&
           bz_push(&draft->notes, err, (bz_draft_value){.owner = owner});
}

/* Adds those of `ids` that this visit has not listed, and that `except` does not own. */
static bool collect(bz_draft *draft, bz_ids ids, const bz_draft_graph *except, id_list *list, bz_error *err) {
    for (int i = 0; i < ids.count; i++) {
        if (ids.items[i] == BZ_ABSENT)
            continue;
        bz_draft_value *note = &draft->notes.items[ids.items[i]];
        if (note->owner == except || note->seen == draft->visit)
            continue;
        note->seen = draft->visit;
        if (!bz_push(list, err, ids.items[i]))
            return false;
    }
    return true;
}

static void *keep(bz_draft *draft, const void *items, size_t count, size_t size, bz_error *err) {
    void *copy = bz_arena_allocate(&draft->storage->arena, count, size, err);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

static bool keep_ids(bz_draft *draft, const id_list *list, bz_ids *ids, bz_error *err) {
    *ids = (bz_ids){keep(draft, list->items, list->count, sizeof(int), err), (int)list->count};
    return ids->items && bz_storage_charge(draft->storage, list->count, sizeof(int), err);
}

bool bz_draft_check_node_count(size_t count, bz_error *err) {
    return count <= MAX_NODES ||
           bz_fail(err, BRAZE_UNSUPPORTED, "a graph has more than %d nodes, which is the limit", MAX_NODES);
}

bool bz_draft_add_node(bz_draft *draft, bz_draft_graph *graph, bz_source_node node, bz_error *err) {
    if (!bz_draft_check_node_count(graph->nodes.count + 1, err))
        return false;
    static const bz_attribute none[1];
    node.attributes = node.attributes ? node.attributes : none; /* loops add the count, and NULL + 0 is undefined */
    id_list captures = {0};
    bool ok = bz_storage_charge(draft->storage, 1, sizeof node, err);
    draft->visit++;
    for (int i = 0; ok && i < node.attribute_count; i++)
        if (node.attributes[i].kind == BZ_ATTRIBUTE_GRAPH)
            ok = collect(draft, draft->graphs.items[node.attributes[i].graph->index]->captures, NULL, &captures, err);
    ok = ok && keep_ids(draft, &captures, &node.captures, err) && bz_push(&graph->nodes, err, node);
    bz_free(captures.items);
    return ok;
}

static void set_producers(bz_draft *draft, const bz_source_node *nodes, int count) {
    for (int index = 0; index < count; index++)
        for (int i = 0; i < nodes[index].outputs.count; i++)
            if (nodes[index].outputs.items[i] != BZ_ABSENT)
                draft->values.items[nodes[index].outputs.items[i]].producer = index;
}

/* A node's part in the depth-first walk. The callers' links stand in for a stack, which a long chain would overflow. */
typedef struct walk {
    enum { WAITING, OPEN, PLACED } state;
    int caller, next_need;
} walk;

static bool sort_nodes(bz_draft *draft, const bz_draft_graph *graph, walk *walks, bz_source_node *sorted,
                       bz_error *err) {
    for (int root = 0; root < (int)graph->nodes.count; root++) {
        if (walks[root].state == PLACED)
            continue;
        walks[root] = (walk){OPEN, BZ_ABSENT};
        for (int at = root; at != BZ_ABSENT;) {
            const bz_source_node *node = &graph->nodes.items[at];
            int need = walks[at].next_need++;
            if (need == node->inputs.count + node->captures.count) {
                *sorted++ = *node;
                walks[at].state = PLACED;
                at = walks[at].caller;
                continue;
            }
            int id =
                need < node->inputs.count ? node->inputs.items[need] : node->captures.items[need - node->inputs.count];
            bool local = id != BZ_ABSENT && draft->notes.items[id].owner == graph;
            int producer = local ? draft->values.items[id].producer : BZ_ABSENT;
            if (producer == BZ_ABSENT || walks[producer].state == PLACED)
                continue;
            if (walks[producer].state == OPEN)
                return bz_fail(err, BRAZE_BAD_MODEL,
                               "node \"%s\" (%s): its input \"%s\" depends on its own result: the graph has a cycle",
                               node->name, node->op, draft->values.items[id].name);
            walks[producer] = (walk){OPEN, at};
            at = producer;
        }
    }
    return true;
}

static bool find_captures(bz_draft *draft, bz_draft_graph *graph, bz_error *err) {
    id_list captures = {0};
    draft->visit++;
    bool ok = collect(draft, graph->graph.outputs, graph, &captures, err);
    for (size_t i = 0; ok && i < graph->nodes.count; i++)
        ok = collect(draft, graph->nodes.items[i].inputs, graph, &captures, err) &&
             collect(draft, graph->nodes.items[i].captures, graph, &captures, err);
    ok = ok && keep_ids(draft, &captures, &graph->captures, err);
    bz_free(captures.items);
    return ok;
}

bool bz_model_draft_finish_graph(bz_draft *draft, bz_draft_graph *graph, bz_error *err) {
    int count = (int)graph->nodes.count;
    set_producers(draft, graph->nodes.items, count);
    bz_source_node *sorted = bz_arena_allocate(&draft->storage->arena, (size_t)count, sizeof *sorted, err);
    walk *walks = sorted ? bz_allocate((size_t)count, sizeof *walks, err) : NULL;
    bool ok = walks && sort_nodes(draft, graph, walks, sorted, err) && find_captures(draft, graph, err);
    bz_free(walks);
    if (!ok)
        return false;
    set_producers(draft, sorted, count);
    graph->graph.nodes = sorted;
    graph->graph.node_count = count;
    return true;
}

bool bz_model_draft_finish(bz_draft *draft, bz_model *model, bz_error *err) {
    const bz_source_graph **graphs =
        bz_arena_allocate(&draft->storage->arena, draft->graphs.count, sizeof(bz_source_graph *), err);
    if (!graphs)
        return false;
    for (size_t i = 0; i < draft->graphs.count; i++)
        graphs[i] = &draft->graphs.items[i]->graph;
    model->graphs = graphs;
    model->graph_count = (int)draft->graphs.count;
    model->values = keep(draft, draft->values.items, draft->values.count, sizeof(bz_source_value), err);
    model->value_count = (int)draft->values.count;
    return model->values != NULL;
}

void bz_model_draft_free(bz_draft *draft) {
    for (size_t i = 0; i < draft->graphs.count; i++)
        bz_free(draft->graphs.items[i]->nodes.items);
    bz_free(draft->graphs.items);
    bz_free(draft->values.items);
    bz_free(draft->notes.items);
}
