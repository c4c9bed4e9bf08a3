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

typedef struct zipped_row {
    braze_value map, numbers, *pair[2];
} zipped_row;

static void release_keys(void *keys) { bz_value_release(keys); }

braze_value *bz_value_zip(braze_value *keys, const bz_tensor *table, bz_error *err) {
    size_t count = (size_t)table->dims[0], bytes = bz_tensor_bytes(table), row_bytes = count ? bytes / count : 0;
    braze_value *whole =
        bz_allocate_aligned(sizeof *whole + count * (sizeof(zipped_row) + sizeof(braze_value *)) + bytes, err);
    if (!whole)
        return NULL;
    zipped_row *rows = (zipped_row *)(whole + 1);
    braze_value **items = (braze_value **)(rows + count);
    char *data = (char *)(items + count);
    if (bytes)
        memcpy(data, table->data, bytes);
    /* A part's own count stays at 2, so that nothing takes it for unshared. */
    const braze_value map = {
        2, BRAZE_MAP, {.type = keys->tensor.type}, {BZ_MEMORY_HOST}, .item_count = 2, .whole = whole};
    const braze_value numbers = {
        2, BRAZE_TENSOR, bz_tensor_dense(table->type, 1, &table->dims[1], NULL), {BZ_MEMORY_HOST}, .whole = whole};
    for (size_t i = 0; i < count; i++) {
        zipped_row *row = &rows[i];
        items[i] = memcpy(&row->map, &map, sizeof map);
        row->map.items = row->pair;
        row->pair[0] = keys;
        row->pair[1] = memcpy(&row->numbers, &numbers, sizeof numbers);
        row->numbers.tensor.data = data + i * row_bytes;
    }
    *whole = (braze_value){1,
                           BRAZE_SEQUENCE,
                           {.type = count ? keys->tensor.type : BRAZE_NO_TYPE},
                           {BZ_MEMORY_HOST},
                           .item_count = count,
                           .items = items,
                           .release = release_keys,
                           .owner = bz_value_retain(keys),
                           .whole = whole};
    return whole;
}

static braze_value *counter_of(braze_value *value) { return value && value->whole ? value->whole : value; }

bool bz_value_set_string(braze_value *value, int64_t index, const char *bytes, size_t size, bz_error *err) {
    const char *copy = bz_arena_copy(&value->arena, bytes, size, err);
    if (copy)
        ((braze_string *)value->tensor.data)[index] = (braze_string){copy, size};
    return copy != NULL;
}

braze_value *bz_value_retain(braze_value *value) {
    if (value)
        atomic_fetch_add_explicit(&counter_of(value)->references, 1, memory_order_relaxed);
    return value;
}

void bz_value_release(braze_value *value) {
    value = counter_of(value);
    if (!value || atomic_fetch_sub_explicit(&value->references, 1, memory_order_acq_rel) != 1)
        return;
    for (size_t i = 0; !value->whole && i < value->item_count; i++)
        bz_value_release(value->items[i]);
    if (value->release)
        value->release(value->owner);
    bz_arena_free(&value->arena);
    bz_free(value);
}
