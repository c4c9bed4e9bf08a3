/* The tile interpreter's primitives on 32-bit lanes. Integers travel as bz_floats too, by their bits. */
#include "backends/cpu/tile/primitives.h"
#include "backends/cpu/vector_math.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

extern const bz_conversion BZ_ISA_NAME(bz_tile_conversions)[];

typedef bz_floats unary(bz_floats x);
typedef bz_floats binary(bz_floats a, bz_floats b);

BZ_INLINE bz_floats repeat(const void *element) {
    int32_t bits;
    memcpy(&bits, element, sizeof bits);
    return (bz_floats)bz_vsplat_int(bits);
}

/* Moves on to the strip after the one numbered `line`. False if there is none. */
BZ_INLINE bool next_line(bz_strip *s, int64_t line, int arity) {
    if (!s->lines || line + 1 == s->lines->count)
        return false;
    s->out = (char *)s->out + s->lines->out_pitch;
    BZ_EACH (k, arity)
        s->in[k] = (const char *)s->in[k] + (s->lines->hops[k] ? s->lines->hops[k][line] : s->lines->pitches[k]);
    return true;
}

BZ_INLINE void map_unary_line(const bz_strip *s, unary *f) {
    const float *x = s->in[0];
    float *out = s->out;
    int64_t i = 0, count = s->count;
    for (; i + 2 * BZ_LANES <= count; i += 2 * BZ_LANES) { /* two chains at once hide a polynomial's latency */
        bz_floats first = f(bz_vload(x + i)), second = f(bz_vload(x + i + BZ_LANES));
        bz_vstore(out + i, first);
        bz_vstore(out + i + BZ_LANES, second);
    }
    for (; i < count; i += BZ_LANES)
        bz_vstore_up_to(out + i, f(bz_vload_up_to(x + i, count - i)), count - i);
}

BZ_INLINE void map_unary(const bz_strip *strip, unary *f) {
    bz_strip s = *strip;
    int64_t line = 0;
    do
        map_unary_line(&s, f);
    while (next_line(&s, line++, 1));
}

BZ_INLINE void map_binary_line(const bz_strip *s, binary *f, unsigned uniform) {
    const float *a = s->in[0], *b = s->in[1];
    float *out = s->out;
    bz_floats same = uniform ? repeat(uniform == 1 ? a : b) : bz_vzero();
    int64_t i = 0, count = s->count;
    for (; i + 4 * BZ_LANES <= count; i += 4 * BZ_LANES) {
        BZ_UNROLL
        for (int k = 0; k < 4 * BZ_LANES; k += BZ_LANES)
            bz_vstore(out + i + k,
                      f(uniform == 1 ? same : bz_vload(a + i + k), uniform == 2 ? same : bz_vload(b + i + k)));
    }
    for (; i < count; i += BZ_LANES) {
        bz_floats first = uniform == 1 ? same : bz_vload_up_to(a + i, count - i);
        bz_vstore_up_to(out + i, f(first, uniform == 2 ? same : bz_vload_up_to(b + i, count - i)), count - i);
    }
}

BZ_INLINE void map_binary_as(const bz_strip *strip, binary *f, unsigned uniform) {
    bz_strip s = *strip;
    int64_t line = 0;
    do
        map_binary_line(&s, f, uniform);
    while (next_line(&s, line++, 2));
}

BZ_INLINE void map_binary(const bz_strip *s, binary *f) {
    if (s->uniform & 1)
        map_binary_as(s, f, 1);
    else if (s->uniform & 2)
        map_binary_as(s, f, 2);
    else
        map_binary_as(s, f, 0);
}

BZ_INLINE bz_floats truth(bz_mask mask) { return bz_vselect(mask, (bz_floats)bz_vsplat_int(1), bz_vzero()); }
BZ_INLINE bz_mask int_less(bz_floats a, bz_floats b) { return bz_vless_int((bz_ints)a, (bz_ints)b); }
BZ_INLINE bz_mask int_zero(bz_floats x) { return bz_vequal_int((bz_ints)x, bz_vsplat_int(0)); }

/* Each row defines a function on vectors, and the primitive that applies it to a strip. */
#define UNARY(primitive, function, formula)                                    \
    BZ_INLINE bz_floats function(bz_floats x) { return (bz_floats)(formula); } \
    static void primitive(const bz_strip *s) { map_unary(s, function); }
#define BINARY(primitive, function, formula)                                                \
    BZ_INLINE bz_floats function(bz_floats a, bz_floats b) { return (bz_floats)(formula); } \
    static void primitive(const bz_strip *s) { map_binary(s, function); }

