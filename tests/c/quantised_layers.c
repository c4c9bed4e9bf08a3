#include "quantised_layers.h"

#include <math.h>

bz_value dequantise(bz_graph *g, bz_value codes, int zero, bz_value scale) {
    bz_value x = bz_cast(g, codes, BRAZE_FLOAT32);
    return bz_mul(g, zero ? bz_sub(g, x, bz_like(g, x, zero)) : x, scale);
}

bz_value quantise(bz_graph *g, bz_value x, int zero, bz_value scale, braze_dtype type) {
    double highest = bz_dtype(type)->largest;
    x = bz_unary(g, BZ_ROUND, bz_add(g, bz_unary(g, BZ_ROUND, bz_div(g, x, scale)), bz_like(g, x, zero)));
    return bz_cast(g, bz_clamp(g, x, bz_like(g, x, highest - UINT8_MAX), bz_like(g, x, highest)), type);
}

bz_value power_of_two(bz_graph *g, int exponent) { return bz_real(g, BRAZE_FLOAT32, ldexp(1, exponent)); }

static bz_value weights_of(bz_graph *g, const layer_case *c, bz_shape shape, int output_axis) {
    float scales[512];
    for (int64_t i = 0; i < c->outputs; i++)
        scales[i] = i % 3 ? 1 : 0.5F;
    bz_shape along = shape;
    for (int axis = 0; axis < shape.rank; axis++)
        along.dims[axis] = bz_dim_of(axis == output_axis && !c->one_scale ? c->outputs : 1);
    bz_value codes = test_weights(g, c->weight_zero ? BRAZE_UINT8 : BRAZE_INT8, shape, c->weight_zero ? 256 : 128);
    return dequantise(g, codes, c->weight_zero, bz_constant(g, BRAZE_FLOAT32, along, scales));
}

/* Of a value that is stored with its channels first, if the case says so. */
static bz_shape stored_shape(const layer_case *c, bz_shape shape) {
    bz_dim channels = shape.dims[shape.rank - 1];
    for (int axis = shape.rank - 1; c->channels_first && axis > 0; axis--)
        shape.dims[axis] = axis > 1 ? shape.dims[axis - 1] : channels;
    return shape;
}

static bz_value channels_last(bz_graph *g, const layer_case *c, bz_value v) {
    return c->channels_first ? bz_move_axis(g, v, 1, -1) : v;
}

static bz_value convolve(bz_graph *g, const layer_case *c, bz_value x) {
    bz_window window = {.groups = bz_max(c->groups, 1)};
    int last = x->shape.rank - 1;
    bz_shape shape = {last + 1, {bz_dim_of(c->outputs)}};
    bz_dim spatial[BZ_MAX_SPATIAL];
    for (int i = 0; i < last - 1; i++) {
        window.strides[i] = bz_max(c->stride, 1);
        window.dilations[i] = bz_max(c->dilation, 1);
        window.before[i] = c->pad;
        shape.dims[i + 1] = bz_dim_of(c->kernel[i]);
        int64_t growth = (c->kernel[i] - 1) * window.dilations[i] + 1 - 2 * c->pad - window.strides[i];
        spatial[i] = bz_dim_div(g, bz_dim_sub(g, bz_size(x, i + 1), bz_dim_of(growth)), bz_dim_of(window.strides[i]));
    }
    shape.dims[last] = bz_dim_of(c->x[last] / window.groups);
    return bz_conv(g, x, channels_last(g, c, weights_of(g, c, stored_shape(c, shape), 0)), &window, spatial);
}

static bz_value pooled(bz_graph *g, bz_value x) {
    static const bz_window window = {{3, 3}, {2, 2}, {1, 1}, {1, 1}, .reduction = BZ_REDUCE_MAX};
    return bz_pool_windows(g, x, &window, (bz_dim[]){bz_dim_of(5), bz_dim_of(5)});
}

void build_layer(bz_graph *g, const void *argument) {
    const layer_case *c = argument;
    braze_dtype type = c->is_signed ? BRAZE_INT8 : BRAZE_UINT8;
    int shift = c->is_signed ? -128 : 0;
    bz_value x = bz_input(g, type, stored_shape(c, simd_shape(g, c->x)));
    x = channels_last(g, c, dequantise(g, x, c->zero + shift, power_of_two(g, -14)));
    bz_value y = c->kernel[0] ? convolve(g, c, x)
                              : bz_matmul(g, x, weights_of(g, c, BZ_DIMS(bz_size(x, -1), bz_dim_of(c->outputs)), 1));
    /* The codes then span about five deviations. */
    double terms = (double)bz_shape_bound(g, &y->inputs[1]->shape) / (double)c->outputs;
    bz_value step = power_of_two(g, (int)(log2(terms) / 2) - 6);
    y = bz_add(g, y, dequantise(g, test_weights(g, BRAZE_INT32, BZ_SHAPE(c->outputs), 9000), 0, power_of_two(g, -14)));
    if (c->residual == CODED_RESIDUAL) {
        y = dequantise(g, quantise(g, y, 101, step, type), 101, step);
        y = bz_add(g, dequantise(g, bz_input(g, type, y->shape), 130, power_of_two(g, -6)), y);
    } else if (c->residual == REAL_RESIDUAL) {
        y = bz_add(g, y,
                   c->gives_reals ? bz_input(g, y->type, y->shape)
                                  : dequantise(g, test_weights(g, BRAZE_INT32, y->shape, 99), 0, step));
    }
    y = c->activation ? bz_unary(g, c->activation, y) : y;
    y = c->reshapes ? bz_reshape(g, y, BZ_SHAPE(6, c->outputs)) : y;
    if (c->pools)
        y = pooled(g, dequantise(g, quantise(g, y, 121, step, type), 121, step));
    bz_output(g, c->gives_reals ? y : quantise(g, y, 121 + shift, step, type));
}
