/* Translating a model from one format's operators into the other's.
 *
 * A node that has a rule becomes its like in the target, whatever its sizes. Any other node, and any case that a rule
 * leaves alone, is written as its lowering: the dialect spells out each core operation. So all that Braze runs in a
 * plan converts, and means what it does here. Nodes that need no data become weights.
 *
 * Values of the target are known by number. Failures are remembered, and later calls do nothing. */
#ifndef BZ_CONVERT_TRANSLATION_H
#define BZ_CONVERT_TRANSLATION_H

#include "convert/constants.h"
#include "convert/sketch.h"
#include "formats/draft.h"
#include "lower/ops/common/window.h"

typedef struct bz_translation bz_translation;

typedef struct bz_node_rule {
    const char *op; /* without any 1D, 2D or 3D */
    /* Gives some of the node's outputs, or none. NULL says that the lowering is the same whatever the sizes. */
    void (*write)(bz_translation *t, bz_site *n);
    bool has_subgraphs; /* so that it serves where the node cannot be lowered, and only there */
} bz_node_rule;

typedef struct bz_dialect {
    const char *name, *domain;
    int opset;
    const char *source_domain; /* of the rules */
    const bz_node_rule *rules; /* ended by one with no name */
    const char *identity;      /* the operator */
    const char *permutation;   /* the attribute of Transpose */
    bool (*has_type)(braze_dtype type);
    /* The size along an axis, as a vector of one. */
    int (*size_of)(bz_translation *t, int x, int axis);
    /* As numpy.take, by a vector. */
    int (*take)(bz_translation *t, int x, int indices, int axis);
    /* A core operation that core.c leaves to the dialect; or BZ_ABSENT, with or without a refusal. */
    int (*write)(bz_translation *t, bz_value v);
} bz_dialect;

extern const bz_dialect bz_onnx_dialect, bz_caffe2_dialect;
extern const bz_node_rule bz_rules_to_onnx[], bz_rules_to_caffe2[];

typedef struct bz_refusal {
    const bz_source_node *first;
    const char *reason;
    int count;
} bz_refusal;

struct bz_translation {
    const bz_dialect *dialect;
    bz_sketch *sketch;
    bz_graph *g; /* the sketch's, which also holds the first failure */
    bz_storage storage;
    bz_draft draft;
    bz_draft_graph *graph; /* the one being written */
    int *targets;          /* for each source value, its number in the target plus one, or 0 */
    int batch, batch_axis; /* an input that has the batch, or BZ_ABSENT */
    bz_table constants;    /* target values, by a core constant's hash */
    bz_table weight_names; /* by the same */
    bz_table transposed;   /* what each of the target's transpositions does */
    BZ_LIST(bz_refusal) refusals;
    bz_constants computed;

    /* The source node in hand. */
    const bz_source_node *node;
    int first_value;  /* of those made for it */
    bool has_guesses; /* the shape of one of its inputs is not sure */
    bool is_refused;
    bz_table written; /* target values, by a core value's hash */
    int depth;
};

static inline int bz_id_at(bz_ids ids, int index) { return index < ids.count ? ids.items[index] : BZ_ABSENT; }

/* translate.c */

/* On success `target` has the selection in the dialect's operators. It lives as long as `t` and the sketch. When
 * something cannot be expressed, `refusals` lists it all and `err` says only that. */
bool bz_translate(bz_translation *t, const bz_selection *selection, bz_model *target, bz_text *refusals, bz_error *err);
void bz_translation_free(bz_translation *t);
void bz_give(bz_translation *t, int index, int value);
/* Gives the first operand with these axes, or with all reversed if there are none. */
void bz_give_transpose(bz_translation *t, int rank, bz_int_list axes);
/* Takes a subgraph's nodes in hand, one by one, and then their owner again. */
void bz_translate_nodes(bz_translation *t, const bz_source_graph *graph);

/* scan.c */
void bz_write_recurrence(bz_translation *t, bz_site *n);

/* refusals.c */

