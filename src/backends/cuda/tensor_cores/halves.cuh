/* The consumers of ring.cuh for float16 and bfloat16. The recipe adds the functions `activate`, `decode` and `encode`,
 * and PANEL, the columns in one TMA copy of the result. */

#include "backends/cuda/tensor_cores/activations.cuh"
#include "backends/cuda/tensor_cores/ring.cuh"

template <class C> struct bz_hopper_halves : bz_ring<C> {
    BZ_USE_RING;
    static constexpr int PANEL_BYTES = 16 * C::PANEL * 2, PANELS = C::COLUMNS / C::PANEL;
    static constexpr int BIAS_BYTES = (WARPS * C::COLUMNS * 2 + 1023) / 1024 * 1024;

    __device__ bz_u32 biases() const { return scratch() + warp * C::COLUMNS * 2; }
    __device__ bz_u32 panel(int block, int index) const { return scratch() + BIAS_BYTES + ((warp * C::BLOCKS + block) * PANELS + index) * PANEL_BYTES; }

    __device__ void request_residual(corner at, int column) const {
        bz_await_stores_read();
        bz_barrier_expect(delivered(warp), C::BLOCKS * PANELS * PANEL_BYTES);
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
            BZ_UNROLL for (int i = 0; i < PANELS; i++)
                feed::load_panel(p, panel(block, i), delivered(warp), at, warp_row(block), column + i * C::PANEL);
    }

    /* Two neighbouring elements. */
    __device__ bz_u32 finish(float left, float right, bz_u32 bias, bz_u32 residual) const {
        if (C::HAS_BIAS)
            left += C::decode(bias), right += C::decode(bias >> 16);
        if (C::HAS_RESIDUAL)
            left += C::decode(residual), right += C::decode(residual >> 16);
        return C::encode(C::activate(left, p.low, p.high), C::activate(right, p.low, p.high));
    }

    /* Sixteen rows by sixteen columns, from the sums to their place in a swizzled panel. */
    __device__ void finish_square(const float *d, bz_u32 base, int square, int column) const {
        bz_u32 address = base + bz_square_offset<C::PANEL>(square, lane), words[4] = {}, bias[2] = {};
        if (C::HAS_BIAS)
            asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(bias[0]), "=r"(bias[1])
                         : "r"(biases() + column * 2 + (lane & 8) * 2));
        if (C::HAS_RESIDUAL)
            bz_load_square(words, address);
        BZ_UNROLL for (int i = 0; i < 4; i++) words[i] = finish(d[2 * i], d[2 * i + 1], bias[i / 2], words[i]);
        bz_store_square(address, words);
    }

    /* Each warp has its own panels and copies, so none waits for another. */
    __device__ void store_panels(sums &d, corner at, int column, int round) const {
        if (C::HAS_RESIDUAL)
            bz_barrier_wait(delivered(warp), round & 1);
        else if (lane == 0)
            bz_await_stores_read();
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncwarp();
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) {
            BZ_UNROLL for (int i = 0; i < PANELS; i++)
                BZ_UNROLL for (int square = 0; square < C::PANEL / 16; square++)
                    finish_square(d[block] + (i * C::PANEL + square * 16) / 2, panel(block, i), square, i * C::PANEL + square * 16);
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncwarp();
            if (lane == 0) {
                BZ_UNROLL for (int i = 0; i < PANELS; i++)
                    feed::store_panel(p, panel(block, i), at, warp_row(block), column + i * C::PANEL);
                asm volatile("cp.async.bulk.commit_group;" ::: "memory");
            }
        }
        __syncwarp();
    }

    __device__ void consume_tiles() {
        sums d = {};
        for_each_tile([&](int tile, int round) {
            corner at = corner_of(tile);
            int column = first_column(tile);
            if (C::HAS_BIAS && lane < C::COLUMNS / 8 && column + lane * 8 < p.columns)
                asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(biases() + lane * 16), "l"((const bz_u16 *)p.bias + column + lane * 8) : "memory");
            await_turn(round);
            ring::multiply(d, [&](int step) {
                /* Late enough that the last tile's result has left, and early enough to arrive in time. */
                if (C::HAS_RESIDUAL && step == step_count / 4) {
                    if (lane == 0)
                        request_residual(at, column);
                    __syncwarp();
                }
            });
            BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
                ring::template recompute_nans<C::COLUMNS / 2>(d[block], at, block, column);
            store_panels(d, at, column, round);
        });
        if (lane == 0)
            bz_await_stores_read();
    }

    /* Stays where it is written, and gives zero unless `exists`. */
    static __device__ bz_u32 load_pair(const bz_u16 *from, bool exists) {
        bz_u32 word = 0;
        asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1];}" : "+r"(word) : "l"(from), "r"((int)exists) : "memory");
        return word;
    }

    /* For small problems, where the time is latency: operands of the epilogue wait in registers, and stores are direct. */
    __device__ void consume_one_tile() {
        constexpr int OWN = C::COLUMNS / 8 / CLUSTER;
        sums d = {};
        bz_u32 bias[OWN] = {}, words[2][OWN] = {};
        corner at = corner_of(first_tile());
        int row = feed::row_of(p, at, warp_row(0) + lane / 4), column = first_column(first_tile()) + rank * OWN * 8;
        const bz_u16 *residual = (const bz_u16 *)p.residual + (bz_i64)row * p.columns + column;
        bz_u16 *results[2] = {(bz_u16 *)p.result + row * p.result_pitch + column, (bz_u16 *)p.result + (row + 8) * p.result_pitch + column};
        bool has_row[2] = {row < p.rows, row + 8 < p.rows}, is_odd = lane % 2;
        int groups = (p.columns - column) / 8;
        await_previous();
        BZ_UNROLL for (int j = 0; j < OWN; j++) {
            if (C::HAS_BIAS)
                bias[j] = load_pair((const bz_u16 *)p.bias + column + 8 * j + lane % 4 * 2, j < groups);
            BZ_UNROLL for (int half = 0; C::HAS_RESIDUAL && half < 2; half++)
                words[half][j] = load_pair(residual + half * 8LL * p.columns + 8 * j + lane % 4 * 2, j < groups && has_row[half]);
        }
        ring::multiply(d, [](int) {});
        if constexpr (C::SPLIT > 1)
            ring::template exchange<OWN>(d[0]);
        ring::template recompute_nans<4 * OWN>(d[0], at, 0, column);
        BZ_UNROLL for (int i = 0; i < 2 * OWN; i++)
            words[i % 2][i / 2] = finish(d[0][2 * i], d[0][2 * i + 1], bias[i / 2], words[i % 2][i / 2]);
        /* Neighbours trade words, so that a store fills whole 32-byte sectors. */
        BZ_UNROLL for (int half = 0; half < 2; half++) {
            BZ_UNROLL for (int j = 0; j + 1 < OWN; j += 2) {
                bz_u32 traded = bz_shuffle_word(is_odd ? words[half][j] : words[half][j + 1], 1);
                if (j + is_odd < groups && has_row[half])
                    *(bz_packet8 *)(results[half] + 8 * (j + is_odd) + (lane & 2) * 2) = {is_odd ? traded : words[half][j], is_odd ? words[half][j + 1] : traded};
            }
            if (OWN % 2 && OWN <= groups && has_row[half])
                *(bz_u32 *)(results[half] + 8 * (OWN - 1) + lane % 4 * 2) = words[half][OWN - 1];
        }
    }
};
