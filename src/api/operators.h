/* Operators of the user's own. */
#ifndef BZ_API_OPERATORS_H
#define BZ_API_OPERATORS_H

#include "ir/model.h"

/* Gives its row to each node of a model, just read, for which `options` has an operator. `options` may be NULL. */
bool bz_attach_user_operators(bz_model *model, const braze_options *options, bz_error *err);

#endif
