/* What the builder's files share. */
#ifndef BZ_IR_NODE_H
#define BZ_IR_NODE_H

#include "ir/build.h"

#include <string.h>

static inline bz_parameters bz_no_parameters(void) {
    bz_parameters none;
    memset(&none, 0, sizeof none);
    return none;
}

/* What the builder returns after a failure. */
bz_value bz_failed_value(void);
/* Checks the shape, then adds the node, finds its twin, or folds it. `parameters` may be NULL. */
bz_value bz_make_node(bz_graph *g, bz_op op, braze_dtype type, bz_shape shape, int input_count, const bz_value *inputs,
                      const bz_parameters *parameters);
/* A constant over `data`, which is copied unless parameters->constant.borrowed. */
bz_value bz_make_constant(bz_graph *g, braze_dtype type, bz_shape shape, const void *data,
                          const bz_parameters *parameters);
/* Simplifies the dimensions, and keeps them from being negative. False after recording a failure. */
bool bz_settle_shape(bz_graph *g, bz_shape *shape);
/* `x` ready to broadcast to `shape`: of that rank, and with a plain 1 wherever it is to be repeated. */
bz_value bz_conform(bz_graph *g, bz_value x, const bz_shape *shape);
/* False after recording a failure that names `what`. */
bool bz_expect_type(bz_graph *g, const char *what, bz_value x, bz_class classes);
bool bz_expect_same_type(bz_graph *g, const char *what, bz_value a, bz_value b);
/* A slice of every axis at once. */
bz_value bz_slice_all(bz_graph *g, bz_value x, const bz_dim *starts, const int64_t *steps, bz_shape shape);

#endif
