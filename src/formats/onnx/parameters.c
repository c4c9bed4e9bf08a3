/* PyTorch's exporter that is built on torch.export leaves three records, any of which a tool may strip: the program's
 * signature in the graph's metadata, each initializer's kind in that of its value_info, and there too the sources of
 * one that was folded. Its TorchScript exporter leaves none. */
#include "formats/onnx/parameters.h"

#include "formats/model_file.h"
#include "formats/onnx/reader.h"

enum { MODEL_GRAPH = 7, GRAPH_INPUTS = 11, GRAPH_VALUE_INFOS = 13, GRAPH_METADATA = 16 };
enum { INFO_NAME = 1, INFO_METADATA = 4, KEY = 1, VALUE = 2 };
static const bz_schema model_schema = {"ModelProto", {[MODEL_GRAPH] = BZ_BYTES}};
static const bz_schema graph_schema = {
    "GraphProto", {[GRAPH_INPUTS] = BZ_BYTES, [GRAPH_VALUE_INFOS] = BZ_BYTES, [GRAPH_METADATA] = BZ_BYTES}};
static const bz_schema info_schema = {"ValueInfoProto", {[INFO_NAME] = BZ_BYTES, [INFO_METADATA] = BZ_BYTES}};
static const bz_schema entry_schema = {"StringStringEntryProto", {[KEY] = BZ_BYTES, [VALUE] = BZ_BYTES}};

static bool opens(bz_message *m, const bz_schema *schema, bz_span bytes) {
    bz_error ignored; /* a record that cannot be read is no record */
    return bz_message_open(m, schema, bytes, &ignored);
}

static bz_span metadata(const bz_message *m, int field, const char *key) {
    bz_message entry;
    for (bz_cursor c = bz_each(m, field); bz_next(&c);)
        if (opens(&entry, &entry_schema, c.bytes) && bz_span_is(entry.fields[KEY].bytes, key))
            return entry.fields[VALUE].bytes;
    return bz_span_of("");
}

/* Takes what stands before the first `mark` off `rest`, and the mark too. */
static bz_span take_until(bz_span *rest, char mark) {
    const char *at = rest->size ? memchr(rest->bytes, mark, rest->size) : NULL;
    bz_span taken = {rest->bytes, at ? (size_t)(at - rest->bytes) : rest->size};
    *rest = bz_span_after(*rest, taken.size + (at != NULL));
    return taken;
}

static bz_span take_quoted(bz_span *rest) {
    take_until(rest, '\'');
    return take_until(rest, '\'');
}

static bz_recorded kind_named(bz_span word) {
    if (bz_span_starts(word, "PARAMETER"))
        return BZ_PARAMETER;
    return bz_span_starts(word, "BUFFER") || bz_span_starts(word, "CONSTANT_TENSOR") ? BZ_BUFFER : BZ_UNRECORDED;
}

static bz_recorded recall(const bz_table *kinds, bz_span name) {
    const bz_recorded *kind = bz_table_get(kinds, bz_onnx_key(name));
    return kind ? *kind : BZ_UNRECORDED;
}

static bool remember(bz_table *kinds, bz_span name, bz_recorded kind, bz_error *err) {
    static const bz_recorded each[] = {BZ_UNRECORDED, BZ_PARAMETER, BZ_BUFFER, BZ_MIXED};
    return !kind || recall(kinds, name) || bz_table_put(kinds, bz_onnx_key(name), (void *)&each[kind], err);
}

/* Its lines are such as: p_fc_weight: PARAMETER target='fc.weight' */
static bool read_signature(bz_table *kinds, bz_span rest, bz_error *err) {
    while (rest.size) {
        bz_span line = take_until(&rest, '\n');
        take_until(&line, ' ');
        bz_recorded kind = kind_named(line);
        if (!remember(kinds, take_quoted(&line), kind, err))
            return false;
    }
    return true;
}

static bz_recorded own_kind(const bz_table *kinds, const bz_message *info) {
    (void)kinds;
    return kind_named(metadata(info, INFO_METADATA, "pkg.torch.export.graph_signature.InputSpec.kind"));
}

/* The sources are a list as Python prints it, which also names unrecorded constants such as a Reshape's shape. */
static bz_recorded folded_kind(const bz_table *kinds, const bz_message *info) {
    unsigned found = BZ_UNRECORDED;
    for (bz_span rest = metadata(info, INFO_METADATA, "pkg.onnxscript.optimizer.folded_from"); rest.size;)
        found |= recall(kinds, take_quoted(&rest));
    return (bz_recorded)found;
}

static bool read_infos(bz_table *kinds, const bz_message *graph, int field,
                       bz_recorded (*kind_of)(const bz_table *kinds, const bz_message *info), bz_error *err) {
    bz_message info;
    for (bz_cursor c = bz_each(graph, field); bz_next(&c);)
        if (opens(&info, &info_schema, c.bytes) &&
            !remember(kinds, info.fields[INFO_NAME].bytes, kind_of(kinds, &info), err))
            return false;
    return true;
}

static bool read_records(bz_table *kinds, bz_span bytes, bz_error *err) {
    bz_message model, graph;
    if (!opens(&model, &model_schema, bytes) || !opens(&graph, &graph_schema, model.fields[MODEL_GRAPH].bytes))
        return true;
    bz_span signature = metadata(&graph, GRAPH_METADATA, "pkg.torch.export.ExportedProgram.graph_signature");
    return read_signature(kinds, signature, err) && read_infos(kinds, &graph, GRAPH_INPUTS, own_kind, err) &&
           read_infos(kinds, &graph, GRAPH_VALUE_INFOS, own_kind, err) &&
           read_infos(kinds, &graph, GRAPH_VALUE_INFOS, folded_kind, err);
}

bz_recorded *bz_onnx_recorded_kinds(const bz_model *model, bz_error *err) {
    bz_table kinds = {0};
    bz_recorded *recorded = read_records(&kinds, bz_model_bytes(model), err)
                                ? bz_allocate((size_t)model->value_count, sizeof *recorded, err)
                                : NULL;
    for (int id = 0; recorded && id < model->value_count; id++)
        if (model->values[id].initializer)
            recorded[id] = recall(&kinds, bz_span_of(model->values[id].name));
    bz_table_free(&kinds);
    return recorded;
}
