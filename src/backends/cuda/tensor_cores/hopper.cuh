/* Products and convolutions on Hopper's warpgroup tensor cores, as one implicit matrix product:
 * result[pixel, n] = sum over taps and channels of x[pixel moved by the tap, channel] * weights[n, tap, channel].
 *
 * One thread feeds a ring of shared-memory stages through the tensor copy engine, which also does the padding, and up
 * to three warpgroups multiply. A "step" is one stage's worth of the sum. The host includes this file for its first part. */
#ifndef BZ_BACKENDS_CUDA_HOPPER_CUH
#define BZ_BACKENDS_CUDA_HOPPER_CUH

enum { BZ_HOPPER_MOST_STAGES = 24, BZ_HOPPER_HEAD_BYTES = 1024 };

/* Spatial axes are listed from the innermost. */
typedef struct __attribute__((aligned(64))) bz_hopper_arguments {
    unsigned long long x_map[16], weights_map[16], result_map[16], residual_map[16];
    const unsigned short *bias, *residual;
    unsigned short *result;
    long long result_pitch; /* elements from row to row */
    int rows, columns, tiles, column_tiles;
    int leads, follows, backwards; /* see bz_launch */
    int steps, steps_per_tap, stages;
    int is_grouped; /* the columns of a tile read only the channels with the same numbers */
    int sizes[3], kernel[3], strides[3], dilations[3], first[3];
    float low, high;
} bz_hopper_arguments;

#ifdef __CUDACC_RTC__

#include "backends/cuda/tensor_cores/instructions.cuh"

