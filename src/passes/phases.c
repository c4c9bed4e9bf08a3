/* A transposed convolution becomes a plain one, for which the tensor cores have faster kernels. The result's positions
 * fall into phases, by their remainder under the stride, and each phase meets only its own share of the taps. So the
 * phases are computed side by side as channels, and then interleaved. */
#include "passes/rules.h"

static bool has_phases(bz_value node) {
    if (node->op != BZ_OP_CONV_TRANSPOSE || !bz_suits_tensor_cores(node) || node->as.window.groups != 1)
        return false;
    const bz_window *w = &node->as.window;
    bool has = true;
    for (int i = 0; i < node->shape.rank - 2; i++)
        has &= w->dilations[i] == 1 && w->before[i] >= 0 && w->kernel[i] >= w->strides[i];
    return has;
}

/* [O, taps * stride.., C] becomes [stride.. * C, taps.., O], with the taps reversed. */
static bz_value weights_by_phase(bz_graph *g, bz_value w, const bz_window *window, const int64_t *taps) {
    int spatial = w->shape.rank - 2, order[BZ_MAX_RANK] = {0};
    bz_dim none[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    bz_shape split = {.rank = 2 * spatial + 2, {bz_size(w, 0)}}, result = {.rank = spatial + 2, {bz_size(w, -1)}};
    split.dims[split.rank - 1] = bz_size(w, -1);
    result.dims[spatial + 1] = bz_size(w, 0);
    order[spatial] = split.rank - 1;
    for (int i = 0; i < spatial; i++) {
        after[i + 1] = bz_dim_of(taps[i] * window->strides[i] - window->kernel[i]);
        split.dims[2 * i + 1] = result.dims[i + 1] = bz_dim_of(taps[i]);
        split.dims[2 * i + 2] = bz_dim_of(window->strides[i]);
        result.dims[0] = bz_dim_mul(g, result.dims[0], bz_dim_of(window->strides[i]));
        order[i] = 2 * i + 2;
        order[spatial + 1 + i] = 2 * i + 1;
    }
    w = bz_reshape(g, bz_pad(g, w, none, after, bz_like(g, w, 0)), split);
    for (int i = 0; i < spatial; i++)
        w = bz_slice(g, w, 2 * i + 1, bz_dim_of(taps[i] - 1), bz_dim_of(taps[i]), -1);
    return bz_reshape(g, bz_transpose(g, w, order), result);
}

/* [N, a, b, A * B * C] becomes [N, a * A, b * B, C]. */
static bz_value interleave(bz_graph *g, bz_value x, const int64_t *strides, bz_dim channels) {
    int spatial = x->shape.rank - 2, order[BZ_MAX_RANK] = {0};
    bz_shape split = x->shape, result = x->shape;
    split.rank = 2 * spatial + 2;
    for (int i = 0; i < spatial; i++) {
        split.dims[spatial + 1 + i] = bz_dim_of(strides[i]);
        result.dims[i + 1] = bz_dim_mul(g, bz_size(x, i + 1), bz_dim_of(strides[i]));
        order[2 * i + 1] = i + 1;
        order[2 * i + 2] = spatial + 1 + i;
    }
    split.dims[split.rank - 1] = result.dims[spatial + 1] = channels;
    order[split.rank - 1] = split.rank - 1;
    return bz_reshape(g, bz_transpose(g, bz_reshape(g, x, split), order), result);
}

bz_value bz_split_phases(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (!has_phases(node))
        return bz_copy_node(g, node, inputs);
    const bz_window *old = &node->as.window;
    int spatial = node->shape.rank - 2;
    bz_window window = {.groups = 1};
    bz_dim sizes[BZ_MAX_SPATIAL];
    for (int i = 0; i < spatial; i++) {
        int64_t stride = old->strides[i];
        window.kernel[i] = bz_ceil_div(old->kernel[i], stride);
        window.strides[i] = window.dilations[i] = 1;
        window.before[i] = window.kernel[i] - 1 - old->before[i] / stride;
        bz_dim end = bz_dim_add(g, bz_size(node, i + 1), bz_dim_of(old->before[i] % stride + stride - 1));
        sizes[i] = bz_dim_div(g, end, bz_dim_of(stride));
    }
    bz_value phases = bz_conv(g, inputs[0], weights_by_phase(g, inputs[1], old, window.kernel), &window, sizes);
    bz_value y = interleave(g, phases, old->strides, bz_size(node, -1));
    for (int i = 0; i < spatial; i++)
        y = bz_slice(g, y, i + 1, bz_dim_of(old->before[i] % old->strides[i]), bz_size(node, i + 1), 1);
    return y;
}
