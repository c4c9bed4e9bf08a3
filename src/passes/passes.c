/* The order of the passes. */
#include "passes/passes.h"

#include "passes/rules.h"

bool bz_optimise(bz_graph **g, braze_dtype activations, bz_error *err) {
    static bz_rule *const rules[] = {
        bz_simplify, /* gives the recognisers fewer spellings to know */
        bz_recognise_activation,
        bz_recognise_norm,
        bz_recognise_attention,
        bz_sink_transposition,
        bz_recognise_norm, /* a norm over the channels now has them last */
        bz_simplify,       /* a pad now meets its convolution */
    };
    for (size_t i = 0; i < BZ_COUNT(rules); i++)
        if (!bz_graph_rewrite(g, rules[i], NULL, err))
            return false;
    return bz_fold_affine(g, err) && bz_merge_sibling_products(g, err) &&
           (activations == BRAZE_FLOAT32 ||
            (bz_lower_precision(g, activations, err) && bz_graph_rewrite(g, bz_deepen_stem, NULL, err))) &&
           bz_graph_rewrite(g, NULL, NULL, err);
}
