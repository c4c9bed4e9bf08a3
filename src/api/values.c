/* The public functions of values. */
#include "api/status.h"
#include "runtime/device_values.h"
#include "runtime/registry.h"

static bool check_tensor(braze_dtype type, size_t rank, const int64_t *dims, bz_error *err) {
    return bz_dims_check(rank, dims, BRAZE_BAD_INPUT, err) &&
           (bz_dtype_size(type) || bz_fail(err, BRAZE_BAD_ARGUMENT, "%d is no element type", (int)type));
}

static braze_value *wrap(braze_dtype type, size_t rank, const int64_t *dims, const void *data, bz_error *err) {
    if (!check_tensor(type, rank, dims, err))
        return NULL;
    bz_tensor tensor = bz_tensor_dense(type, (int)rank, dims, (void *)data);
    if (data || !bz_tensor_count(&tensor))
        return bz_value_borrow(&tensor, err);
    bz_error_set(err, BRAZE_BAD_ARGUMENT, "a tensor of shape %s has no data", bz_dims_label(tensor.rank, dims).text);
    return NULL;
}

braze_status braze_value_wrap(braze_dtype type, size_t rank, const int64_t *dims, const void *data,
                              braze_value **value) {
    bz_error err;
    if (value)
        *value = NULL;
    if (!value || (rank && !dims))
        return bz_status_of_null(__func__);
    return bz_status_of((*value = wrap(type, rank, dims, data, &err)) != NULL, &err);
}

braze_status braze_value_wrap_on(const char *device, braze_dtype type, size_t rank, const int64_t *dims,
                                 const void *data, braze_value **value) {
    bz_error err;
    bz_location location;
    if (value)
        *value = NULL;
    if (!device || !value || (rank && !dims))
        return bz_status_of_null(__func__);
    if (bz_locate_device(device, &location, &err) && (*value = wrap(type, rank, dims, data, &err)))
        (*value)->location = location;
    return bz_status_of(*value != NULL, &err);
}

braze_status braze_value_create(const char *device, braze_dtype type, size_t rank, const int64_t *dims,
                                braze_value **value) {
    bz_error err;
    bz_location location;
    if (value)
        *value = NULL;
    if (!device || !value || (rank && !dims))
        return bz_status_of_null(__func__);
    if (check_tensor(type, rank, dims, &err) && bz_locate_device(device, &location, &err))
        *value = bz_value_create_at(location, type, (int)rank, dims, &err);
    return bz_status_of(*value != NULL, &err);
}

braze_status braze_value_assign(braze_value *to, const braze_value *from, void *stream) {
    bz_error err;
    return to && from ? bz_status_of(bz_check_writable(to, &err) && bz_value_assign(to, from, stream, &err), &err)
                      : bz_status_of_null(__func__);
}

static bool check_group(braze_kind kind, size_t count, braze_value *const *items, bz_error *err) {
    if (kind == BRAZE_NONE && count == 0)
        return true;
    if (kind == BRAZE_MAP && count == 2 && items[0]->kind == BRAZE_TENSOR && items[1]->kind == BRAZE_TENSOR &&
        bz_tensor_count(&items[0]->tensor) == bz_tensor_count(&items[1]->tensor))
        return true;
    if (kind != BRAZE_SEQUENCE)
        return bz_fail(err, BRAZE_BAD_ARGUMENT,
                       "a group is a sequence, a map of two tensors of equal size, or an optional with no items");
    for (size_t i = 1; i < count; i++)
        if (items[i]->kind != items[0]->kind || items[i]->tensor.type != items[0]->tensor.type)
            return bz_fail(err, BRAZE_BAD_INPUT, "item %zu of a sequence is not of the same type as the first", i);
    return true;
}

braze_status braze_value_group(braze_kind kind, size_t count, braze_value *const *items, braze_value **value) {
    bz_error err;
    bool is_complete = value && (items || count == 0);
    if (value)
        *value = NULL;
    for (size_t i = 0; is_complete && i < count; i++)
        is_complete = items[i] != NULL;
    if (!is_complete)
        return bz_status_of_null(__func__);
    return bz_status_of(check_group(kind, count, items, &err) && (*value = bz_value_group(kind, count, items, &err)),
                        &err);
}

void braze_value_free(braze_value *value) {
    bz_value_release(value);
    bz_device_leave();
}

braze_kind braze_value_kind(const braze_value *value) { return value ? value->kind : BRAZE_NONE; }
braze_dtype braze_value_dtype(const braze_value *value) { return value ? value->tensor.type : BRAZE_NO_TYPE; }
size_t braze_value_rank(const braze_value *value) { return value ? (size_t)value->tensor.rank : 0; }
const int64_t *braze_value_dims(const braze_value *value) { return value ? value->tensor.dims : NULL; }
const void *braze_value_data(const braze_value *value) { return value ? value->tensor.data : NULL; }

braze_place braze_value_place(const braze_value *value) {
    return value && value->location.kind != BZ_MEMORY_HOST ? BRAZE_ON_DEVICE : BRAZE_ON_HOST;
}

braze_value *braze_value_item(const braze_value *value, size_t index) {
    return value && index < value->item_count ? value->items[index] : NULL;
}
