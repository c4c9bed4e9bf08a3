/* Holders share one gate, which a fork takes for itself. The gate prefers its readers, as it must: a holder may be
 * waiting for the pool's threads, and those for another mutex. */
#include "os/lock.h"

#include <pthread.h>

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static _Thread_local int held;

/* A holder forks only inside a library that starts a program, and would wait for itself. */
static void close_gate(void) {
    if (!held)
        pthread_rwlock_wrlock(&gate);
}

static void open_gate(void) {
    if (!held)
        pthread_rwlock_unlock(&gate);
}

/* The child's thread is not the one that closed it. */
static void renew_gate(void) {
    pthread_rwlock_init(&gate, NULL);
    if (held)
        pthread_rwlock_rdlock(&gate);
}

__attribute__((constructor)) static void gate_forks(void) { pthread_atfork(close_gate, open_gate, renew_gate); }

void bz_lock(bz_mutex *mutex) {
    if (held++ == 0)
        pthread_rwlock_rdlock(&gate);
    bz_mutex_acquire(mutex);
}

void bz_unlock(bz_mutex *mutex) {
    bz_mutex_release(mutex);
    if (--held == 0)
        pthread_rwlock_unlock(&gate);
}

bool bz_holds_lock(void) { return held > 0; }
