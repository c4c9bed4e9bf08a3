/* Attention for one query. A block takes HEADS heads of one group, which share what it reads, and every `splits`-th tile
 * of their keys (split-KV). TEAM neighbouring threads share KEYS keys of each tile and keep running softmaxes of their
 * own, which are joined at the end. A short row needs one block. Of a long one's, the last to end joins them all, in a
 * fixed order. */

/* For the `count` softmaxes of each head in shared memory: the largest score, and what each counts for under that. */
#define WEIGH_PARTS(count)                                                                       \
    __syncthreads();                                                                             \
    for (bz_index id = threadIdx.x; id < HEADS * (count); id += THREADS) {                       \
        const bz_index h = id % HEADS, own = id / HEADS;                                         \
        bz_f32 top = -BZ_INFINITY;                                                               \
        for (bz_index i = 0; i < (count); i++)                                                   \
            top = bz_max_f32(top, all_largest[i][h]);                                            \
        weights[own][h] = bz_exp_f32(all_largest[own][h] - SHIFT(top));                          \
        if (own == 0)                                                                            \
            tops[h] = top;                                                                       \
    }                                                                                            \
    __syncthreads();

BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum { TEAMS = THREADS / TEAM, TILE = TEAMS * KEYS, PACKETS = WIDTH / LANES, EACH = (PACKETS + TEAM - 1) / TEAM };
    enum { PARTS = TEAMS > SPLITS ? TEAMS : SPLITS };
    BZ_SHARED bz_f32 all_sums[TEAMS][HEADS * WIDTH];
    BZ_SHARED bz_f32 all_largest[PARTS][HEADS], all_totals[PARTS][HEADS], weights[PARTS][HEADS], tops[HEADS];
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index first_head = (bz_index)blockIdx.x * HEADS; /* of the whole batch */
    if (first_head >= SIZE_B * SIZE_H)
        return;
    const bz_index b = first_head / SIZE_H, h0 = first_head % SIZE_H, g = h0 / (SIZE_H / SIZE_G);
    const bz_index member = threadIdx.x % TEAM, team = threadIdx.x / TEAM;
    PACKET queries[HEADS][EACH];
    bz_f32 sums[HEADS][EACH][LANES], largest[HEADS], totals[HEADS];
    BZ_FOR (h, HEADS) {
        largest[h] = -BZ_INFINITY;
        totals[h] = 0;
        BZ_FOR (e, EACH) {
            if (!SCALAR_KEYS)
                queries[h][e] = ((const PACKET *)AT0(b, 0, h0 + h, 0))[bz_clamp(e * TEAM + member, PACKETS)];
            BZ_FOR (l, LANES)
                sums[h][e][l] = 0;
        }
    }
#if HAS_ENDS
    const bz_i64 end = (bz_i64)*AT3(b, 0, 0, 0);
    const bz_index length = end < 0 ? 0 : end < (bz_i64)SIZE_T ? (bz_index)end : SIZE_T;
#else
    const bz_index length = SIZE_T;
