/* Mutexes that a child of fork can use. A fork waits until no other thread holds one, so the child finds each of them
 * free, and what it guards whole. A holder must therefore never wait for the host program, which may be forking. */
#ifndef BZ_OS_LOCK_H
#define BZ_OS_LOCK_H

#include "os/process.h"

#include <stdbool.h>

/* Zero is free, and nothing has to end one. */
typedef struct bz_mutex {
    void *opaque[8];
} bz_mutex;

/* Lets its holder lock it again. Before its first use. */
void bz_mutex_make_recursive(bz_mutex *mutex);
void bz_lock(bz_mutex *mutex);
void bz_unlock(bz_mutex *mutex);
/* Whether this thread holds any through bz_lock. */
bool bz_holds_lock(void);

/* These keep no fork waiting, so they are for things that a child does not use. */
void bz_mutex_acquire(bz_mutex *mutex);
bool bz_mutex_try_acquire(bz_mutex *mutex);
void bz_mutex_release(bz_mutex *mutex);
/* Makes a static mutex of that kind start free in every child. */
#define BZ_FREE_IN_CHILDREN(mutex)                             \
    static void renew_mutex(void) { (mutex) = (bz_mutex){0}; } \
    __attribute__((constructor)) static void renew_mutex_in_children(void) { bz_call_in_children(renew_mutex); }

/* Zero has not been called yet. */
typedef struct bz_once {
    void *opaque[2];
} bz_once;

/* Only the first caller runs `function`. The others wait until it has returned. */
void bz_call_once(bz_once *once, void (*function)(void));

#endif
