/* A Caffe2 case folder: nets that run in turn over blobs that last, with .npy files of inputs and expected blobs. */
#include "cli/cases.h"
#include "cli/session.h"
#include "cli/values.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct workspace {
    const char *folder;
    braze_options options;
    bz_bundle blobs;
    bz_text facts; /* case.txt, with each line terminated */
    long run;
} workspace;

static bool store(workspace *w, const char *name, braze_value *value, bz_error *err) {
    for (size_t i = 0; value && i < w->blobs.entries.count; i++)
        if (strcmp(w->blobs.entries.items[i].name, name) == 0) {
            bz_value_release(w->blobs.entries.items[i].value);
            w->blobs.entries.items[i].value = value;
            return true;
        }
    return bz_bundle_add(&w->blobs, bz_span_of(name), value, err);
}

static const bz_tensor *fetch(const workspace *w, const char *name, bz_error *err) {
    const braze_value *value = bz_bundle_find(&w->blobs, name);
    if (!value)
        bz_error_set(err, BRAZE_BAD_INPUT, "no net wrote it");
    return value ? &value->tensor : NULL;
}

/* Undoes the %XX in a name. */
static cli_path decoded(const char *name, size_t size) {
    cli_path blob = {{0}};
    for (size_t i = 0, used = 0; i < size && used + 1 < sizeof blob.text; i++) {
        bool is_escape = name[i] == '%' && i + 2 < size && isxdigit((unsigned char)name[i + 1]) &&
                         isxdigit((unsigned char)name[i + 2]);
        blob.text[used++] = is_escape ? (char)strtol((char[]){name[i + 1], name[i + 2], 0}, NULL, 16) : name[i];
        i += is_escape ? 2 : 0;
    }
    return blob;
}

/* What follows `word` on the next line of case.txt that starts with it. `after` is NULL or an earlier result. */
static const char *next_fact(const workspace *w, const char *word, const char *after) {
    for (size_t at = after ? (size_t)(after - w->facts.bytes) + strlen(after) + 1 : 0; at < w->facts.size;
         at += strlen(w->facts.bytes + at) + 1)
        if (bz_span_starts(bz_span_of(w->facts.bytes + at), word))
            return w->facts.bytes + at + strlen(word);
    return NULL;
}

static bool read_facts(workspace *w, bz_error *err) {
    cli_path name = cli_path_of("%s/case.txt", w->folder);
    bz_span text = {0};
    if (cli_exists(name.text, S_IFREG) && !bz_file_map(name.text, &text, err))
        return bz_fail_in(err, "%s", name.text);
    for (size_t i = 0; i < text.size; i++)
        bz_text_append(&w->facts, text.bytes[i] == '\n' ? "" : text.bytes + i, 1);
    bz_file_unmap(text);
    return bz_text_get(&w->facts, err) != NULL;
}

typedef bool array_user(workspace *w, const char *blob, braze_value *value, bz_error *err);

static bool for_each_array(workspace *w, const char *subfolder, array_user *use, bz_error *err) {
    cli_path folder = cli_path_of("%s/%s", w->folder, subfolder);
    cli_listing list = {0};
    bool ok = !cli_exists(folder.text, S_IFDIR) || cli_list_folder(folder.text, &list, err);
    for (int i = 0; ok && i < list.count; i++) {
        const char *name = list.entries[i]->d_name;
        size_t size = strlen(name);
        if (size < strlen(".npy") || strcmp(name + size - strlen(".npy"), ".npy") != 0)
            continue;
        cli_path blob = decoded(name, size - strlen(".npy"));
        bz_bundle file = {0};
        ok = bz_tensor_file_read(cli_path_of("%s/%s", folder.text, name).text, NULL, &file, err) &&
             (file.entries.count == 1 || bz_fail(err, BRAZE_BAD_FILE, "%s: expected one array", name)) &&
             (use(w, blob.text, file.entries.items[0].value, err) ||
              bz_fail_in(err, "%s: blob \"%s\"", subfolder, blob.text));
        bz_bundle_free(&file);
    }
    cli_listing_free(&list);
    return ok;
}

static bool feed(workspace *w, const char *blob, braze_value *value, bz_error *err) {
    return store(w, blob, bz_value_retain(value), err);
}

static bool compare(const workspace *w, const char *blob, const bz_tensor *expected, bz_error *err) {
    const bz_tensor *found = fetch(w, blob, err);
    return found && cli_compare(&(braze_value){.tensor = *found}, &(braze_value){.tensor = *expected}, err);
}

static bool check_blob(workspace *w, const char *blob, braze_value *expected, bz_error *err) {
    return compare(w, blob, &expected->tensor, err);
}

