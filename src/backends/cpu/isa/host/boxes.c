/* The inner loops of RoiAlign, with one channel in each lane, and of non-maximum suppression, with one box in each. */
#include "backends/cpu/host.h"
#include "backends/cpu/vector.h"

#include <math.h>

static void interleave(float *to, const float *planes, int64_t pitch, int channels, int64_t count) {
    for (int64_t at = 0; at < count; at += BZ_LANES) {
        bz_floats rows[BZ_LANES];
        BZ_EACH (c, BZ_LANES)
            rows[c] = c < channels ? bz_vload_up_to(planes + c * pitch + at, count - at) : bz_vzero();
        bz_vtranspose(rows);
        BZ_EACH (i, BZ_LANES)
            bz_vstore(to + (at + i) * BZ_LANES, rows[i]);
    }
}

BZ_INLINE bz_floats pool_bin(const float *pixels, const bz_tap *taps, bz_bin down, bz_bin across, bool maximum) {
    bool is_whole = down.first < down.end && across.first < across.end && !down.has_zero && !across.has_zero;
    bz_floats result = bz_vsplat(maximum && is_whole ? -INFINITY : 0);
    for (const bz_tap *row = taps + down.first; row < taps + down.end; row++)
        for (const bz_tap *column = taps + across.first; column < taps + across.end; column++) {
            bz_floats term =
                bz_vload(pixels + (row->pixel + column->pixel) * BZ_LANES) * (row->weight * column->weight);
            result = maximum ? bz_vmax_nan(result, term) : result + term;
        }
    return result;
}

static void pool_region(float *y, int channels, const float *pixels, const bz_region *r) {
    int64_t count = r->height * r->width, row = 0, column = 0;
    for (int64_t at = 0; at < count; at += BZ_LANES) {
        bz_floats bins[BZ_LANES] = {0};
        for (int i = 0; i < BZ_LANES && at + i < count; i++) {
            bz_bin down = r->bins[row], across = r->bins[r->height + column];
            bins[i] = r->maximum ? pool_bin(pixels, r->taps, down, across, true)
                                 : pool_bin(pixels, r->taps, down, across, false);
            if (++column == r->width) {
                column = 0;
                row++;
            }
        }
        bz_vtranspose(bins);
        for (int c = 0; c < channels; c++)
            bz_vstore_up_to(y + c * count + at, bins[c], count - at);
    }
}

static bool overlaps(const float *box, const float *others, int64_t pitch, int64_t count, float threshold) {
    for (int64_t at = 0; at < count; at += BZ_LANES) {
        int64_t left = count - at;
        bz_floats sides[2], zero = bz_vzero();
        BZ_EACH (axis, 2)
            sides[axis] = bz_vmin(bz_vsplat(box[2 + axis]), bz_vload_up_to(others + (2 + axis) * pitch + at, left)) -
                          bz_vmax(bz_vsplat(box[axis]), bz_vload_up_to(others + axis * pitch + at, left));
        bz_mask meets = bz_vless(zero, sides[0]) & bz_vless(zero, sides[1]);
        bz_floats common = bz_vselect(meets, sides[0] * sides[1], zero);
        bz_floats covered = box[4] + bz_vload_up_to(others + 4 * pitch + at, left) - common;
        bz_mask exceeds = bz_vless(bz_vsplat(threshold), bz_vselect(meets, common / covered, zero));
        if (bz_vany(exceeds & bz_vfirst((int)(left < BZ_LANES ? left : BZ_LANES))))
            return true;
    }
    return false;
}

const bz_box_kernels BZ_ISA_NAME(bz_boxes) = {BZ_LANES, interleave, pool_region, overlaps};
