/* One scatter, or two along blockIdx.y, whose updates never meet. Turn 0 copies the data. In turn 1 a thread moves LANES
 * neighbouring updates, which share an index. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x;
#if TWINS
    const int is_second = blockIdx.y;
    out0 = is_second ? out1 : out0;
    undo_log = undo_log && is_second ? undo_log + UNDO_LOG_SIZE : undo_log;
#define OWN(first, second) (is_second ? second : first)
#else
#define OWN(first, second) (first)
#endif
    if (turn == 0) {
        if (id < ELEMENTS)
            out0[id] = *OWN(in0 + (bz_offset)DATA_OFFSET(id), in3 + (bz_offset)SECOND_DATA_OFFSET(id));
        return;
    }
    if (id >= UPDATES / LANES)
        return;
    const bz_index first = id * LANES;
    const PACKET packet = *(const PACKET *)OWN(in2 + (bz_offset)UPDATE_OFFSET(first), in5 + (bz_offset)SECOND_UPDATE_OFFSET(first));
    const bz_index index = (bz_index)bz_index_i64(READ1(INDEX_OFFSET(first)), SIZE, fault);
    if (index >= SIZE)
        return;
    const bz_index at = RESULT_LINE(first) + index * RESULT_STEP;
    BZ_FOR (l, LANES) {
        NOTE_OLD(first + l, at + l);
    }
    *(PACKET *)(out0 + at) = packet;
}
#undef OWN
