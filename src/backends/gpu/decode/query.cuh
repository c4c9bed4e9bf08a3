/* Attention for one query. A block takes one head, and every SPLITS-th tile of its keys. TEAM neighbouring threads
 * share KEYS keys of each tile and keep a running softmax of their own; the teams are joined at the end. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum { TEAMS = THREADS / TEAM, PACKETS = WIDTH / LANES, EACH = (PACKETS + TEAM - 1) / TEAM };
    BZ_SHARED bz_f32 all_sums[TEAMS][WIDTH], all_largest[TEAMS], all_totals[TEAMS];
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    if (blockIdx.x >= SIZE_B * SIZE_H)
        return;
    const bz_index b = blockIdx.x / SIZE_H, h = blockIdx.x % SIZE_H, g = h / (SIZE_H / SIZE_G);
    const bz_index member = threadIdx.x % TEAM, team = threadIdx.x / TEAM;
    PACKET query[EACH];
    bz_f32 sums[EACH][LANES], largest = -BZ_INFINITY, total = 0;
    BZ_FOR (e, EACH) {
        if (!SCALAR_KEYS)
            query[e] = ((const PACKET *)AT0(b, 0, h, 0))[bz_clamp(e * TEAM + member, PACKETS)];
        BZ_FOR (l, LANES)
            sums[e][l] = 0;
    }
    for (bz_index first = blockIdx.y * TEAMS * KEYS; first < SIZE_T; first += SPLITS * TEAMS * KEYS) {
        PACKET keys[KEYS][EACH], values[KEYS][EACH];
        bz_f32 biases[KEYS], scores[KEYS], top = largest;
        BZ_FOR (i, KEYS) {
            const bz_index t = bz_clamp(first + i * TEAMS + team, SIZE_T);
            BZ_FOR (e, EACH) {
                if (!SCALAR_KEYS)
                    keys[i][e] = ((const PACKET *)AT1(b, t, g, 0))[bz_clamp(e * TEAM + member, PACKETS)];
                values[i][e] = ((const PACKET *)AT2(b, t, g, 0))[bz_clamp(e * TEAM + member, PACKETS)];
            }
#ifdef AT3
            biases[i] = DECODE(*AT3(b, h, 0, t));
#else
            biases[i] = 0;
#endif
        }
        BZ_FOR (i, KEYS) {
#if SCALAR_KEYS
            const bz_index t = bz_clamp(first + i * TEAMS + team, SIZE_T);
            const bz_f32 product = DECODE(*AT0(b, 0, h, 0)) * DECODE(*AT1(b, t, g, 0));
#else
            bz_f32 product = 0;
            BZ_FOR (e, EACH)
                BZ_FOR (l, LANES)
                    product += e * TEAM + member < PACKETS ? TAKE(query[e], l) * TAKE(keys[i][e], l) : 0;
            BZ_UNROLL
            for (int step = 1; step < TEAM; step *= 2)
                product += bz_shuffle_f32(product, step);
#endif
            biases[i] = first + i * TEAMS + team < SIZE_T ? biases[i] : -BZ_INFINITY;
            scores[i] = biases[i] <= HIDING_BIAS ? biases[i] : product * SCALE + biases[i];
            top = bz_max_f32(top, scores[i]);
        }
        const bz_f32 decay = bz_exp_f32(largest - SHIFT(top));
        largest = top;
        total *= decay;
        BZ_FOR (i, KEYS)
            total += scores[i] = bz_exp_f32(scores[i] - SHIFT(top));
        BZ_FOR (e, EACH)
            BZ_FOR (l, LANES) {
                sums[e][l] *= decay;
                BZ_FOR (i, KEYS)
                    sums[e][l] = biases[i] == -BZ_INFINITY ? sums[e][l] : sums[e][l] + scores[i] * TAKE(values[i][e], l);
            }
    }
    if (member == 0)
        all_largest[team] = largest;
    __syncthreads();
    bz_f32 top = largest;
    BZ_FOR (i, TEAMS)
        top = all_largest[i] > top ? all_largest[i] : top;
    const bz_f32 decay = bz_exp_f32(largest - SHIFT(top));
    if (member == 0)
        all_totals[team] = total * decay;
    BZ_FOR (e, EACH)
        BZ_FOR (l, LANES)
            if (e * TEAM + member < PACKETS)
                all_sums[team][(e * TEAM + member) * LANES + l] = sums[e][l] * decay;
    __syncthreads();
    if (threadIdx.x >= WIDTH)
        return;
    bz_f32 sum = 0;
    total = 0;
    BZ_FOR (i, TEAMS) {
        sum += all_sums[i][threadIdx.x];
        total += all_totals[i];
    }
#if SPLITS == 1
    out0[(bz_index)blockIdx.x * WIDTH + threadIdx.x] = RESULT(sum, total);
#else
    bz_f32 *part = PART((bz_index)blockIdx.x, blockIdx.y);
    part[threadIdx.x] = sum;
    if (threadIdx.x == 0) {
        part[WIDTH] = top;
        part[WIDTH + 1] = total;
    }
#endif
}
