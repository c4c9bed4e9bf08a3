/* Reverse-mode differentiation, from core graph to core graph. */
#ifndef BZ_AUTODIFF_AUTODIFF_H
#define BZ_AUTODIFF_AUTODIFF_H

#include "ir/graph.h"

/* Adds to `g` the gradient of sum(outputs[i] * seeds[i]) for each of `wrt`, and stores them in `gradients`. One that
 * no output depends on is zeros. A path through an operation with no gradient fails the graph, naming the node. */
void bz_differentiate(bz_graph *g, int output_count, const bz_value *outputs, const bz_value *seeds, int wrt_count,
                      const bz_value *wrt, bz_value *gradients);

#endif
