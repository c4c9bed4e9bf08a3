/* The consumer of ring.cuh for uint8 by int8, with the epilogue of engine/rescaling.h.
 *
 * The weights' columns are shuffled within each PANEL, so that a thread's sums are of neighbouring columns and its loads
 * and stores are wide. Beside `activate` and PANEL, the recipe has:
 *   GIVES_REALS, HAS_INNER, HAS_OUTER, OUTER_IS_SHIFTED (its zero is not 0), HAS_ROW_OFFSETS, RESIDUAL_IS_CODED
 *   OFFSETS, SCALES, BIASES, INNER_FACTORS, OUTER_FACTORS   0 if absent, 1 for one number, 2 for one to a column */

#include "backends/cuda/tensor_cores/ring.cuh"
#include "fusion/scalars.cuh"

template <class C> struct bz_hopper_bytes : bz_ring<C> {
    BZ_USE_RING;
    static constexpr int COLUMNS = C::COLUMNS / (C::SPLIT ? C::SPLIT : 1); /* that this block finishes */
    static constexpr int PANELS = COLUMNS / C::PANEL, RUN = C::PANEL / 4, WORDS = RUN / 4, ROWS = 2 * C::BLOCKS;
    /* Adding this to a float below 2^22 rounds it to a whole number, which then stands in the low bits. */
    static constexpr float SHIFTER = 0x1.8p23f;

    struct __attribute__((aligned(RUN))) codes {
        bz_u32 words[WORDS];
    };
    template <class T> struct __attribute__((aligned(16))) four {
        T of[4];
    };
    struct numbers {
        four<int> offsets;
        four<float> scales, bias, factors[2];
    };

    int rows[ROWS], row_offsets[ROWS];
    codes residual[ROWS][PANELS];

    template <int KIND, class T> __device__ four<T> fetch(const T *from, int column) const {
        if constexpr (KIND == 2)
            return *(const four<T> *)(from + min(column, p.columns - 4));
        T one = KIND ? *from : 0;
        return {one, one, one, one};
    }

    /* What coding `which` rounds. The remainder corrects a product with the reciprocal to the rounded quotient. */
    template <int FACTORS> __device__ float steps_of(float y, int which, float factor) const {
        if (FACTORS)
            return __fmul_rn(y, factor);
        float reciprocal = p.rescaling.reciprocals[which], guess = y * reciprocal;
        return fmaf(fmaxf(fmaf(guess, -p.rescaling.divisors[which], y), -0x1.fffffep127f), reciprocal, guess);
    }

    /* The bits of a result, or its code before saturation. Products are rounded by themselves where the model's are. */
    __device__ bz_u32 rescale(int sum, const numbers &n, int i, float addend) const {
        const bz_hopper_rescaling &r = p.rescaling;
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

    static __device__ bz_u32 pack(const bz_u32 *four_codes) {
        bz_u32 word;
        asm("{.reg .b32 high; cvt.pack.sat.u8.s32.b32 high, %4, %3, 0; cvt.pack.sat.u8.s32.b32 %0, %2, %1, high;}"
            : "=r"(word) : "r"(four_codes[0]), "r"(four_codes[1]), "r"(four_codes[2]), "r"(four_codes[3]));
        return word;
    }

    __device__ four<float> addends_of(int row, int panel, int word, int column) const {
        four<float> addends = {};
        if constexpr (C::RESIDUAL_IS_CODED != 0)
            BZ_UNROLL for (int i = 0; i < 4; i++) {
                float shifted = bz_f32_of_bits(__byte_perm(residual[row][panel].words[word], bz_bits_of_f32(SHIFTER), 0x7650 + i));
                addends.of[i] = __fmul_rn(shifted - (SHIFTER + p.rescaling.residual_zero), p.rescaling.residual_scale);
            }
        else if (C::HAS_RESIDUAL)
            addends = fetch<2>((const float *)p.residual + (bz_i64)min(rows[row], p.rows - 1) * p.columns, column);
        return addends;
    }

    /* Starts the loads that the epilogue would otherwise wait for. */
    __device__ void begin(corner at, int column) {
        BZ_UNROLL for (int row = 0; row < ROWS; row++) {
            rows[row] = feed::row_of(p, at, warp_row(row / 2) + row % 2 * 8 + lane / 4);
            bz_i64 existing = min(rows[row], p.rows - 1);
            row_offsets[row] = C::HAS_ROW_OFFSETS ? p.rescaling.row_offsets[existing] : 0;
            BZ_UNROLL for (int panel = 0; C::RESIDUAL_IS_CODED && panel < PANELS; panel++)
                residual[row][panel] = *(const codes *)((const bz_u8 *)p.residual + existing * p.columns + min(column + panel * C::PANEL, p.columns - RUN));
        }
    }

    __device__ void finish(const sums &d, int first_column) const {
        const bz_hopper_rescaling &r = p.rescaling;
        BZ_UNROLL for (int panel = 0; panel < PANELS; panel++) {
            int start = first_column + panel * C::PANEL;
            codes results[ROWS];
            BZ_UNROLL for (int word = 0; word < WORDS; word++) {
                int column = start + 4 * word;
                numbers n = {fetch<C::OFFSETS>(r.offsets, column), fetch<C::SCALES>(r.scales, column), fetch<C::BIASES>((const float *)p.bias, column),
                             {fetch<C::INNER_FACTORS>(r.factors[0], column), fetch<C::OUTER_FACTORS>(r.factors[1], column)}};
                BZ_UNROLL for (int row = 0; row < ROWS; row++) {
                    const int *own = d[row / 2] + panel * C::PANEL / 2 + 8 * word + row % 2 * 2;
                    four<float> addends = addends_of(row, panel, word, column);
                    four<bz_u32> y;
                    BZ_UNROLL for (int i = 0; i < 4; i++) y.of[i] = rescale(own[i / 2 * 4 + i % 2] - row_offsets[row], n, i, addends.of[i]);
                    if (C::HAS_OUTER)
                        results[row].words[word] = pack(y.of);
                    else if (rows[row] < p.rows && column < p.columns)
                        *(four<bz_u32> *)((bz_u32 *)p.result + rows[row] * p.result_pitch + column) = y;
                }
            }
            BZ_UNROLL for (int row = 0; C::HAS_OUTER && row < ROWS; row++)
                if (rows[row] < p.rows && start < p.columns)
                    *(codes *)((bz_u8 *)p.result + rows[row] * p.result_pitch + start) = results[row];
        }
    }

    __device__ void consume_tile(sums &d, int tile, int round) {
        int column = first_column(tile) + (C::SPLIT ? rank * COLUMNS : 0) + lane % 4 * RUN;
        begin(corner_of(tile), column);
        await_turn(round);
        ring::multiply(d, [](int) {});
        if constexpr (C::SPLIT > 1)
            ring::template exchange<COLUMNS / 8>(d[0]);
        finish(d, column);
    }

    __device__ void consume_one_tile() {
        sums d = {};
        await_previous();
        consume_tile(d, first_tile(), 0);
    }

    __device__ void consume_tiles() {
        sums d = {};
        for_each_tile([&](int tile, int round) { consume_tile(d, tile, round); });
    }
};
