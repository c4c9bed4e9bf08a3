/* GEMV: a few rows times a constant matrix that lies column after column. TEAM neighbouring threads share COLUMNS
 * columns, and take a packet of UNIT weights each in turn, BATCH packets at a time. With PDL, the first batch is loaded
 * while the kernel before still runs. WORDS is defined if the weights are codes. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    const bz_index member = threadIdx.x % TEAM;
    const bz_index first = ((bz_index)blockIdx.x * (THREADS / TEAM) + threadIdx.x / TEAM) * COLUMNS;
    WEIGHT_PACKET weights[BATCH][COLUMNS];
    bz_f32 sums[ROWS][COLUMNS];
#ifdef WORDS
    bz_f32 scales[BATCH][COLUMNS], zeros[BATCH][COLUMNS];
#define LOAD_ONE(i, c, n, unit)                              \
    weights[i][c] = ((const WEIGHT_PACKET *)WORDS(n))[unit]; \
    scales[i][c] = SCALE(n, unit * UNIT);                    \
    zeros[i][c] = ZERO(n, unit * UNIT);
#else
#define LOAD_ONE(i, c, n, unit) weights[i][c] = ((const WEIGHT_PACKET *)in1)[n * UNITS + unit];
#endif
#define LOAD(start)                                                                                            \
    BZ_FOR (i, BATCH)                                                                                          \
        BZ_FOR (c, COLUMNS) {                                                                                  \
            const bz_index n = bz_clamp(first + c, SIZE_N), unit = bz_clamp(start + i * TEAM + member, UNITS); \
            LOAD_ONE(i, c, n, unit)                                                                            \
        }
    LOAD(0)
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    if (SIZE_M == 0)
        return;
    /* What the epilogue adds is asked for now, and is there when it is needed. */
    BZ_FOR (r, ROWS)
        BZ_FOR (c, COLUMNS) {
            sums[r][c] = 0;
#ifdef BIAS
            sums[r][c] += DECODE(BIAS[bz_clamp(first + c, SIZE_N)]);
#endif
#ifdef RESIDUAL
            sums[r][c] += DECODE(RESIDUAL[bz_clamp((bz_index)r, SIZE_M) * SIZE_N + bz_clamp(first + c, SIZE_N)]);
#endif
            sums[r][c] = member == 0 ? sums[r][c] : 0;
        }
    for (bz_index start = 0; start < UNITS; start += BATCH * TEAM) {
        if (start > 0) {
            LOAD(start)
        }
        BZ_FOR (i, BATCH)
            BZ_FOR (r, ROWS) {
                const bz_index unit = start + i * TEAM + member, row = bz_clamp((bz_index)r, SIZE_M);
                const PACKET *from = (const PACKET *)(in0 + (bz_offset)ROW_OFFSET(row) + bz_clamp(unit, UNITS) * UNIT);
                bz_f32 x[UNIT], total = 0;
                BZ_FOR (part, UNIT / LANES) {
                    const PACKET packet = from[part];
                    BZ_FOR (l, LANES)
                        total += x[part * LANES + l] = TAKE(packet, l);
                }
                BZ_FOR (c, COLUMNS) {
                    bz_f32 sum = 0;
#ifdef WORDS
                    BZ_FOR (l, UNIT)
                        sum += x[l] * LIFTED(weights[i][c].w[l / IN_WORD], l % IN_WORD);
                    sum = (sum - (zeros[i][c] + LIFT) * total) * scales[i][c];
#else
                    BZ_FOR (l, UNIT)
                        sum += x[l] * TAKE(weights[i][c], l);
#endif
                    sums[r][c] += unit < UNITS ? sum : 0;
                }
            }
    }
    BZ_FOR (r, ROWS)
        BZ_FOR (c, COLUMNS) {
            bz_f32 sum = sums[r][c];
            BZ_UNROLL
            for (int step = 1; step < TEAM; step *= 2)
                sum += bz_shuffle_f32(sum, step);
            if (member == (r * COLUMNS + c) % TEAM && r < SIZE_M && first + c < SIZE_N)
                out0[r * SIZE_N + first + c] = ENCODE(ACTIVATE(sum));
        }
#undef LOAD
#undef LOAD_ONE
}