/* clang-format off */
UNARY(neg_floats, negative, -x)
UNARY(abs_floats, absolute, bz_vabs(x))
UNARY(sign_floats, sign, bz_vselect(bz_vless(bz_vzero(), bz_vabs(x)), bz_vcopysign(bz_vsplat(1), x), x))
UNARY(floor_floats, round_down, bz_vfloor(x))
UNARY(ceil_floats, round_up, bz_vceil(x))
UNARY(round_floats, round_nearest, bz_vround(x))
UNARY(sqrt_floats, square_root, bz_vsqrt(x))
UNARY(exp_floats, exponential, bz_vexp_precise(x))
UNARY(log_floats, logarithm, bz_vlog(x))
UNARY(expm1_floats, exponential_less_one, bz_vexpm1(x))
UNARY(log1p_floats, logarithm_of_one_more, bz_vlog1p(x))
UNARY(asin_floats, arcsine, bz_vasin(x))
UNARY(acos_floats, arccosine, bz_vacos(x))
UNARY(atan_floats, arctangent, bz_vatan(x))
UNARY(tanh_floats, hyperbolic_tangent, bz_vtanh(x))
UNARY(sin_floats, sine, bz_vsin(x))
UNARY(cos_floats, cosine, bz_vcos(x))
UNARY(erf_floats, error_function, bz_verf(x))
UNARY(relu_floats, relu, bz_vmax(bz_vzero(), x))
UNARY(sigmoid_floats, sigmoid, bz_vsigmoid(x))
UNARY(silu_floats, silu, bz_vsilu(x))
UNARY(hard_swish_floats, hard_swish, bz_vhard_swish(x))
UNARY(gelu_floats, gelu, bz_vgelu(x))
UNARY(gelu_tanh_floats, gelu_tanh, bz_vgelu_tanh(x))
BINARY(add_floats, sum, a + b)
BINARY(sub_floats, difference, a - b)
BINARY(mul_floats, product, a * b)
BINARY(div_floats, quotient, a / b)
BINARY(min_floats, smaller, bz_vmin_nan(a, b))
BINARY(max_floats, larger, bz_vmax_nan(a, b))
BINARY(equal_floats, equal, truth(bz_vequal(a, b)))
BINARY(less_floats, less, truth(bz_vless(a, b)))
BINARY(less_equal_floats, less_equal, truth(bz_vless_equal(a, b)))

UNARY(neg_ints, int_negative, -(bz_bits)x)
UNARY(abs_ints, int_absolute, bz_vselect(int_less(x, bz_vzero()), int_negative(x), x))
UNARY(not_ints, int_inverse, ~(bz_bits)x)
UNARY(relu_ints, int_relu, bz_vselect(int_less(x, bz_vzero()), bz_vzero(), x))
UNARY(sign_ints, int_sign, (bz_ints)x >> 31 | (bz_ints)(-(bz_bits)x >> 31))
#define FITS_WORD(count) int_zero((bz_floats)((bz_bits)(count) >> 5))
BINARY(shift_left_ints, int_shifted_left,
       bz_vselect(FITS_WORD(b), (bz_floats)((bz_bits)a << ((bz_bits)b & 31)), bz_vzero()))
BINARY(shift_right_ints, int_shifted_right,
       (bz_ints)a >> (bz_ints)bz_vselect(FITS_WORD(b), b, (bz_floats)bz_vsplat_int(31)))
BINARY(add_ints, int_sum, (bz_bits)a + (bz_bits)b)
BINARY(sub_ints, int_difference, (bz_bits)a - (bz_bits)b)
BINARY(mul_ints, int_product, (bz_bits)a * (bz_bits)b)
BINARY(min_ints, int_smaller, bz_vselect(int_less(a, b), a, b))
BINARY(max_ints, int_larger, bz_vselect(int_less(a, b), b, a))
BINARY(and_ints, int_and, (bz_bits)a & (bz_bits)b)
BINARY(or_ints, int_or, (bz_bits)a | (bz_bits)b)
BINARY(xor_ints, int_xor, (bz_bits)a ^ (bz_bits)b)
BINARY(equal_ints, int_equal, truth(bz_vequal_int((bz_ints)a, (bz_ints)b)))
BINARY(less_ints, int_below, truth(int_less(a, b)))
BINARY(less_equal_ints, int_not_above, truth((bz_mask)~int_less(b, a)))
/* clang-format on */

typedef bz_floats ternary(bz_floats a, bz_floats b, bz_floats c);

