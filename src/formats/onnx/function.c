/* ONNX's FunctionProto. Each call reads the body again, in a scope of its own, into the caller's graph. */
#include "formats/onnx/reader.h"

enum { NAME = 1, INPUTS = 4, OUTPUTS = 5, NODES = 7, OPSETS = 9, DOMAIN = 10, DEFAULTS = 11, OVERLOAD = 13 };
static const bz_schema function_schema = {"FunctionProto",
                                          {[NAME] = BZ_BYTES,
                                           [INPUTS] = BZ_BYTES,
                                           [OUTPUTS] = BZ_BYTES,
                                           [NODES] = BZ_BYTES,
                                           [OPSETS] = BZ_BYTES,
                                           [DOMAIN] = BZ_BYTES,
                                           [DEFAULTS] = BZ_BYTES,
                                           [OVERLOAD] = BZ_BYTES}};
enum { CALL_COST = 256 }; /* charged for each call, so that even empty functions cannot call each other for long */

static bz_hash function_key(bz_span domain, bz_span name, bz_span overload) {
    return bz_hash_join(bz_hash_join(bz_onnx_key(bz_onnx_domain(domain)), bz_onnx_key(name)), bz_onnx_key(overload));
}

bool bz_onnx_add_function(bz_onnx_reader *r, bz_span bytes) {
    bz_message m;
    if (!bz_message_open(&m, &function_schema, bytes, r->err))
        return false;
    bz_hash key = function_key(m.fields[DOMAIN].bytes, m.fields[NAME].bytes, m.fields[OVERLOAD].bytes);
    return bz_onnx_remember(r, &r->functions, key, &bytes, sizeof bytes);
}

const bz_span *bz_onnx_find_function(const bz_onnx_reader *r, bz_span domain, bz_span name, bz_span overload) {
    return r->functions.count ? bz_table_get(&r->functions, function_key(domain, name, overload)) : NULL;
}

static int id_at(bz_ids ids, size_t index) { return index < (size_t)ids.count ? ids.items[index] : BZ_ABSENT; }

static bool bind_operands(bz_onnx_reader *r, const bz_message *m, const bz_source_node *node, bz_onnx_scope *body,
                          bz_onnx_call *call) {
    size_t inputs = m->fields[INPUTS].count, outputs = m->fields[OUTPUTS].count;
    if ((size_t)node->inputs.count > inputs || (size_t)node->outputs.count > outputs)
        return bz_fail(r->err, BRAZE_BAD_MODEL, "it has %d inputs and %d outputs, but the function has %zu and %zu",
                       node->inputs.count, node->outputs.count, inputs, outputs);
    for (bz_cursor c = bz_each(m, INPUTS); bz_next(&c);) {
        int id = id_at(node->inputs, c.index);
        if (!bz_onnx_remember(r, &body->ids, bz_onnx_key(c.bytes), &id, sizeof id))
            return false;
    }
    for (bz_cursor c = bz_each(m, OUTPUTS); bz_next(&c);) {
        int id = id_at(node->outputs, c.index);
        bz_hash key = bz_onnx_key(c.bytes);
        bool is_input = bz_table_get(&body->ids, key) != NULL;
        if (id != BZ_ABSENT && !is_input && !bz_onnx_remember(r, &call->results, key, &id, sizeof id))
            return false;
    }
    return true;
}

/* An output that is one of the function's inputs, or that is listed twice, has no node of its own yet. */
static bool complete_outputs(bz_onnx_reader *r, const bz_message *m, const bz_source_node *node,
                             const bz_onnx_scope *body) {
    for (bz_cursor c = bz_each(m, OUTPUTS); bz_next(&c);) {
        int wanted = id_at(node->outputs, c.index);
        if (wanted == BZ_ABSENT)
            continue;
        const int *id = bz_onnx_resolve(r, body, "function output", c.bytes);
        if (!id)
            return false;
        const int *result = bz_table_get(&body->call->results, bz_onnx_key(c.bytes));
        if ((!result || *result != wanted) && !bz_onnx_add_identity(r, body, *id, wanted))
            return false;
    }
    return true;
}

bool bz_onnx_inline(bz_onnx_reader *r, const bz_onnx_scope *caller, bz_span function, const bz_source_node *node,
                    bz_cursor attributes) {
    bz_onnx_call call = {.name = node->name};
    bz_onnx_scope body = {.call = &call, .graph = caller->graph};
    bz_message m;
    bool ok =
        bz_onnx_descend(r) && bz_storage_charge(r->storage, 1, CALL_COST + function.size, r->err) &&
        bz_message_open(&m, &function_schema, function, r->err) && bz_onnx_read_opsets(r, &m, OPSETS, &call.opsets) &&
        bz_onnx_bind_arguments(r, &body, bz_each(&m, DEFAULTS), &call.arguments) &&
        bz_onnx_bind_arguments(r, caller, attributes, &call.arguments) && bind_operands(r, &m, node, &body, &call) &&
        bz_onnx_read_nodes(r, &body, &m, NODES) && complete_outputs(r, &m, node, &body);
    r->nesting--;
    bz_table_free(&body.ids);
    bz_table_free(&call.opsets);
    bz_table_free(&call.arguments);
    bz_table_free(&call.results);
    return ok;
}
