/* The core graph: a few operations on numeric tensors, into which every source operator is lowered.
 *
 * A node has one result and never changes, so a value is a pointer to its node. Nodes are made through ir/build.h, in
 * an order where producers come first, and equal nodes are one node. Every value is logically row-major: a layout is a
 * transposition, and windowed operations take their channels last. Sums over float16 and narrower types accumulate in
 * float32 or better. */
#ifndef BZ_IR_GRAPH_H
#define BZ_IR_GRAPH_H

#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "ir/dim.h"
#include "ir/function.h"

typedef enum bz_op {
    /* Leaves. */
    BZ_OP_INPUT,     /* .index */
    BZ_OP_CONSTANT,  /* dense elements at `data` */
    BZ_OP_EXTENT,    /* the int64 scalar .extent */
    BZ_OP_IOTA,      /* the int64 vector 0, 1, 2, ... */
    BZ_OP_PARAMETER, /* what a recurrence gives its body in each step; .parameter */
    /* Views, which only rename elements. */
    BZ_OP_RESHAPE,
    BZ_OP_TRANSPOSE, /* axis i of the result is axis .order[i] of the input */
    BZ_OP_SLICE,     /* .slice */
    BZ_OP_BROADCAST, /* same rank; dimensions of 1 are repeated */
    /* Fusible. Where inputs "broadcast", they have the result's rank, and each dimension is the result's or 1. */
    BZ_OP_MAP,    /* .function of inputs that broadcast */
    BZ_OP_REDUCE, /* .reduce; the reduced axes stay, as 1 */
    BZ_OP_PAD,    /* (x, scalar fill): .before[axis] elements come first, and the result's shape tells the rest */
    BZ_OP_CONCAT, /* along .axis */
    /* (data, int64 indices): result[.., i, ..] = data[.., indices[.., i, ..], ..] along .axis; the other axes
     * broadcast. An index counts from the back when negative, and out of range is a fault. */
    BZ_OP_GATHER,
    /* Composites: fusible, but whole, so that an engine can claim them. */
    BZ_OP_SOFTMAX,    /* .softmax */
    BZ_OP_LAYER_NORM, /* (x, scale, bias) over the axes from .norm.axis on; scale and bias broadcast */
    /* Structured. */
    BZ_OP_MATMUL, /* [.., M, K] by [.., K, N]; the batch axes broadcast. 8-bit integers, of either sign, give int32. */
    BZ_OP_CONV,   /* x [N, spatial.., C] with w [O, kernel.., C / groups] gives [N, spatial.., O]; .window */
    BZ_OP_CONV_TRANSPOSE, /* (dy, w): the gradient of the convolution .window for its x, whose shape is the result's */
    BZ_OP_CONV_WEIGHTS,   /* (dy, x): the gradient of that convolution for its w */
    BZ_OP_POOL,           /* .window over x [N, spatial.., C] */
    /* q [B, S, H, D], k [B, T, G, D], v [B, T, G, E] and perhaps a bias that broadcasts to [B, H, S, T], all of one
     * type, give softmax(scale * q k + bias) v as [B, S, H, E]. Head h uses group h / (H / G).
     * A bias at or below bz_hiding_bias takes the place of its score, whatever the key holds. Where the bias is
     * -infinity, or .attention.causal hides the key, the value is not read either.
     * In place of a bias and of .causal there may be int64 *ends* that broadcast to [B, 1, S, 1]: a query sees only the
     * keys before its end. They may lie outside 0 to T, but must not fall along S. */
    BZ_OP_ATTENTION,
    /* (data, int64 indices, updates): data, with updates[.., i, ..] combined into [.., indices[.., i, ..], ..] along
     * .scatter.axis. The indices broadcast to the updates, whose other axes are no longer than those of data, and are
     * checked as in a gather. */
    BZ_OP_SCATTER,
    BZ_OP_SCAN,    /* .scan */
    BZ_OP_ARGSORT, /* int64 positions of the first elements in stable order along .sort.axis; NaN is the largest */
    /* (codes, scales, zeros, factors): rows of weights, each (number - zero) * scale * factor in float32. A row of
     * `codes` holds the numbers in .quantised.format, of ir/quantised/formats.h. It has a scale and a zero for each
     * block of them, and one factor. Each of those three may also be one number for all rows. */
    BZ_OP_DEQUANTISE,
    BZ_OP_RECURRENCE, /* one result of a loop with any body: see ir/recurrence.h */
    BZ_OP_CELLS,      /* one result of a loop over one of the usual cells, or of its gradient: see ir/cells.h */
    /* .collective, among the ranks of a job: see ir/collective.h. Never merged or dropped, and run in the order made.
     */
    BZ_OP_COLLECTIVE,
    BZ_OP_END
} bz_op;

