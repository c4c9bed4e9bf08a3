#include "formats/tensors/tensor_file.h"

#include "formats/file_kind.h"

braze_value *bz_value_from_stored(const bz_tensor *tensor, bz_error *err) {
    braze_value *value = bz_value_create(tensor->type, tensor->rank, tensor->dims, err);
    int64_t count = bz_tensor_count(tensor);
    if (!value || count == 0)
        return value;
    if (tensor->type == BRAZE_STRING) {
        const braze_string *strings = tensor->data;
        for (int64_t i = 0; i < count; i++)
            if (!bz_value_set_string(value, i, strings[i].bytes, strings[i].size, err)) {
                bz_value_release(value);
                return NULL;
            }
        return value;
    }
    uint8_t *bytes = memcpy(value->tensor.data, tensor->data, bz_tensor_bytes(tensor));
    for (int64_t i = 0; tensor->type == BRAZE_BOOL && i < count; i++)
        bytes[i] = bytes[i] != 0;
    return value;
}

static bool parse(bz_span contents, const bz_declared *declared, bz_bundle *bundle, bz_error *err) {
    braze_dtype raw_type = declared ? declared->type : BRAZE_NO_TYPE;
    if (bz_is_npy(contents))
        return bz_bundle_add(bundle, bz_span_of(""), bz_npy_parse(contents, raw_type, err), err);
    if (bz_is_npz(contents))
        return bz_npz_parse(contents, raw_type, bundle, err);
    if (bz_onnx_value_parse(contents, declared, bundle, err))
        return true;
    if (bz_is_safetensors(contents)) /* tried last, since its mark is weak */
        return bz_safetensors_parse(contents, bundle, err);
    if (err->status == BRAZE_BAD_MODEL &&
        !bz_explain_wrong_kind(contents, "an .npy, .npz, .safetensors or .pb file", BRAZE_BAD_FILE, err))
        bz_error_prefix(err, "not an .npy, .npz or .safetensors file, nor a whole .pb");
    return false;
}

bool bz_tensor_file_parse(bz_span contents, const bz_declared *declared, bz_bundle *bundle, bz_error *err) {
    if (parse(contents, declared, bundle, err))
        return true;
    if (err->status == BRAZE_BAD_MODEL) /* from the code that models share */
        err->status = BRAZE_BAD_FILE;
    return false;
}

bool bz_tensor_file_read(const char *path, const bz_declared *declared, bz_bundle *bundle, bz_error *err) {
    bz_span contents = {0};
    bool ok = bz_file_map(path, &contents, err) && bz_tensor_file_parse(contents, declared, bundle, err);
    bz_file_unmap(contents);
    return ok || bz_fail_in(err, "%s", path);
}
