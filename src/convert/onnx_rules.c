/* Caffe2's operators as their likes in ONNX. The lowerings have checked the arguments. A rule may use its inputs' ranks
 * and its weights' shapes, but no size of the data. */
#include "convert/translation.h"
#include "lower/ops/caffe2/caffe2.h"

#include <math.h>

static int rank_of(bz_site *n) { return bz_in(n, 0)->shape.rank; }
static bool is_op(const bz_site *n, const char *prefix) { return bz_span_starts(bz_span_of(n->node->op), prefix); }
static bz_value result_of(bz_site *n, int index) { return bz_bound_source(n->lowering, n->node->outputs.items[index]); }

/* An input with its channels first, and the way back for the result. */
static int ordered_operand(bz_translation *t, bz_site *n, int index) {
    return bz_is_nhwc(n) ? bz_write_channels_first(t, bz_in(n, index)) : bz_operand(t, index);
}
static void give_in_order(bz_translation *t, bz_site *n, int y) {
    bz_give(t, 0, bz_is_nhwc(n) ? bz_emit_channels_last(t, y, rank_of(n)) : y);
}

/* Caffe2 takes a bias of any shape that has the right number of elements. */
static int vector_operand(bz_translation *t, bz_site *n, int index) {
    bz_value v = bz_in(n, index);
    return !v || v->shape.rank == 1 ? bz_operand(t, index) : bz_write(t, bz_flat(t->g, v));
}

static bz_legacy_pad read_window(bz_translation *t, bz_site *n, bz_sliding *s) {
    bz_value w = bz_in(n, 1) ? bz_from_order(t->g, n, bz_in(n, 1)) : NULL;
    return bz_caffe2_read_window(t->g, n, bz_from_order(t->g, n, bz_in(n, 0)), w, s);
}

/* Whether ONNX has the same rule for every size. Under SAME it never skips input. In rounding up, it keeps a last
 * window that starts in the pads, or counts it in another way. */
static bool pads_alike(bz_site *n, bz_legacy_pad legacy, const bz_sliding *s) {
    bool alike = legacy != BZ_LEGACY_CAFFE || (!bz_in(n, 1) && !bz_attribute_int(n, "count_include_pad", 0));
    for (int i = 0; legacy >= BZ_LEGACY_SAME && i < s->rank; i++)
        alike &= s->window.kernel[i] >= s->window.strides[i] + s->window.before[i];
    return alike;
}

static void with_padding(bz_translation *t, bz_legacy_pad legacy, bz_sliding *s) {
    bz_with_window(t, "kernel_shape", s);
    if (legacy == BZ_LEGACY_CAFFE) {
        memcpy(s->after, s->window.before, sizeof s->after);
        bz_with_int(t, "ceil_mode", 1);
    }
    if (legacy == BZ_LEGACY_SAME)
        bz_with_string(t, "auto_pad", "SAME_UPPER");
    else
        bz_with_pads(t, s);
}

static int emit_convolution(bz_translation *t, bz_site *n, const char *op) {
    int x = ordered_operand(t, n, 0), w = ordered_operand(t, n, 1);
    return bz_emit(t, op, BZ_IDS(x, w, vector_operand(t, n, 2)));
}

static void conv(bz_translation *t, bz_site *n) {
    bz_sliding s;
    bz_legacy_pad legacy = read_window(t, n, &s);
    if (!pads_alike(n, legacy, &s))
        return;
    int y = emit_convolution(t, n, "Conv");
    with_padding(t, legacy, &s);
    give_in_order(t, n, y);
}

/* `adj` is what the result has beyond the window's reach, at any size. */
static void conv_transpose(bz_translation *t, bz_site *n) {
    bz_sliding s;
    int64_t extra[BZ_MAX_SPATIAL];
    bz_value x = bz_in(n, 0), result = result_of(n, 0);
    read_window(t, n, &s);
    for (int i = 0, axis = bz_is_nhwc(n) ? 1 : 2; i < s.rank; i++, axis++) {
        s.window.dilations[i] = 1;
        extra[i] = bz_size(result, axis).constant + s.window.before[i] + s.after[i] - s.window.kernel[i] -
                   (bz_size(x, axis).constant - 1) * s.window.strides[i];
        if (extra[i] >= s.window.strides[i])
            return;
    }
    int y = emit_convolution(t, n, "ConvTranspose");
    with_padding(t, BZ_LEGACY_GIVEN, &s);
    bz_with_ints(t, "output_padding", (bz_int_list){extra, s.rank});
    give_in_order(t, n, y);
}

