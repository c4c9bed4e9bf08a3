/* Which stored tensors a model's layers use as their weights and biases. Exporters write some layers as several nodes,
 * such as a MatMul and an Add, so a pass forward finds what each value is, and a pass back follows a weight to the
 * initializers that it was rearranged from. */
#include "train/trainer.h"

#include <string.h>

typedef enum form {
    OTHER,
    STORED,     /* a constant, at most rearranged */
    VECTOR,     /* one of those with at most one axis longer than 1, as a bias or a scale has */
    DEVIATION,  /* a computed root, or its reciprocal */
    NORMALISED, /* divided by one of those, and yet to be scaled */
    WEIGHTED,   /* a layer's result, yet to get its bias */
} form;

#define INPUT(index) (1U << (index))
static const struct {
    const char *ops; /* each between spaces */
    uint32_t weights, biases;
} layers[] = {
    {" Conv ConvTranspose FusedConv Conv1D Conv2D Conv3D FC CausalConvWithState ", INPUT(1), INPUT(2)},
    {" DeformConv ", INPUT(1), INPUT(3)},
    {" Gemm FusedGemm ", INPUT(0) | INPUT(1), INPUT(2)},
    {" MatMul FusedMatMul BatchMatMul GroupedMatMul ", INPUT(0) | INPUT(1)},
    {" Einsum ", UINT32_MAX},
    {" BatchNormalization SpatialBN InstanceNormalization GroupNormalization LayerNormalization RMSNormalization "
     "SimplifiedLayerNormalization ",
     INPUT(1), INPUT(2)},
    {" SkipLayerNormalization SkipSimplifiedLayerNormalization ", INPUT(2), INPUT(3) | INPUT(4)},
    {" EmbedLayerNormalization ", INPUT(2) | INPUT(3) | INPUT(4) | INPUT(5), INPUT(6)},
    {" RNN GRU LSTM ", INPUT(1) | INPUT(2) | INPUT(7), INPUT(3)},
    {" MultiHeadAttention ", 0, INPUT(3)},
    {" PRelu BiasGelu FastGelu ", 0, INPUT(1)},
    {" Gather SparseLengthsSum SparseLengthsMean SparseLengthsWeightedSum ", 0, INPUT(0)},
};
/* These pass on the elements of their first input, or for Concat of all. */
static const char rearrangers[] = " Identity Cast CastLike Transpose Reshape Flatten Squeeze Unsqueeze Expand Slice "
                                  "Split Concat QuantizeLinear DequantizeLinear Dropout ";

typedef struct finding {
    const bz_model *model;
    form *forms;
    bool *is_used;
} finding;

