#include "lower/ops/common/adam.h"

static bz_value decayed(bz_graph *g, bz_value average, bz_value sample, double decay) {
    return bz_add(g, bz_times(g, average, decay), bz_times(g, sample, 1 - decay));
}

/* The weight that all samples so far have in a decaying average that began at zero. */
static bz_value weight_so_far(bz_graph *g, bz_value steps, double decay) {
    return bz_sub(g, bz_like(g, steps, 1), bz_binary(g, BZ_POW, bz_like(g, steps, decay), steps));
}

void bz_adam_observe(bz_graph *g, bz_adam *adam, bz_value gradient) {
    adam->mean = decayed(g, adam->mean, gradient, adam->beta1);
    adam->squares = decayed(g, adam->squares, bz_square(g, gradient), adam->beta2);
}

bz_value bz_adam_direction(bz_graph *g, const bz_adam *adam) {
    return bz_div(g, adam->mean, bz_plus(g, bz_unary(g, BZ_SQRT, adam->squares), adam->epsilon));
}

bz_value bz_adam_correction(bz_graph *g, const bz_adam *adam, bz_value steps) {
    return bz_div(g, bz_unary(g, BZ_SQRT, weight_so_far(g, steps, adam->beta2)), weight_so_far(g, steps, adam->beta1));
}
