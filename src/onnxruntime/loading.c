/* From a session's arguments to a loaded model. */
#include "onnxruntime/layer.h"
#include "os/file.h"
#include "os/path.h"

#include <stdio.h>

typedef struct source {
    const char *path; /* NULL if it is in `bytes` */
    braze_string bytes;
} source;

static bool has_entry(const OrtSessionOptions *options, const char *key, const char *value) {
    const char *found = GetKeyValue(&options->entries, key);
    return found && strcmp(found, value) == 0;
}

static OrtStatus *choose_provider(const OrtSessionOptions *options, ort_provider *provider) {
    *provider = options->provider;
    if (!provider->device && options->prefers_gpu)
        provider->device = ort_any_gpu();
    if (!provider->device)
        provider->device = ort_cpu();
    if (provider->device == ort_cpu() && has_entry(options, "session.disable_cpu_ep_fallback", "1"))
        return ort_fail(ORT_FAIL,
                        "session.disable_cpu_ep_fallback rules out the CPU, but no GPU's provider is appended");
    return NULL;
}

static braze_status translate(const OrtEnv *env, const OrtSessionOptions *given, const ort_provider *provider,
                              braze_options *options) {
    char threads[16];
    snprintf(threads, sizeof threads, "%d",
             (int)bz_max(given->shares_threads ? env->shared.threads : given->threads, 0));
    const char *const settings[][2] = {
        {"device", provider->device->name},
        {"threads", threads},
        {"deterministic", given->is_deterministic ? "1" : NULL},
        {"precision", provider->use_tf32 ? "tf32" : NULL},
        {"external-data", GetKeyValue(&given->entries, "session.model_external_initializers_file_folder_path")},
    };
    braze_status status = BRAZE_OK;
    for (size_t i = 0; !status && i < BZ_COUNT(settings); i++)
        status = settings[i][1] ? braze_options_set(options, settings[i][0], settings[i][1]) : BRAZE_OK;
    for (size_t i = 0; !status && i < given->files.count; i++) {
        const ort_given_file *file = &given->files.items[i];
        status = braze_options_add_file(options, file->location, file->bytes.bytes, file->bytes.size);
    }
    for (size_t i = 0; !status && i < given->weights.count; i++)
        status = braze_options_add_weight(options, given->weights.items[i].name, given->weights.items[i].value->value);
    return status;
}

static braze_status load_graph(source from, const braze_options *options, braze_graph **graph) {
    return from.path ? braze_graph_load(from.path, options, graph)
                     : braze_graph_load_bytes(from.bytes.bytes, from.bytes.size, options, graph);
}

static bool parses(source from, const braze_options *options) {
    braze_graph *graph;
    bool done = load_graph(from, options, &graph) == BRAZE_OK;
    braze_graph_free(graph);
    return done;
}

/* Braze has all of ONNX's operators, so one that it lacks there does not exist. It may lack one of onnxruntime's. */
static OrtErrorCode code_of_lack(const char *message) {
    const char *list = strstr(message, " unsupported operator");
    if (!list || !(list = strstr(list, ": ")))
        return ORT_NOT_IMPLEMENTED;
    bz_span name = {list + 2, strcspn(list + 2, " ,;")};
    if (bz_span_starts(name, "com.microsoft.") || bz_span_starts(bz_span_of(name.bytes + name.size), " with "))
        return ORT_NOT_IMPLEMENTED;
    return bz_span_starts(name, "ai.onnx.ml.") || !memchr(name.bytes, '.', name.size) ? ORT_INVALID_GRAPH : ORT_FAIL;
}

/* Braze's reader also finds faults in the wiring, for which onnxruntime has other codes. */
static OrtErrorCode code_of_unreadable(const char *message) {
    if (strstr(message, "is given by no node"))
        return strstr(message, "graph output \"") ? ORT_FAIL : ORT_INVALID_ARGUMENT;
    return strstr(message, "is defined twice") || strstr(message, "has a cycle") ? ORT_FAIL : ORT_INVALID_PROTOBUF;
}

