/* Weights that are quantised in blocks, as MatMulNBits has them. Codes and zero points of type uint8 are packed. */
#ifndef BZ_LOWER_OPS_MICROSOFT_BLOCKS_H
#define BZ_LOWER_OPS_MICROSOFT_BLOCKS_H

#include "ir/quantised/quantised.h"
#include "lower/ops/common/quantise.h"

/* Rows of `depth` weights, with a scale and perhaps a zero point for each block of them. */
bz_packed_rows bz_rows_of_codes(bz_graph *g, bz_quantised w, int64_t bits, int64_t block, int64_t depth);
/* The first `count` codes of `bits` bits that each row of bytes holds, the lowest bits first. */
bz_value bz_unpacked_codes(bz_graph *g, bz_value bytes, int64_t bits, int64_t count);

#endif
