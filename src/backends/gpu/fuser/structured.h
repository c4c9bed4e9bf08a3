/* Kernels for the structured operations, in every type and with any strides. Each adds its stages to a pipeline that
 * has the macros of bz_define_anchor. */
#ifndef BZ_BACKENDS_GPU_FUSER_STRUCTURED_H
#define BZ_BACKENDS_GPU_FUSER_STRUCTURED_H

#include "backends/gpu/codegen/pipeline.h"

void bz_add_matmul(bz_pipeline *pipeline);
void bz_add_convolution(bz_pipeline *pipeline); /* any of the three */
void bz_add_pool(bz_pipeline *pipeline);
void bz_add_attention(bz_pipeline *pipeline);
void bz_add_scatter(bz_pipeline *pipeline);
void bz_add_scan(bz_pipeline *pipeline);
void bz_add_argsort(bz_pipeline *pipeline);
void bz_add_dequantise(bz_pipeline *pipeline);

/* For `count` neighbouring elements of `type`: LANES, their count; PACKET, the type that holds them; TAKE(packet, l),
 * one of them decoded; and PACK(packet, x), which encodes the array `x` into a packet of zeros. */
void bz_define_packet(bz_pipeline *pipeline, braze_dtype type, int count);

#endif
