/* The chosen nodes and the edges between them, for people, as JSON, or for Graphviz. */
#include "base/json.h"
#include "convert/graph.h"

typedef struct view {
    const bz_model *model;
    const bz_source_graph *graph;
    bz_selection selection;
    bz_text *out;
} view;

static const char *name_of(const view *v, int id) { return id == BZ_ABSENT ? "" : v->model->values[id].name; }
static bool is_weight(const view *v, int id) { return v->model->values[id].initializer != NULL; }

/* The chosen node whose result `node` reads in this place, unless it has read that already; else BZ_ABSENT. */
static int edge_at(const view *v, const bz_source_node *node, int place) {
    int id = bz_read_at(node, place), producer = id == BZ_ABSENT ? BZ_ABSENT : v->model->values[id].producer;
    if (producer == BZ_ABSENT || !v->selection.chosen[producer])
        return BZ_ABSENT;
    for (int i = 0; i < place; i++)
        if (bz_read_at(node, i) == id)
            return BZ_ABSENT;
    return producer;
}

static void print_names(const view *v, bz_ids ids) {
    for (int i = 0; i < ids.count; i++)
        bz_print(v->out, "%s%s", i ? ", " : "", bz_printable_of(name_of(v, ids.items[i])).text);
}

static void as_text(const view *v) {
    for (int index = 0; index < v->graph->node_count; index++) {
        const bz_source_node *node = &v->graph->nodes[index];
        if (!v->selection.chosen[index])
            continue;
        bz_print(v->out, "%5d  %s: ", index, bz_printable_of(node->name).text);
        bz_print(v->out, "%s(", bz_printable_of(node->op).text);
        print_names(v, node->inputs);
        bz_print(v->out, ") -> ");
        print_names(v, node->outputs);
        bz_print(v->out, "\n");
    }
}

enum { ALL, WEIGHTS, OTHERS };

static void json_names(const view *v, bz_json *j, const char *key, bz_ids ids, int which) {
    bz_json_array(j, key, BZ_ONE_LINE);
    for (int i = 0; i < ids.count; i++)
        if (which == ALL || is_weight(v, ids.items[i]) == (which == WEIGHTS))
            bz_json_string(j, NULL, name_of(v, ids.items[i]));
    bz_json_end(j);
}

static void json_nodes(const view *v, bz_json *j) {
    bz_json_array(j, "nodes", BZ_LINE_EACH);
    for (int index = 0; index < v->graph->node_count; index++) {
        const bz_source_node *node = &v->graph->nodes[index];
        if (!v->selection.chosen[index])
            continue;
        bz_json_object(j, NULL, BZ_ONE_LINE);
        bz_json_integer(j, "index", index);
        bz_json_string(j, "name", node->name);
        bz_json_string(j, "op", node->op);
        bz_json_string(j, "domain", node->domain);
        json_names(v, j, "inputs", node->inputs, ALL);
        json_names(v, j, "outputs", node->outputs, ALL);
        bz_json_end(j);
    }
    bz_json_end(j);
}

static void json_edges(const view *v, bz_json *j) {
    bz_json_array(j, "edges", BZ_LINE_EACH);
    for (int index = 0; index < v->graph->node_count; index++) {
        const bz_source_node *node = &v->graph->nodes[index];
        for (int i = 0; v->selection.chosen[index] && i < bz_read_count(node); i++) {
            int from = edge_at(v, node, i);
            if (from == BZ_ABSENT)
                continue;
            bz_json_object(j, NULL, BZ_ONE_LINE);
            bz_json_integer(j, "from", from);
            bz_json_integer(j, "to", index);
            bz_json_string(j, "value", name_of(v, bz_read_at(node, i)));
            bz_json_end(j);
        }
    }
    bz_json_end(j);
}

