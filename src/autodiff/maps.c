/* Gradients of the scalar functions. Where it can, a rule reads the result rather than the argument, which then need
 * not be kept, and may have been fused away into an epilogue. */
#include "autodiff/rules.h"

#include <math.h>

static bz_value square(bz_graph *g, bz_value x) { return bz_mul(g, x, x); }
static bz_value negated(bz_graph *g, bz_value x) { return bz_unary(g, BZ_NEG, x); }
static bz_value one_minus(bz_graph *g, bz_value x) { return bz_sub(g, bz_like(g, x, 1), x); }
static bz_value less(bz_graph *g, bz_value a, bz_value b) { return bz_binary(g, BZ_LESS, a, b); }
/* 1 - x^2, without cancelling near 1. */
static bz_value one_minus_square(bz_graph *g, bz_value x) { return bz_mul(g, one_minus(g, x), bz_shifted(g, x, 1)); }
static bz_value root(bz_graph *g, bz_value x) { return bz_unary(g, BZ_SQRT, x); }
static bz_value bell(bz_graph *g, bz_value x, double rate) {
    return bz_unary(g, BZ_EXP, bz_scaled(g, square(g, x), -rate));
}

/* The slope of x s, where s is the sigmoid of something whose own slope, times x, is `stretch`. */
static bz_value gated_slope(bz_graph *g, bz_value s, bz_value stretch) {
    return bz_mul(g, s, bz_shifted(g, bz_mul(g, stretch, one_minus(g, s)), 1));
}

static bz_value hard_swish_slope(bz_graph *g, bz_value x) {
    bz_value middle = bz_only_where(g, less(g, bz_like(g, x, -3), x), bz_shifted(g, bz_scaled(g, x, 1.0 / 3), 0.5));
    return bz_select(g, less(g, x, bz_like(g, x, 3)), middle, bz_like(g, x, 1));
}

static bz_value gelu_slope(bz_graph *g, bz_value x) {
    bz_value below = bz_shifted(g, bz_scaled(g, bz_unary(g, BZ_ERF, bz_scaled(g, x, M_SQRT1_2)), 0.5), 0.5);
    return bz_add(g, below, bz_mul(g, bz_scaled(g, x, 1 / sqrt(2 * M_PI)), bell(g, x, 0.5)));
}

/* This GELU is x sigmoid(linear x + cubic x^3). */
static bz_value gelu_tanh_slope(bz_graph *g, bz_value x) {
    const double linear = 2 * sqrt(2 / M_PI), cubic = 0.044715 * linear;
    bz_value s = bz_unary(g, BZ_SIGMOID, bz_mul(g, x, bz_shifted(g, bz_scaled(g, square(g, x), cubic), linear)));
    return gated_slope(g, s, bz_mul(g, x, bz_shifted(g, bz_scaled(g, square(g, x), 3 * cubic), linear)));
}

