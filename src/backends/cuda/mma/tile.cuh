/* The implicit GEMM of tensor_cores/gemm.cuh on the warp-wide tensor cores (mma.sync). A block computes one tile.
 *
 * Beyond what gemm.cuh lists, the recipe `C` has:
 *   ROWS, COLUMNS, DEPTH   the tile, and the channels in a step
 *   DOWN, ACROSS           the warps that share the tile, which are a team
 *   TEAMS, SPLIT           the teams of a block, and SPLIT blocks, share the steps (split-K)
 *   IS_UNEVEN              some teams have a step fewer than others
 *   STAGES                 the steps that a team has in shared memory, or on their way there
 *   PADS                   some windows reach outside x
 *   HAS_TAIL, IS_RAGGED    the channels end within a step; and even within 16 bytes
 *   IS_BFLOAT
 * For 8-bit operands it also has what tensor_cores/rescaling.cuh lists. */

#include "backends/cuda/mma/arguments.cuh"
#include "backends/cuda/mma/split.cuh"
#include "backends/cuda/tensor_cores/activations.cuh"
#include "backends/cuda/tensor_cores/gemm.cuh"
#include "backends/cuda/tensor_cores/rescaling.cuh"
#include "backends/cuda/tensor_cores/tf32.cuh"
#include "backends/cuda/tensor_cores/warp.cuh"
#include "fusion/scalars.cuh"

BZ_FUNCTION bz_u32 operator/(bz_u32 n, const bz_divisor &d) { return (bz_u32)((bz_u64)(2 * n) * d.multiplier >> 32) >> d.shift; }
BZ_FUNCTION bz_u32 operator%(bz_u32 n, const bz_divisor &d) { return n - n / d * d.value; }

template <class C> struct bz_mma_layout {
    static constexpr int WARPS = C::DOWN * C::ACROSS, THREADS = 32 * WARPS; /* of a team */
    static constexpr int VECTOR = 16 / C::ELEMENT, ROW_BYTES = C::DEPTH * C::ELEMENT, PIECES = ROW_BYTES / 16;
    static constexpr int X_BYTES = C::ROWS * ROW_BYTES, PART_BYTES = C::COLUMNS * ROW_BYTES;
    static constexpr int TEAM_BYTES = X_BYTES + C::PARTS * PART_BYTES, STAGE_BYTES = C::TEAMS * TEAM_BYTES;
    /* A warp has 16 * BLOCKS rows by 8 * OCTETS columns. */
    static constexpr int BLOCKS = C::ROWS / C::DOWN / 16, OCTETS = C::COLUMNS / C::ACROSS / 8;
    /* The tensor cores give a thread two neighbours of each octet. The weights' rows are shuffled within each RUN
     * octets, so that these are all neighbours in the result, and go out in one store. */
    static constexpr int RUN = C::ELEMENT <= 2 && OCTETS % 4 == 0 ? 4 : 2;

    static __device__ int column_of(bz_u32 octet, bz_u32 within) { return octet / RUN * 8 * RUN + within / 2 * 2 * RUN + octet % RUN * 2 + within % 2; }
};

/* A thread's part in bringing its team's steps to shared memory: the same 16 bytes of every so many rows. Offsets in
 * global memory count such pieces. */
