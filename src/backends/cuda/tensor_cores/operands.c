#include "backends/cuda/tensor_cores/operands.h"

#include <string.h>

int bz_hopper_swizzle(int bytes) {
    return bytes == 128  ? BZ_CU_TENSOR_MAP_SWIZZLE_128B
           : bytes == 64 ? BZ_CU_TENSOR_MAP_SWIZZLE_64B
           : bytes == 32 ? BZ_CU_TENSOR_MAP_SWIZZLE_32B
                         : BZ_CU_TENSOR_MAP_SWIZZLE_NONE;
}

int bz_hopper_map_type(braze_dtype type) {
    return bz_dtype_size(type) == 4   ? BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT32
           : bz_dtype_size(type) == 2 ? BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                      : BZ_CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

bool bz_hopper_map_tiles(void *to, const bz_tensor *tensor, int rows, int columns, bz_error *err) {
    return bz_hopper_map_boxes(to, tensor, (int[]){columns, rows, 1}, columns * bz_dtype(tensor->type)->size, err);
}

bool bz_hopper_map_boxes(void *to, const bz_tensor *tensor, const int box[3], int swizzled_bytes, bz_error *err) {
    bz_cuda_tensor_map map;
    int element = bz_dtype(tensor->type)->size;
    uint64_t dims[BZ_MAX_RANK], strides[BZ_MAX_RANK];
    const uint32_t sides[] = {(uint32_t)box[0], (uint32_t)box[1], (uint32_t)box[2], 1, 1}, steps[] = {1, 1, 1, 1, 1};
    for (int i = 0; i < tensor->rank; i++) {
        dims[i] = (uint64_t)tensor->dims[tensor->rank - 1 - i];
        strides[i] = (uint64_t)tensor->strides[tensor->rank - 1 - i] * (uint64_t)element;
    }
    return bz_cuda_call(err, cuTensorMapEncodeTiled, &map, bz_hopper_map_type(tensor->type), (uint32_t)tensor->rank,
                        tensor->data, dims, strides + 1, sides, steps, BZ_CU_TENSOR_MAP_INTERLEAVE_NONE,
                        bz_hopper_swizzle(swizzled_bytes), BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                        BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) &&
           memcpy(to, &map, sizeof map);
}

void bz_hopper_print_multiply(bz_text *out, int columns, braze_dtype type, bool from_registers) {
    bool is_wide = type == BRAZE_FLOAT32;
    bool is_integer = !bz_is_float(type);
    const char *types = is_wide                 ? "f32.tf32.tf32"
                        : is_integer            ? "s32.u8.s8"
                        : type == BRAZE_FLOAT16 ? "f32.f16.f16"
                                                : "f32.bf16.bf16";
    int sums = columns / 2;
    bz_print(out, "    static __device__ void multiply(%s (&d)[%d], %s, bz_u64 w, int adds) {\n",
             is_integer ? "int" : "float", sums, from_registers ? "const bz_u32 (&x)[4]" : "bz_u64 x");
    bz_print(out,
             "      asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0; "
             "wgmma.mma_async.sync.aligned.m64n%dk%d.%s {",
             sums, columns, 32 / bz_dtype(type)->size, types);
    for (int i = 0; i < sums; i++)
        bz_print(out, "%s%%%d", i ? "," : "", i);
    if (from_registers)
        bz_print(out, "}, {%%%d,%%%d,%%%d,%%%d}, %%%d, p, 1, 1%s;", sums + 2, sums + 3, sums + 4, sums + 5, sums + 1,
                 is_wide ? "" : ", 0");
    else
        bz_print(out, "}, %%%d, %%%d, p%s;", sums + 2, sums + 1, is_integer ? "" : ", 1, 1, 0, 0");
    bz_print(out, "}\"\n        :");
    for (int i = 0; i < sums; i++)
        bz_print(out, "%s\"+%c\"(d[%d])", i ? "," : " ", is_integer ? 'r' : 'f', i);
    bz_print(out, "\n        : \"r\"(adds), \"l\"(w), %s);\n    }\n",
             from_registers ? "\"r\"(x[0]), \"r\"(x[1]), \"r\"(x[2]), \"r\"(x[3])" : "\"l\"(x)");
}
