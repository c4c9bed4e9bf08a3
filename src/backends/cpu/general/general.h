/* Plain threaded kernels for the structured operations, in the types and forms that have no tuned kernel.
 * They work in compute types only; narrower operands are widened around them. */
#ifndef BZ_BACKENDS_CPU_GENERAL_GENERAL_H
#define BZ_BACKENDS_CPU_GENERAL_GENERAL_H

#include "backends/cpu/tile/primitives.h"
#include "engine/engine.h"

/* Inner loops in one type. Integers wrap. */
typedef struct bz_line_kernels {
    /* *sum += a . b */
    void (*add_dot)(void *sum, const void *a, const void *b, int64_t length);
    /* sum += the `count` lines, which lie `pitch` elements apart, each times its element of `factors` */
    void (*add_scaled)(void *sum, const void *factors, const void *lines, int64_t pitch, int64_t count, int64_t length);
    /* Where x is larger than `best`, or the first NaN, it becomes the best and its winner is `position`. */
    void (*challenge)(void *best, int64_t *winners, const void *x, int64_t position, int64_t length);
} bz_line_kernels;
typedef struct bz_line_table {
    bz_line_kernels of[BZ_DTYPE_END]; /* filled for the compute types */
} bz_line_table;
BZ_ISA_DECLARE(bz_line_table, bz_general_lines);

typedef struct bz_general bz_general;

typedef struct bz_general_method {
    const char *label;
    bool reads_strides; /* else it takes dense inputs */
    void (*run)(const bz_general *k);
    /* Bytes that each thread needs. Optional. */
    int64_t (*scratch)(const bz_problem *p);
} bz_general_method;

struct bz_general {
    bz_kernel kernel;
    const bz_general_method *method;
    bz_value node;
    bz_pool *pool;
    bz_isa isa;
    const bz_vector_primitives *vectors;
    const bz_line_kernels *lines; /* for the first input's type */
    int64_t scratch_bytes;
    const bz_launch *launch; /* the current one */
};

extern const bz_general_method bz_general_matmul, bz_general_conv, bz_general_conv_transpose, bz_general_conv_weights,
    bz_general_pool, bz_general_scatter, bz_general_scan, bz_general_argsort, bz_general_dequantise;

bz_kernel *bz_general_create(bz_pool *pool, const bz_problem *p, const bz_general_method *method, bz_error *err);
/* Solves `p` by the first of `engines` that takes it in compute types. The last of them must take anything. */
bz_kernel *bz_widened_create(bz_build_env *env, const bz_problem *p, const bz_engine *const *engines, bz_error *err);

/* Calls `range` on parts of [0, count), on several threads if `cycles` for each index make that pay. */
typedef void bz_range_task(const void *state, int64_t first, int64_t end, int thread);
void bz_share_range(bz_pool *pool, int64_t count, int64_t cycles, bz_range_task *range, const void *state);
/* Copies into a dense tensor of the same shape, casting if the types differ. */
void bz_general_copy(bz_pool *pool, const bz_vector_primitives *vectors, const bz_tensor *to, const bz_tensor *from);

/* The output, in the anchor's own shape. */
static inline bz_tensor bz_general_result(const bz_general *k) {
    return bz_shape_tensor(&k->node->shape, k->launch->extents, k->node->type, k->launch->outputs[0].data);
}

static inline int64_t bz_dims_product(const bz_tensor *t, int from, int to) {
    int64_t product = 1;
    for (int axis = from; axis < to; axis++)
        product *= t->dims[axis];
    return product;
}

static inline char *bz_element(const bz_tensor *t, int64_t offset) {
    return (char *)t->data + offset * bz_dtype_size(t->type);
}

/* The offset in `t` of the position that is number `index` among the first `rank` of `dims`, to which t broadcasts. */
static inline int64_t bz_offset_at(const bz_tensor *t, const int64_t *dims, int rank, int64_t index) {
    int64_t offset = 0;
    for (int axis = rank - 1; axis >= 0 && index; index /= dims[axis--])
        offset += t->dims[axis] == 1 ? 0 : index % dims[axis] * t->strides[axis];
    return offset;
}

#endif