/* Notes why the node in hand cannot be expressed, and is BZ_ABSENT. */
BZ_PRINTF(2) int bz_refuse(bz_translation *t, const char *format, ...);
int bz_refuse_guess(bz_translation *t);

/* emit.c */

#define BZ_IDS(...) ((bz_ids){(const int[]){__VA_ARGS__}, (int)BZ_COUNT(((const int[]){__VA_ARGS__}))})
#define BZ_INTS(...) ((bz_int_list){(const int64_t[]){__VA_ARGS__}, (int)BZ_COUNT(((const int64_t[]){__VA_ARGS__}))})

/* Adds a node, and gives its first output. The others have the numbers after it. */
int bz_emit_node(bz_translation *t, const char *op, bz_ids inputs, int output_count, const bz_attribute *graphs,
                 int graph_count);
static inline int bz_emit(bz_translation *t, const char *op, bz_ids inputs) {
    return bz_emit_node(t, op, inputs, 1, NULL, 0);
}
/* Each gives an attribute to the node that was added last. */
void bz_with_int(bz_translation *t, const char *name, int64_t value);
void bz_with_ints(bz_translation *t, const char *name, bz_int_list values);
void bz_with_float(bz_translation *t, const char *name, double value);
void bz_with_string(bz_translation *t, const char *name, const char *value);
/* The window's strides, and any dilations and groups, with its kernel under the name that the dialect has for it. */
void bz_with_window(bz_translation *t, const char *kernel, const bz_sliding *s);
void bz_with_pads(bz_translation *t, const bz_sliding *s);

/* A transposition of a transposition is one, or none. */
int bz_emit_transpose(bz_translation *t, int x, int rank, const int *order);
int bz_emit_moved_axis(bz_translation *t, int x, int rank, int from, int to);
int bz_emit_weight(bz_translation *t, const char *name, const bz_tensor *tensor);
/* Computes a core value that needs no data. */
int bz_emit_constant(bz_translation *t, const char *name, bz_value constant);
/* Nodes go into a new graph until it ends. The first gives the outer one, and the last the new one, or NULL. Each of
 * its outputs must be the result of one of its own nodes. */
bz_draft_graph *bz_begin_subgraph(bz_translation *t);
int bz_emit_input(bz_translation *t, braze_dtype type);
const bz_source_graph *bz_end_subgraph(bz_translation *t, bz_draft_graph *outer, bz_ids inputs, bz_ids outputs);
/* Drops the nodes that the graph's outputs do not need. */
void bz_finish_target_graph(bz_translation *t);

/* core.c */

/* Writes a core value, with all that lies between it and the inputs of the node in hand. */
int bz_write(bz_translation *t, bz_value v);
/* Such a value is written only when a node of the target reads it. */
bool bz_needs_no_data(const bz_translation *t, int source);
/* The target's value for a source value, and for an input of the node in hand. BZ_ABSENT stays so. */
int bz_translated(bz_translation *t, int source);
int bz_operand(bz_translation *t, int index);
/* Input `index` of the node in hand, if its elements are known for sure; else NULL. */
bz_value bz_constant_operand(bz_translation *t, int index);
int bz_emit_ints(bz_translation *t, bz_int_list values);
/* As bz_write, with its last axis moved to second place, and the way back for a value of the target. */
int bz_write_channels_first(bz_translation *t, bz_value v);
int bz_emit_channels_last(bz_translation *t, int x, int rank);
/* `v` repeated to this shape. */
int bz_write_broadcast(bz_translation *t, bz_value v, const bz_shape *shape);
/* An int64 vector. */
int bz_write_dims(bz_translation *t, int count, const bz_dim *dims);
/* The shape as a reshape's argument, with -1 for the one dimension that varies. False if more do. */
bool bz_shape_argument(const bz_shape *shape, int64_t *dims);
/* The window of a core convolution or pool with pads at both ends, and `x`, its input, without what the window never
 * reaches. For a transposed one, `extra` gets the result's size beyond the window's reach. False after refusing. */
bool bz_explicit_window(bz_translation *t, bz_value v, bz_sliding *s, bz_value *x, int64_t *extra);

#endif
