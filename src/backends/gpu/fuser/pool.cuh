/* Pooling. A thread takes LANES channels of one result position, and reads CHUNK taps of its window at a time.
 * The largest of 16-bit floats is found two at a time, without widening them. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)BZ_BLOCK(backwards) * THREADS + threadIdx.x, vectors = CHANNELS / LANES;
    if (id >= POSITIONS * vectors)
        return;
    const bz_index position = id / vectors, first = id % vectors * LANES * CHANNEL_STRIDE;
    PACKET outside = {{0}};
#ifdef PAIR_MAX
    BZ_FOR (j, LANES / 2)
        outside.w[j] = PAIR_LOWEST;
#endif
    PACKET result = outside;
    TOTAL total[LANES];
    bz_i64 found[LANES];
    bz_index count = 0;
    BZ_FOR (l, LANES) {
        total[l] = IDENTITY;
        found[l] = 0;
    }
    for (bz_index tap = 0; tap < TAPS; tap += CHUNK) {
        PACKET packets[CHUNK];
        int inside[CHUNK];
        BZ_FOR (k, CHUNK) {
            inside[k] = (tap + k < TAPS) & X_INSIDE(position, tap + k);
            packets[k] = outside;
            if (inside[k])
                packets[k] = *(const PACKET *)(in0 + (bz_offset)(first + X_OFFSET(position, tap + k)));
        }
        BZ_FOR (k, CHUNK) {
#ifdef PAIR_MAX
            BZ_FOR (j, LANES / 2)
                result.w[j] = PAIR_MAX(result.w[j], packets[k].w[j]);
#else
            BZ_FOR (l, LANES) {
                const TOTAL x = ZERO_IS_IDENTITY || inside[k] ? TAKE(packets[k], l) : IDENTITY;
                if (FINDS_POSITION && inside[k] && (count == 0 || x > total[l] || (x != x && total[l] == total[l])))
                    found[l] = X_PIXEL(position, tap + k);
                total[l] = COMBINE(total[l], x);
            }
            count += inside[k];
#endif
        }
    }
#if FINDS_POSITION
    BZ_FOR (l, LANES)
        out0[id * LANES + l] = found[l];
#else
#ifndef PAIR_MAX
    HELD values[LANES];
    BZ_FOR (l, LANES)
        values[l] = (HELD)RESULT(total[l], count);
    PACK(result, values)
#endif
    ((PACKET *)out0)[id] = result;
#endif
}
