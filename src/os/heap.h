/* The system's allocator, for base/memory.h alone. Not every system's free takes aligned memory. */
#ifndef BZ_OS_HEAP_H
#define BZ_OS_HEAP_H

#include <stddef.h>

/* As calloc, realloc and free. */
void *bz_heap_allocate(size_t count, size_t size);
void *bz_heap_resize(void *memory, size_t bytes);
void bz_heap_free(void *memory);
/* Uninitialised, and on huge pages when large. Not for bz_heap_resize. */
void *bz_heap_allocate_aligned(size_t bytes, size_t alignment);

#endif
