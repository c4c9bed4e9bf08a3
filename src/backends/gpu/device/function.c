/* A device's generated kernels: registered one by one, compiled many to a program, and launched. */
#include "backends/gpu/device/function.h"

#include "base/digest.h"
#include "base/watch.h"
#include "os/lock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef BZ_LIST(bz_gpu_function *) function_list;

/* A fork need not wait for these locks, since a child is refused the device before it comes to them. */
struct bz_gpu_functions {
    bz_mutex lock; /* over what follows, up to `pending` */
    bz_table by_text;
    const char *last_library; /* which is long, and as a rule the next kernel's too */
    bz_hash last_digest;
    function_list pending;
    bz_mutex compiling; /* held while one thread compiles for all; over `compiler` */
    bz_gpu_compiler compiler;
};

bz_gpu_functions *bz_gpu_functions_create(bz_error *err) {
    bz_gpu_functions *all = bz_allocate(1, sizeof *all, err);
    if (all) {
    }
    return all;
}

static void free_function(bz_gpu_function *f) {
    bz_free(f->source);
    bz_free(f->failure);
    bz_free(f);
}

void bz_gpu_functions_destroy(bz_gpu *gpu) {
    bz_gpu_functions *all = gpu->functions;
    if (!all)
        return;
    bool entered = bz_gpu_enter_to_free(&gpu->device);
    for (size_t i = 0; i < all->by_text.capacity; i++) {
        bz_gpu_function *f = all->by_text.slots[i].item;
        if (f && f->module && entered)
            gpu->vendor->calls->module_unload(f->module);
        if (f)
            free_function(f);
    }
    bz_table_free(&all->by_text);
    bz_free((void *)all->pending.items);
    bz_free(all);
}

static bz_gpu_function *add_function(bz_gpu_functions *all, bz_hash key, const char *name, const char *library,
                                     const char *source, bz_error *err) {
    bz_gpu_function *f = bz_allocate(1, sizeof *f, err);
    if (!f)
        return NULL;
    if (library != all->last_library)
        all->last_digest = bz_digest_string((bz_hash){0}, library);
    all->last_library = library;
    f->key = bz_digest_string(all->last_digest, source);
    snprintf(f->name, sizeof f->name, "%.56s_%012" PRIx64, name, f->key.low >> 16);
    f->library = library;
    f->source = bz_allocate(strlen(source) + 1, 1, err);
    if (f->source && bz_push(&all->pending, err, f)) {
        memcpy(f->source, source, strlen(source) + 1);
        if (bz_table_put(&all->by_text, key, f, err))
            return f;
        all->pending.count--;
    }
    free_function(f);
    return NULL;
}

bz_gpu_function *bz_gpu_function_create(bz_device *device, const char *name, const char *library, const char *source,
                                        bz_error *err) {
    bz_gpu_functions *all = bz_gpu_of(device)->functions;
    library = library ? library : "";
    bz_hash key = bz_hash_string(bz_hash_string((bz_hash){0}, library), source);
    bz_mutex_acquire(&all->lock);
    bz_gpu_function *f = bz_table_get(&all->by_text, key);
    if (!f)
        f = add_function(all, key, name, library, source, err);
    bz_mutex_release(&all->lock);
    return f;
}

/* Kernels with one library, to be compiled together. */
typedef struct program {
    bz_gpu *gpu;
    bz_gpu_function **functions;
    size_t count;
    atomic_bool *is_stopped; /* shared by those that are compiled side by side */
} program;

void bz_gpu_function_succeed(bz_gpu_function *f) {
    bz_free(f->failure);
    f->failure = NULL;
    atomic_store(&f->done, true);
}

static char *compile_program(const program *p, size_t *size, bz_error *err) {
    bz_text text = {0};
    bz_print(&text, "#define BZ_WAVE %d\n%s\n%s\n", p->gpu->properties.wave, bz_text_of_fusion_prelude,
             p->functions[0]->library);
    for (size_t i = 0; i < p->count; i++)
        bz_print(&text, "#define BZ_ENTRY %s\n%s\n#undef BZ_ENTRY\n", p->functions[i]->name, p->functions[i]->source);
    const char *source = bz_text_get(&text, err);
    bool ready =
        source && (!p->gpu->folder || bz_gpu_keep_file(p->gpu, p->functions[0]->name, "cu", source, text.size, err));
    char *code = ready ? bz_gpu_compile(&p->gpu->functions->compiler, source, size, err) : NULL;
    bz_text_free(&text);
    return code;
}

static bool load_program(const program *p, const char *code, size_t size, bz_error *err) {
    if (p->gpu->folder)
        return bz_gpu_keep_file(p->gpu, p->functions[0]->name, p->gpu->functions->compiler.suffix, code, size, err);
    const bz_gpu_vendor *vendor = p->gpu->vendor;
    void *module = NULL;
    if (!bz_device_enter(&p->gpu->device, err) || !bz_gpu_call(vendor, err, module_load, &module, code))
        return false;
    for (size_t i = 0; i < p->count; i++)
        if (!bz_gpu_call(vendor, err, module_function, &p->functions[i]->entry.handle, module, p->functions[i]->name)) {
            vendor->calls->module_unload(module);
            return false;
        }
    p->functions[0]->module = module;
    return true;
}

/* Only a fault in its source is final. After any other failure it stays undone, to be tried when it is next wanted. */
static void note_failure(bz_gpu_function *f, const bz_error *err) {
    bz_error ignored;
    f->failure = f->failure ? f->failure : bz_allocate(1, sizeof *err, &ignored);
    if (f->failure) {
        *f->failure = *err;
        atomic_store(&f->done, err->status == BRAZE_UNSUPPORTED);
    }
}

