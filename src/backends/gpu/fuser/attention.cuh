/* Attention with a running softmax, for any sizes. A block of 16 x 16 threads takes 16 * ROWS queries of one head and
 * 64 * PANELS elements of their results, and goes through the keys 64 at a time. The 16 threads that share a query are
 * neighbours in a warp. `left` holds the queries and then their weights; `right`, the keys and then their values. Its
 * rows are a packet longer than they need be, so that neighbouring threads read from different banks. */
#if HAS_ENDS
#define BIAS(s, t) (s < SIZE_S && t < SIZE_T && (bz_i64)t < AT3(b, 0, s, 0) ? 0 : lowest)
#else
#define BIAS(s, t) ((s < SIZE_S) & (t < SIZE_T) & (!CAUSAL || t + SIZE_S <= s + SIZE_T) ? AT3(b, h, s, t) : lowest)
#endif
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum { SIDE = 16, EACH = 4, BLOCK = SIDE * EACH, BLOCK_S = SIDE * ROWS };
    BZ_SHARED HELD left[BLOCK_S][BLOCK + 4];
    BZ_SHARED HELD right[BLOCK][BLOCK + 4];
    BZ_SHARED int met_non_finite; /* among the values; from then on, hidden ones are skipped and not multiplied by zero */
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index tiles = (SIZE_S + BLOCK_S - 1) / BLOCK_S, first_e = blockIdx.y * BLOCK * PANELS;
    if (blockIdx.x >= SIZE_B * SIZE_H * tiles)
        return;
    const bz_index first_s = blockIdx.x % tiles * BLOCK_S, h = blockIdx.x / tiles % SIZE_H;
    const bz_index b = blockIdx.x / tiles / SIZE_H, g = h / (SIZE_H / SIZE_G);
    const bz_index fast = threadIdx.x % SIDE, slow = threadIdx.x / SIDE;
    const HELD lowest = -BZ_INFINITY;
    if (threadIdx.x == 0)
        met_non_finite = 0;
    __syncthreads();
    HELD largest[ROWS], total[ROWS], sums[PANELS][ROWS][EACH];
    BZ_FOR (i, ROWS) {
        largest[i] = lowest;
        total[i] = 0;
        BZ_FOR (panel, PANELS)
            BZ_FOR (j, EACH)
                sums[panel][i][j] = 0;
    }
    for (bz_index first_t = 0; first_t < SIZE_T; first_t += BLOCK) {
        if (CAUSAL && first_t + SIZE_S >= first_s + BLOCK_S + SIZE_T)
            break;
        if (HAS_ENDS && (bz_i64)first_t >= AT3(b, 0, bz_clamp(first_s + BLOCK_S - 1, SIZE_S), 0))
            break;
        HELD scores[ROWS][EACH];
        BZ_FOR (i, ROWS)
            BZ_FOR (j, EACH)
                scores[i][j] = 0;
        for (bz_index first_d = 0; first_d < SIZE_D; first_d += BLOCK) {
            BZ_FOR (i, EACH)
                BZ_FOR (j, EACH) {
                    const bz_index row = slow + i * SIDE, column = fast + j * SIDE, d = first_d + column;
                    if (i < ROWS)
                        left[row][column] = (first_s + row < SIZE_S) & (d < SIZE_D) ? AT0(b, (first_s + row), h, d) : 0;
                    right[row][column] = (first_t + row < SIZE_T) & (d < SIZE_D) ? AT1(b, (first_t + row), g, d) : 0;
                }
            __syncthreads();
            for (int part = 0; part < BLOCK && first_d + part < SIZE_D; part += SIDE)
                BZ_FOR (k, SIDE)
                    BZ_FOR (i, ROWS)
                        BZ_FOR (j, EACH) {
                            scores[i][j] += left[slow + i * SIDE][part + k] * right[fast + j * SIDE][part + k];
                        }
            __syncthreads();
        }
        BZ_FOR (i, ROWS) {
            const bz_index s = first_s + slow + i * SIDE;
            HELD top = largest[i];
            BZ_FOR (j, EACH) {
                const bz_index t = first_t + fast + j * SIDE;
                const HELD bias = BIAS(s, t);
                scores[i][j] = bias <= HIDING_BIAS ? bias : scores[i][j] * SCALE + bias;
                top = MAX(top, scores[i][j]);
            }
            BZ_FOR (step, 4)
                top = MAX(top, SHUFFLE(top, 1 << step));
            const HELD shift = top == lowest ? 0 : top, decay = EXP(largest[i] - shift);
            largest[i] = top;
            total[i] *= decay;
            BZ_FOR (panel, PANELS)
                BZ_FOR (j, EACH)
                    sums[panel][i][j] *= decay;
            BZ_FOR (j, EACH)
                total[i] += left[slow + i * SIDE][fast + j * SIDE] = EXP(scores[i][j] - shift);
        }
        BZ_FOR (panel, PANELS) {
            BZ_FOR (i, EACH)
                BZ_FOR (j, EACH) {
                    const bz_index t = first_t + slow + i * SIDE, e = first_e + panel * BLOCK + fast + j * SIDE;
                    const HELD value = (t < SIZE_T) & (e < SIZE_E) ? AT2(b, t, g, e) : 0;
                    right[slow + i * SIDE][fast + j * SIDE] = value;
                    if (MASKED && value - value != 0)
                        met_non_finite = 1;
                }
            __syncthreads();
            const int skips = MASKED && met_non_finite;
            for (int k = 0; skips && k < BLOCK; k++)
                BZ_FOR (i, ROWS) {
                    const bz_index s = first_s + slow + i * SIDE, t = first_t + k;
                    if (BIAS(s, t) != lowest)
                        BZ_FOR (j, EACH)
                            sums[panel][i][j] += left[slow + i * SIDE][k] * right[k][fast * EACH + j];
                }
            for (int part = 0; !skips && part < BLOCK && first_t + part < SIZE_T; part += SIDE)
                BZ_FOR (k, SIDE)
                    BZ_FOR (i, ROWS)
                        BZ_FOR (j, EACH) {
                            sums[panel][i][j] += left[slow + i * SIDE][part + k] * right[part + k][fast * EACH + j];
                        }
            __syncthreads();
        }
    }
    BZ_FOR (i, ROWS) {
        BZ_FOR (step, 4)
            total[i] += SHUFFLE(total[i], 1 << step);
        /* With no keys at all, the result is an empty sum. */
        const int is_zero = SIZE_T == 0 || (GUARDED && total[i] == 0) || (ZEROES_NAN && total[i] != total[i]);
        const HELD inverse = 1 / total[i];
        BZ_FOR (panel, PANELS)
            BZ_FOR (j, EACH) {
                const bz_index s = first_s + slow + i * SIDE, e = first_e + panel * BLOCK + fast * EACH + j;
                if (s < SIZE_S && e < SIZE_E)
                    out0[((b * SIZE_S + s) * SIZE_H + h) * SIZE_E + e] = ENCODE(is_zero ? 0 : sums[panel][i][j] * inverse);
            }
    }
}
#undef BIAS
