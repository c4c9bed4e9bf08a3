/* Quantised layers as ONNX's operators are lowered. Scales are powers of two, so that float32 rounds nothing and every
 * code must be the evaluator's. */
#ifndef BZ_TESTS_QUANTISED_LAYERS_H
#define BZ_TESTS_QUANTISED_LAYERS_H

#include "simd_cases.h"

typedef enum residual { NO_RESIDUAL, REAL_RESIDUAL, CODED_RESIDUAL } residual;

/* A convolution if it has a kernel, or else a product. Zero points are those of unsigned codes. */
typedef struct layer_case {
    const char *name;
    int64_t x[SIMD_RANK], outputs, kernel[BZ_MAX_SPATIAL];
    int64_t pad, stride, dilation, groups; /* 0 means 1, but for the padding */
    int zero, weight_zero;                 /* the weights are signed unless they have one */
    residual residual;
    bz_function activation;
    int other_steps, simd_steps; /* beside the layer's own, and included in those */
    int choices;                 /* at least */
    bool is_signed, channels_first, one_scale, gives_reals, pools, reshapes;
} layer_case;

/* A test_builder, for a layer_case. */
void build_layer(bz_graph *g, const void *argument);
bz_value dequantise(bz_graph *g, bz_value codes, int zero, bz_value scale);
bz_value quantise(bz_graph *g, bz_value x, int zero, bz_value scale, braze_dtype type);
bz_value power_of_two(bz_graph *g, int exponent);

#endif
