/* Strings on the host. */
#ifndef BZ_LOWER_OPS_COMMON_STRINGS_H
#define BZ_LOWER_OPS_COMMON_STRINGS_H

#include "lower/host.h"
#include "os/locale.h"
#include "os/match.h"

/* The terminated bytes of `string`, kept in `buffer`. Empty after rejecting. */
const char *bz_terminated(bz_site *n, bz_text *buffer, braze_string string);
/* A new tensor of `type`, where that or the type of the dense `x` may be a string. NULL after rejecting. */
braze_value *bz_host_convert(bz_site *n, const bz_tensor *x, braze_dtype type);

/* `host` functions for rows that also have a lowering. */
void bz_host_cast(bz_site *n); /* Cast and CastLike */
void bz_host_constant(bz_site *n);
void bz_host_identity(bz_site *n);
/* For an operator that only moves or compares elements: runs the lowering on a number for each distinct string. */
void bz_host_on_strings(bz_site *n);

void bz_host_regex_match(bz_site *n);
/* Whether we have all that a pattern in RE2's syntax uses. `reason` starts as zero. */
bool bz_is_supported_pattern(const char *pattern, bz_error *reason);
/* Calls `use` on the strings of input 0, with a vector of such patterns compiled: to match `whole` strings, or else to
 * find their parts. They are the same on every run. */
typedef void bz_pattern_user(bz_site *n, const bz_tensor *x, const bz_regex *regexes, int64_t count);
void bz_host_with_patterns(bz_site *n, const bz_tensor *patterns, bool whole, bz_pattern_user *use);

#endif
