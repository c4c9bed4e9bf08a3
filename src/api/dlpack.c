/* Exchanging tensors by DLPack. The structs are those of its version 1, which distributions do not all ship yet. */
#include "api/status.h"
#include "engine/device.h"

typedef struct dl_type {
    uint8_t code, bits;
    uint16_t lanes;
} dl_type;

typedef struct DLManagedTensorVersioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct DLManagedTensorVersioned *self);
    uint64_t flags;
    struct {
        void *data;
        int32_t device_type, device_index;
        int32_t rank;
        dl_type type;
        int64_t *shape, *strides;
        uint64_t byte_offset;
    } tensor;
} dl_managed;

enum { DL_MAJOR = 1, DL_READ_ONLY = 1, DL_CUDA_HOST = 3, DL_ROCM_HOST = 11, DL_CUDA_MANAGED = 13 };

static const dl_type types[BZ_DTYPE_END] = {
    [BRAZE_INT8] = {0, 8, 1},
    [BRAZE_INT16] = {0, 16, 1},
    [BRAZE_INT32] = {0, 32, 1},
    [BRAZE_INT64] = {0, 64, 1},
    [BRAZE_UINT8] = {1, 8, 1},
    [BRAZE_UINT16] = {1, 16, 1},
    [BRAZE_UINT32] = {1, 32, 1},
    [BRAZE_UINT64] = {1, 64, 1},
    [BRAZE_FLOAT16] = {2, 16, 1},
    [BRAZE_FLOAT32] = {2, 32, 1},
    [BRAZE_FLOAT64] = {2, 64, 1},
    [BRAZE_BFLOAT16] = {4, 16, 1},
    [BRAZE_BOOL] = {6, 8, 1},
    [BRAZE_FLOAT8_E4M3FN] = {10, 8, 1},
    [BRAZE_FLOAT8_E4M3FNUZ] = {11, 8, 1},
    [BRAZE_FLOAT8_E5M2] = {12, 8, 1},
    [BRAZE_FLOAT8_E5M2FNUZ] = {13, 8, 1},
    [BRAZE_FLOAT8_E8M0] = {14, 8, 1},
};

static bool find_type(dl_type given, braze_dtype *type, bz_error *err) {
    for (*type = 0; *type < (braze_dtype)BZ_DTYPE_END; ++*type)
        if (given.lanes == 1 && types[*type].lanes && types[*type].code == given.code &&
            types[*type].bits == given.bits)
            return true;
    return bz_fail(err, BRAZE_UNSUPPORTED, "DLPack type code %d with %d bits and %d lanes is not supported", given.code,
                   given.bits, given.lanes);
}

static bool find_location(const dl_managed *managed, bz_location *location, bz_error *err) {
    int type = managed->tensor.device_type;
    if (type == BZ_MEMORY_HOST || type == DL_CUDA_HOST || type == DL_ROCM_HOST)
        *location = (bz_location){BZ_MEMORY_HOST};
    else if (type == BZ_MEMORY_CUDA || type == DL_CUDA_MANAGED || type == BZ_MEMORY_HIP)
        *location = (bz_location){type == BZ_MEMORY_HIP ? BZ_MEMORY_HIP : BZ_MEMORY_CUDA, managed->tensor.device_index};
    else
        return bz_fail(err, BRAZE_UNSUPPORTED, "DLPack device type %d is not supported", type);
    return true;
}

static bool read_tensor(const dl_managed *managed, bz_tensor *tensor, bz_error *err) {
    braze_dtype type;
    if (managed->major != DL_MAJOR)
        return bz_fail(err, BRAZE_UNSUPPORTED, "found DLPack version %u, but expected version %d", managed->major,
                       DL_MAJOR);
    if (!find_type(managed->tensor.type, &type, err) ||
        !bz_dims_check((size_t)managed->tensor.rank, managed->tensor.shape, BRAZE_BAD_INPUT, err))
        return false;
    char *data = managed->tensor.data ? (char *)managed->tensor.data + managed->tensor.byte_offset : NULL;
    bz_tensor given = *tensor = bz_tensor_dense(type, managed->tensor.rank, managed->tensor.shape, data);
    if (!data && bz_tensor_count(&given))
        return bz_fail(err, BRAZE_BAD_INPUT, "a tensor of shape %s has no data",
                       bz_dims_label(given.rank, given.dims).text);
    for (int axis = 0; managed->tensor.strides && axis < given.rank; axis++)
        given.strides[axis] = managed->tensor.strides[axis];
    return bz_tensor_is_dense(&given) ||
           bz_fail(err, BRAZE_BAD_INPUT,
                   "a tensor of shape %s has strides %s, but must be contiguous in row-major order",
                   bz_dims_label(given.rank, given.dims).text, bz_dims_label(given.rank, given.strides).text);
}

static void call_deleter(void *owner) {
    dl_managed *managed = owner;
    if (managed->deleter)
        managed->deleter(managed);
}

braze_status braze_value_from_dlpack(dl_managed *tensor, braze_value **value) {
    bz_error err;
    bz_tensor dense;
    bz_location location;
    if (value)
        *value = NULL;
    if (!tensor || !value)
        return bz_status_of_null(__func__);
    if (!read_tensor(tensor, &dense, &err) || !find_location(tensor, &location, &err) ||
        !(*value = bz_value_borrow(&dense, &err)))
        return bz_status_of(false, &err);
    (*value)->location = location;
    (*value)->release = call_deleter;
    (*value)->owner = tensor;
    return BRAZE_OK;
}

static void delete_exported(dl_managed *managed) {
    bz_value_release(managed->manager);
    bz_free(managed);
    bz_device_leave();
}

static bool is_marked_read_only(const braze_value *value) {
    return value->release == call_deleter && ((dl_managed *)value->owner)->flags & DL_READ_ONLY;
}

bool bz_check_writable(const braze_value *value, bz_error *err) {
    return !is_marked_read_only(value) || bz_fail(err, BRAZE_BAD_INPUT, "the tensor to write into is read-only");
}

/* Memory that the value only borrows is its owner's to write, unless a DLPack producer has allowed it. */
static bool is_read_only(const braze_value *value) { return !value->release || is_marked_read_only(value); }

braze_status braze_value_to_dlpack(braze_value *value, dl_managed **tensor) {
    bz_error err;
    if (tensor)
        *tensor = NULL;
    if (!value || !tensor)
        return bz_status_of_null(__func__);
    bz_tensor *t = &value->tensor;
    if (value->kind != BRAZE_TENSOR || !types[t->type].lanes)
        return bz_status_of(bz_fail(&err, BRAZE_UNSUPPORTED, "DLPack cannot hold %s",
                                    value->kind == BRAZE_TENSOR ? bz_dtype(t->type)->name : "anything but a tensor"),
                            &err);
    if (!(*tensor = bz_allocate(1, sizeof **tensor, &err)))
        return bz_status_of(false, &err);
    **tensor = (dl_managed){DL_MAJOR,
                            1,
                            bz_value_retain(value),
                            delete_exported,
                            is_read_only(value) ? DL_READ_ONLY : 0,
                            {bz_tensor_count(t) ? t->data : NULL, (int32_t)value->location.kind, value->location.index,
                             t->rank, types[t->type], t->dims, t->strides}};
    return BRAZE_OK;
}
