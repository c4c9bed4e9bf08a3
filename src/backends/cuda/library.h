/* The opened driver, for the device that is built on it. */
#ifndef BZ_BACKENDS_CUDA_LIBRARY_H
#define BZ_BACKENDS_CUDA_LIBRARY_H

#include "backends/cuda/cuda.h"

typedef struct bz_cuda_state {
    bz_library library;
    bz_gpu_driver_calls shared;
    bz_cuda_calls own;
    bool allows_pdl, allows_pdl_in_graphs; /* with PDL, a launch may start before the last has ended */
    atomic_bool has_attached;
} bz_cuda_state;

extern bz_cuda_state bz_cuda;
extern const bz_gpu_driver_names bz_cuda_names;

#endif
