/* What we use of cublasLt.h. Constants keep their names after BZ_. */
#ifndef BZ_BACKENDS_CUDA_CUBLAS_API_H
#define BZ_BACKENDS_CUDA_CUBLAS_API_H

#include "base/calls.h"

#include <stddef.h>
#include <stdint.h>

enum {
    BZ_CUDA_R_32F = 0,
    BZ_CUDA_R_64F = 1,
    BZ_CUDA_R_16F = 2,
    BZ_CUDA_R_16BF = 14,
    BZ_CUBLAS_STATUS_ALLOC_FAILED = 3,
    BZ_CUBLAS_STATUS_NOT_SUPPORTED = 15,
    BZ_CUBLAS_OP_N = 0,
    BZ_CUBLAS_OP_T = 1,
    BZ_CUBLAS_COMPUTE_32F = 68,
    BZ_CUBLAS_COMPUTE_64F = 70,
    BZ_CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    BZ_CUBLASLT_MATMUL_DESC_TRANSA = 3,
    BZ_CUBLASLT_MATMUL_DESC_TRANSB = 4,
    BZ_CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
    BZ_CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
    BZ_CUBLASLT_EPILOGUE_DEFAULT = 1,
    BZ_CUBLASLT_EPILOGUE_RELU = 2,
    BZ_CUBLASLT_EPILOGUE_BIAS = 4,
    BZ_CUBLASLT_EPILOGUE_GELU = 32,
    BZ_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
    BZ_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
    BZ_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
    BZ_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
    BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
    BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
    BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
    BZ_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
    BZ_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
    BZ_CUBLASLT_ALGO_CONFIG_ID = 0,
    BZ_CUBLASLT_ALGO_CONFIG_TILE_ID = 1,
    BZ_CUBLASLT_ALGO_CONFIG_SPLITK_NUM = 2,
    BZ_CUBLASLT_ALGO_CONFIG_STAGES_ID = 6,
};

/* cuBLAS promises that it can be stored, and used again with the same version. */
typedef struct bz_cublas_algorithm {
    uint64_t data[8];
} bz_cublas_algorithm;

typedef struct bz_cublas_result {
    bz_cublas_algorithm algorithm;
    size_t workspace;
    int status;
    float waves;
    int reserved[4];
} bz_cublas_result;

#define BZ_CUBLAS_CALLS(X)                                                                                         \
    X(const char *, cublasLtGetStatusString, int status)                                                           \
    X(int, cublasLtCreate, void **handle)                                                                          \
    X(int, cublasLtDestroy, void *handle)                                                                          \
    X(int, cublasLtMatmulDescCreate, void **operation, int compute_type, int scale_type)                           \
    X(int, cublasLtMatmulDescDestroy, void *operation)                                                             \
    X(int, cublasLtMatmulDescSetAttribute, void *operation, int attribute, const void *value, size_t size)         \
    X(int, cublasLtMatrixLayoutCreate, void **layout, int type, uint64_t rows, uint64_t columns, int64_t leading)  \
    X(int, cublasLtMatrixLayoutDestroy, void *layout)                                                              \
    X(int, cublasLtMatrixLayoutSetAttribute, void *layout, int attribute, const void *value, size_t size)          \
    X(int, cublasLtMatmulPreferenceCreate, void **preference)                                                      \
    X(int, cublasLtMatmulPreferenceDestroy, void *preference)                                                      \
    X(int, cublasLtMatmulPreferenceSetAttribute, void *preference, int attribute, const void *value, size_t size)  \
    X(int, cublasLtMatmulAlgoGetHeuristic, void *handle, void *operation, void *a, void *b, void *c, void *d,      \
      void *preference, int wanted, bz_cublas_result *results, int *count)                                         \
    X(int, cublasLtMatmulAlgoConfigGetAttribute, const bz_cublas_algorithm *algorithm, int attribute, void *value, \
      size_t size, size_t *written)                                                                                \
    X(int, cublasLtMatmul, void *handle, void *operation, const void *alpha, const void *a, void *a_layout,        \
      const void *b, void *b_layout, const void *beta, const void *c, void *c_layout, void *d, void *d_layout,     \
      const bz_cublas_algorithm *algorithm, void *workspace, size_t workspace_size, void *stream)

#endif
