/* How operands reach Hopper's tensor cores: the host's side of tensor_cores/instructions.cuh. */
#ifndef BZ_BACKENDS_CUDA_TENSOR_CORES_OPERANDS_H
#define BZ_BACKENDS_CUDA_TENSOR_CORES_OPERANDS_H

#include "backends/cuda/cuda.h"

/* For tiles whose rows have 16, 32, 64 or 128 bytes. */
int bz_hopper_swizzle(int bytes);
/* TMA only moves the elements, so any type of their size serves. */
int bz_hopper_map_type(braze_dtype type);
/* Writes a tensor map for tiles over the last two axes. The last is contiguous, and the others' strides are positive
 * multiples of 16 bytes. Coordinates are listed from the last axis. */
bool bz_hopper_map_tiles(void *to, const bz_tensor *tensor, int rows, int columns, bz_error *err);
/* The same for boxes over the last three axes, listed from the last, swizzled as rows of `swizzled_bytes` are. */
bool bz_hopper_map_boxes(void *to, const bz_tensor *tensor, const int box[3], int swizzled_bytes, bz_error *err);
/* Prints the member function `multiply`: one wgmma, for 64 rows by `columns`. Its operands are described tiles, but
 * that the first may be four registers, as in float32 it must. `type` is that of x; uint8 goes with int8 weights. */
void bz_hopper_print_multiply(bz_text *out, int columns, braze_dtype type, bool from_registers);

#endif
