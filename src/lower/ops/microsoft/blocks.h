/* Weights that are quantised in blocks, as MatMulNBits has them. Codes and zero points of type uint8 are packed. */
#ifndef BZ_LOWER_OPS_MICROSOFT_BLOCKS_H
#define BZ_LOWER_OPS_MICROSOFT_BLOCKS_H

#include "lower/ops/common/quantise.h"

/* The first `count` codes of `bits` bits that each row of bytes holds, the lowest bits first. */
bz_value bz_unpacked_codes(bz_graph *g, bz_value bytes, int64_t bits, int64_t count);
/* Rows of `count` weights, with a scale and perhaps a zero point for each block of them. `blocks`, if given, says which
 * block each weight is in. */
bz_value bz_dequantised_rows(bz_graph *g, bz_quantised w, int64_t bits, int64_t block_size, int64_t count,
                             bz_value blocks);
/* Such rows of up to 4 bits as the columns of a matrix [depth, N], in the form by which engines know it and keep it
 * packed: see backends/operands/compact.h. */
bz_value bz_dequantised_columns(bz_graph *g, bz_quantised w, int64_t bits, int64_t given_size, int64_t depth);

#endif
