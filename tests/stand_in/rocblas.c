/* rocBLAS's batched product, with the checks that its manual lists. */
#include "backends/hip/rocblas_api.h"
#include "product.h"
#include "stand_in.h"

#include <stdio.h>

enum { NOT_IMPLEMENTED = 2, INVALID_POINTER = 3, INVALID_SIZE = 4, INVALID_ARGUMENT = 11 };

typedef struct handle {
    void *stream;
} handle;

EXPORT int rocblas_get_version_string(char *text, size_t size) {
    return snprintf(text, size, "4.4.1.0") < (int)size ? 0 : INVALID_SIZE;
}

EXPORT const char *rocblas_status_to_string(int status) {
    return status ? "refused by the stand-in" : "rocblas_status_success";
}

EXPORT int rocblas_create_handle(handle **h) {
    *h = stand_in_create(sizeof **h);
    return *h ? 0 : BZ_rocblas_status_memory_error;
}

EXPORT int rocblas_destroy_handle(handle *h) { return stand_in_destroy(h); }

EXPORT int rocblas_set_stream(handle *h, void *stream) {
    h->stream = stream;
    return stand_in_fails() ? INVALID_ARGUMENT : 0;
}

EXPORT int rocblas_set_workspace(handle *h, void *memory, size_t bytes) {
    return !stand_in_fails() && h && stand_in_owns(memory, bytes) ? 0 : INVALID_POINTER;
}

EXPORT int rocblas_set_atomics_mode(handle *h, int mode) {
    return !stand_in_fails() && h && (mode == 0 || mode == 1) ? 0 : INVALID_ARGUMENT;
}

static element_type type_of(int code) {
    switch (code) {
    case BZ_rocblas_datatype_f16_r: return HALF;
    case BZ_rocblas_datatype_bf16_r: return BFLOAT;
    case BZ_rocblas_datatype_f32_r: return FLOAT;
    case BZ_rocblas_datatype_f64_r: return DOUBLE;
    default: return NO_TYPE;
    }
}

EXPORT int rocblas_gemm_strided_batched_ex(handle *h, int a_operation, int b_operation, int m, int n, int k,
                                           const void *alpha, const void *a, int a_type, int a_leading,
                                           int64_t a_stride, const void *b, int b_type, int b_leading, int64_t b_stride,
                                           const void *beta, const void *c, int c_type, int c_leading, int64_t c_stride,
                                           void *d, int d_type, int d_leading, int64_t d_stride, int batch,
                                           int compute_type, int algorithm, int32_t solution, uint32_t flags) {
    element_type type = type_of(a_type), compute = type_of(compute_type);
    if (!type || b_type != a_type || c_type != a_type || d_type != a_type ||
        compute != (type == DOUBLE ? DOUBLE : FLOAT) || algorithm || solution || flags)
        return stand_in_refuse(NOT_IMPLEMENTED, "rocBLAS has no such mix of types or options");
    product p = {type,
                 m,
                 n,
                 k,
                 batch,
                 load_element(compute, alpha, 0),
                 load_element(compute, beta, 0),
                 .a = {a, a_operation == BZ_rocblas_operation_transpose, a_leading, a_stride},
                 .b = {b, b_operation == BZ_rocblas_operation_transpose, b_leading, b_stride},
                 .c = {c, false, c_leading, c_stride},
                 .d = {d, false, d_leading, d_stride}};
    return enqueue_product(h->stream, &p) ? INVALID_SIZE : 0;
}
