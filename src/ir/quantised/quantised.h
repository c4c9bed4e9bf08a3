/* Making quantised weights, and rearranging them with no unpacking. */
#ifndef BZ_IR_QUANTISED_QUANTISED_H
#define BZ_IR_QUANTISED_QUANTISED_H

#include "ir/build.h"
#include "ir/quantised/formats.h"

/* The inputs and parameters of BZ_OP_DEQUANTISE. `scales` and `zeros` may be NULL. */
typedef struct bz_packed_rows {
    int format;
    bz_value codes, scales, zeros;
    int64_t depth; /* the weights in a row */
    int64_t block; /* of them that share a scale; 0 for all */
    int zero_bits;
    bool allows_bytes;
    bz_value factor; /* one number, or NULL */
} bz_packed_rows;

bz_value bz_dequantise_rows(bz_graph *g, const bz_packed_rows *rows, braze_dtype type);
/* For bz_copy_node. */
bz_value bz_copy_dequantise(bz_graph *g, bz_value node, const bz_value *inputs);

/* The BZ_OP_DEQUANTISE that `v` is a view of, or NULL. */
bz_value bz_quantised_root(bz_value v);
/* If `v` is a view of whole, neighbouring rows of a constant BZ_OP_DEQUANTISE, which run along `axis`: one of those
 * rows alone, with v's other axes first. Else NULL. */
bz_value bz_quantised_rows(bz_graph *g, bz_value v, int axis);
/* The same for a product's weights [1, .., K, N], as [N, K]. */
bz_value bz_quantised_matrix(bz_graph *g, bz_value w);
/* For a BZ_OP_DEQUANTISE whose numbers are evenly spaced codes, in blocks that are multiples of 8 once a short last one
 * has had all cut down: the codes' bits, and `block` is set. Else 0. */
int bz_plain_code_bits(bz_value node, int64_t *block);

/* Views and casts of a BZ_OP_DEQUANTISE as the same views of one of `type`, which rounds once. NULL for other values.
 */
bz_value bz_quantised_as(bz_graph *g, bz_value v, braze_dtype type);
/* Views of a BZ_OP_DEQUANTISE as the same views of one that each run computes anew. */
bz_value bz_dequantised_in_each_run(bz_graph *g, bz_value v);

/* These take a product's weights, of any kind, and leave quantised ones so. */

/* Whether bz_join_columns would. */
bool bz_columns_can_join(bz_value a, bz_value b);
bz_value bz_join_columns(bz_graph *g, int count, const bz_value *weights);
/* Adds columns whose results are to be dropped, up to `columns` in all. */
bz_value bz_pad_columns(bz_graph *g, bz_value w, int64_t columns);
/* `function` is BZ_MUL or BZ_DIV, and `factors` one number or a vector. */
bz_value bz_scale_columns(bz_graph *g, bz_value w, bz_function function, bz_value factors);

#endif
