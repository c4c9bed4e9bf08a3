/* The implicit GEMM of gemm.cuh on Hopper's warpgroup tensor cores.
 *
 * One thread feeds a ring of shared-memory stages through TMA, which also does the padding, and up to three warpgroups
 * multiply. A "step" is one stage's worth of the sum. This file has what does not depend on the element type. */

#include "backends/cuda/tensor_cores/gemm.cuh"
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

/* `C` is the recipe. Beyond what gemm.cuh lists, it has the function `multiply`, which is one wgmma, and:
 *   BLOCKS, COLUMNS, DEPTH  a warpgroup sums 64 * BLOCKS rows by COLUMNS, over DEPTH channels in a step
 *   GROUPS, IN_TURNS        the warpgroups share a tile, or take tiles in turns so that one's epilogue is hidden
 *   PAIR                    2 when two blocks with the same columns each load half of the weights for both
 *   SPLIT                   0 for blocks that loop over tiles; else one tile, whose steps SPLIT blocks share (split-K)
 *   RING_OFFSET             where the stages begin in shared memory
 *   TAKES_REGISTERS         the producer is a whole warpgroup, which gives its registers to the others */
template <class C> struct bz_ring {
    static constexpr int SHARERS = C::IN_TURNS ? 1 : C::GROUPS, ROWS = 64 * C::BLOCKS * SHARERS, WARPS = 4 * C::GROUPS;
    static constexpr int CLUSTER = C::SPLIT ? C::SPLIT : C::PAIR, ROW_BYTES = C::DEPTH * C::ELEMENT;
    static constexpr int X_BYTES = ROWS * ROW_BYTES, PART_BYTES = C::COLUMNS * ROW_BYTES;
    static constexpr int STAGE_BYTES = (X_BYTES + C::PARTS * PART_BYTES + 1023) / 1024 * 1024;

    const bz_hopper_arguments &p;
    bz_u32 memory;
    int warp, lane, rank, first_step, step_count;
    int stage, parity; /* this thread's place in the ring */

    __device__ bz_u32 full(int s) const { return memory + 8 * s; }
    __device__ bz_u32 empty(int s) const { return full(BZ_HOPPER_MOST_STAGES + s); }
    __device__ bz_u32 turn(int group) const { return empty(BZ_HOPPER_MOST_STAGES + group); }
    __device__ bz_u32 delivered(int w) const { return turn(2 + w); } /* a warp's residual */
    __device__ bz_u32 scratch() const { return memory + BZ_HOPPER_HEAD_BYTES; } /* the epilogue's, up to the ring */
    __device__ bz_u32 x_tile(int s) const { return memory + C::RING_OFFSET + s * STAGE_BYTES; }
    __device__ bz_u32 weight_tile(int s, int part) const { return x_tile(s) + X_BYTES + part * PART_BYTES; }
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
        bz_barrier_expect(full(s), X_BYTES + C::PARTS * PART_BYTES);
        BZ_UNROLL for (int part = 0; part < C::PARTS; part++) {
            int first = (part * p.steps + step) * C::DEPTH;
            if constexpr (C::PAIR > 1)
                bz_load_tile_for_pair(weight_tile(s, part) + rank * (PART_BYTES / 2), p.weights_map, full(s), first, column + rank * (C::COLUMNS / 2));
            else
                bz_load_tile(weight_tile(s, part), p.weights_map, full(s), first, column);
        }
    }

    typedef bz_cursor cursor;
    __device__ int first_channel(int column) const { return bz_first_channel<C>(p, column); }
    __device__ cursor start_of(int row, int step) const { return bz_cursor_at<C, (C::SPLIT > 1)>(p, row, step); }

    __device__ void load_x(cursor &c, int channel) const {
        int offset[3] = {c.tap[0] * p.dilations[0], c.tap[1] * p.dilations[1], c.tap[2] * p.dilations[2]};
        bz_load_pixels<C::SPATIAL>(x_tile(stage), p.x_map, full(stage), channel + c.chunk * C::DEPTH, c.at, offset);
        bz_next_step<C>(p, c);
    }

    /* Weights are constants, so they are on their way while the kernel before this one still runs. */
    __device__ void produce() {
        int tile = first_tile(), column = first_column(tile), channel = first_channel(column), ahead = min(p.stages, step_count);
        for (int i = 0; i < ahead; i++)
            load_weights(i, first_step + i, column);
        for (int i = ahead; C::SPLIT && first_row(tile) == 0 && i < step_count; i++)
            BZ_UNROLL for (int part = 0; part < C::PARTS; part++)
                bz_prefetch_tile(p.weights_map, (part * p.steps + first_step + i) * C::DEPTH, column);
        cursor c = start_of(first_row(tile), first_step);
        await_previous();
        for (;;) {
            for (int i = 0; i < step_count; i++, advance()) {
                if (i >= ahead) {
                    bz_barrier_wait(empty(stage), parity ^ 1);
                    load_weights(stage, first_step + i, column);
                }
                load_x(c, channel);
            }
            if (C::SPLIT || (tile += tile_stride()) >= p.tiles)
                return;
            ahead = 0, column = first_column(tile), channel = first_channel(column), c = start_of(first_row(tile), 0);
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

    /* Each block of the cluster gets every block's sums for its share of the columns, and adds them in a fixed order.
     * Bulk copies and asynchronous stores were no faster than these plain ones. */
    template <int OWN> __device__ void exchange(float (&d)[C::COLUMNS / 2]) const {
        constexpr int SLOT = 32 * 16;
        bz_u32 inbox = scratch() + warp * C::SPLIT * OWN * SLOT;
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

    /* `d` has COUNT sums, for the warp's 16 rows from `row` on. */
    template <int COUNT> __device__ void recompute_nans(float *d, int row, int column) const {
        bz_recompute_nans<C, COUNT>(p, d, [&](int i, int &own_row, int &own_column) {
            own_row = row + lane / 4 + (i & 2) * 4, own_column = column + i / 4 * 8 + lane % 4 * 2 + i % 2;
        });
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
        if (lane < (C::SPLIT || C::ELEMENT != 2 ? 2 : C::HAS_RESIDUAL ? 4 : 3))
            bz_prefetch_map(p.x_map + 16 * lane);
        bz_publish_barriers();
    }

    /* `Consumer` adds the functions `consume_tiles` and `consume_one_tile` to this struct. */
    template <class Consumer> static __device__ void run(const bz_hopper_arguments &p) {
        extern __shared__ __align__(1024) unsigned char bz_hopper_memory[];
        Consumer k = {{p, (bz_u32)__cvta_generic_to_shared(bz_hopper_memory), __shfl_sync(~0u, (int)threadIdx.x / 32, 0),
                       (int)threadIdx.x % 32, (int)(blockIdx.x % CLUSTER), 0, p.steps}};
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
            if constexpr (C::TAKES_REGISTERS != 0)
                asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
            if constexpr (C::SPLIT > 0)
                k.consume_one_tile();
            else
                k.consume_tiles();
        } else {
            if constexpr (C::TAKES_REGISTERS != 0)
                asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
            if (k.lane == 0 && (!C::TAKES_REGISTERS || k.warp == WARPS)) {
                k.produce();
                if (p.follows && blockIdx.x == gridDim.x - 1)
                    bz_await_previous();
            }
        }
        if (C::PAIR > 1) /* the other block may still signal this one */
            bz_cluster_sync();
    }
};

/* C++ does not look in a base that is a template. */
#define BZ_USE_RING                                                                                                    \
    typedef bz_ring<C> ring;                                                                                           \
    using ring::WARPS, ring::CLUSTER, ring::ROW_BYTES, ring::p, ring::warp, ring::lane, ring::rank, ring::step_count,   \
        ring::stage, ring::parity, ring::full, ring::turn, ring::delivered, ring::scratch, ring::x_tile,                \
        ring::weight_tile, ring::first_row, ring::first_column, ring::first_tile, ring::tile_stride, ring::block_row,   \
        ring::warp_row, ring::await_previous, ring::advance, ring::release
