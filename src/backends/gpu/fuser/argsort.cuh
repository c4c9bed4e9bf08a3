/* A stable merge sort of positions, with a thread for each element, which works out the element's place alone. The
 * first turn orders runs of RUN elements by counting. Each later one merges pairs of runs by a binary search, between
 * the two halves of the workspace, and the last writes the result. */
#define KEY(position) READ0(X_LINE(line) + (position)*X_STEP)
#define IS_BELOW(a, b) ((a) < (b) || ((a) == (a) && (b) != (b)))
#define PRECEDES(a, b) (DESCENDING ? IS_BELOW(b, a) : IS_BELOW(a, b))
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
    if (id >= LINES * SIZE)
        return;
    const bz_index line = id / SIZE, at = id % SIZE;
    const bz_u64 *from = (const bz_u64 *)workspace + (turn % 2 ? 0 : LINES * SIZE) + line * SIZE;
    const bz_index position = turn ? (bz_index)from[at] : at;
    const KEY_TYPE key = KEY(position);
    bz_index place;
    if (turn == 0) {
        const bz_index first = at / RUN * RUN;
        place = first;
        for (bz_index k = first; k < first + RUN && k < SIZE; k++) {
            const KEY_TYPE other = KEY(k);
            place += k < at ? !PRECEDES(key, other) : PRECEDES(other, key);
        }
    } else {
        const bz_index width = (bz_index)RUN << (turn - 1), run = at / width, start = (run ^ 1) * width;
        bz_index low = start, high = start + width < SIZE ? start + width : SIZE;
        while (low < high) {
            const bz_index middle = low + (high - low) / 2;
            const KEY_TYPE other = KEY((bz_index)from[middle]);
            if (run % 2 ? !PRECEDES(key, other) : PRECEDES(other, key))
                low = middle + 1;
            else
                high = middle;
        }
        place = at - run % 2 * width + (low - start);
    }
    if (turn + 1 < TURNS)
        ((bz_u64 *)workspace)[(turn % 2 ? LINES * SIZE : 0) + line * SIZE + place] = position;
    else if (place < KEPT)
        out0[RESULT_LINE(line) + place * RESULT_STEP] = position;
}
#undef KEY
#undef IS_BELOW
#undef PRECEDES
