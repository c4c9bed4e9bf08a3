#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TEMPORARY_NAMES = 1000 };

static bool fail_with_errno(const char *action, bz_error *err) {
    return bz_fail(err, BRAZE_BAD_FILE, "cannot %s: %s", action, strerror(errno));
}

static bool map_descriptor(int file, bz_span *contents, bz_error *err) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return fail_with_errno("read", err);
    if (!S_ISREG(status.st_mode))
        return bz_fail(err, BRAZE_BAD_FILE, "found %s, but expected a regular file",
                       S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    size_t size = (size_t)status.st_size;
    const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : "";
    if (bytes == MAP_FAILED)
        return fail_with_errno("map", err);
    *contents = (bz_span){bytes, size};
    return true;
}

bool bz_file_map(const char *path, bz_span *contents, bz_error *err) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would wait for its writer */
    if (file < 0)
        return fail_with_errno("open", err);
    bool mapped = map_descriptor(file, contents, err);
    close(file);
    return mapped;
}

void bz_file_unmap(bz_span contents) {
    if (contents.size)
        munmap((void *)contents.bytes, contents.size);
}

static int create_beside(const char *path, char name[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    int folder = slash ? (int)(slash + 1 - path) : 0;
    for (int attempt = 0; attempt < TEMPORARY_NAMES; attempt++) {
        if (snprintf(name, PATH_MAX, "%.*s.braze-%d-%d", folder, path, (int)getpid(), attempt) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            break;
        }
        int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0 || errno != EEXIST)
            return file;
    }
    return -1;
}

static bool write_pieces(int file, const bz_span *pieces, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (bz_span rest = pieces[i]; rest.size;) {
            ssize_t written = write(file, rest.bytes, rest.size);
            if (written >= 0)
                rest = bz_span_after(rest, (size_t)written);
            else if (errno != EINTR)
                return false;
        }
    return fsync(file) == 0;
}

/* Opens the file that is to take the place of `path`. */
static bool open_successor(const char *path, char name[PATH_MAX], int *file, bz_error *err) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        return bz_fail(err, BRAZE_BAD_FILE, "cannot write: it exists and is not a regular file");
    if ((*file = create_beside(path, name)) < 0)
        return fail_with_errno("write", err);
    if (exists)
        fchmod(*file, status.st_mode & ACCESSPERMS); /* a private file stays so, where the file system has modes */
    return true;
}

bool bz_file_check_writable(const char *path, bz_error *err) {
    char temporary[PATH_MAX];
    int file = -1;
    if (!open_successor(path, temporary, &file, err))
        return false;
    close(file);
    unlink(temporary);
    return true;
}

bool bz_file_write(const char *path, const bz_span *pieces, size_t count, bz_error *err) {
    char temporary[PATH_MAX];
    int file = -1;
    if (!open_successor(path, temporary, &file, err))
        return false;
    bool written = write_pieces(file, pieces, count);
    if (close(file) == 0 && written && rename(temporary, path) == 0)
        return true;
    fail_with_errno("write", err);
    unlink(temporary);
    return false;
}

bool bz_folder_create(const char *path, bz_error *err) {
    char part[PATH_MAX];
    if (snprintf(part, sizeof part, "%s/", path) >= PATH_MAX)
        return bz_fail(err, BRAZE_BAD_FILE, "cannot make the folder: %s", strerror(ENAMETOOLONG));
    for (char *slash = strchr(part + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            return fail_with_errno("make the folder", err);
        *slash = '/';
    }
    return true;
}
