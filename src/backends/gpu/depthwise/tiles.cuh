/* A depthwise convolution. A thread computes TILE_H x TILE_W positions of LANES channels in registers, so that each
 * element that it loads and widens serves every window over it. Everything is unrolled, and the compiler drops what no
 * window uses. The weights are float32, as [tap][channel]. */
#define LOAD_WEIGHTS(ky)                                                                                         \
    BZ_FOR (kx, KERNEL_W)                                                                                        \
        BZ_FOR (k, LANES / WEIGHT_LANES) {                                                                       \
            const WEIGHT_PACKET loaded = ((const WEIGHT_PACKET *)(filter + ((ky)*KERNEL_W + kx) * CHANNELS))[k]; \
            BZ_FOR (l, WEIGHT_LANES)                                                                             \
                weights[ky][kx][k * WEIGHT_LANES + l] = bz_f32_of_bits(loaded.w[l]);                             \
        }
BZ_KERNEL(THREADS) BZ_ENTRY(PARAMETERS) {
    INDEX_TYPES
    enum {
        SPAN_H = (TILE_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1,
        SPAN_W = (TILE_W - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1
    };
    const bz_index id = (bz_index)BZ_BLOCK(backwards) * THREADS + threadIdx.x;
    const bz_index channel = id % (CHANNELS / LANES) * LANES, tile = id / (CHANNELS / LANES);
    const bz_u32 *filter = (const bz_u32 *)in1 + channel;
    const PACKET zeros = {{0}};
    float weights[KERNEL_H][KERNEL_W][LANES], sums[TILE_H][TILE_W][LANES];
    PACKET bias = zeros;
#if PRELOAD
    BZ_FOR (ky, KERNEL_H)
        LOAD_WEIGHTS(ky)
#endif
#if defined(BIAS) && BIAS_IS_CONSTANT
    bias = *(const PACKET *)(BIAS + channel);
#endif
    BZ_AWAIT_PREVIOUS();
    READ_EXTENTS
#if defined(BIAS) && !BIAS_IS_CONSTANT
    bias = *(const PACKET *)(BIAS + channel);
#endif
    const bz_index tiles_w = (Y_W + TILE_W - 1) / TILE_W, tiles_h = (Y_H + TILE_H - 1) / TILE_H;
    if (tile >= BATCH * tiles_h * tiles_w)
        return;
    const bz_index first_x = tile % tiles_w * TILE_W, first_y = tile / tiles_w % tiles_h * TILE_H;
    const bz_index image = tile / tiles_w / tiles_h;
    const bz_index top = first_y * STRIDE_H - BEFORE_H, left = first_x * STRIDE_W - BEFORE_W;
    const bz_i64 corner = (bz_offset)(image * X_IMAGE + top * X_ROW + left * X_COLUMN + channel);

    /* Rows are requested AHEAD rows before they are used. */
    PACKET rows[SPAN_H][SPAN_W];
    BZ_FOR (i, TILE_H)
        BZ_FOR (j, TILE_W)
            BZ_FOR (l, LANES)
                sums[i][j][l] = TAKE(bias, l);
    BZ_FOR (step, SPAN_H + AHEAD) {
        if (step < SPAN_H) {
            BZ_FOR (c, SPAN_W) {
                rows[step][c] = zeros;
                if ((top + step < X_H) & (left + c < X_W))
                    rows[step][c] =
                        *(const PACKET *)(in0 + (corner + step * (bz_offset)X_ROW + c * (bz_offset)X_COLUMN));
            }
#if !PRELOAD
            if (step % DILATION_H == 0 && step / DILATION_H < KERNEL_H)
                LOAD_WEIGHTS(step / DILATION_H)
#endif
        }
        const int r = step - AHEAD;
        BZ_FOR (i, TILE_H) {
            const int reach = r - i * STRIDE_H, ky = reach / DILATION_H;
            if (reach >= 0 && reach % DILATION_H == 0 && ky < KERNEL_H) {
                BZ_FOR (kx, KERNEL_W)
                    BZ_FOR (j, TILE_W)
                        BZ_FOR (l, LANES) {
                            sums[i][j][l] += TAKE(rows[r][j * STRIDE_W + kx * DILATION_W], l) * weights[ky][kx][l];
                        }
            }
        }
    }

    const bz_i64 first = ((image * Y_H + first_y) * Y_W + first_x) * CHANNELS + channel;
#define EACH_RESULT        \
    BZ_FOR (i, TILE_H)     \
        BZ_FOR (j, TILE_W) \
            if ((Y_H % TILE_H == 0 || first_y + i < Y_H) & (Y_W % TILE_W == 0 || first_x + j < Y_W))
#ifdef RESIDUAL
    PACKET residuals[TILE_H][TILE_W];
    BZ_FOR (i, TILE_H)
        BZ_FOR (j, TILE_W)
            residuals[i][j] = zeros;
    EACH_RESULT residuals[i][j] = *(const PACKET *)(RESIDUAL + first + (i * Y_W + j) * CHANNELS);
    BZ_FOR (i, TILE_H)
        BZ_FOR (j, TILE_W)
            BZ_FOR (l, LANES)
                sums[i][j][l] += TAKE(residuals[i][j], l);
#endif
    EACH_RESULT {
        float results[LANES];
        BZ_FOR (l, LANES)
            results[l] = ACTIVATE(sums[i][j][l]);
        PACKET packet = zeros;
        PACK(packet, results)
        *(PACKET *)(out0 + first + (i * Y_W + j) * CHANNELS) = packet;
    }
}
#undef LOAD_WEIGHTS
#undef EACH_RESULT
