/* Bytes that nobody outside the process can guess. */
#ifndef BZ_OS_ENTROPY_H
#define BZ_OS_ENTROPY_H

#include <stdbool.h>
#include <stddef.h>

/* Up to 256 bytes. False, with the bytes unchanged, where a sandbox forbids it. */
bool bz_entropy(void *bytes, size_t size);

#endif
