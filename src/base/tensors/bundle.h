/* Values with names, as files hold them. */
#ifndef BZ_BASE_TENSORS_BUNDLE_H
#define BZ_BASE_TENSORS_BUNDLE_H

#include "base/value.h"

typedef struct bz_named_value {
    const char *name; /* "" when the file gives none */
    braze_value *value;
} bz_named_value;

/* The values of a file, in its order. Zero is empty. */
typedef struct bz_bundle {
    BZ_LIST(bz_named_value) entries;
    bz_arena names;
} bz_bundle;

/* Takes over `value`, even on failure. NULL, from a failed call, fails. */
bool bz_bundle_add(bz_bundle *bundle, braze_string name, braze_value *value, bz_error *err);
/* Borrowed, or NULL. */
braze_value *bz_bundle_find(const bz_bundle *bundle, const char *name);
void bz_bundle_free(bz_bundle *bundle);

/* The type itself if NumPy has it, else the narrowest of NumPy's that holds all its values. */
braze_dtype bz_npy_type(braze_dtype type);

#endif
