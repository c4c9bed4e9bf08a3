#ifndef BZ_TESTS_WRITES_H
#define BZ_TESTS_WRITES_H

#include <stdint.h>

/* When this counts down to zero, a write, flush or rename fails for want of space. */
extern int64_t writes_left;

#endif
