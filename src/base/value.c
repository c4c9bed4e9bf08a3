#include "base/value.h"

#include <string.h>

/* With room for `item_count` items behind it, so that a group takes one allocation. */
static braze_value *make(const bz_tensor *tensor, size_t item_count, bz_error *err) {
    braze_value *value = bz_allocate(1, sizeof *value + item_count * sizeof(braze_value *), err);
    if (!value)
        return NULL;
    atomic_init(&value->references, 1);
    value->tensor = *tensor;
    value->location.kind = BZ_MEMORY_HOST;
    return value;
}

braze_value *bz_value_create_unset(braze_dtype type, int rank, const int64_t *dims, bz_error *err) {
    if (!bz_dims_check((size_t)rank, dims, BRAZE_BAD_INPUT, err))
        return NULL;
    bz_tensor tensor = bz_tensor_dense(type, rank, dims, NULL);
    tensor.data = bz_allocate_aligned(bz_tensor_bytes(&tensor), err);
    braze_value *value = tensor.data ? bz_value_borrow(&tensor, err) : NULL;
    if (!value) {
        bz_free(tensor.data);
        return NULL;
    }
    value->owner = tensor.data;
    value->release = bz_free;
    return value;
}

braze_value *bz_value_borrow(const bz_tensor *tensor, bz_error *err) { return make(tensor, 0, err); }

braze_value *bz_value_create(braze_dtype type, int rank, const int64_t *dims, bz_error *err) {
    braze_value *value = bz_value_create_unset(type, rank, dims, err);
    if (value)
        memset(value->tensor.data, 0, bz_tensor_bytes(&value->tensor));
    return value;
}

braze_value *bz_value_group(braze_kind kind, size_t count, braze_value *const *items, bz_error *err) {
    braze_value *value = make(&(bz_tensor){.type = count ? items[0]->tensor.type : BRAZE_NO_TYPE}, count, err);
    if (!value)
        return NULL;
    value->kind = kind;
    value->items = count ? (braze_value **)(value + 1) : NULL;
    for (; value->item_count < count; value->item_count++)
        value->items[value->item_count] = bz_value_retain(items[value->item_count]);
    return value;
}

bool bz_value_set_string(braze_value *value, int64_t index, const char *bytes, size_t size, bz_error *err) {
    const char *copy = bz_arena_copy(&value->arena, bytes, size, err);
    if (copy)
        ((braze_string *)value->tensor.data)[index] = (braze_string){copy, size};
    return copy != NULL;
}

braze_value *bz_value_retain(braze_value *value) {
    if (value)
        atomic_fetch_add_explicit(&value->references, 1, memory_order_relaxed);
    return value;
}

void bz_value_release(braze_value *value) {
    if (!value || atomic_fetch_sub_explicit(&value->references, 1, memory_order_acq_rel) != 1)
        return;
    for (size_t i = 0; i < value->item_count; i++)
        bz_value_release(value->items[i]);
    if (value->release)
        value->release(value->owner);
    bz_arena_free(&value->arena);
    bz_free(value);
}
