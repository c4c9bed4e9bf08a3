#include "engine/weights.h"

#include "base/watch.h"
#include "engine/slabs.h"
#include "ir/growth.h"
#include "os/lock.h"

#include <string.h>

enum { SHED_AFTER = 8 << 20, WORTH_SHEDDING = 256 << 10 };

typedef struct form {
    bz_hash key;
    void *data;
    size_t bytes;
    int holders;
    struct form *older, *newer; /* among the idle forms, which no plan holds */
} form;

struct bz_weight_store {
    bz_slabs memory;
    bz_folder *fold;
    void *state;
    bz_mutex lock; /* recursive, since folding a product fetches its operands */
    bz_table forms;
    form idle; /* the head of a ring */
    size_t bytes, idle_bytes, largest_hold;
    void (*shed)(const void *owner);
    const void *owner;
    size_t unshed_bytes;
};

struct bz_weights {
    bz_weight_store *store;
    bz_table held;
};

bz_weight_store *bz_weight_store_create(bz_device *device, bz_folder *fold, void *state, bz_error *err) {
    bz_weight_store *store = bz_allocate(1, sizeof *store, err);
    if (!store)
        return NULL;
    *store = (bz_weight_store){{device}, fold, state, .idle = {.older = &store->idle, .newer = &store->idle}};
    bz_mutex_make_recursive(&store->lock);
    return store;
}

void bz_weight_store_on_growth(bz_weight_store *store, void (*shed)(const void *owner), const void *owner) {
    store->shed = shed;
    store->owner = owner;
}

static void leave_idle(bz_weight_store *store, form *f) {
    f->older->newer = f->newer;
    f->newer->older = f->older;
    store->idle_bytes -= f->bytes;
}

static void become_idle(bz_weight_store *store, form *f) {
    f->newer = &store->idle;
    f->older = store->idle.older;
    f->older->newer = store->idle.older = f;
    store->idle_bytes += f->bytes;
}

static void drop_idle_past(bz_weight_store *store, size_t limit) {
    for (form *f = store->idle.newer, *next; f != &store->idle && store->idle_bytes >= limit; f = next) {
        next = f->newer;
        leave_idle(store, f);
        bz_table_remove(&store->forms, f->key);
        store->bytes -= f->bytes;
        bz_slabs_release(&store->memory, f->data);
        bz_free(f);
    }
}

void bz_weight_store_destroy(bz_weight_store *store) {
    if (!store)
        return;
    drop_idle_past(store, 0);
    bz_free(store->memory.list.items);
    bz_table_free(&store->forms);
    bz_free(store);
}

static void shed_after(bz_weight_store *store, size_t new_bytes, size_t limit) {
    if (store->shed && (store->unshed_bytes += new_bytes) > limit) {
        store->shed(store->owner);
        store->unshed_bytes = 0;
    }
}

void bz_weight_store_trim(bz_weight_store *store) {
    bz_lock(&store->lock);
    drop_idle_past(store, 0);
    shed_after(store, 0, WORTH_SHEDDING);
    bz_unlock(&store->lock);
}

size_t bz_weight_store_bytes(bz_weight_store *store) {
    bz_lock(&store->lock);
    size_t bytes = store->bytes;
    bz_unlock(&store->lock);
    return bytes;
}

bz_weights *bz_weights_create(bz_weight_store *store, bz_error *err) {
    bz_weights *weights = bz_allocate(1, sizeof *weights, err);
    if (weights)
        weights->store = store;
    return weights;
}

/* One plan's worth of idle forms stays, so that a new context or shape finds the weights ready. */
void bz_weights_release(bz_weights *weights) {
    if (!weights)
        return;
    bz_weight_store *store = weights->store;
    size_t bytes = 0;
    bz_lock(&store->lock);
    for (size_t i = 0; i < weights->held.capacity; i++) {
        form *f = weights->held.slots[i].item;
        bytes += f ? f->bytes : 0;
        if (f && --f->holders == 0)
            become_idle(store, f);
    }
    store->largest_hold = bytes > store->largest_hold ? bytes : store->largest_hold;
    drop_idle_past(store, store->largest_hold + 1);
    bz_unlock(&store->lock);
    bz_table_free(&weights->held);
    bz_free(weights);
}

static size_t dense_bytes(const bz_graph *g, bz_value v) {
    return (size_t)(bz_shape_bound(g, &v->shape) * bz_dtype_size(v->type));
}

bool bz_weights_source(bz_build_env *env, bz_graph *g, bz_value constant, bz_tensor *source, void **owned,
                       bz_error *err) {
    bz_weight_store *store = env->weights->store;
    bz_view view = bz_view_through_all(g, constant);
    bool mapped = view.root->op == BZ_OP_CONSTANT;
    *owned = mapped ? NULL : bz_allocate_aligned(dense_bytes(g, view.root), err);
    *source = bz_view_tensor(&view, NULL, mapped ? (void *)view.root->data : *owned);
    return mapped || (*owned && store->fold(store->state, g, view.root, *owned, err));
}

