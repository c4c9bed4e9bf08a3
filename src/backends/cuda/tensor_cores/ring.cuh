/* The implicit GEMM of gemm.cuh on Hopper's warpgroup tensor cores.
 *
 * One thread fills a ring of shared-memory stages through TMA, and up to three warpgroups multiply. A "step" is one
 * stage's worth of the sum. Weights that fit are loaded once, and stay for all of a block's tiles.
 *
 * A "feed" knows how x reaches shared memory, and where a tile's rows lie: im2col.cuh or patches.cuh. A "consumer" knows
 * the element type: halves.cuh, floats.cuh or bytes.cuh. This file has the rest. */

#include "backends/cuda/tensor_cores/gemm.cuh"
#include "backends/cuda/tensor_cores/instructions.cuh"
#include "backends/cuda/tensor_cores/im2col.cuh"
#include "backends/cuda/tensor_cores/patches.cuh"

template <class C, int ROWS, bool = (C::ACROSS > 0)> struct bz_feed : bz_im2col<C, ROWS> {};
template <class C, int ROWS> struct bz_feed<C, ROWS, true> : bz_patches<C, ROWS> {};

/* `C` is the recipe. Beyond what gemm.cuh lists, it has the function `multiply`, which is one wgmma, and:
 *   BLOCKS, COLUMNS, DEPTH  a warpgroup sums 64 * BLOCKS rows by COLUMNS, over DEPTH channels in a step
 *   GROUPS, IN_TURNS        the warpgroups share a tile, or take tiles in turns so that one's epilogue is hidden
 *   PAIR                    2 when two blocks with the same columns each load half of the weights for both
 *   SPLIT                   0 for blocks that loop over tiles; else one tile, whose steps SPLIT blocks share (split-K)
 *   ACROSS                  0 for im2col
 *   RING_OFFSET             where the weights begin in shared memory; x follows
 *   TAKES_REGISTERS         the producer is a whole warpgroup, which gives its registers to the others */
