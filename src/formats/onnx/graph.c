/* ONNX's GraphProto, and the scopes of names. */
#include "formats/onnx/reader.h"

#include <stdio.h>

enum { NODES = 1, INITIALIZERS = 5, INPUTS = 11, OUTPUTS = 12, VALUE_INFOS = 13, SPARSE_INITIALIZERS = 15 };
static const bz_schema graph_schema = {"GraphProto",
                                       {[NODES] = BZ_BYTES,
                                        [INITIALIZERS] = BZ_BYTES,
                                        [INPUTS] = BZ_BYTES,
                                        [OUTPUTS] = BZ_BYTES,
                                        [VALUE_INFOS] = BZ_BYTES,
                                        [SPARSE_INITIALIZERS] = BZ_BYTES}};
enum { NAME = 1, TYPE = 2 };
static const bz_schema value_info_schema = {"ValueInfoProto", {[NAME] = BZ_BYTES, [TYPE] = BZ_BYTES}};
enum { FIRST_IR_WITH_DEFAULTS = 4 };

const char *bz_onnx_full_name(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_span name) {
    if (!scope->call || name.size == 0)
        return bz_storage_string(r->storage, name, r->err);
    char *full = bz_storage_allocate(r->storage, strlen(scope->call->name) + name.size + 2, 1, r->err);
    if (full)
        memcpy(full + sprintf(full, "%s/", scope->call->name), name.bytes, name.size);
    return full;
}

bool bz_onnx_define(bz_onnx_reader *r, bz_onnx_scope *scope, bz_span name, int *id) {
    bz_hash key = bz_onnx_key(name);
    if (bz_table_get(&scope->ids, key))
        return bz_fail(r->err, BRAZE_BAD_MODEL, "\"%.*s\" is defined twice", BZ_SHOW(name));
    const int *result = scope->call && !scope->outer ? bz_table_get(&scope->call->results, key) : NULL;
    if (result) {
        *id = *result;
    } else {
        const char *full = bz_onnx_full_name(r, scope, name);
        if (!full || !bz_draft_add_value(&r->draft, scope->graph, full, id, r->err))
            return false;
    }
    return bz_onnx_remember(r, &scope->ids, key, id, sizeof *id);
}

const int *bz_onnx_resolve(bz_onnx_reader *r, const bz_onnx_scope *scope, const char *role, bz_span name) {
    bz_hash key = bz_onnx_key(name);
    for (; scope; scope = scope->outer) {
        const int *id = bz_table_get(&scope->ids, key);
        if (id)
            return id;
    }
    bz_error_set(r->err, BRAZE_BAD_MODEL, "%s \"%.*s\" is given by no node, input or initializer", role, BZ_SHOW(name));
    return NULL;
}

/* Of two initializers with one name, which some exporters write, the last holds. */
static bool read_initializers(bz_onnx_reader *r, bz_onnx_scope *scope, const bz_message *m, int field) {
    for (bz_cursor c = bz_each(m, field); bz_next(&c);) {
        bz_tensor *tensor = bz_storage_allocate(r->storage, 1, sizeof *tensor, r->err);
        bz_span name;
        if (!tensor || !(field == INITIALIZERS ? bz_onnx_read_tensor : bz_onnx_read_sparse_tensor)(
                           r->storage, c.bytes, tensor, &name, r->err))
            return false;
        const int *known = bz_table_get(&scope->ids, bz_onnx_key(name));
        int id = known ? *known : BZ_ABSENT;
        if (!known && !bz_onnx_define(r, scope, name, &id))
            return false;
        r->draft.values.items[id].initializer = tensor;
    }
    return true;
}

/* The first declaration of a value holds. */
static bool declare(bz_onnx_reader *r, const bz_message *info, int id) {
    bz_source_value *value = &r->draft.values.items[id];
    if (value->declared.type != BRAZE_NO_TYPE || !info->fields[TYPE].count)
        return true;
    return bz_onnx_read_type(r->storage, info->fields[TYPE].bytes, &value->declared, r->err) ||
           bz_fail_in(r->err, "the type of \"%s\"", value->name);
}

