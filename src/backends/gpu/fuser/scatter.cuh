/* A scatter in three steps: the data is copied, updated, and, if it was widened for the sums, rounded again.
 * OWNERS threads share the elements of each line, and each applies the updates of its own in order, so the result is
 * the same on every run and needs no atomic operation. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
    if (turn != 1) {
        if (id < ELEMENTS && turn == 0)
            TARGET[id] = TARGET_ENCODE(READ0(DATA_OFFSET(id)));
        else if (id < ELEMENTS)
            out0[id] = ENCODE(TARGET_DECODE(TARGET[id]));
        return;
    }
    if (id >= LINES * OWNERS)
        return;
    const bz_index line = OWNERS_ARE_NEIGHBOURS ? id / OWNERS : id % LINES;
    const bz_index owner = OWNERS_ARE_NEIGHBOURS ? id % OWNERS : id / LINES;
    for (bz_index first = 0; first < UPDATES; first += 8) {
        bz_i64 indices[8];
        BZ_FOR (k, 8)
            indices[k] = READ1(INDEX_LINE(line) + bz_clamp(first + k, UPDATES) * INDEX_STEP);
        BZ_FOR (k, 8) {
            const bz_index index = (bz_index)bz_index_i64(indices[k], SIZE, fault);
            if (first + k < UPDATES && index < SIZE && index % OWNERS == owner) {
                const bz_index at = RESULT_LINE(line) + index * RESULT_STEP;
                const HELD update = READ2(UPDATE_LINE(line) + (first + k) * UPDATE_STEP);
                NOTE_OLD((first + k) * LINES + line, at);
                TARGET[at] = TARGET_ENCODE(COMBINE(TARGET_DECODE(TARGET[at]), update));
            }
        }
    }
}
