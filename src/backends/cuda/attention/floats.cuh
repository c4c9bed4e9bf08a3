/* float32 attention in one pass over the keys, for compute capability 8.0 and later. Each product is three of TF32
 * parts, as in tensor_cores/floats.cuh, and no sum stays in the tensor cores for longer than a tile. */

typedef bz_u32 bz_element;
#include "backends/cuda/attention/warps.cuh"
#include "backends/cuda/tensor_cores/tf32.cuh"

template <class C> struct bz_flash_floats : bz_flash_warps<C> {
    BZ_USE_WARPS;
    static constexpr int OCTETS = KEYS / 8;

    float sums[SQUARES][4], largest[2], totals[2];

    template <int COUNT> struct parts {
        bz_u32 high[COUNT], low[COUNT];
        __device__ void split() {
            BZ_UNROLL for (int i = 0; i < COUNT; i++) bz_split_tf32(bz_f32_of_bits(high[i]), high[i], low[i]);
        }
    };

    /* By the 8 x 8 matrix in words `first` and `second` of b. */
    template <int COUNT>
    static __device__ void multiply(float *large, float *small, const parts<4> &a, const parts<COUNT> &b, int first, int second) {
        bz_mma_tf32(small, a.low, b.high[first], b.high[second]);
        bz_mma_tf32(large, a.high, b.high[first], b.high[second]);
        bz_mma_tf32(small, a.high, b.low[first], b.low[second]);
    }

    __device__ void begin() { largest[0] = largest[1] = -BZ_INFINITY; }

    template <bool IS_EDGE> __device__ void score(float (&scores)[OCTETS][4], int tile, int key_count) const {
        float small[OCTETS][4] = {};
        BZ_UNROLL for (int square = 0; square < SQUARES; square++) {
            parts<4> q, k;
            warps::template read_square<false>(q.high, own_rows(), square);
            q.split();
            BZ_UNROLL for (int j = 0; j < OCTETS; j += 2)
                if (!IS_EDGE || j * 8 < key_count) {
                    warps::template read_square<false>(k.high, keys_at(tile) + j * 8 * ROW_BYTES, square);
                    k.split();
                    multiply(scores[j], small[j], q, k, 0, 2);
                    multiply(scores[j + 1], small[j + 1], q, k, 1, 3);
                }
        }
        BZ_UNROLL for (int i = 0; i < 4 * OCTETS; i++) scores[i / 4][i % 4] += small[i / 4][i % 4];
    }

    /* A thread has the scores of two neighbouring keys, but gives the tensor cores the weights of two that are four
     * apart. The order within a sum is free, so it only reads the values to match. */
    template <bool IS_EDGE> __device__ void attend(int tile, int key_count) {
        float scores[OCTETS][4] = {}, factors[2];
        score<IS_EDGE>(scores, tile, key_count);
        BZ_UNROLL for (int half = 0; half < 2; half++) {
            factors[half] = bz_soften<C, KEYS, IS_EDGE>(p, scores[0] + 2 * half, largest[half], first_query + half * 8 + lane / 4, tile * KEYS);
            float total = 0;
            BZ_UNROLL for (int j = 0; j < OCTETS; j++) total += scores[j][2 * half] + scores[j][2 * half + 1];
            totals[half] = fmaf(totals[half], factors[half], total);
        }
        parts<4> weights[OCTETS];
        BZ_UNROLL for (int j = 0; j < OCTETS; j++) {
            BZ_UNROLL for (int i = 0; i < 4; i++) weights[j].high[i] = bz_bits_of_f32(scores[j][i % 2 * 2 + i / 2]);
            weights[j].split();
        }
        bz_u32 values = keys_at(tile) + (KEYS + lane % 4 * 2) * ROW_BYTES + lane / 4 * 4;
        constexpr int TOGETHER = SQUARES % 4 == 0 ? 4 : SQUARES % 2 == 0 ? 2 : 1; /* independent sums hide the latency */
        BZ_UNROLL for (int first = 0; first < SQUARES; first += TOGETHER) {
            float large[TOGETHER][4] = {}, small[TOGETHER][4] = {};
            BZ_UNROLL for (int j = 0; j < OCTETS; j++)
                BZ_UNROLL for (int n = 0; n < TOGETHER && (!IS_EDGE || j * 8 < key_count); n++) {
                    parts<2> v;
                    BZ_UNROLL for (int i = 0; i < 2; i++)
                        v.high[i] = bz_load_shared_word(values + (j * 8 + i) * ROW_BYTES + (first + n) * 32);
                    v.split();
                    multiply(large[n], small[n], weights[j], v, 0, 1);
                }
            BZ_UNROLL for (int i = 0; i < 4 * TOGETHER; i++) {
                float &sum = sums[first + i / 4][i % 4];
                sum = fmaf(sum, factors[i % 4 / 2], large[i / 4][i % 4] + small[i / 4][i % 4]);
            }
        }
    }

    __device__ void store() const {
        float checksum = 0;
        BZ_UNROLL for (int i = 0; i < 4 * SQUARES; i++) checksum += sums[i / 4][i % 4];
        if (bz_redo_if_nan<C>(p, checksum, first_query, 16))
            return;
        BZ_UNROLL for (int half = 0; half < 2; half++) {
            float total = totals[half] + __shfl_xor_sync(~0u, totals[half], 1);
            float inverse = bz_invert_total<C>(total + __shfl_xor_sync(~0u, total, 2));
            int query = first_query + half * 8 + lane / 4;
            bz_element *row = p.result + (((bz_i64)blockIdx.z * p.queries + query) * C::HEADS + blockIdx.y) * C::WIDTH + lane % 4 * 2;
            BZ_UNROLL for (int j = 0; j < SQUARES; j++)
                if (query < p.queries && j * 8 + lane % 4 * 2 < C::WIDTH)
                    *(bz_packet8 *)(row + j * 8) = {bz_bits_of_f32(sums[j][2 * half] * inverse), bz_bits_of_f32(sums[j][2 * half + 1] * inverse)};
        }
    }
};
