/* Large blocks straight from the system. Unlike the heap's, they grow without giving up the pages that they have. */
#ifndef BZ_OS_PAGES_H
#define BZ_OS_PAGES_H

#include <stddef.h>

enum { BZ_HUGE_PAGE = 2 << 20 };

/* A block of `bytes` on huge pages, which takes over those of `old` unless that is NULL. On failure the result is NULL,
 * and `old` stays. No budget is charged. */
void *bz_pages_grow(void *old, size_t old_bytes, size_t bytes);
void bz_pages_free(void *memory, size_t bytes);

#endif
