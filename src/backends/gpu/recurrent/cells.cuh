/* A whole recurrent layer or its gradient: ir/cells.h has the formulas.
 *
 * A job is one direction for ROWS members of the batch, and a crew of BLOCKS blocks does it. TEAM threads share a unit:
 * each has a part of its weights, and after they have summed their products each holds the state of one row, as do
 * COPIES - 1 others. A turn multiplies the vector that the turn before published, applies the gates, and publishes the
 * next vector. Turn 0 only starts; a step is one turn, or two for a GRU that resets first.
 *
 * The weights stay in registers from the first turn to the last, and the vector travels:
 *   IN_BLOCK     through shared memory, past a barrier
 *   IN_CLUSTER   into each block's shared memory, with an mbarrier that counts the bytes
 *   IN_GRID      through the workspace, each number beside its beat, which readers poll. The launch is cooperative.
 * Otherwise (BY_LAUNCH) a launch takes one turn, and reads the weights and the states from memory.
 *
 * Beats count publications, and take turns with two buffers. Nobody can publish beat n + 2 before all have published
 * n + 1, which they do after reading n. */
#define FLOATS(operand) ((const bz_f32 *)(operand))
#define COPIES (TEAM / ROWS)
#define SLOTS (BACKWARD ? GATES : 1) /* a gradient has a vector for each gate */
#define SUMS (BACKWARD ? 1 : GATES)
#define SPAN (CHUNKS * 4 * TEAM)
#define PLACE(slot, r) (((slot) * ROWS + (r)) * SPAN)
#define TRACES (GATES + (GATES > 1 ? 2 : 1))
#define READS (BACKWARD ? TRACES : GATES)
#define PHASES (RESETS_FIRST ? 2 : 1)
#define TIME(step) (counts_down ? SIZE_T - 1 - (step) : (step))
#define X_AT(t, i) (FLOATS(in0) + (t) * X_STRIDE0 + b * X_STRIDE1 + d * X_STRIDE2 + (i) * UNITS + unit)
#define WEIGHT(g, k) (is_unit && (k) < UNITS ? FLOATS(in1)[(((bz_index)d * GATES + (g)) * UNITS + unit) * UNITS + (k)] : 0)
#define STORE(to, count, i, value) \
    if (stores && (to))            \
    (to)[(((t * SIZE_B + b) * DIRECTIONS + d) * (count) + (i)) * UNITS + unit] = is_active ? (value) : 0
#define TRACE(i, value) STORE(OUT_TRACE, TRACES, i, value)
#define GIVE(slot, gate, value) \
    v[slot] = value;            \
    STORE(OUT_SEQUENCE, GATES, gate, v[slot])
#define SIGMOID_SLOPE(y) ((y) * (1 - (y)))
#define TANH_SLOPE(y) (1 - (y) * (y))

#if BY_LAUNCH
#define ACCUMULATE(first, count)                                                                                 \
    for (int k = lane; k < UNITS; k += TEAM)                                                                     \
        BZ_FOR (g, count) {                                                                                      \
            const bz_f32 weight = WEIGHT(first + g, k);                                                          \
            BZ_FOR (r, ROWS)                                                                                     \
                sums[r][BACKWARD ? 0 : g] += weight * vectors[read + PLACE(BACKWARD ? g : 0, r) + k];            \
        }
#else
#define ACCUMULATE(first, count)                                                                                 \
    BZ_FOR (chunk, CHUNKS)                                                                                       \
        BZ_FOR (r, ROWS)                                                                                         \
            BZ_FOR (g, count) {                                                                                  \
                const bz_packet16 four =                                                                         \
                    *(const bz_packet16 *)(vectors + read + PLACE(BACKWARD ? g : 0, r) + (chunk * TEAM + lane) * 4); \
                BZ_FOR (i, 4)                                                                                    \
                    sums[r][BACKWARD ? 0 : g] += w[first + g][chunk * 4 + i] * bz_f32_of_bits(four.w[i]);        \
            }
#endif

/* By `count` gates from `first` on. While rows outnumber one, each exchange also halves the rows that a thread keeps. */
#define MULTIPLY(first, count)                                                                                   \
    {                                                                                                            \
        ACCUMULATE(first, count)                                                                                 \
        BZ_FOR (round, ROUNDS) {                                                                                 \
            const int mask = TEAM / 2 >> round, half = ROWS / 2 >> round;                                        \
            const int is_upper = half && lane & mask;                                                            \
            BZ_FOR (r, (ROWS + 1) / 2)                                                                           \
                BZ_FOR (g, BACKWARD ? 1 : count)                                                                 \
                    if (r == 0 || r < half) {                                                                    \
                        const bz_f32 low = sums[r][g], high = sums[r + half][g];                                 \
                        sums[r][g] = (is_upper ? high : low) +                                                   \
                                     bz_f32_of_bits(bz_shuffle_word(bz_bits_of_f32(is_upper ? low : high), mask)); \
                    }                                                                                            \
        }                                                                                                        \
    }

BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const int lane = threadIdx.x % TEAM, row = lane / COPIES, copy = lane % COPIES;
    const int unit = blockIdx.x % BLOCKS * (THREADS / TEAM) + threadIdx.x / TEAM, is_unit = unit < UNITS;
    const bz_index crew = blockIdx.x / BLOCKS, jobs = (SIZE_B + ROWS - 1) / ROWS * DIRECTIONS;
    const bz_i64 last_turn = (bz_i64)SIZE_T * PHASES;
    if (crew >= jobs)
        return;
    bz_u32 beat = BY_LAUNCH ? (bz_u32)turn : 0;
#if BY_LAUNCH
    bz_f32 *const vectors = (bz_f32 *)workspace + (bz_i64)crew * 2 * PLACE(SLOTS + 1, 0);
    bz_f32 *const states = vectors + 2 * PLACE(SLOTS, 0) + PLACE(0, row) + unit;
#elif IN_GRID
    extern __shared__ __attribute__((aligned(16))) bz_f32 bz_cell_vectors[];
    bz_f32 *const vectors = bz_cell_vectors;
    volatile bz_u64 *const mail = (bz_u64 *)workspace + (bz_i64)crew * 2 * SLOTS * ROWS * UNITS;
#else
    BZ_SHARED bz_f32 vectors[2 * PLACE(SLOTS, 0)];
#endif
#if !BY_LAUNCH
    for (int i = threadIdx.x; i < (IN_GRID ? 1 : 2) * PLACE(SLOTS, 0); i += THREADS)
        vectors[i] = 0;
    __syncthreads();
#endif
#if IN_CLUSTER
    BZ_SHARED bz_u64 arrivals[2];
    const bz_u32 arrivals_at = (bz_u32)__cvta_generic_to_shared(arrivals);
    const bz_u32 vectors_at = (bz_u32)__cvta_generic_to_shared(vectors);
    if (threadIdx.x == 0)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\nmbarrier.init.shared::cta.b64 [%0 + 8], 1;\n"
                     "fence.mbarrier_init.release.cluster;" ::"r"(arrivals_at) : "memory");
    __syncwarp();
    asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
    /* Nothing holds back for a wave that publishes nothing, so it could miss a beat. */
    const int is_idle = unit - (int)threadIdx.x % 32 / TEAM >= UNITS;
#else
    const int is_idle = 0;
