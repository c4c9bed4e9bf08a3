/* Attention in one pass over the keys, on Hopper's warpgroup tensor cores.
 *
 * A warpgroup has 64 queries, and takes turns at multiplying and at the softmax. Several share an SM, so that one's
 * softmax runs beside another's products. No warp is set aside to feed them: the last to leave a stage refills it. */

typedef bz_u16 bz_element;
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/attention/mask_tiles.cuh"
#include "backends/cuda/tensor_cores/instructions.cuh"

/* Each has the axes element, position, head and batch. */
struct __align__(64) bz_flash_maps {
    bz_u64 q[16], k[16], v[16], result[16];
};

/* `C` also has LAST_KEYS, enough for the last tile, the function `multiply` for that many columns and for KEYS, and:
 *   SKIPS        tiles that the bias hides are left out: see mask_tiles.cuh
 *   SURVEYS      a kernel before this one has found them
 *   MASK_PACKET  8 if that many elements of the bias can be read at once
 * The ring of stages is indexed by the `turn` in which a tile comes. */
template <class C> struct bz_flash_hopper {
    /* A head is cut into panels of 64 elements, and TMA pads the last with zeros. */
    static constexpr int PANELS = (C::WIDTH + 63) / 64, ROW_BYTES = 128, QUERIES = 16 * C::WARPS;
    static constexpr int Q_PANEL = QUERIES * ROW_BYTES, KEY_PANEL = C::KEYS * ROW_BYTES, HEAD_BYTES = 1024;

    const bz_flash_arguments &p;
    const bz_flash_maps &maps;
    bz_u32 memory;
    int warp, lane, first; /* the block's first query */
    float sums[PANELS][32], totals[2], largest[2];

    /* `side` is 0 for keys and 1 for values. */
    __device__ bz_u32 full(int turn, int side) const { return memory + 8 * ((bz_u32)turn % C::STAGES * 2 + side); }
    __device__ bz_u32 q_full() const { return memory + 16 * C::STAGES; }
    __device__ bz_u32 leavers(int turn) const { return q_full() + 8 + 4 * ((bz_u32)turn % C::STAGES); }
    __device__ bz_u8 *traits() const { return (bz_u8 *)__cvta_shared_to_generic(memory + 128); }
    __device__ bz_u32 q_rows(int panel, int row) const { return memory + HEAD_BYTES + panel * Q_PANEL + row * ROW_BYTES; }
    __device__ bz_u32 tile_panel(int turn, int side, int panel) const {
        return q_rows(PANELS, 0) + (((bz_u32)turn % C::STAGES * 2 + side) * PANELS + panel) * KEY_PANEL;
    }
    __device__ void await_tile(int turn, int side) const { bz_barrier_wait(full(turn, side), (bz_u32)turn / C::STAGES % 2); }

    static __device__ void load(bz_u32 to, int panel_bytes, const void *map, bz_u32 barrier, int position, int head) {
        bz_barrier_expect(barrier, PANELS * panel_bytes);
        BZ_UNROLL for (int panel = 0; panel < PANELS; panel++)
            asm volatile(BZ_TENSOR_LOAD("4d.shared::cluster.global") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to + panel * panel_bytes),
                         "l"(map), "r"(barrier), "r"(64 * panel), "r"(position), "r"(head), "r"(blockIdx.z) : "memory");
    }

    __device__ void request_tile(int turn, int tile) const {
        load(tile_panel(turn, 0, 0), KEY_PANEL, maps.k, full(turn, 0), tile * C::KEYS, blockIdx.y / C::HEADS_PER_GROUP);
        load(tile_panel(turn, 1, 0), KEY_PANEL, maps.v, full(turn, 1), tile * C::KEYS, blockIdx.y / C::HEADS_PER_GROUP);
    }

    __device__ void refill_after(int turn, int tile) const {
        __syncwarp();
        if (lane == 0) {
            bz_u32 before;
            asm volatile("atom.acq_rel.cta.shared.inc.u32 %0, [%1], %2;" : "=r"(before) : "r"(leavers(turn)), "n"(C::WARPS - 1) : "memory");
            if (before == C::WARPS - 1)
                request_tile(turn + C::STAGES, tile);
        }
        __syncwarp();
    }

    /* Sixteen keys' weights from registers, times a panel of their values. */
    static __device__ void add_values(float (&d)[32], const bz_u32 *weights, bz_u64 values) {
#define BZ_EIGHT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define BZ_MULTIPLY(type)                                                                                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11," \
                 "%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, "                   \
                 "{%32,%33,%34,%35}, %36, 1, 1, 1, 1;"                                                                  \
                 : BZ_EIGHT(0), BZ_EIGHT(8), BZ_EIGHT(16), BZ_EIGHT(24)                                                 \
                 : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(values))
        if constexpr (C::IS_BFLOAT != 0)
            BZ_MULTIPLY("bf16");
        else
            BZ_MULTIPLY("f16");
