/* braze test: case folders in the layout of ONNX's backend tests,
 * CASE/model.onnx with CASE/test_data_set_N/input_K.pb and output_K.pb. Caffe2's are in caffe2_case.c. */
#include "cli/cases.h"
#include "cli/session.h"
#include "cli/values.h"
#include "os/path.h"

#include <errno.h>
#include <stdlib.h>

enum { DEEPEST_SEARCH = 4 };

typedef struct tester {
    const braze_options *options;
    int passed, failed;
    bool noticed;
} tester;

cli_path cli_path_of(const char *format, ...) {
    cli_path p;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(p.text, sizeof p.text, format, arguments) >= BZ_PATH_MAX)
        p.text[0] = 0;
    va_end(arguments);
    return p;
}

bool cli_exists(const char *name, bz_path_kind kind) { return bz_path_examine(name).kind == kind; }

bool cli_list_folder(const char *folder, bz_listing *list, bz_error *err) {
    return bz_folder_list(folder, list) || bz_fail(err, BRAZE_BAD_FILE, "cannot open the folder: %s", strerror(errno));
}

static cli_path input_file(const char *set, int position) { return cli_path_of("%s/input_%d.pb", set, position); }

/* Files are numbered by the position of their input, but older cases count only the inputs that have no default. */
static bool counts_defaults(const cli_session *s, const char *set) {
    int needed = 0;
    for (int k = 0; k < s->input_count; k++)
        needed += !cli_input(s, k)->has_default;
    for (int k = needed; k < s->input_count; k++)
        if (cli_exists(input_file(set, k).text, BZ_REGULAR_FILE))
            return true;
    return false;
}

static bool read_single(const char *name, const cli_port *of, bz_bundle *file, bz_error *err) {
    return cli_read_values(name, of->type, file, err) &&
           (file->entries.count == 1 ||
            bz_fail(err, BRAZE_BAD_FILE, "%s: found %zu values, but expected one", name, file->entries.count));
}

/* A value that bears an input's name goes to that input, whatever its position. */
static bool set_input(const cli_session *s, const char *name, const cli_port *input, bz_error *err) {
    bz_bundle file = {0};
    bool ok = read_single(name, input, &file, err);
    if (ok) {
        const cli_port *named = cli_find_input(s, bz_span_of(file.entries.items[0].name));
        ok = cli_check(braze_context_set_input(s->context, (named ? named : input)->name, file.entries.items[0].value),
                       err);
    }
    bz_bundle_free(&file);
    return ok;
}

static bool set_inputs(const cli_session *s, const char *set, bz_error *err) {
    bool ok = true, all = counts_defaults(s, set);
    for (int k = 0; ok && k < s->input_count; k++) /* those of the set before, but state goes on */
        ok = cli_input(s, k)->is_state ||
             cli_check(braze_context_set_input(s->context, cli_input(s, k)->name, NULL), err);
    for (int k = 0, position = 0; ok && k < s->input_count; k++) {
        if (!all && cli_input(s, k)->has_default)
            continue;
        cli_path name = input_file(set, position++);
        ok = !cli_exists(name.text, BZ_REGULAR_FILE) || set_input(s, name.text, cli_input(s, k), err);
    }
    return ok;
}

static bool check_output(const cli_session *s, const char *set, int k, bz_error *err) {
    const cli_port *output = cli_output(s, k);
    bz_bundle file = {0};
    braze_value *found;
    bool ok = cli_check(braze_context_get_output(s->context, output->name, BRAZE_ON_HOST, &found), err) &&
              read_single(cli_path_of("%s/output_%d.pb", set, k).text, output, &file, err) &&
              (bz_compare_values(found, file.entries.items[0].value, err) ||
               bz_fail_in(err, "%s: output \"%s\"", strrchr(set, '/') + 1, output->name));
    braze_value_free(found);
    bz_bundle_free(&file);
    return ok;
}

static bool check_none_beyond(const char *set, const char *role, int count, bz_error *err) {
    cli_path name = cli_path_of("%s/%s_%d.pb", set, role, count);
    return !cli_exists(name.text, BZ_REGULAR_FILE) ||
           bz_fail(err, BRAZE_BAD_INPUT, "%s: the model has only %d %ss", name.text, count, role);
}

static bool check_data_set(const cli_session *s, const char *set, bz_error *err) {
    bool ok = check_none_beyond(set, "input", s->input_count, err) &&
              check_none_beyond(set, "output", s->output_count, err) && set_inputs(s, set, err) &&
              cli_check(braze_context_run(s->context), err);
    for (int k = 0; ok && k < s->output_count; k++)
        ok = check_output(s, set, k, err);
    return ok;
}

