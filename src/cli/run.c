/* braze run: results as files, or summarised on the screen. */
#include "cli/session.h"
#include "cli/values.h"

/* With every slash escaped and a suffix added, no name leads out of the folder. */
static void append_file_name(bz_text *path, const char *name) {
    static const char plain[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";
    for (; *name; name++)
        bz_print(path, strchr(plain, *name) ? "%c" : "%%%02X", (unsigned char)*name);
}

static bool save(const char *folder, const bz_named_value *result, bz_error *err) {
    const bz_tensor *t = &result->value->tensor;
    bool is_tensor = result->value->kind == BRAZE_TENSOR;
    bz_text text = {0};
    bz_print(&text, "%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/");
    append_file_name(&text, result->name);
    bz_print(&text, is_tensor ? ".npy" : ".pb");
    const char *path = bz_text_get(&text, err);
    bool ok = path && cli_check(braze_values_save(path, 1, &result->name, &result->value), err);
    if (ok && is_tensor && bz_npy_type(t->type) != t->type)
        cli_notice("NumPy has no %s, so %s holds %s", bz_dtype(t->type)->name, path,
                   bz_dtype(bz_npy_type(t->type))->name);
    if (ok)
        puts(bz_printable_of(path).text);
    bz_text_free(&text);
    return ok;
}

static bool collect(const cli_session *s, const char *name, bz_bundle *results, bz_error *err) {
    braze_value *value;
    return bz_bundle_find(results, name) ||
           (cli_check(braze_context_get_output(s->context, name, BRAZE_ON_HOST, &value), err) &&
            bz_bundle_add(results, bz_span_of(name), value, err));
}

static bool compute(cli_session *s, const cli_request *request, bz_bundle *results, bz_error *err) {
    const cli_words *fetched = &request->flags[CLI_FETCH];
    for (size_t i = 0; i < fetched->count; i++)
        if (!cli_check(braze_context_add_output(s->context, fetched->items[i]), err))
            return false;
    bool ok = cli_read_inputs(s, &request->flags[CLI_INPUT], err) && cli_feed(s, NULL, BRAZE_ON_HOST, err) &&
              cli_check(braze_context_run(s->context), err);
    for (int i = 0; ok && i < s->output_count; i++)
        ok = collect(s, cli_output(s, i)->name, results, err);
    for (size_t i = 0; ok && i < fetched->count; i++)
        ok = collect(s, fetched->items[i], results, err);
    return ok;
}

static bool deliver(const bz_bundle *results, const char *folder, bz_error *err) {
    if (folder && !bz_folder_create(folder, err))
        return bz_fail_in(err, "%s", folder);
    for (size_t i = 0; i < results->entries.count; i++) {
        const bz_named_value *result = &results->entries.items[i];
        if (!folder)
            cli_summarise(result->name, result->value);
        else if (!save(folder, result, err))
            return false;
    }
    return true;
}

static bool run(const cli_request *request, bz_error *err) {
    cli_session s;
    bz_bundle results = {0};
    bool ok = cli_session_open(&s, request->operands.items[0], request->options, err) &&
              compute(&s, request, &results, err) && deliver(&results, cli_value(request, CLI_OUTPUT), err);
    if (ok)
        cli_session_notice(&s);
    bz_bundle_free(&results);
    cli_session_close(&s);
    return ok;
}

const cli_command cli_run = {
    .name = "run",
    .operand = "MODEL",
    .summary = "run a model on inputs from files",
    .details = "Runs a model once, and summarises its outputs or writes them to files. NAME= may be left out when the\n"
               "model has one input, or when the file names its tensors.",
    .example = "braze run model.onnx -i input=image.npy -o results",
    .flags = CLI_BIT(CLI_INPUT) | CLI_BIT(CLI_FETCH) | CLI_BIT(CLI_OUTPUT),
    .run = run,
};
