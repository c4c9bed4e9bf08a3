/* ONNX's NodeProto. */
#include "formats/onnx/reader.h"

enum { INPUTS = 1, OUTPUTS = 2, NAME = 3, OP = 4, ATTRIBUTES = 5, DOMAIN = 7, OVERLOAD = 8 };
static const bz_schema node_schema = {"NodeProto",
                                      {[INPUTS] = BZ_BYTES,
                                       [OUTPUTS] = BZ_BYTES,
                                       [NAME] = BZ_BYTES,
                                       [OP] = BZ_BYTES,
                                       [ATTRIBUTES] = BZ_BYTES,
                                       [DOMAIN] = BZ_BYTES,
                                       [OVERLOAD] = BZ_BYTES}};
enum { MAX_OPERANDS = 1 << 20, NAMED_LEVELS = 3 };

static bool define_outputs(bz_onnx_reader *r, bz_onnx_scope *scope, bz_span bytes) {
    bz_message m;
    if (!bz_message_open(&m, &node_schema, bytes, r->err))
        return false;
    int id;
    for (bz_cursor c = bz_each(&m, OUTPUTS); bz_next(&c);)
        if (c.bytes.size && !bz_onnx_define(r, scope, c.bytes, &id))
            return false;
    return true;
}

static bool resolve_all(bz_onnx_reader *r, const bz_onnx_scope *scope, const bz_message *m, int field, bz_ids *ids) {
    size_t count = m->fields[field].count;
    if (count > MAX_OPERANDS)
        return bz_fail(r->err, BRAZE_UNSUPPORTED, "it has %zu inputs or outputs, but the limit is %d", count,
                       MAX_OPERANDS);
    int *items = bz_storage_allocate(r->storage, count, sizeof *items, r->err);
    if (!items)
        return false;
    for (bz_cursor c = bz_each(m, field); bz_next(&c);) {
        static const int absent = BZ_ABSENT;
        const int *id = c.bytes.size ? bz_onnx_resolve(r, scope, "input", c.bytes) : &absent;
        if (!id)
            return false;
        items[c.index] = *id;
    }
    *ids = (bz_ids){items, (int)count};
    return true;
}

/* A function's own imports come first. */
static int find_opset(const bz_onnx_reader *r, const bz_onnx_scope *scope, bz_span domain, int otherwise) {
    const int *version = scope->call ? bz_table_get(&scope->call->opsets, bz_onnx_key(domain)) : NULL;
    if (!version)
        version = bz_table_get(&r->opsets, bz_onnx_key(domain));
    return version ? *version : otherwise;
}

static const char *node_name(bz_onnx_reader *r, const bz_onnx_scope *scope, const bz_message *m) {
    bz_span name = m->fields[NAME].bytes;
    for (bz_cursor c = bz_each(m, OUTPUTS); name.size == 0 && bz_next(&c);)
        name = c.bytes;
    return bz_onnx_full_name(r, scope, name);
}

static bool add_node(bz_onnx_reader *r, const bz_onnx_scope *scope, const bz_message *m, bz_source_node *node) {
    bz_span domain = bz_onnx_domain(m->fields[DOMAIN].bytes), op = m->fields[OP].bytes;
    if (op.size == 0)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it names no operator");
    if (!resolve_all(r, scope, m, INPUTS, &node->inputs) || !resolve_all(r, scope, m, OUTPUTS, &node->outputs))
        return false;
    const bz_span *function = bz_onnx_find_function(r, domain, op, m->fields[OVERLOAD].bytes);
    if (function)
        return bz_onnx_inline(r, scope, *function, node, bz_each(m, ATTRIBUTES));
    node->opset = find_opset(r, scope, domain, domain.size ? 1 : 0); /* exporters forget to import custom domains */
    if (node->opset == 0)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "the model imports no version of its operator set");
    node->domain = bz_storage_string(r->storage, domain, r->err);
    node->op = bz_storage_string(r->storage, op, r->err);
    return node->domain && node->op && bz_onnx_read_attributes(r, scope, bz_each(m, ATTRIBUTES), node) &&
           bz_draft_add_node(&r->draft, scope->graph, *node, r->err);
}

static bool read_node(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_span bytes) {
    bz_message m;
    if (!bz_message_open(&m, &node_schema, bytes, r->err))
        return false;
    int level = r->nesting;
    bz_source_node node = {.name = node_name(r, scope, &m)};
    if (node.name && add_node(r, scope, &m, &node))
        return true;
    if (node.name && level <= NAMED_LEVELS) /* more would push the reason out of the message */
        bz_error_prefix(r->err, "node \"%s\" (%.*s)", node.name, BZ_SHOW(m.fields[OP].bytes));
    return false;
}

bool bz_onnx_read_nodes(bz_onnx_reader *r, bz_onnx_scope *scope, const bz_message *m, int field) {
    if (!bz_draft_check_node_count(m->fields[field].count, r->err))
        return false;
    for (bz_cursor c = bz_each(m, field); bz_next(&c);)
        if (!define_outputs(r, scope, c.bytes))
            return false;
    for (bz_cursor c = bz_each(m, field); bz_next(&c);)
        if (!read_node(r, scope, c.bytes))
            return false;
    return true;
}

bool bz_onnx_add_identity(bz_onnx_reader *r, const bz_onnx_scope *scope, int from, int to) {
    int *ids = bz_storage_allocate(r->storage, 2, sizeof *ids, r->err);
    if (!ids)
        return false;
    ids[0] = from;
    ids[1] = to;
    bz_source_node node = {r->draft.values.items[to].name,          "",       "Identity",
                           find_opset(r, scope, bz_span_of(""), 1), {ids, 1}, {ids + 1, 1}};
    return bz_draft_add_node(&r->draft, scope->graph, node, r->err);
}
