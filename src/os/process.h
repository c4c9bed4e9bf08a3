/* This process, and the programs that it starts. */
#ifndef BZ_OS_PROCESS_H
#define BZ_OS_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

/* Never 0. A child of fork has another. */
int64_t bz_process_id(void);
/* Has every later child of fork call `function` first. */
void bz_call_in_children(void (*function)(void));
/* As getenv, but NULL in a program that has more rights than its user. */
const char *bz_getenv(const char *name);

/* Runs the program that `arguments[0]` names, from PATH and with no shell, and waits for it. It reads nothing and
 * writes to the file `log`. Gives 0, or the errno of why it could not start. A host program that ignores SIGCHLD gets
 * no status, and `*failed` is then false. */
int bz_run_program(const char *const *arguments, const char *log, bool *failed);

/* The rest is for programs, not for the library. */
bool bz_setenv(const char *name, const char *value);
/* Goes on as the program that `arguments[0]` names, from PATH. Returns only the errno of why it could not. */
int bz_replace_process(const char *const *arguments);
bool bz_stderr_is_terminal(void);
/* Calls `handler` at a request to stop, such as Ctrl-C. The same request again ends the process at once. */
void bz_catch_stop_requests(void (*handler)(int));

#endif
