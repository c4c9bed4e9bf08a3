/* I/O binding: inputs and outputs that stay in place from run to run. */
#include "onnxruntime/layer.h"

/* Parallel arrays, as a run takes them. The names are the session's. */
typedef struct side {
    BZ_LIST(const char *) names;
    BZ_LIST(OrtValue *) values;
    BZ_LIST(braze_place) places;
    BZ_LIST(bool) is_renewed; /* each run makes a new value at its place */
} side;

struct OrtIoBinding {
    const OrtSession *session;
    side inputs, outputs;
};

static void clear(side *s) {
    for (size_t i = 0; i < s->names.count; i++)
        ReleaseValue(s->values.items[i]);
    bz_free(s->names.items);
    bz_free(s->values.items);
    bz_free(s->places.items);
    bz_free(s->is_renewed.items);
    *s = (side){0};
}

/* `value` is NULL for an output that each run makes. */
static OrtStatus *bind(side *s, const char *name, const OrtValue *value, braze_place place) {
    bz_error err;
    size_t at = 0;
    while (at < s->names.count && s->names.items[at] != name)
        at++;
    s->values.count = s->places.count = s->is_renewed.count = s->names.count;
    if (at == s->names.count && !(bz_push(&s->values, &err, NULL) && bz_push(&s->places, &err, place) &&
                                  bz_push(&s->is_renewed, &err, false) && bz_push(&s->names, &err, name)))
        return ort_no_memory();
    OrtValue *old = s->values.items[at];
    s->values.items[at] = value ? ort_retain(value) : NULL;
    s->places.items[at] = place;
    s->is_renewed.items[at] = !value;
    ReleaseValue(old);
    return NULL;
}

OrtStatus *CreateIoBinding(OrtSession *session, OrtIoBinding **out) {
    if (!session || !out)
        return ort_null_argument(__func__);
    if (!(*out = ort_new(1, sizeof **out)))
        return ort_no_memory();
    (*out)->session = session;
    return NULL;
}

void ClearBoundInputs(OrtIoBinding *binding) {
    if (binding)
        clear(&binding->inputs);
}

void ClearBoundOutputs(OrtIoBinding *binding) {
    if (binding)
        clear(&binding->outputs);
}

void ReleaseIoBinding(OrtIoBinding *binding) {
    ClearBoundInputs(binding);
    ClearBoundOutputs(binding);
    bz_free(binding);
}

OrtStatus *BindInput(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    if (!binding || !name || !value)
        return ort_null_argument(__func__);
    const ort_port *port = ort_find_port(&binding->session->input_names, name);
    return port ? bind(&binding->inputs, port->name, value, BRAZE_ON_HOST)
                : ort_fail(ORT_FAIL, "no input is named \"%s\"", name);
}

static OrtStatus *bind_output(OrtIoBinding *binding, const char *name, const OrtValue *value, braze_place place) {
    const ort_port *port = ort_find_port(&binding->session->output_names, name);
    return port ? bind(&binding->outputs, port->name, value, place)
                : ort_fail(ORT_INVALID_ARGUMENT, "no output is named \"%s\"", name);
}

OrtStatus *BindOutput(OrtIoBinding *binding, const char *name, const OrtValue *value) {
    return binding && name && value ? bind_output(binding, name, value, BRAZE_ON_HOST) : ort_null_argument(__func__);
}

OrtStatus *BindOutputToDevice(OrtIoBinding *binding, const char *name, const OrtMemoryInfo *memory) {
    if (!binding || !name || !memory)
        return ort_null_argument(__func__);
    OrtEpDevice *device;
    OrtStatus *status = ort_device_of(memory, &device);
    if (!status && device != ort_cpu() && device != binding->session->provider.device)
        status = ort_fail(ORT_INVALID_ARGUMENT, "the session runs on %s, so it makes no output on %s",
                          binding->session->provider.device->name, device->name);
    if (status)
        return status;
    const ort_port *port = ort_find_port(&binding->session->output_names, name);
    bool is_tensor = port && port->type->kind == ONNX_TYPE_TENSOR;
    return bind_output(binding, name, NULL, is_tensor && device != ort_cpu() ? BRAZE_ON_DEVICE : BRAZE_ON_HOST);
}

OrtStatus *RunWithBinding(OrtSession *session, const OrtRunOptions *options, const OrtIoBinding *binding) {
    if (!session || !binding)
        return ort_null_argument(__func__);
    if (binding->session != session)
        return ort_fail(ORT_INVALID_ARGUMENT, "the binding belongs to another session");
    const side *in = &binding->inputs, *out = &binding->outputs;
    for (size_t i = 0; i < out->names.count; i++)
        if (out->is_renewed.items[i]) {
            ReleaseValue(out->values.items[i]);
            out->values.items[i] = NULL;
        }
    return ort_run(session,
                   &(ort_request){options, in->names.items, (const OrtValue *const *)in->values.items, in->names.count,
                                  out->names.items, out->names.count, out->values.items, out->places.items});
}

/* The names are joined, with no terminators. */
OrtStatus *GetBoundOutputNames(const OrtIoBinding *binding, OrtAllocator *allocator, char **buffer, size_t **lengths,
                               size_t *count) {
    if (!binding || !allocator || !buffer || !lengths || !count)
        return ort_null_argument(__func__);
    const side *out = &binding->outputs;
    size_t total = 0;
    for (size_t i = 0; i < out->names.count; i++)
        total += strlen(out->names.items[i]);
    OrtStatus *status = ort_allocate_from(allocator, total, buffer);
    if (!status && (status = ort_allocate_from(allocator, out->names.count * sizeof **lengths, lengths)))
        allocator->Free(allocator, *buffer);
    *count = status ? 0 : out->names.count;
    for (size_t i = 0, at = 0; i < *count; at += (*lengths)[i++]) {
        (*lengths)[i] = strlen(out->names.items[i]);
        memcpy(*buffer + at, out->names.items[i], (*lengths)[i]);
    }
    return status;
}

/* One that no run has made yet holds nothing. */
OrtStatus *GetBoundOutputValues(const OrtIoBinding *binding, OrtAllocator *allocator, OrtValue ***values,
                                size_t *count) {
    if (!binding || !allocator || !values || !count)
        return ort_null_argument(__func__);
    const side *out = &binding->outputs;
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < out->names.count; i++)
        status = out->values.items[i] ? NULL : ort_adopt(NULL, NULL, &out->values.items[i]);
    status = status ? status : ort_allocate_from(allocator, out->names.count * sizeof **values, values);
    *count = status ? 0 : out->names.count;
    for (size_t i = 0; i < *count; i++)
        (*values)[i] = ort_retain(out->values.items[i]);
    return status;
}
