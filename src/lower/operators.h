/* The table of all operators. */
#ifndef BZ_LOWER_OPERATORS_H
#define BZ_LOWER_OPERATORS_H

#include "base/text.h"
#include "lower/site.h"

/* Every family, ended by NULL. */
extern const bz_family *const bz_families[];

/* NULL if we lack it. */
const bz_operator *bz_operator_find(const bz_source_node *node);
/* Lists each operator of the model that we lack, once, separated by commas. Returns how many. */
int bz_print_missing_operators(const bz_model *model, bz_text *out);

#endif
