/* Dimensions. One is a number or a run-time extent: scale * variable + constant. A variable is free, and a run gives
 * it, or is derived from earlier ones as their sum, product or quotient.
 *
 * A graph is built for an example value of each variable, and stays valid over a range around it. Every question asked
 * here is answered for the example, and leaves a guard that makes the answer hold at every run that the graph is used
 * for: an inequality narrows a range, and an equality replaces one variable by the others. Nothing is proved. Whatever
 * the algebra cannot express narrows a variable to its example, which makes it a number. So no caller needs a special
 * case. */
#ifndef BZ_IR_DIM_H
#define BZ_IR_DIM_H

#include "base/tensor.h"

enum { BZ_MAX_VARIABLES = 128 };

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

typedef enum bz_derivation {
    BZ_EXTENT_FREE,
    BZ_EXTENT_SUM,
    BZ_EXTENT_PRODUCT,
    BZ_EXTENT_QUOTIENT, /* floor(a / b), where b is positive */
    BZ_EXTENT_SCALED,   /* floor(a * b) in float32, where b is a number that holds the bits of a float64 */
} bz_derivation;

typedef struct bz_definition {
    bz_derivation how;
    unsigned sources; /* see bz_dim_sources */
    bz_dim a, b;      /* of earlier variables */
    bool is_replaced;
    bz_dim replacement; /* which a guard has made equal to it */
} bz_definition;

/* `lowest` and `highest` bound each variable alone: no run need have all of them at once. */
typedef struct bz_variables {
    int count;
    int64_t example[BZ_MAX_VARIABLES], lowest[BZ_MAX_VARIABLES], highest[BZ_MAX_VARIABLES];
    bz_definition definitions[BZ_MAX_VARIABLES];
    int eliminated;    /* grows when one becomes a number or is replaced, which leaves older nodes out of date */
    bool derives_none; /* for a graph whose dimensions must all be affine in its free variables */
    bool is_propagating;
} bz_variables;

/* Fills in the derived variables of `extents` from the free ones. False if a guard fails there. */
bool bz_variables_derive(const bz_variables *v, int64_t *extents);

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
int64_t bz_dim_least(const bz_graph *g, bz_dim d);
bool bz_dim_varies(const bz_graph *g, bz_dim d);
/* In terms of the variables that are left. Two dimensions that were found equal are then the same. */
bz_dim bz_dim_simplify(const bz_graph *g, bz_dim d);
/* A bit for each free variable that it is derived from: that of its index modulo 32. */
unsigned bz_dim_sources(const bz_graph *g, bz_dim d);

/* The plain number. The plan is then keyed by it. */
int64_t bz_dim_number(bz_graph *g, bz_dim d);
void bz_fix_variables(bz_graph *g, unsigned sources); /* the same for all that is derived from these alone */
bool bz_dim_equal(bz_graph *g, bz_dim a, bz_dim b);
bool bz_dim_less(bz_graph *g, bz_dim a, bz_dim b);
/* Arithmetic saturates at the limits of int64. Division rounds down, and by zero gives zero. */
bz_dim bz_dim_add(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_sub(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_mul(bz_graph *g, bz_dim a, bz_dim b);
bz_dim bz_dim_div(bz_graph *g, bz_dim a, bz_dim b);
/* floor(a * factor), with the product rounded to float32. The factor is finite. */
bz_dim bz_dim_scale(bz_graph *g, bz_dim a, float factor);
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
