/* A convolution over very few channels, as a network's first is, wastes most of each tensor-core instruction and
 * cannot be read in 16-byte pieces. So each stride's worth of pixels moves into the channels, and zeros fill those up.
 */
#include "passes/rules.h"

enum { VECTOR = BZ_TENSOR_CORE_VECTOR, STEP = 16 };

static bool is_stem(const bz_graph *g, bz_value conv) {
    if (conv->op != BZ_OP_CONV || !bz_is_narrow(conv) || conv->as.window.groups != 1)
        return false;
    bz_value w = conv->inputs[1];
    int64_t channels = bz_size(conv->inputs[0], -1).constant;
    /* Weights in training are rearranged at each step, which only the fewest channels repay. */
    return channels % VECTOR != 0 && (bz_is_constant(w) || (channels < VECTOR && !bz_shape_varies(g, &w->shape)));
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

bz_value bz_deepen_stem(bz_rewriter *r, bz_value node, const bz_value *inputs) {
    bz_graph *g = r->graph;
    if (!is_stem(r->old, node))
        return bz_copy_node(g, node, inputs);
    int spatial = node->shape.rank - 2;
    bz_window window = node->as.window;
    bz_dim none[BZ_MAX_RANK] = {{0}}, x_before[BZ_MAX_RANK] = {{0}}, x_after[BZ_MAX_RANK] = {{0}},
           w_after[BZ_MAX_RANK] = {{0}};
    int64_t blocks[BZ_MAX_SPATIAL] = {0}, taps = 1;
    for (int i = 0; i < spatial; i++) {
        blocks[i] = window.dilations[i] == 1 && window.kernel[i] >= window.strides[i] ? window.strides[i] : 1;
        int64_t kernel = bz_ceil_div(window.kernel[i], blocks[i]);
        taps *= kernel;
        /* The last axis is always padded in memory, so that an engine can read a window's row as one run. */
        if (blocks[i] == 1 && i < spatial - 1)
            continue;
        window.strides[i] /= blocks[i];
        bz_dim last_start =
            bz_dim_mul(g, bz_dim_sub(g, bz_size(node, i + 1), bz_dim_of(1)), bz_dim_of(window.strides[i]));
        bz_dim reach = bz_dim_mul(g, bz_dim_add(g, last_start, bz_dim_of((kernel - 1) * window.dilations[i] + 1)),
                                  bz_dim_of(blocks[i]));
        x_before[i + 1] = bz_dim_of(window.before[i]);
        x_after[i + 1] = bz_dim_sub(g, bz_dim_sub(g, reach, x_before[i + 1]), bz_size(inputs[0], i + 1));
        w_after[i + 1] = bz_dim_of(kernel * blocks[i] - window.kernel[i]);
        window.before[i] = 0;
    }
    bz_value zero = bz_like(g, node, 0);
    int64_t multiple = taps > 1 && blocks[spatial - 1] > 1 ? STEP : VECTOR;
    bz_value x = to_depth(g, bz_pad(g, inputs[0], x_before, x_after, zero), blocks, multiple);
    bz_value w = to_depth(g, bz_pad(g, inputs[1], none, w_after, zero), blocks, multiple);
    return bz_conv(g, x, w, &window, node->shape.dims + 1);
}
