#include "backends/operands/convolution.h"

#include "backends/gpu/gpu.h"

/* For each result, the roles of the anchor's two inputs. */
static const bz_dnn_role input_roles[BZ_DNN_ROLES][2] = {
    [BZ_DNN_Y] = {BZ_DNN_X, BZ_DNN_W},
    [BZ_DNN_X] = {BZ_DNN_Y, BZ_DNN_W},
    [BZ_DNN_W] = {BZ_DNN_Y, BZ_DNN_X},
};

void bz_dnn_addresses(bz_dnn_role result, const bz_launch *launch, void *addresses[BZ_DNN_ROLES]) {
    addresses[result] = launch->outputs[0].data;
    for (int i = 0; i < 2; i++)
        addresses[input_roles[result][i]] = launch->inputs[i].data;
}

/* `shape` is channels-last. A lone spatial axis gains one of size 1 before it. */
static bool describe_tensor(const bz_problem *p, const bz_shape *shape, int spatial, bz_dnn_tensor *t, bz_error *err) {
    int added = spatial + 2 - shape->rank;
    int64_t stride = t->dims[1] = bz_dim_example(p->graph, shape->dims[shape->rank - 1]);
    t->strides[1] = 1;
    for (int i = spatial - 1; i >= 0; i--) {
        t->dims[2 + i] = i < added ? 1 : bz_dim_example(p->graph, shape->dims[1 + i - added]);
        t->strides[2 + i] = stride;
        stride *= t->dims[2 + i];
    }
    t->dims[0] = bz_dim_example(p->graph, shape->dims[0]);
    t->strides[0] = stride;
    if (stride * t->dims[0] == 0)
        return bz_decline(err, "an operand is empty");
    return stride <= INT32_MAX || bz_decline(err, "a stride does not fit in 32 bits");
}

static bool describe_window(const bz_window *window, int added, bz_dnn_convolution *c, bz_error *err) {
    for (int i = 0; i < c->spatial; i++) {
        int64_t stride = c->strides[i] = i < added ? 1 : window->strides[i - added];
        int64_t before = c->before[i] = i < added ? 0 : window->before[i - added];
        int64_t kernel = c->tensors[BZ_DNN_W].dims[2 + i];
        c->dilations[i] = kernel == 1 ? 1 : window->dilations[i - added];
        /* Any padding from `least` to `least + stride - 1` gives the result its size. */
        int64_t reach = (c->tensors[BZ_DNN_Y].dims[2 + i] - 1) * stride + (kernel - 1) * c->dilations[i] + 1;
        int64_t least = reach - before - c->tensors[BZ_DNN_X].dims[2 + i];
        c->after[i] = bz_min(bz_max(before, least), least + stride - 1);
        if (before < 0 || c->after[i] < 0)
            return bz_decline(err, "the padding is negative");
    }
    return true;
}

bool bz_dnn_describe(const bz_problem *p, bz_dnn_convolution *conv, bz_error *err) {
    bz_value node = p->anchor;
    if (!node || (node->op != BZ_OP_CONV && node->op != BZ_OP_CONV_TRANSPOSE && node->op != BZ_OP_CONV_WEIGHTS))
        return bz_decline(err, "it runs only convolutions");
    braze_dtype type = node->type;
    if (type != BRAZE_FLOAT32 && type != BRAZE_FLOAT64 && type != BRAZE_FLOAT16 && type != BRAZE_BFLOAT16)
        return bz_decline(err, "it has no convolution in %s", bz_dtype(type)->name);
    int given = node->shape.rank - 2, spatial = given < 2 ? 2 : given;
    if (given > BZ_DNN_MAX_SPATIAL)
        return bz_decline(err, "it takes up to %d spatial dimensions, not %d", BZ_DNN_MAX_SPATIAL, given);
    bz_dnn_role result = node->op == BZ_OP_CONV ? BZ_DNN_Y : node->op == BZ_OP_CONV_TRANSPOSE ? BZ_DNN_X : BZ_DNN_W;
    *conv = (bz_dnn_convolution){.result = result, .type = type, .spatial = spatial, .groups = node->as.window.groups};
    for (int i = 0; i < 2; i++) {
        bz_dnn_tensor *t = &conv->tensors[input_roles[result][i]];
        if (!bz_view_is_dense(p->graph, &p->inputs[i]))
            return bz_decline(err, "an operand is not dense");
        if (!describe_tensor(p, &p->inputs[i].value->shape, spatial, t, err))
            return false;
        t->alignment = bz_gpu_alignment(&p->inputs[i]);
    }
    conv->tensors[result].alignment = bz_gpu_alignment(&p->outputs[0]);
    return describe_tensor(p, &node->shape, spatial, &conv->tensors[result], err) &&
           describe_window(&node->as.window, spatial - given, conv, err);
}

bool bz_image_size_varies(const bz_problem *p) {
    bool varies = false;
    for (int axis = 1; p->anchor->op != BZ_OP_MATMUL && axis < p->inputs[0].value->shape.rank - 1; axis++)
        varies |= bz_dim_varies(p->graph, bz_size(p->inputs[0].value, axis));
    return varies;
}
