/* Mutexes that a child of fork can use. A fork waits until no other thread holds one, so the child finds each of them
 * free, and what it guards whole. A holder must therefore never wait for the host program, which may be forking. */
#ifndef BZ_OS_LOCK_H
#define BZ_OS_LOCK_H

#include <pthread.h>
#include <stdbool.h>

void bz_lock(pthread_mutex_t *mutex);
void bz_unlock(pthread_mutex_t *mutex);
/* Whether this thread holds any. */
bool bz_holds_lock(void);

/* For a static mutex that is held for too long to keep a fork waiting, over things that a child may not use. It is
 * locked by pthread's own calls, and starts free in every child. */
#define BZ_FREE_IN_CHILDREN(mutex)                                        \
    static void renew_mutex(void) { pthread_mutex_init(&(mutex), NULL); } \
    __attribute__((constructor)) static void renew_mutex_in_children(void) { pthread_atfork(NULL, NULL, renew_mutex); }

#endif
