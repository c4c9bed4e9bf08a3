/* A model as its file has it. Readers resolve names, sort nodes and inline local functions; nothing changes after that.
 * Values are numbered across the whole model, subgraphs included, and each is defined once. */
#ifndef BZ_IR_MODEL_H
#define BZ_IR_MODEL_H

#include "base/memory.h"
#include "base/tensor.h"

enum { BZ_ABSENT = -1 }; /* an optional input or output that is left out; an unknown rank or dimension */

typedef struct bz_source_graph bz_source_graph;

/* What the file declares of a value. Any part may be unknown. Of a nested type, `kind` is that of the outermost
 * sequence or map, and the type and shape are those of the innermost tensors. */
typedef struct braze_type {
    braze_kind kind;
    bool optional;
    braze_dtype type; /* of the elements */
    int rank;
    const int64_t *dims;
    const char *const *dim_names;  /* NULL entries for the unnamed */
    braze_dtype key_type;          /* of a map */
    const struct braze_type *item; /* what the optional holds, or else the sequence or map; may be NULL */
} bz_declared;

typedef struct bz_source_value {
    const char *name;
    bz_declared declared;
    const bz_tensor *initializer; /* dense, or NULL. Of a graph input it is only the default. */
    int producer;                 /* index in its own graph's nodes; BZ_ABSENT for inputs and initializers */
} bz_source_value;

typedef enum bz_attribute_kind {
    BZ_ATTRIBUTE_INTS,
    BZ_ATTRIBUTE_FLOATS,
    BZ_ATTRIBUTE_STRINGS,
    BZ_ATTRIBUTE_TENSOR, /* a sparse one is made dense */
    BZ_ATTRIBUTE_GRAPH,
    BZ_ATTRIBUTE_TYPE,
} bz_attribute_kind;

/* A single number or string reads as a list of one. */
typedef struct bz_attribute {
    const char *name;
    bz_attribute_kind kind;
    size_t count;
    union {
        const int64_t *ints;
        const float *floats;
        const braze_string *strings; /* each also terminated */
        const bz_tensor *tensor;
        const bz_source_graph *graph;
        const bz_declared *type;
    };
    bool is_list; /* for writers, since ONNX and Caffe2 tell the two apart */
} bz_attribute;

typedef struct bz_ids {
    const int *items;
    int count;
} bz_ids;

typedef struct bz_source_node {
    const char *name;   /* the file's, or else that of its first output */
    const char *domain; /* "" for ONNX's default one */
    const char *op;
    int opset; /* of its domain */
    bz_ids inputs, outputs;
    bz_ids captures; /* values from outside that its subgraphs use, at any depth, each once */
    const bz_attribute *attributes;
    int attribute_count;
    const struct bz_operator *user_row; /* NULL, or the operator that the user has given for it */
} bz_source_node;

struct bz_source_graph {
    int index;                   /* below the model's graph_count; the main graph is 0 */
    const bz_source_node *nodes; /* producers before their users */
    int node_count;
    bz_ids inputs, outputs; /* before IR version 4, initializers are not among the inputs */
};

typedef struct bz_property {
    const char *key, *value;
} bz_property;

/* What a file says of itself. NULL where it says nothing. */
typedef struct bz_metadata {
    const char *producer, *producer_version, *graph_name, *graph_description, *domain, *description, *version;
    const bz_property *properties; /* with distinct keys */
    size_t property_count;
} bz_metadata;

typedef struct bz_model {
    const char *path;     /* for messages */
    const char *producer; /* with its version */
    const bz_source_graph *const *graphs;
    int graph_count;
    const bz_source_value *values;
    int value_count;
    bz_metadata metadata;
} bz_model;

#endif
