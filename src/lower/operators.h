/* The table of all operators. */
#ifndef BZ_LOWER_OPERATORS_H
#define BZ_LOWER_OPERATORS_H

#include "base/text.h"
#include "lower/site.h"

/* Every family, ended by NULL. */
extern const bz_family *const bz_families[];

/* NULL if we lack it. */
const bz_operator *bz_operator_find(const bz_source_node *node);
/* Whether the node has an input, an output or a value of an attribute that its row lacks. `what` then names it. */
bool bz_exceeds_limits(const bz_source_node *node, const bz_operator *row, bz_label *what);
/* Visits each operator of the model that we lack, wholly ("Foo") or in part ("Foo with input 3"), once. */
bool bz_each_missing_operator(const bz_model *model, void (*visit)(void *state, const char *name), void *state,
                              bz_error *err);
/* Lists those, separated by commas, and with advice if there is any. Returns how many. */
int bz_print_missing_operators(const bz_model *model, bz_text *out);

#endif