/* A bias so low that adding a score to it would leave no trace, or else the lowest that the type has. */
static inline double bz_hiding_bias(braze_dtype type) { return type == BRAZE_FLOAT16 ? -65504 : -0x1p59; }

typedef enum bz_reduction {
    BZ_REDUCE_SUM,
    BZ_REDUCE_MEAN, /* truncates on integers */
    BZ_REDUCE_PRODUCT,
    BZ_REDUCE_MAX, /* passes NaN; of nothing, the type's lowest value or -infinity */
    BZ_REDUCE_MIN,
    BZ_REDUCE_ARGMAX, /* the int64 position of the first largest, or of the first NaN */
    BZ_REDUCE_ARGMIN,
    BZ_REDUCE_LAST, /* in a scatter only: the update replaces the element */
} bz_reduction;

typedef enum bz_collective {
    BZ_COLLECTIVE_ALL_REDUCE,
    BZ_COLLECTIVE_BROADCAST,
    BZ_COLLECTIVE_ALL_GATHER,
    BZ_COLLECTIVE_SEND,
    BZ_COLLECTIVE_RECEIVE,
    BZ_COLLECTIVE_START, /* an all-reduce whose result may be read only after its */
    BZ_COLLECTIVE_AWAIT, /* (that result, its input), which gives the scalar true */
} bz_collective;

typedef enum bz_cell {
    BZ_CELL_TANH,
    BZ_CELL_RELU,
    BZ_CELL_GRU,             /* resets the product of the state and the weights */
    BZ_CELL_GRU_RESET_FIRST, /* resets the state before that product */
    BZ_CELL_LSTM,
} bz_cell;

enum { BZ_MAX_SPATIAL = 4 };

/* Result position p reads x at p * stride + k * dilation - before, for k below the kernel's size. The result's shape
 * tells how far that goes. Positions outside x count as zeros in a convolution, and are left out of a pool. */
typedef struct bz_window {
    int64_t kernel[BZ_MAX_SPATIAL], strides[BZ_MAX_SPATIAL], dilations[BZ_MAX_SPATIAL], before[BZ_MAX_SPATIAL];
    int64_t groups;
    /* Of a pool: SUM, MEAN (of the positions inside x), MAX, or ARGMAX (row-major position among x's spatial axes). */
    bz_reduction reduction;
} bz_window;

/* Hashed by its bytes, so what is unused stays zero. */
typedef union bz_parameters {
    struct {
        bz_dim starts[BZ_MAX_RANK];
        int64_t steps[BZ_MAX_RANK]; /* not zero; may be negative */
    } slice;
    struct {
        bz_hash content;
        bool borrowed; /* from the model, so it needs no copy in another graph */
    } constant;
    int index, axis;
    int result; /* which of its siblings a node is */
    bz_dim extent;
    int order[BZ_MAX_RANK];
    bz_dim before[BZ_MAX_RANK];
    bz_function function;
    bz_window window;
    struct {
        bz_reduction kind;
        unsigned axes; /* a bit for each; only one for ARGMAX and ARGMIN */
    } reduce;
    struct {
        int axis;
        bool logarithm;
    } softmax;
    struct {
        double epsilon;
        int axis;
        bool centred; /* false leaves the mean in: RMS normalisation */
    } norm;
    struct {
        double scale;
        bool causal;  /* query s sees the keys up to s + T - S. A query that sees no key gives NaN, as softmax does, */
        bool guarded; /* or zeros if this is set. A bias of -infinity hides a key too. */
        bool zeroes_nan; /* implies guarded: a query whose softmax is NaN for any reason gives zeros */
    } attention;
    struct {
        int axis;
        bz_reduction kind; /* LAST, SUM, PRODUCT, MAX or MIN */
        bool is_distinct;  /* it replaces, and no two updates are for one element */
    } scatter;
    struct {
        int axis;
        bz_reduction kind; /* SUM or PRODUCT */
        bool exclusive, reverse;
    } scan;
    struct {
        int axis;
        bool descending;
    } sort;
    struct {
        int64_t block;
        int format;
        int zero_bits;     /* if not 0, the zeros are packed into bytes, the lowest bits first */
        bool allows_bytes; /* a product by it may round its other operand to 8 bits, block by block */
        bool in_each_run;  /* it counts as data, so it is never stored unpacked */
    } quantised;
    struct {
        int depth, index;
        int serial; /* keeps the bodies of different loops apart */
    } parameter;
    struct {
        int result, depth, states, sequences, operands;
        bool reverse;
    } recurrence;
    struct {
        int result;
        bz_cell kind;
        bool reverse;  /* the first direction starts with the last step; a second goes the other way */
        bool backward; /* it is the gradient */
    } cells;
    struct {
        bz_collective kind;
        bz_reduction reduction;
        int peer, tag; /* the root, source or destination; and what a send and its receive agree on */
        int serial;    /* tells equal ones apart */
    } collective;
} bz_parameters;

