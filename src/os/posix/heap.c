#include "os/heap.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void *bz_heap_allocate(size_t count, size_t size) { return calloc(count, size); }
void *bz_heap_resize(void *memory, size_t bytes) { return realloc(memory, bytes); }
void bz_heap_free(void *memory) { free(memory); }

void *bz_heap_allocate_aligned(size_t bytes, size_t alignment) {
    void *memory = NULL;
    bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : alignment, bytes) != 0)
        return NULL;
#ifdef MADV_HUGEPAGE
    if (huge)
        madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}
