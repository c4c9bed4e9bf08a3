/* Adam (Kingma and Ba, 2015), for ONNX's operator, Caffe2's and the trainer. */
#ifndef BZ_LOWER_OPS_COMMON_ADAM_H
#define BZ_LOWER_OPS_COMMON_ADAM_H

#include "lower/idioms.h"

typedef struct bz_adam {
    double beta1, beta2, epsilon;
    bz_value mean, squares; /* the decaying averages of the gradient and of its square */
} bz_adam;

/* Takes the gradient into both averages. */
void bz_adam_observe(bz_graph *g, bz_adam *adam, bz_value gradient);
/* mean / (sqrt(squares) + epsilon) */
bz_value bz_adam_direction(bz_graph *g, const bz_adam *adam);
/* The factor of the direction that makes up for the averages having begun at zero, in the type of `steps`. */
bz_value bz_adam_correction(bz_graph *g, const bz_adam *adam, bz_value steps);

#endif
