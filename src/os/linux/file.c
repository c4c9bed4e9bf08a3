/* Reading files. A mapping of the file itself would follow every later write to it, and fault once it is cut. So what
 * is mapped is a copy that has no name. A large one lies on a disk, where its pages can leave memory as the file's own
 * could. */
#include "os/file.h"

#include "base/hash.h"
#include "os/processors.h"
#include "os/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

/* A workspace reads its net for each run, and for a small one a mapping would cost more than the rest of the call. */
enum { LARGEST_ON_HEAP = 128 << 10, LARGEST_IN_MEMORY = 4 << 20 };
/* Parts begin at multiples of any page size. */
enum { LEAST_PART = 32 << 20, PART_ALIGNMENT = 2 << 20, MOST_PARTS = 16 };

static bool fail_with_errno(const char *action, bz_error *err) {
    return bz_fail(err, errno == ENOMEM ? BRAZE_NO_MEMORY : BRAZE_BAD_FILE, "cannot %s: %s", action, strerror(errno));
}

static uint64_t stamp_of(const struct stat *s) {
    uint64_t facts[] = {s->st_dev, s->st_ino, (uint64_t)s->st_size, (uint64_t)s->st_mtim.tv_sec,
                        (uint64_t)s->st_mtim.tv_nsec};
    return bz_hash_bytes((bz_hash){0}, facts, sizeof facts).low | 1;
}

uint64_t bz_file_stamp(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? stamp_of(&status) : 0;
}

static void *map(size_t size, int protection, int flags, int file) {
    void *bytes = mmap(NULL, size, protection, flags, file, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}

/* The bytes from `start` up to `size`, into `memory`, or if that is NULL into the file `copy`. Holes stay holes. */
static bool copy_data(int file, off_t start, off_t size, char *memory, int copy) {
    for (off_t at = start, end = start; at < size;) {
        if (at == end) {
            off_t data = lseek(file, at, SEEK_DATA), hole = data < 0 ? -1 : lseek(file, data, SEEK_HOLE);
            if (data < 0 && errno == ENXIO)
                break;
            at = data < 0 ? at : data;
            end = hole > at && hole < size ? hole : size;
            continue;
        }
        size_t wanted = (size_t)(end - at);
        ssize_t count = memory                                  ? pread(file, memory + (at - start), wanted, at)
                        : lseek(copy, at - start, SEEK_SET) < 0 ? -1
                                                                : sendfile(copy, file, &(off_t){at}, wanted);
        if (count == 0)
            errno = ENODATA;
        if (count <= 0 && errno != EINTR)
            return false;
        at += count > 0 ? count : 0;
    }
    return true;
}

static int open_nameless(const char *folder) { return open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600); }

/* Btrfs, XFS and their like share the blocks until one side is written. */
static void *clone_on_disk(int file, off_t size, const char *folder) {
    int copy = open_nameless(folder);
    if (copy < 0)
        return NULL;
    void *bytes = ioctl(copy, FICLONE, file) == 0 ? map((size_t)size, PROT_READ, MAP_PRIVATE, copy) : NULL;
    close(copy);
    return bytes;
}

typedef struct file_part {
    const char *folder;
    char *whole; /* the addresses that all parts are mapped over */
    off_t start, end;
    bz_thread thread;
    int file;
    bool has_thread, is_mapped;
} file_part;

static void *copy_part(void *argument) {
    file_part *p = argument;
    int copy = open_nameless(p->folder);
    if (copy < 0)
        return NULL;
    p->is_mapped = ftruncate(copy, p->end - p->start) == 0 && copy_data(p->file, p->start, p->end, NULL, copy) &&
                   mmap(p->whole + p->start, (size_t)(p->end - p->start), PROT_READ, MAP_PRIVATE | MAP_FIXED, copy,
                        0) != MAP_FAILED;
    close(copy);
    return NULL;
}

