/* cuBLASLt's functions, valid once bz_cublas_library has succeeded. */
#ifndef BZ_BACKENDS_CUDA_CUBLAS_LIBRARY_H
#define BZ_BACKENDS_CUDA_CUBLAS_LIBRARY_H

#include "backends/cuda/cublas/api.h"
#include "backends/cuda/cuda.h"

typedef struct bz_cublas_calls {
    BZ_CUBLAS_CALLS(BZ_CALL_POINTER)
} bz_cublas_calls;
extern bz_cublas_calls bz_cublas;

#endif
