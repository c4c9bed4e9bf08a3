/* The public functions of options, models and contexts. */
#include "api/operators.h"
#include "api/status.h"
#include "formats/model_file.h"
#include "formats/onnx/tensor.h"
#include "os/file.h"
#include "runtime/state.h"

braze_status braze_options_create(braze_options **options) {
    bz_error err;
    return options ? bz_status_of((*options = bz_allocate(1, sizeof **options, &err)) != NULL, &err)
                   : bz_status_of_null(__func__);
}

braze_status braze_options_set(braze_options *options, const char *name, const char *value) {
    bz_error err;
    return options && name && value ? bz_status_of(bz_options_set(options, name, value, &err), &err)
                                    : bz_status_of_null(__func__);
}

const char *braze_option_name(size_t index, const char **value, const char **help) {
    return bz_option_name(index, value, help);
}

braze_status braze_options_add_file(braze_options *options, const char *location, const void *bytes, size_t size) {
    bz_error err;
    if (!options || !location || (size && !bytes))
        return bz_status_of_null(__func__);
    bz_given_file file = {
        bz_arena_copy(&options->arena, location, strlen(location), &err), {bytes, size}, options->files};
    const bz_given_file *kept = file.location ? bz_arena_copy(&options->arena, &file, sizeof file, &err) : NULL;
    if (kept)
        options->files = kept;
    return bz_status_of(kept != NULL, &err);
}

/* So that the file of external data that holds the weight need not exist. */
static braze_status add_as_file(braze_options *options, const char *name, const bz_tensor *weight) {
    bz_error err;
    bz_text location = {0};
    bz_print(&location, BZ_GIVEN_WEIGHTS "%s", name);
    braze_status status = bz_text_get(&location, &err)
                              ? braze_options_add_file(options, location.bytes, weight->data, bz_tensor_bytes(weight))
                              : bz_status_of(false, &err);
    bz_text_free(&location);
    return status;
}

braze_status braze_options_add_weight(braze_options *options, const char *name, const braze_value *value) {
    bz_error err;
    if (!options || !name || !value)
        return bz_status_of_null(__func__);
    if (!bz_value_is_numeric(value) || value->location.kind != BZ_MEMORY_HOST)
        return bz_status_of(
            bz_fail(&err, BRAZE_BAD_ARGUMENT, "weight \"%s\" must be a numeric tensor on the host", name), &err);
    bz_given_weight weight = {bz_arena_copy(&options->arena, name, strlen(name), &err), value, options->weights};
    const bz_given_weight *kept = weight.name ? bz_arena_copy(&options->arena, &weight, sizeof weight, &err) : NULL;
    if (kept)
        options->weights = kept;
    return kept ? add_as_file(options, name, &value->tensor) : bz_status_of(false, &err);
}

void braze_options_free(braze_options *options) {
    if (options)
        bz_arena_free(&options->arena);
    bz_free(options);
}

/* From `path`, or else from `bytes`. */
static braze_status load(const char *path, bz_span bytes, const braze_options *options, braze_model **model) {
    bz_error err;
    bz_budget *budget;
    if (!bz_options_open_budget(options, &budget, &err))
        return bz_status_of(false, &err);
    bz_model *source = bz_model_read(path, bytes, bz_options_parts(options), &err);
    if (source && bz_attach_user_operators(source, options, &err))
        *model = bz_runtime_load(source, options, &err);
    else
        bz_model_close(source);
    braze_status status = bz_status_of(*model != NULL, &err);
    bz_budget_release(budget);
    return status;
}

braze_status braze_model_load(const char *path, const braze_options *options, braze_model **model) {
    if (model)
        *model = NULL;
    return path && model ? load(path, (bz_span){0}, options, model) : bz_status_of_null(__func__);
}

braze_status braze_model_load_bytes(const void *bytes, size_t size, const braze_options *options, braze_model **model) {
    if (model)
        *model = NULL;
    return bytes && model ? load(NULL, (bz_span){bytes, size}, options, model) : bz_status_of_null(__func__);
}

void braze_model_free(braze_model *model) {
    bz_runtime_release(model);
    bz_device_leave();
}

