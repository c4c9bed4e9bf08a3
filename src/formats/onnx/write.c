#include "formats/onnx/write.h"

#include "formats/names.h"
#include "formats/onnx/tensor.h"

#include <stdlib.h>

enum { MODEL_IR_VERSION = 1, MODEL_PRODUCER, MODEL_PRODUCER_VERSION, MODEL_DOMAIN, MODEL_VERSION, MODEL_DESCRIPTION };
enum { MODEL_GRAPH = 7, MODEL_OPSETS, MODEL_PROPERTIES = 14 };
enum { PROPERTY_KEY = 1, PROPERTY_VALUE };
enum { OPSET_DOMAIN = 1, OPSET_VERSION };
enum { GRAPH_NODES = 1, GRAPH_NAME, GRAPH_INITIALIZERS = 5, GRAPH_DESCRIPTION = 10, GRAPH_INPUTS, GRAPH_OUTPUTS };
enum { NODE_INPUTS = 1, NODE_OUTPUTS, NODE_NAME, NODE_OP, NODE_ATTRIBUTES, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, FLOAT, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS, TYPE_PROTO = 14, TYPE = 20 };
enum { INFO_NAME = 1, INFO_TYPE };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_OPTIONAL = 9, ELEMENT = 1, SHAPE = 2 };
enum { SHAPE_DIMS = 1, DIM_VALUE = 1, DIM_NAME = 2 };
enum { OPSET_WITHOUT_NODES = 18 };

typedef struct opset {
    const char *domain;
    int version;
} opset;

typedef struct writer {
    const bz_model *model;
    bz_names value_names, node_names;
    const char **names; /* by value number */
    BZ_LIST(opset) opsets;
    bz_error *err;
} writer;

static void put_string(bz_text *out, int number, const char *string) { bz_put_bytes(out, number, bz_span_of(string)); }

static void wrap(bz_text *message, int number) {
    bz_text outer = {0};
    bz_put_message(&outer, number, message);
    *message = outer;
}

static void put_type(bz_text *out, int number, const bz_declared *d) {
    bz_text type = {0}, shape = {0};
    bz_put_varint(&type, ELEMENT, d->type);
    for (int axis = 0; axis < d->rank; axis++) {
        bz_text dim = {0};
        if (d->dims[axis] != BZ_ABSENT)
            bz_put_varint(&dim, DIM_VALUE, d->dims[axis]);
        else if (d->dim_names[axis])
            put_string(&dim, DIM_NAME, d->dim_names[axis]);
        bz_put_message(&shape, SHAPE_DIMS, &dim);
    }
    if (d->rank != BZ_ABSENT)
        bz_put_message(&type, SHAPE, &shape);
    wrap(&type, TYPE_TENSOR);
    if (d->kind == BRAZE_SEQUENCE) {
        wrap(&type, ELEMENT);
        wrap(&type, TYPE_SEQUENCE);
    }
    if (d->optional) {
        wrap(&type, ELEMENT);
        wrap(&type, TYPE_OPTIONAL);
    }
    bz_put_message(out, number, &type);
}

static void put_info(const writer *w, bz_text *graph, int number, int id, const char *name) {
    bz_text info = {0};
    put_string(&info, INFO_NAME, name);
    if (w->model->values[id].declared.type)
        put_type(&info, INFO_TYPE, &w->model->values[id].declared);
    bz_put_message(graph, number, &info);
}

static void put_tensor(bz_text *out, int number, const char *name, const bz_tensor *tensor) {
    bz_text message = {0};
    bz_onnx_write_tensor(&message, name, tensor);
    bz_put_message(out, number, &message);
}

static bool put_graph(writer *w, bz_text *out, const bz_source_graph *graph, const char *name);