#endif

    for (bz_index job = crew; job < jobs && !is_idle; job += gridDim.x / BLOCKS) {
        const bz_index b = job / DIRECTIONS * ROWS + row;
        const int d = job % DIRECTIONS, counts_down = FIRST_COUNTS_DOWN != d;
        const int is_member = is_unit && b < SIZE_B, stores = is_member && copy == 0;
        const bz_i64 length = is_member ? (bz_i64)in5[b * LENGTH_STRIDE0] : 0;
        bz_f32 h = 0, c = 0; /* a GRU that resets first keeps z, or its gradient, in c between its two turns */
        if (is_member && (!BY_LAUNCH || turn == 0)) {
            h = FLOATS(in3)[d * H_STRIDE0 + b * H_STRIDE1 + unit * H_STRIDE2];
            c = FLOATS(in4)[d * C_STRIDE0 + b * C_STRIDE1 + unit * C_STRIDE2];
        }
#if BY_LAUNCH
        if (is_member && turn > 0)
            h = states[0], c = states[PLACE(1, 0)];
#else
        bz_f32 w[GATES][CHUNKS * 4];
        BZ_FOR (g, GATES)
            BZ_FOR (i, CHUNKS * 4)
                w[g][i] = WEIGHT(g, (i / 4 * TEAM + lane) * 4 + i % 4);
#endif
        for (bz_i64 now = BY_LAUNCH ? turn : 0; now <= (BY_LAUNCH ? turn : last_turn); now++) {
            /* A gradient ends the step before and begins the next in one turn. */
            const int resets = RESETS_FIRST && now & 1;
            const bz_index step = (bz_index)(BACKWARD ? now / PHASES : (now + PHASES - 1) / PHASES - 1), t = TIME(step);
            const int has_step = step >= 0 && step < SIZE_T, is_active = has_step && t < length;
            bz_f32 x[READS], extra = 0, v[SLOTS], sums[ROWS][SUMS];
            BZ_FOR (i, READS)
                x[i] = is_active ? *X_AT(t, i) : 0;
            if (is_active && (BACKWARD || GATES == 3))
                extra = FLOATS(in2)[t * EXTRA_STRIDE0 + b * EXTRA_STRIDE1 + d * EXTRA_STRIDE2 + unit * EXTRA_STRIDE3];
#if BZ_CUDA_ARCH
            if (stores && step + STEPS_AHEAD < SIZE_T) {
                const bz_index later = TIME(step + STEPS_AHEAD);
                BZ_FOR (i, READS)
                    asm volatile("prefetch.global.L2 [%0];" ::"l"(X_AT(later, i)));
                if (BACKWARD)
                    asm volatile("prefetch.global.L2 [%0];" ::"l"(FLOATS(in2) + later * EXTRA_STRIDE0 + b * EXTRA_STRIDE1 +
                                                                  d * EXTRA_STRIDE2 + unit * EXTRA_STRIDE3));
            }
#endif
            BZ_FOR (r, ROWS)
                BZ_FOR (g, SUMS)
                    sums[r][g] = 0;
            if (now > 0) {
                const int buffer = (beat - 1) & 1, read = IN_GRID ? 0 : buffer * PLACE(SLOTS, 0);
#if IN_CLUSTER || IN_GRID
                const int awaited = (BACKWARD && RESETS_FIRST ? 2 - resets : SLOTS) * ROWS * UNITS;
#endif
#if IN_BLOCK
                __syncthreads();
#elif IN_CLUSTER
                if (threadIdx.x == 0)
                    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrivals_at + 8 * buffer),
                                 "r"(4 * awaited) : "memory");
                for (bz_u32 done = 0; !done;)
                    asm volatile("{\n.reg .pred p;\nmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                                 "selp.u32 %0, 1, 0, p;\n}"
                                 : "=r"(done) : "r"(arrivals_at + 8 * buffer), "r"((beat - 1) >> 1 & 1) : "memory");
#elif IN_GRID
                __syncthreads();
                for (int first = threadIdx.x; first < awaited; first += POLLS * THREADS) {
                    bz_u64 letters[POLLS];
                    for (int is_late = 1; is_late;) {
                        is_late = 0;
                        BZ_FOR (i, POLLS)
                            letters[i] = first + i * THREADS < awaited
                                             ? mail[buffer * SLOTS * ROWS * UNITS + first + i * THREADS]
                                             : (bz_u64)beat << 32;
                        BZ_FOR (i, POLLS)
                            is_late |= (bz_u32)(letters[i] >> 32) != beat;
                    }
                    BZ_FOR (i, POLLS) {
                        const int at = first + i * THREADS;
                        if (at < awaited)
                            vectors[at / UNITS * SPAN + at % UNITS] = bz_f32_of_bits((bz_u32)letters[i]);
                    }
                }
                __syncthreads();
#endif
#if RESETS_FIRST
                if (resets == BACKWARD)
                    MULTIPLY(2, 1)
                else
                    MULTIPLY(0, 2)
#else
                MULTIPLY(0, GATES)
#endif
            }

            const bz_f32 *const sum = sums[0];
            BZ_FOR (slot, SLOTS)
                v[slot] = BACKWARD ? 0 : h;
#if BACKWARD
            if (!resets)
                h += sum[0];
            if (has_step) {
                const bz_f32 dh = h + extra;
#if GATES == 4
                const bz_f32 shown = bz_tanh_f32(x[3] * x[5] + x[1] * x[4]), dc = c + dh * x[2] * TANH_SLOPE(shown);
                GIVE(0, 0, dc * x[4] * SIGMOID_SLOPE(x[1]));
                GIVE(1, 1, dh * shown * SIGMOID_SLOPE(x[2]));
                GIVE(2, 2, dc * x[5] * SIGMOID_SLOPE(x[3]));
                GIVE(3, 3, dc * x[1] * TANH_SLOPE(x[4]));
                if (is_active)
                    h = 0, c = dc * x[3];
#elif GATES == 3
                const bz_f32 dz = dh * (x[0] - x[3]) * SIGMOID_SLOPE(x[1]), dn = dh * (1 - x[1]) * TANH_SLOPE(x[3]);
                if (resets) {
                    GIVE(0, 0, c);
                    GIVE(1, 1, sum[0] * x[0] * SIGMOID_SLOPE(x[2]));
                } else if (RESETS_FIRST) {
                    GIVE(0, 2, dn);
                    c = dz;
                } else {
                    GIVE(0, 0, dz);
                    GIVE(1, 1, dn * x[4] * SIGMOID_SLOPE(x[2]));
                    GIVE(2, 2, dn);
                    v[2] *= x[2];
                }
                if (is_active)
                    h = resets ? h + sum[0] * x[2] : dh * x[1];
#else
                GIVE(0, 0, IS_RELU ? (x[1] > 0 ? dh : 0) : dh * TANH_SLOPE(x[1]));
                if (is_active)
                    h = 0;
#endif
                BZ_FOR (slot, SLOTS)
                    v[slot] = is_active ? v[slot] : 0;
            }
