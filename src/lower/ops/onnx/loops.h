/* Scan and counted Loops as recurrences. */
#ifndef BZ_LOWER_OPS_ONNX_LOOPS_H
#define BZ_LOWER_OPS_ONNX_LOOPS_H

#include "lower/site.h"

/* Each is false, with the node still to be lowered, if it is no recurrence. */
bool bz_recur_loop(bz_graph *g, bz_site *n);
bool bz_recur_scan(bz_graph *g, bz_site *n);

#endif
