/* Descriptions of types and shapes: those that a model declares, and those of values. */
#include "base/dtype.h"
#include "onnxruntime/layer.h"

#include <stdlib.h>

/* onnxruntime numbers its types as ONNX does, but for these. */
static const struct {
    braze_dtype type;
    ONNXTensorElementDataType element;
} renumbered[] = {
    {BRAZE_UINT2, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2},
    {BRAZE_INT2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2},
    {BRAZE_FLOAT8_E8M0, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 + 1},
};

static const ONNXType kinds[] = {
    [BRAZE_TENSOR] = ONNX_TYPE_TENSOR,
    [BRAZE_SEQUENCE] = ONNX_TYPE_SEQUENCE,
    [BRAZE_MAP] = ONNX_TYPE_MAP,
    [BRAZE_NONE] = ONNX_TYPE_OPTIONAL,
};

ONNXTensorElementDataType ort_element_type(braze_dtype type) {
    for (size_t i = 0; i < BZ_COUNT(renumbered); i++)
        if (renumbered[i].type == type)
            return renumbered[i].element;
    return (ONNXTensorElementDataType)type;
}

OrtStatus *ort_dtype_of(ONNXTensorElementDataType element, braze_dtype *type) {
    *type = element > 0 && element < BZ_DTYPE_END ? (braze_dtype)element : BRAZE_NO_TYPE;
    for (size_t i = 0; i < BZ_COUNT(renumbered); i++)
        if (renumbered[i].element == element)
            *type = renumbered[i].type;
    if (element == ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64 || element == ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128)
        return ort_lack("An OrtValue of complex numbers");
    if (!bz_dtype_size(*type))
        return ort_fail(ORT_NOT_IMPLEMENTED, "%d is no element type that Braze knows", element);
    bool is_packed = bz_dtype_in(*type, BZ_NUMBERS) && bz_dtype(*type)->bits < 8;
    return is_packed ? ort_lack("An OrtValue of packed 4-bit or 2-bit elements") : NULL;
}

static void drop_names(OrtTypeInfo *type) {
    for (size_t i = 0; type->dim_names && i < type->rank; i++)
        bz_free(type->dim_names[i]);
    bz_free(type->dim_names);
    type->dim_names = NULL;
}

void ReleaseTypeInfo(OrtTypeInfo *type) {
    if (!type)
        return;
    drop_names(type);
    bz_free(type->dims);
    ReleaseTypeInfo(type->item);
    bz_free(type);
}

void ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo *type) { ReleaseTypeInfo(type); }
void ReleaseMapTypeInfo(OrtMapTypeInfo *type) { ReleaseTypeInfo(type); }
void ReleaseSequenceTypeInfo(OrtSequenceTypeInfo *type) { ReleaseTypeInfo(type); }

/* Hands over `type`, unless making it failed. */
static OrtStatus *finish(OrtStatus *status, OrtTypeInfo *type, OrtTypeInfo **out) {
    if (status)
        ReleaseTypeInfo(type);
    *out = status ? NULL : type;
    return status;
}

/* With no `dims`, they are all open. The names stay if the rank does. */
static OrtStatus *set_shape(OrtTypeInfo *type, const int64_t *dims, size_t rank) {
    int64_t *own = ort_new(rank, sizeof *own);
    if (!own)
        return ort_no_memory();
    for (size_t i = 0; i < rank; i++)
        own[i] = dims ? dims[i] : -1;
    if (rank != type->rank)
        drop_names(type);
    bz_free(type->dims);
    type->dims = own;
    type->rank = rank;
    type->has_shape = true;
    return NULL;
}

static OrtStatus *name_axis(OrtTypeInfo *type, size_t axis, const char *name) {
    if (!name)
        return NULL;
    if (!type->dim_names && !(type->dim_names = ort_new(type->rank, sizeof *type->dim_names)))
        return ort_no_memory();
    return (type->dim_names[axis] = ort_copy_text(name)) ? NULL : ort_no_memory();
}

static OrtTypeInfo *create(ONNXType kind, ONNXTensorElementDataType element) {
    OrtTypeInfo *type = ort_new(1, sizeof *type);
    if (type)
        *type = (OrtTypeInfo){kind, element};
    return type;
}

