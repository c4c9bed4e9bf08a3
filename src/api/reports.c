/* The public functions that report: plans, profiles, tuning, verification, the machine and the cache. */
#include "api/status.h"
#include "check/check.h"
#include "dist/dist.h"
#include "train/training.h"

static bool report_route(braze_trainer *trainer, braze_value *labels, bz_report *report, bz_error *err) {
    (void)labels;
    bz_route route;
    if (!bz_find_route(bz_trainer_context(trainer)->model->device, &route, err))
        return false;
    if (route.why_not_nccl.status)
        bz_report_aside(report, BRAZE_NOTE, "gradients go through host memory: %s", route.why_not_nccl.message);
    return true;
}

static bool profile_step(braze_trainer *trainer, braze_value *labels, bz_report *report, bz_error *err) {
    bz_report_format format;
    braze_context *context = bz_trainer_context(trainer);
    const bz_plan *plan =
        bz_report_format_of(report, BZ_AS_JSON, &format, err) ? bz_trainer_profile(trainer, labels, err) : NULL;
    if (plan)
        context->standing = BZ_WEIGHTS_LOST; /* its updates were repeated */
    return plan && bz_report_profile_of(context->model, plan, report, err);
}

/* A row has the function for one kind of subject. */
static const struct row {
    const char *name, *settings[3];
    bool (*of_options)(const braze_options *options, bz_report *report, bz_error *err);
    bool (*of_context)(braze_context *context, bz_report *report, bz_error *err);
    bool (*of_trainer)(braze_trainer *trainer, braze_value *labels, bz_report *report, bz_error *err);
} rows[] = {
    {"info", {"model", "format"}, .of_options = bz_report_info},
    {"doctor", .of_options = bz_report_machine},
    {"self-test", .of_options = bz_self_test},
    {"plan", {"format"}, .of_context = bz_report_plan},
    {"profile", {"format", "trace"}, .of_context = bz_report_profile, .of_trainer = profile_step},
    {"tune", {"format", "budget"}, .of_context = bz_report_tuning},
    {"verify", {"tolerance"}, .of_context = bz_verify},
    {"kernels", .of_context = bz_report_kernels},
    {"notes", .of_context = bz_report_notes, .of_trainer = report_route},
};

/* One of the first three is set. */
typedef struct subject {
    const braze_options *options;
    braze_context *context;
    braze_trainer *trainer;
    braze_value *labels;
} subject;

static const struct row *find_row(const subject *s, const char *name, bz_error *err) {
    bz_text known = {0};
    const struct row *found = NULL;
    for (const struct row *row = rows; row < rows + BZ_COUNT(rows); row++) {
        if (!((s->options && row->of_options) || (s->context && row->of_context) || (s->trainer && row->of_trainer)))
            continue;
        found = strcmp(row->name, name) == 0 ? row : found;
        bz_print(&known, "%s%s", known.size ? ", " : "", row->name);
    }
    if (!found && bz_text_get(&known, err))
        bz_error_set(err, BRAZE_BAD_ARGUMENT, "unknown report \"%s\": the reports are %s", name, known.bytes);
    bz_text_free(&known);
    return found;
}

static bool read_setting(const struct row *row, const char *const *pair, bz_report_settings *to, bz_error *err) {
    const struct {
        const char *name, **value;
    } fields[] = {{"format", &to->format},
                  {"trace", &to->trace},
                  {"tolerance", &to->tolerance},
                  {"budget", &to->budget},
                  {"model", &to->model}};
    if (!pair[1])
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "setting \"%s\" has no value", pair[0]);
    for (const char *const *taken = row->settings; *taken; taken++)
        for (size_t i = 0; strcmp(*taken, pair[0]) == 0 && i < BZ_COUNT(fields); i++)
            if (strcmp(fields[i].name, pair[0]) == 0)
                return (*fields[i].value = pair[1]) != NULL;
    return bz_fail(err, BRAZE_BAD_ARGUMENT, "the report \"%s\" has no setting \"%s\"", row->name, pair[0]);
}

static braze_status finish(bool done, bz_report *report, bz_error *err) {
    done = done && bz_report_flush(report, err);
    bz_text_free(&report->text);
    return bz_status_of(done, err);
}

static braze_status report_on(subject s, const char *name, const char *const *settings, bz_report report) {
    bz_error err;
    const struct row *row = find_row(&s, name, &err);
    bool done = row != NULL;
    for (; done && settings && *settings; settings += 2)
        done = read_setting(row, settings, &report.settings, &err);
    done = done && (s.options   ? row->of_options(s.options, &report, &err)
                    : s.context ? row->of_context(s.context, &report, &err)
                                : row->of_trainer(s.trainer, s.labels, &report, &err));
    return finish(done, &report, &err);
}

static const braze_options defaults;

braze_status braze_report(const braze_options *options, const char *name, const char *const *settings,
                          braze_printer *print, void *state) {
    bz_error err;
    bz_budget *budget;
    if (!name)
        return bz_status_of_null(__func__);
    if (!bz_options_open_budget(options, &budget, &err))
        return bz_status_of(false, &err);
    braze_status status =
        report_on((subject){options ? options : &defaults}, name, settings, (bz_report){.print = print, state});
    bz_budget_release(budget);
    return status;
}

braze_status braze_context_report(braze_context *context, const char *name, const char *const *settings,
                                  braze_printer *print, void *state) {
    if (!context || !name)
        return bz_status_of_null(__func__);
    bz_begin(context->model);
    atomic_store(&bz_context_watch(context)->is_cancelled, false);
    return report_on((subject){.context = context}, name, settings, (bz_report){.print = print, state});
}

braze_status braze_trainer_report(braze_trainer *trainer, braze_value *labels, const char *name,
                                  const char *const *settings, braze_printer *print, void *state) {
    if (!trainer || !name)
        return bz_status_of_null(__func__);
    bz_begin(bz_trainer_context(trainer)->model);
    return report_on((subject){.trainer = trainer, labels}, name, settings, (bz_report){.print = print, state});
}

braze_status braze_cache_manage(const braze_options *options, const char *action, const char *file,
                                braze_printer *print, void *state) {
    bz_error err;
    bz_report report = {.print = print, state};
    return action ? finish(bz_manage_cache(options ? options : &defaults, action, file, &report, &err), &report, &err)
                  : bz_status_of_null(__func__);
}
