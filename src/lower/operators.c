/* The table of all operator families, and look-ups in it. */
#include "lower/operators.h"

#include <stdio.h>
#include <string.h>

/* One line for each family. */
// clang-format off
#define FAMILIES(X) \
    X(bz_onnx_activations) \
    X(bz_onnx_casts) \
    X(bz_onnx_elementwise) \
    X(bz_onnx_generators) \
    X(bz_onnx_indexing) \
    X(bz_onnx_norms) \
    X(bz_onnx_products) \
    X(bz_onnx_reductions) \
    X(bz_onnx_shapes) \
    X(bz_onnx_slices) \
    X(bz_onnx_windows) \
    X(bz_onnx_control) \
    X(bz_onnx_resize) \
    X(bz_onnx_sequences) \
    X(bz_onnx_attention) \
    X(bz_onnx_losses) \
    X(bz_onnx_optimisers) \
    X(bz_onnx_quantise) \
    X(bz_onnx_random) \
    X(bz_onnx_recurrent) \
    X(bz_onnx_sampling) \
    X(bz_onnx_signal) \
    X(bz_onnx_packing) \
    X(bz_onnx_serial) \
    X(bz_onnx_text) \
    X(bz_onnx_images) \
    X(bz_onnx_withdrawn) \
    X(bz_ml_features) \
    X(bz_ml_models) \
    X(bz_ml_trees) \
    X(bz_onnx_previews) \
    X(bz_braze_collectives) \
    X(bz_microsoft_attention) \
    X(bz_microsoft_blocks) \
    X(bz_microsoft_codebooks) \
    X(bz_microsoft_experts) \
    X(bz_microsoft_features) \
    X(bz_microsoft_fused) \
    X(bz_microsoft_linear_attention) \
    X(bz_microsoft_norms) \
    X(bz_microsoft_positions) \
    X(bz_microsoft_quantised) \
    X(bz_microsoft_strays) \
    X(bz_microsoft_variants) \
    X(bz_caffe2_elementwise) \
    X(bz_caffe2_general) \
    X(bz_caffe2_shapes) \
    X(bz_caffe2_windows) \
    X(bz_caffe2_dense) \
    X(bz_caffe2_training) \
    X(bz_caffe2_optimisers) \
    X(bz_caffe2_rates) \
    X(bz_caffe2_int8) \
    X(bz_caffe2_recurrent) \
    X(bz_caffe2_detection) \
    X(bz_caffe2_exchange) \
    /* end */
// clang-format on

#define DECLARATION(family) extern const bz_family family;
#define ADDRESS(family) &(family),
FAMILIES(DECLARATION)
const bz_family *const bz_families[] = {FAMILIES(ADDRESS) NULL};

const bz_operator *bz_operator_find(const bz_source_node *node) {
    if (node->user_row)
        return node->user_row;
    for (const bz_family *const *family = bz_families; *family; family++) {
        if (strcmp((*family)->domain, node->domain) != 0)
            continue;
        for (const bz_operator *row = (*family)->rows; row < (*family)->rows + (*family)->count; row++)
            if (row->since <= node->opset && strcmp(row->name, node->op) == 0)
                return row;
    }
    return NULL;
}

/* The operator's name if we lack it, and with the input, output or attribute if we lack only that. */
static bool is_lacking(const bz_source_node *node, bz_printable *name) {
    const bz_operator *row = bz_operator_find(node);
    bz_label what = {0};
    if (row && !bz_exceeds_limits(node, row, &what))
        return false;
    snprintf(name->text, sizeof name->text, "%s%s%s%s%s", node->domain, *node->domain ? "." : "", node->op,
             row ? " with " : "", what.text);
    return true;
}

bool bz_each_missing_operator(const bz_model *model, void (*visit)(void *state, const char *name), void *state,
                              bz_error *err) {
    bz_table seen = {0};
    bool ok = true;
    for (int i = 0; i < model->graph_count; i++)
        for (int j = 0; ok && j < model->graphs[i]->node_count; j++) {
            bz_printable name;
            if (!is_lacking(&model->graphs[i]->nodes[j], &name))
                continue;
            bz_hash key = bz_hash_string((bz_hash){0}, name.text);
            if (!bz_table_get(&seen, key) && (ok = bz_table_put(&seen, key, (void *)model, err)))
                visit(state, name.text);
        }
    bz_table_free(&seen);
    return ok;
}

typedef struct listing {
    bz_text *out;
    int count;
    bool has_blocked_layout;
} listing;

static void list(void *state, const char *name) {
    listing *l = state;
    bz_print(l->out, "%s%s", l->count++ ? ", " : "", bz_printable_of(name).text);
    l->has_blocked_layout |= strstr(name, "com.microsoft.nchwc.") == name;
}

int bz_print_missing_operators(const bz_model *model, bz_text *out) {
    listing l = {out};
    bz_error err;
    out->failed |= !bz_each_missing_operator(model, list, &l, &err);
    if (l.has_blocked_layout)
        bz_print(out,
                 "; the file has one processor's blocked layout, so save it again with ORT_ENABLE_EXTENDED, or with "
                 "convert_onnx_models_to_ort --target_platform arm");
    return l.count + (out->failed && !l.count);
}
