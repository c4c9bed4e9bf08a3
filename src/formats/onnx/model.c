/* ONNX's ModelProto. */
#include "formats/file_kind.h"
#include "formats/onnx/reader.h"

#include <limits.h>

enum { IR_VERSION = 1, GRAPH = 7, OPSETS = 8, FUNCTIONS = 25 };
static const bz_schema model_schema = {
    "ModelProto", {[IR_VERSION] = BZ_VARINT, [GRAPH] = BZ_BYTES, [OPSETS] = BZ_BYTES, [FUNCTIONS] = BZ_BYTES}};
enum { DOMAIN = 1, VERSION = 2 };
static const bz_schema opset_schema = {"OperatorSetIdProto", {[DOMAIN] = BZ_BYTES, [VERSION] = BZ_VARINT}};
enum { FIRST_IR_WITH_OPSETS = 3 };

bool bz_onnx_remember(bz_onnx_reader *r, bz_table *table, bz_hash key, const void *item, size_t size) {
    if (!bz_storage_charge(r->storage, 1, size + sizeof table->slots[0], r->err))
        return false;
    void *copy = bz_arena_copy(&r->scratch, item, size, r->err);
    return copy && bz_table_put(table, key, copy, r->err);
}

bool bz_onnx_descend(bz_onnx_reader *r) {
    return r->nesting++ <= BZ_ONNX_MAX_NESTING ||
           bz_fail(r->err, BRAZE_BAD_MODEL,
                   "subgraphs and functions nest more than %d deep, or a function calls itself", BZ_ONNX_MAX_NESTING);
}

bool bz_onnx_read_opsets(bz_onnx_reader *r, const bz_message *m, int field, bz_table *opsets) {
    for (bz_cursor c = bz_each(m, field); bz_next(&c);) {
        bz_message opset;
        if (!bz_message_open(&opset, &opset_schema, c.bytes, r->err))
            return false;
        int version = (int)bz_max(0, bz_min(opset.fields[VERSION].value, INT_MAX));
        bz_hash key = bz_onnx_key(bz_onnx_domain(opset.fields[DOMAIN].bytes));
        const int *earlier = bz_table_get(opsets, key); /* of two imports, the higher one holds */
        if ((!earlier || *earlier < version) && !bz_onnx_remember(r, opsets, key, &version, sizeof version))
            return false;
    }
    return true;
}

static const bz_source_graph *read_main_graph(bz_onnx_reader *r, const bz_message *m) {
    r->ir_version = m->fields[IR_VERSION].value;
    if (r->ir_version < FIRST_IR_WITH_OPSETS && !m->fields[OPSETS].count &&
        !bz_onnx_remember(r, &r->opsets, bz_onnx_key(bz_span_of("")), &(int){1}, sizeof(int)))
        return NULL;
    for (bz_cursor c = bz_each(m, FUNCTIONS); bz_next(&c);)
        if (!bz_onnx_add_function(r, c.bytes))
            return NULL;
    return bz_onnx_read_opsets(r, m, OPSETS, &r->opsets) ? bz_onnx_read_graph(r, NULL, m->fields[GRAPH].bytes) : NULL;
}

static bool open_model(bz_message *m, bz_span bytes, bz_error *err) {
    if (!bz_message_open(m, &model_schema, bytes, err))
        return false;
    if (m->fields[IR_VERSION].value < 1)
        return bz_fail(err, BRAZE_BAD_MODEL, "it has no IR version");
    if (!m->fields[GRAPH].count)
        return bz_fail(err, BRAZE_BAD_MODEL, "it has no graph");
    if (!m->fields[OPSETS].count && m->fields[IR_VERSION].value >= FIRST_IR_WITH_OPSETS)
        return bz_fail(err, BRAZE_BAD_MODEL, "it imports no operator set");
    return true;
}

/* A model opens with its IR version. So does a TensorProto with its first dimension, but then comes another number. */
static bool starts_as_model(bz_span bytes) {
    return bz_span_starts(bytes, "\x08") && (bytes.size < 3 || (bytes.bytes[2] != '\x08' && bytes.bytes[2] != '\x10'));
}

static bool open_or_explain(bz_message *m, bz_span bytes, bz_error *err) {
    if (open_model(m, bytes, err))
        return true;
    if (bz_explain_wrong_kind(bytes, "an ONNX model", BRAZE_BAD_MODEL, err))
        return false;
    return bz_fail_in(err, starts_as_model(bytes) ? "the ONNX model is truncated or damaged" : "not an ONNX model");
}

static void free_tables(bz_onnx_reader *r) {
    bz_table_free(&r->opsets);
    bz_table_free(&r->functions);
    bz_arena_free(&r->scratch);
}

bool bz_onnx_read_model(bz_storage *storage, bz_span bytes, bz_model *model, bz_error *err) {
    bz_message m;
    bz_onnx_reader r = {storage, err, .draft.storage = storage};
    bool ok = open_or_explain(&m, bytes, err) && read_main_graph(&r, &m) &&
              bz_onnx_read_metadata(storage, bytes, model, err) && bz_model_draft_finish(&r.draft, model, err);
    bz_model_draft_free(&r.draft);
    free_tables(&r);
    return ok;
}

bz_draft_graph *bz_onnx_read_embedded(bz_draft *draft, bz_span bytes, bz_error *err) {
    bz_message m;
    bz_onnx_reader r = {draft->storage, err, *draft};
    const bz_source_graph *graph = open_or_explain(&m, bytes, err) ? read_main_graph(&r, &m) : NULL;
    *draft = r.draft;
    free_tables(&r);
    return graph ? draft->graphs.items[graph->index] : NULL;
}
