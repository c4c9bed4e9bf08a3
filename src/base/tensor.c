#include "base/tensor.h"

#include <stdio.h>

bz_tensor bz_tensor_dense(braze_dtype type, int rank, const int64_t *dims, void *data) {
    bz_tensor tensor = {.type = type, .rank = rank, .data = data};
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.dims[axis] = dims[axis];
        tensor.strides[axis] = stride;
        stride *= dims[axis];
    }
    return tensor;
}

bool bz_dims_check(size_t rank, const int64_t *dims, braze_status status, bz_error *err) {
    if (rank > BZ_MAX_RANK)
        return bz_fail(err, status, "a tensor has %zu dimensions, but the limit is %d", rank, BZ_MAX_RANK);
    int64_t count = 1; /* zeros left out, since the other dimensions still make strides */
    for (size_t axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0)
            return bz_fail(err, status, "shape %s has a negative dimension", bz_dims_label((int)rank, dims).text);
        if (dims[axis] && (__builtin_mul_overflow(count, dims[axis], &count) || count > BZ_MAX_ELEMENTS))
            return bz_fail(err, status, "shape %s has more than 2^44 elements", bz_dims_label((int)rank, dims).text);
    }
    return true;
}

int64_t bz_tensor_count(const bz_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->dims[axis];
    return count;
}

bool bz_tensor_is_dense(const bz_tensor *tensor) {
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->dims[axis] != 1 && tensor->strides[axis] != stride)
            return bz_tensor_count(tensor) == 0;
        stride *= tensor->dims[axis];
    }
    return true;
}

static void *element(const bz_tensor *tensor, int64_t index) {
    return (char *)tensor->data + index * bz_dtype_size(tensor->type);
}

double bz_tensor_real(const bz_tensor *tensor, int64_t index) {
    return bz_scalar_cast(bz_scalar_load(tensor->type, element(tensor, index)), tensor->type, BRAZE_FLOAT64).real;
}

int64_t bz_tensor_integer(const bz_tensor *tensor, int64_t index) {
    return bz_scalar_cast(bz_scalar_load(tensor->type, element(tensor, index)), tensor->type, BRAZE_INT64).integer;
}

void bz_tensor_set_real(const bz_tensor *tensor, int64_t index, double value) {
    bz_scalar cast = bz_scalar_cast((bz_scalar){.real = value}, BRAZE_FLOAT64, tensor->type);
    bz_scalar_store(tensor->type, element(tensor, index), cast);
}

void bz_tensor_set_integer(const bz_tensor *tensor, int64_t index, int64_t value) {
    bz_scalar cast = bz_scalar_cast((bz_scalar){.integer = value}, BRAZE_INT64, tensor->type);
    bz_scalar_store(tensor->type, element(tensor, index), cast);
}

bz_label bz_dims_label(int rank, const int64_t *dims) {
    bz_label label = {"scalar"};
    size_t used = 0;
    for (int axis = 0; axis < rank && used < sizeof label.text; axis++)
        used +=
            (size_t)snprintf(label.text + used, sizeof label.text - used, axis ? "x%" PRId64 : "%" PRId64, dims[axis]);
    return label;
}
