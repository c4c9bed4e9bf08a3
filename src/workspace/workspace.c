/* A workspace's blobs and devices. */
#include "formats/caffe2/caffe2.h"
#include "workspace/state.h"

#include <assert.h>
#include <stdio.h>

static bz_hash key_of(const char *name, size_t length) { return bz_hash_bytes((bz_hash){0}, name, length); }

static bz_blob *find_or_add(braze_workspace *w, const char *name, size_t length, bz_error *err) {
    bz_hash key = key_of(name, length);
    bz_blob *blob = bz_table_get(&w->by_name, key);
    if (blob)
        return blob;
    bool added = (blob = bz_arena_allocate(&w->arena, 1, sizeof *blob, err)) &&
                 (blob->name = bz_arena_copy(&w->arena, name, length, err)) && bz_push(&w->blobs, err, blob) &&
                 bz_table_put(&w->by_name, key, blob, err);
    return added ? blob : NULL;
}

bz_blob *bz_blob_named(braze_workspace *w, const char *name, bz_error *err) {
    bz_blob *blob = find_or_add(w, name, strlen(name), err);
    if (!blob || !bz_ends_with(name, BZ_CAFFE2_QUANTISATION))
        return blob;
    bz_blob *codes = find_or_add(w, name, strlen(name) - strlen(BZ_CAFFE2_QUANTISATION), err);
    return codes ? codes->pair = blob : NULL;
}

bool bz_blobs_reserve(braze_workspace *w, size_t count, bz_error *err) {
    for (size_t i = 0; i < BZ_COUNT(w->names); i++)
        if (!bz_reserve((void *)&w->names[i].items, &w->names[i].capacity, w->names[i].count + count, sizeof(char *),
                        err))
            return false;
    return true;
}

static void replace_value(bz_blob *blob, braze_value *value) {
    bz_value_release(blob->value);
    blob->value = value;
    blob->maker = NULL;
    blob->version++;
}

void bz_blob_write(braze_workspace *w, bz_blob *blob, braze_value *value) {
    if (!blob->version && !bz_ends_with(blob->name, BZ_CAFFE2_QUANTISATION) &&
        !bz_ends_with(blob->name, BZ_CAFFE2_STATE)) {
        bool is_counter = bz_caffe2_is_counter(blob->name);
        w->names[is_counter].items[w->names[is_counter].count++] = blob->name;
    }
    replace_value(blob, value);
    if (blob->pair && blob->pair->value)
        replace_value(blob->pair, NULL);
}

const char *bz_workspace_name(const braze_workspace *w, bool of_counters, size_t index) {
    return index < w->names[of_counters].count ? w->names[of_counters].items[index] : NULL;
}

/* A net that asks for `name` makes "auto" choose that device. */
static braze_context *open_home(const braze_workspace *w, const char *name, bz_error *err) {
    bz_model *source = bz_caffe2_empty_net(name, err);
    braze_model *model = source ? bz_runtime_load_beside(source, &w->options, NULL, err) : NULL;
    braze_context *context = model ? bz_context_create(model, err) : NULL;
    bz_runtime_release(model);
    return context;
}

static bool is_at(const braze_context *home, bz_location place) {
    bz_location own = home->model->device->location;
    return own.kind == place.kind && (own.kind == BZ_MEMORY_HOST || own.index == place.index);
}

braze_context *bz_home_named(braze_workspace *w, const char *name, bz_error *err) {
    if (w->homes.count && (!*name || !bz_is_automatic(&w->options) || strcmp(name, "gpu:0") == 0))
        return w->homes.items[0].context;
    for (const bz_home *home = w->homes.items; home && home < w->homes.items + w->homes.count; home++)
        if (strcmp(home->name, name) == 0 || strcmp(home->context->model->device->name, name) == 0)
            return home->context;
    bz_home home = {.context = open_home(w, name, err)};
    snprintf(home.name, sizeof home.name, "%s", name);
    if (home.context && bz_push(&w->homes, err, home))
        return home.context;
    bz_context_destroy(home.context);
    return NULL;
}

/* The default one if the value is on no device that is open. Moving it is then an error. */
static braze_context *home_of(const braze_workspace *w, const braze_value *value) {
    assert(w->homes.items);
    while (value->item_count)
        value = value->items[value->item_count - 1];
    for (const bz_home *home = w->homes.items; home && home < w->homes.items + w->homes.count; home++)
        if (is_at(home->context, value->location))
            return home->context;
    return w->homes.items[0].context;
}

braze_value *bz_workspace_move(braze_workspace *w, braze_value *value, braze_context *home, bz_error *err) {
    braze_context *now = home_of(w, value);
    if (home && is_at(home, now->model->device->location))
        return bz_context_move(home, value, BRAZE_ON_DEVICE, err);
    braze_value *local = bz_context_move(now, value, BRAZE_ON_HOST, err);
    if (!local || !home)
        return local;
    braze_value *moved = bz_context_move(home, local, BRAZE_ON_DEVICE, err);
    bz_value_release(local);
    return moved;
}

