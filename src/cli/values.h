/* Host values, shown to people. */
#ifndef BZ_CLI_VALUES_H
#define BZ_CLI_VALUES_H

#include "base/tensors/compare.h"

/* Prints its type, shape, range and first elements. */
void cli_summarise(const char *name, const braze_value *value);

#endif