static void pool(bz_translation *t, bz_site *n) {
    bool is_max = is_op(n, "Max");
    if (bz_attribute_int(n, "global_pooling", 0)) {
        if (rank_of(n) > 2)
            give_in_order(t, n,
                          bz_emit(t, is_max ? "GlobalMaxPool" : "GlobalAveragePool", BZ_IDS(ordered_operand(t, n, 0))));
        return;
    }
    bz_sliding s;
    bz_legacy_pad legacy = read_window(t, n, &s);
    if (!pads_alike(n, legacy, &s))
        return;
    int y = bz_emit(t, is_max ? "MaxPool" : "AveragePool", BZ_IDS(ordered_operand(t, n, 0)));
    with_padding(t, legacy, &s);
    if (!is_max && bz_attribute_int(n, "count_include_pad", 0))
        bz_with_int(t, "count_include_pad", 1);
    give_in_order(t, n, y);
}

static void batch_norm(bz_translation *t, bz_site *n) {
    if (!bz_attribute_int(n, "is_test", 0))
        return;
    int inputs[5] = {ordered_operand(t, n, 0)};
    for (int i = 1; i < 5; i++)
        inputs[i] = vector_operand(t, n, i);
    int y = bz_emit(t, "BatchNormalization", (bz_ids){inputs, 5});
    bz_with_float(t, "epsilon", bz_attribute_float(n, "epsilon", 1e-5F));
    give_in_order(t, n, y);
}

/* onnxruntime takes only images, and only an alpha and a beta above 0. */
static void local_response_norm(bz_translation *t, bz_site *n) {
    double alpha = bz_attribute_float(n, "alpha", 0), beta = bz_attribute_float(n, "beta", 0);
    if (rank_of(n) != 4 || alpha <= 0 || beta <= 0)
        return;
    int y = bz_emit(t, "LRN", BZ_IDS(ordered_operand(t, n, 0)));
    bz_with_int(t, "size", bz_attribute_int(n, "size", 0));
    bz_with_float(t, "alpha", alpha);
    bz_with_float(t, "beta", beta);
    bz_with_float(t, "bias", bz_attribute_float(n, "bias", 1));
    give_in_order(t, n, y);
}

/* With other scales than whole ones, runtimes differ in where they align corners. */
static void resize(bz_translation *t, bz_site *n) {
    bool is_bilinear = is_op(n, "Upsample");
    bz_real_list given = bz_demand_reals(n, bz_constant_operand(t, 1));
    float scales[] = {1, 1, (float)(given.count == 2 ? given.items[0] : bz_attribute_float(n, "height_scale", 1)),
                      (float)(given.count == 2 ? given.items[1] : bz_attribute_float(n, "width_scale", 1))};
    if ((bz_in(n, 1) && given.count != 2) || scales[2] != floorf(scales[2]) || scales[3] != floorf(scales[3]))
        return;
    int x = ordered_operand(t, n, 0);
    int y =
        bz_emit(t, "Resize", BZ_IDS(x, BZ_ABSENT, bz_write(t, bz_constant(t->g, BRAZE_FLOAT32, BZ_SHAPE(4), scales))));
    bz_with_string(t, "mode", is_bilinear ? "linear" : "nearest");
    bz_with_string(t, "coordinate_transformation_mode", is_bilinear ? "align_corners" : "asymmetric");
    if (!is_bilinear)
        bz_with_string(t, "nearest_mode", "floor");
    give_in_order(t, n, y);
}

static int flattened(bz_translation *t, int x, int64_t axis) {
    int y = bz_emit(t, "Flatten", BZ_IDS(x));
    bz_with_int(t, "axis", axis);
    return y;
}

static void flatten(bz_translation *t, bz_site *n) {
    bz_give(t, 0, flattened(t, bz_operand(t, 0), bz_attribute_int(n, "axis", 1)));
}

static int shaped_like(bz_translation *t, int x, int model) {
    return bz_emit(t, "Reshape", BZ_IDS(x, bz_emit(t, "Shape", BZ_IDS(model))));
}

