/* What single source nodes ask of the steps that compute them. */
#ifndef BZ_PLAN_PREFERENCE_H
#define BZ_PLAN_PREFERENCE_H

#include "engine/engine.h"

typedef struct bz_preference {
    const bz_engine *const *engines; /* the whole order, the node's own first, ended by NULL */
    const char *names;               /* of its own, separated by commas; "" if it has none */
    bool measures;                   /* its step is measured even if the plan is not tuned */
} bz_preference;

/* A table of preferences is keyed by the address of a core node's `origin`, since nodes may share a name. */
static inline bz_hash bz_origin_key(const char *origin) { return bz_hash_word((bz_hash){0}, (uintptr_t)origin); }

#endif