/* Writes to one file take turns, so each thread copies its part into a file of its own. */
static void *copy_to_disk(int file, off_t size, const char *folder) {
    char *whole = clone_on_disk(file, size, folder);
    if (whole || !(whole = map((size_t)size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)))
        return whole;
    off_t wanted = size / LEAST_PART + 1, most = wanted > 1 ? bz_processors_usable() : 1;
    most = most < MOST_PARTS ? most : MOST_PARTS;
    off_t share = (size / (wanted < most ? wanted : most) / PART_ALIGNMENT + 1) * PART_ALIGNMENT;
    file_part parts[MOST_PARTS];
    int count = 0;
    for (off_t start = 0; start < size; start += share) {
        file_part *p = &parts[count++];
        *p = (file_part){folder, whole, start, size - start < share ? size : start + share, .file = file};
        p->has_thread = start > 0 && bz_thread_start(&p->thread, copy_part, p);
    }
    bool is_mapped = true;
    for (file_part *p = parts; p < parts + count; p++) {
        if (p->has_thread)
            bz_thread_join(p->thread);
        else
            copy_part(p);
        is_mapped &= p->is_mapped;
    }
    if (!is_mapped)
        munmap(whole, (size_t)size);
    return is_mapped ? whole : NULL;
}

/* Shared memory, since that keeps its contents through bz_file_shed. */
static void *copy_to_memory(int file, off_t size) {
    void *bytes = map((size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (!bytes || (copy_data(file, 0, size, bytes, -1) && mprotect(bytes, (size_t)size, PROT_READ) == 0))
        return bytes;
    munmap(bytes, (size_t)size);
    return NULL;
}

static void *copy_to_heap(int file, off_t size) {
    char *bytes = calloc((size_t)size, 1);
    if (!bytes)
        errno = ENOMEM; /* which a program's own allocator need not set */
    else if (copy_data(file, 0, size, bytes, -1))
        return bytes;
    free(bytes);
    return NULL;
}

static void *map_copy(int file, off_t size, const char *path) {
    char own[PATH_MAX];
    bz_folder_of(path, own);
    const char *temporary = secure_getenv("TMPDIR");
    const char *const folders[] = {own, temporary && *temporary ? temporary : "/var/tmp"};
    struct rlimit largest; /* to pass it raises SIGXFSZ */
    bool suits_disk =
        size > LARGEST_IN_MEMORY && getrlimit(RLIMIT_FSIZE, &largest) == 0 && (rlim_t)size <= largest.rlim_cur;
    void *bytes = NULL;
    for (size_t i = 0; suits_disk && !bytes && i < sizeof folders / sizeof folders[0]; i++)
        bytes = copy_to_disk(file, size, folders[i]);
    return bytes ? bytes : copy_to_memory(file, size);
}

static bool map_descriptor(int file, const char *path, bool copies, bz_span *contents, bz_error *err) {
    struct stat before, after;
    if (fstat(file, &before) != 0)
        return fail_with_errno("read", err);
    if (!S_ISREG(before.st_mode))
        return bz_fail(err, BRAZE_BAD_FILE, "found %s, but expected a regular file",
                       S_ISDIR(before.st_mode) ? "a folder" : "a pipe or a device");
    size_t size = (size_t)before.st_size;
    const void *bytes = !size                     ? ""
                        : size <= LARGEST_ON_HEAP ? copy_to_heap(file, before.st_size)
                        : copies                  ? map_copy(file, before.st_size, path)
                                                  : map(size, PROT_READ, MAP_PRIVATE, file);
    int error = errno;
    bool is_unchanged = fstat(file, &after) == 0 && stamp_of(&after) == stamp_of(&before);
    if (bytes && is_unchanged) {
        *contents = (bz_span){bytes, size};
        return true;
    }
    if (bytes)
        bz_file_unmap((bz_span){bytes, size});
    errno = error;
    return is_unchanged
               ? fail_with_errno("read", err)
               : bz_fail(err, BRAZE_BAD_FILE, "it changed while it was being read; try again once it is written");
}

static bool map_path(const char *path, bool copies, bz_span *contents, bz_error *err) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would wait for its writer */
    if (file < 0)
        return fail_with_errno("open", err);
    bool mapped = map_descriptor(file, path, copies, contents, err);
    close(file);
    return mapped;
}

bool bz_file_map(const char *path, bz_span *contents, bz_error *err) { return map_path(path, true, contents, err); }
bool bz_file_peek(const char *path, bz_span *contents, bz_error *err) { return map_path(path, false, contents, err); }

void bz_file_shed(bz_span contents) {
    if (contents.size > LARGEST_ON_HEAP)
        madvise((void *)contents.bytes, contents.size, MADV_DONTNEED);
}

void bz_file_unmap(bz_span contents) {
    if (contents.size > LARGEST_ON_HEAP)
        munmap((void *)contents.bytes, contents.size);
    else if (contents.size)
        free((void *)contents.bytes);
}

void bz_folder_of(const char *path, char *folder) {
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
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
