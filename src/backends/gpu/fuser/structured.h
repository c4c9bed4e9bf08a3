/* Kernels for the structured operations, in every type and with any strides. Each adds its stages to a program that
 * has the macros of bz_define_anchor. */
#ifndef BZ_BACKENDS_GPU_FUSER_STRUCTURED_H
#define BZ_BACKENDS_GPU_FUSER_STRUCTURED_H

#include "backends/gpu/codegen/program.h"

void bz_add_matmul(bz_program *program);
void bz_add_convolution(bz_program *program); /* any of the three */
void bz_add_pool(bz_program *program);
void bz_add_attention(bz_program *program);
void bz_add_scatter(bz_program *program);
void bz_add_scan(bz_program *program);
void bz_add_argsort(bz_program *program);

/* For `count` neighbouring elements of `type`: LANES, their count; PACKET, the type that holds them; TAKE(packet, l),
 * one of them decoded; and PACK(packet, x), which encodes the array `x` into a packet of zeros. */
void bz_define_packet(bz_program *program, braze_dtype type, int count);

#endif