static bz_value unary_gradient(bz_graph *g, bz_value y, bz_value dy) {
    bz_value x = y->inputs[0];
    switch (y->as.function) {
    case BZ_CAST: return bz_cast(g, dy, x->type);
    case BZ_SIGN:
    case BZ_FLOOR:
    case BZ_CEIL:
    case BZ_ROUND: return NULL;
    case BZ_NEG: return negated(g, dy);
    case BZ_ABS: return bz_mul(g, dy, bz_unary(g, BZ_SIGN, x));
    case BZ_SQRT: return bz_div(g, dy, bz_scaled(g, y, 2));
    case BZ_EXP: return bz_mul(g, dy, y);
    case BZ_EXPM1: return bz_mul(g, dy, bz_unary(g, BZ_EXP, x));
    case BZ_LOG: return bz_div(g, dy, x);
    case BZ_LOG1P: return bz_div(g, dy, bz_shifted(g, x, 1));
    case BZ_SIN: return bz_mul(g, dy, bz_unary(g, BZ_COS, x));
    case BZ_COS: return negated(g, bz_mul(g, dy, bz_unary(g, BZ_SIN, x)));
    case BZ_TAN: return bz_mul(g, dy, bz_shifted(g, square(g, y), 1));
    case BZ_ASIN: return bz_div(g, dy, root(g, one_minus_square(g, x)));
    case BZ_ACOS: return negated(g, bz_div(g, dy, root(g, one_minus_square(g, x))));
    case BZ_ATAN: return bz_div(g, dy, bz_shifted(g, square(g, x), 1));
    case BZ_SINH: return bz_mul(g, dy, bz_unary(g, BZ_COSH, x));
    case BZ_COSH: return bz_mul(g, dy, bz_unary(g, BZ_SINH, x));
    case BZ_TANH: return bz_mul(g, dy, one_minus_square(g, y));
    case BZ_ASINH: return bz_div(g, dy, root(g, bz_shifted(g, square(g, x), 1)));
    case BZ_ACOSH: return bz_div(g, dy, root(g, negated(g, one_minus_square(g, x))));
    case BZ_ATANH: return bz_div(g, dy, one_minus_square(g, x));
    case BZ_ERF: return bz_mul(g, dy, bz_scaled(g, bell(g, x, 1), M_2_SQRTPI));
    case BZ_RELU: return bz_only_where(g, less(g, bz_like(g, y, 0), y), dy);
    case BZ_SIGMOID: return bz_mul(g, dy, bz_mul(g, y, one_minus(g, y)));
    case BZ_SILU: return bz_mul(g, dy, gated_slope(g, bz_unary(g, BZ_SIGMOID, x), x));
    case BZ_HARD_SWISH: return bz_mul(g, dy, hard_swish_slope(g, x));
    case BZ_GELU: return bz_mul(g, dy, gelu_slope(g, x));
    case BZ_GELU_TANH: return bz_mul(g, dy, gelu_tanh_slope(g, x));
    default: return bz_graph_fail(g, BRAZE_UNSUPPORTED, "%s has no gradient", bz_function_of(y->as.function)->name);
    }
}

/* At a tie the arguments share the gradient, but a constant bound takes none of it, as in a clamp. */
static bz_value winner_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    bz_value mine = y->inputs[which], other = y->inputs[1 - which];
    bz_value low = y->as.function == BZ_MAX ? other : mine, high = y->as.function == BZ_MAX ? mine : other;
    if (bz_is_constant(other) && !bz_is_constant(mine))
        return bz_only_where(g, bz_binary(g, BZ_LESS_EQUAL, low, high), dy);
    return bz_select(g, less(g, low, high), dy,
                     bz_only_where(g, bz_binary(g, BZ_EQUAL, low, high), bz_scaled(g, dy, 0.5)));
}

/* Where the formulas give 0 times infinity, the function is flat. */
static bz_value power_slope(bz_graph *g, bz_value y, int which) {
    bz_value base = y->inputs[0], exponent = y->inputs[1];
    bz_value slope = which == 0 ? bz_mul(g, exponent, bz_binary(g, BZ_POW, base, bz_shifted(g, exponent, -1)))
                                : bz_mul(g, y, bz_unary(g, BZ_LOG, base));
    return bz_select(g, bz_is_number(g, which == 0 ? exponent : base, 0), bz_like(g, y, 0), slope);
}

bz_value bz_map_gradient(bz_graph *g, bz_value y, bz_value dy, int which) {
    const bz_value *x = y->inputs;
    switch (y->as.function) {
    case BZ_ADD: return dy;
    case BZ_SUB: return which == 0 ? dy : negated(g, bz_unbroadcast(g, dy, &x[1]->shape));
    case BZ_MUL:
        if (x[0] == x[1])
            return which == 0 ? bz_mul(g, bz_scaled(g, dy, 2), x[0]) : NULL;
        return bz_mul(g, dy, x[1 - which]);
    case BZ_DIV: return bz_div(g, which == 0 ? dy : negated(g, bz_mul(g, dy, y)), x[1]);
    case BZ_REM:
    case BZ_MOD: return which == 0 ? dy : bz_mul(g, dy, bz_unary(g, BZ_ROUND, bz_div(g, bz_sub(g, y, x[0]), x[1])));
    case BZ_POW: return bz_mul(g, dy, power_slope(g, y, which));
    case BZ_MIN:
    case BZ_MAX: return winner_gradient(g, y, dy, which);
    case BZ_SELECT: return which == 1 ? bz_only_where(g, x[0], dy) : bz_select(g, x[0], bz_like(g, dy, 0), dy);
    default: return unary_gradient(g, y, dy);
    }
}