const char *braze_model_device(const braze_model *model) { return model ? bz_runtime_device_label(model) : NULL; }
const char *braze_model_device_notice(const braze_model *model) { return model ? bz_runtime_notice(model) : NULL; }
const char *braze_model_info(const braze_model *model) { return model ? bz_runtime_info(model) : NULL; }
int64_t braze_model_plan_count(braze_model *model) { return model ? bz_runtime_plans_made(model) : 0; }

const char *braze_model_state_source(const braze_model *model, const char *input) {
    return model && input ? bz_runtime_state_source(model, input) : NULL;
}

braze_status braze_context_create(braze_model *model, braze_context **context) {
    bz_error err;
    if (context)
        *context = NULL;
    if (!model || !context)
        return bz_status_of_null(__func__);
    bz_begin(model);
    return bz_status_of((*context = bz_context_create(model, &err)) != NULL, &err);
}

void braze_context_free(braze_context *context) {
    bz_context_destroy(context);
    bz_device_leave();
}

braze_status braze_context_set_input(braze_context *context, const char *name, braze_value *value) {
    bz_error err;
    return context && name ? bz_status_of(bz_context_set_input(context, name, value, &err), &err)
                           : bz_status_of_null(__func__);
}

static bool add_output(braze_context *context, const char *name, bz_error *err) {
    if (bz_find_result(context, name, err) != BZ_ABSENT)
        return true;
    return context->runs ? bz_fail(err, BRAZE_BAD_ARGUMENT, "\"%s\" must be made an output before the first run", name)
                         : bz_context_expose(context, name, err);
}

braze_status braze_context_add_output(braze_context *context, const char *name) {
    bz_error err;
    if (!context || !name)
        return bz_status_of_null(__func__);
    bz_begin(context->model);
    return bz_status_of(add_output(context, name, &err), &err);
}

braze_status braze_context_set_output(braze_context *context, const char *name, braze_value *value) {
    bz_error err;
    return context && name ? bz_status_of((!value || bz_check_writable(value, &err)) &&
                                              bz_context_set_output(context, name, value, &err),
                                          &err)
                           : bz_status_of_null(__func__);
}

braze_status braze_context_run(braze_context *context) {
    bz_error err;
    if (!context)
        return bz_status_of_null(__func__);
    bz_begin(bz_context_model(context));
    return bz_status_of(bz_context_run(context, &err), &err);
}

void braze_context_cancel(braze_context *context) {
    if (context)
        atomic_store(&bz_context_watch(context)->is_cancelled, true);
}

void braze_context_watch(braze_context *context, int (*should_stop)(void *state), void *state) {
    if (!context)
        return;
    bz_context_watch(context)->should_stop = should_stop;
    bz_context_watch(context)->state = state;
}

braze_status braze_context_enqueue(braze_context *context, void *stream) {
    bz_error err;
    if (!context)
        return bz_status_of_null(__func__);
    bz_begin(bz_context_model(context));
    return bz_status_of(bz_context_enqueue(context, stream, &err), &err);
}

braze_status braze_context_wait(braze_context *context) {
    bz_error err;
    return context ? bz_status_of(bz_context_wait(context, &err), &err) : bz_status_of_null(__func__);
}

void braze_context_reset(braze_context *context) {
    if (context)
        bz_context_reset(context);
    bz_device_leave();
}

braze_status braze_context_truncate(braze_context *context, int64_t length) {
    bz_error err;
    return context ? bz_status_of(bz_context_truncate(context, length, &err), &err) : bz_status_of_null(__func__);
}

braze_status braze_context_set_row(braze_context *context, int64_t row, braze_context *source, int64_t source_row) {
    bz_error err;
    if (!context)
        return bz_status_of_null(__func__);
    bz_begin(bz_context_model(context));
    return bz_status_of(bz_context_set_row(context, row, source, source_row, &err), &err);
}

braze_status braze_context_get_output(braze_context *context, const char *name, braze_place place,
                                      braze_value **value) {
    bz_error err;
    if (value)
        *value = NULL;
    if (!context || !name || !value)
        return bz_status_of_null(__func__);
    bz_begin(bz_context_model(context));
    return bz_status_of((*value = bz_context_output(context, name, place, &err)) != NULL, &err);
}
