#include "cli/session.h"

#include "os/path.h"

static cli_port port_of(const char *name, const braze_type *type) {
    const braze_type *held = type, *tensor = type;
    while (braze_type_kind(held) == BRAZE_NONE && braze_type_item(held))
        held = braze_type_item(held);
    while (braze_type_item(tensor))
        tensor = braze_type_item(tensor);
    return (cli_port){name, type, tensor, braze_type_kind(held)};
}

static bool list_ports(cli_session *s, bz_error *err) {
    size_t inputs = 0, outputs = 0;
    while (braze_model_input_name(s->model, inputs))
        inputs++;
    while (braze_model_output_name(s->model, outputs))
        outputs++;
    if (!(s->ports = bz_allocate(inputs + outputs, sizeof *s->ports, err)))
        return false;
    for (size_t i = 0; i < inputs; i++) {
        cli_port *port = &s->ports[s->input_count++];
        *port = port_of(braze_model_input_name(s->model, i), braze_model_input_type(s->model, i));
        const char *source = braze_model_state_source(s->model, port->name);
        port->has_default = braze_model_input_has_default(s->model, i);
        port->is_state = source && *source;
    }
    for (size_t i = 0; i < outputs; i++)
        s->ports[inputs + i] = port_of(braze_model_output_name(s->model, i), braze_model_output_type(s->model, i));
    s->output_count = (int)outputs;
    return true;
}

bool cli_session_open(cli_session *s, const char *path, const braze_options *options, bz_error *err) {
    *s = (cli_session){path};
    return cli_check(braze_model_load(path, options, &s->model), err) && list_ports(s, err) &&
           cli_check(braze_context_create(s->model, &s->context), err);
}

void cli_session_close(cli_session *s) {
    braze_context_free(s->context);
    braze_model_free(s->model);
    bz_free(s->ports);
    bz_bundle_free(&s->inputs);
    bz_text_free(&s->notices);
}

void cli_conversion_notice(const cli_session *s) {
    for (size_t at = 0; at < s->notices.size; at += strlen(s->notices.bytes + at) + 1)
        cli_notice("%s", s->notices.bytes + at);
}

void cli_session_notice(const cli_session *s) {
    bz_error ignored;
    cli_report(s, "notes", (const char *[4]){0}, &ignored);
    cli_conversion_notice(s);
}

bool cli_report(const cli_session *s, const char *name, const char *const settings[4], bz_error *err) {
    const char *given[5] = {0};
    for (size_t i = 0, count = 0; i < 4; i += 2)
        if (settings[i + 1]) {
            given[count++] = settings[i];
            given[count++] = settings[i + 1];
        }
    if (cli_check(braze_context_report(s->context, name, given, cli_printer, NULL), err))
        return true;
    for (const char **setting = given; *setting && err->status == BRAZE_BAD_ARGUMENT; setting += 2)
        if (bz_span_starts(bz_span_of(err->message), *setting) && err->message[strlen(*setting)] == ':')
            return bz_fail(err, err->status, "--%s", err->message); /* a setting is named as its flag */
    return false;
}

bool cli_read_values(const char *path, const braze_type *expected, bz_bundle *bundle, bz_error *err) {
    braze_value *names, *values, *value;
    bool ok = cli_check(braze_values_load(path, expected, &names, &values), err);
    for (size_t i = 0; ok && (value = braze_value_item(values, i)); i++)
        ok = bz_bundle_add(bundle, ((const braze_string *)braze_value_data(names))[i], bz_value_retain(value), err);
    braze_value_free(names);
    braze_value_free(values);
    return ok;
}

const cli_port *cli_find_input(const cli_session *s, bz_span name) {
    for (int i = 0; i < s->input_count; i++)
        if (bz_span_is(name, cli_input(s, i)->name))
            return cli_input(s, i);
    return NULL;
}

static bool is_needed(const cli_port *input) {
    return !input->has_default && !input->is_state && braze_type_kind(input->type) != BRAZE_NONE;
}

/* The inputs that must be given, or else all. */
static bz_printable list_inputs(const cli_session *s) {
    bz_printable list = {"none"};
    size_t used = 0;
    for (int all = 0; all < 2 && used == 0; all++)
        for (int i = 0; i < s->input_count && used < sizeof list.text; i++)
            if (all || is_needed(cli_input(s, i)))
                used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s\"%s\"", used ? ", " : "",
                                         cli_input(s, i)->name);
    return list;
}

bool cli_no_such_input(const cli_session *s, bz_span name, bz_error *err) {
    return bz_fail(err, BRAZE_BAD_INPUT, "%s: there is no input \"%.*s\"; the model takes %s", s->path, BZ_SHOW(name),
                   list_inputs(s).text);
}

