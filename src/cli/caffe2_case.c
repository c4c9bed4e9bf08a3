/* A Caffe2 case folder: nets that run in turn over blobs that last, with .npy files of inputs and expected blobs. */
#include "cli/cases.h"
#include "cli/session.h"
#include "cli/values.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct test_case {
    const char *folder;
    braze_workspace *workspace;
    bz_text facts; /* case.txt, with each line terminated */
    long run;
} test_case;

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
static const char *next_fact(const test_case *c, const char *word, const char *after) {
    for (size_t at = after ? (size_t)(after - c->facts.bytes) + strlen(after) + 1 : 0; at < c->facts.size;
         at += strlen(c->facts.bytes + at) + 1)
        if (bz_span_starts(bz_span_of(c->facts.bytes + at), word))
            return c->facts.bytes + at + strlen(word);
    return NULL;
}

static bool read_facts(test_case *c, bz_error *err) {
    cli_path name = cli_path_of("%s/case.txt", c->folder);
    bz_span text = {0};
    if (cli_exists(name.text, BZ_REGULAR_FILE) && !bz_file_map(name.text, &text, err))
        return bz_fail_in(err, "%s", name.text);
    for (size_t i = 0; i < text.size; i++)
        bz_text_append(&c->facts, text.bytes[i] == '\n' ? "" : text.bytes + i, 1);
    bz_file_unmap(text);
    return bz_text_get(&c->facts, err) != NULL;
}

typedef bool array_user(test_case *c, const char *blob, braze_value *value, bz_error *err);

static bool for_each_array(test_case *c, const char *subfolder, array_user *use, bz_error *err) {
    cli_path folder = cli_path_of("%s/%s", c->folder, subfolder);
    bz_listing list = {0};
    bool ok = !cli_exists(folder.text, BZ_FOLDER) || cli_list_folder(folder.text, &list, err);
    for (int i = 0; ok && i < list.count; i++) {
        const char *name = list.names[i];
        size_t size = strlen(name);
        if (size < strlen(".npy") || strcmp(name + size - strlen(".npy"), ".npy") != 0)
            continue;
        cli_path blob = decoded(name, size - strlen(".npy"));
        bz_bundle file = {0};
        ok = cli_read_values(cli_path_of("%s/%s", folder.text, name).text, NULL, &file, err) &&
             (file.entries.count == 1 || bz_fail(err, BRAZE_BAD_FILE, "%s: expected one array", name)) &&
             (use(c, blob.text, file.entries.items[0].value, err) ||
              bz_fail_in(err, "%s: blob \"%s\"", subfolder, blob.text));
        bz_bundle_free(&file);
    }
    bz_listing_free(&list);
    return ok;
}

static bool feed(test_case *c, const char *blob, braze_value *value, bz_error *err) {
    return cli_check(braze_workspace_feed(c->workspace, blob, value), err);
}

static bool compare(const test_case *c, const char *blob, const bz_tensor *expected, bz_error *err) {
    braze_value *found;
    bool ok = cli_check(braze_workspace_fetch(c->workspace, blob, false, BRAZE_ON_HOST, &found), err) &&
              bz_compare_values(found, &(braze_value){.tensor = *expected}, err);
    braze_value_free(found);
    return ok;
}

static bool check_blob(test_case *c, const char *blob, braze_value *expected, bz_error *err) {
    return compare(c, blob, &expected->tensor, err);
}

static bool check_step(test_case *c, const char *blob, braze_value *steps, bz_error *err) {
    const bz_tensor *all = &steps->tensor;
    if (all->rank < 1 || all->dims[0] <= c->run)
        return bz_fail(err, BRAZE_BAD_FILE, "it has no row for run %ld", c->run);
    bz_tensor row = bz_tensor_dense(all->type, all->rank - 1, all->dims + 1, NULL);
    row.data = (char *)all->data + (size_t)c->run * bz_tensor_bytes(&row);
    return compare(c, blob, &row, err) || bz_fail_in(err, "run %ld", c->run);
}

/* The lines "stat KEY COUNT" and "quant BLOB SCALE ZERO". */
static bool check_facts(const test_case *c, bz_error *err) {
    for (const char *line = NULL; (line = next_fact(c, "stat ", line));) {
        size_t size = strcspn(line, " ");
        int64_t count = strtoll(line + size, NULL, 10);
        if (!compare(c, decoded(line, size).text, &(bz_tensor){BRAZE_INT64, .data = &count}, err))
            return bz_fail_in(err, "counter \"%.*s\"", (int)size, line);
    }
    for (const char *line = NULL; (line = next_fact(c, "quant ", line));) {
        size_t size = strcspn(line, " ");
        char *rest;
        float pair[2] = {strtof(line + size, &rest)};
        pair[1] = strtof(rest, NULL);
        bz_tensor expected = bz_tensor_dense(BRAZE_FLOAT32, 1, (int64_t[]){2}, pair);
        if (!compare(c, cli_path_of("%s#quantisation", decoded(line, size).text).text, &expected, err))
            return bz_fail_in(err, "the scale and zero point of \"%.*s\"", (int)size, line);
    }
    return true;
}

/* The binary form, or else the text; "" if there is neither. */
static cli_path net_file(const char *folder, const char *net) {
    cli_path binary = cli_path_of("%s/%s.pb", folder, net), text = cli_path_of("%s/%s.pbtxt", folder, net);
    return cli_exists(binary.text, BZ_REGULAR_FILE) ? binary
           : cli_exists(text.text, BZ_REGULAR_FILE) ? text
                                                    : (cli_path){{0}};
}

static bool run_net(test_case *c, const char *net, bz_error *err) {
    cli_path file = net_file(c->folder, net);
    if (!*file.text)
        return true;
    bool is_main = strcmp(net, "net") == 0;
    const char *runs = is_main ? next_fact(c, "runs ", NULL) : NULL;
    bool ok = true;
    for (c->run = 0; ok && c->run < (runs ? strtol(runs, NULL, 10) : 1); c->run++)
        ok = cli_check(braze_workspace_run(c->workspace, file.text), err) &&
             (!is_main || for_each_array(c, "steps", check_step, err));
    return ok;
}

static bool check(test_case *c, bz_error *err) {
    if (!read_facts(c, err) || !run_net(c, "init_net", err) || !for_each_array(c, "inputs", feed, err))
        return false;
    bool ran = run_net(c, "net", err) && run_net(c, "grad_net", err);
    const char *failure = next_fact(c, "error ", NULL);
    if (failure && ran)
        return bz_fail(err, BRAZE_BAD_INPUT, "the net ran, but should fail (\"%s\")", failure);
    if (failure)
        return err->status != BRAZE_NO_DEVICE && err->status != BRAZE_BAD_ARGUMENT && err->status != BRAZE_NO_MEMORY;
    bool expects = cli_exists(cli_path_of("%s/expected", c->folder).text, BZ_FOLDER) || next_fact(c, "stat ", NULL);
    return ran && (expects || bz_fail(err, BRAZE_BAD_FILE, "it has no folder \"expected\"")) &&
           for_each_array(c, "expected", check_blob, err) && check_facts(c, err);
}

bool cli_is_caffe2_case(const char *folder) { return *net_file(folder, "net").text != 0; }

bool cli_check_caffe2_case(const char *folder, const braze_options *options, bz_error *err) {
    test_case c = {folder};
    bool ok = cli_check(braze_workspace_create(options, &c.workspace), err) && check(&c, err);
    braze_workspace_free(c.workspace);
    bz_text_free(&c.facts);
    return ok;
}
