/* Dimensions. One is a number or a run-time extent: scale * variable + constant, and no richer algebra.
 *
 * A graph is built for an example value of each variable, and stays valid over a range around it. Every question asked
 * here is answered for the example, and narrows the range until the answer holds throughout. Whatever the algebra
 * cannot express narrows a variable to its example, which makes it a number. So no caller needs a special case. */
#ifndef BZ_IR_DIM_H
#define BZ_IR_DIM_H

#include "base/tensor.h"

enum { BZ_MAX_VARIABLES = 16 };

typedef struct bz_graph bz_graph;

typedef struct bz_dim {
    int64_t constant;
    int32_t scale;    /* 0 in a number */
    int32_t variable; /* 0 in a number */
} bz_dim;

typedef struct bz_shape {
    int rank;
    bz_dim dims[BZ_MAX_RANK];
} bz_shape;

typedef struct bz_variables {
    int count;
    int64_t example[BZ_MAX_VARIABLES], lowest[BZ_MAX_VARIABLES], highest[BZ_MAX_VARIABLES];
} bz_variables;

static inline bz_dim bz_dim_of(int64_t number) { return (bz_dim){.constant = number}; }
static inline int64_t bz_dim_at(bz_dim d, const int64_t *extents) {
    return d.scale ? d.scale * extents[d.variable] + d.constant : d.constant;
}

/* These narrow nothing. */
static inline bool bz_dim_is(bz_dim d, int64_t number) { return d.scale == 0 && d.constant == number; }
static inline bool bz_dim_same(bz_dim a, bz_dim b) {
    return a.constant == b.constant && a.scale == b.scale && a.variable == b.variable;
}
int64_t bz_dim_example(const bz_graph *g, bz_dim d);
int64_t bz_dim_bound(const bz_graph *g, bz_dim d); /* the largest that it can be */
bool bz_dim_varies(const bz_graph *g, bz_dim d);
bz_dim bz_dim_simplify(const bz_graph *g, bz_dim d); /* a number, if its variable has become one */

/* The plain number. The plan is then keyed by it. */
int64_t bz_dim_number(bz_graph *g, bz_dim d);
void bz_fix_variables(bz_graph *g, unsigned variables); /* the same for each variable whose bit is set */
bool bz_dim_equal(bz_graph *g, bz_dim a, bz_dim b);
bool bz_dim_less(bz_graph *g, bz_dim a, bz_dim b);
/* Arithmetic saturates at the limits of int64. Division rounds down, and by zero gives zero. */
bz_dim bz_dim_add(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_sub(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_mul(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_div(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_min(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_max(bz_graph *g, bz_dim a, bz_dim b);

bz_shape bz_shape_of(int rank, const int64_t *dims);
/* BZ_SHAPE(2, 3) from numbers, BZ_DIMS(a, b) from bz_dim values. */
#define BZ_SHAPE(...) bz_shape_of((int)BZ_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
#define BZ_DIMS(...) ((bz_shape){(int)BZ_COUNT(((bz_dim[]){__VA_ARGS__})), {__VA_ARGS__}})
/* The product of the dimensions [from, to). */
bz_dim bz_shape_product(bz_graph *g, const bz_shape *shape, int from, int to);

/* These narrow nothing. */
bool bz_shape_same(const bz_shape *a, const bz_shape *b);
bool bz_shape_varies(const bz_graph *g, const bz_shape *shape);
int64_t bz_shape_bound(const bz_graph *g, const bz_shape *shape); /* the most elements that it can have */
bz_tensor bz_shape_tensor(const bz_shape *shape, const int64_t *extents, braze_dtype type, void *data);
bz_label bz_shape_label(const bz_graph *g, const bz_shape *shape); /* at the example values */

#endif
