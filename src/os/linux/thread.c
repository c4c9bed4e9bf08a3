#include "os/thread.h"

#include <limits.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WAIT_PRIVATE = 128, WAKE_PRIVATE = 129 }; /* of linux/futex.h, which musl does not bring */

void bz_thread_set_name(const char *name) { pthread_setname_np(pthread_self(), name); }

void bz_futex_wait(atomic_uint *word, unsigned seen) { syscall(SYS_futex, word, WAIT_PRIVATE, seen, NULL, NULL, 0); }

void bz_futex_wait_for(atomic_uint *word, unsigned seen, int milliseconds) {
    const long timeout[] = {milliseconds / 1000, milliseconds % 1000 * 1000000L}; /* as this call has a timespec */
    syscall(SYS_futex, word, WAIT_PRIVATE, seen, timeout, NULL, 0);
}

void bz_futex_wake_all(atomic_uint *word) { syscall(SYS_futex, word, WAKE_PRIVATE, INT_MAX, NULL, NULL, 0); }