OrtStatus *ort_describe_type(const braze_type *declared, const OrtKeyValuePairs *sizes, OrtTypeInfo **out) {
    OrtTypeInfo *type = create(kinds[braze_type_kind(declared)], ort_element_type(braze_type_dtype(declared)));
    OrtStatus *status = type ? NULL : ort_no_memory();
    if (!status && type->kind != ONNX_TYPE_TENSOR)
        status = ort_describe_type(braze_type_item(declared), sizes, &type->item);
    else if (!status && braze_type_rank(declared) >= 0)
        status = set_shape(type, NULL, (size_t)braze_type_rank(declared));
    for (size_t axis = 0; !status && axis < type->rank; axis++) {
        const char *name = braze_type_dim_name(declared, axis), *size = GetKeyValue(sizes, name);
        type->dims[axis] = size ? strtoll(size, NULL, 10) : braze_type_dim(declared, axis);
        status = name_axis(type, axis, size ? NULL : name);
    }
    return finish(status, type, out);
}

OrtStatus *ort_copy_type(const OrtTypeInfo *from, OrtTypeInfo **out) {
    OrtTypeInfo *type = create(from->kind, from->element);
    OrtStatus *status = !type ? ort_no_memory() : from->has_shape ? set_shape(type, from->dims, from->rank) : NULL;
    for (size_t axis = 0; !status && from->dim_names && axis < from->rank; axis++)
        status = name_axis(type, axis, from->dim_names[axis]);
    if (!status && from->item)
        status = ort_copy_type(from->item, &type->item);
    return finish(status, type, out);
}

/* Only the outermost tensor has a shape. `value` is NULL for the items of an empty sequence, which take `element`. */
static OrtStatus *describe_value(const braze_value *value, bool has_shape, braze_dtype element, OrtTypeInfo **out) {
    braze_kind kind = value ? braze_value_kind(value) : BRAZE_TENSOR;
    const braze_value *typed = kind == BRAZE_MAP ? braze_value_item(value, 0) : value;
    OrtTypeInfo *type = create(kinds[kind], ort_element_type(typed ? braze_value_dtype(typed) : element));
    OrtStatus *status = type ? NULL : ort_no_memory();
    if (!status && kind != BRAZE_TENSOR)
        status =
            describe_value(braze_value_item(value, kind == BRAZE_MAP), false, braze_value_dtype(value), &type->item);
    else if (!status && has_shape)
        status = set_shape(type, braze_value_dims(value), braze_value_rank(value));
    return finish(status, type, out);
}

OrtStatus *GetTypeInfo(const OrtValue *value, OrtTypeInfo **out) {
    if (!value || !out)
        return ort_null_argument(__func__);
    *out = NULL;
    return braze_value_kind(value->value) == BRAZE_NONE ? NULL : describe_value(value->value, true, BRAZE_NO_TYPE, out);
}

OrtStatus *GetValueType(const OrtValue *value, ONNXType *out) {
    braze_kind kind = braze_value_kind(value ? value->value : NULL);
    return ORT_GET(value, out, kind == BRAZE_NONE ? ONNX_TYPE_UNKNOWN : kinds[kind]);
}

OrtStatus *GetTensorTypeAndShape(const OrtValue *value, OrtTensorTypeAndShapeInfo **out) {
    OrtStatus *status = ort_need_tensor(value, __func__);
    return status ? status : GetTypeInfo(value, out);
}

OrtStatus *GetOnnxTypeFromTypeInfo(const OrtTypeInfo *type, ONNXType *out) { return ORT_GET(type, out, type->kind); }

OrtStatus *GetDenotationFromTypeInfo(const OrtTypeInfo *type, const char **denotation, size_t *size) {
    if (!type || !denotation || !size)
        return ort_null_argument(__func__);
    *denotation = "";
    *size = 0;
    return NULL;
}

OrtStatus *CastTypeInfoToTensorInfo(const OrtTypeInfo *type, const OrtTensorTypeAndShapeInfo **out) {
    return ORT_GET(type, out, type->kind == ONNX_TYPE_TENSOR ? type : NULL);
}

OrtStatus *CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo *type, const OrtSequenceTypeInfo **out) {
    return ORT_GET(type, out, type->kind == ONNX_TYPE_SEQUENCE ? type : NULL);
}

OrtStatus *CastTypeInfoToMapTypeInfo(const OrtTypeInfo *type, const OrtMapTypeInfo **out) {
    return ORT_GET(type, out, type->kind == ONNX_TYPE_MAP ? type : NULL);
}

