/* Threads of our own, and sleeping until a word changes. */
#ifndef BZ_OS_THREAD_H
#define BZ_OS_THREAD_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct bz_thread {
    void *opaque;
} bz_thread;

/* False if the system refuses. The thread leaves signals to the program's own, except those that its faults raise. */
bool bz_thread_start(bz_thread *thread, void *(*function)(void *), void *argument);
void bz_thread_join(bz_thread thread);
/* These two concern the calling thread. */
void bz_thread_set_name(const char *name);
void bz_thread_yield(void);

/* Sleeps if the word is still `seen`. It may wake for no reason. */
void bz_futex_wait(atomic_uint *word, unsigned seen);
/* The same, but for no longer than this. */
void bz_futex_wait_for(atomic_uint *word, unsigned seen, int milliseconds);
void bz_futex_wake_all(atomic_uint *word);

#endif
