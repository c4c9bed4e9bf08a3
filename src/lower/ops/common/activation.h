/* The activations that are operators, and that recurrent and fused operators also name in an attribute. */
#ifndef BZ_LOWER_OPS_COMMON_ACTIVATION_H
#define BZ_LOWER_OPS_COMMON_ACTIVATION_H

#include "lower/idioms.h"

typedef struct bz_named_activation {
    const char *name;
    double alpha, beta; /* NaN where it has no such parameter. Selu's gamma and Clip's upper limit are `beta`. */
    int curve;
    bool is_fused_only; /* ONNX's recurrent operators lack it */
} bz_named_activation;

/* x where it is not negative, and x * slope where it is. This form is the one that plans fuse into an epilogue. */
bz_value bz_leaky_relu(bz_graph *g, bz_value x, bz_value slope);
/* With the node's attribute "alpha" as the slope. */
bz_value bz_leaky_relu_of(bz_graph *g, bz_site *n, bz_value x);
/* The activation of that name with these parameters, as far as it has them. */
bz_value bz_activate(bz_graph *g, const char *name, bz_value x, double alpha, double beta);
/* GPT-OSS's SwiGLU, with the node's activation_alpha and activation_beta. The gate is limited before its sigmoid, or
 * after it if `limits_late`. */
bz_value bz_limited_swiglu(bz_graph *g, bz_site *n, bz_value gate, bz_value up, double limit, bool limits_late);

/* With its default parameters, or NULL. Case is ignored. */
const bz_named_activation *bz_find_activation(const char *name);
bz_value bz_apply_activation(bz_graph *g, const bz_named_activation *a, bz_value x);

#endif
