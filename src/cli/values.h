/* Host values, compared and shown to people. */
#ifndef BZ_CLI_VALUES_H
#define BZ_CLI_VALUES_H

#include "base/value.h"

/* Kinds, types, shapes, integers, booleans and strings must be equal, and floats close.
 * A failure says how many elements differ, and shows the first. */
bool cli_compare(const braze_value *found, const braze_value *expected, bz_error *err);
/* Prints its type, shape, range and first elements. */
void cli_summarise(const char *name, const braze_value *value);

#endif
