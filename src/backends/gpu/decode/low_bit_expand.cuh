/* Expands blocks of codes into the workspace, column after column. A thread takes one word of codes. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
    const bz_index n = bz_clamp(id / COLUMN_WORDS, SIZE_N), at = id % COLUMN_WORDS;
    const bz_u32 word = WORDS(n)[at];
    const bz_f32 scale = SCALE(n, at * IN_WORD), zero = ZERO(n, at * IN_WORD);
    BZ_AWAIT_PREVIOUS();
    if (id >= SIZE_N * COLUMN_WORDS)
        return;
    BZ_FOR (part, IN_WORD / LANES) {
        bz_f32 x[LANES];
        PACKET packet = {{0}};
        BZ_FOR (l, LANES)
            x[l] = (LIFTED(word, part * LANES + l) - LIFT - zero) * scale;
        PACK(packet, x)
        ((PACKET *)workspace)[id * (IN_WORD / LANES) + part] = packet;
    }
}
