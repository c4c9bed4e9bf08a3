#include "os/thread.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

_Static_assert(sizeof(pthread_t) == sizeof(bz_thread), "bz_thread holds a pthread_t");

typedef union either_thread {
    bz_thread ours;
    pthread_t native;
} either_thread;

bool bz_thread_start(bz_thread *thread, void *(*function)(void *), void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++)
        sigdelset(&blocked, faults[i]);
    either_thread made = {0};
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    bool started = pthread_create(&made.native, NULL, function, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    *thread = made.ours;
    return started;
}

void bz_thread_join(bz_thread thread) { pthread_join((either_thread){thread}.native, NULL); }
void bz_thread_yield(void) { sched_yield(); }
