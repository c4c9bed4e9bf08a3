/* The epilogue of engine/rescaling.h, for four neighbouring columns at a time. Beside `activate`, the recipe has:
 *   GIVES_REALS, HAS_INNER, HAS_OUTER, OUTER_IS_SHIFTED (its zero is not 0), HAS_ROW_OFFSETS, RESIDUAL_IS_CODED
 *   OFFSETS, SCALES, BIASES, INNER_FACTORS, OUTER_FACTORS   0 if absent, 1 for one number, 2 for one to a column */

#include "backends/cuda/tensor_cores/arguments.cuh"
#include "backends/cuda/tensor_cores/warp.cuh"

template <class T> struct __attribute__((aligned(16))) bz_four {
    T of[4];
};

template <class C> struct bz_rescaler {
    /* Adding this to a float below 2^22 rounds it to a whole number, which then stands in the low bits. */
    static constexpr float SHIFTER = 0x1.8p23f;

    const bz_gemm_arguments &p;
    const bz_gemm_rescaling &r;

    struct numbers {
        bz_four<int> offsets;
        bz_four<float> scales, bias, factors[2];
    };

    template <int KIND, class T> __device__ bz_four<T> fetch(const T *from, int column) const {
        if constexpr (KIND == 2)
            return *(const bz_four<T> *)(from + min(column, p.columns - 4));
        T one = KIND ? *from : 0;
        return {one, one, one, one};
    }

    /* What coding `which` rounds. The remainder corrects a product with the reciprocal to the rounded quotient. */
    template <int FACTORS> __device__ float steps_of(float y, int which, float factor) const {
        if (FACTORS)
            return __fmul_rn(y, factor);
        float reciprocal = r.reciprocals[which], guess = y * reciprocal;
        return fmaf(fmaxf(fmaf(guess, -r.divisors[which], y), -0x1.fffffep127f), reciprocal, guess);
    }

    /* The bits of a result, or its code before saturation. Products are rounded by themselves where the model's are. */
    __device__ bz_u32 rescale(int sum, const numbers &n, int i, float addend) const {
        sum -= n.offsets.of[i];
        if (!C::GIVES_REALS)
            return sum;
        float y = C::SCALES && C::BIASES ? fmaf((float)sum, n.scales.of[i], n.bias.of[i]) : C::SCALES ? __fmul_rn(sum, n.scales.of[i]) : sum + n.bias.of[i];
        if (C::HAS_INNER) {
            y = fminf(fmaxf(steps_of<C::INNER_FACTORS>(y, 0, n.factors[0].of[i]), -r.zeros[0]), 255 - r.zeros[0]);
            y = __fmul_rn(__fadd_rn(y, SHIFTER) - SHIFTER, r.inner_scale);
        }
        y = C::activate(C::HAS_RESIDUAL ? y + addend : y);
        if (!C::HAS_OUTER)
            return bz_bits_of_f32(y);
        y = steps_of<C::OUTER_FACTORS>(y, 1, n.factors[1].of[i]);
        return C::OUTER_IS_SHIFTED ? __float2int_rn(fminf(y, 256)) + (int)r.zeros[1] : __float2int_rn(y);
    }

    __device__ numbers numbers_of(int column) const {
        return {fetch<C::OFFSETS>(r.offsets, column), fetch<C::SCALES>(r.scales, column), fetch<C::BIASES>((const float *)p.bias, column),
                {fetch<C::INNER_FACTORS>(r.factors[0], column), fetch<C::OUTER_FACTORS>(r.factors[1], column)}};
    }
    __device__ int offset_of(int row) const { return C::HAS_ROW_OFFSETS ? r.row_offsets[min(row, p.rows - 1)] : 0; }
    /* Rows and columns past the end read the last ones. */
    template <class Codes> __device__ Codes coded_residual(int row, int column) const {
        return *(const Codes *)((const bz_u8 *)p.residual + (bz_i64)min(row, p.rows - 1) * p.columns + min(column, p.columns - (int)sizeof(Codes)));
    }

    /* Stores the four results, or else returns their codes. `residual` is theirs, if that is coded. */
    __device__ bz_u32 finish(const bz_four<int> &sums, const numbers &n, int row, int row_offset, int column, bz_u32 residual) const {
        bz_four<float> addends = {};
        if constexpr (C::RESIDUAL_IS_CODED != 0)
            BZ_UNROLL for (int i = 0; i < 4; i++) {
                float shifted = bz_f32_of_bits(__byte_perm(residual, bz_bits_of_f32(SHIFTER), 0x7650 + i));
                addends.of[i] = __fmul_rn(shifted - (SHIFTER + r.residual_zero), r.residual_scale);
            }
        else if (C::HAS_RESIDUAL)
            addends = fetch<2>((const float *)p.residual + (bz_i64)min(row, p.rows - 1) * p.columns, column);
        bz_four<bz_u32> y;
        BZ_UNROLL for (int i = 0; i < 4; i++) y.of[i] = rescale(sums.of[i] - row_offset, n, i, addends.of[i]);
        if (!C::HAS_OUTER && row < p.rows && column < p.columns)
            *(bz_four<bz_u32> *)((bz_u32 *)p.result + row * p.result_pitch + column) = y;
        return C::HAS_OUTER ? bz_saturate_bytes(y.of) : 0;
    }
};
