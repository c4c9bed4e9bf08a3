/* The inputs, outputs and attributes that operators have in their schemas and lack here. They are told from the node
 * alone, so a model is refused when it is loaded, and a lowering need not look for them. */
#include "lower/operators.h"
#include "lower/ops/common/activation.h"
#include "lower/ops/common/strings.h"

#include <stdio.h>

typedef struct limit {
    const char *op;
    int inputs[2]; /* the first and the last that are lacking */
    int output;    /* the first that is lacking */
    const char *attribute;
    const char *values;                               /* those of the attribute that we have, each between spaces */
    bool (*has)(const char *value, bz_error *reason); /* or what tells of a string */
} limit;

static bool is_activation(const char *name, bz_error *reason) {
    return !*name || bz_find_activation(name) || bz_fail(reason, BRAZE_UNSUPPORTED, "unknown");
}

static const limit onnx_limits[] = {
    {"RegexFullMatch", .attribute = "pattern", .has = bz_is_supported_pattern},
};

static const limit microsoft_limits[] = {
    {"Attention", .inputs = {6, 6}, .attribute = "past_present_share_buffer", " 0 "},
    {"CDist", .attribute = "metric", " sqeuclidean euclidean "},
    {"CausalConvWithState", .output = 2, .attribute = "ndim", " 1 "},
    {"CausalConvWithState", .attribute = "input_channel_offset", " 0 "},
    {"CausalConvWithState", .attribute = "input_channels", " 0 "},
    {"CausalConvWithState", .attribute = "state_channels_last", " -1 "},
    {"CausalConvWithState", .attribute = "state_length", " 0 "},
    {"CausalConvWithState", .attribute = "state_window", " 0 "},
    {"FusedConv", .attribute = "activation", .has = is_activation},
    {"FusedGemm", .attribute = "activation", .has = is_activation},
    {"FusedMatMulActivation", .attribute = "activation", .has = is_activation},
    {"GatedDeltaNet", .inputs = {3, 3}, .output = 2},
    {"GroupQueryAttention", .inputs = {12, 13}},
    {"GroupQueryAttention", .inputs = {17, BZ_MANY}},
    {"LinearAttention", .output = 2, .attribute = "state_window", " 0 "},
    {"MRotaryEmbedding", .attribute = "is_packed_batching", " 0 "},
    {"MatMulBnb4", .attribute = "quant_type", " 0 1 "},
    {"MatMulNBits", .attribute = "bits", " 2 4 8 "},
    {"MatMulNBits", .attribute = "weight_prepacked", " 0 "},
    {"MultiHeadAttention", .inputs = {9, 9}},
    {"NhwcFusedConv", .attribute = "activation", .has = is_activation},
    {"QAttention", .attribute = "do_rotary", " 0 "},
    {"QAttention", .attribute = "past_present_share_buffer", " 0 "},
    {"QMoE", .attribute = "quant_type", " int "},
    {"QMoE", .inputs = {15, 20}, .attribute = "expert_weight_bits", " 2 4 8 "},
    {"QMoE", .attribute = "fc1_expert_weight_bits", " 2 4 8 "},
    {"QMoE", .attribute = "fc2_expert_weight_bits", " 2 4 8 "},
    {"QMoE", .attribute = "fc3_expert_weight_bits", " 2 4 8 "},
    {"QMoE", .attribute = "weights_prepacked", " -1 0 "},
    {"Tokenizer", .attribute = "separators", .has = bz_is_supported_pattern},
    {"Tokenizer", .attribute = "tokenexp", .has = bz_is_supported_pattern},
};

static bool has_any(bz_ids ids, int first, int last, const char *role, bz_label *what) {
    for (int i = first; first && i <= last && i < ids.count; i++)
        if (ids.items[i] != BZ_ABSENT)
            return snprintf(what->text, sizeof what->text, "%s %d", role, i) > 0;
    return false;
}

/* One of the wrong kind is left for the lowering to reject. */
static bool has_other_value(const limit *l, const bz_attribute *a, bz_label *what) {
    bool is_string = a->kind == BZ_ATTRIBUTE_STRINGS;
    for (size_t i = 0; (is_string || (a->kind == BZ_ATTRIBUTE_INTS && l->values)) && i < a->count; i++) {
        char word[64];
        bz_error reason = {0};
        int size = is_string ? snprintf(word, sizeof word, " %.40s ", a->strings[i].bytes)
                             : snprintf(word, sizeof word, " %" PRId64 " ", a->ints[i]);
        if (l->values ? !strstr(l->values, word) : !l->has(a->strings[i].bytes, &reason))
            return snprintf(what->text, sizeof what->text, "%s=%.*s%s%.90s%s", l->attribute, size - 2, word + 1,
                            l->has ? " (" : "", reason.message, l->has ? ")" : "") > 0;
    }
    return false;
}

static bool exceeds(const bz_source_node *node, const limit *l, bz_label *what) {
    for (int i = 0; l->attribute && i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, l->attribute) == 0 && has_other_value(l, &node->attributes[i], what))
            return true;
    return has_any(node->inputs, l->inputs[0], l->inputs[1], "input", what) ||
           has_any(node->outputs, l->output, BZ_MANY, "output", what);
}

bool bz_exceeds_limits(const bz_source_node *node, const bz_operator *row, bz_label *what) {
    bool is_microsoft = strcmp(node->domain, "com.microsoft") == 0;
    if (node->user_row || (*node->domain && !is_microsoft))
        return false;
    const limit *limits = is_microsoft ? microsoft_limits : onnx_limits;
    for (size_t i = 0; i < (is_microsoft ? BZ_COUNT(microsoft_limits) : BZ_COUNT(onnx_limits)); i++)
        if (strcmp(limits[i].op, node->op) == 0 && exceeds(node, &limits[i], what))
            return true;
    /* onnxruntime adds inputs to its operators without a new version. */
    return is_microsoft && has_any(node->inputs, row->inputs[1], BZ_MANY, "input", what);
}