/* A uniform argument is repeated into vectors that stand still. */
BZ_INLINE void map_ternary_line(const bz_strip *s, ternary *f) {
    bz_floats repeated[3][2];
    const float *in[3];
    int64_t advance[3], left = s->count;
    float *out = s->out;
    BZ_UNROLL
    for (int k = 0; k < 3; k++) {
        advance[k] = s->uniform >> k & 1 ? 0 : 2 * BZ_LANES;
        repeated[k][0] = repeated[k][1] = repeat(s->in[k]);
        in[k] = advance[k] ? s->in[k] : (const void *)repeated[k];
    }
    for (; left >= 2 * BZ_LANES; left -= 2 * BZ_LANES, out += 2 * BZ_LANES) {
        BZ_UNROLL
        for (int i = 0; i < 2 * BZ_LANES; i += BZ_LANES)
            bz_vstore(out + i, f(bz_vload(in[0] + i), bz_vload(in[1] + i), bz_vload(in[2] + i)));
        BZ_UNROLL
        for (int k = 0; k < 3; k++)
            in[k] += advance[k];
    }
    for (int i = 0; left > 0; i += BZ_LANES, left -= BZ_LANES) {
        bz_floats a = bz_vload_up_to(in[0] + i, left), b = bz_vload_up_to(in[1] + i, left);
        bz_vstore_up_to(out + i, f(a, b, bz_vload_up_to(in[2] + i, left)), left);
    }
}

BZ_INLINE void map_ternary(const bz_strip *strip, ternary *f) {
    bz_strip s = *strip;
    int64_t line = 0;
    do
        map_ternary_line(&s, f);
    while (next_line(&s, line++, 3));
}

BZ_INLINE bz_floats chosen(bz_floats condition, bz_floats yes, bz_floats no) {
    return bz_vselect(int_zero(condition), no, yes);
}
BZ_INLINE bz_floats less_product(bz_floats a, bz_floats b, bz_floats c) { return bz_vfma(-a, b, c); }
static void select_lanes(const bz_strip *s) { map_ternary(s, chosen); }
static void multiply_add(const bz_strip *s) { map_ternary(s, bz_vfma); }
static void multiply_subtract(const bz_strip *s) { map_ternary(s, less_product); }

static void wrap_ints(const bz_strip *strip) {
    const bz_strip s = *strip;
    const bz_dtype_info *type = bz_dtype(s.operation->to);
    uint32_t mask = (1U << type->bits) - 1, sign_bit = type->class == BZ_SIGNED ? 1U << (type->bits - 1) : 0;
    for (int64_t i = 0; i < s.count; i += BZ_LANES) {
        bz_bits x = (bz_bits)bz_vload_up_to((const float *)s.in[0] + i, s.count - i);
        bz_vstore_up_to((float *)s.out + i, (bz_floats)(((x & mask) ^ sign_bit) - sign_bit), s.count - i);
    }
}

/* Four vectors of partial results give speed, and shorter chains of rounding. They come second, since a maximum looks
 * for NaN in its first argument. */
BZ_INLINE bz_floats fold_vectors(const float *in, int64_t count, binary *f, bz_floats neutral) {
    bz_floats partial[4] = {neutral, neutral, neutral, neutral};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        BZ_UNROLL
        for (int k = 0; k < 4; k++)
            partial[k] = f(bz_vload(in + (i + k) * BZ_LANES), partial[k]);
    }
    for (; i < count; i++)
        partial[0] = f(bz_vload(in + i * BZ_LANES), partial[0]);
    return f(f(partial[0], partial[1]), f(partial[2], partial[3]));
}

BZ_INLINE bz_floats fold_line(const float *line, int64_t length, binary *f, bz_floats neutral) {
    int64_t whole = length / BZ_LANES;
    int rest = (int)(length % BZ_LANES);
    if (!rest)
        return fold_vectors(line, whole, f, neutral);
    bz_floats last = bz_vselect(bz_vfirst(rest), bz_vload_part(line + whole * BZ_LANES, rest), neutral);
    return whole ? f(fold_vectors(line, whole, f, neutral), last) : last;
}

BZ_INLINE float fold_lanes(bz_floats v, binary *f) {
    for (int apart = BZ_LANES / 4; apart > 0; apart /= 2)
        v = f(v, bz_vshuffle(v, bz_vlane_numbers() ^ apart));
    return f(v, bz_vsplat(v[BZ_LANES / 2]))[0];
}