#else
            if (has_step) {
#if GATES == 4
                const bz_f32 input = bz_sigmoid_f32(x[0] + sum[0]), output = bz_sigmoid_f32(x[1] + sum[1]);
                const bz_f32 forget = bz_sigmoid_f32(x[2] + sum[2]), fresh = bz_tanh_f32(x[3] + sum[3]);
                const bz_f32 cell = forget * c + input * fresh, next = output * bz_tanh_f32(cell);
                TRACE(1, input);
                TRACE(2, output);
                TRACE(3, forget);
                TRACE(4, fresh);
                TRACE(5, c);
                c = is_active ? cell : c;
#elif GATES == 3
                bz_f32 kept = sum[0], next = h;
                if (resets || !RESETS_FIRST) {
                    const bz_f32 reset = bz_sigmoid_f32(x[1] + sum[1]), late = RESETS_FIRST ? h : sum[2] + extra;
                    c = bz_sigmoid_f32(x[0] + sum[0]);
                    v[0] = kept = reset * late;
                    TRACE(1, c);
                    TRACE(2, reset);
                    TRACE(4, RESETS_FIRST ? kept : late);
                }
                if (!resets) {
                    const bz_f32 fresh = bz_tanh_f32(x[2] + kept);
                    next = fresh + c * (h - fresh);
                    TRACE(3, fresh);
                }
#else
                const bz_f32 next = IS_RELU ? bz_relu_f32(x[0] + sum[0]) : bz_tanh_f32(x[0] + sum[0]);
                TRACE(1, next);
#endif
                if (!resets) {
                    TRACE(0, h);
                    STORE(OUT_SEQUENCE, 1, 0, next);
                    v[0] = h = is_active ? next : h;
                }
            }
#endif

            if (now == last_turn) {
                if (stores && OUT_LAST_H)
                    OUT_LAST_H[(d * SIZE_B + b) * UNITS + unit] = h;
                if (stores && OUT_LAST_C)
                    OUT_LAST_C[(d * SIZE_B + b) * UNITS + unit] = c;
                break;
            }
            const int buffer = beat++ & 1, published = BACKWARD && RESETS_FIRST ? 1 + resets : SLOTS;
            BZ_FOR (slot, SLOTS) {
                if (!is_unit || slot >= published)
                    continue;
#if IN_CLUSTER
                const bz_u32 to = vectors_at + 4 * (buffer * PLACE(SLOTS, 0) + PLACE(slot, row) + unit);
                BZ_FOR (i, (BLOCKS + COPIES - 1) / COPIES)
                    if (i * COPIES + copy < BLOCKS)
                        asm volatile("{\n.reg .b32 there, counter;\nmapa.shared::cluster.u32 there, %0, %3;\n"
                                     "mapa.shared::cluster.u32 counter, %2, %3;\n"
                                     "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [there], %1, [counter];\n}"
                                     ::"r"(to), "r"(bz_bits_of_f32(v[slot])), "r"(arrivals_at + 8 * buffer),
                                     "r"(i * COPIES + copy) : "memory");
#elif IN_GRID
                if (copy == 0)
                    mail[((buffer * SLOTS + slot) * ROWS + row) * UNITS + unit] = (bz_u64)beat << 32 | bz_bits_of_f32(v[slot]);
#else
                if (copy == 0)
                    vectors[buffer * PLACE(SLOTS, 0) + PLACE(slot, row) + unit] = v[slot];
#endif
            }
#if BY_LAUNCH
            if (stores)
                states[0] = h, states[PLACE(1, 0)] = c;
#endif
        }
    }
#if IN_CLUSTER
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
#endif
}
#undef FLOATS
#undef COPIES
#undef SLOTS
#undef SUMS
#undef SPAN
#undef PLACE
#undef TRACES
#undef READS
#undef PHASES
#undef TIME
#undef X_AT
#undef WEIGHT
#undef STORE
#undef TRACE
#undef GIVE
#undef SIGMOID_SLOPE
#undef TANH_SLOPE
#undef ACCUMULATE
#undef MULTIPLY