static void fully_connected(bz_translation *t, bz_site *n) {
    bz_value weights = bz_in(n, 1);
    int axis = bz_axis_argument(t->g, n, "axis", 1, bz_in(n, 0)),
        axis_w = bz_axis_argument(t->g, n, "axis_w", 1, weights);
    if (axis != 1 && axis == rank_of(n) - 1) {
        int rows = bz_operand(t, 0),
            columns = bz_write(t, bz_move_axis(t->g, bz_as_matrix(t->g, weights, axis_w), 0, 1));
        int product = bz_emit(t, "MatMul", BZ_IDS(rows, columns));
        bz_give(t, 0, bz_emit(t, "Add", BZ_IDS(product, vector_operand(t, n, 2))));
    }
    if (axis != 1)
        return;
    int x = rank_of(n) == 2 ? bz_operand(t, 0) : flattened(t, bz_operand(t, 0), 1);
    int w =
        weights->shape.rank == 2 && axis_w == 1 ? bz_operand(t, 1) : bz_write(t, bz_as_matrix(t->g, weights, axis_w));
    bz_give(t, 0, bz_emit(t, "Gemm", BZ_IDS(x, w, vector_operand(t, n, 2))));
    bz_with_int(t, "transB", 1);
}

/* Caffe2's is over all the axes from `axis` on. */
static void softmax(bz_translation *t, bz_site *n) {
    int axis = bz_axis_argument(t->g, n, "axis", 1, bz_in(n, 0)), x = bz_operand(t, 0);
    bool is_last = axis == rank_of(n) - 1;
    int y = bz_emit(t, "Softmax", BZ_IDS(is_last ? x : flattened(t, x, axis)));
    bz_with_int(t, "axis", is_last ? axis : 1);
    bz_give(t, 0, is_last ? y : shaped_like(t, y, x));
}

static void leaky_relu(bz_translation *t, bz_site *n) {
    bz_give(t, 0, bz_emit(t, "LeakyRelu", BZ_IDS(bz_operand(t, 0))));
    bz_with_float(t, "alpha", bz_attribute_float(n, "alpha", 0.01F));
}

static int bound(bz_translation *t, bz_site *n, const char *name) {
    bool is_given = bz_attribute_find(n, name, BZ_ATTRIBUTE_FLOATS);
    return is_given ? bz_write(t, bz_like(t->g, bz_in(n, 0), bz_attribute_float(n, name, 0))) : BZ_ABSENT;
}

static void clip(bz_translation *t, bz_site *n) {
    int x = bz_operand(t, 0), low = bound(t, n, "min");
    bz_give(t, 0, bz_emit(t, "Clip", BZ_IDS(x, low, bound(t, n, "max"))));
}

static int cast(bz_translation *t, int x, braze_dtype from, braze_dtype to) {
    if (from == to)
        return x;
    int y = bz_emit(t, "Cast", BZ_IDS(x));
    bz_with_int(t, "to", to);
    return y;
}

static void reshape(bz_translation *t, bz_site *n) {
    bz_value given = bz_in(n, 1);
    bool is_listed = !given || bz_attribute_find(n, "shape", BZ_ATTRIBUTE_INTS);
    int x = bz_operand(t, 0);
    int shape = is_listed ? bz_emit_ints(t, bz_ints_from(n, "shape", BZ_ABSENT)) : bz_operand(t, 1);
    bz_give(t, 0, bz_emit(t, "Reshape", BZ_IDS(x, cast(t, shape, is_listed ? BRAZE_INT64 : given->type, BRAZE_INT64))));
    if (bz_has_output(n, 1))
        bz_give(t, 1, cast(t, bz_emit(t, "Shape", BZ_IDS(x)), BRAZE_INT64, result_of(n, 1)->type));
}

static void shape(bz_translation *t, bz_site *n) {
    if (!bz_ints_from(n, "axes", BZ_ABSENT).count)
        bz_give(t, 0, bz_emit(t, "Shape", BZ_IDS(bz_operand(t, 0))));
}

static void is_empty(bz_translation *t, bz_site *n) {
    (void)n;
    int count = bz_emit(t, "Size", BZ_IDS(bz_operand(t, 0)));
    bz_give(t, 0, bz_emit(t, "Equal", BZ_IDS(count, bz_write(t, bz_integer(t->g, BRAZE_INT64, 0)))));
}

static void resize_like(bz_translation *t, bz_site *n) {
    int x = bz_operand(t, 0);
    if (bz_in(n, 1)->dependence == BZ_ON_DATA)
        bz_give(t, 0, shaped_like(t, x, bz_operand(t, 1)));
}

static void change_rank(bz_translation *t, bz_site *n) {
    bool squeezes = is_op(n, "Squeeze");
    int rank = squeezes ? rank_of(n) : result_of(n, 0)->shape.rank;
    unsigned listed = bz_caffe2_listed_dims(t->g, n, rank);
    int64_t axes[BZ_MAX_RANK];
    int count = 0, x = bz_operand(t, 0);
    for (int axis = 0; axis < rank; axis++)
        if (listed >> axis & 1)
            axes[count++] = axis;
    if (count)
        bz_give(t, 0,
                bz_emit(t, squeezes ? "Squeeze" : "Unsqueeze", BZ_IDS(x, bz_emit_ints(t, (bz_int_list){axes, count}))));
}

