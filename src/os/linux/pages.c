#include "os/pages.h"

#include <stdint.h>
#include <sys/mman.h>

static size_t whole_pages(size_t bytes) { return (bytes + BZ_HUGE_PAGE - 1) / BZ_HUGE_PAGE * BZ_HUGE_PAGE; }

static void *map_aligned(size_t bytes) {
    char *start = mmap(NULL, bytes + BZ_HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t before = whole_pages((uintptr_t)start) - (uintptr_t)start;
    if (before)
        munmap(start, before);
    munmap(start + before + bytes, BZ_HUGE_PAGE - before);
    madvise(start + before, bytes, MADV_HUGEPAGE);
    return start + before;
}

/* Linux picks the place. Where it does not align it, the huge pages are split, which still costs less than new ones. */
void *bz_pages_grow(void *old, size_t old_bytes, size_t bytes) {
    if (!old)
        return map_aligned(whole_pages(bytes));
    void *memory = mremap(old, whole_pages(old_bytes), whole_pages(bytes), MREMAP_MAYMOVE);
    return memory == MAP_FAILED ? NULL : memory;
}

void bz_pages_free(void *memory, size_t bytes) { munmap(memory, whole_pages(bytes)); }
