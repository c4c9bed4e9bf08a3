/* The tile interpreter's primitives beyond 32-bit lanes, as plain loops. They work in blocks of a known length, which
 * the compiler vectorises wherever the instruction set can. */
#include "backends/cpu/tile/primitives.h"
#include "backends/cpu/vector.h"

#include <math.h>

enum { BLOCK = 16, BYTE_BLOCK = 64 };

/* A block of bytes is longer, to fill the widest vector. */
BZ_INLINE int64_t block_length(int64_t first_size) { return first_size == 1 ? BYTE_BLOCK : BLOCK; }

/* An argument, read block by block. A uniform one is repeated into a block that stands still. */
typedef struct reader {
    const char *at;
    int64_t advance;
    int64_t repeated[BLOCK];
} reader;

BZ_INLINE void start_reading(reader *r, const bz_strip *s, int argument, int64_t size, int64_t block) {
    bool repeats = s->uniform >> argument & 1 && s->count > 1;
    for (int64_t i = 0; repeats && i < block; i++)
        memcpy((char *)r->repeated + i * size, s->in[argument], (size_t)size);
    r->at = repeats ? (const char *)r->repeated : s->in[argument];
    r->advance = repeats ? 0 : block * size;
}

typedef void block_function(void *out, const void *first, const void *second, const void *third, int64_t count);

/* `sizes` are those of the arguments' elements, with 0 past the last. */
BZ_INLINE void map_blocks(const bz_strip *s, block_function *f, const int64_t sizes[3], int64_t out_size) {
    const int64_t block = block_length(sizes[0]);
    reader in[3];
    BZ_UNROLL
    for (int k = 0; k < 3; k++)
        start_reading(&in[k], s, sizes[k] ? k : 0, sizes[k], block);
    const char *first = in[0].at, *second = in[1].at, *third = in[2].at;
    char *out = s->out;
    int64_t left = s->count;
    for (; left >= block; left -= block, out += block * out_size) {
        f(out, first, second, third, block);
        first += in[0].advance;
        second += in[1].advance;
        third += in[2].advance;
    }
    f(out, first, second, third, left);
}