static void transpose(bz_translation *t, bz_site *n) {
    bz_give_transpose(t, rank_of(n), bz_ints_from(n, "axes", BZ_ABSENT));
}

static void to_nhwc(bz_translation *t, bz_site *n) {
    bz_give(t, 0, bz_emit_channels_last(t, bz_operand(t, 0), rank_of(n)));
}
static void to_nchw(bz_translation *t, bz_site *n) { bz_give(t, 0, bz_write_channels_first(t, bz_in(n, 0))); }

static void channel_shuffle(bz_translation *t, bz_site *n) {
    bz_dim channels = bz_size(bz_in(n, 0), bz_is_nhwc(n) ? -1 : 1);
    int64_t groups = bz_attribute_size(n, "group", 1, 1);
    if (!t->has_guesses || t->sketch->values[n->node->inputs.items[0]].free >> (bz_is_nhwc(n) ? rank_of(n) - 1 : 1) & 1)
        return;
    int x = ordered_operand(t, n, 0);
    int split = bz_emit(t, "Reshape", BZ_IDS(x, bz_emit_ints(t, BZ_INTS(0, groups, channels.constant / groups, -1))));
    give_in_order(t, n, shaped_like(t, bz_emit_moved_axis(t, split, 4, 1, 2), x));
}

static int joined_axis(bz_translation *t, bz_site *n, int rank) {
    return bz_axis(t->g, bz_attribute_int(n, "axis", bz_is_nhwc(n) ? 3 : 1), rank);
}

static bool adds_axis(bz_site *n) {
    return bz_attribute_find(n, "axis", BZ_ATTRIBUTE_INTS) && bz_attribute_int(n, "add_axis", 0);
}

static void concat(bz_translation *t, bz_site *n) {
    int count = n->node->inputs.count, axis = joined_axis(t, n, rank_of(n) + adds_axis(n));
    int *parts = bz_graph_allocate(t->g, (size_t)count, sizeof *parts);
    if (!parts)
        return;
    for (int i = 0; i < count; i++) {
        parts[i] = bz_operand(t, i);
        if (adds_axis(n))
            parts[i] = bz_emit(t, "Unsqueeze", BZ_IDS(parts[i], bz_emit_ints(t, BZ_INTS(axis))));
    }
    bz_give(t, 0, bz_emit(t, "Concat", (bz_ids){parts, count}));
    bz_with_int(t, "axis", axis);
}

static void split(bz_translation *t, bz_site *n) {
    if (bz_in(n, 1) && !bz_constant_operand(t, 1))
        return;
    bz_int_list sizes = bz_ints_from(n, "split", 1);
    int count = n->node->outputs.count, axis = joined_axis(t, n, rank_of(n)), x = bz_operand(t, 0);
    int first = bz_emit_node(t, "Split", BZ_IDS(x, sizes.count ? bz_emit_ints(t, sizes) : BZ_ABSENT), count, NULL, 0);
    bz_with_int(t, "axis", axis);
    if (!sizes.count)
        bz_with_int(t, "num_outputs", count);
    for (int i = 0; first != BZ_ABSENT && i < count; i++)
        bz_give(t, i,
                adds_axis(n) ? bz_emit(t, "Squeeze", BZ_IDS(first + i, bz_emit_ints(t, BZ_INTS(axis)))) : first + i);
}

/* ONNX wraps negative indices even where Caffe2 would refuse them. */
static void gather(bz_translation *t, bz_site *n) {
    braze_dtype type = bz_in(n, 1)->type;
    if (bz_attribute_int(n, "match_outer", 0) || (type != BRAZE_INT32 && type != BRAZE_INT64))
        return;
    int x = bz_operand(t, 0), axis = bz_axis_argument(t->g, n, "axis", is_op(n, "Batch"), bz_in(n, 0));
    bz_give(t, 0, t->dialect->take(t, x, bz_operand(t, 1), axis));
}

