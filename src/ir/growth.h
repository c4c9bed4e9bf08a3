/* The limit on constants that are computed from a model's weights, which keeps a small file from becoming huge. */
#ifndef BZ_IR_GROWTH_H
#define BZ_IR_GROWTH_H

#include "ir/graph.h"

/* Fails if `v`, which needs no data, or anything that it is made from, is far larger than the weights under it. */
bool bz_check_growth(const bz_graph *g, bz_value v, bz_error *err);

#endif
