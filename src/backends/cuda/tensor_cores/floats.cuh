/* The consumers of ring.cuh for float32. The recipe adds the function `activate`.
 *
 * With two PARTS, each operand is the sum of a high and a low TF32 number, and three products give float32's accuracy
 * (3xTF32). The weights come split, and x is split in registers. The tensor cores truncate as they add, an error that
 * would grow with the length of the sum. So they sum one step at a time, small products first, and ordinary additions
 * join the steps. With one part, x is rounded to TF32. */

#include "backends/cuda/tensor_cores/ring.cuh"
#include "backends/cuda/tensor_cores/tf32.cuh"
#include "fusion/scalars.cuh"

template <class C> struct bz_hopper_floats : bz_ring<C> {
    BZ_USE_RING;
    static constexpr int SLICES = C::DEPTH / 8, COUNT = C::COLUMNS / 2;

    __device__ void multiply(float (&total)[COUNT]) {
        float partial[COUNT] = {};
        float(&d)[COUNT] = C::PARTS > 1 ? partial : total;
        for (int i = 0; i < step_count; i++, advance()) {
            bz_u32 high[SLICES][4], low[SLICES][4] = {};
            bz_barrier_wait(full(stage), parity);
            BZ_UNROLL for (int k = 0; k < SLICES; k++)
                bz_load_square(high[k], x_tile(stage) + warp_row(0) * ROW_BYTES + bz_square_offset<ROW_BYTES / 2>(k, lane));
            BZ_UNROLL for (int j = 0; j < 4 * SLICES; j++) {
                bz_u32 &word = high[j / 4][j % 4];
                if constexpr (C::PARTS > 1)
                    bz_split_tf32(bz_f32_of_bits(word), word, low[j / 4][j % 4]);
                else
                    word = bz_round_tf32(bz_f32_of_bits(word));
                asm volatile("" : "+r"(word), "+r"(low[j / 4][j % 4]));
            }
            bz_u64 high_weights = bz_describe_tile<ROW_BYTES / 2>(weight_tile(stage, i));
            bz_u64 low_weights = high_weights + ring::PIECE_BYTES / 16;
            bz_pin(d);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            BZ_UNROLL for (int k = 0; C::PARTS > 1 && k < SLICES; k++) {
                C::multiply(d, low[k], high_weights + 2 * k, k > 0);
                C::multiply(d, high[k], low_weights + 2 * k, 1);
            }
            BZ_UNROLL for (int k = 0; k < SLICES; k++) C::multiply(d, high[k], high_weights + 2 * k, 1);
            asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
            bz_pin(d);
            release(stage);
            BZ_UNROLL for (int j = 0; C::PARTS > 1 && j < COUNT; j++) total[j] += partial[j];
        }
    }

    /* Into the second-level cache, since no registers are free until the sums are done. */
    template <int COLUMNS> __device__ void prefetch_residual(int row, int column) const {
        const float *line = (const float *)p.residual + (bz_i64)(row + lane % 16) * p.columns + column;
        BZ_UNROLL for (int first = 0; C::HAS_RESIDUAL && first < COLUMNS; first += 64) {
            int at = first + lane / 16 * 32;
            if (row + lane % 16 < p.rows && at < COLUMNS && column + at < p.columns)
                bz_prefetch(line + at);
        }
    }

    /* Stays where it is written, and gives zeros unless `exists`. */
    static __device__ void load_pair(float *to, const float *from, bool exists) {
        to[0] = to[1] = 0;
        asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.f32 {%0, %1}, [%2];}"
                     : "+f"(to[0]), "+f"(to[1]) : "l"(from), "r"((int)exists) : "memory");
    }

    /* A warp's 16 rows by 8 * OCTETS columns. Four lanes fill a sector, so the stores are direct. */
    template <int OCTETS> __device__ void finish(float *d, int row, int column) const {
        row += lane / 4, column += lane % 4 * 2;
        float bias[OCTETS][2], residual[2 * OCTETS][2];
        BZ_UNROLL for (int i = 0; i < 2 * OCTETS; i++) {
            int own_row = row + i % 2 * 8, own_column = column + i / 2 * 8;
            if (C::HAS_BIAS && i % 2 == 0)
                load_pair(bias[i / 2], (const float *)p.bias + own_column, own_column < p.columns);
            if (C::HAS_RESIDUAL)
                load_pair(residual[i], (const float *)p.residual + (bz_i64)own_row * p.columns + own_column, own_row < p.rows && own_column < p.columns);
        }
        BZ_UNROLL for (int i = 0; i < 2 * OCTETS; i++) {
            int own_row = row + i % 2 * 8, own_column = column + i / 2 * 8;
            bz_packet8 pair;
            BZ_UNROLL for (int j = 0; j < 2; j++) {
                float sum = C::HAS_BIAS ? d[2 * i + j] + bias[i / 2][j] : d[2 * i + j];
                pair.w[j] = bz_bits_of_f32(C::activate(C::HAS_RESIDUAL ? sum + residual[i][j] : sum));
            }
            if (own_row < p.rows && own_column < p.columns)
                *(bz_packet8 *)((float *)p.result + own_row * p.result_pitch + own_column) = pair;
        }
    }

    __device__ void consume_tile(int tile) {
        constexpr int OWN = C::COLUMNS / 8 / (C::SPLIT ? C::SPLIT : 1);
        int row = corner_of(tile) + warp_row(0), column = first_column(tile) + (C::SPLIT ? rank * OWN * 8 : 0);
        float total[COUNT] = {};
        prefetch_residual<8 * OWN>(row, column);
        multiply(total);
        if constexpr (C::SPLIT > 1)
            ring::template exchange<OWN>(total);
        ring::template recompute_nans<4 * OWN>(total, corner_of(tile), 0, column);
        finish<OWN>(total, row, column);
    }

    __device__ void consume_one_tile() {
        await_previous();
        consume_tile(first_tile());
    }

    __device__ void consume_tiles() {
        for_each_tile([&](int tile, int) { consume_tile(tile); });
    }
};
