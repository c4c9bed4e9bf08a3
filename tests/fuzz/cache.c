/* The targets for the cache: whatever it holds, a run gives the right result. */
#include "targets.h"

#include "cache/cache.h"
#include "formats/model_file.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_KEYS = 16 };

static char path[64];
static bz_hash keys[MOST_KEYS];
static size_t key_count;

static void remove_files(void) {
    char timing[sizeof path + 16];
    snprintf(timing, sizeof timing, "%s-timing", path);
    unlink(timing);
    unlink(path);
}

static void name_the_file(void) {
    if (*path)
        return;
    snprintf(path, sizeof path, "/tmp/braze-fuzz-XXXXXX");
    REQUIRE(close(mkstemp(path)) == 0 && atexit(remove_files) == 0);
}

/* The model's result, which has four elements. */
static void run(bool measures, float *result) {
    static float x[2][2][4][4] = {{{{1, 2, 3}}, {{-4, 5}}}, {{{6}, {7}}}};
    bz_error err;
    braze_options options = {.device = "cpu", .threads = 1, .tuning.measures = measures};
    REQUIRE(bz_options_set(&options, "cache", path, &err));
    bz_model *source = bz_model_open(SEEDS "/model/convolution.onnx", &err);
    braze_model *model = source ? bz_runtime_load(source, &options, &err) : NULL;
    braze_context *context = model ? bz_context_create(model, &err) : NULL;
    bz_tensor tensor = bz_tensor_dense(BRAZE_FLOAT32, 4, (int64_t[]){2, 2, 4, 4}, x);
    braze_value *input = bz_value_borrow(&tensor, &err);
    REQUIRE(context && input && bz_context_set_input(context, "x", input, &err) && bz_context_run(context, &err));
    braze_value *y = bz_context_output(context, "y", BRAZE_ON_HOST, &err);
    REQUIRE(y && bz_tensor_count(&y->tensor) == 4);
    memcpy(result, y->tensor.data, bz_tensor_bytes(&y->tensor));
    bz_value_release(y);
    bz_value_release(input);
    bz_context_destroy(context);
    bz_runtime_release(model);
}

static void note_key(void *state, const bz_cache_entry *entry) {
    (void)state;
    if (key_count < MOST_KEYS)
        keys[key_count++] = entry->key;
}

/* The bytes become the stored choice of each step, with a checksum that fits. */
bool fuzz_cache_entry(bz_span bytes, bz_error *err) {
    static float expected[4];
    name_the_file();
    if (!key_count)
        run(true, expected);
    bz_cache *cache = bz_cache_create(path, err);
    REQUIRE(cache);
    if (!key_count)
        bz_cache_visit(cache, note_key, NULL);
    REQUIRE(key_count > 0);
    bz_cache_entry entries[MOST_KEYS];
    for (size_t i = 0; i < key_count; i++)
        entries[i] = (bz_cache_entry){keys[i], "choice", "", bytes.bytes, bytes.size};
    bz_cache_put(cache, entries, key_count);
    bz_cache_destroy(cache);
    float found[4];
    run(false, found);
    for (int i = 0; i < 4; i++)
        REQUIRE(found[i] > expected[i] - 1e-4F && found[i] < expected[i] + 1e-4F);
    return true;
}

static void touch_entry(void *count, const bz_cache_entry *entry) {
    fuzz_touch_bytes(entry->value, entry->size);
    fuzz_touch_bytes(entry->kind, strlen(entry->kind));
    fuzz_touch_bytes(entry->label, strlen(entry->label));
    ++*(size_t *)count;
}

/* The bytes become the whole file. It is accepted if it has entries, and none is damaged. */
bool fuzz_cache_file(bz_span bytes, bz_error *err) {
    name_the_file();
    FILE *file = fopen(path, "we");
    REQUIRE(file && fwrite(bytes.bytes, 1, bytes.size, file) == bytes.size && fclose(file) == 0);
    bz_cache *cache = bz_cache_create(path, err);
    REQUIRE(cache);
    size_t count = 0, size;
    bz_cache_visit(cache, touch_entry, &count);
    bool sound = bz_cache_is_sound(cache, err);
    bz_cache_put(cache, &(bz_cache_entry){{1, 2}, "choice", "", "new", 3}, 1);
    char *back = bz_cache_get(cache, (bz_hash){1, 2}, &size);
    REQUIRE(!back || (size == 3 && strcmp(back, "new") == 0));
    bz_free(back);
    bz_cache_destroy(cache);
    return sound && count;
}
