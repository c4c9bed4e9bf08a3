/* Joins the softmaxes that decode/query.cuh left for the splits of each head. A thread makes one element. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index id = (bz_index)blockIdx.x * THREADS + threadIdx.x, head = id / WIDTH;
    if (head >= SIZE_B * SIZE_H)
        return;
    bz_f32 top = -BZ_INFINITY, sum = 0, total = 0;
    BZ_FOR (split, SPLITS)
        top = bz_max_f32(top, PART(head, split)[WIDTH]);
    BZ_FOR (split, SPLITS) {
        const bz_f32 *part = PART(head, split), weight = bz_exp_f32(part[WIDTH] - SHIFT(top));
        sum += part[id % WIDTH] * weight;
        total += part[WIDTH + 1] * weight;
    }
    out0[id] = RESULT(sum, total);
}
