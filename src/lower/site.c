/* A node's attributes, and the calls that a host function makes. */
#include "lower/lowering.h"
#include "lower/operators.h"

#include <string.h>

void bz_reject(bz_site *n, braze_status status, const char *format, ...) {
    if (bz_rejected(n))
        return;
    va_list arguments;
    va_start(arguments, format);
    bz_error_set_list(n->error, status, format, arguments);
    va_end(arguments);
}

static bool is_present(bz_ids ids, int index) {
    return index >= 0 && index < ids.count && ids.items[index] != BZ_ABSENT;
}
bool bz_has_input(const bz_site *n, int index) { return is_present(n->node->inputs, index); }
bool bz_has_output(const bz_site *n, int index) { return is_present(n->node->outputs, index); }

bool bz_check_inputs(const bz_source_node *node, const bz_operator *row, bz_error *err) {
    bz_label what;
    if (bz_exceeds_limits(node, row, &what))
        return bz_fail(err, BRAZE_UNSUPPORTED, "%s is not supported", what.text);
    if (node->inputs.count > row->inputs[1])
        return bz_fail(err, BRAZE_BAD_MODEL, "it has %d inputs, but takes at most %d", node->inputs.count,
                       row->inputs[1]);
    for (int i = 0; i < row->inputs[0]; i++)
        if (!is_present(node->inputs, i))
            return bz_fail(err, BRAZE_BAD_MODEL, "input %d is missing: it needs at least %d", i, row->inputs[0]);
    return true;
}

static const char *const kind_names[] = {"integers", "floats", "strings", "a tensor", "a graph", "a type"};

const bz_attribute *bz_attribute_find(bz_site *n, const char *name, bz_attribute_kind kind) {
    for (int i = 0; i < n->node->attribute_count; i++) {
        const bz_attribute *attribute = &n->node->attributes[i];
        if (strcmp(attribute->name, name) != 0)
            continue;
        bool is_empty_list =
            attribute->count == 0 && attribute->kind <= BZ_ATTRIBUTE_STRINGS && kind <= BZ_ATTRIBUTE_STRINGS;
        if (attribute->kind == kind || is_empty_list)
            return attribute;
        bz_reject(n, BRAZE_BAD_MODEL, "attribute \"%s\" holds %s, but should hold %s", name,
                  kind_names[attribute->kind], kind_names[kind]);
    }
    return NULL;
}

const bz_attribute *bz_attribute_need(bz_site *n, const char *name, bz_attribute_kind kind) {
    const bz_attribute *attribute = bz_attribute_find(n, name, kind);
    if (!attribute)
        bz_reject(n, BRAZE_BAD_MODEL, "attribute \"%s\" is missing", name);
    return attribute;
}

static const bz_attribute *find_single(bz_site *n, const char *name, bz_attribute_kind kind) {
    const bz_attribute *attribute = bz_attribute_find(n, name, kind);
    if (!attribute || attribute->count == 1)
        return attribute;
    bz_reject(n, BRAZE_BAD_MODEL, "attribute \"%s\" has %zu values, but should have one", name, attribute->count);
    return NULL;
}

int64_t bz_attribute_int(bz_site *n, const char *name, int64_t otherwise) {
    const bz_attribute *attribute = find_single(n, name, BZ_ATTRIBUTE_INTS);
    return attribute ? attribute->ints[0] : otherwise;
}

double bz_attribute_float(bz_site *n, const char *name, double otherwise) {
    const bz_attribute *attribute = find_single(n, name, BZ_ATTRIBUTE_FLOATS);
    return attribute ? attribute->floats[0] : otherwise;
}

const char *bz_attribute_string(bz_site *n, const char *name, const char *otherwise) {
    const bz_attribute *attribute = find_single(n, name, BZ_ATTRIBUTE_STRINGS);
    return attribute ? attribute->strings[0].bytes : otherwise;
}

int bz_attribute_word(bz_site *n, const char *name, const char *const *words) {
    const char *word = bz_attribute_string(n, name, words[0]);
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    bz_text known = {0};
    for (int i = 0; words[i]; i++)
        bz_print(&known, "%s%s", i ? ", " : "", words[i]);
    bz_reject(n, BRAZE_BAD_MODEL, "attribute \"%s\" is \"%s\", but should be one of: %s", name, word,
              known.bytes ? known.bytes : "");
    bz_text_free(&known);
    return 0;
}

braze_dtype bz_attribute_dtype(bz_site *n, const char *name, braze_dtype otherwise) {
    int64_t number = bz_attribute_int(n, name, otherwise);
    if (number == otherwise || (number > 0 && number < BZ_DTYPE_END && bz_dtype_size((braze_dtype)number)))
        return (braze_dtype)number;
    bz_reject(n, BRAZE_UNSUPPORTED, "attribute \"%s\" names element type %" PRId64 ", which is not supported", name,
              number);
    return otherwise;
}

braze_value *bz_host_in(bz_site *n, int index) { return bz_has_input(n, index) ? n->call->inputs[index] : NULL; }

void bz_host_out(bz_site *n, int index, braze_value *value) {
    if (!bz_has_output(n, index)) {
        bz_value_release(value);
        return;
    }
    bz_value_release(n->call->outputs[index]);
    n->call->outputs[index] = value;
}

braze_value *bz_host_fetch(bz_site *n, braze_value *value) {
    return bz_rejected(n) ? NULL : n->call->fetch(n->call->runtime, value, n->error);
}

bool bz_host_run(bz_site *n, const bz_source_graph *body, braze_value *const *inputs, braze_value **outputs) {
    return !bz_rejected(n) && n->call->run(n->call->runtime, body, inputs, outputs, n->error);
}

const bz_model *bz_host_model(const bz_site *n) { return n->call->model; }

bool bz_run_on_host(const bz_source_node *node, const bz_operator *row, bz_host_call *call, bz_error *err) {
    bz_site n = {node, row, err, .call = call};
    err->status = BRAZE_OK;
    row->host(&n);
    for (int i = 0; i < node->outputs.count; i++)
        if (bz_has_output(&n, i) && !call->outputs[i])
            bz_reject(&n, BRAZE_UNSUPPORTED, "it has no output %d", i);
    return !bz_rejected(&n) || bz_fail_in(err, "node \"%s\" (%s)", node->name, node->op);
}