template <class C> struct bz_mma_loader {
    typedef bz_mma_layout<C> L;
    static constexpr int PASS = L::THREADS / L::PIECES, PASS_BYTES = 16 * L::THREADS;
    static constexpr int X_PASSES = (C::ROWS + PASS - 1) / PASS, WEIGHT_PASSES = (C::COLUMNS + PASS - 1) / PASS;
    static_assert(PASS % 8 == 0 && PASS_BYTES % 1024 == 0, "a pass keeps the swizzle");

    const bz_gemm_arguments &p;
    bz_u32 memory;
    int row, piece, step, end;
    int channels_left; /* from this thread's piece of a tap's first step */
    bz_cursor cursor;
    int corners[X_PASSES][C::SPATIAL + 1];
    bz_u32 x_offsets[X_PASSES], weight_offsets[WEIGHT_PASSES];
    bz_copy x_copies[X_PASSES], weight_copies[C::PARTS][WEIGHT_PASSES];

    __device__ bool has_pass(int pass, int rows) const { return (pass + 1) * PASS <= rows || pass * PASS + row < rows; }
    __device__ bz_u32 x_stride(int axis) const { return (bz_u64)p.x_strides[axis] / L::VECTOR; }
    __device__ bz_u32 x_place(bz_u32 stage, int pass) const { return memory + stage + pass * PASS_BYTES; }
    __device__ bz_u32 weight_place(bz_u32 stage, int part, int pass) const { return x_place(stage, pass) + L::X_BYTES + part * L::PART_BYTES; }

    __device__ void find_weights(int first_column) {
        BZ_UNROLL for (int pass = 0; pass < WEIGHT_PASSES; pass++) {
            bz_u32 own = pass * PASS + row, column = min(first_column + L::column_of(own / 8, own % 8), p.columns - 1);
            weight_offsets[pass] = column * (C::PARTS * p.steps * L::PIECES) + piece;
        }
    }

    __device__ void find_x(const bz_mma_arguments &own, int first_row, int first_column) {
        int channel = bz_first_channel<C>(p, first_column);
        channels_left = min(p.channels, p.x_channels - channel) - piece * L::VECTOR;
        cursor = bz_cursor_by<C, (C::TEAMS * C::SPLIT > 1)>(p, own, 0, step);
        BZ_UNROLL for (int pass = 0; pass < X_PASSES; pass++) {
            bz_cursor c = bz_cursor_by<C, false>(p, own, first_row + pass * PASS + row, 0);
            x_offsets[pass] = (bz_u32)channel / L::VECTOR + piece;
            BZ_UNROLL for (int axis = 0; axis <= C::SPATIAL; axis++) x_offsets[pass] += (corners[pass][axis] = c.at[axis]) * x_stride(axis);
        }
    }

    __device__ void request_weights(bz_u32 stage) {
        BZ_UNROLL for (int part = 0; part < C::PARTS; part++)
            BZ_UNROLL for (int pass = 0; pass < WEIGHT_PASSES; pass++)
                if (has_pass(pass, C::COLUMNS))
                    weight_copies[part][pass].request(weight_place(stage, part, pass), (const bz_packet16 *)p.weights + (weight_offsets[pass] + (part * p.steps + step) * L::PIECES), 16);
    }

    /* Ends the step's requests. */
    __device__ void request_x(bz_u32 stage) {
        int left = channels_left - cursor.chunk * C::DEPTH, bytes = C::IS_RAGGED ? max(min(left * C::ELEMENT, 16), 0) : 16;
        bz_u32 offset = cursor.chunk * L::PIECES;
        BZ_UNROLL for (int axis = 0; axis < C::SPATIAL; axis++) offset += cursor.tap[axis] * p.dilations[axis] * x_stride(axis);
        BZ_UNROLL for (int pass = 0; pass < X_PASSES; pass++) {
            bool is_inside = !C::HAS_TAIL || left > 0;
            BZ_UNROLL for (int axis = 0; C::PADS && axis < C::SPATIAL; axis++)
                is_inside &= (bz_u32)(corners[pass][axis] + cursor.tap[axis] * p.dilations[axis]) < (bz_u32)p.x_sizes[axis];
            if (has_pass(pass, C::ROWS))
                x_copies[pass].template request<C::IS_RAGGED>(x_place(stage, pass), (const bz_packet16 *)p.x + (x_offsets[pass] + offset), is_inside ? bytes : 0);
        }
        bz_next_step<C>(p, cursor);
        step++;
    }

    __device__ void request(bz_u32 stage) {
        if (step < end) {
            request_weights(stage);
            request_x(stage);
        }
        bz_commit_copies();
    }

    __device__ void land(bz_u32 stage) const {
        BZ_UNROLL for (int pass = 0; pass < X_PASSES; pass++)
            if (has_pass(pass, C::ROWS))
                x_copies[pass].land(x_place(stage, pass));
        BZ_UNROLL for (int i = 0; i < C::PARTS * WEIGHT_PASSES; i++)
            if (has_pass(i % WEIGHT_PASSES, C::COLUMNS))
                weight_copies[i / WEIGHT_PASSES][i % WEIGHT_PASSES].land(weight_place(stage, i / WEIGHT_PASSES, i % WEIGHT_PASSES));
    }
};

