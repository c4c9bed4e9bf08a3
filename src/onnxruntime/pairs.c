/* Lists of keys and values, which also hold options and metadata. */
#include "onnxruntime/layer.h"

static size_t position_of(const OrtKeyValuePairs *pairs, const char *key) {
    size_t at = 0;
    while (at < pairs->keys.count && strcmp(pairs->keys.items[at], key) != 0)
        at++;
    return at;
}

OrtStatus *ort_pairs_append(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    bz_error err;
    char *own_key = ort_copy_text(key), *own_value = ort_copy_text(value);
    if (own_key && own_value && bz_push(&pairs->keys, &err, own_key) && bz_push(&pairs->values, &err, own_value))
        return NULL;
    pairs->keys.count = pairs->values.count;
    bz_free(own_key);
    bz_free(own_value);
    return ort_no_memory();
}

OrtStatus *ort_pairs_set(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    size_t at = position_of(pairs, key);
    if (at == pairs->keys.count)
        return ort_pairs_append(pairs, key, value);
    char *own = ort_copy_text(value);
    if (!own)
        return ort_no_memory();
    bz_free(pairs->values.items[at]);
    pairs->values.items[at] = own;
    return NULL;
}

OrtStatus *ort_pairs_set_all(OrtKeyValuePairs *pairs, const char *const *keys, const char *const *values,
                             size_t count) {
    OrtStatus *status = NULL;
    for (size_t i = 0; !status && i < count; i++)
        status = keys && values && keys[i] && values[i] && *keys[i]
                     ? ort_pairs_set(pairs, keys[i], values[i])
                     : ort_fail(ORT_INVALID_ARGUMENT, "option %zu has no key or no value", i);
    return status;
}

OrtStatus *ort_pairs_merge(OrtKeyValuePairs *to, const OrtKeyValuePairs *from) {
    return ort_pairs_set_all(to, (const char *const *)from->keys.items, (const char *const *)from->values.items,
                             from->keys.count);
}

void ort_pairs_clear(OrtKeyValuePairs *pairs) {
    for (size_t i = 0; i < pairs->keys.count; i++) {
        bz_free(pairs->keys.items[i]);
        bz_free(pairs->values.items[i]);
    }
    bz_free(pairs->keys.items);
    bz_free(pairs->values.items);
    *pairs = (OrtKeyValuePairs){0};
}

void CreateKeyValuePairs(OrtKeyValuePairs **out) {
    if (out)
        *out = ort_new(1, sizeof **out);
}

void ReleaseKeyValuePairs(OrtKeyValuePairs *pairs) {
    if (pairs)
        ort_pairs_clear(pairs);
    bz_free(pairs);
}

void AddKeyValuePair(OrtKeyValuePairs *pairs, const char *key, const char *value) {
    if (pairs && key && *key && value)
        ReleaseStatus(ort_pairs_set(pairs, key, value));
}

const char *GetKeyValue(const OrtKeyValuePairs *pairs, const char *key) {
    size_t at = pairs && key ? position_of(pairs, key) : SIZE_MAX;
    return pairs && at < pairs->keys.count ? pairs->values.items[at] : NULL;
}

void GetKeyValuePairs(const OrtKeyValuePairs *pairs, const char *const **keys, const char *const **values,
                      size_t *count) {
    if (!keys || !values || !count)
        return;
    *keys = pairs ? (const char *const *)pairs->keys.items : NULL;
    *values = pairs ? (const char *const *)pairs->values.items : NULL;
    *count = pairs ? pairs->keys.count : 0;
}

void RemoveKeyValuePair(OrtKeyValuePairs *pairs, const char *key) {
    if (!GetKeyValue(pairs, key))
        return;
    size_t at = position_of(pairs, key);
    bz_free(pairs->keys.items[at]);
    bz_free(pairs->values.items[at]);
    pairs->keys.items[at] = pairs->keys.items[--pairs->keys.count];
    pairs->values.items[at] = pairs->values.items[--pairs->values.count];
}
