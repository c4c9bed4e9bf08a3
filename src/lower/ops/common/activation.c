#include "lower/ops/common/activation.h"
#include "os/match.h"

#include <math.h>

typedef enum curve {
    SIGMOID,
    TANH,
    RELU,
    SOFTSIGN,
    SOFTPLUS,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    ELU,
    AFFINE,
    SCALED_TANH,
    SELU,
    CELU,
    PARAMETRIC_SOFTPLUS,
    HARD_SWISH,
    CLIP,
    HARD_SIGMOID
} curve;

static const bz_named_activation activations[] = {
    {"Sigmoid", NAN, NAN, SIGMOID},
    {"Tanh", NAN, NAN, TANH},
    {"Relu", NAN, NAN, RELU},
    {"Softsign", NAN, NAN, SOFTSIGN},
    {"Softplus", NAN, NAN, SOFTPLUS},
    {"LeakyRelu", 0.01, NAN, LEAKY_RELU},
    {"ThresholdedRelu", 1, NAN, THRESHOLDED_RELU},
    {"Elu", 1, NAN, ELU},
    {"Affine", 1, 0, AFFINE},
    {"ScaledTanh", 1, 1, SCALED_TANH},
    {"HardSigmoid", 0.2, 0.5, HARD_SIGMOID},
    {"Selu", 1.67326319, 1.05070102, SELU, true},
    {"Celu", 1, NAN, CELU, true},
    {"ParametricSoftplus", 1, 1, PARAMETRIC_SOFTPLUS, true},
    {"HardSwish", NAN, NAN, HARD_SWISH, true},
    {"Clip", -INFINITY, INFINITY, CLIP, true},
};

const bz_named_activation *bz_find_activation(const char *name) {
    for (size_t i = 0; i < BZ_COUNT(activations); i++)
        if (bz_equal_caseless(activations[i].name, name, SIZE_MAX))
            return &activations[i];
    return NULL;
}

bz_value bz_leaky_relu(bz_graph *g, bz_value x, bz_value slope) {
    return bz_select(g, bz_less(g, x, bz_like(g, x, 0)), bz_mul(g, x, slope), x);
}

bz_value bz_leaky_relu_of(bz_graph *g, bz_site *n, bz_value x) {
    return bz_leaky_relu(g, x, bz_like(g, x, bz_attribute_float(n, "alpha", 0.01F)));
}

static bz_value exponential_unit(bz_graph *g, bz_value x, double alpha) {
    return bz_select(g, bz_less(g, x, bz_like(g, x, 0)), bz_times(g, bz_unary(g, BZ_EXPM1, x), alpha), x);
}

bz_value bz_apply_activation(bz_graph *g, const bz_named_activation *a, bz_value x) {
    bz_value zero = bz_like(g, x, 0);
    switch ((curve)a->curve) {
    case SIGMOID: return bz_unary(g, BZ_SIGMOID, x);
    case TANH: return bz_unary(g, BZ_TANH, x);
    case RELU: return bz_unary(g, BZ_RELU, x);
    case SOFTSIGN: return bz_div(g, x, bz_plus(g, bz_unary(g, BZ_ABS, x), 1));
    case SOFTPLUS: return bz_softplus(g, x);
    case LEAKY_RELU: return bz_leaky_relu(g, x, bz_like(g, x, a->alpha));
    case THRESHOLDED_RELU: return bz_where(g, bz_less(g, bz_like(g, x, a->alpha), x), x, 0);
    case ELU: return exponential_unit(g, x, a->alpha);
    case SELU: return bz_times(g, exponential_unit(g, x, a->alpha), a->beta);
    case CELU:
        return bz_select(g, bz_less(g, x, zero),
                         bz_times(g, bz_unary(g, BZ_EXPM1, bz_div(g, x, bz_like(g, x, a->alpha))), a->alpha), x);
    case PARAMETRIC_SOFTPLUS: return bz_times(g, bz_softplus(g, bz_times(g, x, a->beta)), a->alpha);
    case HARD_SWISH: return bz_unary(g, BZ_HARD_SWISH, x);
    case CLIP: return bz_clamp(g, x, bz_like(g, x, a->alpha), bz_like(g, x, a->beta));
    case AFFINE: return bz_plus(g, bz_times(g, x, a->alpha), a->beta);
    case SCALED_TANH: return bz_times(g, bz_unary(g, BZ_TANH, bz_times(g, x, a->beta)), a->alpha);
    case HARD_SIGMOID: break;
    }
    return bz_clamp(g, bz_plus(g, bz_times(g, x, a->alpha), a->beta), zero, bz_like(g, x, 1));
}

bz_value bz_activate(bz_graph *g, const char *name, bz_value x, double alpha, double beta) {
    return bz_apply_activation(g, &(bz_named_activation){name, alpha, beta, bz_find_activation(name)->curve}, x);
}

bz_value bz_limited_swiglu(bz_graph *g, bz_site *n, bz_value gate, bz_value up, double limit, bool limits_late) {
    bz_value most = bz_like(g, gate, limit);
    gate = limits_late ? gate : bz_binary(g, BZ_MIN, gate, most);
    gate = bz_mul(g, gate, bz_unary(g, BZ_SIGMOID, bz_times(g, gate, bz_attribute_float(n, "activation_alpha", 1))));
    up = bz_plus(g, bz_clamp(g, up, bz_like(g, up, -limit), most), bz_attribute_float(n, "activation_beta", 0));
    return bz_mul(g, limits_late ? bz_binary(g, BZ_MIN, gate, most) : gate, up);
}
