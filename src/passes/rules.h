/* The passes, and the small questions that they all ask. */
#ifndef BZ_PASSES_RULES_H
#define BZ_PASSES_RULES_H

#include "ir/build.h"

/* These need no state, so each is a rule for bz_graph_rewrite. */
bz_rule bz_recognise_activation, bz_recognise_norm, bz_recognise_attention, bz_sink_transposition;

bz_rule bz_absorb_projection;
/* These fit products to the tensor cores. */
bz_rule bz_split_phases, bz_widen_columns, bz_deepen_stem;
bz_rule bz_split_narrow_phases;
enum { BZ_TENSOR_CORE_VECTOR = 8 }; /* in any of their types */

/* These replace *g, as bz_graph_rewrite does. */
bool bz_simplify(bz_graph **g, bz_error *err);
bool bz_keep_codes(bz_graph **g, bz_error *err);
bool bz_keep_packed(bz_graph **g, bz_error *err);
bool bz_keep_blocks_packed(bz_graph **g, bz_error *err);
bool bz_fold_affine(bz_graph **g, bz_error *err);
bool bz_merge_sibling_products(bz_graph **g, bz_error *err);
bool bz_merge_sibling_convolutions(bz_graph **g, bz_error *err);
bool bz_lower_precision(bz_graph **g, braze_dtype narrow, bz_error *err);

/* Gives an old node its new value ahead of its turn, unless it has one. Its inputs must have theirs. */
void bz_copy_early(bz_rewriter *r, bz_value node);

static inline bool bz_is_number(bz_value v, double wanted) {
    double number;
    return bz_is_uniform(v, &number) && number == wanted;
}

static inline bz_value bz_unbroadcast(bz_value v) { return v->op == BZ_OP_BROADCAST ? v->inputs[0] : v; }

/* For a map `function` of a value and a uniform number, in either order if it commutes: that value. Else NULL. */
static inline bz_value bz_operand_beside_number(bz_value v, bz_function function, double *number) {
    if (!bz_is_map(v, function))
        return NULL;
    if (bz_is_uniform(v->inputs[1], number))
        return v->inputs[0];
    bool commutes = function == BZ_ADD || function == BZ_MUL || function == BZ_MIN || function == BZ_MAX ||
                    function == BZ_AND || function == BZ_OR;
    return commutes && bz_is_uniform(v->inputs[0], number) ? v->inputs[1] : NULL;
}

/* Whether every dimension in [from, to) is 1. */
static inline bool bz_has_unit_dims(bz_value v, int from, int to) {
    for (int axis = from; axis < to; axis++)
        if (!bz_dim_is(v->shape.dims[axis], 1))
            return false;
    return true;
}

/* A product whose right operand is one matrix, whatever the batch. */
static inline bool bz_is_projection(bz_value v) {
    return v->op == BZ_OP_MATMUL && bz_has_unit_dims(v->inputs[1], 0, v->shape.rank - 2);
}

static inline bool bz_has_tensor_core_type(bz_value v) {
    return v->type == BRAZE_FLOAT16 || v->type == BRAZE_BFLOAT16 || v->type == BRAZE_FLOAT32;
}
static inline bool bz_multiplies_codes(bz_value product) {
    return product->inputs[0]->type == BRAZE_UINT8 && product->inputs[1]->type == BRAZE_INT8;
}
/* The elements in the 16 bytes that the tensor cores' kernels move at once. */
static inline int64_t bz_tensor_core_vector(bz_value v) { return 16 / bz_dtype_size(v->type); }
/* Of a product: whether the tensor cores take its type, and its weights can be rearranged once and for all. */
static inline bool bz_suits_tensor_cores(bz_value v) {
    return (bz_has_tensor_core_type(v) || bz_multiplies_codes(v)) && !bz_is_constant(v) &&
           bz_is_constant(v->inputs[1]) && !v->inputs[1]->variables;
}

#endif
