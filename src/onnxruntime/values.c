/* Values, and tensors of numbers. */
#include "base/tensor.h"
#include "onnxruntime/layer.h"

bool ort_is_tensor(const OrtValue *value) { return value && braze_value_kind(value->value) == BRAZE_TENSOR; }

OrtStatus *ort_need_tensor(const OrtValue *value, const char *function) {
    if (!value)
        return ort_null_argument(function);
    if (braze_value_kind(value->value) == BRAZE_NONE)
        return ort_fail(ORT_INVALID_ARGUMENT, "%s: the value holds nothing", function);
    return ort_is_tensor(value) ? NULL : ort_fail(ORT_FAIL, "%s: the value is no tensor", function);
}

size_t ort_element_count(const braze_value *tensor) {
    size_t count = 1;
    for (size_t axis = 0; axis < braze_value_rank(tensor); axis++)
        count *= (size_t)braze_value_dims(tensor)[axis];
    return count;
}

OrtValue *ort_retain(const OrtValue *value) {
    atomic_fetch_add(&((OrtValue *)value)->references, 1);
    return (OrtValue *)value;
}

void ReleaseValue(OrtValue *value) {
    if (!value || atomic_fetch_sub(&value->references, 1) > 1)
        return;
    size_t strings = value->strings && value->value ? ort_element_count(value->value) : 0;
    for (size_t i = 0; i < strings; i++)
        ort_set_string(&value->strings[i], NULL, 0);
    bz_free(value->strings);
    braze_value_free(value->value);
    if (value->owner && value->data)
        value->owner->Free(value->owner, value->data);
    bz_free(value);
}

static OrtValue *create(const OrtMemoryInfo *memory) {
    OrtValue *value = ort_new(1, sizeof *value);
    if (value) {
        atomic_init(&value->references, 1);
        value->memory = *memory;
    }
    return value;
}

/* Hands over `value`, unless making it failed. */
static OrtStatus *finish(OrtStatus *status, OrtValue *value, OrtValue **out) {
    if (status)
        ReleaseValue(value);
    *out = status ? NULL : value;
    return status;
}

/* Makes `like` a dense tensor with no data, if an OrtValue can have that type and shape. `code` is for a wrong shape.
 */
static OrtStatus *describe(ONNXTensorElementDataType element, const int64_t *dims, size_t rank, OrtErrorCode code,
                           bz_tensor *like) {
    bz_error err;
    braze_dtype type;
    if (!bz_dims_check(rank, dims, BRAZE_BAD_INPUT, &err))
        return ort_fail(code, "%s", err.message);
    OrtStatus *status = ort_dtype_of(element, &type);
    if (!status)
        *like = bz_tensor_dense(type, (int)rank, dims, NULL);
    return status;
}

static OrtStatus *wrap(OrtValue *value, const bz_tensor *like, void *data) {
    OrtEpDevice *device;
    OrtStatus *status = ort_device_of(&value->memory, &device);
    if (status)
        return status;
    return ort_status_of(
        braze_value_wrap_on(device->name, like->type, (size_t)like->rank, like->dims, data, &value->value));
}

/* `from` is NULL for empty strings. */
static OrtStatus *make_strings(OrtValue *value, const bz_tensor *like, const braze_string *from) {
    size_t count = (size_t)bz_tensor_count(like);
    if (!ort_is_on_host(&value->memory))
        return ort_fail(ORT_INVALID_ARGUMENT, "a tensor of strings must be on the host");
    if (!(value->strings = ort_new(count, sizeof *value->strings)))
        return ort_no_memory();
    OrtStatus *status = wrap(value, like, value->strings);
    for (size_t i = 0; from && !status && i < count; i++)
        status = ort_set_string(&value->strings[i], from[i].bytes, from[i].size);
    return status;
}

OrtStatus *ort_adopt(braze_value *given, const OrtEpDevice *device, OrtValue **out) {
    OrtValue *value = create(&(braze_value_place(given) == BRAZE_ON_HOST ? ort_cpu() : device)->memory);
    OrtStatus *status = value ? NULL : ort_no_memory();
    bz_tensor like = {0};
    if (!status && braze_value_kind(given) == BRAZE_TENSOR)
        status = describe(ort_element_type(braze_value_dtype(given)), braze_value_dims(given), braze_value_rank(given),
                          ORT_FAIL, &like);
    if (!status && like.type != BRAZE_STRING) {
        value->value = given;
        return finish(NULL, value, out);
    }
    status = status ? status : make_strings(value, &like, braze_value_data(given));
    braze_value_free(given);
    return finish(status, value, out);
}

OrtStatus *CreateTensorAsOrtValue(OrtAllocator *allocator, const int64_t *dims, size_t rank,
                                  ONNXTensorElementDataType element, OrtValue **out) {
    bz_tensor like;
    if (!allocator || !allocator->Info(allocator) || (rank && !dims) || !out)
        return ort_null_argument(__func__);
    OrtValue *value = create(allocator->Info(allocator));
    OrtStatus *status = value ? describe(element, dims, rank, ORT_FAIL, &like) : ort_no_memory();
    if (status || like.type == BRAZE_STRING)
        return finish(status ? status : make_strings(value, &like, NULL), value, out);
    value->owner = allocator;
    status = ort_allocate_from(allocator, bz_tensor_bytes(&like), &value->data);
    return finish(status ? status : wrap(value, &like, value->data), value, out);
}