/* Those of an init net have become weights. These draw anew on each run. */
static void random_fill(bz_translation *t, bz_site *n) {
    bz_value like = bz_in(n, 0), result = result_of(n, 0);
    bool is_uniform = is_op(n, "Uniform");
    int64_t dims[BZ_MAX_RANK];
    if (bz_in(n, 1))
        return;
    if (like && bz_shape_same(&like->shape, &result->shape)) {
        bz_give(t, 0, bz_emit(t, is_uniform ? "RandomUniformLike" : "RandomNormalLike", BZ_IDS(bz_operand(t, 0))));
    } else if (!t->has_guesses && !result->variables && bz_shape_argument(&result->shape, dims)) {
        bz_give(t, 0, bz_emit(t, is_uniform ? "RandomUniform" : "RandomNormal", (bz_ids){0}));
        bz_with_ints(t, "shape", (bz_int_list){dims, result->shape.rank});
    } else {
        return;
    }
    bz_with_int(t, "dtype", BRAZE_FLOAT32);
    bz_with_float(t, is_uniform ? "low" : "mean", bz_attribute_float(n, is_uniform ? "min" : "mean", 0));
    bz_with_float(t, is_uniform ? "high" : "scale", bz_attribute_float(n, is_uniform ? "max" : "std", 1));
}

static const bz_source_graph *write_branch(bz_translation *t, const bz_source_graph *branch) {
    int *outputs = bz_graph_allocate(t->g, (size_t)branch->outputs.count, sizeof *outputs);
    bz_draft_graph *outer = bz_begin_subgraph(t);
    bz_translate_nodes(t, branch);
    for (int i = 0; outputs && i < branch->outputs.count; i++)
        outputs[i] = bz_emit(t, "Identity", BZ_IDS(bz_translated(t, branch->outputs.items[i])));
    return bz_end_subgraph(t, outer, (bz_ids){0}, (bz_ids){outputs, branch->outputs.count});
}

static void choice(bz_translation *t, bz_site *n) {
    bz_attribute graphs[] = {{"then_branch", BZ_ATTRIBUTE_GRAPH, 1}, {"else_branch", BZ_ATTRIBUTE_GRAPH, 1}};
    for (int i = 0; i < 2; i++) {
        const bz_attribute *source = bz_attribute_need(n, graphs[i].name, BZ_ATTRIBUTE_GRAPH);
        if (!source || !(graphs[i].graph = write_branch(t, source->graph)))
            return;
    }
    int count = n->node->outputs.count, first = bz_emit_node(t, "If", BZ_IDS(bz_operand(t, 0)), count, graphs, 2);
    for (int i = 0; first != BZ_ABSENT && i < count; i++)
        bz_give(t, i, first + i);
}

const bz_node_rule bz_rules_to_onnx[] = {
    {"AveragePool", pool},
    {"BatchGather", gather},
    {"ChannelShuffle", channel_shuffle},
    {"Clip", clip},
    {"Concat", concat},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"ExpandDims", change_rank},
    {"FC", fully_connected},
    {"Flatten", flatten},
    {"Gather", gather},
    {"GaussianFill", random_fill},
    {"If", choice, .has_subgraphs = true},
    {"IsEmpty", is_empty},
    {"LRN", local_response_norm},
    {"LeakyRelu", leaky_relu},
    {"MaxPool", pool},
    {"NCHW2NHWC", to_nhwc},
    {"NHWC2NCHW", to_nchw},
    {"RecurrentNetwork", bz_write_recurrence, .has_subgraphs = true},
    {"Reshape", reshape},
    {"ResizeLike", resize_like},
    {"ResizeNearest", resize},
    {"Shape", shape},
    {"Softmax", softmax},
    {"SpatialBN", batch_norm},
    {"Split", split},
    {"Squeeze", change_rank},
    {"Transpose", transpose},
    {"UniformFill", random_fill},
    {"UpsampleBilinear", resize},
    // clang-format off
    {"Abs"}, {"Add"}, {"Alias"}, {"Cast"}, {"Copy"}, {"CopyCPUToGPU"}, {"CopyFromCPUInput"}, {"CopyGPUToCPU"},
    {"CopyOnDeviceLike"}, {"Div"}, {"Dropout"}, {"EQ"}, {"EnsureCPUOutput"}, {"Erf"}, {"Exp"}, {"GE"}, {"GT"},
    {"Int8Dequantize"}, {"Int8Quantize"}, {"LE"}, {"LT"}, {"Log"}, {"Max"}, {"Min"}, {"Mul"}, {"Negative"}, {"Pow"},
    {"Relu"}, {"Scale"}, {"Sigmoid"}, {"Sqrt"}, {"StopGradient"}, {"Sub"}, {"Sum"}, {"Tanh"}, {"WeightedSum"},
    // clang-format on
    {NULL},
};
