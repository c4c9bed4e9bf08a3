/* A product by 4-bit weights, which are unpacked in registers and are the tensor cores' first operand. The rows of x
 * are the second, so as few as 8 fill an instruction, and the sums come out transposed.
 *
 * Beyond what tensor_cores/gemm.cuh lists, the recipe `C` has:
 *   ROWS, HELD_ROWS   of a tile; and in shared memory, which are fewer if x has fewer
 *   STRIPS, ACROSS    a warp's strips, and the warps of a team, which share x
 *   TEAMS, SPLIT      as in mma/split.cuh
 *   IN_CLUSTER        the SPLIT blocks are a cluster, and join their sums in its shared memory
 *   STAGES            the chunks that a team has in shared memory, or on their way there
 *   BLOCKS            the scales of a column in a chunk
 *   FACTORS, ZERO     2 if each block has a zero of its own; else 1, and all have ZERO
 *   IS_BFLOAT
 *   USES_WGMMA        and then `multiply`, and one team. x then comes by TMA, since the fence between cp.async and
 *                     wgmma would wait for all copies in flight. */

#include "backends/cuda/low_bit/arguments.cuh"
#include "backends/cuda/mma/split.cuh"
#include "backends/cuda/tensor_cores/activations.cuh"
#include "backends/cuda/tensor_cores/arguments.cuh"
#if BZ_CUDA_ARCH == 900
#include "backends/cuda/tensor_cores/instructions.cuh"
#endif