static bool put_attribute(writer *w, bz_text *node, const bz_attribute *a) {
    /* By kind, for one and for a list. Each AttributeType is the number of its field less one. */
    static const int fields[][2] = {
        [BZ_ATTRIBUTE_INTS] = {INT, INTS},          [BZ_ATTRIBUTE_FLOATS] = {FLOAT, FLOATS},
        [BZ_ATTRIBUTE_STRINGS] = {STRING, STRINGS}, [BZ_ATTRIBUTE_TENSOR] = {TENSOR, TENSOR},
        [BZ_ATTRIBUTE_GRAPH] = {GRAPH, GRAPH},      [BZ_ATTRIBUTE_TYPE] = {TYPE_PROTO, TYPE_PROTO}};
    int field = fields[a->kind][a->is_list];
    bz_text out = {0}, graph = {0};
    bool ok = true;
    put_string(&out, ATTRIBUTE_NAME, strcmp(a->name, "sparse_value") == 0 ? "value" : a->name); /* it is dense now */
    bz_put_varint(&out, TYPE, field - 1);
    for (size_t i = 0; i < a->count; i++)
        switch (a->kind) {
        case BZ_ATTRIBUTE_INTS: bz_put_varint(&out, field, a->ints[i]); break;
        case BZ_ATTRIBUTE_FLOATS: bz_put_float(&out, field, a->floats[i]); break;
        case BZ_ATTRIBUTE_STRINGS: bz_put_bytes(&out, field, a->strings[i]); break;
        case BZ_ATTRIBUTE_TENSOR: put_tensor(&out, field, "", a->tensor); break;
        case BZ_ATTRIBUTE_TYPE: put_type(&out, field, a->type); break;
        case BZ_ATTRIBUTE_GRAPH:
            ok = put_graph(w, &graph, a->graph, a->name);
            bz_put_message(&out, field, &graph);
            break;
        }
    bz_put_message(node, NODE_ATTRIBUTES, &out);
    return ok;
}

static bool import_opset(writer *w, const char *domain, int version) {
    for (size_t i = 0; i < w->opsets.count; i++)
        if (strcmp(w->opsets.items[i].domain, domain) == 0) {
            w->opsets.items[i].version = (int)bz_max(w->opsets.items[i].version, version);
            return true;
        }
    return bz_push(&w->opsets, w->err, (opset){domain, version});
}

static void put_operands(const writer *w, bz_text *node, int number, bz_ids ids) {
    for (int i = 0; i < ids.count; i++)
        put_string(node, number, ids.items[i] == BZ_ABSENT ? "" : w->names[ids.items[i]]);
}

static bool put_node(writer *w, bz_text *graph, const bz_source_node *node) {
    const char *name = bz_names_take(&w->node_names, node->name, w->err);
    if (!name || !import_opset(w, node->domain, node->opset))
        return false;
    bz_text out = {0};
    put_operands(w, &out, NODE_INPUTS, node->inputs);
    put_operands(w, &out, NODE_OUTPUTS, node->outputs);
    put_string(&out, NODE_NAME, name);
    put_string(&out, NODE_OP, node->op);
    if (*node->domain)
        put_string(&out, NODE_DOMAIN, node->domain);
    bool ok = true;
    for (int i = 0; ok && i < node->attribute_count; i++)
        ok = put_attribute(w, &out, &node->attributes[i]);
    bz_put_message(graph, GRAPH_NODES, &out);
    return ok;
}

/* A subgraph cannot give an initializer as it is, once that has moved to the main graph. */
static bool put_output(writer *w, bz_text *out, const bz_source_graph *graph, int id) {
    const char *name = w->names[id];
    if (graph->index != 0 && w->model->values[id].initializer) {
        if (!(name = bz_names_take(&w->value_names, name, w->err)))
            return false;
        bz_text copy = {0};
        put_string(&copy, NODE_INPUTS, w->names[id]);
        put_string(&copy, NODE_OUTPUTS, name);
        put_string(&copy, NODE_OP, "Identity");
        bz_put_message(out, GRAPH_NODES, &copy);
    }
    put_info(w, out, GRAPH_OUTPUTS, id, name);
    return true;
}

