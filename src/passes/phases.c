/* A transposed convolution becomes a plain one, for which the tensor cores have faster kernels. The result's positions
 * fall into phases, by their remainder under the stride, and each phase meets only its own share of the taps. So the
 * phases are computed side by side as channels, and then interleaved. Where the stride does not divide the kernel, the
 * first phases have a tap more. They get a convolution of their own, since a zero weight would spread NaN. */
#include "passes/rules.h"

static bool has_phases(bz_value node) {
    if (node->op != BZ_OP_CONV_TRANSPOSE || !bz_suits_tensor_cores(node) || !bz_is_float(node->type) ||
        node->as.window.groups != 1)
        return false;
    const bz_window *w = &node->as.window;
    bool has = true;
    for (int i = 0; i < node->shape.rank - 2; i++)
        has &= w->dilations[i] == 1 && w->before[i] >= 0 && w->kernel[i] >= w->strides[i];
    return has;
}

/* Along each axis, the phases [first, first + count), which have `taps` taps each. */
typedef struct phase_range {
    int64_t first[BZ_MAX_SPATIAL], count[BZ_MAX_SPATIAL], taps[BZ_MAX_SPATIAL];
} phase_range;

/* [O, kernel.., C] becomes [count.. * C, taps.., O], with the taps reversed. */
static bz_value weights_by_phase(bz_graph *g, bz_value w, const bz_window *window, const phase_range *range) {
    int spatial = w->shape.rank - 2, order[BZ_MAX_RANK] = {0};
    bz_dim none[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    bz_shape split = {.rank = 2 * spatial + 2, {bz_size(w, 0)}}, result = {.rank = spatial + 2, {bz_size(w, -1)}};
    split.dims[split.rank - 1] = bz_size(w, -1);
    result.dims[spatial + 1] = bz_size(w, 0);
    order[spatial] = split.rank - 1;
    for (int i = 0; i < spatial; i++) {
        after[i + 1] = bz_dim_of(range->taps[i] * window->strides[i] - window->kernel[i]);
        split.dims[2 * i + 1] = result.dims[i + 1] = bz_dim_of(range->taps[i]);
        split.dims[2 * i + 2] = bz_dim_of(window->strides[i]);
        result.dims[0] = bz_dim_mul(g, result.dims[0], bz_dim_of(range->count[i]));
        order[i] = 2 * i + 2;
        order[spatial + 1 + i] = 2 * i + 1;
    }
    w = bz_reshape(g, bz_pad(g, w, none, after, bz_like(g, w, 0)), split);
    for (int i = 0; i < spatial; i++) {
        w = bz_slice(g, w, 2 * i + 1, bz_dim_of(range->taps[i] - 1), bz_dim_of(range->taps[i]), -1);
        w = bz_slice(g, w, 2 * i + 2, bz_dim_of(range->first[i]), bz_dim_of(range->count[i]), 1);
    }
    return bz_reshape(g, bz_transpose(g, w, order), result);
}

/* As [N, a, b, count.., C]. */
static bz_value convolve_range(bz_graph *g, bz_value node, const bz_value *inputs, const phase_range *range) {
    const bz_window *old = &node->as.window;
    int spatial = node->shape.rank - 2;
    bz_window window = {.groups = 1};
    bz_shape split = {.rank = 2 * spatial + 2, {bz_size(node, 0)}};
    split.dims[split.rank - 1] = bz_size(node, -1);
    for (int i = 0; i < spatial; i++) {
        int64_t stride = old->strides[i];
        window.strides[i] = window.dilations[i] = 1;
        window.before[i] = range->taps[i] - 1 - old->before[i] / stride;
        bz_dim end = bz_dim_add(g, bz_size(node, i + 1), bz_dim_of(old->before[i] % stride + stride - 1));
        split.dims[i + 1] = bz_dim_div(g, end, bz_dim_of(stride));
        split.dims[spatial + 1 + i] = bz_dim_of(range->count[i]);
    }
    return bz_reshape(g, bz_conv(g, inputs[0], weights_by_phase(g, inputs[1], old, range), &window, split.dims + 1),
                      split);
}

/* The same for all phases along the axes from `axis` on. */
static bz_value convolve_phases(bz_graph *g, bz_value node, const bz_value *inputs, phase_range range, int axis) {
    int spatial = node->shape.rank - 2, count = 0;
    if (axis == spatial)
        return convolve_range(g, node, inputs, &range);
    int64_t kernel = node->as.window.kernel[axis], stride = node->as.window.strides[axis];
    const int64_t ends[] = {0, kernel % stride, stride};
    bz_value parts[2];
    for (int i = ends[1] == 0; i < 2; i++) {
        range.first[axis] = ends[i];
        range.count[axis] = ends[i + 1] - ends[i];
        range.taps[axis] = kernel / stride + (i == 0);
        parts[count++] = convolve_phases(g, node, inputs, range, axis + 1);
    }
    return bz_concat(g, count, parts, spatial + 1 + axis);
}

/* [N, a, b, A, B, C] becomes [N, a * A, b * B, C]. */
static bz_value interleave(bz_graph *g, bz_value x, int spatial) {
    int order[BZ_MAX_RANK] = {0};
    bz_shape result = {.rank = spatial + 2, {bz_size(x, 0)}};
    for (int i = 0; i < spatial; i++) {
        result.dims[i + 1] = bz_dim_mul(g, bz_size(x, i + 1), bz_size(x, spatial + 1 + i));
        order[2 * i + 1] = i + 1;
        order[2 * i + 2] = spatial + 1 + i;
    }
    result.dims[spatial + 1] = bz_size(x, -1);
    order[2 * spatial + 1] = 2 * spatial + 1;
    return bz_reshape(g, bz_transpose(g, x, order), result);
}

bz_value bz_split_phases(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (!has_phases(node))
        return bz_copy_node(g, node, inputs);
    const bz_window *window = &node->as.window;
    int spatial = node->shape.rank - 2;
    bz_value y = interleave(g, convolve_phases(g, node, inputs, (phase_range){{0}}, 0), spatial);
    for (int i = 0; i < spatial; i++)
        y = bz_slice(g, y, i + 1, bz_dim_of(window->before[i] % window->strides[i]), bz_size(node, i + 1), 1);
    return y;
}

/* On the CPU each phase is a product of its own, and one with few channels leaves most of a vector empty. */
bz_value bz_split_narrow_phases(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    enum { FEW_CHANNELS = 8 };
    bool is_narrow = node->op == BZ_OP_CONV_TRANSPOSE && bz_dim_bound(r->old, bz_size(node, -1)) <= FEW_CHANNELS;
    return is_narrow ? bz_split_phases(r, node, inputs) : bz_copy_node(r->graph, node, inputs);
}
