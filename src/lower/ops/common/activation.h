/* The activations that recurrent and fused operators name in an attribute. */
#ifndef BZ_LOWER_OPS_COMMON_ACTIVATION_H
#define BZ_LOWER_OPS_COMMON_ACTIVATION_H

#include "lower/idioms.h"

typedef struct bz_named_activation {
    const char *name;
    double alpha, beta; /* NaN where it has no such parameter. Selu's gamma and Clip's upper limit are `beta`. */
    int curve;
    bool is_fused_only; /* ONNX's recurrent operators lack it */
} bz_named_activation;

/* With its default parameters, or NULL. Case is ignored. */
const bz_named_activation *bz_find_activation(const char *name);
bz_value bz_apply_activation(bz_graph *g, const bz_named_activation *a, bz_value x);

#endif