braze_workspace *bz_workspace_create(const braze_options *options, bz_error *err) {
    braze_workspace *w = bz_allocate(1, sizeof *w, err);
    if (!w)
        return NULL;
    if (options)
        w->options = *options;
    const braze_context *home = bz_home_named(w, "", err);
    w->entropy = home ? home->random_state[0] : 0;
    if (home && (!*w->options.init || bz_workspace_run(w, w->options.init, (bz_span){0}, NULL, err)))
        return w;
    bz_workspace_destroy(w);
    return NULL;
}

void bz_workspace_destroy(braze_workspace *w) {
    if (!w)
        return;
    for (size_t i = 0; i < w->blobs.count; i++)
        bz_value_release(w->blobs.items[i]->value);
    for (size_t i = 0; i < w->nets.count; i++)
        bz_kept_net_destroy(w->nets.items[i]);
    for (size_t i = 0; i < w->homes.count; i++)
        bz_context_destroy(w->homes.items[i].context);
    for (size_t i = 0; i < BZ_COUNT(w->names); i++)
        bz_free((void *)w->names[i].items);
    bz_free(w->homes.items);
    bz_free((void *)w->nets.items);
    bz_free((void *)w->blobs.items);
    bz_table_free(&w->by_name);
    bz_arena_free(&w->arena);
    bz_free(w);
}

const braze_model *bz_workspace_model(const braze_workspace *w) { return w->homes.items[0].context->model; }

bz_watch *bz_workspace_watch(braze_workspace *w) { return &w->watch; }

/* The caller may change the memory afterwards, even that of a value that a run gave. */
static braze_value *own_copy(const braze_workspace *w, braze_value *value, bz_error *err) {
    braze_context *home = home_of(w, value);
    braze_value foreign = {.references = 1, .tensor = value->tensor, .location = value->location};
    braze_value *copy = bz_device_enter(home->model->device, err) ? bz_detach(home, &foreign, err) : NULL;
    if (copy && bz_settle(home, err))
        return copy;
    bz_value_release(copy);
    return NULL;
}

bool bz_workspace_feed(braze_workspace *w, const char *name, braze_value *value, bz_error *err) {
    if (value->kind != BRAZE_TENSOR)
        return bz_fail(err, BRAZE_BAD_INPUT, "blob \"%s\": only a tensor can be fed", name);
    bz_blob *blob = bz_blob_named(w, name, err);
    braze_value *copy = blob && bz_blobs_reserve(w, 1, err) ? own_copy(w, value, err) : NULL;
    if (copy)
        bz_blob_write(w, blob, copy);
    return copy || bz_fail_in(err, "blob \"%s\"", name);
}

static braze_value *dequantised(braze_workspace *w, const bz_blob *blob, bz_error *err) {
    braze_value *codes = bz_workspace_move(w, blob->value, NULL, err);
    braze_value *pair = codes ? bz_workspace_move(w, blob->pair->value, NULL, err) : NULL;
    braze_value *real = pair ? bz_value_create(BRAZE_FLOAT32, codes->tensor.rank, codes->tensor.dims, err) : NULL;
    for (int64_t i = 0, count = real ? bz_tensor_count(&real->tensor) : 0; i < count; i++)
        bz_tensor_set_real(&real->tensor, i,
                           bz_tensor_real(&pair->tensor, 0) *
                               (bz_tensor_real(&codes->tensor, i) - bz_tensor_real(&pair->tensor, 1)));
    bz_value_release(codes);
    bz_value_release(pair);
    return real;
}

static bool is_quantised(const bz_blob *blob) {
    const braze_value *pair = blob->pair ? blob->pair->value : NULL;
    return pair && bz_value_is_numeric(pair) && bz_tensor_count(&pair->tensor) == 2 && bz_value_is_numeric(blob->value);
}

braze_value *bz_workspace_fetch(braze_workspace *w, const char *name, bool real, braze_place place, bz_error *err) {
    bz_blob *blob = bz_table_get(&w->by_name, key_of(name, strlen(name)));
    if (!blob || !(blob->value || blob->maker)) {
        bz_error_set(err, BRAZE_BAD_INPUT, "the workspace has no blob \"%s\": nothing fed or wrote it", name);
        return NULL;
    }
    if (!bz_blob_settle(blob, err))
        return NULL;
    braze_value *value = real && is_quantised(blob) ? dequantised(w, blob, err) : bz_value_retain(blob->value);
    braze_value *moved =
        value ? bz_workspace_move(w, value, place == BRAZE_ON_HOST ? NULL : w->homes.items[0].context, err) : NULL;
    bz_value_release(value);
    return moved;
}
