/* Tensors of strings. */
#include "onnxruntime/layer.h"

OrtStatus *ort_set_string(braze_string *string, const char *bytes, size_t size) {
    char *own = size ? ort_new(size, 1) : NULL;
    if (size && !own)
        return ort_no_memory();
    if (size)
        memcpy(own, bytes, size);
    bz_free((char *)string->bytes);
    *string = (braze_string){own, size};
    return NULL;
}

static OrtStatus *need_strings(const OrtValue *value, const char *function) {
    OrtStatus *status = ort_need_tensor(value, function);
    return status || value->strings ? status : ort_fail(ORT_FAIL, "%s: the tensor holds no strings", function);
}

static OrtStatus *need_element(const OrtValue *value, size_t index, const char *function) {
    OrtStatus *status = need_strings(value, function);
    if (status || index < ort_element_count(value->value))
        return status;
    return ort_fail(ORT_INVALID_ARGUMENT, "found the index %zu, but the tensor has %zu strings", index,
                    ort_element_count(value->value));
}

OrtStatus *FillStringTensor(OrtValue *value, const char *const *strings, size_t count) {
    OrtStatus *status = strings || !count ? need_strings(value, __func__) : ort_null_argument(__func__);
    if (!status && count != ort_element_count(value->value))
        return ort_fail(ORT_INVALID_ARGUMENT, "found %zu strings, but the tensor has %zu", count,
                        ort_element_count(value->value));
    for (size_t i = 0; !status && i < count; i++)
        status = strings[i] ? ort_set_string(&value->strings[i], strings[i], strlen(strings[i]))
                            : ort_null_argument(__func__);
    return status;
}

OrtStatus *FillStringTensorElement(OrtValue *value, const char *string, size_t index) {
    OrtStatus *status = string ? need_element(value, index, __func__) : ort_null_argument(__func__);
    return status ? status : ort_set_string(&value->strings[index], string, strlen(string));
}

/* As std::string's resize, it keeps the bytes that fit, and has room for a terminator. */
OrtStatus *GetResizedStringTensorElementBuffer(OrtValue *value, size_t index, size_t size, char **out) {
    OrtStatus *status = out ? need_element(value, index, __func__) : ort_null_argument(__func__);
    if (status)
        return status;
    braze_string *string = &value->strings[index];
    if (size == SIZE_MAX || !(*out = ort_new(size + 1, 1)))
        return ort_no_memory();
    if (string->size)
        memcpy(*out, string->bytes, size < string->size ? size : string->size);
    bz_free((char *)string->bytes);
    *string = (braze_string){*out, size};
    return NULL;
}

OrtStatus *GetStringTensorElementLength(const OrtValue *value, size_t index, size_t *out) {
    OrtStatus *status = need_element(value, index, __func__);
    return status ? status : ORT_GET(value, out, value->strings[index].size);
}

static OrtStatus *need_room(const void *buffer, size_t room, size_t size) {
    if (room >= size && (buffer || !size))
        return NULL;
    return ort_fail(ORT_FAIL, "the buffer has %zu bytes, but %zu are needed", buffer ? room : 0, size);
}

OrtStatus *GetStringTensorElement(const OrtValue *value, size_t room, size_t index, void *buffer) {
    OrtStatus *status = need_element(value, index, __func__);
    status = status ? status : need_room(buffer, room, value->strings[index].size);
    if (!status && value->strings[index].size)
        memcpy(buffer, value->strings[index].bytes, value->strings[index].size);
    return status;
}

static size_t total_size(const OrtValue *value) {
    size_t size = 0, count = ort_element_count(value->value);
    for (size_t i = 0; i < count; i++)
        size += value->strings[i].size;
    return size;
}

OrtStatus *GetStringTensorDataLength(const OrtValue *value, size_t *out) {
    OrtStatus *status = need_strings(value, __func__);
    return status ? status : ORT_GET(value, out, total_size(value));
}

OrtStatus *GetStringTensorContent(const OrtValue *value, void *buffer, size_t room, size_t *offsets, size_t count) {
    OrtStatus *status = offsets || !count ? need_strings(value, __func__) : ort_null_argument(__func__);
    if (!status && count != ort_element_count(value->value))
        return ort_fail(ORT_FAIL, "found room for %zu offsets, but the tensor has %zu strings", count,
                        ort_element_count(value->value));
    status = status ? status : need_room(buffer, room, total_size(value));
    for (size_t i = 0, at = 0; !status && i < count; at += value->strings[i++].size) {
        offsets[i] = at;
        if (value->strings[i].size)
            memcpy((char *)buffer + at, value->strings[i].bytes, value->strings[i].size);
    }
    return status;
}
