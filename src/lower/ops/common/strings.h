/* Strings on the host. */
#ifndef BZ_LOWER_OPS_COMMON_STRINGS_H
#define BZ_LOWER_OPS_COMMON_STRINGS_H

#include "lower/host.h"

#include <locale.h>

/* Makes the C library, on this thread, read UTF-8 and write numbers with a point, whatever the program's locale is.
 * Returns what bz_leave_utf8 takes. */
locale_t bz_enter_utf8(void);
void bz_leave_utf8(locale_t previous);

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

#endif
