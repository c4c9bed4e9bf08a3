/* Replaces a few whole rows of a result that holds the data already. The workspace has a word for each row, and the
 * turns clear those that are named, leave in each the number from 1 of its last update, and copy the updates. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
    if (id >= (turn == 2 ? UPDATES : ROWS))
        return;
    const bz_index row = turn == 2 ? ROW_OF(id) : id;
    const bz_index index = (bz_index)bz_index_i64(READ1(row * INDEX_STEP), SIZE, fault);
    const bz_u32 number = (bz_u32)row + 1;
    bz_u32 *word = (bz_u32 *)workspace + index;
    if (turn == 0) {
        *word = 0;
    } else if (turn == 1) {
        for (bz_u32 seen = 0, found; seen < number && (found = atomicCAS(word, seen, number)) != seen;)
            seen = found;
    } else if (*word == number) {
        const bz_index at = RESULT_LINE(id) + index * RESULT_STEP;
        NOTE_OLD(id, at);
        out0[at] = in2[(bz_offset)UPDATE_OFFSET(id)];
    } else {
        NOTE_NOTHING(id);
    }
}
