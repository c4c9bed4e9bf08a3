/* Sessions: making them, and their inputs and outputs. */
#include "onnxruntime/layer.h"

static bz_hash key_of(const char *name) { return bz_hash_string((bz_hash){0}, name); }

const ort_port *ort_find_port(const bz_table *names, const char *name) { return bz_table_get(names, key_of(name)); }

static OrtStatus *add_port(ort_ports *ports, const char *name, const braze_type *type, const OrtKeyValuePairs *sizes) {
    bz_error err;
    if (!bz_push(ports, &err, (ort_port){name}))
        return ort_no_memory();
    ort_port *port = &ports->items[ports->count - 1];
    for (int axis = 0; axis < braze_type_rank(type); axis++)
        port->is_overridden |= GetKeyValue(sizes, braze_type_dim_name(type, (size_t)axis)) != NULL;
    return ort_describe_type(type, sizes, &port->type);
}

static OrtStatus *index_ports(bz_table *names, const ort_ports *ports) {
    bz_error err;
    for (size_t i = 0; i < ports->count; i++)
        if (!bz_table_put(names, key_of(ports->items[i].name), &ports->items[i], &err))
            return ort_no_memory();
    return NULL;
}

static OrtStatus *describe(OrtSession *session, const OrtKeyValuePairs *sizes) {
    const braze_model *model = session->model;
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && braze_model_input_name(model, i); i++)
        status = add_port(braze_model_input_has_default(model, i) ? &session->initializers : &session->inputs,
                          braze_model_input_name(model, i), braze_model_input_type(model, i), sizes);
    for (size_t i = 0; !status && braze_model_output_name(model, i); i++)
        status =
            add_port(&session->outputs, braze_model_output_name(model, i), braze_model_output_type(model, i), sizes);
    status = status ? status : index_ports(&session->input_names, &session->inputs);
    status = status ? status : index_ports(&session->input_names, &session->initializers);
    return status ? status : index_ports(&session->output_names, &session->outputs);
}

static OrtStatus *create(const OrtEnv *env, const char *path, braze_string bytes, const OrtSessionOptions *options,
                         OrtSession **out) {
    static const OrtSessionOptions defaults;
    if (out)
        *out = NULL;
    if (!env || !(path || bytes.bytes) || !out)
        return ort_null_argument("CreateSession");
    options = options ? options : &defaults;
    OrtSession *session = ort_new(1, sizeof *session);
    if (!session)
        return ort_no_memory();
    OrtStatus *status = options->profile_prefix ? ort_profile_start(options->profile_prefix, &session->profile) : NULL;
    int64_t start = ort_profile_now(session->profile);
    status = status ? status : ort_load(env, path, bytes, options, session);
    status = status ? status : describe(session, &options->sizes);
    ort_profile_record(session->profile, "session_initialization", start);
    if (status)
        ort_free_session(session);
    else
        *out = session;
    return status;
}

OrtStatus *CreateSession(const OrtEnv *env, const char *path, const OrtSessionOptions *options, OrtSession **out) {
    return create(env, path, (braze_string){0}, options, out);
}

OrtStatus *CreateSessionFromArray(const OrtEnv *env, const void *bytes, size_t size, const OrtSessionOptions *options,
                                  OrtSession **out) {
    return create(env, NULL, (braze_string){bytes, size}, options, out);
}

OrtStatus *CreateSessionWithPrepackedWeightsContainer(const OrtEnv *env, const char *path,
                                                      const OrtSessionOptions *options,
                                                      OrtPrepackedWeightsContainer *container, OrtSession **out) {
    (void)container;
    return CreateSession(env, path, options, out);
}

OrtStatus *CreateSessionFromArrayWithPrepackedWeightsContainer(const OrtEnv *env, const void *bytes, size_t size,
                                                               const OrtSessionOptions *options,
                                                               OrtPrepackedWeightsContainer *container,
                                                               OrtSession **out) {
    (void)container;
    return CreateSessionFromArray(env, bytes, size, options, out);
}

static void free_ports(ort_ports *ports) {
    for (size_t i = 0; i < ports->count; i++)
        ReleaseTypeInfo(ports->items[i].type);
    bz_free(ports->items);
}