/* The lines' last vectors are transposed, so that a whole group of lines is finished at once, unless they are long. */
BZ_INLINE void fold_within(float *out, const char *in, int64_t pitch, int64_t count, int64_t length, binary *f,
                           float neutral_element) {
    enum { LONG_LINE = 256 };
    const bz_floats neutral = bz_vsplat(neutral_element);
    for (int64_t first = 0; first < count; first += BZ_LANES) {
        bz_floats lines[BZ_LANES];
        int64_t taken = bz_min(count - first, BZ_LANES), i = 0;
        for (; i < taken; i++)
            lines[i] = fold_line((const float *)(in + (first + i) * pitch), length, f, neutral);
        if (length >= LONG_LINE) {
            for (i = 0; i < taken; i++)
                out[first + i] = fold_lanes(lines[i], f);
            continue;
        }
        for (; i < BZ_LANES; i++)
            lines[i] = neutral;
        bz_vtranspose(lines);
        BZ_UNROLL
        for (int k = BZ_LANES - 1; k > 0; k--)
            lines[k / 2] = f(lines[k / 2], lines[k]);
        bz_vstore_up_to(out + first, lines[0], count - first);
    }
}

BZ_INLINE bz_floats fold_lines_at(const char *in, int64_t pitch, int64_t lines, int64_t left, binary *f) {
    bz_floats partial = bz_vload_up_to((const float *)in, left);
    BZ_UNROLL
    for (int64_t line = 1; line < lines; line++)
        partial = f(partial, bz_vload_up_to((const float *)(in + line * pitch), left));
    return partial;
}

BZ_INLINE void fold_lines(float *out, const char *in, int64_t pitch, int64_t lines, int64_t length, binary *f) {
    int64_t at = 0;
    for (; at + BZ_LANES <= length; at += BZ_LANES)
        bz_vstore(out + at, f(bz_vload(out + at), fold_lines_at(in + 4 * at, pitch, lines, BZ_LANES, f)));
    if (at < length) /* the buffer has room for a whole vector */
        bz_vstore(out + at, f(bz_vload(out + at), fold_lines_at(in + 4 * at, pitch, lines, length - at, f)));
}

/* Four lines at a time, so that memory is read in few and long runs. */
BZ_INLINE void fold_across(float *out, const char *in, int64_t pitch, int64_t count, int64_t length, binary *f,
                           float neutral) {
    for (int64_t at = 0; at < length; at += BZ_LANES)
        bz_vstore(out + at, bz_vsplat(neutral));
    int64_t line = 0;
    for (; line + 4 <= count; line += 4)
        fold_lines(out, in + line * pitch, pitch, 4, length, f);
    for (; line < count; line++)
        fold_lines(out, in + line * pitch, pitch, 1, length, f);
}

#define FOLD(name, way, function, neutral)                                                      \
    static void name(void *out, const char *in, int64_t pitch, int64_t count, int64_t length) { \
        way(out, in, pitch, count, length, function, neutral);                                  \
    }
/* clang-format off */
FOLD(sum_within, fold_within, sum, 0)
FOLD(sum_across, fold_across, sum, 0)
FOLD(product_within, fold_within, product, 1)
FOLD(product_across, fold_across, product, 1)
FOLD(max_within, fold_within, larger, -INFINITY)
FOLD(max_across, fold_across, larger, -INFINITY)
FOLD(min_within, fold_within, smaller, INFINITY)
FOLD(min_across, fold_across, smaller, INFINITY)
/* clang-format on */

/* The last block of each side overlaps the one before it. */
static void transpose(char *to, int64_t to_pitch, const char *from, int64_t from_pitch, int64_t rows, int64_t columns) {
    for (int64_t next_column = 0; next_column < columns; next_column += BZ_LANES) {
        for (int64_t next_row = 0; next_row < rows; next_row += BZ_LANES) {
            int64_t column = bz_min(next_column, columns - BZ_LANES), row = bz_min(next_row, rows - BZ_LANES);
            bz_floats block[BZ_LANES];
            BZ_UNROLL
            for (int i = 0; i < BZ_LANES; i++)
                memcpy(&block[i], from + (column + i) * from_pitch + 4 * row, sizeof block[i]);
            bz_vtranspose(block);
            BZ_UNROLL
            for (int i = 0; i < BZ_LANES; i++)
                bz_vstore((float *)(to + (row + i) * to_pitch) + column, block[i]);
        }
    }
}

#ifdef __x86_64__
/* Up to a vector. One plain store would fetch the line that the others are about to replace. */
BZ_INLINE void stream_edge(char *to, const char *from, int64_t bytes) {
    if (((uintptr_t)to | (uintptr_t)bytes) % sizeof(int) != 0) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
    for (int at = 0, word; at < bytes; at += sizeof word) {
        memcpy(&word, from + at, sizeof word);
        _mm_stream_si32((void *)(to + at), word);
    }
}

