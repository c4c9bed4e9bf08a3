/* Products and convolutions as one implicit GEMM, whatever the tensor cores:
 * result[pixel, n] = sum over taps and channels of x[pixel moved by the tap, channel] * weights[n, tap, channel].
 *
 * A "step" is C::DEPTH channels of one tap. bz_gemm_print_recipe gives the recipe `C` its epilogue's functions, and:
 *   ELEMENT, PARTS   the bytes of an operand's element, and how many of them add up to one weight
 *   SPATIAL, IS_GROUPED, HAS_BIAS, HAS_RESIDUAL, RECOMPUTES */

#include "backends/cuda/tensor_cores/arguments.cuh"

/* Where a step reads x. `at` is a window's corner, then its image. */
struct bz_cursor {
    int at[4], tap[3], chunk;
};

template <class C> BZ_FUNCTION int bz_first_channel(const bz_gemm_arguments &p, int column) {
    return C::IS_GROUPED ? (bz_u32)column / p.merged_columns * p.channels : 0;
}

/* Rows past the end stand for the last. The step is 0 unless IS_SPLIT. `by` has p's counts, in a form to divide by. */
template <class C, bool IS_SPLIT, class Divisors> BZ_FUNCTION bz_cursor bz_cursor_by(const bz_gemm_arguments &p, const Divisors &by, int row, int step) {
    bz_cursor c = {};
    bz_u32 pixel = min(row, p.rows - 1), tap = IS_SPLIT && C::SPATIAL ? (bz_u32)step / by.steps_per_tap : 0;
    c.chunk = IS_SPLIT ? step - tap * p.steps_per_tap : 0;
    BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
        c.at[axis] = (int)(pixel % by.sizes[axis]) * p.strides[axis] + p.first[axis];
        pixel = pixel / by.sizes[axis];
        c.tap[axis] = axis + 1 < C::SPATIAL ? tap % by.kernel[axis] : tap;
        tap = tap / by.kernel[axis];
    }
    c.at[C::SPATIAL] = pixel;
    return c;
}
template <class C, bool IS_SPLIT = false> BZ_FUNCTION bz_cursor bz_cursor_at(const bz_gemm_arguments &p, int row, int step = 0) {
    return bz_cursor_by<C, IS_SPLIT>(p, p, row, step);
}

template <class C> BZ_FUNCTION void bz_next_tap(const bz_gemm_arguments &p, bz_cursor &c, bool carry) {
    BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
        c.tap[axis] += carry;
        carry = c.tap[axis] == p.kernel[axis];
        c.tap[axis] = carry ? 0 : c.tap[axis];
    }
}

template <class C> BZ_FUNCTION void bz_next_step(const bz_gemm_arguments &p, bz_cursor &c) {
    bool carry = ++c.chunk == p.steps_per_tap;
    c.chunk = carry ? 0 : c.chunk;
    bz_next_tap<C>(p, c, carry);
}

template <class C> BZ_FUNCTION float bz_element_at(const void *data, bz_i64 index) {
    if constexpr (C::ELEMENT == 4)
        return ((const float *)data)[index];
    else
        return C::decode(((const bz_u16 *)data)[index]);
}

/* One result's sum, from the elements that the operator reads for it and no others. */
template <class C> BZ_FUNCTION float bz_plain_sum(const bz_gemm_arguments &p, int row, int column) {
    bz_cursor c = bz_cursor_at<C>(p, row);
    int channel = column / p.group_columns * p.group_channels, length = p.steps * C::DEPTH;
    bz_i64 weight = (bz_i64)column * C::PARTS * length + channel - bz_first_channel<C>(p, column);
    float sum = 0;
    _Pragma("unroll 1") for (int step = 0; step < p.steps && sum == sum; step += p.steps_per_tap, bz_next_tap<C>(p, c, true)) {
        bz_i64 at = c.at[C::SPATIAL] * p.x_strides[C::SPATIAL] + channel;
        bool is_inside = true;
        BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
            int position = c.at[axis] + c.tap[axis] * p.dilations[axis];
            is_inside &= (bz_u32)position < (bz_u32)p.x_sizes[axis];
            at += position * p.x_strides[axis];
        }
        _Pragma("unroll 1") for (int k = 0; k < p.group_channels && sum == sum; k++) {
            bz_i64 own = weight + step * C::DEPTH + k;
            float whole = bz_element_at<C>(p.weights, own) + (C::PARTS > 1 ? bz_element_at<C>(p.weights, own + length) : 0);
            sum = fmaf(is_inside ? bz_element_at<C>(p.x, at + k) : 0, whole, sum);
        }
    }
    return sum;
}

/* The zeros between merged groups, and the small parts of split operands, turn an infinity or a NaN into a NaN in
 * sums that exact arithmetic keeps it from. They spoil a sum in no other way, so only NaNs are computed again.
 * `d` has COUNT sums as the tensor cores leave them, four for each eight columns; `place` gives a sum's row and column. */
template <class C, int COUNT, class Place> BZ_FUNCTION void bz_recompute_nans(const bz_gemm_arguments &p, float *d, Place place) {
    if constexpr (C::RECOMPUTES) {
        float probes[4] = {d[0], d[1], d[2], d[3]};
        BZ_UNROLL for (int i = 4; i < COUNT; i++) probes[i % 4] += d[i];
        float probe = probes[0] + probes[1] + (probes[2] + probes[3]);
        /* The sums move round through the first register, since registers cannot be indexed. */
        _Pragma("unroll 1") for (int i = 0; probe != probe && i < COUNT; i++) {
            int row, column;
            place(i, row, column);
            float sum = d[0] != d[0] && row < p.rows && column < p.columns ? bz_plain_sum<C>(p, row, column) : d[0];
            BZ_UNROLL for (int j = 1; j < COUNT; j++) d[j - 1] = d[j];
            d[COUNT - 1] = sum;
        }
        __syncwarp();
    }
}
