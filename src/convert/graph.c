/* Opening a graph, and reading what is asked of it. */
#include "convert/graph.h"

#include "formats/caffe2/reader.h"
#include "formats/model_file.h"

#include <stdlib.h>

braze_graph *bz_source_open(const char *path, bz_span bytes, bz_model_parts parts, bz_error *err) {
    braze_graph *graph = bz_allocate(1, sizeof *graph, err);
    if (!graph)
        return NULL;
    graph->budget = bz_budget_retain(bz_budget_in_use());
    if ((graph->init = bz_arena_copy(&graph->arena, parts.init, strlen(parts.init), err)))
        graph->file = bz_model_read(path, bytes, (bz_model_parts){graph->init, parts.folder, parts.files}, err);
    if (graph->file)
        graph->values = bz_arena_copy(&graph->arena, graph->file->values,
                                      (size_t)graph->file->value_count * sizeof *graph->values, err);
    if (!graph->file || !graph->values) {
        bz_source_close(graph);
        return NULL;
    }
    graph->model = *graph->file;
    graph->model.values = graph->values;
    graph->is_caffe2 = bz_is_caffe2_net(bz_model_bytes(graph->file));
    return graph;
}

void bz_source_close(braze_graph *graph) {
    if (!graph)
        return;
    for (size_t i = 0; i < graph->weights.count; i++)
        bz_value_release(graph->weights.items[i]);
    bz_free(graph->weights.items);
    bz_model_close(graph->file);
    bz_text_free(&graph->text);
    bz_arena_free(&graph->arena);
    bz_budget_release(graph->budget);
    bz_free(graph);
}

static bz_source_value *find_weight(const braze_graph *graph, const char *name) {
    bz_ids inputs = graph->model.graphs[0]->inputs;
    for (int i = 0; i < inputs.count; i++)
        if (strcmp(graph->values[inputs.items[i]].name, name) == 0)
            return &graph->values[inputs.items[i]];
    for (int id = 0; id < graph->model.value_count; id++)
        if (graph->values[id].initializer && strcmp(graph->values[id].name, name) == 0)
            return &graph->values[id];
    return NULL;
}

static bool fits(const bz_declared *declared, const bz_tensor *tensor) {
    bool same = declared->kind == BRAZE_TENSOR && (!declared->type || declared->type == tensor->type) &&
                (declared->rank == BZ_ABSENT || declared->rank == tensor->rank);
    for (int axis = 0; same && axis < declared->rank; axis++)
        same = declared->dims[axis] == BZ_ABSENT || declared->dims[axis] == tensor->dims[axis];
    return same;
}

bool bz_source_set_weight(braze_graph *graph, const char *name, braze_value *value, bz_error *err) {
    bz_source_value *weight = find_weight(graph, name);
    if (!weight)
        return bz_fail(err, BRAZE_BAD_INPUT, "%s has no input or weight \"%s\"", graph->model.path, name);
    if (value->kind != BRAZE_TENSOR || value->location.kind != BZ_MEMORY_HOST)
        return bz_fail(err, BRAZE_BAD_INPUT, "weight \"%s\" must be a tensor on the host", name);
    const bz_tensor *old = graph->is_caffe2 ? NULL : weight->initializer, *tensor = &value->tensor;
    if (!fits(old ? &(bz_declared){.type = old->type, .rank = old->rank, .dims = old->dims} : &weight->declared,
              tensor))
        return bz_fail(err, BRAZE_BAD_INPUT, "weight \"%s\": found %s %s, but the model has another type or shape",
                       name, bz_dims_label(tensor->rank, tensor->dims).text, bz_dtype(tensor->type)->name);
    if (!bz_push(&graph->weights, err, value))
        return false;
    weight->initializer = &bz_value_retain(value)->tensor;
    return true;
}

bool bz_graph_request_set(bz_graph_request *request, const char *name, const char *value, bz_error *err) {
    if (strcmp(name, "format") == 0) {
        request->format = value;
        return true;
    }
    if (strcmp(name, "node") == 0)
        return bz_push(&request->patterns, err, value);
    if (strcmp(name, "shape") == 0) {
        bz_example example;
        return (bz_parse_example(value, &example, err) || bz_fail_in(err, "shape")) &&
               bz_push(&request->examples, err, example);
    }
    if (strcmp(name, "index") != 0)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "unknown setting \"%s\": the settings are format, node, index, shape",
                       name);
    char *end;
    int64_t index = strtoll(value, &end, 10);
    if (end == value || *end)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "index: found \"%s\", but expected a number", value);
    return bz_push(&request->indices, err, index);
}

void bz_graph_request_free(bz_graph_request *request) {
    bz_free((void *)request->patterns.items);
    bz_free(request->indices.items);
    bz_free(request->examples.items);
}
