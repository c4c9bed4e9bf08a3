/* A convolution over very few channels, as a network's first is, wastes most of each tensor-core instruction and
 * cannot be read in 16-byte pieces. So zeros fill the channels up, after each stride's worth of pixels has moved into
 * them where that leaves the windows whole. A window is never widened: its zero weights would spread NaN. The rows of a
 * product are filled up likewise. */
#include "passes/rules.h"

static bool is_stem(const bz_graph *g, bz_value conv) {
    if (conv->op != BZ_OP_CONV || !(bz_has_tensor_core_type(conv) || bz_multiplies_codes(conv)) ||
        conv->as.window.groups != 1)
        return false;
    bz_value w = conv->inputs[1];
    int64_t channels = bz_size(conv->inputs[0], -1).constant;
    /* Weights in training are rearranged at each step, which only the fewest channels repay. */
    int64_t vector = bz_tensor_core_vector(conv->inputs[0]);
    return channels % vector != 0 && (bz_is_constant(w) || (channels < vector && !bz_shape_varies(g, &w->shape)));
}

/* [N, a * A, b * B, C] becomes [N, a, b, A * B * C], and zeros follow up to a multiple of `multiple` channels. */
static bz_value to_depth(bz_graph *g, bz_value x, const int64_t *blocks, int64_t multiple) {
    int spatial = x->shape.rank - 2, order[BZ_MAX_RANK] = {0};
    bz_shape split = {.rank = 2 * spatial + 2, {bz_size(x, 0)}}, deep = x->shape;
    int64_t channels = bz_dim_number(g, bz_size(x, -1));
    split.dims[split.rank - 1] = bz_size(x, -1);
    order[split.rank - 1] = split.rank - 1;
    for (int i = 0; i < spatial; i++) {
        split.dims[2 * i + 1] = deep.dims[i + 1] = bz_dim_div(g, bz_size(x, i + 1), bz_dim_of(blocks[i]));
        split.dims[2 * i + 2] = bz_dim_of(blocks[i]);
        order[i + 1] = 2 * i + 1;
        order[spatial + i + 1] = 2 * i + 2;
        channels *= blocks[i];
    }
    deep.dims[spatial + 1] = bz_dim_of(channels);
    bz_dim before[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
    after[spatial + 1] = bz_dim_of(bz_round_up(channels, multiple) - channels);
    return bz_pad(g, bz_reshape(g, bz_transpose(g, bz_reshape(g, x, split), order), deep), before, after,
                  bz_like(g, x, 0));
}

/* A few rows are left to the kernels for decoding, which take any length. */
static bool has_ragged_rows(const bz_graph *g, bz_value node) {
    enum { FEW_ROWS = 8 };
    if (!bz_is_projection(node) || !bz_suits_tensor_cores(node))
        return false;
    bz_dim depth = bz_size(node->inputs[0], -1);
    return depth.constant % bz_tensor_core_vector(node->inputs[0]) != 0 &&
           bz_shape_bound(g, &node->inputs[0]->shape) > FEW_ROWS * depth.constant;
}

static bz_value deepen_product(bz_graph *g, const bz_value *inputs) {
    int64_t depth = bz_size(inputs[0], -1).constant;
    bz_value padded[2];
    for (int i = 0; i < 2; i++) {
        bz_dim none[BZ_MAX_RANK] = {{0}}, after[BZ_MAX_RANK] = {{0}};
        after[inputs[i]->shape.rank - 1 - i] = bz_dim_of(bz_round_up(depth, bz_tensor_core_vector(inputs[0])) - depth);
        padded[i] = bz_pad(g, inputs[i], none, after, bz_like(g, inputs[i], 0));
    }
    return bz_matmul(g, padded[0], padded[1]);
}

bz_value bz_deepen_stem(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (has_ragged_rows(r->old, node))
        return deepen_product(g, inputs);
    if (!is_stem(r->old, node))
        return bz_copy_node(g, node, inputs);
    int spatial = node->shape.rank - 2;
    bz_window window = node->as.window;
    bz_dim x_before[BZ_MAX_RANK] = {{0}}, x_after[BZ_MAX_RANK] = {{0}};
    int64_t blocks[BZ_MAX_SPATIAL] = {0}, multiple = bz_tensor_core_vector(inputs[0]);
    for (int i = 0; i < spatial; i++) {
        blocks[i] = window.dilations[i] == 1 && window.kernel[i] % window.strides[i] == 0 ? window.strides[i] : 1;
        /* The last axis is always padded in memory, so that an engine can read a window's row as one run. */
        if (blocks[i] == 1 && i < spatial - 1)
            continue;
        window.strides[i] /= blocks[i];
        int64_t span = (window.kernel[i] / blocks[i] - 1) * window.dilations[i] + 1;
        /* Such runs begin at every other pixel or further apart, so two pixels may share 16 bytes. */
        if (multiple >= BZ_TENSOR_CORE_VECTOR && window.strides[i] % 2 == 0 && window.dilations[i] == 1 && span > 1 &&
            bz_is_constant(inputs[1])) {
            multiple /= 2;
            span = bz_round_up(span, 2);
        }
        bz_dim last_start =
            bz_dim_mul(g, bz_dim_sub(g, bz_size(node, i + 1), bz_dim_of(1)), bz_dim_of(window.strides[i]));
        bz_dim reach = bz_dim_mul(g, bz_dim_add(g, last_start, bz_dim_of(span)), bz_dim_of(blocks[i]));
        x_before[i + 1] = bz_dim_of(window.before[i]);
        x_after[i + 1] = bz_dim_sub(g, bz_dim_sub(g, reach, x_before[i + 1]), bz_size(inputs[0], i + 1));
        window.before[i] = 0;
    }
    bz_value x = to_depth(g, bz_pad(g, inputs[0], x_before, x_after, bz_like(g, inputs[0], 0)), blocks, multiple);
    return bz_conv(g, x, to_depth(g, inputs[1], blocks, multiple), &window, node->shape.dims + 1);
}
