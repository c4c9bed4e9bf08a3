/* What reports share, and the short ones. */
#include "check/check.h"

#include "backends/backends.h"
#include "backends/cpu/onednn.h"
#include "dist/dist.h"
#include "formats/model_file.h"

bool bz_report_flush(bz_report *report, bz_error *err) {
    const char *text = bz_text_get(&report->text, err);
    if (text && *text && report->print)
        report->print(report->state, BRAZE_REPORT, text);
    bz_text_free(&report->text);
    return text != NULL;
}

void bz_report_aside(const bz_report *report, braze_text_kind kind, const char *format, ...) {
    bz_error line;
    va_list arguments;
    va_start(arguments, format);
    bz_error_set_list(&line, BRAZE_OK, format, arguments);
    va_end(arguments);
    if (report->print)
        report->print(report->state, kind, line.message);
}

bool bz_report_format_of(const bz_report *report, bz_report_format last, bz_report_format *format, bz_error *err) {
    static const char *const names[] = {[BZ_AS_TEXT] = "text", [BZ_AS_JSON] = "json", [BZ_AS_DOT] = "dot"};
    const char *name = report->settings.format;
    for (*format = BZ_AS_TEXT; *format <= last && *format <= BZ_AS_DOT; ++*format)
        if (!name || strcmp(names[*format], name) == 0)
            return true;
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "format: found \"%s\", but expected %s", name,
                   last == BZ_AS_DOT ? "text, json or dot" : "text or json");
}

static bool share_inputs(braze_context *from, braze_context *to, bz_error *err) {
    const bz_model *source = from->model->source;
    bz_ids inputs = source->graphs[0]->inputs;
    for (int i = 0; i < inputs.count; i++) {
        braze_value *value = from->inputs[i] ? bz_context_move(from, from->inputs[i], BRAZE_ON_HOST, err) : NULL;
        bool done =
            !from->inputs[i] || (value && bz_context_set_input(to, source->values[inputs.items[i]].name, value, err));
        bz_value_release(value);
        if (!done)
            return false;
    }
    return true;
}

static int should_stop(void *state) {
    bz_watch *watch = state;
    return atomic_exchange(&watch->is_cancelled, false) || (watch->should_stop && watch->should_stop(watch->state));
}

braze_context *bz_context_variant(braze_context *context, const braze_options *options, bz_error *err) {
    braze_model *model = bz_runtime_load_again(context->model, options, err);
    braze_context *variant = model ? bz_context_create(model, err) : NULL;
    bz_runtime_release(model);
    if (!variant || !share_inputs(context, variant, err)) {
        bz_context_destroy(variant);
        return NULL;
    }
    bz_context_watch(variant)->should_stop = should_stop;
    bz_context_watch(variant)->state = bz_context_watch(context);
    return variant;
}

bool bz_report_notes(braze_context *context, bz_report *report, bz_error *err) {
    (void)err;
    bz_error trouble;
    if (*bz_runtime_notice(context->model))
        bz_report_aside(report, BRAZE_NOTE, "running on the CPU: %s", bz_runtime_notice(context->model));
    if (!bz_cache_is_sound(bz_runtime_cache(context->model), &trouble))
        bz_report_aside(report, BRAZE_NOTE, "%s", trouble.message);
    return true;
}

bool bz_report_info(const braze_options *options, bz_report *report, bz_error *err) {
    bz_report_format format;
    if (!report->settings.model)
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "the report \"info\" needs the setting \"model\"");
    bz_model *model = bz_report_format_of(report, BZ_AS_JSON, &format, err)
                          ? bz_model_peek(report->settings.model, bz_options_parts(options), err)
                          : NULL;
    if (model)
        bz_describe_model(model, format == BZ_AS_JSON, &report->text);
    bz_model_close(model);
    return model != NULL;
}

bool bz_report_machine(const braze_options *options, bz_report *report, bz_error *err) {
    (void)options, (void)err;
    bz_text *out = &report->text;
    bz_print(out, "braze " BRAZE_VERSION "\n");
    bz_cpu_report(out);
    bz_library_report(bz_onednn_library(), out);
    /* The first library to need a C++ runtime chooses it for all. ROCm's may be newer than the system's, which
     * NVIDIA's libraries take. */
    bz_hip_report(out);
    bz_cuda_report(out);
    bz_dist_report(out);
    return true;
}
