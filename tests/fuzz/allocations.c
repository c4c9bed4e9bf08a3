#include "allocations.h"

#include <errno.h>
#include <malloc.h>
#include <stdbool.h>

_Thread_local int64_t allocations_left;
_Atomic int64_t allocated_bytes;

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size);
void __wrap_free(void *memory);

static bool fails_now(void) { return allocations_left > 0 && --allocations_left == 0; }
static int64_t size_of(void *memory) { return memory ? (int64_t)malloc_usable_size(memory) : 0; }

void *__wrap_calloc(size_t count, size_t size) {
    void *memory = fails_now() ? NULL : __real_calloc(count, size);
    allocated_bytes += size_of(memory);
    return memory;
}

void *__wrap_realloc(void *memory, size_t size) {
    int64_t before = size_of(memory);
    void *moved = fails_now() ? NULL : __real_realloc(memory, size);
    allocated_bytes += moved ? size_of(moved) - before : 0;
    return moved;
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    int status = fails_now() ? ENOMEM : __real_posix_memalign(memory, alignment, size);
    allocated_bytes += status ? 0 : size_of(*memory);
    return status;
}

void __wrap_free(void *memory) {
    allocated_bytes -= size_of(memory);
    __real_free(memory);
}
