/* Choosing nodes of the main graph, and finding the values that enter and leave them. */
#include "convert/graph.h"
#include "lower/segment.h"
#include "os/match.h"

static bool choose_matches(const bz_source_graph *graph, const char *pattern, bool exactly, bool *chosen) {
    bool any = false;
    for (int i = 0; i < graph->node_count; i++)
        if (exactly ? strcmp(pattern, graph->nodes[i].name) == 0 : bz_matches_wildcard(pattern, graph->nodes[i].name))
            any = chosen[i] = true;
    return any;
}

/* FIRST..LAST, in the model's order. An end that is left out is the model's own. */
static bool choose_range(const bz_source_graph *graph, const char *range, bool *chosen) {
    const char *dots = strstr(range, "..");
    if (!dots)
        return false;
    bz_span first_name = {range, (size_t)(dots - range)};
    int first = 0, last = graph->node_count - 1;
    while (first_name.size && first < graph->node_count && !bz_span_is(first_name, graph->nodes[first].name))
        first++;
    while (dots[2] && last >= 0 && strcmp(dots + 2, graph->nodes[last].name) != 0)
        last--;
    for (int i = first; i <= last; i++)
        chosen[i] = true;
    return first <= last;
}

static bool choose(const bz_model *model, const bz_graph_request *request, bz_selection *s, bz_error *err) {
    const bz_source_graph *graph = model->graphs[0];
    for (size_t i = 0; i < request->patterns.count; i++) {
        const char *pattern = request->patterns.items[i];
        if (!choose_matches(graph, pattern, true, s->chosen) && !choose_matches(graph, pattern, false, s->chosen) &&
            !choose_range(graph, pattern, s->chosen))
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "no node of %s matches \"%s\"", model->path, pattern);
    }
    for (size_t i = 0; i < request->indices.count; i++) {
        int64_t index = request->indices.items[i];
        if (index < 0 || index >= graph->node_count)
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "there is no node %" PRId64 ": %s has %d", index, model->path,
                           graph->node_count);
        s->chosen[index] = true;
    }
    s->is_whole = true;
    for (int i = 0; i < graph->node_count; i++) {
        s->needed[i] = s->chosen[i] |= !request->patterns.count && !request->indices.count;
        s->is_whole &= s->chosen[i];
    }
    return true;
}

/* What is computed from weights alone comes along, as the weights do. So does what a Caffe2 init net fills. */
static void add_constants(const bz_model *model, const bz_value_facts *facts, bz_selection *s) {
    const bz_source_graph *graph = model->graphs[0];
    for (int index = graph->node_count; index-- > 0;)
        for (int i = 0; s->needed[index] && i < bz_read_count(&graph->nodes[index]); i++) {
            int id = bz_read_at(&graph->nodes[index], i);
            int producer = id == BZ_ABSENT ? BZ_ABSENT : model->values[id].producer;
            if (producer != BZ_ABSENT && (facts[id].depth != BZ_ABSENT || !bz_read_count(&graph->nodes[producer])))
                s->needed[producer] = true;
        }
}

enum { READ_INSIDE = 1, READ_OUTSIDE = 2 };

static void find_inputs(const bz_model *model, const bz_value_facts *facts, bz_selection *s, unsigned char *reads,
                        int *inputs) {
    const bz_source_graph *graph = model->graphs[0];
    s->inputs.items = inputs;
    for (int index = 0; index < graph->node_count; index++)
        for (int i = 0; i < bz_read_count(&graph->nodes[index]); i++) {
            int id = bz_read_at(&graph->nodes[index], i);
            if (id == BZ_ABSENT)
                continue;
            int producer = model->values[id].producer;
            bool enters = producer == BZ_ABSENT ? facts[id].is_input : !s->needed[producer];
            if (s->needed[index] && enters && !(reads[id] & READ_INSIDE))
                inputs[s->inputs.count++] = id;
            reads[id] |= s->needed[index] ? READ_INSIDE : READ_OUTSIDE;
        }
    for (int i = 0; i < graph->outputs.count; i++)
        reads[graph->outputs.items[i]] |= READ_OUTSIDE;
}

/* A node whose results nothing reads gives its first. */
static void find_outputs(const bz_source_graph *graph, bz_selection *s, const unsigned char *reads, int *outputs) {
    s->outputs.items = outputs;
    for (int index = 0; index < graph->node_count; index++) {
        bz_ids own = s->chosen[index] ? graph->nodes[index].outputs : (bz_ids){0};
        bool is_read = false;
        for (int i = 0; i < own.count; i++)
            is_read |= own.items[i] != BZ_ABSENT && reads[own.items[i]];
        for (int i = 0; i < own.count; i++)
            if (own.items[i] != BZ_ABSENT && (reads[own.items[i]] & READ_OUTSIDE || (!is_read && i == 0)))
                outputs[s->outputs.count++] = own.items[i];
    }
}

bool bz_select_nodes(const bz_model *model, const bz_graph_request *request, bz_arena *arena, bz_selection *selection,
                     bz_error *err) {
    const bz_source_graph *graph = model->graphs[0];
    size_t nodes = (size_t)graph->node_count, values = (size_t)model->value_count;
    *selection = (bz_selection){bz_arena_allocate(arena, nodes, sizeof(bool), err),
                                bz_arena_allocate(arena, nodes, sizeof(bool), err)};
    if (!selection->chosen || !selection->needed || !choose(model, request, selection, err))
        return false;
    if (selection->is_whole) {
        selection->inputs = graph->inputs;
        selection->outputs = graph->outputs;
        return true;
    }
    unsigned char *reads = bz_arena_allocate(arena, values, 1, err);
    int *border = reads ? bz_arena_allocate(arena, 2 * values, sizeof *border, err) : NULL;
    bz_value_facts *facts = border ? bz_find_facts(model, err) : NULL;
    if (!facts)
        return false;
    add_constants(model, facts, selection);
    find_inputs(model, facts, selection, reads, border);
    find_outputs(graph, selection, reads, border + values);
    bz_free(facts);
    return true;
}
