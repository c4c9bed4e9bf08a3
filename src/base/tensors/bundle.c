#include "base/tensors/bundle.h"

#include <string.h>

bool bz_bundle_add(bz_bundle *bundle, braze_string name, braze_value *value, bz_error *err) {
    const char *copy = value ? bz_arena_copy(&bundle->names, name.bytes, name.size, err) : NULL;
    if (copy && bz_push(&bundle->entries, err, (bz_named_value){copy, value}))
        return true;
    bz_value_release(value);
    return false;
}

braze_value *bz_bundle_find(const bz_bundle *bundle, const char *name) {
    for (size_t i = 0; i < bundle->entries.count; i++)
        if (strcmp(bundle->entries.items[i].name, name) == 0)
            return bundle->entries.items[i].value;
    return NULL;
}

void bz_bundle_free(bz_bundle *bundle) {
    for (size_t i = 0; i < bundle->entries.count; i++)
        bz_value_release(bundle->entries.items[i].value);
    bz_free(bundle->entries.items);
    bz_arena_free(&bundle->names);
    *bundle = (bz_bundle){0};
}

braze_dtype bz_npy_type(braze_dtype type) {
    if (type <= BRAZE_UINT64)
        return type;
    return bz_is_float(type) ? BRAZE_FLOAT32 : bz_dtype_in(type, BZ_SIGNED) ? BRAZE_INT8 : BRAZE_UINT8;
}