/* A program that fails is halved until the kernels at fault stand alone. */
static void build_program(const program *p) {
    bz_error err;
    size_t size = 0, half = p->count / 2;
    char *code = compile_program(p, &size, &err);
    bool ok = code && load_program(p, code, size, &err);
    if (ok && p->gpu->device.cache)
        bz_gpu_store_program(p->gpu, &p->gpu->functions->compiler, p->functions, p->count, code, size);
    bz_free(code);
    if (!ok && half > 0 && err.status != BRAZE_NO_MEMORY) {
        build_program(&(program){p->gpu, p->functions, half});
        build_program(&(program){p->gpu, p->functions + half, p->count - half});
        return;
    }
    for (size_t i = 0; i < p->count; i++)
        if (ok)
            bz_gpu_function_succeed(p->functions[i]);
        else
            note_failure(p->functions[i], &err);
}

/* Only the run's own thread has its watch, and tells the others. What is left out stays pending. */
static void build_task(void *programs, int64_t index, int thread) {
    (void)thread;
    const program *p = (const program *)programs + index;
    bz_error ignored;
    if (!bz_may_go_on(&ignored))
        atomic_store(p->is_stopped, true);
    if (!atomic_load(p->is_stopped))
        build_program(p);
}

/* Within a library the order is that of the hashes, which spreads the costly kernels over the programs. */
static int by_library(const void *left, const void *right) {
    const bz_gpu_function *a = *(bz_gpu_function *const *)left, *b = *(bz_gpu_function *const *)right;
    if (a->library != b->library)
        return (uintptr_t)a->library < (uintptr_t)b->library ? -1 : 1;
    return strcmp(strrchr(a->name, '_'), strrchr(b->name, '_'));
}

/* `programs` has room for one to a kernel. */
static void build_all(bz_gpu *gpu, function_list *list, program *programs, bz_pool *pool) {
    int64_t count = 0, threads = pool ? bz_pool_size(pool) : 1;
    int64_t most = gpu->folder ? 1 : BZ_GPU_MOST_IN_A_PROGRAM; /* people read kernels one at a time */
    atomic_bool is_stopped = false;
    qsort((void *)list->items, list->count, sizeof list->items[0], by_library);
    for (size_t first = 0, end = 0; first < list->count; first = end) {
        while (end < list->count && list->items[end]->library == list->items[first]->library)
            end++;
        size_t share = (size_t)bz_min(bz_ceil_div((int64_t)(end - first), threads), most);
        for (size_t at = first; at < end; at += share)
            programs[count++] = (program){gpu, list->items + at, end - at < share ? end - at : share, &is_stopped};
    }
    bz_pool_run(pool, count, build_task, programs);
}

static void drop_done(function_list *list) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (!atomic_load(&list->items[i]->done))
            list->items[kept++] = list->items[i];
    list->count = kept;
}

static bool build_pending(bz_gpu *gpu, bz_pool *pool, bz_error *err) {
    bz_gpu_functions *all = gpu->functions;
    if (!all->compiler.suffix && !gpu->vendor->open_compiler(&gpu->properties, &all->compiler, err))
        return false;
    function_list list = {0};
    bool ok = true;
    bz_mutex_acquire(&all->lock);
    drop_done(&all->pending);
    for (size_t i = 0; ok && i < all->pending.count; i++)
        ok = bz_push(&list, err, all->pending.items[i]);
    bz_mutex_release(&all->lock);

    bz_gpu_load_stored(gpu, &all->compiler, list.items, list.count);
    drop_done(&list);
    program *programs = ok ? bz_allocate(list.count, sizeof *programs, err) : NULL;
    if (programs && list.count > 0)
        build_all(gpu, &list, programs, pool);
    ok = programs && bz_may_go_on(err);
    bz_free(programs);
    bz_free((void *)list.items);
    return ok;
}

static bool tell_outcome(const bz_gpu_function *f, bz_error *err) {
    if (!f->failure)
        return atomic_load(&f->done) ||
               bz_fail(err, BRAZE_NO_MEMORY, "kernel %s: out of memory while compiling or loading it", f->name);
    *err = *f->failure;
    return bz_fail_in(err, "kernel %s", f->name);
}

bool bz_gpu_function_wait(bz_device *device, bz_gpu_function *function, bz_pool *pool, bz_error *err) {
    bz_gpu *gpu = bz_gpu_of(device);
    if (atomic_load(&function->done))
        return tell_outcome(function, err);
    bz_mutex_acquire(&gpu->functions->compiling);
    bool ok = (atomic_load(&function->done) || build_pending(gpu, pool, err)) && tell_outcome(function, err);
    bz_mutex_release(&gpu->functions->compiling);
    return ok;
}

bool bz_gpu_launch(bz_stream *stream, bz_gpu_function *function, const bz_gpu_grid *grid, void **arguments,
                   bz_error *err) {
    if (!bz_gpu_function_wait(stream->device, function, NULL, err))
        return false;
    if (bz_gpu_of(stream->device)->folder)
        return true;
    bz_gpu_grid full = *grid;
    bool clustered = grid->cluster[0] || grid->cluster[1] || grid->cluster[2];
    for (int axis = 0; axis < 3; axis++) {
        full.blocks[axis] += full.blocks[axis] == 0;
        full.threads[axis] += full.threads[axis] == 0;
        full.cluster[axis] += clustered && full.cluster[axis] == 0;
    }
    return bz_gpu_of(stream->device)
               ->vendor->launch(bz_gpu_stream_of(stream), &function->entry, &full, arguments, err) ||
           bz_fail_in(err, "kernel %s with %ux%ux%u blocks of %ux%ux%u threads and %u shared bytes", function->name,
                      full.blocks[0], full.blocks[1], full.blocks[2], full.threads[0], full.threads[1], full.threads[2],
                      full.shared_bytes);
}