static void as_json(const view *v) {
    bz_json j = {v->out};
    bz_json_object(&j, NULL, BZ_LINE_EACH);
    json_names(v, &j, "inputs", v->selection.inputs, OTHERS);
    json_names(v, &j, "defaults", v->selection.inputs, WEIGHTS);
    json_names(v, &j, "outputs", v->selection.outputs, ALL);
    json_nodes(v, &j);
    json_edges(v, &j);
    bz_json_end(&j);
}

static void dot_oval(const view *v, char kind, int id) {
    bz_print(v->out, "  %c%d [shape=oval, label=\"", kind, id);
    bz_print_dot(v->out, name_of(v, id));
    bz_print(v->out, "\"];\n");
}

/* Weights are lines of the node's label, which keeps the drawing a picture of the data's way. */
static void dot_node(const view *v, int index) {
    const bz_source_node *node = &v->graph->nodes[index];
    bz_print(v->out, "  n%d [label=\"", index);
    bz_print_dot(v->out, node->op);
    bz_print(v->out, "\\n");
    bz_print_dot(v->out, node->name);
    for (int i = 0; i < node->inputs.count; i++) {
        int id = node->inputs.items[i];
        const bz_tensor *weight = id == BZ_ABSENT ? NULL : v->model->values[id].initializer;
        if (!weight)
            continue;
        bz_print(v->out, "\\n");
        bz_print_dot(v->out, name_of(v, id));
        bz_print(v->out, ": %s", bz_dims_label(weight->rank, weight->dims).text);
    }
    bz_print(v->out, "\"];\n");
}

static void dot_edges(const view *v, int index) {
    const bz_source_node *node = &v->graph->nodes[index];
    for (int i = 0; i < bz_read_count(node); i++) {
        int id = bz_read_at(node, i), from = edge_at(v, node, i);
        if (from != BZ_ABSENT) {
            bz_print(v->out, "  n%d -> n%d [label=\"", from, index);
            bz_print_dot(v->out, name_of(v, id));
            bz_print(v->out, "\"];\n");
        } else if (id != BZ_ABSENT && !is_weight(v, id)) {
            int producer = v->model->values[id].producer;
            if (producer == BZ_ABSENT || !v->selection.needed[producer])
                bz_print(v->out, "  i%d -> n%d;\n", id, index);
        }
    }
}

static void as_dot(const view *v) {
    bz_ids inputs = v->selection.inputs, outputs = v->selection.outputs;
    bz_print(v->out, "digraph model {\n  node [shape=box];\n");
    for (int i = 0; i < inputs.count; i++)
        if (!is_weight(v, inputs.items[i]))
            dot_oval(v, 'i', inputs.items[i]);
    for (int index = 0; index < v->graph->node_count; index++)
        if (v->selection.chosen[index]) {
            dot_node(v, index);
            dot_edges(v, index);
        }
    for (int i = 0; i < outputs.count; i++) {
        int id = outputs.items[i], producer = v->model->values[id].producer;
        dot_oval(v, 'o', id);
        if (producer != BZ_ABSENT)
            bz_print(v->out, "  n%d -> o%d;\n", producer, id);
        else if (!is_weight(v, id))
            bz_print(v->out, "  i%d -> o%d;\n", id, id);
    }
    bz_print(v->out, "}\n");
}

bool bz_source_describe(const braze_graph *graph, const bz_graph_request *request, bz_text *out, bz_error *err) {
    static const struct format {
        const char *name;
        void (*print)(const view *v);
    } formats[] = {{"json", as_json}, {"text", as_text}, {"dot", as_dot}};
    const struct format *format = formats;
    while (request->format && strcmp(format->name, request->format) != 0)
        if (++format == formats + BZ_COUNT(formats))
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "format: found \"%s\", but expected text, json or dot",
                           request->format);
    view v = {&graph->model, graph->model.graphs[0], .out = out};
    bz_arena arena = {0};
    bool ok = bz_select_nodes(v.model, request, &arena, &v.selection, err);
    if (ok)
        format->print(&v);
    bz_arena_free(&arena);
    return ok && bz_text_get(out, err);
}
