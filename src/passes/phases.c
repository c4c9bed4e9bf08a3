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

/* The result, from its phases [N, a, b, A, B, C]. They start with all of its padding, or with what is left of that
 * after whole strides. */
static bz_value assemble(bz_graph *g, bz_value node, bz_value phases, bool has_padding) {
    const bz_window *window = &node->as.window;
    int spatial = node->shape.rank - 2;
    bz_value y = interleave(g, phases, spatial);
    for (int i = 0; i < spatial; i++) {
        int64_t skipped = has_padding ? window->before[i] : window->before[i] % window->strides[i];
        y = bz_slice(g, y, i + 1, bz_dim_of(skipped), bz_size(node, i + 1), 1);
    }
    return y;
}

bz_value bz_split_phases(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (!has_phases(node))
        return bz_copy_node(g, node, inputs);
    return assemble(g, node, convolve_phases(g, node, inputs, (phase_range){{0}}, 0), false);
}

/* Whether x comes with its channels first, and moving them would cost more than the few products of each pixel. */
static bool suits_planes(bz_graph *g, bz_value node, bz_value x) {
    enum { MOST_PRODUCTS = 64, MOST_TAPS = 4 };
    const bz_window *w = &node->as.window;
    int rank = node->shape.rank;
    if (!has_phases(node) || node->type != BRAZE_FLOAT32 || x->op != BZ_OP_TRANSPOSE || x->as.order[0] != 0)
        return false;
    int64_t products = bz_dim_bound(g, bz_size(node, -1)), taps = 1;
    for (int i = 0; i < rank - 2; i++) {
        products *= w->kernel[i];
        taps *= w->kernel[i] / w->strides[i];
        if (x->as.order[i + 1] != i + 2 || w->kernel[i] % w->strides[i] != 0 || products > MOST_PRODUCTS ||
            taps > MOST_TAPS)
            return false;
        bz_dim reach = bz_dim_mul(g, bz_size(x, i + 1), bz_dim_of(w->strides[i]));
        if (bz_dim_less(g, bz_dim_add(g, reach, bz_dim_of(w->kernel[i] - w->strides[i] - w->before[i])),
                        bz_size(node, i + 1)))
            return false;
    }
    return true;
}

/* Sums the taps of [N, kernel.., C, pixels..] along an axis, each shifted by its number, which leaves the phases. */
static bz_value overlap_taps(bz_graph *g, bz_value y, const bz_window *window, int axis) {
    int64_t stride = window->strides[axis], taps = window->kernel[axis] / stride;
    int along = y->shape.rank / 2 + 1 + axis;
    bz_value sum = NULL;
    for (int64_t tap = 0; tap < taps; tap++) {
        bz_dim before[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
        before[along] = bz_dim_of(tap);
        after[along] = bz_dim_of(taps - 1 - tap);
        bz_value part = bz_slice(g, y, 1 + axis, bz_dim_of(tap * stride), bz_dim_of(stride), 1);
        part = bz_pad(g, part, before, after, bz_like(g, y, 0));
        sum = sum ? bz_add(g, sum, part) : part;
    }
    return sum;
}

/* One product of the weights by the planes [N, O, pixels..], whose vectors run along the pixels. */
static bz_value multiply_planes(bz_graph *g, bz_value node, bz_value planes, bz_value w) {
    int spatial = node->shape.rank - 2, order[BZ_MAX_RANK] = {0};
    bz_dim batch = bz_size(planes, 0), depth = bz_size(planes, 1);
    bz_shape split = w->shape;
    split.dims[0] = batch;
    for (int i = 0; i < spatial; i++)
        split.dims[split.rank++] = bz_size(planes, 2 + i);
    w = bz_reshape(g, w, BZ_DIMS(bz_dim_of(1), depth, bz_shape_product(g, &w->shape, 1, spatial + 2)));
    planes = bz_reshape(g, planes, BZ_DIMS(batch, depth, bz_shape_product(g, &planes->shape, 2, spatial + 2)));
    bz_value y = bz_reshape(g, bz_matmul(g, bz_move_axis(g, w, 1, 2), planes), split);
    for (int i = 0; i < spatial; i++) {
        y = overlap_taps(g, y, &node->as.window, i);
        order[1 + i] = spatial + 2 + i;
        order[spatial + 1 + i] = 1 + i;
    }
    order[2 * spatial + 1] = spatial + 1;
    return assemble(g, node, bz_transpose(g, y, order), true);
}

/* On the CPU each phase is a product of its own, and one with few channels leaves most of a vector empty. */
bz_value bz_split_narrow_phases(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    enum { FEW_CHANNELS = 8 };
    bool is_narrow = node->op == BZ_OP_CONV_TRANSPOSE && bz_dim_bound(r->old, bz_size(node, -1)) <= FEW_CHANNELS;
    if (is_narrow && suits_planes(r->graph, node, inputs[0]))
        return multiply_planes(r->graph, node, inputs[0]->inputs[0], inputs[1]);
    return is_narrow ? bz_split_phases(r, node, inputs) : bz_copy_node(r->graph, node, inputs);
}
