/* In glibc and musl, a mutex and a pthread_once_t that are all zeros are ready, and neither owns anything. */
#include "os/lock.h"

#include <pthread.h>

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(bz_mutex), "bz_mutex holds a pthread_mutex_t");
_Static_assert(sizeof(pthread_once_t) <= sizeof(bz_once), "bz_once holds a pthread_once_t");

static pthread_mutex_t *native(bz_mutex *mutex) { return (pthread_mutex_t *)mutex; }

void bz_mutex_make_recursive(bz_mutex *mutex) {
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(native(mutex), &recursive);
    pthread_mutexattr_destroy(&recursive);
}

void bz_mutex_acquire(bz_mutex *mutex) { pthread_mutex_lock(native(mutex)); }
bool bz_mutex_try_acquire(bz_mutex *mutex) { return pthread_mutex_trylock(native(mutex)) == 0; }
void bz_mutex_release(bz_mutex *mutex) { pthread_mutex_unlock(native(mutex)); }

void bz_call_once(bz_once *once, void (*function)(void)) { pthread_once((pthread_once_t *)once, function); }
