/* What the two forms of ONNX's loops share: that on the host, and their lowerings. */
#ifndef BZ_LOWER_OPS_ONNX_CONTROL_H
#define BZ_LOWER_OPS_ONNX_CONTROL_H

#include "lower/site.h"

/* The subgraph in attribute `name`, which must take `inputs` values and give at least `outputs`; NULL once rejected. */
const bz_source_graph *bz_body_of(bz_site *n, const char *name, int inputs, int outputs);
/* Element `index` of a list attribute, or 0. */
int64_t bz_listed(bz_site *n, const char *name, int index);
/* How many of a Scan's `count` inputs are scanned; 0 after rejecting. */
int bz_scanned_count(bz_site *n, int count);

#endif
