/* Adding nodes, attributes and weights to the target of a translation. */
#include "convert/translation.h"

#include <assert.h>

enum { MOST_ATTRIBUTES = 10 };

static void *keep(bz_translation *t, const void *bytes, size_t size) {
    return bz_graph_failed(t->g) ? NULL : bz_arena_copy(&t->storage.arena, bytes, size, &t->g->error);
}

/* "conv1/Transpose": a value that stands for one of the source's takes that one's name later. */
static const char *name_within_node(bz_translation *t, const char *part) {
    bz_text text = {0};
    bz_print(&text, "%s/%s", t->node->name, part);
    const char *name = bz_text_get(&text, &t->g->error) ? keep(t, text.bytes, text.size) : NULL;
    bz_text_free(&text);
    return name;
}

static int add_value(bz_translation *t, const bz_draft_graph *owner, const char *name) {
    int id;
    return !bz_graph_failed(t->g) && bz_draft_add_value(&t->draft, owner, name, &id, &t->g->error) ? id : BZ_ABSENT;
}

int bz_emit_node(bz_translation *t, const char *op, bz_ids inputs, int output_count, const bz_attribute *graphs,
                 int graph_count) {
    while (inputs.count && inputs.items[inputs.count - 1] == BZ_ABSENT)
        inputs.count--;
    inputs.items = keep(t, inputs.items, (size_t)inputs.count * sizeof(int));
    int *outputs = bz_graph_allocate(t->g, (size_t)output_count, sizeof *outputs);
    bz_attribute *attributes = bz_graph_allocate(t->g, MOST_ATTRIBUTES, sizeof *attributes);
    const char *name = name_within_node(t, op);
    if (!outputs || !attributes)
        return BZ_ABSENT;
    for (int i = 0; i < output_count; i++)
        outputs[i] = add_value(t, t->graph, name);
    for (int i = 0; i < graph_count; i++)
        attributes[i] = graphs[i];
    bz_source_node node = {t->node->name,
                           t->dialect->domain,
                           op,
                           t->dialect->opset,
                           inputs,
                           {outputs, output_count},
                           .attributes = attributes,
                           .attribute_count = graph_count};
    return !bz_graph_failed(t->g) && bz_draft_add_node(&t->draft, t->graph, node, &t->g->error) ? outputs[0]
                                                                                                : BZ_ABSENT;
}

static void attach(bz_translation *t, bz_attribute attribute) {
    if (bz_graph_failed(t->g))
        return;
    bz_source_node *node = &t->graph->nodes.items[t->graph->nodes.count - 1];
    assert(node->attribute_count < MOST_ATTRIBUTES);
    ((bz_attribute *)node->attributes)[node->attribute_count++] = attribute;
}

void bz_with_int(bz_translation *t, const char *name, int64_t value) {
    attach(t, (bz_attribute){name, BZ_ATTRIBUTE_INTS, 1, .ints = keep(t, &value, sizeof value)});
}

void bz_with_ints(bz_translation *t, const char *name, bz_int_list values) {
    const int64_t *ints = keep(t, values.items, (size_t)values.count * sizeof *ints);
    attach(t, (bz_attribute){name, BZ_ATTRIBUTE_INTS, (size_t)values.count, .ints = ints, .is_list = true});
}

void bz_with_float(bz_translation *t, const char *name, double value) {
    attach(t, (bz_attribute){name, BZ_ATTRIBUTE_FLOATS, 1, .floats = keep(t, &(float){(float)value}, sizeof(float))});
}

void bz_with_string(bz_translation *t, const char *name, const char *value) {
    bz_span string = bz_span_of(value);
    attach(t, (bz_attribute){name, BZ_ATTRIBUTE_STRINGS, 1, .strings = keep(t, &string, sizeof string)});
}

void bz_with_window(bz_translation *t, const char *kernel, const bz_sliding *s) {
    bool is_dilated = false;
    for (int i = 0; i < s->rank; i++)
        is_dilated |= s->window.dilations[i] > 1;
    bz_with_ints(t, kernel, (bz_int_list){s->window.kernel, s->rank});
    bz_with_ints(t, "strides", (bz_int_list){s->window.strides, s->rank});
    if (is_dilated)
        bz_with_ints(t, "dilations", (bz_int_list){s->window.dilations, s->rank});
    if (s->window.groups > 1)
        bz_with_int(t, "group", s->window.groups);
}

void bz_with_pads(bz_translation *t, const bz_sliding *s) {
    int64_t pads[2 * BZ_MAX_SPATIAL];
    for (int i = 0; i < s->rank; i++) {
        pads[i] = s->window.before[i];
        pads[s->rank + i] = s->after[i];
    }
    bz_with_ints(t, "pads", (bz_int_list){pads, 2 * s->rank});
}

