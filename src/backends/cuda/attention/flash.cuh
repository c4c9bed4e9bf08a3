/* 16-bit attention in one pass over the keys, for compute capability 7.5 and later.
 * Each warp keeps its queries, their running maximum and sum, and their results in registers. */

typedef bz_u16 bz_element;
#include "backends/cuda/attention/warps.cuh"

template <class C> struct bz_flash : bz_flash_warps<C> {
    BZ_USE_WARPS;
    static constexpr bz_u32 ONES = C::IS_BFLOAT ? 0x3f803f80 : 0x3c003c00;

    bz_u32 q[C::BLOCKS][SQUARES][4];
    /* The last of the sums is over values of 1: the total of the weights as they were rounded, for no more additions. */
    float sums[C::BLOCKS][2 * SQUARES + 1][4], largest[C::BLOCKS][2];

    static __device__ void multiply(float *d, const bz_u32 *a, bz_u32 b0, bz_u32 b1) { bz_mma_halves<C::IS_BFLOAT>(d, a, b0, b1); }

    __device__ void begin() {
        BZ_UNROLL for (int row = 0; row < 2 * C::BLOCKS; row++) largest[row / 2][row % 2] = -BZ_INFINITY;
        BZ_UNROLL for (int i = 0; i < C::BLOCKS * SQUARES; i++)
            warps::template read_square<false>(q[i / SQUARES][i % SQUARES], own_rows() + i / SQUARES * 16 * ROW_BYTES, i % SQUARES);
    }

    template <bool IS_EDGE> __device__ void attend(int tile, int key_count) {
        float scores[C::BLOCKS][KEYS / 8][4] = {};
        BZ_UNROLL for (int j = 0; j < KEYS / 16; j++)
            if (!IS_EDGE || j * 16 < key_count)
                BZ_UNROLL for (int square = 0; square < SQUARES; square++) {
                    bz_u32 k[4];
                    warps::template read_square<false>(k, keys_at(tile) + j * 16 * ROW_BYTES, square);
                    BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) {
                        multiply(scores[block][2 * j], q[block][square], k[0], k[2]);
                        multiply(scores[block][2 * j + 1], q[block][square], k[1], k[3]);
                    }
                }
        BZ_UNROLL for (int row = 0; row < 2 * C::BLOCKS; row++) {
            int block = row / 2, half = row % 2, query = first_query + row * 8 + lane / 4;
            float factor = bz_soften<C, KEYS, IS_EDGE>(p, scores[block][0] + 2 * half, largest[block][half], query, tile * KEYS);
            BZ_UNROLL for (int i = 0; i <= 4 * SQUARES; i++) sums[block][i / 2][2 * half + i % 2] *= factor;
        }
        BZ_UNROLL for (int j = 0; j < KEYS / 16; j++)
            if (!IS_EDGE || j * 16 < key_count) {
                bz_u32 weights[C::BLOCKS][4];
                BZ_UNROLL for (int i = 0; i < 4 * C::BLOCKS; i++) {
                    const float *pair = scores[i / 4][2 * j + i % 4 / 2] + i % 2 * 2;
                    weights[i / 4][i % 4] = C::encode(pair[0], pair[1]);
                }
                BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) multiply(sums[block][2 * SQUARES], weights[block], ONES, ONES);
                BZ_UNROLL for (int square = 0; square < SQUARES; square++) {
                    bz_u32 v[4];
                    warps::template read_square<true>(v, keys_at(tile) + (KEYS + j * 16) * ROW_BYTES, square);
                    BZ_UNROLL for (int block = 0; block < C::BLOCKS; block++) {
                        multiply(sums[block][2 * square], weights[block], v[0], v[1]);
                        multiply(sums[block][2 * square + 1], weights[block], v[2], v[3]);
                    }
                }
            }
    }

    /* Through the warp's own rows of shared memory, so that the stores are whole lines. */
    __device__ void store() const {
        float checksum = 0;
        BZ_UNROLL for (int i = 0; i < 8 * SQUARES * C::BLOCKS; i++) checksum += sums[i / (8 * SQUARES)][i / 4 % (2 * SQUARES)][i % 4];
        if (bz_redo_if_nan<C>(p, checksum, first_query, 16 * C::BLOCKS))
            return;
        __syncwarp(); /* the queries were read from there */
        BZ_UNROLL for (int row = 0; row < 2 * C::BLOCKS; row++) {
            float inverse = bz_invert_total<C>(sums[row / 2][2 * SQUARES][row % 2 * 2]);
            BZ_UNROLL for (int j = 0; j < 2 * SQUARES; j++) {
                const float *pair = sums[row / 2][j] + row % 2 * 2;
                bz_store_shared_word(own_rows() + (row * 8 + lane / 4) * ROW_BYTES + j * 16 + lane % 4 * 4, C::encode(pair[0] * inverse, pair[1] * inverse));
            }
        }
        __syncwarp();
        BZ_UNROLL for (int base = 0; base < 32 * C::BLOCKS * SQUARES; base += 32) {
            int row = (bz_u32)(base + lane) / (2 * SQUARES), piece = (bz_u32)(base + lane) % (2 * SQUARES);
            bz_packet16 packet;
            bz_load_shared(packet.w, own_rows() + row * ROW_BYTES + piece * 16);
            bz_i64 head = ((bz_i64)blockIdx.z * p.queries + first_query + row) * C::HEADS + blockIdx.y;
            if (first_query + row < p.queries && piece * 8 < C::WIDTH)
                *(bz_packet16 *)(p.result + head * C::WIDTH + piece * 8) = packet;
        }
    }
};
