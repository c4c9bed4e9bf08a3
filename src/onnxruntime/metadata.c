/* A model's metadata. It is a copy, since it may outlive its session. */
#include "onnxruntime/layer.h"

#include <stdlib.h>

struct OrtModelMetadata {
    OrtKeyValuePairs fields, properties;
};

void ReleaseModelMetadata(OrtModelMetadata *metadata) {
    if (metadata) {
        ort_pairs_clear(&metadata->fields);
        ort_pairs_clear(&metadata->properties);
    }
    bz_free(metadata);
}

OrtStatus *SessionGetModelMetadata(const OrtSession *session, OrtModelMetadata **out) {
    static const char *const fields[] = {"producer", "graph-name",  "graph-description",
                                         "domain",   "description", "version"};
    if (!session || !out)
        return ort_null_argument(__func__);
    OrtModelMetadata *metadata = ort_new(1, sizeof *metadata);
    OrtStatus *status = metadata ? NULL : ort_no_memory();
    for (size_t i = 0; !status && i < BZ_COUNT(fields); i++)
        status = ort_pairs_append(&metadata->fields, fields[i], braze_model_metadata(session->model, fields[i]));
    const char *key, *value;
    for (size_t i = 0; !status && (key = braze_model_property(session->model, i, &value)); i++)
        status = ort_pairs_append(&metadata->properties, key, value);
    if (status)
        ReleaseModelMetadata(metadata);
    *out = status ? NULL : metadata;
    return status;
}

static OrtStatus *give_field(const OrtModelMetadata *metadata, const char *name, OrtAllocator *allocator, char **out) {
    return metadata ? ort_give_text(GetKeyValue(&metadata->fields, name), allocator, out)
                    : ort_null_argument("a function of ModelMetadata");
}

OrtStatus *ModelMetadataGetProducerName(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return give_field(metadata, "producer", allocator, out);
}

OrtStatus *ModelMetadataGetGraphName(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return give_field(metadata, "graph-name", allocator, out);
}

OrtStatus *ModelMetadataGetGraphDescription(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return give_field(metadata, "graph-description", allocator, out);
}

OrtStatus *ModelMetadataGetDomain(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return give_field(metadata, "domain", allocator, out);
}

OrtStatus *ModelMetadataGetDescription(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return give_field(metadata, "description", allocator, out);
}

/* onnxruntime gives the largest number for a model that has none. */
OrtStatus *ModelMetadataGetVersion(const OrtModelMetadata *metadata, int64_t *out) {
    int64_t version = metadata ? strtoll(GetKeyValue(&metadata->fields, "version"), NULL, 10) : 0;
    return ORT_GET(metadata, out, version ? version : INT64_MAX);
}

/* Of a key that the file repeats, the last value counts. */
OrtStatus *ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                                const char *key, char **out) {
    if (!metadata || !key || !out)
        return ort_null_argument(__func__);
    *out = NULL;
    for (size_t i = metadata->properties.keys.count; i-- > 0;)
        if (strcmp(metadata->properties.keys.items[i], key) == 0)
            return ort_give_text(metadata->properties.values.items[i], allocator, out);
    return NULL;
}

OrtStatus *ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata *metadata, OrtAllocator *allocator, char ***out,
                                                 int64_t *count) {
    if (!metadata || !allocator || !out || !count)
        return ort_null_argument(__func__);
    char **keys;
    size_t made = 0, total = metadata->properties.keys.count;
    OrtStatus *status = ort_allocate_from(allocator, total * sizeof *keys, &keys);
    while (!status && made < total)
        if (!(status = ort_give_text(metadata->properties.keys.items[made], allocator, &keys[made])))
            made++;
    while (status && made)
        allocator->Free(allocator, keys[--made]);
    if (status && keys)
        allocator->Free(allocator, keys);
    *out = status ? NULL : keys;
    *count = (int64_t)made;
    return status;
}