/* So that a large table is never in memory twice. */
static void copy_in_pieces(bz_weight_store *store, char *to, const char *from, size_t bytes) {
    for (; bytes > SHED_AFTER; bytes -= SHED_AFTER, to += SHED_AFTER, from += SHED_AFTER) {
        memcpy(to, from, SHED_AFTER);
        shed_after(store, SHED_AFTER, 0);
    }
    memcpy(to, from, bytes);
}

/* Writes the form into host memory. `packing` is NULL for the dense one. */
static bool fill(bz_build_env *env, bz_graph *g, bz_value constant, const bz_packing *packing, void *host,
                 bz_error *err) {
    bz_weight_store *store = env->weights->store;
    if (!packing && constant->op == BZ_OP_CONSTANT) {
        copy_in_pieces(store, host, constant->data, dense_bytes(g, constant));
        return true;
    }
    if (!packing)
        return store->fold(store->state, g, constant, host, err);
    if (packing->make)
        return packing->make(packing, env, g, host, err);
    bz_tensor source;
    void *folded;
    bool ready = bz_weights_source(env, g, constant, &source, &folded, err);
    if (ready)
        packing->pack(packing->recipe, &source, host, env->pool);
    bz_free(folded);
    return ready;
}

static bool fill_on_device(bz_build_env *env, bz_graph *g, bz_value constant, const bz_packing *packing, const form *f,
                           bz_error *err) {
    const bz_device_calls *calls = env->device->calls;
    if (bz_device_is_host(env->device))
        return fill(env, g, constant, packing, f->data, err);
    bool mapped = !packing && constant->op == BZ_OP_CONSTANT;
    void *host = mapped ? NULL : bz_allocate_aligned(f->bytes, err);
    bool done = (mapped || (host && fill(env, g, constant, packing, host, err))) &&
                calls->copy(env->stream, f->data, mapped ? constant->data : host, f->bytes, BZ_HOST_TO_DEVICE, err) &&
                calls->wait(env->stream, err); /* other streams will read it */
    bz_free(host);
    return done;
}

/* A new idle form. */
static form *make(bz_build_env *env, bz_graph *g, bz_value constant, const bz_packing *packing, bz_hash key,
                  bz_error *err) {
    bz_weight_store *store = env->weights->store;
    form *f = bz_check_growth(g, constant, err) ? bz_allocate(1, sizeof *f, err) : NULL;
    if (!f)
        return NULL;
    *f = (form){.key = key, .bytes = packing ? packing->bytes : dense_bytes(g, constant)};
    f->data = bz_slabs_allocate(&store->memory, f->bytes ? f->bytes : 1, err);
    if (!f->data || !fill_on_device(env, g, constant, packing, f, err) || !bz_table_put(&store->forms, key, f, err)) {
        if (f->data)
            bz_slabs_release(&store->memory, f->data);
        bz_free(f);
        return NULL;
    }
    store->bytes += f->bytes;
    shed_after(store, f->bytes, SHED_AFTER);
    become_idle(store, f);
    return f;
}

static void *fetch(bz_build_env *env, bz_graph *g, bz_value constant, const bz_packing *packing, bz_hash key,
                   bz_error *err) {
    bz_weights *weights = env->weights;
    if (bz_graph_failed(g)) {
        *err = g->error;
        return NULL;
    }
    form *f = bz_table_get(&weights->held, key);
    if (f)
        return f->data;
    if (!bz_may_go_on(err))
        return NULL;
    bz_lock(&weights->store->lock);
    f = bz_table_get(&weights->store->forms, key);
    f = f ? f : make(env, g, constant, packing, key, err);
    bool held = f && bz_table_put(&weights->held, key, f, err);
    if (held && f->holders++ == 0)
        leave_idle(weights->store, f);
    bz_unlock(&weights->store->lock);
    return held ? f->data : NULL;
}

void *bz_weights_dense(bz_build_env *env, bz_graph *g, bz_value constant, bz_error *err) {
    while (constant->op == BZ_OP_RESHAPE)
        constant = constant->inputs[0];
    if (constant->op != BZ_OP_CONSTANT)
        return fetch(env, g, constant, NULL, constant->hash, err);
    if (bz_device_is_host(env->device) && (uintptr_t)constant->data % (uintptr_t)bz_dtype_size(constant->type) == 0)
        return (void *)constant->data;
    size_t bytes = dense_bytes(g, constant);
    return fetch(env, g, constant, NULL, bz_hash_bytes(constant->as.constant.content, &bytes, sizeof bytes), err);
}

static bz_hash packed_key(bz_value constant, const bz_packing *packing) {
    return bz_hash_bytes(bz_hash_string(constant->hash, packing->name), packing->recipe, packing->recipe_size);
}

void *bz_weights_packed(bz_build_env *env, bz_graph *g, bz_value constant, const bz_packing *packing, bz_error *err) {
    return fetch(env, g, constant, packing, packed_key(constant, packing), err);
}

bool bz_weights_are_packed(const bz_build_env *env, bz_value constant, const bz_packing *packing) {
    bz_weight_store *store = env->weights->store;
    bz_lock(&store->lock);
    bool found = bz_table_get(&store->forms, packed_key(constant, packing)) != NULL;
    bz_unlock(&store->lock);
    return found;
}
