/* Makes a dense copy of the first input, for a scatter to write into. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
    if (id < ELEMENTS)
        out0[id] = in0[(bz_offset)DATA_OFFSET(id)];
}
