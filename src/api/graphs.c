/* The public functions of graphs. */
#include "api/status.h"
#include "convert/graph.h"

static braze_status load(const char *path, bz_span bytes, const braze_options *options, braze_graph **graph) {
    bz_error err;
    bz_budget *budget;
    if (bz_options_open_budget(options, &budget, &err))
        *graph = bz_source_open(path, bytes, bz_options_parts(options), &err);
    braze_status status = bz_status_of(*graph != NULL, &err);
    bz_budget_release(budget);
    return status;
}

braze_status braze_graph_load(const char *path, const braze_options *options, braze_graph **graph) {
    if (graph)
        *graph = NULL;
    return path && graph ? load(path, (bz_span){0}, options, graph) : bz_status_of_null(__func__);
}

braze_status braze_graph_load_bytes(const void *bytes, size_t size, const braze_options *options, braze_graph **graph) {
    if (graph)
        *graph = NULL;
    return bytes && graph ? load(NULL, (bz_span){bytes, size}, options, graph) : bz_status_of_null(__func__);
}

void braze_graph_free(braze_graph *graph) { bz_source_close(graph); }

braze_status braze_graph_set_weight(braze_graph *graph, const char *name, braze_value *value) {
    bz_error err;
    return graph && name && value ? bz_status_of(bz_source_set_weight(graph, name, value, &err), &err)
                                  : bz_status_of_null(__func__);
}

static bool read_settings(const char *const *settings, bz_graph_request *request, bz_error *err) {
    for (; settings && settings[0]; settings += 2) {
        if (!settings[1])
            return bz_fail(err, BRAZE_BAD_ARGUMENT, "setting \"%s\" has no value", settings[0]);
        if (!bz_graph_request_set(request, settings[0], settings[1], err))
            return false;
    }
    return true;
}

braze_status braze_graph_describe(braze_graph *graph, const char *const *settings, const char **text) {
    if (text)
        *text = NULL;
    if (!graph || !text)
        return bz_status_of_null(__func__);
    bz_error err;
    bz_graph_request request = {0};
    bz_budget_use(graph->budget);
    bz_text_free(&graph->text);
    if (read_settings(settings, &request, &err) && bz_source_describe(graph, &request, &graph->text, &err))
        *text = bz_text_get(&graph->text, &err);
    bz_graph_request_free(&request);
    return bz_status_of(*text != NULL, &err);
}

/* The only input that has no default, or else the first. */
static const char *sole_input(const bz_model *model) {
    bz_ids inputs = model->graphs[0]->inputs;
    for (int i = 0; i < inputs.count; i++)
        if (!model->values[inputs.items[i]].initializer)
            return model->values[inputs.items[i]].name;
    return inputs.count ? model->values[inputs.items[0]].name : "";
}

braze_status braze_graph_save(braze_graph *graph, const char *path, const char *const *settings) {
    if (!graph || !path)
        return bz_status_of_null(__func__);
    bz_error err;
    bz_graph_request request = {0};
    bz_budget_use(graph->budget);
    bz_text_free(&graph->text);
    bool done = read_settings(settings, &request, &err);
    for (size_t i = 0; i < request.examples.count; i++)
        if (!request.examples.items[i].name.size)
            request.examples.items[i].name = bz_span_of(sole_input(&graph->model));
    done = done && bz_source_save(graph, &request, path, &graph->text, &err) && bz_text_get(&graph->text, &err);
    braze_status status = bz_status_of(done, &err);
    if (!done && *braze_graph_saved(graph))
        bz_set_last_error(graph->text.bytes);
    bz_graph_request_free(&request);
    return status;
}

const char *braze_graph_saved(const braze_graph *graph) {
    return !graph ? NULL : graph->text.size && !graph->text.failed ? graph->text.bytes : "";
}
