/* Takes the beats of an earlier launch out of the workspace. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    BZ_AWAIT_PREVIOUS();
    const bz_i64 at = (bz_i64)blockIdx.x * THREADS + threadIdx.x;
    if (at < LETTERS)
        ((bz_u64 *)workspace)[at] = 0;
}
