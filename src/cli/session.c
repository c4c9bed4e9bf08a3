#include "cli/session.h"

#include "formats/model_file.h"
#include "os/path.h"

bool cli_session_open(cli_session *s, const char *path, const braze_options *options, bz_error *err) {
    *s = (cli_session){0};
    bz_model *source = bz_model_open_with(path, options->init, err);
    s->model = source ? bz_runtime_load(source, options, err) : NULL;
    if (!s->model)
        return false;
    s->source = bz_runtime_source(s->model);
    s->context = bz_context_create(s->model, err);
    return s->context != NULL;
}

void cli_session_close(cli_session *s) {
    if (s->context)
        bz_context_destroy(s->context);
    if (s->model)
        bz_runtime_release(s->model);
    bz_bundle_free(&s->inputs);
    bz_text_free(&s->notices);
}

void cli_session_notice(const cli_session *s) {
    if (*bz_runtime_notice(s->model))
        cli_notice("running on the CPU: %s", bz_runtime_notice(s->model));
    bz_error trouble;
    if (!bz_cache_is_sound(bz_runtime_cache(s->model), &trouble))
        cli_notice("%s", trouble.message);
    for (size_t at = 0; at < s->notices.size; at += strlen(s->notices.bytes + at) + 1)
        cli_notice("%s", s->notices.bytes + at);
}

bz_printable cli_session_device(const cli_session *s) {
    const bz_device *device = bz_runtime_device(s->model);
    bz_printable label;
    snprintf(label.text, sizeof label.text, "%s (%s)", device->name, device->description);
    return label;
}

const bz_source_value *cli_find_input(const cli_session *s, bz_span name) {
    for (int i = 0; i < cli_inputs(s).count; i++)
        if (bz_span_is(name, cli_input(s, i)->name))
            return cli_input(s, i);
    return NULL;
}

static bool is_needed(const bz_source_value *input) { return !input->initializer && !input->declared.optional; }

/* The inputs that must be given, or else all. */
static bz_printable list_inputs(const cli_session *s) {
    bz_printable list = {"none"};
    size_t used = 0;
    for (int all = 0; all < 2 && used == 0; all++)
        for (int i = 0; i < cli_inputs(s).count && used < sizeof list.text; i++)
            if (all || is_needed(cli_input(s, i)))
                used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s\"%s\"", used ? ", " : "",
                                         cli_input(s, i)->name);
    return list;
}

bool cli_no_such_input(const cli_session *s, bz_span name, bz_error *err) {
    return bz_fail(err, BRAZE_BAD_INPUT, "%s: there is no input \"%.*s\"; the model takes %s", s->source->path,
                   BZ_SHOW(name), list_inputs(s).text);
}

/* The model's only input, or the only one that must be given; else NULL. */
static const bz_source_value *sole_input(const cli_session *s) {
    const bz_source_value *sole = NULL;
    for (int i = 0; i < cli_inputs(s).count; i++)
        if (cli_inputs(s).count == 1 || is_needed(cli_input(s, i))) {
            if (sole)
                return NULL;
            sole = cli_input(s, i);
        }
    return sole;
}

/* NumPy's defaults are often not the model's types. Floats are rounded; integers must keep their values. */
static braze_value *convert(const bz_tensor *from, braze_dtype type, bz_error *err) {
    braze_value *value = bz_value_create(type, from->rank, from->dims, err);
    for (int64_t i = 0, count = bz_tensor_count(from); value && i < count; i++) {
        if (bz_is_float(type)) {
            bz_tensor_set_real(&value->tensor, i, bz_tensor_real(from, i));
            continue;
        }
        bz_tensor_set_integer(&value->tensor, i, bz_tensor_integer(from, i));
        if (bz_tensor_real(&value->tensor, i) != bz_tensor_real(from, i)) {
            bz_error_set(err, BRAZE_BAD_INPUT, "found the %s value %.0f, which does not fit the input's %s",
                         bz_dtype(from->type)->name, bz_tensor_real(from, i), bz_dtype(type)->name);
            bz_value_release(value);
            return NULL;
        }
    }
    return value;
}

braze_value *cli_convert(const bz_source_value *input, braze_value *value, bz_error *err) {
    braze_dtype from = value->tensor.type, to = input->declared.type;
    bool alike =
        (bz_is_float(from) && bz_is_float(to)) || (bz_dtype_in(from, BZ_INTEGERS) && bz_dtype_in(to, BZ_INTEGERS));
    return value->kind != BRAZE_TENSOR || from == to || !alike ? bz_value_retain(value)
                                                               : convert(&value->tensor, to, err);
}