template <class C> struct bz_low_bit_product {
    static constexpr int STRIPS = C::STRIPS, OCTETS = C::ROWS / 8, PACKETS = OCTETS * STRIPS, COUNT = 4 * PACKETS;
    static constexpr int SHARES = C::TEAMS * C::SPLIT;
    static constexpr bool LOADS_ADDENDS_FIRST = PACKETS <= 4;
    /* A stage has x as two swizzled panels of 64 elements a row, and then each strip's chunk. */
    static constexpr int PANEL_BYTES = 128 * C::HELD_ROWS, FACTOR_PIECES = 2 * C::BLOCKS;
    static constexpr int CHUNK_BYTES = BZ_CHUNK_CODE_BYTES + 16 * C::FACTORS * FACTOR_PIECES, ALIGNMENT = C::USES_WGMMA ? 1024 : 128;
    static constexpr int STAGE_BYTES = (2 * PANEL_BYTES + C::ACROSS * STRIPS * CHUNK_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    /* wgmma still reads a stage during the next round. */
    static constexpr int AHEAD = C::STAGES - (C::USES_WGMMA ? 2 : 1), PASS = 2 * C::ACROSS;

    const bz_gemm_arguments &p;
    const bz_low_bit_arguments &own;
    int lane, warp, team, row, strip; /* the last two are the warp's first */
    bz_u32 memory;                    /* the team's */
    float sums[COUNT];
    bz_u32 bias[STRIPS], residual[2 * PACKETS];

    /* A chunk of one strip, as far as it is this lane's. */
    struct chunk {
        bz_u32 codes[8], factors[C::FACTORS][C::BLOCKS];
    };

    /* Any barriers come before it. */
    static __device__ bz_u32 first_stage() { return (bz_dynamic_shared() + ALIGNMENT) / ALIGNMENT * ALIGNMENT; }
    __device__ bz_u32 chunk_place(bz_u32 stage, int s) const { return memory + stage + 2 * PANEL_BYTES + (warp * STRIPS + s) * CHUNK_BYTES; }
    __device__ bz_u32 x_place(bz_u32 stage, bz_u32 of_row, bz_u32 piece) const {
        return memory + stage + piece / 8 * PANEL_BYTES + of_row * 128 + ((piece ^ of_row) & 7) * 16;
    }

    __device__ void request_weights(bz_u32 stage, int step) const {
        BZ_UNROLL for (int s = 0; s < STRIPS; s++) {
            bz_u32 index = min(strip + s, own.strips - 1) * p.steps + step, to = chunk_place(stage, s) + 16 * lane;
            const bz_packet16 *codes = (const bz_packet16 *)p.weights + (index * 64 + lane);
            bz_copy_whole_async(to, codes, true);
            bz_copy_whole_async(to + 512, codes + 32, true);
            const void *factors = own.factors[C::FACTORS > 1 && lane >= FACTOR_PIECES];
            if (lane < C::FACTORS * FACTOR_PIECES)
                bz_copy_whole_async(to + BZ_CHUNK_CODE_BYTES, (const bz_packet16 *)factors + (index * FACTOR_PIECES + lane % FACTOR_PIECES), true);
        }
    }

    static __device__ bz_u32 barrier_of(bz_u32 stage) { return bz_dynamic_shared() + stage / STAGE_BYTES * 8; }

    __device__ void request_x(bz_u32 stage, int step) const {
#if BZ_CUDA_ARCH == 900
        if constexpr (C::USES_WGMMA != 0) {
            if (threadIdx.x == 0) {
                bz_barrier_expect(barrier_of(stage), 2 * PANEL_BYTES);
                BZ_UNROLL for (int i = 0; i < 2; i++) bz_load_tile(memory + stage + i * PANEL_BYTES, own.x_map, barrier_of(stage), step * BZ_CHUNK_DEPTH + 64 * i, row);
            }
            return;
        }
#endif
        bz_u32 piece = lane % 16u, first = 2 * warp + lane / 16u, pitch = (bz_u64)p.x_strides[0] / 8;
        int rows_left = (int)(step * 16 + piece) * 8 < p.channels ? p.rows - row : 0;
        BZ_UNROLL for (int r = 0; r < C::HELD_ROWS; r += PASS)
            if (r + PASS <= C::HELD_ROWS || first + r < C::HELD_ROWS)
                bz_copy_whole_async(x_place(stage, first + r, piece), (const bz_packet16 *)p.x + ((row + first + r) * pitch + step * 16 + piece),
                                    (int)first + r < rows_left);
    }

    __device__ void read(chunk &c, bz_u32 from) const {
        bz_load_shared(c.codes, from + 16 * lane);
        bz_load_shared(c.codes + 4, from + 512 + 16 * lane);
        BZ_UNROLL for (int f = 0; f < C::FACTORS; f++)
            BZ_UNROLL for (int b = 0; b < C::BLOCKS; b += C::BLOCKS < 4 ? 1 : 4) {
                bz_u32 at = from + BZ_CHUNK_CODE_BYTES + ((8 * f + lane / 4u) * C::BLOCKS + b) * 4;
                if constexpr (C::BLOCKS < 4)
                    c.factors[f][b] = bz_load_shared_word(at);
                else
                    bz_load_shared(c.factors[f] + b, at);
            }
    }

    static __device__ bz_u32 twice(float x) { return C::encode(x, x); }

    /* The weights for 16 rows. A code goes into the mantissa of a power of two, which is then subtracted. In float16 it
     * may stay four bits up, which saves a shift. */
    static __device__ void unpack(bz_u32 (&a)[4], const chunk &c, int k) {
        constexpr bz_u32 ONE = C::IS_BFLOAT ? 0x3f803f80 : 0x3c003c00, SIXTEENTH = 0x2c002c00, NOTHING = 0x80008000;
        BZ_UNROLL for (int i = 0; i < 4; i++) {
            bool is_up = !C::IS_BFLOAT && i % 2;
            bz_u32 bits = bz_and_or(c.codes[k] >> 4 * (i - is_up), is_up ? 0x00f000f0 : 0x000f000f, C::IS_BFLOAT ? 0x43004300 : 0x64006400);
            a[i] = bz_fma_halves<C::IS_BFLOAT>(bits, is_up ? SIXTEENTH : ONE, twice(-(C::IS_BFLOAT ? 128 : is_up ? 64 : 1024) - C::ZERO));
            if constexpr (C::FACTORS > 1)
                a[i] = bz_fma_halves<C::IS_BFLOAT>(bz_repeat_half(c.factors[1][k * C::BLOCKS / 8], i % 2), ONE | NOTHING, a[i]);
            a[i] = bz_fma_halves<C::IS_BFLOAT>(a[i], bz_repeat_half(c.factors[0][k * C::BLOCKS / 8], i % 2), NOTHING);
        }
    }

    /* Over 32 elements of the depth. */
    __device__ void multiply(bz_u32 (&a)[STRIPS][2][4], bz_u32 stage, int quarter) {
#if BZ_CUDA_ARCH == 900
        if constexpr (C::USES_WGMMA != 0) {
            BZ_UNROLL for (int i = 0; i < 8 * STRIPS; i++) asm volatile("" : "+r"(a[i / 8][i / 4 % 2][i % 4])::"memory");
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            bz_u64 x = bz_describe_tile<64>(memory + stage + quarter / 2 * PANEL_BYTES) + quarter % 2 * 4;
            BZ_UNROLL for (int i = 0; i < 2 * STRIPS; i++)
                C::multiply(*(float(*)[4 * OCTETS])(sums + i % STRIPS * 4 * OCTETS), a[i % STRIPS][i / STRIPS], x + i / STRIPS * 2, 1);
            asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 1;" ::: "memory");
            return;
        }
#endif
        BZ_UNROLL for (int octet = 0; octet < OCTETS; octet++) {
            bz_u32 x[4], of_row = 8 * octet + lane % 8u;
            bz_load_square(x, x_place(stage, C::HELD_ROWS < C::ROWS ? min((int)of_row, C::HELD_ROWS - 1) : of_row, 4 * quarter + lane / 8u));
            BZ_UNROLL for (int i = 0; i < 2 * STRIPS; i++)
                bz_mma_halves<C::IS_BFLOAT>(sums + (i % STRIPS * OCTETS + octet) * 4, a[i % STRIPS][i / STRIPS], x[i / STRIPS * 2], x[i / STRIPS * 2 + 1]);
        }
    }

    __device__ void multiply_stage(bz_u32 stage, int round) {
        chunk chunks[STRIPS];
        BZ_UNROLL for (int s = 0; s < STRIPS; s++) read(chunks[s], chunk_place(stage, s));
#if BZ_CUDA_ARCH == 900
        if constexpr (C::USES_WGMMA != 0)
            bz_barrier_wait(barrier_of(stage), (bz_u32)round / C::STAGES % 2);
#endif
        BZ_UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            bz_u32 a[STRIPS][2][4];
            BZ_UNROLL for (int i = 0; i < 2 * STRIPS; i++) unpack(a[i / 2][i % 2], chunks[i / 2], 2 * quarter + i % 2);
            multiply(a, stage, quarter);
        }
    }

    __device__ void prepare_barriers() const {
#if BZ_CUDA_ARCH == 900
        if (C::USES_WGMMA && threadIdx.x == 0) {
            bz_prefetch_map(own.x_map);
            BZ_UNROLL for (int i = 0; i < C::STAGES; i++) bz_barrier_init(barrier_of(i * STAGE_BYTES), 1);
            bz_publish_barriers();
        }
#endif
    }

    __device__ void await_weights() const {
        bz_await_copies<AHEAD - 1>();
        if constexpr (C::ACROSS > 1)
            __syncthreads();
        else
            __syncwarp();
    }

    static __device__ bz_u32 after(bz_u32 stage) { return stage == (C::STAGES - 1) * C::TEAMS * STAGE_BYTES ? 0 : stage + C::TEAMS * STAGE_BYTES; }

    /* The first stages' weights load while the kernel before still runs. */
    __device__ void sum() {
        bz_u32 share = SHARES > 1 ? blockIdx.y * C::TEAMS + team : 0, stage = 0, free_stage = AHEAD * C::TEAMS * STAGE_BYTES;
        int step = share * p.steps / SHARES, end = (share + 1) * p.steps / SHARES;
        _Pragma("unroll 1") for (int i = 0; i < min(AHEAD, end - step); i++) request_weights(i * C::TEAMS * STAGE_BYTES, step + i);
        prepare_barriers();
        BZ_AWAIT_PREVIOUS();
        _Pragma("unroll 1") for (int i = 0; i < AHEAD; i++) {
            if (step + i < end)
                request_x(i * C::TEAMS * STAGE_BYTES, step + i);
            bz_commit_copies();
        }
        if (LOADS_ADDENDS_FIRST)
            load_addends();
        /* Teams that meet at barriers go round equally often. */
        constexpr bool MAY_IDLE = C::TEAMS > 1 && C::ACROSS > 1;
        int last = MAY_IDLE ? step + (p.steps + SHARES - 1) / SHARES : end;
        _Pragma("unroll 1") for (int round = 0; step < last; round++, step++, stage = after(stage), free_stage = after(free_stage)) {
            await_weights();
            if (step + AHEAD < end) {
                request_weights(free_stage, step + AHEAD);
                request_x(free_stage, step + AHEAD);
            }
            bz_commit_copies();
            if (!MAY_IDLE || step < end)
                multiply_stage(stage, round);
        }
#if BZ_CUDA_ARCH == 900
        if constexpr (C::USES_WGMMA != 0) {
            asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
            bz_pin(sums);
        }
#endif
    }

    /* A packet is the four sums of one octet and strip. In a cluster, the blocks finish them in turn. */
    __device__ bz_u32 turn_of(int packet) const { return warp * PACKETS + packet; }
    __device__ bool finishes(int packet) const { return team == 0 && (!C::IN_CLUSTER || turn_of(packet) % C::SPLIT == blockIdx.y); }
    __device__ int own_row(int packet, int i) const { return row + packet % OCTETS * 8 + lane % 4 * 2 + i; }
    __device__ int own_column(int packet) const { return (strip + packet / OCTETS) * BZ_STRIP_COLUMNS + lane / 4 * 2; }
    __device__ bool has_result(int packet, int i) const { return finishes(packet) && own_row(packet, i) < p.rows && own_column(packet) < p.columns; }

    __device__ void load_addends() {
        BZ_UNROLL for (int s = 0; C::HAS_BIAS && s < STRIPS; s++) bias[s] = ((const bz_u32 *)p.bias)[min(own_column(s * OCTETS), p.columns - 2) / 2];
        BZ_UNROLL for (int i = 0; C::HAS_RESIDUAL && i < 2 * PACKETS; i++)
            residual[i] = has_result(i / 2, i % 2) ? ((const bz_u32 *)p.residual)[((bz_i64)own_row(i / 2, i % 2) * p.columns + own_column(i / 2)) / 2] : 0;
    }

#if BZ_CUDA_ARCH == 900
    /* Through the stages' memory, and in a fixed order. */
    __device__ void join_cluster() {
        auto place = [&](int packet, int from) { return first_stage() + (turn_of(packet) / C::SPLIT * SHARES + from) * 512 + lane * 16; };
        bz_cluster_sync();
        BZ_UNROLL for (int i = 0; i < PACKETS; i++)
            asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(bz_in_block(place(i, blockIdx.y * C::TEAMS + team), turn_of(i) % C::SPLIT)),
                         "f"(sums[4 * i]), "f"(sums[4 * i + 1]), "f"(sums[4 * i + 2]), "f"(sums[4 * i + 3]) : "memory");
        bz_cluster_sync();
        BZ_UNROLL for (int i = 0; i < PACKETS; i++)
            if (finishes(i))
                BZ_UNROLL for (int from = 0; from < SHARES; from++) {
                    bz_u32 part[4];
                    bz_load_shared(part, place(i, from));
                    BZ_UNROLL for (int j = 0; j < 4; j++) sums[4 * i + j] = (from ? sums[4 * i + j] : 0) + bz_f32_of_bits(part[j]);
                }
    }
