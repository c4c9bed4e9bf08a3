/* Unpacks quantised rows. A thread takes 16 weights. Without UNPACK, the codes are elements. */
#include "ir/quantised/unpack.cuh"
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x, parts = (DEPTH + 15) / 16;
    const bz_index row = id / parts, first = id % parts * 16;
    if (row >= ROWS)
        return;
    bz_f32 w[16];
#ifdef UNPACK
    const bz_index start = first / FORMAT_WEIGHTS * FORMAT_BYTES;
#if IS_WHOLE
    const bz_u8 *block = in0 + (bz_offset)(ROW0(row) + start);
#else
    bz_u8 block[FORMAT_BYTES];
    for (bz_index i = 0; i < FORMAT_BYTES; i++)
        block[i] = start + i < ROW_BYTES ? in0[(bz_offset)(ROW0(row) + (start + i) * STEP0)] : 0;
#endif
    UNPACK(block, (int)(first % FORMAT_WEIGHTS / 16), w);
#else
    BZ_FOR (i, 16)
        w[i] = (bz_f32)READ0(ROW0(row) + bz_clamp(first + i, DEPTH) * STEP0);
#endif
    const bz_f32 factor = (bz_f32)READ3(ROW3(row));
    BZ_FOR (i, 16) {
        const bz_index at = (BLOCK % 16 ? bz_clamp(first + i, DEPTH) : first) / BLOCK;
#if ZERO_BITS
        const bz_u32 zeros = in2[(bz_offset)(ROW2(row) + at / (8 / ZERO_BITS) * STEP2)];
        const bz_f32 zero = (bz_f32)(zeros >> at % (8 / ZERO_BITS) * ZERO_BITS & ((1u << ZERO_BITS) - 1));
#else
        const bz_f32 zero = (bz_f32)READ2(ROW2(row) + at * STEP2);
#endif
        w[i] = (w[i] - zero) * ((bz_f32)READ1(ROW1(row) + at * STEP1) * factor);
    }
    BZ_FOR (part, 16 / LANES) {
        PACKET packet = {{0}};
        const bz_f32 *x = w + part * LANES;
        PACK(packet, x)
        if (first + part * LANES < DEPTH)
            *(PACKET *)(out0 + row * DEPTH + first + part * LANES) = packet;
    }
}
