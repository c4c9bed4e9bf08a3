/* The public functions that read and write files of values. */
#include "api/status.h"
#include "formats/tensors/tensor_file.h"

static bool split(const bz_bundle *bundle, braze_value **names, braze_value **values, bz_error *err) {
    size_t count = bundle->entries.count;
    braze_value **items = bz_allocate(count, sizeof(braze_value *), err);
    bool done = items && (*names = bz_value_create(BRAZE_STRING, 1, &(int64_t){(int64_t)count}, err));
    for (size_t i = 0; done && i < count; i++) {
        const bz_named_value *entry = &bundle->entries.items[i];
        items[i] = entry->value;
        done = bz_value_set_string(*names, (int64_t)i, entry->name, strlen(entry->name), err);
    }
    done = done && (*values = bz_value_group(BRAZE_SEQUENCE, count, items, err));
    bz_free((void *)items);
    if (!done) {
        bz_value_release(*names);
        *names = NULL;
    }
    return done;
}

braze_status braze_values_load(const char *path, const braze_type *expected, braze_value **names,
                               braze_value **values) {
    bz_error err;
    bz_bundle bundle = {0};
    if (names)
        *names = NULL;
    if (values)
        *values = NULL;
    if (!path || !names || !values)
        return bz_status_of_null(__func__);
    bool done = bz_tensor_file_read(path, expected, &bundle, &err) && split(&bundle, names, values, &err);
    bz_bundle_free(&bundle);
    return bz_status_of(done, &err);
}

static bool is_on_host(const braze_value *value) { // NOLINT(misc-no-recursion)
    for (size_t i = 0; i < value->item_count; i++)
        if (!is_on_host(value->items[i]))
            return false;
    return braze_value_place(value) == BRAZE_ON_HOST;
}

static bool save_many(const char *path, size_t count, const char *const *names, braze_value *const *values,
                      bz_error *err) {
    bz_bundle bundle = {0};
    bool done = true;
    for (size_t i = 0; done && i < count; i++)
        done = (values[i]->kind == BRAZE_TENSOR && bz_safetensors_has(values[i]->tensor.type))
                   ? bz_bundle_add(&bundle, bz_span_of(names[i]), bz_value_retain(values[i]), err)
                   : bz_fail(err, BRAZE_UNSUPPORTED, "safetensors has no type for \"%s\"", names[i]);
    bz_table seen = {0};
    for (size_t i = 0; done && i < count; i++) {
        bz_hash key = bz_hash_string((bz_hash){0}, names[i]);
        done = bz_table_get(&seen, key) || strcmp(names[i], "__metadata__") == 0
                   ? bz_fail(err, BRAZE_BAD_ARGUMENT, "the name \"%s\" is taken", names[i])
                   : bz_table_put(&seen, key, values[i], err);
    }
    done = done && bz_safetensors_write(path, &bundle, err);
    bz_table_free(&seen);
    bz_bundle_free(&bundle);
    return done;
}

static bool save(const char *path, size_t count, const char *const *names, braze_value *const *values, bz_error *err) {
    for (size_t i = 0; i < count; i++)
        if (!is_on_host(values[i]))
            return bz_fail(err, BRAZE_BAD_INPUT, "\"%s\" is on a GPU; copy it to the host first", names[i]);
    if (bz_ends_with(path, ".safetensors"))
        return save_many(path, count, names, values, err);
    if (count == 1 && bz_ends_with(path, ".pb"))
        return bz_onnx_value_write(path, names[0], values[0], err);
    if (count == 1 && bz_ends_with(path, ".npy") && values[0]->kind == BRAZE_TENSOR)
        return bz_npy_write(path, &values[0]->tensor, err);
    return bz_fail(err, BRAZE_BAD_ARGUMENT,
                   "expected .npy for one tensor, .pb for one value of any kind, or .safetensors for several tensors");
}

braze_status braze_values_save(const char *path, size_t count, const char *const *names, braze_value *const *values) {
    bz_error err;
    bool is_complete = path && (count == 0 || (names && values));
    for (size_t i = 0; is_complete && i < count; i++)
        is_complete = names[i] && values[i];
    return is_complete ? bz_status_of(save(path, count, names, values, &err) || bz_fail_in(&err, "%s", path), &err)
                       : bz_status_of_null(__func__);
}
