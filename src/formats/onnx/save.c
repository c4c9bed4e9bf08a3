/* Fields are copied as they are unless they change, so that whatever we do not read survives. */
#include "formats/onnx/save.h"

#include "formats/model_file.h"
#include "formats/onnx/tensor.h"

enum { MODEL_GRAPH = 7 };
enum { GRAPH_NODES = 1, GRAPH_INITIALIZERS = 5, GRAPH_SPARSE_INITIALIZERS = 15 };
enum { NODE_INPUTS = 1, NODE_OUTPUTS = 2, NODE_OP = 4, NODE_ATTRIBUTES = 5 };
enum { ATTRIBUTE_NAME = 1, SPARSE_VALUES = 1, TENSOR_NAME = 8 };
enum { DROPOUT_TRAINING_INPUT = 2 };

/* The contents of the last field with this number. */
static bz_span field_of(bz_span message, uint64_t wanted) {
    bz_span whole, contents, found = {"", 0};
    for (uint64_t number; (number = bz_take_field(&message, &whole, &contents));)
        found = number == wanted ? contents : found;
    return found;
}

static void put_node(bz_text *graph, bz_span node) {
    bz_span op = field_of(node, NODE_OP), whole, contents;
    bool is_norm = bz_span_is(op, "BatchNormalization"), is_dropout = bz_span_is(op, "Dropout");
    bz_text out = {0};
    int inputs = 0, outputs = 0;
    for (uint64_t number; (number = bz_take_field(&node, &whole, &contents));) {
        bool is_for_training =
            (is_dropout && number == NODE_INPUTS && inputs++ == DROPOUT_TRAINING_INPUT) ||
            (is_norm && number == NODE_OUTPUTS && outputs++ > 0) ||
            (is_norm && number == NODE_ATTRIBUTES && bz_span_is(field_of(contents, ATTRIBUTE_NAME), "training_mode"));
        if (!is_for_training)
            bz_text_append(&out, whole.bytes, whole.size);
    }
    bz_put_message(graph, GRAPH_NODES, &out);
}

/* The main graph's initializers are numbered before those of any subgraph, so the first of a name is the one. */
static void put_initializer(bz_text *graph, const bz_model *model, const bz_bundle *weights, bz_span name) {
    for (const bz_source_value *v = model->values; v < model->values + model->value_count; v++)
        if (v->initializer && bz_span_is(name, v->name)) {
            const braze_value *trained = bz_bundle_find(weights, v->name);
            bz_text out = {0};
            bz_onnx_write_tensor(&out, v->name, trained ? &trained->tensor : v->initializer);
            bz_put_message(graph, GRAPH_INITIALIZERS, &out);
            return;
        }
}

static void put_graph(bz_text *file, const bz_model *model, const bz_bundle *weights, bz_span graph) {
    bz_text out = {0};
    bz_span whole, contents;
    for (uint64_t number; (number = bz_take_field(&graph, &whole, &contents));)
        if (number == GRAPH_NODES)
            put_node(&out, contents);
        else if (number == GRAPH_INITIALIZERS)
            put_initializer(&out, model, weights, field_of(contents, TENSOR_NAME));
        else if (number == GRAPH_SPARSE_INITIALIZERS)
            put_initializer(&out, model, weights, field_of(field_of(contents, SPARSE_VALUES), TENSOR_NAME));
        else
            bz_text_append(&out, whole.bytes, whole.size);
    bz_put_message(file, MODEL_GRAPH, &out);
}

bool bz_onnx_save(const bz_model *model, const bz_bundle *weights, const char *path, bz_error *err) {
    bz_span rest = bz_model_bytes(model), graph = field_of(rest, MODEL_GRAPH), whole, contents;
    bz_text out = {0};
    for (uint64_t number; (number = bz_take_field(&rest, &whole, &contents));)
        if (number != MODEL_GRAPH)
            bz_text_append(&out, whole.bytes, whole.size);
        else if (contents.bytes == graph.bytes)
            put_graph(&out, model, weights, graph);
    bool ok = bz_text_get(&out, err) &&
              (out.size <= INT32_MAX ||
               bz_fail(err, BRAZE_UNSUPPORTED, "the model has %zu bytes, but one ONNX file holds 2 GiB", out.size)) &&
              bz_file_write(path, &(bz_span){out.bytes, out.size}, 1, err);
    bz_text_free(&out);
    return ok;
}