/* The most that a value depends on. */
typedef enum bz_dependence { BZ_ON_NOTHING, BZ_ON_EXTENTS, BZ_ON_DATA } bz_dependence;

typedef const struct bz_node *bz_value;

typedef struct bz_node {
    bz_op op;
    braze_dtype type;
    bz_shape shape;
    int input_count;
    const bz_value *inputs;
    bz_parameters as;
    const void *data;
    bz_dependence dependence;
    unsigned variables; /* the bz_dim_sources of its shape, and of that of anything it is made from */
    int depth;          /* of the innermost loop from whose parameters it follows; 0 outside all bodies */
    int id;             /* position in the graph */
    bz_hash hash;       /* of how it is computed; for a constant, the same in every graph of one model */
    const char *origin; /* the source node's name, for people */
} bz_node;

typedef BZ_LIST(bz_value) bz_values;

struct bz_graph {
    bz_values nodes, inputs, outputs;
    bz_variables variables;
    int collectives;    /* how many there are; one whose serial is not below this has been taken back */
    const char *origin; /* given to new nodes */
    bz_error error;     /* the first failure */
    bz_table by_hash;
    bz_arena arena;
};

bz_graph *bz_graph_create(bz_error *err);
void bz_graph_destroy(bz_graph *g);
/* Records a failure, unless there is one already. From then on the builder returns only the value returned here: a
 * float32 scalar whose unused dimensions read as 1, so that a lowering can run to its end unchecked. */
BZ_PRINTF(3) bz_value bz_graph_fail(bz_graph *g, braze_status status, const char *format, ...);
static inline bool bz_graph_failed(const bz_graph *g) { return g->error.status != BRAZE_OK; }
/* `size` zeroed bytes for each of `count` items that live as long as the graph; NULL after recording a failure. */
void *bz_graph_allocate(bz_graph *g, size_t count, size_t size);

const char *bz_op_name(bz_op op);
static inline bool bz_op_is_view(bz_op op) { return op >= BZ_OP_RESHAPE && op <= BZ_OP_BROADCAST; }
static inline bool bz_op_is_composite(bz_op op) { return op == BZ_OP_SOFTMAX || op == BZ_OP_LAYER_NORM; }
static inline bool bz_op_is_structured(bz_op op) { return op >= BZ_OP_MATMUL; }
static inline bool bz_is_map(bz_value v, bz_function f) { return v->op == BZ_OP_MAP && v->as.function == f; }
/* Which fourth input an attention has, if any. */
static inline bool bz_has_key_ends(bz_value v) { return v->input_count > 3 && v->inputs[3]->type == BRAZE_INT64; }
static inline bool bz_has_key_bias(bz_value v) { return v->input_count > 3 && !bz_has_key_ends(v); }
/* Known before any run. Only small ones are computed while building; the rest wait for the engine that packs them. */
static inline bool bz_is_constant(bz_value v) { return v->dependence == BZ_ON_NOTHING; }
/* Whether every element is one known number, which is then stored in `number`. */
bool bz_is_uniform(bz_value v, double *number);
/* A negative `axis` counts from the back. */
static inline bz_dim bz_size(bz_value v, int axis) {
    int at = axis < 0 ? axis + v->shape.rank : axis;
    return at >= 0 && at < v->shape.rank ? v->shape.dims[at] : bz_dim_of(1);
}

/* For each node by id, how many inputs of live nodes and how many graph outputs name it; 0 marks a dead node.
 * A collective counts as an output too. The caller frees it. */
int *bz_graph_count_uses(const bz_graph *g, bz_error *err);
/* One line for each live node. */
void bz_graph_print(const bz_graph *g, bz_text *out);

/* Builds a graph again, node by node, which is how passes work. The rule gets a live node of the old graph and its
 * inputs in the new one, and returns the node's value in the new one, with the same shape; bz_copy_node changes
 * nothing. A graph output that comes back with another type is cast to the old one. */
typedef struct bz_rewriter {
    const bz_graph *old;
    bz_graph *graph;
    const int *uses;  /* of the old nodes */
    bz_value *mapped; /* the new value of each old node so far */
    void *state;      /* the rule's own */
} bz_rewriter;
typedef bz_value bz_rule(bz_rewriter *r, bz_value node, const bz_value *inputs);
/* On success replaces *g and destroys the old graph. A NULL rule only drops dead nodes. */
bool bz_graph_rewrite(bz_graph **g, bz_rule *rule, void *state, bz_error *err);

#endif
