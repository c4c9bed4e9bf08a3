/* Appending execution providers. One that cannot run fails here, so the first that is appended runs the whole model. */
#include "onnxruntime/layer.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

struct OrtCUDAProviderOptionsV2 {
    OrtKeyValuePairs pairs;
};

static const char stream_key[] = "user_compute_stream";

/* `vendor` is 0 for the CPU. */
static OrtStatus *append(OrtSessionOptions *options, uint32_t vendor, int id, void *stream, bool use_tf32) {
    OrtEpDevice *device = ort_cpu();
    if (!options)
        return ort_null_argument("SessionOptionsAppendExecutionProvider");
    OrtStatus *status = vendor ? ort_find_gpu(vendor, id, &device) : NULL;
    if (!status && !options->provider.device)
        options->provider = (ort_provider){device, stream, use_tf32};
    return status;
}

/* One that is not given is 0. */
static OrtStatus *read_number(const OrtKeyValuePairs *pairs, const char *key, uintmax_t most, uintmax_t *number) {
    const char *text = GetKeyValue(pairs, key);
    char *end = NULL;
    errno = 0;
    *number = text ? strtoumax(text, &end, 10) : 0;
    if (text && (end == text || *end || errno || *number > most))
        return ort_fail(ORT_INVALID_ARGUMENT, "%s: found \"%s\", but expected a number from 0 to %ju", key, text, most);
    return NULL;
}

static OrtStatus *append_with(OrtSessionOptions *options, uint32_t vendor, const OrtKeyValuePairs *pairs) {
    uintmax_t id, stream = 0;
    const char *tf32 = GetKeyValue(pairs, "use_tf32");
    bool use_tf32 = tf32 && (strcmp(tf32, "1") == 0 || strcmp(tf32, "true") == 0 || strcmp(tf32, "True") == 0);
    OrtStatus *status = read_number(pairs, "device_id", INT_MAX, &id);
    status = status ? status : read_number(pairs, stream_key, UINTPTR_MAX, &stream);
    return status ? status : append(options, vendor, (int)id, (void *)(uintptr_t)stream, use_tf32);
}

/* `keys` and `values` amend `defaults`. */
static OrtStatus *append_with_lists(OrtSessionOptions *options, uint32_t vendor, const OrtKeyValuePairs *defaults,
                                    const char *const *keys, const char *const *values, size_t count) {
    OrtKeyValuePairs pairs = {0};
    OrtStatus *status = ort_pairs_merge(&pairs, defaults);
    status = status ? status : ort_pairs_set_all(&pairs, keys, values, count);
    status = status ? status : append_with(options, vendor, &pairs);
    ort_pairs_clear(&pairs);
    return status;
}

OrtStatus *SessionOptionsAppendExecutionProvider(OrtSessionOptions *options, const char *name, const char *const *keys,
                                                 const char *const *values, size_t count) {
    static const struct {
        const char *name;
        uint32_t vendor;
    } providers[] = {{"CPU"}, {"CUDA", ORT_NVIDIA}, {"ROCM", ORT_AMD}, {"MIGraphX", ORT_AMD}};
    if (!name)
        return ort_null_argument(__func__);
    for (size_t i = 0; i < BZ_COUNT(providers); i++) {
        size_t length = strlen(providers[i].name);
        if (strncmp(name, providers[i].name, length) == 0 &&
            (!name[length] || strcmp(name + length, "ExecutionProvider") == 0))
            return append_with_lists(options, providers[i].vendor, &(OrtKeyValuePairs){0}, keys, values, count);
    }
    return ort_fail(ORT_INVALID_ARGUMENT, "found the provider \"%s\", but Braze has only CPU, CUDA, ROCM and MIGraphX",
                    name);
}

OrtStatus *SessionOptionsAppendExecutionProvider_V2(OrtSessionOptions *options, OrtEnv *env,
                                                    const OrtEpDevice *const *devices, size_t device_count,
                                                    const char *const *keys, const char *const *values, size_t count) {
    if (!env || !devices || !device_count || !devices[0])
        return ort_null_argument(__func__);
    if (device_count > 1)
        return ort_lack("A session on several devices");
    return append_with_lists(options, devices[0]->hardware.vendor, &devices[0]->options, keys, values, count);
}

OrtStatus *SessionOptionsSetEpSelectionPolicy(OrtSessionOptions *options, OrtExecutionProviderDevicePolicy policy) {
    return ORT_SET(options, prefers_gpu,
                   policy == OrtExecutionProviderDevicePolicy_PREFER_GPU ||
                       policy == OrtExecutionProviderDevicePolicy_MAX_PERFORMANCE);
}

OrtStatus *SessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions *options, const OrtCUDAProviderOptions *cuda) {
    if (!cuda)
        return ort_null_argument(__func__);
    return append(options, ORT_NVIDIA, cuda->device_id,
                  cuda->has_user_compute_stream ? cuda->user_compute_stream : NULL, false);
}

