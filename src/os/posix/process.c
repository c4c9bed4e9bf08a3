#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int64_t bz_process_id(void) { return getpid(); }
void bz_call_in_children(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

static int start_program(const char *const *arguments, const char *log, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return error;
    error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!error)
        error = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!error)
        error = posix_spawnp(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

int bz_run_program(const char *const *arguments, const char *log, bool *failed) {
    pid_t child = 0;
    int status = 0, error = start_program(arguments, log, &child);
    while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    *failed = error || status != 0;
    return error;
}

bool bz_setenv(const char *name, const char *value) { return setenv(name, value, 1) == 0; }

int bz_replace_process(const char *const *arguments) {
    execvp(arguments[0], (char *const *)arguments);
    return errno;
}

bool bz_stderr_is_terminal(void) { return isatty(STDERR_FILENO); }

void bz_catch_stop_requests(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);      /* mpirun passes this one on, and does not follow it with SIGKILL */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) /* a closed terminal, unless under nohup */
        sigaction(SIGHUP, &action, NULL);
}
