/* When a step may write a result over one of its own inputs. */
#ifndef BZ_PLAN_IN_PLACE_H
#define BZ_PLAN_IN_PLACE_H

#include "engine/problem.h"

/* `input` and `output` are roots of the problem's operands. */
bool bz_may_overwrite(const bz_problem *p, bz_value input, bz_value output);

#endif