template <class C> struct bz_mma_tile {
    typedef bz_mma_layout<C> L;
    static constexpr int BLOCKS = L::BLOCKS, OCTETS = L::OCTETS, RUN = L::RUN, RUNS = OCTETS / RUN, ROW_BYTES = L::ROW_BYTES;
    static constexpr int COUNT = 4 * BLOCKS * OCTETS, SLICES = ROW_BYTES / 32, WORDS = RUN * C::ELEMENT / 2;
    /* A small tile's time is latency, and it has registers in which the bias and the residual can wait. */
    static constexpr bool LOADS_ADDENDS_FIRST = C::ELEMENT > 1 && COUNT * C::ELEMENT <= 64;

    /* 32 bytes of each of the warp's rows and columns. */
    struct slice {
        bz_u32 x[BLOCKS][4], weights[C::PARTS][OCTETS / 2][4];
    };
    /* A thread's 2 * RUN neighbouring elements. */
    struct BZ_PACKET(4 * WORDS) elements {
        bz_u32 w[WORDS];
    };

    const bz_gemm_arguments &p;
    const bz_mma_arguments &own;
    int lane, warp, team, row, column; /* the last two are the warp's first */
    typename C::sum sums[COUNT];
    elements bias[RUNS], residual[2 * BLOCKS][RUNS];

    __device__ int own_row(int index) const { return row + index * 8 + lane / 4; }
    __device__ int own_column(int run) const { return column + L::column_of(run * RUN, lane % 4 * 2); }
    __device__ bz_u32 team_memory() const { return bz_dynamic_shared() + team * L::TEAM_BYTES; }

    __device__ void read(slice &s, bz_u32 stage, int k) const {
        bz_u32 x = team_memory() + warp / C::ACROSS * 16 * BLOCKS * ROW_BYTES + bz_square_offset<ROW_BYTES / 2>(k, lane);
        /* The weights' squares are read across and then down, so that an octet is in neighbouring registers. */
        bz_u32 weights = team_memory() + L::X_BYTES + warp % C::ACROSS * 8 * OCTETS * ROW_BYTES +
                         bz_square_offset<ROW_BYTES / 2>(k, (lane & 7) | (lane & 8) << 1 | (lane & 16) >> 1);
        BZ_UNROLL for (int block = 0; block < BLOCKS; block++) bz_load_square(s.x[block], stage + x + block * 16 * ROW_BYTES);
        BZ_UNROLL for (int part = 0; part < C::PARTS; part++)
            BZ_UNROLL for (int i = 0; i < OCTETS / 2; i++)
                bz_load_square(s.weights[part][i], stage + weights + part * L::PART_BYTES + i * 16 * ROW_BYTES);
    }

    /* 3xTF32 is as in tensor_cores/floats.cuh. Here no sum stays in the tensor cores for longer than a slice. */
    __device__ void multiply(const slice &s) {
        BZ_UNROLL for (int block = 0; block < BLOCKS; block++) {
            typename C::sum *d = sums + block * OCTETS * 4;
            auto by = [&](int part, int i) { return s.weights[part][i / 2] + i % 2 * 2; };
            if constexpr (C::ELEMENT == 1) {
                BZ_UNROLL for (int i = 0; i < OCTETS; i++) bz_mma_bytes(d + 4 * i, s.x[block], by(0, i)[0], by(0, i)[1]);
            } else if constexpr (C::ELEMENT == 2) {
                BZ_UNROLL for (int i = 0; i < OCTETS; i++) bz_mma_halves<C::IS_BFLOAT>(d + 4 * i, s.x[block], by(0, i)[0], by(0, i)[1]);
            } else {
#if BZ_WARP_ARCH >= 800
                bz_u32 high[4], low[4];
                if constexpr (C::PARTS == 1) {
                    BZ_UNROLL for (int i = 0; i < 4; i++) high[i] = bz_round_tf32(bz_f32_of_bits(s.x[block][i]));
                    BZ_UNROLL for (int i = 0; i < OCTETS; i++) bz_mma_tf32(d + 4 * i, high, by(0, i)[0], by(0, i)[1]);
                } else {
                    float partial[4 * OCTETS] = {};
                    BZ_UNROLL for (int i = 0; i < 4; i++) bz_split_tf32(bz_f32_of_bits(s.x[block][i]), high[i], low[i]);
                    BZ_UNROLL for (int i = 0; i < OCTETS; i++) bz_mma_tf32(partial + 4 * i, low, by(0, i)[0], by(0, i)[1]);
                    BZ_UNROLL for (int i = 0; i < OCTETS; i++) bz_mma_tf32(partial + 4 * i, high, by(1, i)[0], by(1, i)[1]);
                    BZ_UNROLL for (int i = 0; i < OCTETS; i++) bz_mma_tf32(partial + 4 * i, high, by(0, i)[0], by(0, i)[1]);
                    BZ_UNROLL for (int i = 0; i < 4 * OCTETS; i++) d[i] += partial[i];
                }
#endif
            }
        }
    }

    __device__ void prefetch_upcoming() const {
        constexpr int GRAIN = 64, BLOCK_BYTES = GRAIN * C::TEAMS * L::THREADS;
        bz_u32 first = (blockIdx.x * C::SPLIT + blockIdx.y) * BLOCK_BYTES + threadIdx.x * GRAIN;
        _Pragma("unroll 1") for (bz_u32 at = first; at < own.upcoming_bytes; at += gridDim.x * C::SPLIT * BLOCK_BYTES)
            bz_prefetch((const char *)own.upcoming + at);
    }

    /* A slice is read while the one before it is multiplied, so a stage is free before its last products. */
    __device__ void sum(int first_row, int first_column) {
        constexpr int SHARES = C::TEAMS * C::SPLIT, AHEAD = BZ_WARP_ARCH >= 800 ? C::STAGES : 1;
        bz_u32 thread = warp * 32 + lane, share = SHARES > 1 ? blockIdx.y * C::TEAMS + team : 0;
        bz_mma_loader<C> loader = {p, team_memory() + bz_swizzle<ROW_BYTES / 2>(16 * thread), (int)(thread / L::PIECES), (int)(thread % L::PIECES),
                                   (int)(share * p.steps / SHARES), (int)((share + 1) * p.steps / SHARES)};
        int steps = loader.end - loader.step, rounds = C::IS_UNEVEN ? (p.steps + SHARES - 1) / SHARES : steps;
        loader.find_weights(first_column);
        loader.request_weights(0);
        loader.find_x(own, first_row, first_column);
        BZ_AWAIT_PREVIOUS();
        loader.request_x(0);
        bz_commit_copies();
        _Pragma("unroll 1") for (int i = 1; i < AHEAD; i++) loader.request(i * L::STAGE_BYTES);
        if constexpr (LOADS_ADDENDS_FIRST)
            if (team == 0)
                load_addends();
        prefetch_upcoming();
        loader.land(0);
        bz_await_copies<C::STAGES - 1>();
        __syncthreads();
        if (AHEAD < C::STAGES)
            loader.request(L::STAGE_BYTES);
        slice now, next;
        read(next, 0, 0);
        bz_u32 stage = 0;
        _Pragma("unroll 1") for (int round = 0; round < rounds; round++) {
            BZ_UNROLL for (int k = 1; k <= SLICES; k++) {
                now = next;
                if (k < SLICES) {
                    read(next, stage, k);
                } else {
                    bz_u32 spent = stage;
                    if (round + 1 < rounds) { /* or the read is idle, which costs less than a branch round it */
                        stage = stage == (C::STAGES - 1) * L::STAGE_BYTES ? 0 : stage + L::STAGE_BYTES;
                        loader.land(stage);
                    }
                    bz_await_copies<C::STAGES - 2>();
                    __syncthreads();
                    read(next, stage, 0);
                    loader.request(spent);
                }
                if (!C::IS_UNEVEN || round < steps)
                    multiply(now);
            }
        }
    }

    static __device__ elements *at(const void *data, bz_i64 index) { return (elements *)((char *)data + index * C::ELEMENT); }
    static __device__ float element(const elements &e, int i) {
        if constexpr (C::ELEMENT == 4)
            return bz_f32_of_bits(e.w[i]);
        else
            return C::decode(e.w[i / 2] >> i % 2 * 16);
    }

    __device__ void load_addends() {
        BZ_UNROLL for (int run = 0; run < RUNS; run++) {
            if (C::HAS_BIAS && own_column(run) < p.columns)
                bias[run] = *at(p.bias, own_column(run));
            BZ_UNROLL for (int i = 0; C::HAS_RESIDUAL && i < 2 * BLOCKS; i++)
                if (own_row(i) < p.rows && own_column(run) < p.columns)
                    residual[i][run] = *at(p.residual, (bz_i64)own_row(i) * p.columns + own_column(run));
        }
    }

    __device__ void finish() {
        bz_recompute_nans<C, COUNT>(p, sums, [&](int i, int &row_of_sum, int &column_of_sum) {
            row_of_sum = own_row(i / (4 * OCTETS) * 2 + i / 2 % 2), column_of_sum = column + L::column_of(i / 4 % OCTETS, lane % 4 * 2 + i % 2);
        });
        if (!LOADS_ADDENDS_FIRST)
            load_addends();
        BZ_UNROLL for (int i = 0; i < 2 * BLOCKS; i++)
            BZ_UNROLL for (int run = 0; run < RUNS; run++) {
                float y[2 * RUN];
                elements result;
                BZ_UNROLL for (int j = 0; j < 2 * RUN; j++) {
                    y[j] = sums[(i / 2 * OCTETS + run * RUN + j / 2) * 4 + i % 2 * 2 + j % 2];
                    if (C::HAS_BIAS)
                        y[j] += element(bias[run], j);
                    if (C::HAS_RESIDUAL)
                        y[j] += element(residual[i][run], j);
                }
                BZ_UNROLL for (int j = 0; j < WORDS; j++)
                    if constexpr (C::ELEMENT == 4)
                        result.w[j] = bz_bits_of_f32(C::activate(y[j]));
                    else
                        result.w[j] = C::encode(C::activate(y[2 * j], p.low, p.high), C::activate(y[2 * j + 1], p.low, p.high));
                if (own_row(i) < p.rows && own_column(run) < p.columns)
                    *at(p.result, own_row(i) * p.result_pitch + own_column(run)) = result;
            }
    }

    __device__ void rescale() const {
        bz_rescaler<C> rescaler = {p, own.rescaling};
        auto column_of_word = [&](int word) { return column + L::column_of(2 * word, lane % 4 * 2); };
        bz_u32 coded[2 * BLOCKS][OCTETS / 2];
        BZ_UNROLL for (int i = 0; C::RESIDUAL_IS_CODED && i < 2 * BLOCKS; i++)
            BZ_UNROLL for (int word = 0; word < OCTETS / 2; word++) coded[i][word] = rescaler.template coded_residual<bz_u32>(own_row(i), column_of_word(word));
        BZ_UNROLL for (int word = 0; word < OCTETS / 2; word++) {
            int first = column_of_word(word);
            auto numbers = rescaler.numbers_of(first);
            BZ_UNROLL for (int i = 0; i < 2 * BLOCKS; i++) {
                const int *d = sums + (i / 2 * OCTETS + 2 * word) * 4 + i % 2 * 2;
                bz_u32 codes = rescaler.finish({d[0], d[1], d[4], d[5]}, numbers, own_row(i), rescaler.offset_of(own_row(i)), first, coded[i][word]);
                if (C::HAS_OUTER && own_row(i) < p.rows && first < p.columns)
                    *(bz_u32 *)((bz_u8 *)p.result + own_row(i) * p.result_pitch + first) = codes;
            }
        }
    }

    static __device__ void run(const bz_gemm_arguments &p, const bz_mma_arguments &own) {
        bz_u32 tile = BZ_BLOCK(p.backwards), index = __shfl_sync(~0u, threadIdx.x / 32, 0), warp = index % L::WARPS;
        int first_row = tile / own.column_tiles * C::ROWS, first_column = tile % own.column_tiles * C::COLUMNS;
        bz_mma_tile t = {p, own, (int)(threadIdx.x % 32), (int)warp, C::TEAMS > 1 ? (int)(index / L::WARPS) : 0,
                         first_row + (int)(warp / C::ACROSS) * 16 * BLOCKS, first_column + (int)(warp % C::ACROSS) * 8 * OCTETS};
        t.sum(first_row, first_column);
        bz_split_sums<C, L::WARPS, COUNT> split = {t.sums, t.lane, t.warp, t.team};
        split.join_teams();
        if (t.team > 0 || t.row >= p.rows || !split.join_blocks(own.partial, own.counters))
            return;
        if constexpr (C::ELEMENT == 1)
            t.rescale();
        else
            t.finish();
    }
};
