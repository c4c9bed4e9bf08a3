/* Attention with a running softmax, for any sizes. A block of 16 x 16 threads takes 16 * ROWS queries of one head and
 * 16 * COLUMNS elements of their results, and goes through the keys 64 at a time. The 16 threads that share a query are
 * neighbours in a wave. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum { SIDE = 16, EACH = 4, BLOCK_S = SIDE * ROWS, BLOCK_T = SIDE * EACH, BLOCK_E = SIDE * COLUMNS };
    BZ_SHARED HELD q_tile[BLOCK_S][SIDE + 1];
    BZ_SHARED HELD k_tile[BLOCK_T][SIDE + 1];
    BZ_SHARED HELD v_tile[SIDE][BLOCK_E];
    BZ_SHARED HELD weights[BLOCK_S][BLOCK_T + 1];
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index tiles = (SIZE_S + BLOCK_S - 1) / BLOCK_S, first_e = blockIdx.y * BLOCK_E;
    if (blockIdx.x >= SIZE_B * SIZE_H * tiles)
        return;
    const bz_index first_s = blockIdx.x % tiles * BLOCK_S, h = blockIdx.x / tiles % SIZE_H;
    const bz_index b = blockIdx.x / tiles / SIZE_H, g = h / (SIZE_H / SIZE_G);
    const bz_index fast = threadIdx.x % SIDE, slow = threadIdx.x / SIDE;
    const HELD lowest = -BZ_INFINITY;
    HELD largest[ROWS], total[ROWS], sums[ROWS][COLUMNS];
    BZ_FOR (i, ROWS) {
        largest[i] = lowest;
        total[i] = 0;
        BZ_FOR (j, COLUMNS)
            sums[i][j] = 0;
    }
    for (bz_index first_t = 0; first_t < SIZE_T; first_t += BLOCK_T) {
        if (CAUSAL && first_t + SIZE_S >= first_s + BLOCK_S + SIZE_T)
            break;
        HELD scores[ROWS][EACH];
        BZ_FOR (i, ROWS)
            BZ_FOR (j, EACH)
                scores[i][j] = 0;
        for (bz_index first_d = 0; first_d < SIZE_D; first_d += SIDE) {
            const bz_index d = first_d + fast;
            BZ_FOR (i, ROWS) {
                const bz_index s = first_s + slow + i * SIDE;
                q_tile[slow + i * SIDE][fast] = s < SIZE_S && d < SIZE_D ? AT0(b, s, h, d) : 0;
            }
            BZ_FOR (j, EACH) {
                const bz_index t = first_t + slow + j * SIDE;
                k_tile[slow + j * SIDE][fast] = t < SIZE_T && d < SIZE_D ? AT1(b, t, g, d) : 0;
            }
            __syncthreads();
            BZ_FOR (k, SIDE)
                BZ_FOR (i, ROWS)
                    BZ_FOR (j, EACH) {
                        scores[i][j] += q_tile[slow + i * SIDE][k] * k_tile[fast + j * SIDE][k];
                    }
            __syncthreads();
        }
        BZ_FOR (i, ROWS) {
            const bz_index s = first_s + slow + i * SIDE;
            HELD top = largest[i];
            BZ_FOR (j, EACH) {
                const bz_index t = first_t + fast + j * SIDE;
                const int seen = s < SIZE_S && t < SIZE_T && (!CAUSAL || t + SIZE_S <= s + SIZE_T);
                scores[i][j] = seen ? scores[i][j] * SCALE + AT3(b, h, s, t) : lowest;
                top = MAX(top, scores[i][j]);
            }
            BZ_FOR (step, 4)
                top = MAX(top, SHUFFLE(top, 1 << step));
            const HELD shift = top == lowest ? 0 : top, decay = EXP(largest[i] - shift);
            largest[i] = top;
            total[i] *= decay;
            BZ_FOR (j, COLUMNS)
                sums[i][j] *= decay;
            BZ_FOR (j, EACH)
                total[i] += weights[slow + i * SIDE][fast + j * SIDE] = EXP(scores[i][j] - shift);
        }
        for (bz_index part = 0; part < BLOCK_T && first_t + part < SIZE_T; part += SIDE) {
            BZ_FOR (j, COLUMNS) {
                const bz_index t = first_t + part + slow, e = first_e + fast + j * SIDE;
                v_tile[slow][fast + j * SIDE] = t < SIZE_T && e < SIZE_E ? AT2(b, t, g, e) : 0;
            }
            __syncthreads();
            BZ_FOR (k, SIDE)
                BZ_FOR (i, ROWS)
                    BZ_FOR (j, COLUMNS) {
                        sums[i][j] += weights[slow + i * SIDE][part + k] * v_tile[k][fast + j * SIDE];
                    }
            __syncthreads();
        }
    }
    BZ_FOR (i, ROWS) {
        BZ_FOR (step, 4)
            total[i] += SHUFFLE(total[i], 1 << step);
        BZ_FOR (j, COLUMNS) {
            const bz_index s = first_s + slow + i * SIDE, e = first_e + fast + j * SIDE;
            if (s < SIZE_S && e < SIZE_E) /* with no keys at all, the result is an empty sum */
                out0[((b * SIZE_S + s) * SIZE_H + h) * SIZE_E + e] = ENCODE(SIZE_T == 0 || (GUARDED && total[i] == 0) ? 0 : sums[i][j] / total[i]);
        }
    }
}
