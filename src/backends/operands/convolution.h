/* A convolution or one of its gradients as cuDNN and MIOpen describe it: at least two spatial axes, and the channels
 * named second although they lie last in memory. */
#ifndef BZ_BACKENDS_OPERANDS_CONVOLUTION_H
#define BZ_BACKENDS_OPERANDS_CONVOLUTION_H

#include "engine/engine.h"

enum { BZ_DNN_MAX_SPATIAL = 3 };

/* The tensors of the forward convolution; a gradient takes the role of what it is the gradient for. */
typedef enum bz_dnn_role { BZ_DNN_X, BZ_DNN_W, BZ_DNN_Y, BZ_DNN_ROLES } bz_dnn_role;

typedef struct bz_dnn_tensor {
    int64_t dims[2 + BZ_DNN_MAX_SPATIAL], strides[2 + BZ_DNN_MAX_SPATIAL];
    int64_t alignment; /* in bytes */
} bz_dnn_tensor;

/* It has no padding, so it can be hashed by its bytes. */
typedef struct bz_dnn_convolution {
    bz_dnn_role result;
    braze_dtype type;
    int64_t spatial, groups;
    bz_dnn_tensor tensors[BZ_DNN_ROLES];
    int64_t strides[BZ_DNN_MAX_SPATIAL], dilations[BZ_DNN_MAX_SPATIAL];
    int64_t before[BZ_DNN_MAX_SPATIAL], after[BZ_DNN_MAX_SPATIAL]; /* equal wherever the result allows it */
} bz_dnn_convolution;

/* At the example extents; or declines. */
bool bz_dnn_describe(const bz_problem *p, bz_dnn_convolution *conv, bz_error *err);
/* The launch's address for each role. */
void bz_dnn_addresses(bz_dnn_role result, const bz_launch *launch, void *addresses[BZ_DNN_ROLES]);
/* Whether a convolution's spatial sizes are extents. A library that plans for fixed sizes would need a plan for each.
 */
bool bz_image_size_varies(const bz_problem *p);

#endif