static bool gather(cli_session *s, const bz_source_value *input, braze_value *value, const char *path, bz_error *err) {
    if (bz_bundle_find(&s->inputs, input->name))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "input \"%s\" is given twice", input->name);
    braze_dtype from = value->tensor.type, to = input->declared.type;
    braze_value *converted = cli_convert(input, value, err);
    if (!bz_bundle_add(&s->inputs, bz_span_of(input->name), converted, err))
        return bz_fail_in(err, "%s: input \"%s\"", path, input->name);
    if (converted == value)
        return true;
    bz_print(&s->notices, "%s holds %s, which was converted to %s for input \"%s\"%c", path, bz_dtype(from)->name,
             bz_dtype(to)->name, input->name, 0);
    return true;
}

/* A file that was given for one input, or that has a single value of no use by its own name. */
static bool gather_one(cli_session *s, const bz_source_value *input, const bz_bundle *file, const char *path,
                       bz_error *err) {
    if (!input)
        return bz_fail(err, BRAZE_BAD_INPUT, "%s: name its input, as in -i NAME=FILE; the model takes %s", path,
                       list_inputs(s).text);
    braze_value *value = file->entries.count == 1 ? file->entries.items[0].value : bz_bundle_find(file, input->name);
    if (!value)
        return bz_fail(err, BRAZE_BAD_INPUT, "%s: found %zu tensors, but none is named \"%s\"", path,
                       file->entries.count, input->name);
    return gather(s, input, value, path, err);
}

/* Values that are not for an input are left alone, since a file of samples may hold outputs and labels too. */
static bool gather_by_name(cli_session *s, const bz_bundle *file, const char *path, bz_error *err) {
    size_t before = s->inputs.entries.count;
    for (int i = 0; i < cli_inputs(s).count; i++) {
        braze_value *value = bz_bundle_find(file, cli_input(s, i)->name);
        if (value && !gather(s, cli_input(s, i), value, path, err))
            return false;
    }
    return s->inputs.entries.count > before || gather_one(s, sole_input(s), file, path, err);
}

/* Both names and paths may hold an equals sign. */
static bool read_input(cli_session *s, const char *argument, bz_error *err) {
    const bz_source_value *input = NULL;
    const char *path = argument, *first = strchr(argument, '=');
    for (const char *equals = first; equals && !input; equals = strchr(equals + 1, '=')) {
        input = cli_find_input(s, (bz_span){argument, (size_t)(equals - argument)});
        path = input ? equals + 1 : argument;
    }
    if (first && !input && bz_path_examine(argument).kind == BZ_NO_FILE)
        return cli_no_such_input(s, (bz_span){argument, (size_t)(first - argument)}, err);
    const bz_source_value *likely = input ? input : sole_input(s);
    bz_bundle file = {0};
    bool ok = bz_tensor_file_read(path, likely ? &likely->declared : NULL, &file, err) &&
              (input ? gather_one(s, input, &file, path, err) : gather_by_name(s, &file, path, err));
    bz_bundle_free(&file);
    return ok;
}

bool cli_read_inputs(cli_session *s, const cli_words *files, bz_error *err) {
    for (size_t i = 0; i < files->count; i++)
        if (!read_input(s, files->items[i], err))
            return false;
    return true;
}

bool cli_feed(cli_session *s, braze_place place, bz_error *err) {
    for (int i = 0; i < cli_inputs(s).count; i++)
        if (is_needed(cli_input(s, i)) && !bz_bundle_find(&s->inputs, cli_input(s, i)->name))
            return bz_fail(err, BRAZE_BAD_INPUT,
                           "%s: input \"%s\" is missing; the model takes %s, each as -i NAME=FILE", s->source->path,
                           cli_input(s, i)->name, list_inputs(s).text);
    for (size_t i = 0; i < s->inputs.entries.count; i++) {
        const bz_named_value *input = &s->inputs.entries.items[i];
        braze_value *value = bz_value_is_numeric(input->value) ? bz_context_move(s->context, input->value, place, err)
                                                               : bz_value_retain(input->value);
        bool ok = value && bz_context_set_input(s->context, input->name, value, err);
        bz_value_release(value);
        if (!ok)
            return false;
    }
    return true;
}
