/* The inner loops of the general kernels, for each compute type. */
#include "backends/cpu/general/general.h"
#include "backends/cpu/vector.h"

enum { BYTES = 4 * BZ_LANES, UNROLL = 4 };

#define PRODUCTS(add_dot, add_scaled, type)                                                                 \
    static void add_dot(void *sum, const void *first, const void *second, int64_t length) {                 \
        typedef type vector __attribute__((vector_size(BYTES), aligned(sizeof(type)), may_alias));          \
        const int lanes = BYTES / sizeof(type);                                                             \
        const type *a = first, *b = second;                                                                 \
        vector sums = {0};                                                                                  \
        type total = 0;                                                                                     \
        int64_t i = 0;                                                                                      \
        for (; i + lanes <= length; i += lanes)                                                             \
            sums += *(const vector *)(a + i) * *(const vector *)(b + i);                                    \
        for (int lane = 0; i > 0 && lane < lanes; lane++)                                                   \
            total += sums[lane];                                                                            \
        for (; i < length; i++)                                                                             \
            total += a[i] * b[i];                                                                           \
        *(type *)sum += total;                                                                              \
    }                                                                                                       \
    static void add_scaled(void *sum, const void *factors, const void *lines, int64_t pitch, int64_t count, \
                           int64_t length) {                                                                \
        typedef type vector __attribute__((vector_size(BYTES), aligned(sizeof(type)), may_alias));          \
        const int64_t block = UNROLL * (BYTES / sizeof(type));                                              \
        const type *factor = factors, *in = lines;                                                          \
        __typeof__(type) *out = sum;                                                                        \
        int64_t at = 0;                                                                                     \
        for (; at + block <= length; at += block) {                                                         \
            vector sums[UNROLL] = {0};                                                                      \
            for (int64_t line = 0; line < count; line++) {                                                  \
                BZ_UNROLL                                                                                   \
                for (int k = 0; k < UNROLL; k++)                                                            \
                    sums[k] += factor[line] * ((const vector *)(in + line * pitch + at))[k];                \
            }                                                                                               \
            BZ_UNROLL                                                                                       \
            for (int k = 0; k < UNROLL; k++)                                                                \
                ((vector *)(out + at))[k] += sums[k];                                                       \
        }                                                                                                   \
        for (; at < length; at++) {                                                                         \
            type total = 0;                                                                                 \
            for (int64_t line = 0; line < count; line++)                                                    \
                total += factor[line] * in[line * pitch + at];                                              \
            out[at] += total;                                                                               \
        }                                                                                                   \
    }

/* Without branches, and in blocks of a known length, which the compiler vectorises. */
#define CHALLENGE(name, block_name, type, beats)                                                      \
    BZ_INLINE void block_name(type best[restrict], int64_t winners[restrict], const type x[restrict], \
                              int64_t position, int64_t length) {                                     \
        for (int64_t i = 0; i < length; i++) {                                                        \
            type a = x[i], b = best[i];                                                               \
            int32_t wins = (beats);                                                                   \
            best[i] = wins ? a : b;                                                                   \
            winners[i] ^= (winners[i] ^ position) & -(int64_t)wins;                                   \
        }                                                                                             \
    }                                                                                                 \
    static void name(void *best, int64_t *winners, const void *x, int64_t position, int64_t length) { \
        int64_t at = 0;                                                                               \
        for (; at + BZ_LANES <= length; at += BZ_LANES)                                               \
            block_name((type *)best + at, winners + at, (const type *)x + at, position, BZ_LANES);    \
        block_name((type *)best + at, winners + at, (const type *)x + at, position, length - at);     \
    }

/* clang-format off */
PRODUCTS(dot_floats, scale_floats, float)
PRODUCTS(dot_doubles, scale_doubles, double)
PRODUCTS(dot_ints, scale_ints, uint32_t)
PRODUCTS(dot_longs, scale_longs, uint64_t)
CHALLENGE(challenge_floats, challenge_float_block, float, !(a <= b) & (b == b))
CHALLENGE(challenge_doubles, challenge_double_block, double, !(a <= b) & (b == b))
CHALLENGE(challenge_ints, challenge_int_block, int32_t, a > b)
CHALLENGE(challenge_longs, challenge_long_block, int64_t, a > b)
CHALLENGE(challenge_unsigned, challenge_unsigned_block, uint64_t, a > b)
/* clang-format on */

const bz_line_table BZ_ISA_NAME(bz_general_lines) = {{
    [BRAZE_FLOAT32] = {dot_floats, scale_floats, challenge_floats},
    [BRAZE_FLOAT64] = {dot_doubles, scale_doubles, challenge_doubles},
    [BRAZE_INT32] = {dot_ints, scale_ints, challenge_ints},
    [BRAZE_INT64] = {dot_longs, scale_longs, challenge_longs},
    [BRAZE_UINT64] = {dot_longs, scale_longs, challenge_unsigned},
}};
