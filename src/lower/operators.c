/* The table of all operator families, and look-ups in it. */
#include "lower/operators.h"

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
    X(bz_ml_features) \
    X(bz_ml_models) \
    X(bz_ml_trees) \
    X(bz_onnx_previews) \
    X(bz_braze_collectives) \
    X(bz_microsoft_attention) \
    X(bz_microsoft_fused) \
    X(bz_microsoft_quantised) \
    X(bz_microsoft_strays) \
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

/* Whether no node ahead of this one, in any graph, has the same operator. */
static bool is_first_use(const bz_model *model, const bz_source_node *node) {
    for (int i = 0; i < model->graph_count; i++)
        for (int j = 0; j < model->graphs[i]->node_count; j++) {
            const bz_source_node *other = &model->graphs[i]->nodes[j];
            if (strcmp(other->op, node->op) == 0 && strcmp(other->domain, node->domain) == 0 &&
                other->opset == node->opset)
                return other == node;
        }
    return true;
}

int bz_print_missing_operators(const bz_model *model, bz_text *out) {
    int count = 0;
    for (int i = 0; i < model->graph_count; i++)
        for (int j = 0; j < model->graphs[i]->node_count; j++) {
            const bz_source_node *node = &model->graphs[i]->nodes[j];
            if (!bz_operator_find(node) && is_first_use(model, node))
                bz_print(out, "%s%s%s%s", count++ ? ", " : "", node->domain, *node->domain ? "." : "", node->op);
        }
    return count;
}
