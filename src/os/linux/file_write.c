/* Replacing files. A new file has no name until it is whole and flushed, so a process that dies leaves nothing. To
 * replace another it needs a temporary name for a moment, and on a file system without O_TMPFILE, such as NFS, all
 * along. That name follows from the target's and is locked while in use, so the next writer can remove a stale one. */
#include "base/digest.h"
#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEMPORARY_NAMES = 1000, SWEPT_NAMES = 8, ASIDE = -1, PERMISSIONS = 0777 };

/* The file that is to take the place of `path`. */
typedef struct successor {
    const char *path;
    int file;
    char handle[32];          /* its link in /proc */
    char temporary[PATH_MAX]; /* the name that it has, or last tried to take */
} successor;

static bool fail_with(int error, bz_error *err) {
    return bz_fail(err, BRAZE_BAD_FILE, "cannot write: %s", strerror(error));
}

static bool name_beside(const char *path, int number, char name[PATH_MAX]) {
    const char *slash = strrchr(path, '/'), *own = slash ? slash + 1 : path;
    unsigned long long key = bz_digest_string((bz_hash){0}, own).low;
    if (snprintf(name, PATH_MAX, "%.*s.braze-%016llx-%d", (int)(own - path), path, key, number) < PATH_MAX)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

static bool is_at(int file, const char *path) {
    struct stat own, named;
    return fstat(file, &own) == 0 && lstat(path, &named) == 0 && own.st_dev == named.st_dev &&
           own.st_ino == named.st_ino;
}

static void remove_stale(const char *path) {
    char name[PATH_MAX];
    for (int number = ASIDE; number < SWEPT_NAMES && name_beside(path, number, name); number++) {
        int file = open(name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (file < 0)
            continue;
        if (flock(file, LOCK_EX | LOCK_NB) == 0 && is_at(file, name))
            unlink(name);
        close(file);
    }
}

static bool link_as(const successor *s, const char *name) {
    return linkat(AT_FDCWD, s->handle, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

static bool create_unnamed(successor *s) {
    char folder[PATH_MAX];
    bz_folder_of(s->path, folder);
    if ((s->file = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)) < 0)
        return false;
    snprintf(s->handle, sizeof s->handle, "/proc/self/fd/%d", s->file);
    flock(s->file, LOCK_EX);
    if (access(s->handle, F_OK) == 0)
        return true;
    close(s->file);
    s->file = -1;
    return false;
}

static bool create_named(successor *s) {
    for (int number = 0; number < TEMPORARY_NAMES && name_beside(s->path, number, s->temporary); number++) {
        int file = open(s->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file < 0 && errno != EEXIST)
            return false;
        if (file < 0)
            continue;
        /* Before the lock, another writer may take it for stale. */
        if ((flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && is_at(file, s->temporary))
            return s->file = file, true;
        close(file);
    }
    return false;
}

static bool open_successor(successor *s, bz_error *err) {
    struct stat status;
    bool exists = stat(s->path, &status) == 0;
    if (!exists && errno == ENAMETOOLONG)
        return fail_with(errno, err);
    if (exists && !S_ISREG(status.st_mode))
        return bz_fail(err, BRAZE_BAD_FILE, "cannot write: it exists and is not a regular file");
    remove_stale(s->path);
    if (!create_unnamed(s) && !create_named(s))
        return fail_with(errno, err);
    if (exists)
        fchmod(s->file, status.st_mode & PERMISSIONS); /* a private file stays so, where the file system has modes */
    return true;
}

static void close_successor(const successor *s) {
    if (s->file < 0)
        return;
    if (is_at(s->file, s->temporary))
        unlink(s->temporary);
    close(s->file);
}

static bool fill(const successor *s, const bz_new_file *contents, bz_error *err) {
    for (size_t i = 0; i < contents->count; i++)
        for (bz_span rest = contents->pieces[i]; rest.size;) {
            ssize_t written = write(s->file, rest.bytes, rest.size);
            if (written >= 0)
                rest = bz_span_after(rest, (size_t)written);
            else if (errno != EINTR)
                return fail_with(errno, err);
        }
    return fsync(s->file) == 0 || fail_with(errno, err);
}

static bool give_temporary_name(successor *s) {
    if (is_at(s->file, s->temporary) || is_at(s->file, s->path))
        return true;
    for (int number = 0; number < TEMPORARY_NAMES && name_beside(s->path, number, s->temporary); number++)
        if (link_as(s, s->temporary))
            return true;
        else if (errno != EEXIST)
            break;
    return false;
}

static bool move_in(const successor *s) { return is_at(s->file, s->path) || rename(s->temporary, s->path) == 0; }

/* Gives 0 or an errno, and can be repeated after it was cut short. `second` may be NULL. Its old file leaves before the
 * first one changes, so that not even a power cut shows an old file beside a new one. */
static int put_in_place(successor *first, successor *second) {
    char aside[PATH_MAX];
    if (!give_temporary_name(first))
        return errno;
    if (!second)
        return move_in(first) ? 0 : errno;
    if (!give_temporary_name(second) || !name_beside(second->path, ASIDE, aside) ||
        (!is_at(second->file, second->path) && rename(second->path, aside) != 0 && errno != ENOENT))
        return errno;
    int error = move_in(first) && move_in(second) ? 0 : errno;
    if (is_at(first->file, first->path))
        unlink(aside);
    else
        rename(aside, second->path);
    return error;
}

/* No call links or renames two names at once, and SIGKILL cannot be held off. So these few calls are made by a child
 * process in a group of its own, which finishes them even if this one is killed. */
static int put_in_place_unkilled(successor *first, successor *second) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork): it takes no lock or memory
    pid_t child = vfork();
    if (child == 0) {
        setpgid(0, 0);
        _exit(put_in_place(first, second));
    }
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    int status = 0;
    bool has_ended = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    int error = has_ended ? WEXITSTATUS(status) : put_in_place(first, second);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static bool commit(successor *first, successor *second, bz_error *err) {
    if (!second && !*first->temporary && link_as(first, first->path))
        return true;
    int error = put_in_place_unkilled(first, second);
    return !error || fail_with(error, err);
}

bool bz_file_check_writable(const char *path, bz_error *err) {
    successor s = {path, -1};
    bool opened = open_successor(&s, err);
    close_successor(&s);
    return opened;
}

bool bz_file_write(const char *path, const bz_span *pieces, size_t count, bz_error *err) {
    successor s = {path, -1};
    bool done = open_successor(&s, err) && fill(&s, &(bz_new_file){path, pieces, count}, err) && commit(&s, NULL, err);
    close_successor(&s);
    return done;
}

bool bz_file_write_pair(const bz_new_file files[2], bz_error *err) {
    successor s[2] = {{files[0].path, -1}, {files[1].path, -1}};
    bool done = true;
    for (int i = 0; done && i < 2; i++)
        done = (open_successor(&s[i], err) && fill(&s[i], &files[i], err)) || bz_fail_in(err, "%s", files[i].path);
    done = done && (commit(&s[0], &s[1], err) || bz_fail_in(err, "%s and %s", files[0].path, files[1].path));
    close_successor(&s[0]);
    close_successor(&s[1]);
    return done;
}
