/* Constants as kernels want them: folded, packed and on the device, once for a model whatever the input shapes.
 *
 * The store is the model's and is shared by its threads. A bz_weights is one plan's hold on it: what the plan fetched
 * stays until the hold is released. */
#ifndef BZ_ENGINE_WEIGHTS_H
#define BZ_ENGINE_WEIGHTS_H

#include "engine/engine.h"

/* The dense elements of a constant value of `g`, on the device. */
void *bz_weights_dense(bz_build_env *env, bz_graph *g, bz_value constant, bz_error *err);

typedef struct bz_packing {
    const char *name;   /* with `recipe`, tells this form of the constant from all others */
    const void *recipe; /* plain bytes */
    size_t recipe_size;
    size_t bytes; /* of the packed form */
    /* Fills `packed`, which is uninitialised host memory. `source` is the constant on the host, with any strides, and
     * perhaps unaligned: it is the mapped file itself wherever views are all that lies between. */
    void (*pack)(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool);
    /* In place of `pack`, for a form that is made from the constant's own inputs. It is given this very struct. */
    bool (*make)(const struct bz_packing *self, bz_build_env *env, bz_graph *g, void *packed, bz_error *err);
} bz_packing;

/* A constant as `pack` gets it. The caller frees *owned, even after a failure. */
bool bz_weights_source(bz_build_env *env, bz_graph *g, bz_value constant, bz_tensor *source, void **owned,
                       bz_error *err);

/* A constant in an engine's own form, on the device. Only that form is kept. */
void *bz_weights_packed(bz_build_env *env, bz_graph *g, bz_value constant, const bz_packing *packing, bz_error *err);
/* Whether the store has that form now. Only the name and the recipe are read. */
bool bz_weights_are_packed(const bz_build_env *env, bz_value constant, const bz_packing *packing);

typedef struct bz_weight_store bz_weight_store;
/* Computes a constant into dense host memory. */
typedef bool bz_folder(void *state, const bz_graph *g, bz_value constant, void *result, bz_error *err);

bz_weight_store *bz_weight_store_create(bz_device *device, bz_folder *fold, void *state, bz_error *err);
/* Has `shed` called after every few megabytes of new forms, so that their sources need not stay in memory too. */
void bz_weight_store_on_growth(bz_weight_store *store, void (*shed)(const void *owner), const void *owner);
/* For when planning is over: frees the forms that no plan holds, and sheds the sources of the latest. */
void bz_weight_store_trim(bz_weight_store *store);
void bz_weight_store_destroy(bz_weight_store *store);
/* Bytes that the store holds now. */
size_t bz_weight_store_bytes(bz_weight_store *store);
bz_weights *bz_weights_create(bz_weight_store *store, bz_error *err);
void bz_weights_release(bz_weights *weights);

#endif
