/* Changes to a protocol buffer that keep it well formed, so that they get past the reader and reach the operators. */
#ifndef BZ_TESTS_FUZZ_MUTATE_H
#define BZ_TESTS_FUZZ_MUTATE_H

#include "base/text.h"
#include "os/file.h"

/* Each field at any depth, and each number of a packed list, is a place. At each, a change may drop, repeat or empty
 * it, or put in one of the numbers that code tends to forget. In a model that alters attributes, ranks, sizes and
 * types. */
enum { MUTATIONS_OF_A_PLACE = 32 };

size_t mutation_places(bz_span message);
/* Appends the changed message to `out`. False when the change does not apply there, as a number does not to a name. */
bool mutate(bz_span message, size_t place, int change, bz_text *out);

#endif