#endif
    const bz_index tiles = (length + TILE - 1) / TILE, splits = tiles <= UNSPLIT_TILES ? 1 : tiles < SPLITS ? tiles : SPLITS;
    if (blockIdx.y >= splits)
        return;
    for (bz_index first = blockIdx.y * TILE; first < length; first += splits * TILE) {
        PACKET keys[KEYS][EACH], values[KEYS][EACH];
        bz_f32 biases[HEADS][KEYS], scores[HEADS][KEYS];
        BZ_FOR (i, KEYS) {
            const bz_index t = bz_clamp(first + i * TEAMS + team, length);
            BZ_FOR (e, EACH) {
                if (!SCALAR_KEYS)
                    keys[i][e] = ((const PACKET *)AT1(b, t, g, 0))[bz_clamp(e * TEAM + member, PACKETS)];
                values[i][e] = ((const PACKET *)AT2(b, t, g, 0))[bz_clamp(e * TEAM + member, PACKETS)];
            }
            BZ_FOR (h, HEADS)
                biases[h][i] = first + i * TEAMS + team < length ? KEY_BIAS(b, h0 + h, t) : -BZ_INFINITY;
        }
        BZ_FOR (i, KEYS) {
            BZ_FOR (h, HEADS)
                scores[h][i] = -BZ_INFINITY;
            if (first + i * TEAMS < length)
                BZ_FOR (h, HEADS) {
#if SCALAR_KEYS
                    const bz_index t = bz_clamp(first + i * TEAMS + team, length);
                    const bz_f32 product = DECODE(*AT0(b, 0, h0 + h, 0)) * DECODE(*AT1(b, t, g, 0));
#else
                    bz_f32 product = 0;
                    BZ_FOR (e, EACH)
                        if (PACKETS % TEAM == 0 || e * TEAM + member < PACKETS)
                            BZ_FOR (l, LANES)
                                product += TAKE(queries[h][e], l) * TAKE(keys[i][e], l);
                    BZ_UNROLL
                    for (int step = 1; step < TEAM; step *= 2)
                        product += bz_shuffle_f32(product, step);
#endif
                    scores[h][i] = biases[h][i] <= HIDING_BIAS ? biases[h][i] : product * SCALE + biases[h][i];
                }
        }
        BZ_FOR (h, HEADS) {
            bz_f32 top = largest[h];
            BZ_FOR (i, KEYS)
                top = bz_max_f32(top, scores[h][i]);
            const bz_f32 decay = bz_exp_f32(largest[h] - SHIFT(top));
            largest[h] = top;
            totals[h] *= decay;
            BZ_FOR (e, EACH)
                BZ_FOR (l, LANES)
                    sums[h][e][l] *= decay;
        }
        BZ_FOR (i, KEYS)
            if (first + i * TEAMS + team < length)
                BZ_FOR (h, HEADS) {
                    const bz_f32 weight = bz_exp_f32(scores[h][i] - SHIFT(largest[h]));
                    totals[h] += weight;
                    if (!HAS_BIAS || biases[h][i] != -BZ_INFINITY)
                        BZ_FOR (e, EACH)
                            BZ_FOR (l, LANES)
                                sums[h][e][l] += weight * TAKE(values[i][e], l);
                }
    }
    BZ_FOR (h, HEADS) {
        if (member == 0) {
            all_largest[team][h] = largest[h];
            all_totals[team][h] = totals[h];
        }
        BZ_FOR (e, EACH)
            BZ_FOR (l, LANES)
                if (e * TEAM + member < PACKETS)
                    all_sums[team][h * WIDTH + (e * TEAM + member) * LANES + l] = sums[h][e][l];
    }
    WEIGH_PARTS(TEAMS)
    for (bz_index id = threadIdx.x; id < HEADS * WIDTH; id += THREADS) {
        const bz_index h = id / WIDTH;
        bz_f32 sum = 0, total = 0;
        BZ_FOR (i, TEAMS) {
            sum += weights[i][h] * all_sums[i][id];
            total += weights[i][h] * all_totals[i][h];
        }
        if (splits == 1) {
            out0[first_head * WIDTH + id] = RESULT(sum, total);
            continue;
        }
        bz_f32 *part = PART(first_head + h, blockIdx.y);
        part[id % WIDTH] = sum;
        if (id % WIDTH == 0) {
            part[WIDTH] = tops[h];
            part[WIDTH + 1] = total;
        }
    }
#if SPLITS > 1
    BZ_SHARED int is_last;
    if (splits == 1)
        return;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicAdd(counters + blockIdx.x, 1u) == splits - 1;
        if (is_last)
            counters[blockIdx.x] = 0;
    }
    __syncthreads();
    if (!is_last)
        return;
    __threadfence();
    for (bz_index id = threadIdx.x; id < HEADS * splits; id += THREADS) {
        const bz_f32 *part = PART(first_head + id % HEADS, id / HEADS);
        all_largest[id / HEADS][id % HEADS] = part[WIDTH];
        all_totals[id / HEADS][id % HEADS] = part[WIDTH + 1];
    }
    WEIGH_PARTS(splits)
    for (bz_index id = threadIdx.x; id < HEADS * WIDTH; id += THREADS) {
        const bz_index h = id / WIDTH;
        bz_f32 parts[SPLITS], sum = 0, total = 0;
        BZ_FOR (i, SPLITS) /* with no condition, so that all are in flight together */
            parts[i] = PART(first_head + h, bz_clamp((bz_index)i, splits))[id % WIDTH];
        BZ_FOR (i, SPLITS)
            if (i < splits) {
                sum += weights[i][h] * parts[i];
                total += weights[i][h] * all_totals[i][h];
            }
        out0[first_head * WIDTH + id] = RESULT(sum, total);
    }
#endif
}
#undef WEIGH_PARTS
