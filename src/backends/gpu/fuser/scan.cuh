/* A scan. Each line is cut into SEGMENTS parts. A thread totals its part, learns the total of those before it, and
 * goes through its part again. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum { ACROSS = THREADS / SEGMENTS };
    BZ_SHARED HELD totals[SEGMENTS][ACROSS];
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index across = threadIdx.x % ACROSS, segment = threadIdx.x / ACROSS;
    const bz_index line = (bz_index)blockIdx.x * ACROSS + across, part = (SIZE + SEGMENTS - 1) / SEGMENTS;
    const bz_index first = segment * part, end = line >= LINES ? 0 : first + part < SIZE ? first + part : SIZE;
    HELD total = IDENTITY;
    for (bz_index k = first; k < end && segment + 1 < SEGMENTS; k++)
        total = COMBINE(total, READ0(X_LINE(line) + (REVERSE ? SIZE - 1 - k : k) * X_STEP));
    totals[segment][across] = total;
    __syncthreads();
    total = IDENTITY;
    for (bz_index k = 0; k < segment; k++)
        total = COMBINE(total, totals[k][across]);
    for (bz_index k = first; k < end; k++) {
        const bz_index at = REVERSE ? SIZE - 1 - k : k;
        const HELD next = COMBINE(total, READ0(X_LINE(line) + at * X_STEP));
        out0[RESULT_LINE(line) + at * RESULT_STEP] = ENCODE(EXCLUSIVE ? total : next);
        total = next;
    }
}