static bool is_data_set(const char *name) { return bz_span_starts(bz_span_of(name), "test_data_set"); }

static bool lists(const bz_listing *list, const char *name) {
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->names[i], name) == 0)
            return true;
    return false;
}

static bool check_case(tester *t, const char *folder, const bz_listing *list, bz_error *err) {
    cli_session s;
    bool is_ort = lists(list, "model.ort") && !lists(list, "model.onnx");
    cli_path model = cli_path_of("%s/model.%s", folder, is_ort ? "ort" : "onnx");
    bool ok = cli_session_open(&s, model.text, t->options, err);
    if (ok && !t->noticed)
        cli_session_notice(&s);
    t->noticed |= ok;
    int sets = 0;
    for (int i = 0; ok && i < list->count; i++)
        if (is_data_set(list->names[i])) {
            sets++;
            ok = check_data_set(&s, cli_path_of("%s/%s", folder, list->names[i]).text, err);
        }
    cli_session_close(&s);
    return ok && (sets || bz_fail(err, BRAZE_BAD_FILE, "it has no test_data_set_N folder"));
}

static void record(tester *t, const char *folder, const bz_error *failure) {
    ++*(failure ? &t->failed : &t->passed);
    printf("%s %s%s%s\n", failure ? "FAIL" : "ok  ", bz_printable_of(folder).text, failure ? ": " : "",
           failure ? bz_printable_of(failure->message).text : "");
    fflush(stdout);
}

/* Runs the case in `folder`, or else those below it. Fails only on what would fail every case. */
static bool visit(tester *t, const char *folder, int depth, bz_error *err) {
    bz_listing list;
    bool ok = cli_list_folder(folder, &list, err), is_case = false;
    if (!ok) {
        record(t, folder, err);
        return true;
    }
    for (int i = 0; i < list.count; i++)
        is_case |= is_data_set(list.names[i]) || strcmp(list.names[i], "model.onnx") == 0;
    bool is_caffe2 = !is_case && cli_is_caffe2_case(folder);
    is_case |= is_caffe2;
    if (is_case) {
        bool passed = is_caffe2 ? cli_check_caffe2_case(folder, t->options, err) : check_case(t, folder, &list, err);
        ok = passed || (err->status != BRAZE_NO_DEVICE && err->status != BRAZE_BAD_ARGUMENT);
        if (ok)
            record(t, folder, passed ? NULL : err);
    }
    for (int i = 0; ok && !is_case && depth < DEEPEST_SEARCH && i < list.count; i++) {
        cli_path inner = cli_path_of("%s/%s", folder, list.names[i]);
        if (list.names[i][0] != '.' && cli_exists(inner.text, BZ_FOLDER))
            ok = visit(t, inner.text, depth + 1, err);
    }
    bz_listing_free(&list);
    return ok;
}

static bool test(const cli_request *request, bz_error *err) {
    tester t = {request->options};
    if (!cli_check(braze_options_set(request->options, "keep-blobs", "true"), err)) /* a case looks at most blobs */
        return false;
    for (size_t i = 0; i < request->operands.count; i++) {
        cli_path folder = cli_path_of("%s", request->operands.items[i]);
        for (size_t end = strlen(folder.text); end > 1 && folder.text[end - 1] == '/'; end--)
            folder.text[end - 1] = 0;
        int before = t.passed + t.failed;
        if (!visit(&t, folder.text, 0, err))
            return false;
        if (t.passed + t.failed == before)
            record(&t, folder.text, &(bz_error){.message = "found no model.onnx in this folder or below it"});
    }
    printf("%d passed, %d failed\n", t.passed, t.failed);
    *err = (bz_error){BRAZE_BAD_INPUT};
    return t.failed == 0;
}

const cli_command cli_test = {
    .name = "test",
    .operand = "CASE_DIR...",
    .summary = "check models against expected outputs",
    .details =
        "Runs cases in the layout of ONNX's backend tests: CASE_DIR/model.onnx (or .ort), with input_K.pb and "
        "output_K.pb in\n"
        "CASE_DIR/test_data_set_N. A Caffe2 case has CASE_DIR/net.pb, with inputs/ and expected/. A folder that is no\n"
        "case is searched for cases.",
    .example = "braze test cases/ --device cuda",
    .run = test,
};
