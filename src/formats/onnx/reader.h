/* What the parts of the ONNX reader share. Graphs hold nodes, nodes hold attributes or call functions, and both of
 * those hold graphs or nodes again, so the parts call each other. */
#ifndef BZ_FORMATS_ONNX_READER_H
#define BZ_FORMATS_ONNX_READER_H

#include "formats/draft.h"
#include "formats/onnx/tensor.h"

enum { BZ_ONNX_MAX_NESTING = 64 }; /* of subgraphs and function calls together */

typedef struct bz_onnx_reader {
    bz_storage *storage;
    bz_error *err;
    bz_draft draft;
    bz_arena scratch;   /* the items of tables */
    bz_table opsets;    /* the model's: domain -> int */
    bz_table functions; /* domain, name and overload -> the bz_span of a FunctionProto */
    int64_t ir_version;
    int nesting;
} bz_onnx_reader;

typedef struct bz_onnx_scope bz_onnx_scope;

/* An AttributeProto, and the scope that gives the names in it their meaning. */
typedef struct bz_onnx_argument {
    bz_span bytes;
    const bz_onnx_scope *scope;
} bz_onnx_argument;

/* One call of a function. */
typedef struct bz_onnx_call {
    const char *name;   /* of the calling node, which goes before the names inside */
    bz_table opsets;    /* domain -> int */
    bz_table arguments; /* attribute name -> bz_onnx_argument */
    bz_table results;   /* output name -> the caller's id */
} bz_onnx_call;

/* The names of a graph, or of a function's body. */
struct bz_onnx_scope {
    const bz_onnx_scope *outer; /* NULL in the main graph and in a function's body */
    const bz_onnx_call *call;   /* NULL outside functions */
    bz_draft_graph *graph;      /* where its nodes go: a function's join those of the caller */
    bz_table ids;               /* name -> int; BZ_ABSENT for an input that the caller left out */
};

/* onnx/model.c */
bool bz_onnx_read_model(bz_storage *storage, bz_span bytes, bz_model *model, bz_error *err);
/* Adds a model's graphs and values to another reader's draft, and gives its main graph. It points into `bytes`. */
bz_draft_graph *bz_onnx_read_embedded(bz_draft *draft, bz_span bytes, bz_error *err);
/* From the OperatorSetIdProto list in `field`. */
bool bz_onnx_read_opsets(bz_onnx_reader *r, const bz_message *m, int field, bz_table *opsets);
/* Puts a copy of `item` in the table. */
bool bz_onnx_remember(bz_onnx_reader *r, bz_table *table, bz_hash key, const void *item, size_t size);
/* Goes one level down; the caller lowers `nesting` again. */
bool bz_onnx_descend(bz_onnx_reader *r);
static inline bz_hash bz_onnx_key(bz_span name) { return bz_hash_bytes((bz_hash){0}, name.bytes, name.size); }
static inline bz_span bz_onnx_domain(bz_span name) { return bz_span_is(name, "ai.onnx") ? bz_span_of("") : name; }

/* onnx/metadata.c. From a ModelProto. */
bool bz_onnx_read_metadata(bz_storage *storage, bz_span bytes, bz_model *model, bz_error *err);

/* onnx/graph.c. `outer` is NULL for the main graph. */
const bz_source_graph *bz_onnx_read_graph(bz_onnx_reader *r, const bz_onnx_scope *outer, bz_span bytes);
/* The name that the model gets for one in this scope. */
const char *bz_onnx_full_name(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_span name);
bool bz_onnx_define(bz_onnx_reader *r, bz_onnx_scope *scope, bz_span name, int *id);
/* Looks outwards. NULL, after failing, when nothing has that name. */
const int *bz_onnx_resolve(bz_onnx_reader *r, const bz_onnx_scope *scope, const char *role, bz_span name);

/* onnx/node.c. Reads the NodeProto list in `field`, which may be in any order. */
bool bz_onnx_read_nodes(bz_onnx_reader *r, bz_onnx_scope *scope, const bz_message *m, int field);
bool bz_onnx_add_identity(bz_onnx_reader *r, const bz_onnx_scope *scope, int from, int to);

/* onnx/attribute.c. Both take a list of AttributeProto, and leave out references to what the caller did not give. */
bool bz_onnx_read_attributes(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_cursor list, bz_source_node *node);
bool bz_onnx_bind_arguments(bz_onnx_reader *r, const bz_onnx_scope *scope, bz_cursor list, bz_table *arguments);

/* onnx/function.c */
bool bz_onnx_add_function(bz_onnx_reader *r, bz_span bytes);
const bz_span *bz_onnx_find_function(const bz_onnx_reader *r, bz_span domain, bz_span name, bz_span overload);
/* Adds the function's nodes in place of `node`, whose name, inputs and outputs are set. */
bool bz_onnx_inline(bz_onnx_reader *r, const bz_onnx_scope *caller, bz_span function, const bz_source_node *node,
                    bz_cursor attributes);

#endif