#undef BZ_MULTIPLY
#undef BZ_EIGHT
    }

    static __device__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
    static __device__ void end_products() {
        asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
    }

    template <int KEYS, bool IS_EDGE, bool READS_BIAS = true> __device__ void attend(int turn, int tile) {
        float scores[KEYS / 2];
        begin_products();
        BZ_UNROLL for (int k = 0; k < (C::WIDTH + 15) / 16; k++)
            C::multiply(scores, bz_describe_tile<64>(q_rows(k / 4, warp / 4 * 64)) + k % 4 * 2,
                        bz_describe_tile<64>(tile_panel(turn, 0, k / 4)) + k % 4 * 2, k > 0);
        end_products();
        bz_pin(scores);
        if (first + 16 * warp < p.queries)
            BZ_UNROLL for (int half = 0; half < 2; half++) {
                int query = first + 16 * warp + 8 * half + lane / 4;
                float factor = bz_soften<C, KEYS, IS_EDGE, READS_BIAS>(p, scores + 2 * half, largest[half], query, tile * C::KEYS);
                totals[half] *= factor;
                BZ_UNROLL for (int i = 0; i < KEYS / 4; i++) totals[half] += scores[i / 2 * 4 + 2 * half + i % 2];
                BZ_UNROLL for (int i = 0; i < 16 * PANELS; i++) sums[i / 16][i % 16 / 2 * 4 + 2 * half + i % 2] *= factor;
            }
        bz_u32 weights[KEYS / 4];
        BZ_UNROLL for (int i = 0; i < KEYS / 4; i++) {
            weights[i] = C::encode(scores[2 * i], scores[2 * i + 1]);
            asm volatile("" : "+r"(weights[i])::"memory");
        }
        await_tile(turn, 1);
        BZ_UNROLL for (int panel = 0; panel < PANELS; panel++) bz_pin(sums[panel]);
        begin_products();
        BZ_UNROLL for (int k = 0; k < KEYS / 16; k++)
            BZ_UNROLL for (int panel = 0; panel < PANELS; panel++)
                add_values(sums[panel], weights + 4 * k, bz_describe_tile<64>(tile_panel(turn, 1, panel)) + k * ROW_BYTES);
        end_products();
        BZ_UNROLL for (int panel = 0; panel < PANELS; panel++) bz_pin(sums[panel]);
    }

    /* Through the warp's own rows of the queries, once its whole warpgroup has done with them. */
    __device__ void store() {
        BZ_UNROLL for (int half = 0; half < 2; half++) {
            totals[half] += __shfl_xor_sync(~0u, totals[half], 1);
            totals[half] = bz_invert_total<C>(totals[half] + __shfl_xor_sync(~0u, totals[half], 2));
        }
        asm volatile("bar.sync %0, 128;" ::"r"(1 + warp / 4) : "memory");
        float checksum = 0;
        BZ_UNROLL for (int i = 0; i < 32 * PANELS; i++) checksum += sums[i / 32][i % 32];
        if (bz_redo_if_nan<C>(p, checksum, first + 16 * warp, 16))
            return;
        BZ_UNROLL for (int square = 0; square < (C::WIDTH + 15) / 16; square++) {
            const float *d = sums[square / 4] + square % 4 * 8;
            bz_u32 words[4];
            BZ_UNROLL for (int i = 0; i < 4; i++) words[i] = C::encode(d[2 * i] * totals[i % 2], d[2 * i + 1] * totals[i % 2]);
            bz_store_square(q_rows(square / 4, 16 * warp) + bz_square_offset<64>(square % 4, lane), words);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (lane == 0 && first + 16 * warp < p.queries) {
            BZ_UNROLL for (int panel = 0; panel < PANELS; panel++)
                asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(maps.result),
                             "r"(q_rows(panel, 16 * warp)), "r"(64 * panel), "r"(first + 16 * warp), "r"(blockIdx.y), "r"(blockIdx.z) : "memory");
            asm volatile("cp.async.bulk.commit_group;" ::: "memory");
            bz_await_stores_read();
        }
    }

    /* Comes before the wait for the previous kernel, and returns the address of the block's shared memory. */
    static __device__ bz_u32 prepare(const bz_flash_maps &maps) {
        extern __shared__ __align__(1024) unsigned char bz_flash_hopper_memory[];
        bz_u32 memory = (bz_u32)__cvta_generic_to_shared(bz_flash_hopper_memory), id = threadIdx.x;
        if (id <= 2 * C::STAGES)
            bz_barrier_init(memory + 8 * id, 1);
        if (id < C::STAGES)
            ((bz_u32 *)bz_flash_hopper_memory)[4 * C::STAGES + 2 + id] = 0;
        if (id < 4)
            bz_prefetch_map(maps.q + 16 * id);
        if (id < 32)
            bz_publish_barriers();
        __syncthreads();
        return memory;
    }

    /* The first tile from `tile` on that shows keys, or else that hides them all under a finite bias. */
    __device__ int next_tile(int tile, int count, bool of_hidden) const {
        for (; C::SKIPS && tile < count; tile++) {
            int own = traits()[tile];
            if (of_hidden ? (own & (BZ_SHOWS_KEYS | BZ_HAS_FINITE_BIAS)) == BZ_HAS_FINITE_BIAS : own & BZ_SHOWS_KEYS)
                break;
        }
        return C::SKIPS ? __shfl_sync(~0u, tile, 0) : tile;
    }

    /* Returns the next turn. */
    __device__ int attend_tiles(int turn, bool of_hidden) {
        int count = (bz_key_end<C>(p, first + QUERIES - 1) + C::KEYS - 1) / C::KEYS, own_first = first + warp / 4 * 64;
        int tile = next_tile(0, count, of_hidden), ahead = tile;
        for (int i = 0; i < C::STAGES; i++, ahead = next_tile(ahead + 1, count, of_hidden))
            if (threadIdx.x == 0 && ahead < count)
                request_tile(turn + i, ahead);
        __syncwarp();
        bz_barrier_wait(q_full(), 0);
        for (; tile < count; tile = next_tile(tile + 1, count, of_hidden), turn++) {
            int key = tile * C::KEYS;
            bool is_whole = key + C::KEYS <= bz_key_end<C>(p, own_first);
            await_tile(turn, 0);
            if (own_first >= p.queries || key >= bz_key_end<C>(p, own_first + 63))
                await_tile(turn, 1);
            else if (C::SKIPS && is_whole && !__shfl_sync(~0u, traits()[tile] & BZ_ADDS_BIAS, 0))
                attend<C::KEYS, false, false>(turn, tile);
            else if (is_whole)
                attend<C::KEYS, false>(turn, tile);
            else if (C::IS_CAUSAL && C::LAST_KEYS < C::KEYS && key + C::KEYS <= p.keys)
                attend<C::KEYS, true>(turn, tile);
            else
                attend<C::LAST_KEYS, true>(turn, tile);
            if (ahead < count)
                refill_after(turn, ahead);
            ahead = next_tile(ahead + 1, count, of_hidden);
        }
        return turn;
    }

    /* Keys under a finite bias have no weight, unless a query sees nothing better. exp(-200) is 0 in float32. */
    __device__ bool needs_hidden_keys() const {
        int query = first + 16 * warp + lane / 4;
        return __syncthreads_or((query < p.queries && C::hides(largest[0] - 200)) || (query + 8 < p.queries && C::hides(largest[1] - 200)));
    }

    static __device__ void run(const bz_flash_arguments &p, const bz_flash_maps &maps, bz_u32 memory, const bz_u8 *table) {
        /* The last queries come first: under a causal mask they have the most to do. */
        int query_tile = gridDim.x - 1 - blockIdx.x;
        bz_flash_hopper f = {p, maps, memory, __shfl_sync(~0u, (int)threadIdx.x / 32, 0), (int)threadIdx.x % 32, query_tile * QUERIES};
        if (threadIdx.x == 0)
            load(f.q_rows(0, 0), Q_PANEL, maps.q, f.q_full(), f.first, blockIdx.y);
        if constexpr (C::SKIPS != 0)
            bz_mask_tiles<C>::fetch(p, table, query_tile, f.traits());
        f.largest[0] = f.largest[1] = -BZ_INFINITY;
        _Pragma("unroll 1") for (int turn = 0, of_hidden = 0;; of_hidden = 1) {
            turn = f.attend_tiles(turn, of_hidden);
            if (!C::SKIPS || of_hidden || !f.needs_hidden_keys())
                break;
        }
        f.store();
    }
};
