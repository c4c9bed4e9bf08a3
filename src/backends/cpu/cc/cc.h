/* The parts of the cc engine, which hands fused groups to the system's C compiler. */
#ifndef BZ_BACKENDS_CPU_CC_CC_H
#define BZ_BACKENDS_CPU_CC_CC_H

#include "cache/cache.h"
#include "engine/problem.h"
#include "fusion/nest.h"

/* A compiled nest runs the points [first, end) of its outer axes, counted in row-major order. `operands` has the
 * address of each input, and then of each output. */
typedef void bz_cc_entry(void *const *operands, const int64_t *extents, int32_t *fault, int64_t first, int64_t end);

/* What a program starts with. */
void bz_cc_print_prelude(bz_text *out);
/* Defines a bz_cc_entry with the given name. */
bool bz_cc_print_nest(bz_text *out, const char *name, const bz_nest *nest, const bz_problem *p, bz_error *err);

/* Compiles `source` with $CC, or else with cc, unless `cache` has its code, and returns the handle from dlopen.
 * It leaves no file behind. `cache` may be NULL. */
void *bz_cc_compile(const char *source, bz_cache *cache, bz_error *err);
/* Adds the compiler and the processor to `key`. False if either cannot be told. */
bool bz_cc_hash_setting(const char *compiler, bz_hash *key);

#endif
