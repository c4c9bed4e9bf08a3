/* Loop and Scan, spelt out step by step. A model that must be one plan, to be differentiated, needs that. */
#ifndef BZ_LOWER_OPS_ONNX_UNROLLING_H
#define BZ_LOWER_OPS_ONNX_UNROLLING_H

#include "lower/site.h"

typedef void bz_unrolling(bz_graph *g, bz_site *n);

/* NULL for any other node. */
bz_unrolling *bz_unrolling_of(const bz_source_node *node);

#endif
