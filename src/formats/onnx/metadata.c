/* What an ONNX model says of itself. */
#include "formats/onnx/reader.h"

#include <stdio.h>

enum { PRODUCER = 2, PRODUCER_VERSION = 3, DOMAIN = 4, VERSION = 5, DESCRIPTION = 6, GRAPH = 7, PROPERTIES = 14 };
static const bz_schema model_schema = {"ModelProto",
                                       {[PRODUCER] = BZ_BYTES,
                                        [PRODUCER_VERSION] = BZ_BYTES,
                                        [DOMAIN] = BZ_BYTES,
                                        [VERSION] = BZ_VARINT,
                                        [DESCRIPTION] = BZ_BYTES,
                                        [GRAPH] = BZ_BYTES,
                                        [PROPERTIES] = BZ_BYTES}};
enum { GRAPH_NAME = 2, GRAPH_DESCRIPTION = 10 };
static const bz_schema graph_schema = {"GraphProto", {[GRAPH_NAME] = BZ_BYTES, [GRAPH_DESCRIPTION] = BZ_BYTES}};
enum { KEY = 1, VALUE = 2 };
static const bz_schema entry_schema = {"StringStringEntryProto", {[KEY] = BZ_BYTES, [VALUE] = BZ_BYTES}};

/* Of two with one key, the last holds. */
static bool read_properties(bz_storage *storage, const bz_message *m, bz_metadata *metadata, bz_error *err) {
    bz_property *properties = bz_storage_allocate(storage, m->fields[PROPERTIES].count, sizeof *properties, err);
    bz_table seen = {0};
    bool done = (metadata->properties = properties) != NULL;
    for (bz_cursor c = bz_each(m, PROPERTIES); done && bz_next(&c);) {
        bz_message entry;
        if (!(done = bz_message_open(&entry, &entry_schema, c.bytes, err)))
            break;
        bz_hash key = bz_onnx_key(entry.fields[KEY].bytes);
        bz_property *property = bz_table_get(&seen, key);
        property = property ? property : &properties[metadata->property_count++];
        done = (property->key = bz_storage_string(storage, entry.fields[KEY].bytes, err)) &&
               (property->value = bz_storage_string(storage, entry.fields[VALUE].bytes, err)) &&
               bz_table_put(&seen, key, property, err);
    }
    bz_table_free(&seen);
    return done;
}

static bool join_producer(bz_storage *storage, bz_model *model, bz_error *err) {
    const char *name = model->metadata.producer, *version = model->metadata.producer_version;
    size_t size = strlen(name) + strlen(version) + 2;
    char *joined = bz_storage_allocate(storage, size, 1, err);
    if (joined)
        snprintf(joined, size, "%s%s%s", name, *name && *version ? " " : "", version);
    return (model->producer = joined) != NULL;
}

bool bz_onnx_read_metadata(bz_storage *storage, bz_span bytes, bz_model *model, bz_error *err) {
    bz_message m, graph;
    if (!bz_message_open(&m, &model_schema, bytes, err) ||
        !bz_message_open(&graph, &graph_schema, m.fields[GRAPH].bytes, err))
        return false;
    char version[24];
    snprintf(version, sizeof version, "%" PRId64, m.fields[VERSION].value);
    bz_metadata *metadata = &model->metadata;
    return (metadata->producer = bz_storage_string(storage, m.fields[PRODUCER].bytes, err)) &&
           (metadata->producer_version = bz_storage_string(storage, m.fields[PRODUCER_VERSION].bytes, err)) &&
           (metadata->graph_name = bz_storage_string(storage, graph.fields[GRAPH_NAME].bytes, err)) &&
           (metadata->graph_description = bz_storage_string(storage, graph.fields[GRAPH_DESCRIPTION].bytes, err)) &&
           (metadata->domain = bz_storage_string(storage, m.fields[DOMAIN].bytes, err)) &&
           (metadata->description = bz_storage_string(storage, m.fields[DESCRIPTION].bytes, err)) &&
           (metadata->version = bz_storage_string(storage, bz_span_of(version), err)) &&
           read_properties(storage, &m, metadata, err) && join_producer(storage, model, err);
}