static bool put_graph(writer *w, bz_text *out, const bz_source_graph *graph, const char *name) {
    bool ok = true;
    put_string(out, GRAPH_NAME, name);
    for (int i = 0; ok && i < graph->node_count; i++)
        ok = put_node(w, out, &graph->nodes[i]);
    for (int i = 0; i < graph->inputs.count; i++)
        put_info(w, out, GRAPH_INPUTS, graph->inputs.items[i], w->names[graph->inputs.items[i]]);
    for (int i = 0; ok && i < graph->outputs.count; i++)
        ok = put_output(w, out, graph, graph->outputs.items[i]);
    return ok;
}

/* The oldest that has all the types of this opset, but none so old that initializers must be inputs. */
static int ir_version_for(int version) {
    return version <= 18 ? 8 : version <= 20 ? 9 : version <= 22 ? 10 : version <= 24 ? version - 12 : 13;
}

static void put_if_said(bz_text *out, int field, const char *text) {
    if (text && *text)
        put_string(out, field, text);
}

/* Programs keep their labels and settings in the properties. */
static void put_metadata(bz_text *head, const bz_metadata *metadata) {
    int64_t version = metadata->version ? strtoll(metadata->version, NULL, 10) : 0;
    put_if_said(head, MODEL_DOMAIN, metadata->domain);
    if (version)
        bz_put_varint(head, MODEL_VERSION, version);
    put_if_said(head, MODEL_DESCRIPTION, metadata->description);
    for (size_t i = 0; i < metadata->property_count; i++) {
        bz_text message = {0};
        put_string(&message, PROPERTY_KEY, metadata->properties[i].key);
        put_string(&message, PROPERTY_VALUE, metadata->properties[i].value);
        bz_put_message(head, MODEL_PROPERTIES, &message);
    }
}

static void put_head(const writer *w, bz_text *head, size_t graph_size) {
    int version = 0;
    for (size_t i = 0; i < w->opsets.count; i++)
        version = *w->opsets.items[i].domain ? version : w->opsets.items[i].version;
    bz_put_varint(head, MODEL_IR_VERSION, ir_version_for(version));
    put_string(head, MODEL_PRODUCER, "Braze");
    put_string(head, MODEL_PRODUCER_VERSION, BRAZE_VERSION);
    put_metadata(head, &w->model->metadata);
    for (size_t i = 0; i < w->opsets.count + !version; i++) {
        opset imported = i < w->opsets.count ? w->opsets.items[i] : (opset){"", OPSET_WITHOUT_NODES};
        bz_text message = {0};
        put_string(&message, OPSET_DOMAIN, imported.domain);
        bz_put_varint(&message, OPSET_VERSION, imported.version);
        bz_put_message(head, MODEL_OPSETS, &message);
    }
    bz_put_length(head, MODEL_GRAPH, graph_size);
}

bool bz_onnx_write_model(const bz_model *model, const char *path, bz_error *err) {
    writer w = {model, .err = err};
    bz_text head = {0}, graph = {0};
    const char *name = model->metadata.graph_name;
    bool ok = (w.names = bz_names_of_values(&w.value_names, model, err)) &&
              put_graph(&w, &graph, model->graphs[0], name && *name ? name : "main");
    put_if_said(&graph, GRAPH_DESCRIPTION, model->metadata.graph_description);
    for (int id = 0; ok && id < model->value_count && graph.size <= INT32_MAX; id++)
        if (w.names[id] && model->values[id].initializer)
            put_tensor(&graph, GRAPH_INITIALIZERS, w.names[id], model->values[id].initializer);
    put_head(&w, &head, graph.size);
    ok = ok && bz_text_get(&head, err) && bz_text_get(&graph, err) &&
         (head.size + graph.size <= INT32_MAX ||
          bz_fail(err, BRAZE_UNSUPPORTED, "the model is larger than the 2 GiB that one ONNX file holds")) &&
         bz_file_write(path, (bz_span[]){{head.bytes, head.size}, {graph.bytes, graph.size}}, 2, err);
    bz_text_free(&head);
    bz_text_free(&graph);
    bz_names_free(&w.value_names);
    bz_names_free(&w.node_names);
    bz_free(w.opsets.items);
    return ok;
}