OrtStatus *CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo *type, const OrtOptionalTypeInfo **out) {
    return ORT_GET(type, out, type->kind == ONNX_TYPE_OPTIONAL ? type : NULL);
}

static OrtStatus *copy_item(const OrtTypeInfo *type, OrtTypeInfo **out, const char *function) {
    return type && type->item && out ? ort_copy_type(type->item, out) : ort_null_argument(function);
}

OrtStatus *GetSequenceElementType(const OrtSequenceTypeInfo *type, OrtTypeInfo **out) {
    return copy_item(type, out, __func__);
}

OrtStatus *GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo *type, OrtTypeInfo **out) {
    return copy_item(type, out, __func__);
}

OrtStatus *GetMapValueType(const OrtMapTypeInfo *type, OrtTypeInfo **out) { return copy_item(type, out, __func__); }

OrtStatus *GetMapKeyType(const OrtMapTypeInfo *type, ONNXTensorElementDataType *out) {
    return ORT_GET(type, out, type->element);
}

OrtStatus *CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo **out) {
    if (!out)
        return ort_null_argument(__func__);
    return (*out = create(ONNX_TYPE_TENSOR, BRAZE_FLOAT32)) ? NULL : ort_no_memory();
}

OrtStatus *SetTensorElementType(OrtTensorTypeAndShapeInfo *type, ONNXTensorElementDataType element) {
    return ORT_SET(type, element, element);
}

OrtStatus *SetDimensions(OrtTensorTypeAndShapeInfo *type, const int64_t *dims, size_t rank) {
    if (!type || (rank && !dims))
        return ort_null_argument(__func__);
    for (size_t axis = 0; axis < rank; axis++)
        if (dims[axis] < -1)
            return ort_fail(ORT_INVALID_ARGUMENT, "found the size %" PRId64 ", but expected -1 or more", dims[axis]);
    return set_shape(type, dims, rank);
}

/* Further names add open dimensions. */
OrtStatus *SetSymbolicDimensions(OrtTensorTypeAndShapeInfo *type, const char **names, size_t count) {
    if (!type || (count && !names))
        return ort_null_argument(__func__);
    OrtTypeInfo made = {type->kind, type->element};
    OrtStatus *status = set_shape(&made, NULL, count > type->rank ? count : type->rank);
    for (size_t axis = 0; !status && axis < made.rank; axis++) {
        made.dims[axis] = axis < type->rank ? type->dims[axis] : -1;
        status = name_axis(&made, axis, axis < count ? names[axis] : NULL);
    }
    OrtTypeInfo *loser = status ? &made : type;
    drop_names(loser);
    bz_free(loser->dims);
    if (!status)
        *type = made;
    return status;
}

OrtStatus *GetTensorElementType(const OrtTensorTypeAndShapeInfo *type, ONNXTensorElementDataType *out) {
    return ORT_GET(type, out, type->element);
}

bool TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo *type) { return type && type->has_shape; }
OrtStatus *GetDimensionsCount(const OrtTensorTypeAndShapeInfo *type, size_t *out) {
    return ORT_GET(type, out, type->rank);
}

OrtStatus *GetDimensions(const OrtTensorTypeAndShapeInfo *type, int64_t *dims, size_t room) {
    if (!type || (room && !dims))
        return ort_null_argument(__func__);
    for (size_t axis = 0; axis < room && axis < type->rank; axis++)
        dims[axis] = type->dims[axis];
    return NULL;
}

OrtStatus *GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo *type, const char **names, size_t room) {
    if (!type || (room && !names))
        return ort_null_argument(__func__);
    for (size_t axis = 0; axis < room && axis < type->rank; axis++)
        names[axis] = type->dim_names && type->dim_names[axis] ? type->dim_names[axis] : "";
    return NULL;
}

/* onnxruntime's header promises -1 for an open dimension, but its library fails. */
OrtStatus *GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo *type, size_t *out) {
    int64_t count = 1;
    for (size_t axis = 0; type && axis < type->rank; axis++)
        if (type->dims[axis] < 0)
            return ort_fail(ORT_FAIL, "the number of elements is unknown, since axis %zu is open", axis);
        else if (__builtin_mul_overflow(count, type->dims[axis], &count))
            return ort_fail(ORT_FAIL, "the number of elements does not fit 64 bits");
    return ORT_GET(type, out, (size_t)count);
}
