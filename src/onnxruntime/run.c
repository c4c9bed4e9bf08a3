/* Runs. Any number of threads may run a session, so each run borrows one of its contexts. */
#include "onnxruntime/layer.h"

/* A run in progress. */
typedef struct run {
    OrtSession *session;
    const ort_request *request;
    braze_context *context;
    size_t inputs_set;        /* how many of the request's to unset at the end */
    const OrtValue **targets; /* by the session's outputs: what the run writes each into, or NULL */
    OrtValue **made;          /* by the request's outputs */
} run;

static OrtStatus *borrow_context(OrtSession *session, braze_context **context) {
    bz_lock(&session->lock);
    *context = session->idle.count ? session->idle.items[--session->idle.count] : NULL;
    bz_unlock(&session->lock);
    return *context ? NULL : ort_status_of(braze_context_create(session->model, context));
}

static void return_context(OrtSession *session, braze_context *context) {
    bz_error err;
    bz_lock(&session->lock);
    bool is_kept = bz_push(&session->idle, &err, context);
    bz_unlock(&session->lock);
    if (!is_kept)
        braze_context_free(context);
}

static int should_stop(void *options) { return ((const OrtRunOptions *)options)->terminates; }

/* Takes over *value. `made` is the status of the call that made it. */
static OrtStatus *set_made_input(const run *r, const char *name, braze_status made, braze_value *const *value) {
    OrtStatus *status = ort_status_of(made ? made : braze_context_set_input(r->context, name, *value));
    braze_value_free(*value);
    return status;
}

static OrtStatus *set_empty(const run *r, const char *name) {
    braze_value *none;
    return set_made_input(r, name, braze_value_group(BRAZE_NONE, 0, NULL, &none), &none);
}

static OrtStatus *check_overridden_sizes(const ort_port *port, const braze_value *value) {
    const OrtTypeInfo *type = port->type;
    for (size_t axis = 0; axis < type->rank && axis < braze_value_rank(value); axis++)
        if (type->dims[axis] >= 0 && type->dims[axis] != braze_value_dims(value)[axis])
            return ort_fail(ORT_INVALID_ARGUMENT,
                            "input \"%s\" has size %" PRId64 " on axis %zu, but the session expects %" PRId64,
                            port->name, braze_value_dims(value)[axis], axis, type->dims[axis]);
    return NULL;
}

/* onnxruntime takes a tensor of one element for a scalar. */
static OrtStatus *set_as_scalar(const run *r, const char *name, const OrtValue *given) {
    OrtEpDevice *device;
    braze_value *scalar;
    OrtStatus *status = ort_device_of(&given->memory, &device);
    if (status)
        return status;
    braze_status made = braze_value_wrap_on(device->name, braze_value_dtype(given->value), 0, NULL,
                                            braze_value_data(given->value), &scalar);
    return set_made_input(r, name, made, &scalar);
}

static OrtStatus *set_input(const run *r, const char *name, const OrtValue *given) {
    const ort_port *port = ort_find_port(&r->session->input_names, name);
    if (!given->value)
        return set_empty(r, name);
    if (port && port->type->has_shape && !port->type->rank && ort_is_tensor(given) && braze_value_rank(given->value) &&
        ort_element_count(given->value) == 1)
        return set_as_scalar(r, name, given);
    OrtStatus *status = port && port->is_overridden ? check_overridden_sizes(port, given->value) : NULL;
    return status ? status : ort_status_of(braze_context_set_input(r->context, name, given->value));
}

static OrtStatus *set_inputs(run *r) {
    const ort_request *request = r->request;
    const ort_ports *ports = &r->session->inputs;
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < ports->count; i++)
        if (ports->items[i].type->kind == ONNX_TYPE_OPTIONAL)
            status = set_empty(r, ports->items[i].name);
    for (size_t i = 0; !status && i < request->input_count; i++) {
        if (!request->input_names[i] || !request->inputs[i])
            return ort_fail(ORT_INVALID_ARGUMENT, "input %zu has no name or no value", i);
        status = set_input(r, request->input_names[i], request->inputs[i]);
        r->inputs_set += !status;
    }
    return status;
}

static const OrtValue **target_of(const run *r, const char *name) {
    const ort_port *port = name ? ort_find_port(&r->session->output_names, name) : NULL;
    return port ? &r->targets[port - r->session->outputs.items] : NULL;
}

static OrtStatus *set_outputs(run *r) {
    for (size_t i = 0; i < r->request->output_count; i++) {
        const char *name = r->request->output_names[i];
        const OrtValue *given = r->request->outputs[i], **target = target_of(r, name);
        if (!target)
            return ort_fail(ORT_INVALID_ARGUMENT, "no output is named \"%s\"", name ? name : "");
        if (*target || !ort_is_numeric(given))
            continue;
        OrtStatus *status = ort_status_of(braze_context_set_output(r->context, name, given->value));
        if (status)
            return status;
        *target = given;
    }
    return NULL;
}

