/* A matrix product, or a convolution seen as one. A block of 16 x 16 threads computes a tile of the result, each thread
 * TILE_M x TILE_N elements of it. The operands pass through shared memory 16 steps of K at a time, and the next 16 are
 * loaded meanwhile. A_ALONG_K and B_ALONG_K tell which way neighbouring threads should read them. */
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum { SIDE = 16, BLOCK_M = SIDE * TILE_M, BLOCK_N = SIDE * TILE_N };
    BZ_SHARED HELD a_tile[SIDE][BLOCK_M + 4];
    BZ_SHARED HELD b_tile[SIDE][BLOCK_N + 4];
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
    const bz_index tiles_m = (SIZE_M + BLOCK_M - 1) / BLOCK_M, tiles_n = (SIZE_N + BLOCK_N - 1) / BLOCK_N;
    if (blockIdx.x >= BATCHES * tiles_m * tiles_n)
        return;
    const bz_index first_n = blockIdx.x % tiles_n * BLOCK_N, first_m = blockIdx.x / tiles_n % tiles_m * BLOCK_M;
    const bz_index batch = blockIdx.x / tiles_n / tiles_m, fast = threadIdx.x % SIDE, slow = threadIdx.x / SIDE;
    const bz_index a_k = A_ALONG_K ? fast : slow, a_m = A_ALONG_K ? slow : fast;
    const bz_index b_k = B_ALONG_K ? fast : slow, b_n = B_ALONG_K ? slow : fast;
    HELD sums[TILE_M][TILE_N], a[TILE_M], b[TILE_N];
    BZ_FOR (i, TILE_M)
        BZ_FOR (j, TILE_N)
            sums[i][j] = 0;
    for (bz_index first_k = 0; first_k < SIZE_K + SIDE; first_k += SIDE) {
        BZ_FOR (i, TILE_M) {
            const bz_index m = first_m + a_m + i * SIDE, k = first_k + a_k;
            a[i] = m < SIZE_M && k < SIZE_K ? (HELD)A(batch, m, k) : 0;
        }
        BZ_FOR (j, TILE_N) {
            const bz_index n = first_n + b_n + j * SIDE, k = first_k + b_k;
            b[j] = n < SIZE_N && k < SIZE_K ? (HELD)B(batch, k, n) : 0;
        }
        if (first_k != 0) {
            BZ_FOR (k, SIDE)
                BZ_FOR (i, TILE_M)
                    BZ_FOR (j, TILE_N) {
                        sums[i][j] = ADD(sums[i][j], MUL(a_tile[k][slow * TILE_M + i], b_tile[k][fast * TILE_N + j]));
                    }
            __syncthreads();
        }
        BZ_FOR (i, TILE_M)
            a_tile[a_k][a_m + i * SIDE] = a[i];
        BZ_FOR (j, TILE_N)
            b_tile[b_k][b_n + j * SIDE] = b[j];
        __syncthreads();
    }
    BZ_FOR (i, TILE_M)
        BZ_FOR (j, TILE_N) {
            const bz_index m = first_m + slow * TILE_M + i, n = first_n + fast * TILE_N + j;
            if (m < SIZE_M && n < SIZE_N) {
                const bz_index at = RESULT_OFFSET(batch, m, n);
                HELD y = sums[i][j];
#ifdef BIAS
                y += DECODE(BIAS[at % LAST_SIZE]);
#endif
#ifdef RESIDUAL
                y += DECODE(RESIDUAL[at]);
#endif
                out0[at] = ENCODE(ACTIVATE(y));
            }
        }
}