OrtStatus *CreateTensorWithDataAsOrtValue(const OrtMemoryInfo *memory, void *data, size_t size, const int64_t *dims,
                                          size_t rank, ONNXTensorElementDataType element, OrtValue **out) {
    bz_tensor like;
    if (!memory || (rank && !dims) || !out)
        return ort_null_argument(__func__);
    OrtValue *value = create(memory);
    OrtStatus *status = value ? describe(element, dims, rank, ORT_INVALID_ARGUMENT, &like) : ort_no_memory();
    if (!status && like.type == BRAZE_STRING)
        status = ort_fail(ORT_INVALID_ARGUMENT, "a tensor of strings cannot lie in the caller's memory");
    if (!status && size < bz_tensor_bytes(&like))
        status = ort_fail(ORT_INVALID_ARGUMENT, "found %zu bytes, but a tensor of shape %s needs %zu", size,
                          bz_dims_label(like.rank, like.dims).text, bz_tensor_bytes(&like));
    return finish(status ? status : wrap(value, &like, data), value, out);
}

OrtStatus *CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator *deleter, void *data, size_t size, const int64_t *dims,
                                                    size_t rank, ONNXTensorElementDataType element, OrtValue **out) {
    if (!deleter)
        return ort_null_argument(__func__);
    OrtStatus *status = CreateTensorWithDataAsOrtValue(deleter->Info(deleter), data, size, dims, rank, element, out);
    if (!status) {
        (*out)->owner = deleter;
        (*out)->data = data;
    }
    return status;
}

OrtStatus *IsTensor(const OrtValue *value, int *out) { return ORT_GET(value, out, ort_is_tensor(value)); }
OrtStatus *IsSparseTensor(const OrtValue *value, int *out) { return ORT_GET(value, out, 0); }

OrtStatus *HasValue(const OrtValue *value, int *out) {
    return ORT_GET(value, out, braze_value_kind(value->value) != BRAZE_NONE);
}

/* onnxruntime would give the address of C++ objects for strings. */
static OrtStatus *need_numbers(const OrtValue *value, const char *function) {
    if (value && !ort_is_tensor(value))
        return ort_fail(ORT_RUNTIME_EXCEPTION, "%s: the value is no tensor", function);
    OrtStatus *status = ort_need_tensor(value, function);
    return status || !value->strings ? status
                                     : ort_fail(ORT_INVALID_ARGUMENT, "%s: the tensor holds strings", function);
}

OrtStatus *GetTensorData(const OrtValue *value, const void **out) {
    OrtStatus *status = need_numbers(value, __func__);
    return status ? status : ORT_GET(value, out, braze_value_data(value->value));
}

OrtStatus *GetTensorMutableData(OrtValue *value, void **out) {
    OrtStatus *status = need_numbers(value, __func__);
    return status ? status : ORT_GET(value, out, (void *)braze_value_data(value->value));
}

OrtStatus *GetTensorSizeInBytes(const OrtValue *value, size_t *out) {
    if (!ort_is_numeric(value))
        return ort_fail(ORT_INVALID_ARGUMENT, "%s: the value is no tensor of numbers", __func__);
    return ORT_GET(value, out,
                   ort_element_count(value->value) * (size_t)bz_dtype_size(braze_value_dtype(value->value)));
}

OrtStatus *GetTensorMemoryInfo(const OrtValue *value, const OrtMemoryInfo **out) {
    OrtStatus *status = ort_need_tensor(value, __func__);
    return status ? status : ORT_GET(value, out, &value->memory);
}

OrtStatus *GetTensorElementTypeAndShapeDataReference(const OrtValue *value, ONNXTensorElementDataType *element,
                                                     const int64_t **dims, size_t *rank) {
    if (!element || !dims || !rank)
        return ort_null_argument(__func__);
    if (!ort_is_tensor(value))
        return ort_fail(ORT_INVALID_ARGUMENT, "%s: the value is no tensor", __func__);
    *element = ort_element_type(braze_value_dtype(value->value));
    *rank = braze_value_rank(value->value);
    *dims = *rank ? braze_value_dims(value->value) : NULL;
    return NULL;
}

OrtStatus *TensorAt(OrtValue *value, const int64_t *position, size_t rank, void **out) {
    OrtStatus *status = out && (position || !rank) ? need_numbers(value, __func__) : ort_null_argument(__func__);
    if (status)
        return status;
    if (rank != braze_value_rank(value->value))
        return ort_fail(ORT_INVALID_ARGUMENT, "found %zu indices, but the tensor has %zu dimensions", rank,
                        braze_value_rank(value->value));
    const int64_t *dims = braze_value_dims(value->value);
    int64_t offset = 0;
    for (size_t axis = 0; axis < rank; axis++) {
        if (position[axis] < 0 || position[axis] >= dims[axis])
            return ort_fail(ORT_INVALID_ARGUMENT, "found the index %" PRId64 ", but axis %zu has size %" PRId64,
                            position[axis], axis, dims[axis]);
        offset = offset * dims[axis] + position[axis];
    }
    *out = (char *)braze_value_data(value->value) + offset * bz_dtype_size(braze_value_dtype(value->value));
    return NULL;
}

OrtStatus *CopyTensors(const OrtEnv *env, const OrtValue *const *from, OrtValue *const *to, OrtSyncStream *stream,
                       size_t count) {
    (void)stream; /* none can have been made */
    OrtStatus *status = env && from && to && count ? NULL : ort_null_argument(__func__);
    for (size_t i = 0; !status && i < count; i++)
        status = ort_is_numeric(from[i]) && ort_is_numeric(to[i])
                     ? ort_status_of(braze_value_assign(to[i]->value, from[i]->value, NULL))
                     : ort_fail(ORT_INVALID_ARGUMENT, "pair %zu is not of two tensors of numbers", i);
    return status;
}
