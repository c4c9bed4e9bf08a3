/* Constant matrices that need fewer than 32 bits for an element. A product by one row is bound by memory, so it is as
 * much faster as they are smaller. */
#ifndef BZ_BACKENDS_OPERANDS_COMPACT_H
#define BZ_BACKENDS_OPERANDS_COMPACT_H

#include "engine/engine.h"

/* Whether `p` is a product by one constant matrix. */
bool bz_has_one_matrix(const bz_problem *p);

/* Sets `type` to bfloat16 or float16 if that holds every element of a float32 constant exactly, as when the model was
 * trained in it; else to float32. Works on the host only. */
bool bz_find_exact_type(bz_build_env *env, bz_graph *g, bz_value constant, braze_dtype *type, bz_error *err);

#endif
