/* Compiled kernels in the cache. A program is stored once, and each of its kernels has an entry that points to it. */
#include "backends/gpu/device/function.h"
#include "base/digest.h"

#include <string.h>

typedef struct whereabouts {
    bz_hash program;
    char name[BZ_GPU_NAME_SIZE];
} whereabouts;

/* Of all but the kernel's own text that decides its code. */
static bz_hash hash_setting(const bz_gpu *gpu, const bz_gpu_compiler *compiler) {
    bz_hash key = bz_digest_string((bz_hash){(uint64_t)gpu->properties.wave}, bz_text_of_fusion_prelude);
    key = bz_digest_bytes(bz_digest_string(key, compiler->target_option), &compiler->version, sizeof compiler->version);
    for (size_t i = 0; i < BZ_COUNT(compiler->options) && compiler->options[i]; i++)
        key = bz_digest_string(key, compiler->options[i]);
    return key;
}

void bz_gpu_store_program(const bz_gpu *gpu, const bz_gpu_compiler *compiler, bz_gpu_function *const *functions,
                          size_t count, const char *code, size_t size) {
    bz_hash setting = hash_setting(gpu, compiler);
    whereabouts places[BZ_GPU_MOST_IN_A_PROGRAM];
    bz_cache_entry entries[BZ_GPU_MOST_IN_A_PROGRAM + 1] = {
        {bz_digest_bytes(setting, code, size), "program", gpu->properties.target, code, size}};
    for (size_t i = 0; i < count; i++) {
        places[i].program = entries[0].key;
        memcpy(places[i].name, functions[i]->name, sizeof places[i].name);
        entries[i + 1] = (bz_cache_entry){bz_hash_join(setting, functions[i]->key), "kernel", functions[i]->name,
                                          &places[i], sizeof places[i]};
    }
    bz_cache_put(gpu->device.cache, entries, count + 1);
}

/* The first function to need a module owns it. */
static void load_function(bz_gpu *gpu, bz_gpu_function *f, const whereabouts *place, bz_table *modules) {
    bz_error reason;
    size_t size = 0;
    void *module = bz_table_get(modules, place->program);
    char *code = module ? NULL : bz_cache_get(gpu->device.cache, place->program, &size);
    bool is_new = code && bz_gpu_call(gpu->vendor, &reason, module_load, &module, code);
    bool is_refused = code && !is_new;
    bz_free(code);
    if (!is_refused && !module)
        return;
    if (is_refused || !bz_gpu_call(gpu->vendor, &reason, module_function, &f->entry.handle, module, place->name)) {
        bz_cache_note_refusal(gpu->device.cache, &reason);
        if (is_new)
            gpu->vendor->calls->module_unload(module);
        return;
    }
    if (is_new) {
        f->module = module;
        (void)bz_table_put(modules, place->program, module, &reason);
    }
    bz_gpu_function_succeed(f);
}

void bz_gpu_load_stored(bz_gpu *gpu, const bz_gpu_compiler *compiler, bz_gpu_function *const *functions, size_t count) {
    bz_error ignored;
    if (!gpu->device.cache || !bz_device_enter(&gpu->device, &ignored))
        return;
    bz_hash setting = hash_setting(gpu, compiler);
    bz_table modules = {0};
    for (size_t i = 0; i < count; i++) {
        size_t size = 0;
        whereabouts *place = bz_cache_get(gpu->device.cache, bz_hash_join(setting, functions[i]->key), &size);
        if (place && size == sizeof *place)
            load_function(gpu, functions[i], place, &modules);
        bz_free(place);
    }
    bz_table_free(&modules);
}
