/* What we use of rocblas.h. Constants keep their names after BZ_. */
#ifndef BZ_BACKENDS_HIP_ROCBLAS_API_H
#define BZ_BACKENDS_HIP_ROCBLAS_API_H

#include "base/calls.h"

#include <stddef.h>
#include <stdint.h>

enum {
    BZ_rocblas_status_memory_error = 5,
    BZ_rocblas_status_perf_degraded = 7,
    BZ_rocblas_operation_none = 111,
    BZ_rocblas_operation_transpose = 112,
    BZ_rocblas_datatype_f16_r = 150,
    BZ_rocblas_datatype_f32_r = 151,
    BZ_rocblas_datatype_f64_r = 152,
    BZ_rocblas_datatype_bf16_r = 168,
    BZ_rocblas_atomics_not_allowed = 0,
    BZ_rocblas_atomics_allowed = 1,
    BZ_rocblas_gemm_algo_standard = 0,
};

#define BZ_ROCBLAS_CALLS(X)                                                                                          \
    X(const char *, rocblas_status_to_string, int status)                                                            \
    X(int, rocblas_create_handle, void **handle)                                                                     \
    X(int, rocblas_destroy_handle, void *handle)                                                                     \
    X(int, rocblas_set_stream, void *handle, void *stream)                                                           \
    X(int, rocblas_set_workspace, void *handle, void *memory, size_t bytes)                                          \
    X(int, rocblas_set_atomics_mode, void *handle, int mode)                                                         \
    X(int, rocblas_gemm_strided_batched_ex, void *handle, int a_operation, int b_operation, int m, int n, int k,     \
      const void *alpha, const void *a, int a_type, int a_leading, int64_t a_stride, const void *b, int b_type,      \
      int b_leading, int64_t b_stride, const void *beta, const void *c, int c_type, int c_leading, int64_t c_stride, \
      void *d, int d_type, int d_leading, int64_t d_stride, int batch, int compute_type, int algorithm,              \
      int32_t solution, uint32_t flags)

#endif