/* onnxruntime tells a file that does not parse from a graph that is wrong. */
static OrtStatus *load(source from, const braze_options *options, braze_model **model) {
    braze_status status = from.path ? braze_model_load(from.path, options, model)
                                    : braze_model_load_bytes(from.bytes.bytes, from.bytes.size, options, model);
    OrtStatus *failure = ort_status_of(status);
    if (status != BRAZE_BAD_MODEL && status != BRAZE_BAD_FILE && status != BRAZE_UNSUPPORTED)
        return failure;
    OrtErrorCode code = status == BRAZE_UNSUPPORTED ? code_of_lack(GetErrorMessage(failure))
                        : !parses(from, options)    ? code_of_unreadable(GetErrorMessage(failure))
                        : status == BRAZE_BAD_MODEL ? ORT_INVALID_GRAPH
                                                    : ORT_FAIL;
    OrtStatus *exact = CreateStatus(code, GetErrorMessage(failure));
    ReleaseStatus(failure);
    return exact;
}

/* The graph with the options' weights in it. Fails if the model lacks one that it must have. */
static braze_status load_amended(source from, const OrtSessionOptions *given, const braze_options *options,
                                 braze_graph **graph) {
    braze_status status = load_graph(from, options, graph);
    for (size_t i = 0; !status && i < given->weights.count; i++) {
        const ort_given_weight *weight = &given->weights.items[i];
        status = braze_graph_set_weight(*graph, weight->name, weight->value->value);
        status = status == BRAZE_BAD_INPUT && !weight->is_required ? BRAZE_OK : status;
    }
    return status;
}

static OrtStatus *check_required_weights(source from, const OrtSessionOptions *given, const braze_options *options) {
    bool has_any = false;
    for (size_t i = 0; i < given->weights.count; i++)
        has_any |= given->weights.items[i].is_required;
    braze_graph *graph = NULL;
    OrtStatus *status =
        has_any && load_amended(from, given, options, &graph) ? CreateStatus(ORT_FAIL, braze_last_error()) : NULL;
    braze_graph_free(graph);
    return status;
}

/* Braze optimises for the shapes of a run, so what it can write is the model itself. An ONNX file, which begins with
 * its IR version, is copied if it has no external data. */
static OrtStatus *save(source from, const OrtSessionOptions *given, const braze_options *options) {
    const char *path = given->saved_path, *format = GetKeyValue(&given->entries, "session.save_model_format");
    if (format ? strcmp(format, "ORT") == 0 : bz_ends_with(path, ".ort"))
        return ort_lack("Writing the .ort format");
    bz_error err;
    bz_span mapped = {0};
    if (from.path && !bz_file_map(from.path, &mapped, &err))
        return ort_fail(ORT_FAIL, "%s: %s", from.path, err.message);
    bz_span bytes = from.path ? mapped : from.bytes;
    braze_graph *graph = NULL;
    OrtStatus *status = NULL;
    if (!given->weights.count && bz_span_starts(bytes, "\x08") && parses((source){NULL, bytes}, NULL))
        status = bz_file_write(path, &bytes, 1, &err) ? NULL : ort_fail(ORT_FAIL, "%s: %s", path, err.message);
    else if (load_amended(from, given, options, &graph) ||
             braze_graph_save(graph, path, (const char *[]){"format", "onnx", NULL}))
        status = CreateStatus(ORT_FAIL, braze_last_error());
    braze_graph_free(graph);
    bz_file_unmap(mapped);
    return status;
}

static OrtStatus *check_cancellation(const OrtSessionOptions *options) {
    return options->is_cancelled ? ort_fail(ORT_MODEL_LOAD_CANCELED, "loading was cancelled") : NULL;
}

OrtStatus *ort_load(const OrtEnv *env, const char *path, braze_string bytes, const OrtSessionOptions *given,
                    OrtSession *session) {
    if (path && bz_path_examine(path).kind == BZ_NO_FILE)
        return ort_fail(ORT_NO_SUCHFILE, "%s: there is no such file", path);
    if (!path && !bytes.size)
        return ort_fail(ORT_INVALID_ARGUMENT, "the model has no bytes");
    source from = {path, bytes};
    braze_options *options = NULL;
    OrtStatus *status = check_cancellation(given);
    status = status ? status : choose_provider(given, &session->provider);
    status = status ? status : ort_status_of(braze_options_create(&options));
    status = status ? status : ort_status_of(translate(env, given, &session->provider, options));
    status = status ? status : load(from, options, &session->model);
    status = status ? status : check_required_weights(from, given, options);
    status = status ? status : check_cancellation(given);
    status = status || !given->saved_path ? status : save(from, given, options);
    braze_options_free(options);
    return status;
}