static void stream(char *to, const char *from, int64_t bytes) {
    int64_t at = bz_min(bytes, (int64_t)(-(uintptr_t)to % sizeof(bz_floats)));
    stream_edge(to, from, at);
    for (; at + (int64_t)sizeof(bz_floats) <= bytes; at += sizeof(bz_floats)) {
#if defined(BZ_ISA_AVX512)
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
#elif defined(BZ_ISA_AVX2)
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
#else
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
#endif
    }
    stream_edge(to + at, from + at, bytes - at);
}
#else
static void stream(char *to, const char *from, int64_t bytes) { memcpy(to, from, (size_t)bytes); }
#endif

static void end_streams(void) {
#ifdef __x86_64__
    _mm_sfence();
#endif
}

const bz_vector_primitives BZ_ISA_NAME(bz_tile_vectors) = {
    .lanes = BZ_LANES,
    .on_floats = {[BZ_NEG] = neg_floats,
                  [BZ_ABS] = abs_floats,
                  [BZ_SIGN] = sign_floats,
                  [BZ_FLOOR] = floor_floats,
                  [BZ_CEIL] = ceil_floats,
                  [BZ_ROUND] = round_floats,
                  [BZ_SQRT] = sqrt_floats,
                  [BZ_EXP] = exp_floats,
                  [BZ_LOG] = log_floats,
                  [BZ_EXPM1] = expm1_floats,
                  [BZ_LOG1P] = log1p_floats,
                  [BZ_ASIN] = asin_floats,
                  [BZ_ACOS] = acos_floats,
                  [BZ_ATAN] = atan_floats,
                  [BZ_TANH] = tanh_floats,
                  [BZ_SIN] = sin_floats,
                  [BZ_COS] = cos_floats,
                  [BZ_ERF] = erf_floats,
                  [BZ_RELU] = relu_floats,
                  [BZ_SIGMOID] = sigmoid_floats,
                  [BZ_SILU] = silu_floats,
                  [BZ_HARD_SWISH] = hard_swish_floats,
                  [BZ_GELU] = gelu_floats,
                  [BZ_GELU_TANH] = gelu_tanh_floats,
                  [BZ_ADD] = add_floats,
                  [BZ_SUB] = sub_floats,
                  [BZ_MUL] = mul_floats,
                  [BZ_DIV] = div_floats,
                  [BZ_MIN] = min_floats,
                  [BZ_MAX] = max_floats,
                  [BZ_EQUAL] = equal_floats,
                  [BZ_LESS] = less_floats,
                  [BZ_LESS_EQUAL] = less_equal_floats},
    .on_ints = {[BZ_NEG] = neg_ints,
                [BZ_ABS] = abs_ints,
                [BZ_SIGN] = sign_ints,
                [BZ_NOT] = not_ints,
                [BZ_RELU] = relu_ints,
                [BZ_ADD] = add_ints,
                [BZ_SUB] = sub_ints,
                [BZ_MUL] = mul_ints,
                [BZ_MIN] = min_ints,
                [BZ_MAX] = max_ints,
                [BZ_AND] = and_ints,
                [BZ_OR] = or_ints,
                [BZ_XOR] = xor_ints,
                [BZ_SHIFT_LEFT] = shift_left_ints,
                [BZ_SHIFT_RIGHT] = shift_right_ints,
                [BZ_EQUAL] = equal_ints,
                [BZ_LESS] = less_ints,
                [BZ_LESS_EQUAL] = less_equal_ints,
                [BZ_SELECT] = select_lanes},
    .wrap = wrap_ints,
    .multiply_add = multiply_add,
    .multiply_subtract = multiply_subtract,
    .loops = &BZ_ISA_NAME(bz_tile_loops),
    .doubles = &BZ_ISA_NAME(bz_tile_doubles),
    .moves = &BZ_ISA_NAME(bz_tile_moves),
    .codes = &BZ_ISA_NAME(bz_tile_codes),
    .conversions = BZ_ISA_NAME(bz_tile_conversions),
    .folds = {[BZ_REDUCE_SUM] = {sum_within, sum_across},
              [BZ_REDUCE_PRODUCT] = {product_within, product_across},
              [BZ_REDUCE_MAX] = {max_within, max_across},
              [BZ_REDUCE_MIN] = {min_within, min_across}},
    .transpose = transpose,
    .stream = stream,
    .end_streams = end_streams,
};
