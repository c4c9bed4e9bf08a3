/* Folding ONNX's loops away: the body is lowered once for each step. That suits a loop that reads only constants and
 * shapes, whose steps then leave a constant or little more, and one over the tensors of a lowered sequence. */
#ifndef BZ_LOWER_OPS_ONNX_FOLDING_H
#define BZ_LOWER_OPS_ONNX_FOLDING_H

#include "lower/site.h"

bool bz_is_worth_folding(bz_site *n); /* of a Loop or a Scan */
/* Afterwards the node has its outputs, or has been rejected, or deferred to the host since it takes too many steps or
 * their number changes with the extents. */
void bz_fold_loop(bz_graph *g, bz_site *n);
void bz_fold_scan(bz_graph *g, bz_site *n);
/* The same, but false, with nothing done, unless its sequences are lowered and its body is pure. */
bool bz_fold_sequence_map(bz_graph *g, bz_site *n);

#endif
