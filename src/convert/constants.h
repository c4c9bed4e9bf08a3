/* Computing the core values that need no data, with the CPU's own kernels. */
#ifndef BZ_CONVERT_CONSTANTS_H
#define BZ_CONVERT_CONSTANTS_H

#include "plan/plan.h"

/* Zero is ready. It opens the CPU when that is first needed, and must not move after that. */
typedef struct bz_constants {
    bz_device *host;
    bz_plan_options folding;
    bz_arena arena;
} bz_constants;

/* The elements live as long as `constants` and the graph. */
bool bz_compute_constant(bz_constants *constants, const bz_graph *g, bz_value v, bz_tensor *tensor, bz_error *err);
void bz_constants_free(bz_constants *constants);

#endif
