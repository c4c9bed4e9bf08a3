/* What the evaluator's files share: a way to walk over tensors, and the operations that each defines. */
#ifndef BZ_IR_EVALUATE_PARTS_H
#define BZ_IR_EVALUATE_PARTS_H

#include "ir/evaluate.h"

/* The arguments of bz_evaluate_node. The result is not empty. */
typedef struct bz_evaluation {
    bz_value node;
    const int64_t *extents;
    const bz_tensor *inputs, *result;
    bz_fault *fault;
    bz_error *err;
} bz_evaluation;

/* Visits the positions of a space in row-major order, and follows them in a tensor of the same rank. Where the tensor
 * has a dimension of 1 it broadcasts. After the last position comes the first again. */
typedef struct bz_walk {
    const bz_tensor *tensor;
    int64_t size;   /* of an element */
    int64_t offset; /* in elements */
    int64_t position[BZ_MAX_RANK], dims[BZ_MAX_RANK], strides[BZ_MAX_RANK];
} bz_walk;

static inline bz_walk bz_walk_over(const bz_tensor *space, const bz_tensor *tensor) {
    bz_walk walk = {.tensor = tensor, .size = bz_dtype_size(tensor->type)};
    for (int axis = 0; axis < tensor->rank; axis++) {
        walk.dims[axis] = space->dims[axis];
        walk.strides[axis] = tensor->dims[axis] == 1 ? 0 : tensor->strides[axis];
    }
    return walk;
}

static inline void bz_walk_next(bz_walk *walk) {
    for (int axis = walk->tensor->rank - 1; axis >= 0; axis--) {
        walk->offset += walk->strides[axis];
        if (++walk->position[axis] < walk->dims[axis])
            return;
        walk->offset -= walk->strides[axis] * walk->dims[axis];
        walk->position[axis] = 0;
    }
}

/* The element that lies `ahead` elements in memory from the walk's position. */
static inline void *bz_walk_element(const bz_walk *walk, int64_t ahead) {
    return (char *)walk->tensor->data + (walk->offset + ahead) * walk->size;
}
static inline bz_scalar bz_walk_load(const bz_walk *walk, int64_t ahead) {
    return bz_scalar_load(walk->tensor->type, bz_walk_element(walk, ahead));
}
static inline void bz_walk_store(const bz_walk *walk, int64_t ahead, bz_scalar value) {
    bz_scalar_store(walk->tensor->type, bz_walk_element(walk, ahead), value);
}

/* `tensor` with the dimensions in `axes`, a bit for each, made 1: the space of its lanes along them. */
static inline bz_tensor bz_tensor_without(const bz_tensor *tensor, unsigned axes) {
    bz_tensor rest = *tensor;
    for (int axis = 0; axis < rest.rank; axis++)
        rest.dims[axis] = axes >> axis & 1 ? 1 : rest.dims[axis];
    return rest;
}

/* A reduction in progress, over elements of `type`. */
typedef struct bz_total {
    bz_reduction kind;
    braze_dtype type;
    bz_scalar value;
    int64_t count, best; /* elements so far, and where the extreme one was */
} bz_total;

bz_total bz_total_start(bz_reduction kind, braze_dtype type);
void bz_total_add(bz_total *total, bz_scalar element, int64_t position);
bz_scalar bz_total_result(const bz_total *total);

/* lanes.c */
void bz_evaluate_reduce(const bz_evaluation *e);
void bz_evaluate_softmax(const bz_evaluation *e);
void bz_evaluate_layer_norm(const bz_evaluation *e);
void bz_evaluate_scan(const bz_evaluation *e);
bool bz_evaluate_argsort(const bz_evaluation *e);

/* products.c */
bool bz_evaluate_matmul(const bz_evaluation *e);
bool bz_evaluate_conv(const bz_evaluation *e); /* and both of its gradients */
void bz_evaluate_pool(const bz_evaluation *e);
bool bz_evaluate_attention(const bz_evaluation *e);

/* loops.c */
bool bz_evaluate_cells(const bz_evaluation *e);
/* The inputs are the node's operands. A fault is a failure. */
bool bz_evaluate_recurrence(const bz_graph *g, const bz_evaluation *e);

/* quantised/formats.c */
void bz_evaluate_dequantise(const bz_evaluation *e);

#endif