static bool check_step(workspace *w, const char *blob, braze_value *steps, bz_error *err) {
    const bz_tensor *all = &steps->tensor;
    if (all->rank < 1 || all->dims[0] <= w->run)
        return bz_fail(err, BRAZE_BAD_FILE, "it has no row for run %ld", w->run);
    bz_tensor row = bz_tensor_dense(all->type, all->rank - 1, all->dims + 1, NULL);
    row.data = (char *)all->data + (size_t)w->run * bz_tensor_bytes(&row);
    return compare(w, blob, &row, err) || bz_fail_in(err, "run %ld", w->run);
}

/* The lines "stat KEY COUNT" and "quant BLOB SCALE ZERO". */
static bool check_facts(const workspace *w, bz_error *err) {
    for (const char *line = NULL; (line = next_fact(w, "stat ", line));) {
        size_t size = strcspn(line, " ");
        int64_t count = strtoll(line + size, NULL, 10);
        if (!compare(w, decoded(line, size).text, &(bz_tensor){BRAZE_INT64, .data = &count}, err))
            return bz_fail_in(err, "counter \"%.*s\"", (int)size, line);
    }
    for (const char *line = NULL; (line = next_fact(w, "quant ", line));) {
        size_t size = strcspn(line, " ");
        char *rest;
        float pair[2] = {strtof(line + size, &rest)};
        pair[1] = strtof(rest, NULL);
        bz_tensor expected = bz_tensor_dense(BRAZE_FLOAT32, 1, (int64_t[]){2}, pair);
        if (!compare(w, cli_path_of("%s#quantisation", decoded(line, size).text).text, &expected, err))
            return bz_fail_in(err, "the scale and zero point of \"%.*s\"", (int)size, line);
    }
    return true;
}

static bool run_once(workspace *w, const cli_session *s, bz_error *err) {
    bool ok = true;
    for (int i = 0; ok && i < cli_inputs(s).count; i++)
        ok = bz_context_set_input(s->context, cli_input(s, i)->name, bz_bundle_find(&w->blobs, cli_input(s, i)->name),
                                  err);
    ok = ok && bz_context_run(s->context, err);
    for (int i = 0; ok && i < cli_outputs(s).count; i++)
        ok = store(w, cli_output(s, i)->name, bz_context_output(s->context, cli_output(s, i)->name, BRAZE_ON_HOST, err),
                   err);
    return ok;
}

/* The binary form, or else the text; "" if there is neither. */
static cli_path net_file(const char *folder, const char *net) {
    cli_path binary = cli_path_of("%s/%s.pb", folder, net), text = cli_path_of("%s/%s.pbtxt", folder, net);
    return cli_exists(binary.text, S_IFREG) ? binary : cli_exists(text.text, S_IFREG) ? text : (cli_path){{0}};
}

static bool run_net(workspace *w, const char *net, bz_error *err) {
    cli_path file = net_file(w->folder, net);
    if (!*file.text)
        return true;
    bool is_main = strcmp(net, "net") == 0;
    const char *runs = is_main ? next_fact(w, "runs ", NULL) : NULL;
    cli_session s;
    bool ok = cli_session_open(&s, file.text, &w->options, err);
    for (w->run = 0; ok && w->run < (runs ? strtol(runs, NULL, 10) : 1); w->run++)
        ok = run_once(w, &s, err) && (!is_main || for_each_array(w, "steps", check_step, err));
    cli_session_close(&s);
    return ok;
}

static bool check(workspace *w, bz_error *err) {
    if (!read_facts(w, err) || !run_net(w, "init_net", err) || !for_each_array(w, "inputs", feed, err))
        return false;
    bool ran = run_net(w, "net", err) && run_net(w, "grad_net", err);
    const char *failure = next_fact(w, "error ", NULL);
    if (failure && ran)
        return bz_fail(err, BRAZE_BAD_INPUT, "the net ran, but should fail (\"%s\")", failure);
    if (failure)
        return err->status != BRAZE_NO_DEVICE && err->status != BRAZE_BAD_ARGUMENT && err->status != BRAZE_NO_MEMORY;
    bool expects = cli_exists(cli_path_of("%s/expected", w->folder).text, S_IFDIR) || next_fact(w, "stat ", NULL);
    return ran && (expects || bz_fail(err, BRAZE_BAD_FILE, "it has no folder \"expected\"")) &&
           for_each_array(w, "expected", check_blob, err) && check_facts(w, err);
}

bool cli_is_caffe2_case(const char *folder) { return *net_file(folder, "net").text != 0; }

bool cli_check_caffe2_case(const char *folder, const braze_options *options, bz_error *err) {
    workspace w = {folder, *options};
    w.options.keep_blobs = true;
    bool ok = check(&w, err);
    bz_bundle_free(&w.blobs);
    bz_text_free(&w.facts);
    return ok;
}
