/* A scatter with a thread for each update, which meet in one word of the workspace for each element. The turns fill the
 * words, combine the updates into them, and write the result. Where the last update wins, a word holds the highest
 * number, counted from 1, among the element's updates. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
    WORD *words = (WORD *)workspace;
    if (id >= (turn == 1 ? UPDATES : ELEMENTS))
        return;
    if (turn == 0) {
        words[id] = LAST_WINS ? 0 : WORD_ENCODE(READ0(DATA_OFFSET(id)));
    } else if (turn == 2) {
        const WORD word = words[id];
        out0[id] = ENCODE(!LAST_WINS ? WORD_DECODE(word)
                          : word     ? READ2(UPDATE_OFFSET((bz_index)word - 1))
                                     : READ0(DATA_OFFSET(id)));
    } else {
        const bz_index index = (bz_index)bz_index_i64(READ1(INDEX_OFFSET(id)), SIZE, fault);
        if (index >= SIZE)
            return;
        const bz_index at = RESULT_LINE(id) + index * RESULT_STEP;
        NOTE_OLD(id, at);
        WORD *word = words + at;
        const HELD update = READ2(UPDATE_OFFSET(id));
#if ADDS_FLOATS
        atomicAdd((HELD *)word, update);
#else
        for (WORD seen = *word;;) {
            const WORD wanted = !LAST_WINS  ? WORD_ENCODE(COMBINE(WORD_DECODE(seen), update))
                                : seen > id ? seen
                                            : id + 1;
            const WORD found = wanted == seen ? seen : atomicCAS(word, seen, wanted);
            if (found == seen)
                break;
            seen = found;
        }
#endif
    }
}
