#include "backends/cuda/tensor_cores/operands.h"

#include <string.h>

int bz_hopper_swizzle(int elements) {
    return elements == 64   ? BZ_CU_TENSOR_MAP_SWIZZLE_128B
           : elements == 32 ? BZ_CU_TENSOR_MAP_SWIZZLE_64B
                            : BZ_CU_TENSOR_MAP_SWIZZLE_32B;
}

/* The copy engine only moves the elements, so one 16-bit type serves for both. */
bool bz_hopper_map_tiles(void *to, const bz_tensor *tensor, int rows, int columns, bz_error *err) {
    bz_cuda_tensor_map map;
    uint64_t dims[BZ_MAX_RANK], strides[BZ_MAX_RANK];
    const uint32_t box[] = {(uint32_t)columns, (uint32_t)rows, 1, 1, 1}, steps[] = {1, 1, 1, 1, 1};
    for (int i = 0; i < tensor->rank; i++) {
        dims[i] = (uint64_t)tensor->dims[tensor->rank - 1 - i];
        strides[i] = (uint64_t)tensor->strides[tensor->rank - 1 - i] * 2;
    }
    return bz_cuda_call(err, cuTensorMapEncodeTiled, &map, BZ_CU_TENSOR_MAP_DATA_TYPE_FLOAT16, (uint32_t)tensor->rank,
                        tensor->data, dims, strides + 1, box, steps, BZ_CU_TENSOR_MAP_INTERLEAVE_NONE,
                        bz_hopper_swizzle(columns), BZ_CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                        BZ_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) &&
           memcpy(to, &map, sizeof map);
}

void bz_hopper_print_multiply(bz_text *out, int columns, braze_dtype type) {
    const char *name = type == BRAZE_FLOAT16 ? "f16" : "bf16";
    int sums = columns / 2;
    bz_print(out, "    static __device__ void multiply(float (&d)[%d], bz_u64 x, bz_u64 w, int adds) {\n", sums);
    bz_print(out,
             "      asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0; "
             "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {",
             sums + 2, columns, name, name);
    for (int i = 0; i < sums; i++)
        bz_print(out, "%s%%%d", i ? "," : "", i);
    bz_print(out, "}, %%%d, %%%d, p, 1, 1, 0, 0;}\"\n        :", sums, sums + 1);
    for (int i = 0; i < sums; i++)
        bz_print(out, "%s\"+f\"(d[%d])", i ? "," : " ", i);
    bz_print(out, "\n        : \"l\"(x), \"l\"(w), \"r\"(adds));\n    }\n");
}
