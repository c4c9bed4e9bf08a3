/* A model that is only looked at and written out: what the C API's graph is. */
#ifndef BZ_CONVERT_GRAPH_H
#define BZ_CONVERT_GRAPH_H

#include "base/budget.h"
#include "base/tensors/example.h"
#include "base/text.h"
#include "base/value.h"
#include "formats/storage.h"
#include "ir/model.h"
#include "os/file.h"

struct braze_graph {
    bz_model *file;
    bz_model model; /* the file's, with the weights that have been set */
    bz_source_value *values;
    bool is_caffe2;
    const char *init; /* the path of the init net, or "" */
    BZ_LIST(braze_value *) weights;
    bz_budget *budget; /* the one in use when it was opened, if any */
    bz_text text;      /* for the API to hand out */
    bz_arena arena;
};

/* From `path`, or else from `bytes`. */
braze_graph *bz_source_open(const char *path, bz_span bytes, bz_model_parts parts, bz_error *err);
void bz_source_close(braze_graph *graph);
bool bz_source_set_weight(braze_graph *graph, const char *name, braze_value *value, bz_error *err);

/* What is asked of a graph. Zero asks for all of it, in the default format. It borrows its strings. */
typedef struct bz_graph_request {
    const char *format;
    BZ_LIST(const char *) patterns;
    BZ_LIST(int64_t) indices;
    BZ_LIST(bz_example) examples;
    bool opens_steps; /* the length of a recurrent net's sequences is free, whatever the examples say */
} bz_graph_request;

/* Adds one of the settings that braze.h lists. */
bool bz_graph_request_set(bz_graph_request *request, const char *name, const char *value, bz_error *err);
void bz_graph_request_free(bz_graph_request *request);

/* Some nodes of the main graph. */
typedef struct bz_selection {
    bool *chosen;           /* by node */
    bool *needed;           /* those, and the nodes that compute constants for them */
    bz_ids inputs, outputs; /* the values that cross the border of the needed nodes */
    bool is_whole;
} bz_selection;

bool bz_select_nodes(const bz_model *model, const bz_graph_request *request, bz_arena *arena, bz_selection *selection,
                     bz_error *err);

bool bz_source_describe(const braze_graph *graph, const bz_graph_request *request, bz_text *out, bz_error *err);
/* `report` gets a line for each file written. After a failure it is empty, or else it holds the message in full, which
 * may be too long for `err`. */
bool bz_source_save(const braze_graph *graph, const bz_graph_request *request, const char *path, bz_text *report,
                    bz_error *err);

/* What a node reads: its inputs, and then what its subgraphs capture. Some may be BZ_ABSENT. */
static inline int bz_read_count(const bz_source_node *node) { return node->inputs.count + node->captures.count; }
static inline int bz_read_at(const bz_source_node *node, int index) {
    return index < node->inputs.count ? node->inputs.items[index] : node->captures.items[index - node->inputs.count];
}

#endif
