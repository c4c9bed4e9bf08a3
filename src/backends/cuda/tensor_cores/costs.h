/* The cost model by which the "hopper" engine guesses its best recipe. tools/fit_tiles.c fits the constants. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_COSTS_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_COSTS_H

#include "backends/cuda/tensor_cores/hopper.h"

/* In nanoseconds, unless noted. */
#define BZ_HOPPER_COSTS(X)                                                                    \
    X(wide_wgmma)        /* for each column of one that the tensor cores bound */             \
    X(narrow_wgmma)      /* for each column of one that reading x bounds, */                  \
    X(narrow_wgmma_base) /* and for that reading */                                           \
    X(im2col_load)       /* for each two bytes of x in a window, */                           \
    X(tiled_load)        /* of x in a plain product, */                                       \
    X(patch_load)        /* of x in a patch, */                                               \
    X(weight_load)       /* and of weights */                                                 \
    X(load_latency)                                                                           \
    X(step_latency)                                                                           \
    X(column_latency) /* of a step, for each column */                                        \
    X(serial_share)   /* of a warpgroup's own products that it waits for in a step, 0 to 1 */ \
    X(paired_step)                                                                            \
    X(epilogue_base)                                                                          \
    X(store) /* for each element, as are the next three */                                    \
    X(narrow_store)                                                                           \
    X(residual)                                                                               \
    X(transcendental)                                                                         \
    X(memory_rate) /* bytes in a nanosecond */                                                \
    X(cache_rate)  /* likewise */                                                             \
    X(looping_start)                                                                          \
    X(paired_start)                                                                           \
    X(single_start)                                                                           \
    X(single_column)                                                                          \
    X(crowding) /* for each further wave of single tiles */                                   \
    X(exchange_column)                                                                        \
    X(exchange_block)

#define BZ_HOPPER_COST_FIELD(name) double name;
typedef struct bz_hopper_costs {
    BZ_HOPPER_COSTS(BZ_HOPPER_COST_FIELD)
} bz_hopper_costs;

const bz_hopper_costs *bz_hopper_costs_of(const bz_gemm_shape *shape);
/* Nanoseconds. */
double bz_hopper_estimate(const bz_hopper_costs *costs, const bz_gemm_shape *shape, const bz_epilogue *epilogue,
                          const bz_hopper_candidate *candidate, int processors);

#endif
