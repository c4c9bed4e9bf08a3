/* Stands in for the C library's calls that change a file, and makes one of them fail. Programs get it by LD_PRELOAD,
 * with FAILING_WRITE=N to fail the Nth call, or FATAL_WRITE=N to die in the middle of it. */
#include "writes.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#define VISIBLE __attribute__((visibility("default")))

int64_t writes_left;
static bool is_fatal, is_announced;
static pid_t program; /* which is what a user would kill, though a child of its may make the call */

__attribute__((constructor)) static void read_environment(void) {
    const char *failing = getenv("FAILING_WRITE"), *fatal = getenv("FATAL_WRITE");
    program = getpid();
    is_fatal = fatal != NULL;
    is_announced = failing != NULL;
    writes_left = fatal || failing ? strtoll(fatal ? fatal : failing, NULL, 10) : 0;
}

static bool is_due(void) { return writes_left > 0 && --writes_left == 0; }

static int fail(void) {
    static const char announcement[] = "[a write fails]\n";
    if (is_fatal)
        kill(program, SIGKILL);
    if (is_announced)
        syscall(SYS_write, STDOUT_FILENO, announcement, sizeof announcement - 1);
    errno = ENOSPC;
    return -1;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

/* A write that fails leaves half of its bytes behind. */
VISIBLE ssize_t write(int file, const void *bytes, size_t size) {
    bool fails = file > STDERR_FILENO && is_due();
    ssize_t written = syscall(SYS_write, file, bytes, fails ? size / 2 : size);
    return fails ? fail() : written;
}

VISIBLE ssize_t pwrite64(int file, const void *bytes, size_t size, off64_t offset) {
    bool fails = is_due();
    ssize_t written = syscall(SYS_pwrite64, file, bytes, fails ? size / 2 : size, offset);
    return fails ? fail() : written;
}

VISIBLE int fsync(int file) { return is_due() ? fail() : (int)syscall(SYS_fsync, file); }
VISIBLE int rename(const char *from, const char *to) {
    return is_due() && fail() && !is_fatal ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

/* With LIKE_NFS set there are no unnamed files, and an exclusive lock needs a file that is open for writing. */
VISIBLE int open(const char *path, int flags, ...) {
    bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = is_unnamed || flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (is_unnamed && getenv("LIKE_NFS"))
        return errno = EOPNOTSUPP, -1;
    return openat(AT_FDCWD, path, flags, mode);
}

/* With NO_LOCKS set there are none at all. */
VISIBLE int flock(int file, int operation) {
    if (getenv("NO_LOCKS"))
        return errno = ENOLCK, -1;
    if (getenv("LIKE_NFS") && operation & LOCK_EX && (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return errno = EBADF, -1;
    return (int)syscall(SYS_flock, file, operation);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
