#include "os/path.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

_Static_assert(BZ_PATH_MAX >= PATH_MAX, "realpath writes up to PATH_MAX bytes");

bz_path_status bz_path_examine(const char *path) {
    struct stat s;
    if (stat(path, &s) != 0)
        return (bz_path_status){0};
    return (bz_path_status){
        .kind = S_ISREG(s.st_mode)   ? BZ_REGULAR_FILE
                : S_ISDIR(s.st_mode) ? BZ_FOLDER
                                     : BZ_SPECIAL_FILE,
        .volume = s.st_dev,
        .number = s.st_ino,
        .size = (uint64_t)s.st_size,
        .changed = (uint64_t)s.st_mtim.tv_sec * 1000000000 + (uint64_t)s.st_mtim.tv_nsec,
        .has_trusted_owner = s.st_uid == geteuid() || s.st_uid == 0,
        .others_can_write = s.st_mode & (S_IWGRP | S_IWOTH),
    };
}

bool bz_path_is_program(const char *path) {
    return bz_path_examine(path).kind == BZ_REGULAR_FILE && access(path, X_OK) == 0;
}

bool bz_path_resolve(const char *path, char resolved[BZ_PATH_MAX]) { return realpath(path, resolved) != NULL; }

bool bz_path_resolve_first(const char *pattern, char resolved[BZ_PATH_MAX]) {
    glob_t matches = {0};
    bool found = glob(pattern, 0, NULL, &matches) == 0 && bz_path_resolve(matches.gl_pathv[0], resolved);
    globfree(&matches);
    return found;
}

bool bz_file_create_private(const char *path) { return mknod(path, S_IFREG | 0600, 0) == 0; }

bool bz_file_read_at(const char *path, int64_t offset, void *bytes, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    bool whole = pread(file, bytes, size, offset) == (ssize_t)size;
    close(file);
    return whole;
}

int bz_file_lock(const char *path) {
    /* NFS grants an exclusive lock only on a file that is open for writing. */
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600), locked = -1;
    while (file >= 0 && (locked = flock(file, LOCK_EX)) != 0 && errno == EINTR)
        continue;
    if (file < 0 || locked == 0)
        return file;
    int reason = errno;
    close(file);
    errno = reason;
    return -1;
}

void bz_file_unlock(int token) {
    flock(token, LOCK_UN); /* a child may have inherited it */
    close(token);
}

bool bz_file_remove(const char *path) { return unlink(path) == 0; }
bool bz_folder_remove(const char *path) { return rmdir(path) == 0; }
bool bz_folder_create_temporary(char *path) { return mkdtemp(path) != NULL; }

static int is_inside(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* scandir's array becomes that of the names, and each name moves to the start of its entry. */
bool bz_folder_list(const char *path, bz_listing *listing) {
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_inside, versionsort);
    *listing = (bz_listing){(char **)entries, count > 0 ? count : 0};
    for (int i = 0; i < count; i++)
        memmove(entries[i], entries[i]->d_name, strlen(entries[i]->d_name) + 1);
    return count >= 0;
}

void bz_listing_free(bz_listing *listing) {
    for (int i = 0; i < listing->count; i++)
        free(listing->names[i]);
    free((void *)listing->names);
}