/* The model's only input, or the only one that must be given; else NULL. */
static const cli_port *sole_input(const cli_session *s) {
    const cli_port *sole = NULL;
    for (int i = 0; i < s->input_count; i++)
        if (s->input_count == 1 || is_needed(cli_input(s, i))) {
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

braze_value *cli_convert(const cli_port *input, braze_value *value, bz_error *err) {
    braze_dtype from = value->tensor.type, to = braze_type_dtype(input->tensor);
    bool alike =
        (bz_is_float(from) && bz_is_float(to)) || (bz_dtype_in(from, BZ_INTEGERS) && bz_dtype_in(to, BZ_INTEGERS));
    return value->kind != BRAZE_TENSOR || from == to || !alike ? bz_value_retain(value)
                                                               : convert(&value->tensor, to, err);
}

static bool gather(cli_session *s, const cli_port *input, braze_value *value, const char *path, bz_error *err) {
    if (bz_bundle_find(&s->inputs, input->name))
        return bz_fail(err, BRAZE_BAD_ARGUMENT, "input \"%s\" is given twice", input->name);
    braze_dtype from = value->tensor.type, to = braze_type_dtype(input->tensor);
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
static bool gather_one(cli_session *s, const cli_port *input, const bz_bundle *file, const char *path, bz_error *err) {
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
    for (int i = 0; i < s->input_count; i++) {
        braze_value *value = bz_bundle_find(file, cli_input(s, i)->name);
        if (value && !gather(s, cli_input(s, i), value, path, err))
            return false;
    }
    return s->inputs.entries.count > before || gather_one(s, sole_input(s), file, path, err);
}

/* Both names and paths may hold an equals sign. */
static bool read_input(cli_session *s, const char *argument, bz_error *err) {
    const cli_port *input = NULL;
    const char *path = argument, *first = strchr(argument, '=');
    for (const char *equals = first; equals && !input; equals = strchr(equals + 1, '=')) {
        input = cli_find_input(s, (bz_span){argument, (size_t)(equals - argument)});
        path = input ? equals + 1 : argument;
    }
    if (first && !input && bz_path_examine(argument).kind == BZ_NO_FILE)
        return cli_no_such_input(s, (bz_span){argument, (size_t)(first - argument)}, err);
    const cli_port *likely = input ? input : sole_input(s);
    bz_bundle file = {0};
    bool ok = cli_read_values(path, likely ? likely->type : NULL, &file, err) &&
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

/* A new reference. */
static braze_value *placed(const cli_session *s, braze_value *value, braze_place place, bz_error *err) {
    const char *device = braze_model_device(s->model);
    const bz_tensor *t = &value->tensor;
    braze_value *copy = NULL;
    if (place == BRAZE_ON_HOST || !bz_value_is_numeric(value) || !cli_is_on_gpu(s))
        return bz_value_retain(value);
    if (cli_check(braze_value_create(device, t->type, (size_t)t->rank, t->dims, &copy), err) &&
        cli_check(braze_value_assign(copy, value, NULL), err))
        return copy;
    braze_value_free(copy);
    return NULL;
}

bool cli_feed(cli_session *s, braze_trainer *trainer, braze_place place, bz_error *err) {
    for (int i = 0; i < s->input_count; i++)
        if (is_needed(cli_input(s, i)) && !bz_bundle_find(&s->inputs, cli_input(s, i)->name))
            return bz_fail(err, BRAZE_BAD_INPUT,
                           "%s: input \"%s\" is missing; the model takes %s, each as -i NAME=FILE", s->path,
                           cli_input(s, i)->name, list_inputs(s).text);
    for (size_t i = 0; i < s->inputs.entries.count; i++) {
        const bz_named_value *input = &s->inputs.entries.items[i];
        braze_value *value = placed(s, input->value, place, err);
        bool ok = value && cli_check(trainer ? braze_trainer_set_input(trainer, input->name, value)
                                             : braze_context_set_input(s->context, input->name, value),
                                     err);
        braze_value_free(value);
        if (!ok)
            return false;
    }
    return true;
}

bool cli_session_prepare(cli_session *s, const cli_request *request, bz_error *err) {
    return cli_session_open(s, request->operands.items[0], request->options, err) &&
           cli_read_inputs(s, &request->flags[CLI_INPUT], err) &&
           cli_invent_inputs(s, &request->flags[CLI_SHAPE], err) && cli_feed(s, NULL, BRAZE_ON_HOST, err);
}
