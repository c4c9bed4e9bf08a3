/* The linker sends the library's allocations through here, so that tests can count them and make one fail. */
#ifndef BZ_TESTS_ALLOCATIONS_H
#define BZ_TESTS_ALLOCATIONS_H

#include <stdatomic.h>
#include <stdint.h>

/* When this counts down to zero, an allocation fails. */
extern _Thread_local int64_t allocations_left;
/* Allocated less freed. Only differences mean anything. */
extern _Atomic int64_t allocated_bytes;

#endif