static bool lacks_input(const run *r) {
    for (size_t p = 0; p < r->session->inputs.count; p++) {
        const ort_port *port = &r->session->inputs.items[p];
        bool is_there = port->type->kind == ONNX_TYPE_OPTIONAL;
        for (size_t i = 0; !is_there && i < r->request->input_count; i++)
            is_there = strcmp(r->request->input_names[i], port->name) == 0;
        if (!is_there)
            return true;
    }
    return false;
}

static OrtStatus *execute(const run *r) {
    const OrtRunOptions *options = r->request->options;
    const ort_provider *provider = &r->session->provider;
    if (options && options->terminates)
        return ort_fail(ORT_FAIL, "the run was stopped, since its options have terminate set");
    braze_context_watch(r->context, options ? should_stop : NULL, (void *)options);
    braze_status status = provider->device->hardware.vendor ? braze_context_follow(r->context, NULL) : BRAZE_OK;
    if (!status && provider->stream)
        status = braze_context_follow(r->context, provider->stream);
    status = status ? status : braze_context_run(r->context);
    return status == BRAZE_BAD_INPUT && lacks_input(r) ? CreateStatus(ORT_FAIL, braze_last_error())
                                                       : ort_status_of(status);
}

static bool shares_memory(const braze_value *tensor, const OrtValue *const *others, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ort_is_numeric(others[i]) && braze_value_data(others[i]->value) == braze_value_data(tensor))
            return true;
    return false;
}

/* The caller may write to any value, so an output that only passes a tensor along is copied. */
static OrtStatus *fetch(const run *r, size_t index) {
    const ort_request *request = r->request;
    braze_place place = request->places ? request->places[index] : BRAZE_ON_HOST;
    braze_value *value;
    braze_status status = braze_context_get_output(r->context, request->output_names[index], place, &value);
    if (!status && braze_value_kind(value) == BRAZE_TENSOR && braze_value_data(value) &&
        (shares_memory(value, request->inputs, request->input_count) ||
         shares_memory(value, (const OrtValue *const *)r->made, index))) {
        braze_value *shared = value;
        status = braze_value_copy(shared, BRAZE_ON_DEVICE, NULL, &value);
        braze_value_free(shared);
    }
    return status ? ort_status_of(status) : ort_adopt(value, r->session->provider.device, &r->made[index]);
}

/* For a value of the caller's that the run could not write into. `made` gets what it held. */
static OrtStatus *move_into(OrtValue *given, OrtValue *made) {
    if (ort_is_numeric(given))
        return ort_status_of(braze_value_assign(given->value, made->value, NULL));
    OrtValue old = {.value = given->value, .memory = given->memory, .strings = given->strings};
    given->value = made->value, given->memory = made->memory, given->strings = made->strings;
    made->value = old.value, made->memory = old.memory, made->strings = old.strings;
    return NULL;
}

static OrtStatus *deliver(const run *r) {
    const ort_request *request = r->request;
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < request->output_count; i++)
        if (!request->outputs[i] || request->outputs[i] != *target_of(r, request->output_names[i]))
            status = fetch(r, i);
    for (size_t i = 0; !status && i < request->output_count; i++)
        if (request->outputs[i] && r->made[i])
            status = move_into(request->outputs[i], r->made[i]);
    for (size_t i = 0; i < request->output_count; i++)
        if (status || request->outputs[i])
            ReleaseValue(r->made[i]);
        else
            request->outputs[i] = r->made[i];
    return status;
}

/* The caller's memory may go once the run has returned. */
static void unset(const run *r) {
    for (size_t i = 0; i < r->inputs_set; i++)
        braze_context_set_input(r->context, r->request->input_names[i], NULL);
    for (size_t i = 0; i < r->session->outputs.count; i++)
        if (r->targets[i])
            braze_context_set_output(r->context, r->session->outputs.items[i].name, NULL);
}

OrtStatus *ort_run(OrtSession *session, const ort_request *request) {
    if (!request->output_count)
        return ort_fail(ORT_INVALID_ARGUMENT, "a run must ask for at least one output");
    if (!session || (request->input_count && (!request->input_names || !request->inputs)) || !request->output_names ||
        !request->outputs)
        return ort_null_argument("Run");
    int64_t start = ort_profile_now(session->profile);
    run r = {session, request, .targets = ort_new(session->outputs.count, sizeof *r.targets),
             .made = ort_new(request->output_count, sizeof *r.made)};
    OrtStatus *status = r.targets && r.made ? borrow_context(session, &r.context) : ort_no_memory();
    if (!status) {
        status = set_inputs(&r);
        status = status ? status : set_outputs(&r);
        status = status ? status : execute(&r);
        status = status ? status : deliver(&r);
        unset(&r);
        return_context(session, r.context);
    }
    bz_free(r.targets);
    bz_free(r.made);
    ort_profile_record(session->profile, "model_run", start);
    return status;
}

OrtStatus *Run(OrtSession *session, const OrtRunOptions *options, const char *const *input_names,
               const OrtValue *const *inputs, size_t input_count, const char *const *output_names, size_t output_count,
               OrtValue **outputs) {
    return ort_run(session,
                   &(ort_request){options, input_names, inputs, input_count, output_names, output_count, outputs});
}