#endif

    /* Whether this warp has any sums to finish. */
    __device__ bool join() {
#if BZ_CUDA_ARCH == 900
        if constexpr (C::IN_CLUSTER != 0)
            return join_cluster(), team == 0;
#endif
        bz_split_sums<C, C::ACROSS, COUNT> split = {sums, lane, warp, team};
        split.join_teams();
        return team == 0 && split.join_blocks(own.partial, own.counters);
    }

    __device__ void finish() const {
        BZ_UNROLL for (int i = 0; i < 2 * PACKETS; i++) {
            if (C::IN_CLUSTER && !finishes(i / 2))
                continue;
            float y[2];
            BZ_UNROLL for (int j = 0; j < 2; j++) {
                y[j] = sums[i / 2 * 4 + 2 * j + i % 2];
                if (C::HAS_BIAS)
                    y[j] += C::decode(bias[i / 2 / OCTETS] >> 16 * j);
                if (C::HAS_RESIDUAL)
                    y[j] += C::decode(residual[i] >> 16 * j);
            }
            if (has_result(i / 2, i % 2))
                ((bz_u32 *)p.result)[(own_row(i / 2, i % 2) * p.result_pitch + own_column(i / 2)) / 2] =
                    C::encode(C::activate(y[0], p.low, p.high), C::activate(y[1], p.low, p.high));
        }
    }

    /* Neighbouring blocks have the same columns, so that the weights come from memory once. */
    static __device__ void run(const bz_gemm_arguments &p, const bz_low_bit_arguments &own) {
        bz_u32 index = __shfl_sync(~0u, threadIdx.x / 32, 0), warp = index % C::ACROSS, team = C::TEAMS > 1 ? index / C::ACROSS : 0;
        bz_u32 column_tile = own.row_tiles > 1 ? blockIdx.x / own.row_tiles : blockIdx.x;
        bz_low_bit_product t = {p, own, (int)(threadIdx.x % 32), (int)warp, (int)team, (int)(blockIdx.x - column_tile * own.row_tiles) * C::ROWS,
                                (int)(column_tile * C::ACROSS + warp) * STRIPS,
                                first_stage() + team * STAGE_BYTES};
        t.sum();
        if (!LOADS_ADDENDS_FIRST)
            t.load_addends();
        if (t.join())
            t.finish();
    }
};
