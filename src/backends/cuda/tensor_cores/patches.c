#include "backends/cuda/tensor_cores/patches.h"

#include "backends/cuda/tensor_cores/operands.h"

enum { INSTRUCTION_BYTES = 32, LARGEST_BOX = 256, MOST_TAPS = 81 };

static bool is_flat(const bz_gemm_shape *s) {
    return s->merged_taps > 1 && s->x_strides[1] * s->element == BZ_FLAT_PIXEL_BYTES;
}

bool bz_hopper_fit_patch(const bz_gemm_shape *s, int across, int down, int most_bytes, bz_hopper_patch *patch) {
    int64_t channels = s->channels / s->merged_taps, padded = bz_round_up(s->channels, bz_gemm_depth(s));
    bool has_unit_stride = s->strides[0] == 1 && (s->merged_taps == 1 || is_flat(s) || s->x_strides[1] == channels);
    if (s->spatial < 2 || s->element > 2 || !has_unit_stride)
        return false;
    int bytes = INSTRUCTION_BYTES;
    while (!is_flat(s) && bytes < most_bytes && bytes < channels * s->element)
        bytes *= 2;
    int64_t depth = bytes / s->element, pixel_bytes = is_flat(s) ? BZ_FLAT_PIXEL_BYTES : bytes;
    int64_t taps_across = is_flat(s) ? bz_ceil_div(s->channels, depth) : s->kernel[0] * s->merged_taps;
    int64_t tap_bytes = is_flat(s) ? bytes : s->dilations[0] * bytes, taps = taps_across * s->kernel[1];
    int64_t pitch = (BZ_PATCH_BLOCK_SIDE * (int64_t)across - 1) * pixel_bytes + (taps_across - 1) * tap_bytes + bytes;
    int64_t height =
        (BZ_PATCH_BLOCK_SIDE * (int64_t)down - 1) * s->strides[1] + (s->kernel[1] - 1) * s->dilations[1] + 1;
    if (taps < 2 || taps > MOST_TAPS || height > LARGEST_BOX || pitch / (is_flat(s) ? s->element : bytes) > LARGEST_BOX)
        return false;
    int64_t chunks = is_flat(s) ? 1 : bz_ceil_div(channels, depth),
            planes = s->rows / bz_max(s->sizes[0] * s->sizes[1], 1);
    *patch = (bz_hopper_patch){
        .depth = (int)depth,
        .chunks = (int)chunks,
        .pixel_bytes = (int)pixel_bytes,
        .pitch = (int)pitch,
        .height = (int)height,
        .taps_across = (int)taps_across,
        .taps_down = (int)s->kernel[1],
        .tap_bytes_across = (int)tap_bytes,
        .tap_bytes_down = (int)(s->dilations[1] * pitch),
        .weights_across = (int)(is_flat(s)           ? depth
                                : s->merged_taps > 1 ? channels
                                                     : padded),
        .weights_down = (int)(s->kernel[0] * padded),
        .steps = chunks * (s->spatial > 2 ? s->kernel[2] : 1),
        .count = planes * bz_ceil_div(s->sizes[0], BZ_PATCH_BLOCK_SIDE * (int64_t)across) *
                 bz_ceil_div(s->sizes[1], BZ_PATCH_BLOCK_SIDE * (int64_t)down),
    };
    return true;
}

bool bz_hopper_map_patches(void *to, braze_dtype type, const void *x, const bz_gemm_shape *s,
                           const bz_hopper_patch *patch, bz_error *err) {
    int images = s->spatial + 1;
    bz_tensor t = {type,
                   5,
                   {s->x_dims[images], s->spatial > 2 ? s->x_dims[3] : 1, s->x_dims[2],
                    s->x_dims[1] + s->merged_taps - 1, s->x_dims[0] / s->merged_taps},
                   {s->x_strides[images], s->x_strides[3], s->x_strides[2], s->x_strides[1], 1},
                   (void *)x};
    int box[] = {patch->depth, patch->pitch / patch->pixel_bytes, patch->height};
    if (is_flat(s)) {
        t.dims[4] = (s->x_dims[1] - 1) * s->x_strides[1] + s->channels;
        t.dims[3] = box[1] = 1;
        t.strides[3] = t.strides[2];
        box[0] = patch->pitch / s->element;
    }
    return bz_hopper_map_boxes(to, &t, box, patch->pixel_bytes, err);
}
