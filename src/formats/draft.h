/* A model while a reader puts it together. The reader defines values and adds nodes in any order; finishing a graph
 * sorts its nodes and works out what its subgraphs capture. Nothing here knows a file format. */
#ifndef BZ_FORMATS_DRAFT_H
#define BZ_FORMATS_DRAFT_H

#include "formats/storage.h"
#include "ir/model.h"

typedef struct bz_draft_graph {
    bz_source_graph graph; /* the reader sets its inputs and outputs */
    BZ_LIST(bz_source_node) nodes;
    bz_ids captures; /* what it uses from outside, once finished */
} bz_draft_graph;

typedef struct bz_draft_value {
    const bz_draft_graph *owner;
    size_t seen; /* the last `visit` that listed it */
} bz_draft_value;

/* Starts as zero but for `storage`, which comes to own all that the model points to. */
typedef struct bz_draft {
    bz_storage *storage;
    BZ_LIST(bz_source_value) values;
    BZ_LIST(bz_draft_value) notes; /* one for each value */
    BZ_LIST(bz_draft_graph *) graphs;
    size_t visit;
} bz_draft;

bz_draft_graph *bz_draft_add_graph(bz_draft *draft, bz_error *err);
bool bz_draft_add_value(bz_draft *draft, const bz_draft_graph *owner, const char *name, int *id, bz_error *err);
/* For a reader that knows the count before it reads the nodes. */
bool bz_draft_check_node_count(size_t count, bz_error *err);
/* The graphs among its attributes are drafts, and finished. */
bool bz_draft_add_node(bz_draft *draft, bz_draft_graph *graph, bz_source_node node, bz_error *err);
/* Keeps the order of nodes that are sorted already, and refuses a cycle. */
bool bz_model_draft_finish_graph(bz_draft *draft, bz_draft_graph *graph, bz_error *err);
/* Sets the model's graphs and values. */
bool bz_model_draft_finish(bz_draft *draft, bz_model *model, bz_error *err);
void bz_model_draft_free(bz_draft *draft);

#endif
