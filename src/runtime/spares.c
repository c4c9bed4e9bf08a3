/* What is costly about a context outlives it in the model, for the next one: its stream, with the pinned memory and the
 * vendors' handles behind that, its arena, its buffers, and its programs with their recordings. A server that starts a
 * thread for each request then runs as if it kept its threads. */
#include "os/clock.h"
#include "os/pages.h"
#include "runtime/guards.h"
#include "runtime/state.h"

/* Past either, a spare is ended when the next one comes. */
enum { MOST_SPARES = 8, MOST_IDLE_SECONDS = 10 };

typedef struct bz_spare {
    struct bz_spare *older;
    double idle_since;
    bz_stream *stream;
    bool has_planned; /* kernels may then hold what is attached to the stream, so that lasts as long as the model */
    bool is_sound;
    /* Each of these may be empty. */
    bz_buffers *buffers;
    void *arena;
    size_t arena_bytes;
    bz_table places;
    int64_t runs; /* by which its programs know their last */
    const braze_model *model;
} spare;

/* A large arena on the host keeps its pages when it grows, since the system must zero each new one. */
static bool is_in_pages(const braze_model *model, size_t bytes) {
    return bytes >= 4 * (size_t)BZ_HUGE_PAGE && bz_device_is_host(model->device) && !model->budget &&
           !bz_has_guards(model->device);
}

static void release_arena(const braze_model *model, void *arena, size_t bytes) {
    if (is_in_pages(model, bytes))
        bz_pages_free(arena, bytes);
    else if (arena)
        model->device->calls->release(model->device, arena, false);
}

/* Failure leaves no arena. */
static bool replace_arena(braze_context *context, size_t bytes, bz_error *err) {
    const braze_model *model = context->model;
    void *old = context->arena;
    size_t old_bytes = context->arena_bytes;
    context->arena = is_in_pages(model, old_bytes) ? bz_pages_grow(old, old_bytes, bytes) : NULL;
    if (!context->arena) {
        release_arena(model, old, old_bytes);
        if (!is_in_pages(model, bytes))
            context->arena = model->device->calls->allocate(model->device, bytes, false, err);
        else if (!(context->arena = bz_pages_grow(NULL, 0, bytes)))
            bz_error_set(err, BRAZE_NO_MEMORY, "out of memory: %zu bytes wanted", bytes);
    }
    context->arena_bytes = context->arena ? bytes : 0;
    return context->arena != NULL;
}

bool bz_grow_arena(braze_context *context, size_t bytes, bz_error *err) {
    if (bytes <= context->arena_bytes)
        return true;
    if (!bz_settle(context, err))
        return false;
    if (replace_arena(context, bytes, err))
        return true;
    bz_empty_spares(context->model);
    return replace_arena(context, bytes, err);
}

static void free_memory(spare *s) {
    release_arena(s->model, s->arena, s->arena_bytes);
    bz_buffers_close(s->buffers);
    s->buffers = NULL;
    s->arena = NULL;
    s->arena_bytes = 0;
}

static void empty(spare *s) {
    bz_free_programs(&s->places);
    free_memory(s);
}

static void destroy(spare *s) {
    if (s->stream)
        s->stream->device->calls->stream_destroy(s->stream);
    bz_free(s);
}

/* Empties the spares in a chain. Those that must stay go behind all others. */
static void retire(bz_spares *spares, spare *chain) {
    for (spare *s = chain, *older; s; s = older) {
        older = s->older;
        empty(s);
        if (!s->has_planned) {
            destroy(s);
            continue;
        }
        s->older = NULL;
        bz_lock(&spares->lock);
        spare **last = &spares->latest;
        while (*last)
            last = &(*last)->older;
        *last = s;
        bz_unlock(&spares->lock);
    }
}

static spare *take_latest(bz_spares *spares) {
    bz_lock(&spares->lock);
    spare **link = &spares->latest;
    while (*link && !(*link)->is_sound)
        link = &(*link)->older;
    spare *s = *link;
    if (s)
        *link = s->older;
    bz_unlock(&spares->lock);
    return s;
}

/* The context keeps the spare itself, so that ending needs no memory. */
bool bz_equip_context(braze_context *context, bz_error *err) {
    braze_model *model = context->model;
    spare *s = take_latest(&model->spares);
    if (!s && !(s = bz_allocate(1, sizeof *s, err)))
        return false;
    context->spare = s;
    context->process = bz_process_id();
    context->stream = s->stream ? s->stream : model->device->calls->stream_create(model->device, err);
    context->has_planned = s->has_planned;
    context->arena = s->arena;
    context->arena_bytes = s->arena_bytes;
    context->places = s->places;
    context->runs = s->runs;
    context->buffers = s->buffers || !context->stream ? s->buffers : bz_buffers_create(model, context->stream, err);
    bz_buffers_set_orphaned(context->buffers, false);
    return context->buffers != NULL;
}

/* Adds `s`, and returns the chain of those that are now too many or too old. */
static spare *add(bz_spares *spares, spare *s) {
    bz_lock(&spares->lock);
    s->older = spares->latest;
    spares->latest = s;
    spare **link = &s->older;
    for (int count = 1; *link && count < MOST_SPARES && s->idle_since - (*link)->idle_since < MOST_IDLE_SECONDS;
         count++)
        link = &(*link)->older;
    spare *surplus = *link;
    *link = NULL;
    bz_unlock(&spares->lock);
    return surplus;
}

void bz_unequip_context(braze_context *context, bool sound) {
    braze_model *model = context->model;
    spare *s = context->spare;
    if (!s)
        return;
    bz_buffers_set_orphaned(context->buffers, true);
    /* In a child of fork, the context may have been another thread's, and in the middle of a run. */
    sound = sound && context->buffers && context->process == bz_process_id();
    *s = (spare){NULL,           bz_seconds(),         context->stream, context->has_planned, sound, context->buffers,
                 context->arena, context->arena_bytes, context->places, context->runs,        model};
    if (context->plans != &model->plans) {
        bz_free_programs(&s->places);
        bz_plan_store_free(context->plans);
        bz_free(context->plans);
        free_memory(s); /* it was sized for those plans */
    }
    if (model->budget) /* what lies idle must not keep another context from its share */
        free_memory(s);
    retire(&model->spares, sound ? add(&model->spares, s) : s);
}

void bz_empty_spares(braze_model *model) {
    bz_lock(&model->spares.lock);
    spare *all = model->spares.latest;
    model->spares.latest = NULL;
    bz_unlock(&model->spares.lock);
    retire(&model->spares, all);
}

void bz_free_spares(braze_model *model) {
    for (spare *s = model->spares.latest, *older; s; s = older) {
        older = s->older;
        destroy(s);
    }
}
