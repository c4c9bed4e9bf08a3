/* Pooling. A thread takes LANES channels of one result position, and reads CHUNK taps of its window at a time. A tap
 * outside x reads x's first position instead, so that no load waits on a branch. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x, vectors = CHANNELS / LANES;
    if (id >= POSITIONS * vectors)
        return;
    const bz_index position = id / vectors, first = id % vectors * LANES * CHANNEL_STRIDE;
    TOTAL total[LANES];
    bz_i64 found[LANES];
    bz_index count = 0;
    BZ_FOR (l, LANES) {
        total[l] = IDENTITY;
        found[l] = 0;
    }
    for (bz_index tap = 0; tap < TAPS && X_ELEMENTS != 0; tap += CHUNK) {
        PACKET packets[CHUNK];
        int inside[CHUNK];
        BZ_FOR (k, CHUNK) {
            inside[k] = tap + k < TAPS && X_INSIDE(position, tap + k);
            packets[k] = *(const PACKET *)(in0 + (bz_offset)(first + (inside[k] ? X_OFFSET(position, tap + k) : 0)));
        }
        BZ_FOR (k, CHUNK) {
            BZ_FOR (l, LANES) {
                const TOTAL x = inside[k] ? TAKE(packets[k], l) : IDENTITY;
#if FINDS_POSITION
                if (inside[k] && (count == 0 || x > total[l] || (x != x && total[l] == total[l])))
                    found[l] = X_PIXEL(position, tap + k);
#endif
                total[l] = COMBINE(total[l], x);
            }
            count += inside[k];
        }
    }
#if FINDS_POSITION
    BZ_FOR (l, LANES)
        out0[id * LANES + l] = found[l];
#else
    HELD results[LANES];
    BZ_FOR (l, LANES)
        results[l] = (HELD)RESULT(total[l], count);
    PACKET packet = {{0}};
    PACK(packet, results)
    ((PACKET *)out0)[id] = packet;
#endif
}