OrtStatus *SessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions *options, const OrtROCMProviderOptions *rocm) {
    if (!rocm)
        return ort_null_argument(__func__);
    return append(options, ORT_AMD, rocm->device_id, rocm->has_user_compute_stream ? rocm->user_compute_stream : NULL,
                  false);
}

OrtStatus *SessionOptionsAppendExecutionProvider_MIGraphX(OrtSessionOptions *options,
                                                          const OrtMIGraphXProviderOptions *migraphx) {
    return migraphx ? append(options, ORT_AMD, migraphx->device_id, NULL, false) : ort_null_argument(__func__);
}

OrtStatus *SessionOptionsAppendExecutionProvider_CUDA_V2(OrtSessionOptions *options,
                                                         const OrtCUDAProviderOptionsV2 *cuda) {
    return cuda ? append_with(options, ORT_NVIDIA, &cuda->pairs) : ort_null_argument(__func__);
}

OrtStatus *CreateCUDAProviderOptions(OrtCUDAProviderOptionsV2 **out) {
    if (!out)
        return ort_null_argument(__func__);
    OrtCUDAProviderOptionsV2 *cuda = ort_new(1, sizeof *cuda);
    OrtStatus *status = cuda ? ort_pairs_append(&cuda->pairs, "device_id", "0") : ort_no_memory();
    if (status)
        ReleaseCUDAProviderOptions(cuda);
    *out = status ? NULL : cuda;
    return status;
}

void ReleaseCUDAProviderOptions(OrtCUDAProviderOptionsV2 *cuda) {
    if (cuda)
        ort_pairs_clear(&cuda->pairs);
    bz_free(cuda);
}

OrtStatus *UpdateCUDAProviderOptions(OrtCUDAProviderOptionsV2 *cuda, const char *const *keys, const char *const *values,
                                     size_t count) {
    return cuda ? ort_pairs_set_all(&cuda->pairs, keys, values, count) : ort_null_argument(__func__);
}

OrtStatus *UpdateCUDAProviderOptionsWithValue(OrtCUDAProviderOptionsV2 *cuda, const char *key, void *value) {
    char text[24];
    if (!cuda || !key)
        return ort_null_argument(__func__);
    snprintf(text, sizeof text, "%" PRIuPTR, (uintptr_t)value);
    return ort_pairs_set_all(&cuda->pairs, &key, (const char *[]){text}, 1);
}

OrtStatus *GetCUDAProviderOptionsByName(const OrtCUDAProviderOptionsV2 *cuda, const char *key, void **out) {
    uintmax_t stream = 0;
    if (!cuda || !key || !out)
        return ort_null_argument(__func__);
    OrtStatus *status = strcmp(key, stream_key) == 0 ? read_number(&cuda->pairs, key, UINTPTR_MAX, &stream) : NULL;
    *out = status ? NULL : (void *)(uintptr_t)stream;
    return status;
}

OrtStatus *GetCUDAProviderOptionsAsString(const OrtCUDAProviderOptionsV2 *cuda, OrtAllocator *allocator, char **out) {
    bz_error err;
    bz_text text = {0};
    if (!cuda)
        return ort_null_argument(__func__);
    for (size_t i = 0; i < cuda->pairs.keys.count; i++)
        bz_print(&text, "%s%s=%s", i ? ";" : "", cuda->pairs.keys.items[i], cuda->pairs.values.items[i]);
    OrtStatus *status = bz_text_get(&text, &err) ? ort_give_text(text.bytes, allocator, out) : ort_no_memory();
    bz_text_free(&text);
    return status;
}

/* Older programs, and the bindings for C# and Java, call these by their symbols. */
BRAZE_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options, int use_arena);
BRAZE_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions *options, int id);
BRAZE_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions *options, int id);
BRAZE_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_MIGraphX(OrtSessionOptions *options, int id);
BRAZE_API OrtStatus *OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions *options, int id);

OrtStatus *OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions *options, int use_arena) {
    (void)use_arena;
    return append(options, 0, 0, NULL, false);
}

OrtStatus *OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions *options, int id) {
    return append(options, ORT_NVIDIA, id, NULL, false);
}

OrtStatus *OrtSessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions *options, int id) {
    return append(options, ORT_AMD, id, NULL, false);
}

OrtStatus *OrtSessionOptionsAppendExecutionProvider_MIGraphX(OrtSessionOptions *options, int id) {
    return append(options, ORT_AMD, id, NULL, false);
}

OrtStatus *OrtSessionOptionsAppendExecutionProvider_Tensorrt(OrtSessionOptions *options, int id) {
    (void)options, (void)id;
    return ort_lack(__func__);
}