void ort_free_session(OrtSession *session) {
    for (size_t i = 0; i < session->idle.count; i++)
        braze_context_free(session->idle.items[i]);
    bz_free(session->idle.items);
    free_ports(&session->inputs);
    free_ports(&session->initializers);
    free_ports(&session->outputs);
    bz_table_free(&session->input_names);
    bz_table_free(&session->output_names);
    ort_profile_free(session->profile);
    braze_model_free(session->model);
    bz_free(session);
}

void ReleaseSession(OrtSession *session) {
    if (session && session->worker)
        ort_retire_worker(session);
    else if (session)
        ort_free_session(session);
}

static OrtStatus *check_index(const ort_ports *ports, size_t index) {
    return index < ports->count ? NULL
                                : ort_fail(ORT_FAIL, "found the index %zu, but there are %zu", index, ports->count);
}

static OrtStatus *give_name(const ort_ports *ports, size_t index, OrtAllocator *allocator, char **out) {
    OrtStatus *status = check_index(ports, index);
    return status ? status : ort_give_text(ports->items[index].name, allocator, out);
}

static OrtStatus *give_type(const ort_ports *ports, size_t index, OrtTypeInfo **out) {
    OrtStatus *status = check_index(ports, index);
    return status ? status : ort_copy_type(ports->items[index].type, out);
}

OrtStatus *SessionGetInputCount(const OrtSession *session, size_t *out) {
    return ORT_GET(session, out, session->inputs.count);
}

OrtStatus *SessionGetOutputCount(const OrtSession *session, size_t *out) {
    return ORT_GET(session, out, session->outputs.count);
}

OrtStatus *SessionGetOverridableInitializerCount(const OrtSession *session, size_t *out) {
    return ORT_GET(session, out, session->initializers.count);
}

OrtStatus *SessionGetInputName(const OrtSession *session, size_t index, OrtAllocator *allocator, char **out) {
    return session ? give_name(&session->inputs, index, allocator, out) : ort_null_argument(__func__);
}

OrtStatus *SessionGetOutputName(const OrtSession *session, size_t index, OrtAllocator *allocator, char **out) {
    return session ? give_name(&session->outputs, index, allocator, out) : ort_null_argument(__func__);
}

OrtStatus *SessionGetOverridableInitializerName(const OrtSession *session, size_t index, OrtAllocator *allocator,
                                                char **out) {
    return session ? give_name(&session->initializers, index, allocator, out) : ort_null_argument(__func__);
}

OrtStatus *SessionGetInputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out) {
    return session && out ? give_type(&session->inputs, index, out) : ort_null_argument(__func__);
}

OrtStatus *SessionGetOutputTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out) {
    return session && out ? give_type(&session->outputs, index, out) : ort_null_argument(__func__);
}

OrtStatus *SessionGetOverridableInitializerTypeInfo(const OrtSession *session, size_t index, OrtTypeInfo **out) {
    return session && out ? give_type(&session->initializers, index, out) : ort_null_argument(__func__);
}

/* One device runs the whole model, so every port has the same answer. `out` is an array of pointers. */
static OrtStatus *give_to_each(const ort_ports *ports, const void *answer, void *out, size_t count) {
    if (count != ports->count || (count && !out))
        return ort_fail(ORT_INVALID_ARGUMENT, "found room for %zu, but there are %zu", out ? count : 0, ports->count);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)out + i * sizeof answer, &answer, sizeof answer);
    return NULL;
}

OrtStatus *SessionGetMemoryInfoForInputs(const OrtSession *session, const OrtMemoryInfo **out, size_t count) {
    return session ? give_to_each(&session->inputs, &session->provider.device->memory, out, count)
                   : ort_null_argument(__func__);
}

OrtStatus *SessionGetMemoryInfoForOutputs(const OrtSession *session, const OrtMemoryInfo **out, size_t count) {
    return session ? give_to_each(&session->outputs, &session->provider.device->memory, out, count)
                   : ort_null_argument(__func__);
}

OrtStatus *SessionGetEpDeviceForInputs(const OrtSession *session, const OrtEpDevice **out, size_t count) {
    return session ? give_to_each(&session->inputs, session->provider.device, out, count) : ort_null_argument(__func__);
}

OrtStatus *SessionGetEpDeviceForOutputs(const OrtSession *session, const OrtEpDevice **out, size_t count) {
    return session ? give_to_each(&session->outputs, session->provider.device, out, count)
                   : ort_null_argument(__func__);
}
