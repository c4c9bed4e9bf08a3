/* A piece of the core graph that an engine is asked to run as one step. */
#ifndef BZ_ENGINE_PROBLEM_H
#define BZ_ENGINE_PROBLEM_H

#include "ir/view.h"

typedef enum bz_precision { BZ_FP32, BZ_TF32, BZ_BF16, BZ_FP16 } bz_precision;

typedef enum bz_activation {
    BZ_ACTIVATION_NONE,
    BZ_ACTIVATION_RELU,
    BZ_ACTIVATION_CLAMP, /* to [low, high] */
    BZ_ACTIVATION_LEAKY, /* x < 0 ? low * x : x */
    BZ_ACTIVATION_SIGMOID,
    BZ_ACTIVATION_TANH,
    BZ_ACTIVATION_SILU,
    BZ_ACTIVATION_HARD_SWISH,
    BZ_ACTIVATION_GELU,
    BZ_ACTIVATION_GELU_TANH,
} bz_activation;

/* What follows a float product or convolution: activation(result + bias + residual), all of the result's type.
 * `bias` and `residual` are positions among the problem's inputs, or 0 when absent. Both are dense: the bias has one
 * element for each position of the result's last axis, and the residual as many as the result. */
typedef struct bz_epilogue {
    int bias, residual;
    bz_activation activation;
    float low, high;
    const struct bz_rescaling *rescaling; /* of a product of 8-bit integers: see engine/rescaling.h */
} bz_epilogue;

/* Either an anchor (a structured or composite node) with its epilogue, or a group of fusible nodes.
 *
 * An anchor's inputs come first, in its own order, and may have any strides: an engine declines those that it cannot
 * read, and is asked again with dense ones. Its one output is dense: a view whose value is the anchor and
 * whose root is the last of its nodes.
 * An anchor with siblings (ir/recurrence.h) has no epilogue, and an output for each sibling that is live.
 * A group's inputs and outputs are all dense, each its own root. Outputs never overlap inputs, but that the one
 * output of a group of maps may be exactly an input of the same shape, and that of a scatter its data.
 *
 * A root is aligned to BZ_ALIGNMENT, or, when it is a graph's input or output or a
 * constant on the host, to 16 bytes on a GPU and its element's size on the host.
 *
 * The problem and its graph outlive the kernels built for it. */
typedef struct bz_problem {
    bz_graph *graph; /* an engine may narrow its extents and add constants to it */
    bz_value anchor; /* NULL in a group */
    bz_epilogue epilogue;
    const bz_value *nodes; /* all that the step computes, producers first */
    int node_count;
    const bz_view *inputs, *outputs;
    int input_count, output_count;
    bz_precision precision; /* what the user allows; types in the graph already reflect bf16 and fp16 */
    bool deterministic;
} bz_problem;

/* Equal for problems that the same choices suit: it covers operations, types, shapes, strides and options. */
bz_hash bz_problem_key(const bz_problem *p);
/* An operand with the dimensions and strides that it has at the example extents, and no data. */
static inline bz_tensor bz_problem_example(const bz_problem *p, const bz_view *operand) {
    return bz_view_tensor(operand, p->graph->variables.example, NULL);
}
unsigned bz_problem_variables(const bz_problem *p); /* the bz_dim_sources of all in it that still varies */
bool bz_problem_varies(const bz_problem *p);
/* Makes numbers of all its extents, for an engine that needs them. Do so in `build`, not in `propose`. */
void bz_problem_fix(const bz_problem *p);
/* The least work that it takes, at the example extents. */
double bz_problem_flops(const bz_problem *p);
double bz_problem_bytes(const bz_problem *p);
/* The first node that can meet this fault. */
bz_value bz_problem_culprit(const bz_problem *p, bz_fault fault);
const char *bz_activation_name(bz_activation activation);

#endif