/* The result may be written over an argument, but only element for element. Clang checks that by itself. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Defines the primitive `name`, whose `formula` is of the elements a, b and c. */
#define LOOP(name, arity, a_type, bc_type, out_type, formula)                                                         \
    BZ_INLINE void name##_block(void *out, const void *first, const void *second, const void *third, int64_t count) { \
        INDEPENDENT                                                                                                   \
        for (int64_t i = 0; i < count; i++) {                                                                         \
            a_type a = ((const a_type *)first)[i];                                                                    \
            bc_type b = (arity) > 1 ? ((const bc_type *)second)[i] : 0;                                               \
            bc_type c = (arity) > 2 ? ((const bc_type *)third)[i] : 0;                                                \
            (void)b, (void)c;                                                                                         \
            ((out_type *)out)[i] = (out_type)(formula);                                                               \
        }                                                                                                             \
    }                                                                                                                 \
    static void name(const bz_strip *s) {                                                                             \
        const int64_t sizes[] = {sizeof(a_type), (arity) > 1 ? sizeof(bc_type) : 0,                                   \
                                 (arity) > 2 ? sizeof(bc_type) : 0};                                                  \
        map_blocks(s, name##_block, sizes, sizeof(out_type));                                                         \
    }
#define UNARY(name, in_type, out_type, formula) LOOP(name, 1, in_type, in_type, out_type, formula)
#define BINARY(name, in_type, out_type, formula) LOOP(name, 2, in_type, in_type, out_type, formula)
#define SELECT(name, type) LOOP(name, 3, int32_t, type, type, a ? b : c)

#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

/* `combine` folds `count` elements into as many others. A long line is folded into a block, which is then halved. */
#define FOLDS(within, across, combine, type, formula)                                             \
    BZ_INLINE void combine(type out[restrict], const type in[restrict], int64_t count) {          \
        for (int64_t i = 0; i < count; i++) {                                                     \
            type a = out[i], b = in[i];                                                           \
            out[i] = (formula);                                                                   \
        }                                                                                         \
    }                                                                                             \
    static void within(void *out, const char *in, int64_t pitch, int64_t count, int64_t length) { \
        for (int64_t line = 0; line < count; line++) {                                            \
            const type *x = (const type *)(in + line * pitch);                                    \
            type total = x[0], partial[BLOCK];                                                    \
            int64_t at = 1;                                                                       \
            if (length >= 2 * BLOCK) {                                                            \
                memcpy(partial, x, sizeof partial);                                               \
                for (at = BLOCK; at + BLOCK <= length; at += BLOCK)                               \
                    combine(partial, x + at, BLOCK);                                              \
                BZ_EACH (turn, 4) {                                                               \
                    type upper[BLOCK / 2];                                                        \
                    memcpy(upper, partial + (BLOCK / 2 >> turn), sizeof upper >> turn);           \
                    combine(partial, upper, BLOCK / 2 >> turn);                                   \
                }                                                                                 \
                total = partial[0];                                                               \
            }                                                                                     \
            for (; at < length; at++)                                                             \
                combine(&total, x + at, 1);                                                       \
            ((type *)out)[line] = total;                                                          \
        }                                                                                         \
    }                                                                                             \
    static void across(void *out, const char *in, int64_t pitch, int64_t count, int64_t length) { \
        memcpy(out, in, (size_t)length * sizeof(type));                                           \
        for (int64_t line = 1; line < count; line++) {                                            \
            const type *x = (const type *)(in + line * pitch);                                    \
            int64_t at = 0;                                                                       \
            for (; at + BLOCK <= length; at += BLOCK)                                             \
                combine((type *)out + at, x + at, BLOCK);                                         \
            combine((type *)out + at, x + at, length - at);                                       \
        }                                                                                         \
    }

/* As many int64 as a vector holds. */
typedef int64_t longs __attribute__((vector_size(4 * BZ_LANES), aligned(8), may_alias));
typedef uint64_t wrapping_longs __attribute__((vector_size(4 * BZ_LANES), aligned(8), may_alias));
enum { LONGS = BZ_LANES / 2 };

/* Whole vectors of indices that are in range take the quick way. Bit 63 of `faults` marks any that is not. */
static void check_indices(const bz_strip *s) {
    const int64_t *in = s->in[0], size = *(const int64_t *)s->in[1];
    int64_t *out = s->out, at = 0, count = (s->uniform & 3) == 2 && size >= 0 ? s->count : 0;
    for (; at + BLOCK <= count; at += BLOCK) {
        wrapping_longs indices[BLOCK / LONGS], faults = {0};
        BZ_EACH (i, BLOCK / LONGS) {
            longs index = ((const longs *)(in + at))[i];
            indices[i] = (wrapping_longs)index + (wrapping_longs)((index < 0) & size);
            faults |= indices[i] | ((uint64_t)size - 1 - indices[i]);
        }
        if (bz_vany(bz_vless_int(bz_vsplat_int(0), (bz_ints)(faults >> 63))))
            break;
        BZ_EACH (i, BLOCK / LONGS)
            ((wrapping_longs *)(out + at))[i] = indices[i];
    }
    bz_check_indices(s, at, s->count);
}

static void count_from(int64_t *out, int64_t start, int64_t slope, int64_t count) {
    static const uint64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    wrapping_longs next = (uint64_t)start + *(const wrapping_longs *)numbers * (uint64_t)slope;
    int64_t at = 0;
    for (; at + LONGS <= count; at += LONGS, next += LONGS * (uint64_t)slope)
        *(wrapping_longs *)(out + at) = next;
    for (; at < count; at++)
        out[at] = start + at * slope;
}

static void scale(int64_t *out, const int64_t *in, int64_t factor, bool adds, int64_t count) {
    int64_t at = 0;
    for (; at + LONGS <= count; at += LONGS) {
        wrapping_longs product = *(const wrapping_longs *)(in + at) * (uint64_t)factor;
        if (adds)
            product += *(wrapping_longs *)(out + at);
        *(wrapping_longs *)(out + at) = product;
    }
    for (; at < count; at++)
        out[at] = (adds ? out[at] : 0) + in[at] * factor;
}

/* clang-format off */
UNARY(neg_doubles, double, double, -a)
UNARY(abs_doubles, double, double, fabs(a))
UNARY(sqrt_doubles, double, double, sqrt(a))
UNARY(relu_doubles, double, double, a < 0 ? 0 : a)
BINARY(add_doubles, double, double, a + b)
BINARY(sub_doubles, double, double, a - b)
BINARY(mul_doubles, double, double, a * b)
BINARY(div_doubles, double, double, a / b)
BINARY(min_doubles, double, double, SMALLER(a, b))
BINARY(max_doubles, double, double, LARGER(a, b))
BINARY(equal_doubles, double, int32_t, a == b)
BINARY(less_doubles, double, int32_t, a < b)
BINARY(less_equal_doubles, double, int32_t, a <= b)

UNARY(neg_longs, uint64_t, uint64_t, -a)
UNARY(abs_longs, int64_t, uint64_t, a < 0 ? -(uint64_t)a : (uint64_t)a)
UNARY(sign_longs, int64_t, int64_t, (a > 0) - (a < 0))
UNARY(sign_unsigned, uint64_t, uint64_t, a != 0)
UNARY(relu_longs, int64_t, int64_t, a < 0 ? 0 : a)
UNARY(same_unsigned, uint64_t, uint64_t, a)
UNARY(not_longs, uint64_t, uint64_t, ~a)
BINARY(min_unsigned, uint64_t, uint64_t, a < b ? a : b)
BINARY(max_unsigned, uint64_t, uint64_t, a > b ? a : b)
BINARY(shift_left_longs, uint64_t, uint64_t, a << (b & 63) & -(uint64_t)(b < 64))
BINARY(shift_right_longs, int64_t, int64_t, a >> ((uint64_t)b < 64 ? b : 63))
BINARY(add_longs, uint64_t, uint64_t, a + b)
BINARY(sub_longs, uint64_t, uint64_t, a - b)
BINARY(mul_longs, uint64_t, uint64_t, a * b)
BINARY(and_longs, uint64_t, uint64_t, a & b)
BINARY(or_longs, uint64_t, uint64_t, a | b)
BINARY(xor_longs, uint64_t, uint64_t, a ^ b)
BINARY(equal_longs, uint64_t, int32_t, a == b)
BINARY(min_longs, int64_t, int64_t, a < b ? a : b)
BINARY(max_longs, int64_t, int64_t, a > b ? a : b)
BINARY(less_longs, int64_t, int32_t, a < b)
BINARY(less_equal_longs, int64_t, int32_t, a <= b)
BINARY(less_unsigned, uint64_t, int32_t, a < b)
BINARY(less_equal_unsigned, uint64_t, int32_t, a <= b)
BINARY(shift_right_unsigned, uint64_t, uint64_t, a >> (b & 63) & -(uint64_t)(b < 64))
BINARY(random_longs, uint64_t, uint64_t, bz_random_bits(a, b))
UNARY(not_bools, int32_t, int32_t, !a)
UNARY(wrap_bools, int32_t, int32_t, a != 0)
UNARY(wrap_longs, uint64_t, uint64_t, a & UINT32_MAX)

UNARY(not_truths, uint8_t, uint8_t, !a)
BINARY(and_truths, uint8_t, uint8_t, (a != 0) & (b != 0))
BINARY(or_truths, uint8_t, uint8_t, (a | b) != 0)
BINARY(xor_truths, uint8_t, uint8_t, !a ^ !b)
UNARY(not_bytes, uint8_t, uint8_t, ~a)
BINARY(add_bytes, uint8_t, uint8_t, a + b)
BINARY(sub_bytes, uint8_t, uint8_t, a - b)
BINARY(mul_bytes, uint8_t, uint8_t, a * b)
BINARY(and_bytes, uint8_t, uint8_t, a & b)
BINARY(or_bytes, uint8_t, uint8_t, a | b)
BINARY(xor_bytes, uint8_t, uint8_t, a ^ b)
BINARY(min_uint8s, uint8_t, uint8_t, a < b ? a : b)
BINARY(max_uint8s, uint8_t, uint8_t, a > b ? a : b)
BINARY(min_int8s, int8_t, int8_t, a < b ? a : b)
BINARY(max_int8s, int8_t, int8_t, a > b ? a : b)

SELECT(select_bytes, uint8_t)
SELECT(select_shorts, uint16_t)
SELECT(select_longs, uint64_t)

FOLDS(sum_within_doubles, sum_across_doubles, sum_into_doubles, double, a + b)
FOLDS(product_within_doubles, product_across_doubles, product_into_doubles, double, a * b)
FOLDS(max_within_doubles, max_across_doubles, max_into_doubles, double, LARGER(a, b))
FOLDS(min_within_doubles, min_across_doubles, min_into_doubles, double, SMALLER(a, b))
FOLDS(sum_within_ints, sum_across_ints, sum_into_ints, uint32_t, a + b)
FOLDS(product_within_ints, product_across_ints, product_into_ints, uint32_t, a * b)
FOLDS(max_within_ints, max_across_ints, max_into_ints, int32_t, a > b ? a : b)
FOLDS(min_within_ints, min_across_ints, min_into_ints, int32_t, a < b ? a : b)
FOLDS(sum_within_longs, sum_across_longs, sum_into_longs, uint64_t, a + b)
FOLDS(product_within_longs, product_across_longs, product_into_longs, uint64_t, a * b)
FOLDS(max_within_longs, max_across_longs, max_into_longs, int64_t, a > b ? a : b)
FOLDS(min_within_longs, min_across_longs, min_into_longs, int64_t, a < b ? a : b)
FOLDS(max_within_unsigned, max_across_unsigned, max_into_unsigned, uint64_t, a > b ? a : b)
FOLDS(min_within_unsigned, min_across_unsigned, min_into_unsigned, uint64_t, a < b ? a : b)

const bz_loop_primitives BZ_ISA_NAME(bz_tile_loops) = {
    .maps = {
        [BZ_RANDOM]      = {NULL, NULL, random_longs},
        [BZ_NEG]         = {neg_doubles, neg_longs, neg_longs},
        [BZ_ABS]         = {abs_doubles, abs_longs, same_unsigned},
        [BZ_SIGN]        = {NULL, sign_longs, sign_unsigned},
        [BZ_NOT]         = {NULL, not_longs, not_longs},
        [BZ_SQRT]        = {sqrt_doubles},
        [BZ_RELU]        = {relu_doubles, relu_longs, same_unsigned},
        [BZ_ADD]         = {add_doubles, add_longs, add_longs},
        [BZ_SUB]         = {sub_doubles, sub_longs, sub_longs},
        [BZ_MUL]         = {mul_doubles, mul_longs, mul_longs},
        [BZ_DIV]         = {div_doubles},
        [BZ_MIN]         = {min_doubles, min_longs, min_unsigned},
        [BZ_MAX]         = {max_doubles, max_longs, max_unsigned},
        [BZ_AND]         = {NULL, and_longs, and_longs},
        [BZ_OR]          = {NULL, or_longs, or_longs},
        [BZ_XOR]         = {NULL, xor_longs, xor_longs},
        [BZ_SHIFT_LEFT]  = {NULL, shift_left_longs, shift_left_longs},
        [BZ_SHIFT_RIGHT] = {NULL, shift_right_longs, shift_right_unsigned},
        [BZ_INDEX]       = {NULL, check_indices},
        [BZ_EQUAL]       = {equal_doubles, equal_longs, equal_longs},
        [BZ_LESS]        = {less_doubles, less_longs, less_unsigned},
        [BZ_LESS_EQUAL]  = {less_equal_doubles, less_equal_longs, less_equal_unsigned},
    },
    .on_bytes = {
        [BZ_NOT] = {not_truths, not_bytes, not_bytes},
        [BZ_ADD] = {NULL, add_bytes, add_bytes},
        [BZ_SUB] = {NULL, sub_bytes, sub_bytes},
        [BZ_MUL] = {NULL, mul_bytes, mul_bytes},
        [BZ_MIN] = {and_truths, min_uint8s, min_int8s},
        [BZ_MAX] = {or_truths, max_uint8s, max_int8s},
        [BZ_AND] = {and_truths, and_bytes, and_bytes},
        [BZ_OR]  = {or_truths, or_bytes, or_bytes},
        [BZ_XOR] = {xor_truths, xor_bytes, xor_bytes},
    },
    .folds = {
        [BZ_REDUCE_SUM] = {{sum_within_doubles, sum_across_doubles}, {sum_within_longs, sum_across_longs},
                           {sum_within_longs, sum_across_longs}, {sum_within_ints, sum_across_ints}},
        [BZ_REDUCE_PRODUCT] = {{product_within_doubles, product_across_doubles}, {product_within_longs, product_across_longs},
                               {product_within_longs, product_across_longs}, {product_within_ints, product_across_ints}},
        [BZ_REDUCE_MAX] = {{max_within_doubles, max_across_doubles}, {max_within_longs, max_across_longs},
                           {max_within_unsigned, max_across_unsigned}, {max_within_ints, max_across_ints}},
        [BZ_REDUCE_MIN] = {{min_within_doubles, min_across_doubles}, {min_within_longs, min_across_longs},
                           {min_within_unsigned, min_across_unsigned}, {min_within_ints, min_across_ints}},
    },
    .not_bools = not_bools, .wrap_bools = wrap_bools, .wrap_uint32s = wrap_longs,
    .select_bytes = select_bytes, .select_shorts = select_shorts, .select_longs = select_longs,
    .count = count_from, .scale = scale,
};
/* clang-format on */