typedef struct transposition {
    int input;
    int64_t order[BZ_MAX_RANK];
} transposition;

static bz_hash key_of(int id) { return bz_hash_word((bz_hash){0}, (uint64_t)id); }

int bz_emit_transpose(bz_translation *t, int x, int rank, const int *order) {
    const transposition *earlier = bz_table_get(&t->transposed, key_of(x));
    transposition whole = {earlier ? earlier->input : x};
    bool moves = false;
    for (int i = 0; i < rank; i++) {
        whole.order[i] = earlier ? earlier->order[order[i]] : order[i];
        moves |= whole.order[i] != i;
    }
    if (!moves || x == BZ_ABSENT)
        return whole.input;
    int y = bz_emit(t, "Transpose", BZ_IDS(whole.input));
    bz_with_ints(t, t->dialect->permutation, (bz_int_list){whole.order, rank});
    transposition *kept = keep(t, &whole, sizeof whole);
    return kept && bz_table_put(&t->transposed, key_of(y), kept, &t->g->error) ? y : BZ_ABSENT;
}

int bz_emit_moved_axis(bz_translation *t, int x, int rank, int from, int to) {
    int order[BZ_MAX_RANK];
    for (int i = 0, next = 0; i < rank; i++) {
        next += i != to && next == from;
        order[i] = i == to ? from : next++;
    }
    return bz_emit_transpose(t, x, rank, order);
}

int bz_emit_weight(bz_translation *t, const char *name, const bz_tensor *tensor) {
    if (!t->dialect->has_type(tensor->type))
        return bz_refuse(t, "it works on %s", bz_dtype(tensor->type)->name);
    const bz_tensor *kept = keep(t, tensor, sizeof *tensor);
    int id = add_value(t, t->draft.graphs.items[0], name ? name : name_within_node(t, "constant"));
    if (id != BZ_ABSENT)
        t->draft.values.items[id].initializer = kept;
    return id;
}

/* After a refusal nothing will be written, so only the type matters. */
int bz_emit_constant(bz_translation *t, const char *name, bz_value constant) {
    bz_tensor tensor = {constant->type};
    if (!bz_graph_failed(t->g) && !t->refusals.count)
        bz_compute_constant(&t->computed, t->g, constant, &tensor, &t->g->error);
    return bz_emit_weight(t, name, &tensor);
}

static void mark(bool *live, bz_ids ids) {
    for (int i = 0; i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT)
            live[ids.items[i]] = true;
}

void bz_finish_target_graph(bz_translation *t) {
    bz_draft_graph *graph = t->graph;
    bool *live = bz_graph_failed(t->g) ? NULL : bz_allocate(t->draft.values.count, sizeof *live, &t->g->error);
    if (!live)
        return;
    mark(live, graph->graph.outputs);
    size_t first = graph->nodes.count;
    for (size_t index = graph->nodes.count; index-- > 0;) {
        bz_source_node node = graph->nodes.items[index];
        bool is_needed = false;
        for (int i = 0; i < node.outputs.count; i++)
            is_needed |= live[node.outputs.items[i]];
        if (!is_needed)
            continue;
        mark(live, node.inputs);
        mark(live, node.captures);
        graph->nodes.items[--first] = node;
    }
    graph->nodes.count -= first;
    if (first)
        memmove(graph->nodes.items, graph->nodes.items + first, graph->nodes.count * sizeof *graph->nodes.items);
    bz_free(live);
    bz_model_draft_finish_graph(&t->draft, graph, &t->g->error);
}

bz_draft_graph *bz_begin_subgraph(bz_translation *t) {
    bz_draft_graph *outer = t->graph,
                   *inner = bz_graph_failed(t->g) ? NULL : bz_draft_add_graph(&t->draft, &t->g->error);
    t->graph = inner ? inner : outer;
    return outer;
}

int bz_emit_input(bz_translation *t, braze_dtype type) {
    int id = add_value(t, t->graph, name_within_node(t, "input"));
    if (id != BZ_ABSENT)
        t->draft.values.items[id].declared.type = type;
    return id;
}

const bz_source_graph *bz_end_subgraph(bz_translation *t, bz_draft_graph *outer, bz_ids inputs, bz_ids outputs) {
    bz_source_graph *graph = &t->graph->graph;
    inputs.items = keep(t, inputs.items, (size_t)inputs.count * sizeof(int));
    outputs.items = keep(t, outputs.items, (size_t)outputs.count * sizeof(int));
    if (!bz_graph_failed(t->g)) {
        graph->inputs = inputs;
        graph->outputs = outputs;
        bz_finish_target_graph(t);
    }
    t->graph = outer;
    bz_table_free(&t->written); /* what was written inside cannot be seen from outside */
    return bz_graph_failed(t->g) ? NULL : graph;
}