/* `at` is the first window's corner, then its image; `offset` is the tap's place in a window. */
template <int SPATIAL>
BZ_FUNCTION void bz_load_pixels(bz_u32 to, const void *map, bz_u32 barrier, int channel, const int *at, const int *offset) {
    if constexpr (SPATIAL == 0)
        bz_load_tile(to, map, barrier, channel, at[0]);
    else if constexpr (SPATIAL == 1)
        asm volatile(BZ_TENSOR_LOAD("3d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5}], [%2], {%6};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "h"((bz_u16)offset[0]) : "memory");
    else if constexpr (SPATIAL == 2)
        asm volatile(BZ_TENSOR_LOAD("4d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "r"(at[2]), "h"((bz_u16)offset[0]),
                     "h"((bz_u16)offset[1]) : "memory");
    else
        asm volatile(BZ_TENSOR_LOAD("5d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
                     "l"(map), "r"(barrier), "r"(channel), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                     "h"((bz_u16)offset[0]), "h"((bz_u16)offset[1]), "h"((bz_u16)offset[2]) : "memory");
}

BZ_FUNCTION float bz_quick_tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}
BZ_FUNCTION float bz_at_least(float x, float low) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    return x;
}
BZ_FUNCTION float bz_at_most(float x, float high) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
}
BZ_FUNCTION float bz_gate(float x, float argument) { return fmaf(0.5f * x, bz_quick_tanh(argument), 0.5f * x); }

/* Named as by bz_activation_name, and accurate to the last place or so of a 16-bit result. */
#define BZ_ACTIVATION(name) BZ_FUNCTION float bz_activate_##name(float x, float low, float high)
BZ_ACTIVATION(none) { return x; }
BZ_ACTIVATION(relu) { return bz_at_least(x, 0); }
BZ_ACTIVATION(clamp) { return bz_at_most(bz_at_least(x, low), high); }
BZ_ACTIVATION(leaky_relu) { return x < 0 ? low * x : x; }
BZ_ACTIVATION(sigmoid) { return __fdividef(1, 1 + __expf(-x)); }
BZ_ACTIVATION(tanh) { return bz_quick_tanh(x); }
BZ_ACTIVATION(silu) { return bz_gate(x, 0.5f * x); }
BZ_ACTIVATION(hard_swish) { return x * __saturatef(fmaf(x, 1.0f / 6, 0.5f)); }
BZ_ACTIVATION(gelu_tanh) { return bz_gate(x, x * fmaf(x * x, 0.0356774081f, 0.7978845608f)); }
/* A minimax fit of the erf form, within 2.6e-5 of it. The polynomial turns down past 7, where tanh is long since 1. */
BZ_ACTIVATION(gelu) {
    float square = fminf(x * x, 49);
    return bz_gate(x, x * fmaf(fmaf(square, -3.51517e-4f, 3.700565e-2f), square, 0.7975079f));
}

/* `C` is the recipe. It has the functions `multiply` (one instruction), `activate`, `decode` and `encode`, and:
 *   BLOCKS, COLUMNS, DEPTH  a warpgroup sums 64 * BLOCKS rows by COLUMNS, over DEPTH channels in a step
 *   GROUPS, IN_TURNS        the warpgroups share a tile, or take tiles in turns so that one's epilogue is hidden
 *   PAIR                    2 when two blocks with the same columns each load half of the weights for both
 *   SPLIT                   0 for blocks that loop over tiles; else one tile, whose steps SPLIT blocks share
 *   PANEL                   columns in one copy of the result
 *   SPATIAL, HAS_BIAS, HAS_RESIDUAL */
template <class C> struct bz_hopper {
    static constexpr int SHARERS = C::IN_TURNS ? 1 : C::GROUPS, ROWS = 64 * C::BLOCKS * SHARERS, WARPS = 4 * C::GROUPS;
    static constexpr int CLUSTER = C::SPLIT ? C::SPLIT : C::PAIR;
    static constexpr int X_BYTES = ROWS * C::DEPTH * 2, WEIGHT_BYTES = C::COLUMNS * C::DEPTH * 2;
    static constexpr int STAGE_BYTES = (X_BYTES + WEIGHT_BYTES + 1023) / 1024 * 1024;
    static constexpr int PANEL_BYTES = 16 * C::PANEL * 2, PANELS = C::COLUMNS / C::PANEL;
    static constexpr int BIAS_BYTES = C::SPLIT ? 0 : (WARPS * C::COLUMNS * 2 + 1023) / 1024 * 1024;
    static constexpr int RESULT_BYTES = !C::SPLIT ? WARPS * C::BLOCKS * PANELS * PANEL_BYTES : C::SPLIT > 1 ? ROWS * C::COLUMNS * 4 : 0;
    typedef float sums[C::BLOCKS][C::COLUMNS / 2];

    const bz_hopper_arguments &p;
    bz_u32 memory;
    int warp, lane, rank, first_step, step_count;
    int stage, parity; /* this thread's place in the ring */

    __device__ bz_u32 full(int s) const { return memory + 8 * s; }
    __device__ bz_u32 empty(int s) const { return full(BZ_HOPPER_MOST_STAGES + s); }
    __device__ bz_u32 turn(int group) const { return empty(BZ_HOPPER_MOST_STAGES + group); }
    __device__ bz_u32 delivered(int w) const { return turn(2 + w); } /* a warp's residual */
    __device__ bz_u32 biases() const { return memory + BZ_HOPPER_HEAD_BYTES + warp * C::COLUMNS * 2; }
    __device__ bz_u32 results() const { return memory + BZ_HOPPER_HEAD_BYTES + BIAS_BYTES; }
    __device__ bz_u32 panel(int block, int index) const { return results() + ((warp * C::BLOCKS + block) * PANELS + index) * PANEL_BYTES; }
    __device__ bz_u32 x_tile(int s) const { return results() + RESULT_BYTES + s * STAGE_BYTES; }
    __device__ bz_u32 place(int tile) const { return !C::SPLIT && p.backwards ? p.tiles - 1 - tile : tile; }
    __device__ int first_row(int tile) const { return (place(tile) / p.column_tiles * C::PAIR + (C::PAIR > 1 ? rank : 0)) * ROWS; }
    __device__ int first_column(int tile) const { return place(tile) % p.column_tiles * C::COLUMNS; }
    __device__ int first_tile() const { return blockIdx.x / CLUSTER; }
    __device__ int tile_stride() const { return gridDim.x / CLUSTER; }
    __device__ int block_row(int block) const { return ((C::IN_TURNS ? 0 : warp / 4) * C::BLOCKS + block) * 64; }
    __device__ int warp_row(int block) const { return block_row(block) + warp % 4 * 16; }

    __device__ void await_previous() const {
        if (p.leads)
            bz_await_previous();
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
        if (!p.follows)
            bz_await_previous();
    }

    __device__ void advance() {
        if (++stage == p.stages)
            stage = 0, parity ^= 1;
    }

    __device__ void load_weights(int s, int step, int column) const {
        bz_barrier_expect(full(s), X_BYTES + WEIGHT_BYTES);
        if constexpr (C::PAIR > 1)
            bz_load_tile_for_pair(x_tile(s) + X_BYTES + rank * (WEIGHT_BYTES / 2), p.weights_map, full(s), step * C::DEPTH, column + rank * (C::COLUMNS / 2));
        else
            bz_load_tile(x_tile(s) + X_BYTES, p.weights_map, full(s), step * C::DEPTH, column);
    }

    /* Where a step reads x. */
    struct cursor {
        int at[4], tap[3], chunk;
    };

    __device__ cursor start_of(int tile) const {
        cursor c = {};
        bz_u32 pixel = min(first_row(tile), p.rows - 1), tap = C::SPLIT > 1 ? (bz_u32)first_step / p.steps_per_tap : 0;
        c.chunk = C::SPLIT > 1 ? first_step - tap * p.steps_per_tap : 0;
        BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
            c.at[axis] = (int)(pixel % p.sizes[axis]) * p.strides[axis] + p.first[axis];
            pixel /= p.sizes[axis];
            c.tap[axis] = tap % p.kernel[axis];
            tap /= p.kernel[axis];
        }
        c.at[C::SPATIAL] = pixel;
        return c;
    }

    __device__ void load_x(cursor &c, int channel) const {
        int offset[3] = {c.tap[0] * p.dilations[0], c.tap[1] * p.dilations[1], c.tap[2] * p.dilations[2]};
        bz_load_pixels<C::SPATIAL>(x_tile(stage), p.x_map, full(stage), channel + c.chunk * C::DEPTH, c.at, offset);
        bool carry = ++c.chunk == p.steps_per_tap;
        c.chunk = carry ? 0 : c.chunk;
        BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) {
            c.tap[axis] += carry;
            carry = c.tap[axis] == p.kernel[axis];
            c.tap[axis] = carry ? 0 : c.tap[axis];
        }
    }

    /* Weights are constants, so they are on their way while the kernel before this one still runs. */
    __device__ void produce() {
        int tile = first_tile(), column = first_column(tile), ahead = min(p.stages, step_count);
        for (int i = 0; i < ahead; i++)
            load_weights(i, first_step + i, column);
        for (int i = ahead; C::SPLIT && first_row(tile) == 0 && i < step_count; i++)
            bz_prefetch_tile(p.weights_map, (first_step + i) * C::DEPTH, column);
        cursor c = start_of(tile);
        await_previous();
        for (;;) {
            for (int i = 0; i < step_count; i++, advance()) {
                if (i >= ahead) {
                    bz_barrier_wait(empty(stage), parity ^ 1);
                    load_weights(stage, first_step + i, column);
                }
                load_x(c, p.is_grouped ? column : 0);
            }
            if (C::SPLIT || (tile += tile_stride()) >= p.tiles)
                return;
            ahead = 0, column = first_column(tile), c = start_of(tile);
        }
    }

    __device__ void release(int s) const {
        if constexpr (C::PAIR > 1) {
            if (lane < 2)
                asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(bz_in_block(empty(s), lane)) : "memory");
        } else if (lane == 0) {
            bz_barrier_arrive(empty(s));
        }
    }

    __device__ void request_residual(int row, int column) const {
        bz_await_stores_read();
        bz_barrier_expect(delivered(warp), C::BLOCKS * PANELS * PANEL_BYTES);
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
            BZ_UNROLL for (int i = 0; i < PANELS; i++)
                bz_load_tile(panel(block, i), p.residual_map, delivered(warp), column + i * C::PANEL, row + warp_row(block));
    }

    __device__ void multiply(sums &d, int row, int column) {
        /* Late enough that the last tile's result has left, and early enough to arrive in time. */
        int residual_step = step_count / 4, previous = 0;
        for (int i = 0; i < step_count; i++) {
            if (!C::SPLIT && C::HAS_RESIDUAL && i == residual_step) {
                if (lane == 0)
                    request_residual(row, column);
                __syncwarp();
            }
            bz_barrier_wait(full(stage), parity);
            bz_u64 x = bz_describe_tile<C::DEPTH>(x_tile(stage) + block_row(0) * C::DEPTH * 2);
            bz_u64 weights = bz_describe_tile<C::DEPTH>(x_tile(stage) + X_BYTES);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            BZ_UNROLL for (int k = 0; k < C::DEPTH / 16; k++)
                BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
                    C::multiply(d[block], x + block * C::DEPTH * 8 + 2 * k, weights + 2 * k, i > 0 || k > 0);
            asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (i > 0)
                release(previous);
            previous = stage;
            advance();
        }
        if (C::IN_TURNS && lane == 0)
            bz_barrier_arrive(turn(warp / 4 ^ 1));
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) bz_pin(d[block]);
        release(previous);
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
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address));
        BZ_UNROLL for (int i = 0; i < 4; i++) words[i] = finish(d[2 * i], d[2 * i + 1], bias[i / 2], words[i]);
        bz_store_square(address, words);
    }

    /* Each warp has its own panels and copies, so none waits for another. */
    __device__ void store_panels(sums &d, int row, int column, int round) const {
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
                    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(p.result_map),
                                 "r"(panel(block, i)), "r"(column + i * C::PANEL), "r"(row + warp_row(block)) : "memory");
                asm volatile("cp.async.bulk.commit_group;" ::: "memory");
            }
        }
        __syncwarp();
    }

    __device__ void skip_tile() {
        stage += step_count;
        parity ^= (bz_u32)stage / p.stages & 1;
        stage = (bz_u32)stage % p.stages;
    }

    __device__ void consume_tiles() {
        sums d = {};
        int group = C::IN_TURNS ? warp / 4 : 0, round = 0;
        if (group)
            skip_tile();
        await_previous();
        for (int tile = first_tile() + group * tile_stride(); tile < p.tiles; tile += (C::IN_TURNS ? 2 : 1) * tile_stride(), round++) {
            int row = first_row(tile), column = first_column(tile);
            if (C::HAS_BIAS && lane < C::COLUMNS / 8 && column + lane * 8 < p.columns)
                asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(biases() + lane * 16), "l"(p.bias + column + lane * 8) : "memory");
            if (C::IN_TURNS)
                bz_barrier_wait(turn(group), (round ^ group ^ 1) & 1);
            multiply(d, row, column);
            store_panels(d, row, column, round);
            if (C::IN_TURNS)
                skip_tile();
        }
        if (lane == 0)
            bz_await_stores_read();
    }

    /* Each block of the cluster gets every block's sums for its share of the columns, and adds them in a fixed order.
     * Bulk copies and asynchronous stores were no faster than these plain ones. */
    template <int OWN> __device__ void exchange(float (&d)[C::COLUMNS / 2]) const {
        constexpr int SLOT = 32 * 16;
        bz_u32 inbox = results() + warp * C::SPLIT * OWN * SLOT;
        BZ_UNROLL for (int j = 0; j < C::COLUMNS / 8; j++)
            asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(
                             bz_in_block(inbox + (rank * OWN + j % OWN) * SLOT + lane * 16, j / OWN)),
                         "f"(d[4 * j]), "f"(d[4 * j + 1]), "f"(d[4 * j + 2]), "f"(d[4 * j + 3]) : "memory");
        bz_cluster_sync();
        BZ_UNROLL for (int i = 0; i < C::SPLIT * OWN; i++) {
            float part[4];
            asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3])
                         : "r"(inbox + i * SLOT + lane * 16));
            BZ_UNROLL for (int j = 0; j < 4; j++) d[i % OWN * 4 + j] = i < OWN ? part[j] : d[i % OWN * 4 + j] + part[j];
        }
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
        int row = first_row(first_tile()) + warp_row(0) + lane / 4, column = first_column(first_tile()) + rank * OWN * 8;
        const bz_u16 *residual = p.residual + (bz_i64)row * p.columns + column;
        bz_u16 *results[2] = {p.result + row * p.result_pitch + column, p.result + (row + 8) * p.result_pitch + column};
        bool has_row[2] = {row < p.rows, row + 8 < p.rows}, is_odd = lane % 2;
        int groups = (p.columns - column) / 8;
        await_previous();
        BZ_UNROLL for (int j = 0; j < OWN; j++) {
            if (C::HAS_BIAS)
                bias[j] = load_pair(p.bias + column + 8 * j + lane % 4 * 2, j < groups);
            BZ_UNROLL for (int half = 0; C::HAS_RESIDUAL && half < 2; half++)
                words[half][j] = load_pair(residual + half * 8LL * p.columns + 8 * j + lane % 4 * 2, j < groups && has_row[half]);
        }
        multiply(d, 0, 0);
        if constexpr (C::SPLIT > 1)
            exchange<OWN>(d[0]);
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

    __device__ void prepare_barriers() const {
        if (lane < p.stages) {
            bz_barrier_init(full(lane), 1);
            bz_barrier_init(empty(lane), 4 * SHARERS * C::PAIR);
        }
        if (lane < 2)
            bz_barrier_init(turn(lane), 4);
        if (lane < WARPS)
            bz_barrier_init(delivered(lane), 1);
        if (lane < (C::SPLIT ? 2 : C::HAS_RESIDUAL ? 4 : 3))
            bz_prefetch_map(p.x_map + 16 * lane);
        bz_publish_barriers();
    }

    static __device__ void run(const bz_hopper_arguments &p) {
        extern __shared__ __align__(1024) unsigned char bz_hopper_memory[];
        bz_hopper k = {p, (bz_u32)__cvta_generic_to_shared(bz_hopper_memory), __shfl_sync(~0u, (int)threadIdx.x / 32, 0),
                       (int)threadIdx.x % 32, (int)(blockIdx.x % CLUSTER), 0, p.steps};
        if (C::SPLIT > 1) {
            k.first_step = k.rank * p.steps / CLUSTER;
            k.step_count = (k.rank + 1) * p.steps / CLUSTER - k.first_step;
        }
        if (k.warp == WARPS)
            k.prepare_barriers();
        if (CLUSTER > 1)
            bz_cluster_sync();
        else
            __syncthreads();
        if (k.warp < WARPS) {
            if constexpr (C::SPLIT > 0)
                k.consume_one_tile();
            else
                k.consume_tiles();
        } else if (k.lane == 0) {
            k.produce();
            if (p.follows && blockIdx.x == gridDim.x - 1)
                bz_await_previous();
        }
        if (C::PAIR > 1) /* the other block may still signal this one */
            bz_cluster_sync();
    }
};

#endif
#endif
