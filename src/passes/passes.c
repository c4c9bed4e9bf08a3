/* The order of the passes. */
#include "passes/passes.h"

#include "passes/rules.h"

/* Each is a rule, or a function of the whole graph, or with neither the lowering of precision. */
static const struct pass {
    const char *name;
    bz_rule *rule;
    bool (*run)(bz_graph **g, bz_error *err);
    bool only_if_narrow, only_for_codes, only_for_tensor_cores, only_for_cpu, not_for_cpu;
} passes[] = {
    {"simplify", .run = bz_simplify}, /* gives the recognisers fewer spellings to know */
    {"recognise activations", bz_recognise_activation},
    {"recognise norms", bz_recognise_norm},
    {"recognise attention", bz_recognise_attention},
    {"sink transpositions", bz_sink_transposition},
    {"recognise norms again", bz_recognise_norm}, /* a norm over the channels now has them last */
    {"simplify again", .run = bz_simplify},       /* a pad now meets its convolution */
    {"keep weights packed", .run = bz_keep_packed, .only_for_cpu = true},
    {"keep plain blocks packed", .run = bz_keep_blocks_packed, .not_for_cpu = true},
    {"keep codes", .run = bz_keep_codes, .only_for_codes = true},
    {"fold scales and biases", .run = bz_fold_affine},
    {"merge sibling products", .run = bz_merge_sibling_products},
    {"merge sibling convolutions", .run = bz_merge_sibling_convolutions, .only_for_tensor_cores = true},
    {"absorb projections", bz_absorb_projection, .only_for_cpu = true},
    {"lower precision", .only_if_narrow = true},
    {"split transposed convolutions", bz_split_phases, .only_for_tensor_cores = true},
    {"split narrow transposed convolutions", bz_split_narrow_phases},
    {"widen ragged products", bz_widen_columns, .only_for_tensor_cores = true},
    {"deepen the stem", bz_deepen_stem, .only_for_tensor_cores = true},
};

int bz_pass_count(void) { return (int)BZ_COUNT(passes); }
const char *bz_pass_name(int index) { return passes[index].name; }

bool bz_optimise_partly(bz_graph **g, braze_dtype activations, bz_pass_target target, int left_out, bz_error *err) {
    for (const struct pass *pass = passes; pass < passes + bz_pass_count() - left_out; pass++) {
        bool is_narrow = activations != BRAZE_FLOAT32;
        if ((pass->only_if_narrow && !is_narrow) || (pass->only_for_codes && !target.multiplies_codes) ||
            (pass->only_for_tensor_cores && !is_narrow && !target.has_tensor_cores) ||
            (pass->only_for_cpu && !target.is_cpu) || (pass->not_for_cpu && target.is_cpu))
            continue;
        if (!(pass->rule  ? bz_graph_rewrite(g, pass->rule, NULL, err)
              : pass->run ? pass->run(g, err)
                          : bz_lower_precision(g, activations, err)))
            return false;
    }
    return bz_graph_rewrite(g, NULL, NULL, err);
}

bool bz_optimise(bz_graph **g, braze_dtype activations, bz_error *err) {
    return bz_optimise_partly(g, activations, (bz_pass_target){0}, 0, err);
}

void bz_copy_early(bz_rewriter *r, bz_value node) {
    if (r->mapped[node->id])
        return;
    bz_value *inputs = (bz_value *)bz_graph_allocate(r->graph, (size_t)node->input_count, sizeof(bz_value));
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = r->mapped[node->inputs[i]->id];
    r->graph->origin = node->origin;
    r->mapped[node->id] = bz_copy_node(r->graph, node, inputs);
}
