/* Lowering a model piece by piece. A segment is a run of nodes whose shapes follow from what is known when it starts.
 * It ends before a node that needs the host, or before one that demands the elements of a value computed from data. */
#ifndef BZ_LOWER_SEGMENT_H
#define BZ_LOWER_SEGMENT_H

#include "lower/site.h"
#include "os/lock.h"

/* What follows from a model's structure alone, for each value. */
typedef struct bz_value_facts {
    int graph;    /* the index of the graph that defines it */
    int last_use; /* the last node of that graph that reads it, or INT_MAX if it is needed to the end */
    int depth;    /* if it is made from weights alone, the length of the longest chain to it; else BZ_ABSENT */
    bool is_input;
} bz_value_facts;

/* By value number. The caller frees it. */
bz_value_facts *bz_find_facts(const bz_model *model, bz_error *err);

typedef struct bz_bound {
    const char *name; /* of a dimension */
    int64_t largest;
} bz_bound;

/* How a run adds to state that is not empty; otherwise zeros. */
typedef struct bz_growth {
    int64_t length, fresh; /* what it has, and what it gains */
    int64_t bound;         /* the longest that a new plan is to serve */
} bz_growth;

/* Where a run stands. */
typedef struct bz_scope {
    const bz_model *model;
    const bz_value_facts *facts;
    const bz_source_graph *graph;
    bz_ids results;              /* the values that the graph is to give */
    int start;                   /* the next node */
    braze_value *const *slots;   /* the values so far, by number */
    braze_value *const *answers; /* on the host, to the demands that this node has made so far */
    int answer_count;
    const bz_bound *bounds;
    int bound_count;
    /* bz_differentiate, which lies in a layer beside this one. */
    void (*differentiate)(bz_graph *g, int output_count, const bz_value *outputs, const bz_value *seeds, int wrt_count,
                          const bz_value *wrt, bz_value *gradients);
    bool has_state;
    bz_growth growth;
    bool is_on_cpu; /* see bz_defer_on_cpu */
    bool is_sketch; /* for a conversion, which needs the bodies of recurrent layers */
    bool is_for_gpu;
    bool is_unrounded; /* see bz_is_unrounded */
} bz_scope;

/* An import's source is a value's number, or one of these. */
enum {
    BZ_RANDOM_STATE = -1, /* uint64 {entropy, count of uses}, which the runtime supplies */
    BZ_FIRST_ANSWER = -2, /* and downwards */
};

typedef enum bz_import_kind {
    BZ_IMPORT_ABSENT,   /* a default or a value made from weights was used, so there must be no other */
    BZ_IMPORT_OPAQUE,   /* anything but a numeric tensor */
    BZ_IMPORT_TENSOR,   /* of this type and shape */
    BZ_IMPORT_ELEMENTS, /* and with these elements */
} bz_import_kind;

/* Something that a segment assumed of the run. */
typedef struct bz_import {
    int source;
    bz_import_kind kind;
    braze_dtype type;
    int rank, count;
    bz_dim *dims; /* `count` in all: the shape, then any elements, floats by their bits as float64 */
    int input;    /* of the core graph, or BZ_ABSENT */
    bz_logical_form logical;
} bz_import;

typedef enum bz_export_kind {
    BZ_EXPORT_OUTPUT,   /* output `index` of the core graph */
    BZ_EXPORT_ALIAS,    /* the slot `index` */
    BZ_EXPORT_FIXED,    /* `fixed` */
    BZ_EXPORT_EXTENTS,  /* like `fixed`, but with `dims` as its elements */
    BZ_EXPORT_SEQUENCE, /* of the exports just before it whose target is BZ_NEXT_ITEM */
} bz_export_kind;

enum { BZ_NEXT_ITEM = -3 };

/* A value that outlives its segment. */
typedef struct bz_export {
    int target; /* a value's number, BZ_FIRST_ANSWER for the demanded one, or BZ_NEXT_ITEM */
    bz_export_kind kind;
    int index;
    braze_value *fixed;
    const bz_dim *dims;
} bz_export;

typedef enum bz_ending { BZ_AT_END, BZ_AT_HOST_NODE, BZ_AT_DEMAND } bz_ending;

typedef struct bz_segment {
    BZ_LIST(bz_import) imports;
    BZ_LIST(bz_export) exports;
    bz_variables variables;    /* for which it is good; whoever narrows them further writes them back */
    int64_t fresh, most_fresh; /* what its run added to a state, and the bound on that once it has changed, or 0 */
    int stop;                  /* the node before which it ends */
    bz_ending ending;
    const bz_operator *host_row;
    bz_arena arena;
} bz_segment;

/* Lowers from scope->start on, and returns the core graph. A number that differs from what `previous`, if given, found
 * at the same place becomes an extent. `segment` starts as zeros, and needs bz_segment_free even after a failure. */
bz_graph *bz_lower_segment(const bz_scope *scope, const bz_segment *previous, bz_segment *segment, bz_error *err);
/* Whether all that the segment assumed holds in `scope`. If so, `extents` has the variables' values. */
bool bz_segment_fits(const bz_segment *segment, const bz_scope *scope, int64_t *extents);
/* Whether its ranges hold those of `other`, and it fits the run that `other` was made for. */
bool bz_segment_covers(const bz_segment *segment, const bz_segment *other);
void bz_segment_free(bz_segment *segment);

/* What bz_host_prepared has made for a model. Zero is empty. */
typedef struct bz_preparations {
    bz_mutex lock;
    bz_table by_node;
} bz_preparations;

void bz_preparations_free(bz_preparations *preparations);

/* What a host function asks of the runtime. */
typedef struct bz_host_call {
    const bz_model *model;
    braze_value *const *inputs;
    braze_value **outputs;
    void *runtime;
    braze_value *(*fetch)(void *runtime, braze_value *value, bz_error *err);
    bool (*run)(void *runtime, const bz_source_graph *body, braze_value *const *inputs, braze_value **outputs,
                bz_error *err);
    const bz_value_facts *facts;
    bz_preparations *preparations;
    const void **prepared; /* where this thread remembers the node's */
    const struct bz_host_services *services;
} bz_host_call;

/* Runs a node's host function. On success each output that the node has is set. Any that is set is the caller's. */
bool bz_run_on_host(const bz_source_node *node, const bz_operator *row, bz_host_call *call, bz_error *err);

#endif