template <class C> struct bz_ring {
    static constexpr int SHARERS = C::IN_TURNS ? 1 : C::GROUPS, ROWS = 64 * C::BLOCKS * SHARERS, WARPS = 4 * C::GROUPS;
    static constexpr int CLUSTER = C::SPLIT ? C::SPLIT : C::PAIR, ROW_BYTES = C::DEPTH * C::ELEMENT;
    typedef bz_feed<C, ROWS> feed;
    typedef typename feed::corner corner;
    typedef typename C::sum sums[C::BLOCKS][C::COLUMNS / 2];
    static constexpr int PIECE_BYTES = C::COLUMNS * ROW_BYTES, PIECES = C::PARTS * feed::TAPS; /* of a step's weights */
    static constexpr int X_SLOT = (feed::X_BYTES + 1023) / 1024 * 1024, WEIGHT_SLOT = (PIECES * PIECE_BYTES + 1023) / 1024 * 1024;

    const bz_hopper_arguments &p;
    bz_u32 memory;
    int warp, lane, rank, first_step, step_count;
    int stage, parity; /* this thread's place in the ring */

    __device__ bz_u32 full(int s) const { return memory + 8 * s; }
    __device__ bz_u32 empty(int s) const { return full(BZ_HOPPER_MOST_STAGES + s); }
    __device__ bz_u32 turn(int group) const { return empty(BZ_HOPPER_MOST_STAGES + group); }
    __device__ bz_u32 delivered(int w) const { return turn(2 + w); } /* a warp's residual */
    __device__ bz_u32 scratch() const { return memory + BZ_HOPPER_HEAD_BYTES; } /* the epilogue's, up to the ring */
    __device__ bz_u32 x_tile(int s) const { return memory + p.x_offset + s * X_SLOT; }
    __device__ bz_u32 weight_tile(int s, int step) const { return memory + C::RING_OFFSET + (keeps_weights() ? step : s) * WEIGHT_SLOT; }
    __device__ bool keeps_weights() const { return !C::SPLIT && C::PAIR == 1 && p.keeps_weights; }
    __device__ bz_u32 place(int tile) const { return !C::SPLIT && p.backwards ? p.tiles - 1 - tile : tile; }
    __device__ corner corner_of(int tile) const { return feed::corner_of(p, place(tile) / p.column_tiles * C::PAIR + (C::PAIR > 1 ? rank : 0)); }
    __device__ int first_column(int tile) const { return place(tile) % p.column_tiles * C::COLUMNS; }
    __device__ int first_tile() const { return blockIdx.x / CLUSTER; }
    __device__ int tile_stride() const { return gridDim.x / CLUSTER; }
    __device__ int first_block() const { return C::IN_TURNS ? 0 : warp / 4 * C::BLOCKS; }
    __device__ int warp_row(int block) const { return (first_block() + block) * 64 + warp % 4 * 16; } /* in the tile */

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

    /* `step` counts from this block's first. */
    __device__ int weights_of(int step, int piece) const {
        return piece % C::PARTS * p.steps * C::DEPTH + feed::weights_of(p, first_step + step, piece / C::PARTS);
    }

    __device__ void load_weights(int s, int step, int column) const {
        bz_barrier_expect(full(s), feed::X_BYTES + PIECES * PIECE_BYTES);
        BZ_UNROLL for (int piece = 0; piece < PIECES; piece++) {
            bz_u32 to = weight_tile(s, step) + piece * PIECE_BYTES;
            if constexpr (C::PAIR > 1)
                bz_load_tile_for_pair(to + rank * (PIECE_BYTES / 2), p.weights_map, full(s), weights_of(step, piece), column + rank * (C::COLUMNS / 2));
            else
                bz_load_tile(to, p.weights_map, full(s), weights_of(step, piece), column);
        }
    }

    /* Weights are constants, so they are on their way while the kernel before this one still runs. */
    __device__ void produce() {
        int tile = first_tile(), column = first_column(tile), channel = bz_first_channel<C>(p, column), ahead = min(p.stages, step_count);
        for (int i = 0; i < ahead; i++)
            load_weights(i, i, column);
        for (int i = ahead; C::SPLIT && tile < p.column_tiles && i < step_count; i++)
            BZ_UNROLL for (int piece = 0; piece < PIECES; piece++) bz_prefetch_tile(p.weights_map, weights_of(i, piece), column);
        auto c = feed::start_of(p, corner_of(tile), first_step);
        await_previous();
        for (bool has_weights = false;; has_weights = keeps_weights()) {
            for (int i = 0; i < step_count; i++, advance()) {
                if (i >= ahead) {
                    bz_barrier_wait(empty(stage), parity ^ 1);
                    if (has_weights)
                        bz_barrier_expect(full(stage), feed::X_BYTES);
                    else
                        load_weights(stage, i, column);
                }
                feed::load_x(p, x_tile(stage), full(stage), c, channel);
            }
            if (C::SPLIT || (tile += tile_stride()) >= p.tiles)
                return;
            ahead = 0, column = first_column(tile), channel = bz_first_channel<C>(p, column), c = feed::start_of(p, corner_of(tile), 0);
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

    /* A tile's sums, from operands that the tensor cores read themselves. `before` is called ahead of each step. */
    template <class Hook> __device__ void multiply(sums &d, Hook before) {
        int previous = 0;
        for (int i = 0; i < step_count; i++) {
            before(i);
            bz_barrier_wait(full(stage), parity);
            bz_u64 x = feed::describe(x_tile(stage) + feed::offset_of(first_block(), 0));
            bz_u64 weights = bz_describe_tile<ROW_BYTES / 2>(weight_tile(stage, i));
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            BZ_UNROLL for (int tap = 0; tap < feed::TAPS; tap++)
                BZ_UNROLL for (int k = 0; k < ROW_BYTES / 32; k++)
                    BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++)
                        C::multiply(d[block], x + feed::offset_of(block, tap) / 16 + 2 * k, weights + tap * PIECE_BYTES / 16 + 2 * k, i > 0 || tap > 0 || k > 0);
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

    __device__ void skip_tile() {
        stage += step_count;
        parity ^= (bz_u32)stage / p.stages & 1;
        stage = (bz_u32)stage % p.stages;
    }

    /* Calls `work` with each of this warpgroup's tiles, and how many it has had. That calls `await_turn`, then `multiply`. */
    template <class Work> __device__ void for_each_tile(Work work) {
        int group = C::IN_TURNS ? warp / 4 : 0, round = 0;
        if (group)
            skip_tile();
        await_previous();
        for (int tile = first_tile() + group * tile_stride(); tile < p.tiles; tile += (C::IN_TURNS ? 2 : 1) * tile_stride(), round++) {
            work(tile, round);
            if (C::IN_TURNS)
                skip_tile();
        }
    }

    __device__ void await_turn(int round) const {
        if (C::IN_TURNS)
            bz_barrier_wait(turn(warp / 4), (round ^ warp / 4 ^ 1) & 1);
    }

    /* Each block of the cluster gets every block's sums for its share of the columns, and adds them in a fixed order.
     * Bulk copies and asynchronous stores were no faster than these plain ones. */
    template <int OWN> __device__ void exchange(typename C::sum (&d)[C::COLUMNS / 2]) const {
        const bz_u32 *words = (const bz_u32 *)d;
        constexpr int SLOT = 32 * 16;
        bz_u32 inbox = scratch() + warp * C::SPLIT * OWN * SLOT;
        BZ_UNROLL for (int j = 0; j < C::COLUMNS / 8; j++)
            asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(
                             bz_in_block(inbox + (rank * OWN + j % OWN) * SLOT + lane * 16, j / OWN)),
                         "r"(words[4 * j]), "r"(words[4 * j + 1]), "r"(words[4 * j + 2]), "r"(words[4 * j + 3]) : "memory");
        bz_cluster_sync();
        BZ_UNROLL for (int i = 0; i < C::SPLIT * OWN; i++) {
            union {
                bz_u32 words[4];
                typename C::sum sums[4];
            } part;
            asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(part.words[0]), "=r"(part.words[1]), "=r"(part.words[2]), "=r"(part.words[3])
                         : "r"(inbox + i * SLOT + lane * 16));
            BZ_UNROLL for (int j = 0; j < 4; j++) d[i % OWN * 4 + j] = i < OWN ? part.sums[j] : d[i % OWN * 4 + j] + part.sums[j];
        }
    }

    /* `d` has COUNT sums, for the warp's 16 rows of a block. */
    template <int COUNT> __device__ void recompute_nans(float *d, corner at, int block, int column) const {
        bz_recompute_nans<C, COUNT>(p, d, [&](int i, int &own_row, int &own_column) {
            own_row = feed::row_of(p, at, warp_row(block) + lane / 4 + (i & 2) * 4), own_column = column + i / 4 * 8 + lane % 4 * 2 + i % 2;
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
                       (int)threadIdx.x % 32, (int)(blockIdx.x % CLUSTER), 0, p.tile_steps}};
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
    typedef typename ring::feed feed;                                                                                  \
    typedef typename ring::corner corner;                                                                              \
    typedef typename ring::sums sums;                                                                                  \
    using ring::WARPS, ring::CLUSTER, ring::ROW_BYTES, ring::p, ring::warp, ring::lane, ring::rank, ring::step_count,   \
        ring::stage, ring::parity, ring::full, ring::delivered, ring::scratch, ring::x_tile, ring::weight_tile,         \
        ring::corner_of, ring::first_column, ring::first_tile, ring::warp_row, ring::await_previous, ring::await_turn,  \
        ring::for_each_tile, ring::advance, ring::release
