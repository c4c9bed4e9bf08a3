/* The thread pool, and the count of processors that sizes it. */
#include "harness.h"

#include "os/processors.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4, LONGEST = 3000 };

/* Plain fields, so that ThreadSanitizer sees whether the pool orders the accesses. */
typedef struct tally {
    int visits[LONGEST];
    int by_thread[THREADS];
} tally;

static void visit(void *argument, int64_t index, int thread) {
    tally *t = argument;
    t->visits[index]++;
    t->by_thread[thread]++;
}

static bool visits_each_once(bz_pool *pool, int count) {
    tally t = {0};
    bz_pool_run(pool, count, visit, &t);
    for (int i = 0; i < THREADS; i++)
        count -= t.by_thread[i];
    for (int i = 0, total = t.by_thread[0] + t.by_thread[1] + t.by_thread[2] + t.by_thread[3]; i < LONGEST; i++)
        if (t.visits[i] != (i < total))
            return false;
    return count == 0;
}

/* Returns the pool if every loop was right. */
static void *run_many_loops(void *pool) {
    for (int count = 0; count <= LONGEST; count += count < 300 ? 1 : 27)
        if (!visits_each_once(pool, count))
            return NULL;
    return pool;
}

/* Tasks that wait for each other, and so can only end on threads of their own. */
typedef struct meeting {
    atomic_int arrived, deaf;
} meeting;

static void meet(void *argument, int64_t index, int thread) {
    meeting *m = argument;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    m->deaf += sigismember(&blocked, SIGINT);
    m->arrived++;
    while (m->arrived < THREADS)
        sched_yield();
    if (thread != 0 && index % 2) /* long enough for the caller to fall asleep */
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
}

static bool workers_attend_with_signals_blocked(bz_pool *pool) {
    meeting m = {0};
    bz_pool_run(pool, THREADS, meet, &m);
    return m.deaf == THREADS - 1;
}

static int open_pool(void **state) {
    bz_error err = {0};
    alarm(120);
    *state = bz_pool_create(THREADS, &err);
    return *state ? 0 : -1;
}

static int close_pool(void **state) {
    bz_pool_destroy(*state);
    return 0;
}

static void several_callers_get_every_index_once(void **state) {
    pthread_t other;
    void *verdict;
    assert_non_null(run_many_loops(*state));
    assert_int_equal(pthread_create(&other, NULL, run_many_loops, *state), 0);
    assert_non_null(run_many_loops(*state));
    pthread_join(other, &verdict);
    assert_non_null(verdict);
    assert_true(visits_each_once(NULL, 10));
}

static double process_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void idle_workers_sleep_and_wake_again(void **state) {
    assert_true(workers_attend_with_signals_blocked(*state));
    double used = 1;
    for (int attempt = 0; attempt < 50 && used > 2e-3; attempt++) {
        used = -process_seconds();
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
        used += process_seconds();
    }
    assert_true(used <= 2e-3);
    assert_true(workers_attend_with_signals_blocked(*state));
}

static void a_child_of_fork_gets_workers_of_its_own(void **state) {
#ifdef __SANITIZE_THREAD__
    skip_because("ThreadSanitizer cannot follow threads that start after a fork");
#endif
    assert_true(workers_attend_with_signals_blocked(*state));
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        bool right = workers_attend_with_signals_blocked(*state) && visits_each_once(*state, 100);
        bz_pool_destroy(*state);
        _exit(!right);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static void impossible_sizes_are_refused(void **state) {
    (void)state;
    bz_error err = {0};
    assert_null(bz_pool_create(-1, &err));
    assert_null(bz_pool_create(1 << 20, &err));
    assert_non_null(strstr(err.message, "1048576 threads"));
}

static void the_tightest_quota_counts(void **state) {
    (void)state;
    static const struct {
        const char *path, *text; /* no text makes a folder */
        double quota;            /* of the membership that the file holds, or -1 */
    } files[] = {
        {"a", NULL, -1},
        {"a/b", NULL, -1},
        {"cpu", NULL, -1},
        {"cpu/job", NULL, -1},
        {"cpu.max", "max 100000\n", -1},
        {"a/cpu.max", "250000 100000\n", -1},
        {"a/b/cpu.max", "400000 100000\n", -1},
        {"cpu/cpu.cfs_quota_us", "150000\n", -1},
        {"cpu/cpu.cfs_period_us", "50000\n", -1},
        {"cpu/job/cpu.cfs_quota_us", "-1\n", -1},
        {"unlimited", "0::/\n", 0},
        {"nested", "0::/a/b\n", 2.5},
        {"old", "5:cpuset:/\n3:cpu,cpuacct:/job\n", 3},
        {"old_container", "3:cpu:/docker/123\n", 3},
        {"other_controller", "5:cpuset:/job\nnonsense\n", 0},
    };
    char root[] = "/tmp/braze-cgroup-XXXXXX", path[128];
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < BZ_COUNT(files); i++) {
        (void)snprintf(path, sizeof path, "%s/%s", root, files[i].path);
        FILE *file = files[i].text ? fopen(path, "w") : NULL;
        assert_true(file ? fputs(files[i].text, file) >= 0 && fclose(file) == 0 : mkdir(path, 0700) == 0);
        if (files[i].quota >= 0)
            assert_true(bz_processors_quota(path, root) == files[i].quota);
    }
    for (size_t i = BZ_COUNT(files); i-- > 0;) {
        (void)snprintf(path, sizeof path, "%s/%s", root, files[i].path);
        assert_int_equal(remove(path), 0);
    }
    assert_int_equal(rmdir(root), 0);
    assert_in_range(bz_processors_usable(), 1, bz_processors_allowed());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(several_callers_get_every_index_once),
        cmocka_unit_test(idle_workers_sleep_and_wake_again),
        cmocka_unit_test(a_child_of_fork_gets_workers_of_its_own),
        cmocka_unit_test(impossible_sizes_are_refused),
        cmocka_unit_test(the_tightest_quota_counts),
    };
    return cmocka_run_group_tests(tests, open_pool, close_pool);
}