static bool is_among(const bz_source_node *node, const char *ops) {
    size_t length = strlen(node->op);
    for (const char *at = ops + 1; length && (at = strstr(at, node->op)); at++)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static form form_of(const finding *f, const bz_source_node *node, int input) {
    return input < node->inputs.count && node->inputs.items[input] != BZ_ABSENT ? f->forms[node->inputs.items[input]]
                                                                                : OTHER;
}

static bool is_stored(form found) { return found == STORED || found == VECTOR; }

/* Whether any of those inputs is stored. */
static bool use(finding *f, const bz_source_node *node, uint32_t inputs) {
    bool found = false;
    for (int i = 0; i < node->inputs.count && i < 32; i++)
        if (inputs >> i & 1 && is_stored(form_of(f, node, i)))
            found = f->is_used[node->inputs.items[i]] = true;
    return found;
}

/* Uses the vector, if the node has one beside a value of that form. */
static bool use_beside(finding *f, const bz_source_node *node, form other) {
    for (int i = 0; i < 2; i++)
        if (form_of(f, node, i) == VECTOR && form_of(f, node, 1 - i) == other)
            return use(f, node, INPUT(i));
    return false;
}

static form rearranged(const finding *f, const bz_source_node *node) {
    form first = form_of(f, node, 0);
    for (int i = 1; is_among(node, " Concat ") && i < node->inputs.count; i++)
        if (!is_stored(first) || !is_stored(form_of(f, node, i)))
            return OTHER;
    return first;
}

static form follow_arithmetic(finding *f, const bz_source_node *node) {
    form a = form_of(f, node, 0), b = form_of(f, node, 1);
    if (is_among(node, " Add "))
        return use_beside(f, node, WEIGHTED), OTHER;
    if (is_among(node, " Mul ") && use_beside(f, node, NORMALISED))
        return WEIGHTED;
    if (is_among(node, " Mul "))
        return (a == DEVIATION && !is_stored(b)) || (b == DEVIATION && !is_stored(a)) ? NORMALISED : OTHER;
    if (is_among(node, " Div ") && b == DEVIATION)
        return is_stored(a) ? DEVIATION : NORMALISED;
    if (is_among(node, " Sqrt ") && !is_stored(a))
        return DEVIATION;
    return is_among(node, " Reciprocal ") && a == DEVIATION ? DEVIATION : OTHER;
}

static form follow(finding *f, const bz_source_node *node) {
    if (is_among(node, " Constant ConstantOfShape "))
        return STORED;
    if (is_among(node, rearrangers))
        return rearranged(f, node);
    if (is_among(node, " Attention ") && *node->domain) /* Microsoft's, which has its projections inside */
        return use(f, node, INPUT(1) | INPUT(2)), OTHER;
    for (size_t i = 0; i < BZ_COUNT(layers); i++)
        if (is_among(node, layers[i].ops)) {
            bool has_weight = use(f, node, layers[i].weights), has_bias = use(f, node, layers[i].biases);
            /* A group norm is exported as an instance norm with Constant nodes of ones and zeros, and then scaled. */
            if (is_among(node, " InstanceNormalization ") && has_weight &&
                !f->model->values[node->inputs.items[1]].initializer)
                return NORMALISED;
            return has_weight && !has_bias ? WEIGHTED : OTHER;
        }
    return is_among(node, " MeanVarianceNormalization ") ? NORMALISED : follow_arithmetic(f, node);
}

static form stored_form(const bz_tensor *t) {
    int long_axes = 0;
    for (int axis = 0; axis < t->rank; axis++)
        long_axes += t->dims[axis] != 1;
    return t->rank > 0 && long_axes <= 1 ? VECTOR : STORED;
}

static void pass_forward(finding *f, const bz_source_graph *graph) {
    for (const bz_source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        form found = follow(f, node);
        for (int i = 0; i < node->outputs.count; i++)
            if (node->outputs.items[i] != BZ_ABSENT)
                f->forms[node->outputs.items[i]] = found;
    }
}

static void pass_back(finding *f, const bz_source_graph *graph) {
    for (int index = graph->node_count - 1; index >= 0; index--) {
        const bz_source_node *node = &graph->nodes[index];
        for (int i = 0; i < node->outputs.count; i++)
            if (node->outputs.items[i] != BZ_ABSENT && f->is_used[node->outputs.items[i]])
                use(f, node, is_among(node, " Concat ") ? UINT32_MAX : INPUT(0));
    }
}

bool *bz_find_layer_weights(const bz_model *model, bz_error *err) {
    finding f = {model, bz_allocate((size_t)model->value_count, sizeof(form), err)};
    f.is_used = f.forms ? bz_allocate((size_t)model->value_count, sizeof(bool), err) : NULL;
    for (int id = 0; f.is_used && id < model->value_count; id++)
        f.forms[id] = model->values[id].initializer ? stored_form(model->values[id].initializer) : OTHER;
    for (int i = 0; f.is_used && i < model->graph_count; i++)
        pass_forward(&f, model->graphs[i]);
    for (int i = model->graph_count - 1; f.is_used && i >= 0; i--)
        pass_back(&f, model->graphs[i]);
    bz_free(f.forms);
    return f.is_used;
}