static bool read_inputs(bz_onnx_reader *r, bz_onnx_scope *scope, const bz_message *m) {
    int *ids = bz_storage_allocate(r->storage, m->fields[INPUTS].count, sizeof *ids, r->err);
    if (!ids)
        return false;
    for (bz_cursor c = bz_each(m, INPUTS); bz_next(&c);) {
        bz_message info;
        if (!bz_message_open(&info, &value_info_schema, c.bytes, r->err) ||
            !bz_onnx_define(r, scope, info.fields[NAME].bytes, &ids[c.index]) || !declare(r, &info, ids[c.index]))
            return false;
    }
    if (!read_initializers(r, scope, m, INITIALIZERS) || !read_initializers(r, scope, m, SPARSE_INITIALIZERS))
        return false;
    int count = 0;
    for (size_t i = 0; i < m->fields[INPUTS].count; i++)
        if (r->ir_version >= FIRST_IR_WITH_DEFAULTS || !r->draft.values.items[ids[i]].initializer)
            ids[count++] = ids[i];
    scope->graph->graph.inputs = (bz_ids){ids, count};
    return true;
}

static bool read_outputs(bz_onnx_reader *r, const bz_onnx_scope *scope, const bz_message *m) {
    int *ids = bz_storage_allocate(r->storage, m->fields[OUTPUTS].count, sizeof *ids, r->err);
    if (!ids)
        return false;
    for (bz_cursor c = bz_each(m, OUTPUTS); bz_next(&c);) {
        bz_message info;
        if (!bz_message_open(&info, &value_info_schema, c.bytes, r->err))
            return false;
        const int *id = bz_onnx_resolve(r, scope, "graph output", info.fields[NAME].bytes);
        if (id && *id == BZ_ABSENT)
            return bz_fail(r->err, BRAZE_BAD_MODEL, "graph output \"%.*s\" is an input that the caller left out",
                           BZ_SHOW(info.fields[NAME].bytes));
        if (!id || (r->draft.notes.items[*id].owner == scope->graph && !declare(r, &info, *id)))
            return false;
        ids[c.index] = *id;
    }
    scope->graph->graph.outputs = (bz_ids){ids, (int)m->fields[OUTPUTS].count};
    return true;
}

/* Tools that edit graphs leave entries for values that are gone; those are ignored. */
static bool read_value_infos(bz_onnx_reader *r, const bz_onnx_scope *scope, const bz_message *m) {
    for (bz_cursor c = bz_each(m, VALUE_INFOS); bz_next(&c);) {
        bz_message info;
        if (!bz_message_open(&info, &value_info_schema, c.bytes, r->err))
            return false;
        const int *id = bz_table_get(&scope->ids, bz_onnx_key(info.fields[NAME].bytes));
        if (id && !declare(r, &info, *id))
            return false;
    }
    return true;
}

const bz_source_graph *bz_onnx_read_graph(bz_onnx_reader *r, const bz_onnx_scope *outer, bz_span bytes) {
    bz_onnx_scope scope = {outer, outer ? outer->call : NULL, bz_draft_add_graph(&r->draft, r->err)};
    bz_message m;
    bool ok = scope.graph && bz_onnx_descend(r) && bz_message_open(&m, &graph_schema, bytes, r->err) &&
              read_inputs(r, &scope, &m) && bz_onnx_read_nodes(r, &scope, &m, NODES) && read_outputs(r, &scope, &m) &&
              read_value_infos(r, &scope, &m) && bz_model_draft_finish_graph(&r->draft, scope.graph, r->err);
    bz_table_free(&scope.ids);
    if (!ok)
        return NULL;
    r->nesting--;
    return &scope.graph->graph;
}
