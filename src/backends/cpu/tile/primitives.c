/* Finds the primitive for a job: a vector one, else a plain loop from here, else the function's own definition. */
#include "backends/cpu/tile/primitives.h"

#include <math.h>
#include <string.h>

enum { VECTOR_COST = 1, COSTLY_VECTOR_COST = 6, LOOP_COST = 8, LIBRARY_COST = 64, DEFINITION_COST = 128 };

/* The position of element `i` in an argument. */
static int64_t at(const bz_strip *s, int argument, int64_t i) { return s->uniform >> argument & 1 ? 0 : i; }

static bool is_guarded_off(const bz_strip *s, int64_t i) {
    return s->in[2] && !((const int32_t *)s->in[2])[at(s, 2, i)];
}

static void record(const bz_strip *s, bz_fault fault) { __atomic_store_n(s->fault, (int32_t)fault, __ATOMIC_RELAXED); }

static void apply_definition(const bz_strip *s) {
    const bz_operation *op = s->operation;
    braze_dtype from = bz_dtype(op->from)->compute, to = bz_dtype(op->to)->compute;
    int64_t from_size = bz_dtype_size(from), to_size = bz_dtype_size(to);
    int arity = bz_function_of(op->function)->arity;
    for (int64_t i = 0; i < s->count; i++) {
        bz_scalar arguments[3] = {0};
        bz_fault fault = BZ_NO_FAULT;
        for (int k = 0; k < arity; k++)
            arguments[k] = bz_scalar_load(from, (const char *)s->in[k] + at(s, k, i) * from_size);
        bz_scalar result = bz_function_apply(op->function, op->from, op->to, arguments, &fault);
        bz_scalar_store(to, (char *)s->out + i * to_size, result);
        if (fault != BZ_NO_FAULT && !is_guarded_off(s, i))
            record(s, fault);
    }
}

static void cast_by_definition(const bz_strip *s) {
    braze_dtype from = s->operation->from, to = s->operation->to;
    int64_t from_size = bz_dtype_size(from), to_size = bz_dtype_size(to);
    for (int64_t i = 0; i < s->count; i++) {
        bz_scalar value = bz_scalar_load(from, (const char *)s->in[0] + i * from_size);
        bz_scalar_store(to, (char *)s->out + i * to_size, bz_scalar_cast(value, from, to));
    }
}

static void check_indices(const bz_strip *strip) {
    const bz_strip s = *strip;
    for (int64_t i = 0; i < s.count; i++) {
        int64_t index = ((const int64_t *)s.in[0])[at(&s, 0, i)], size = ((const int64_t *)s.in[1])[at(&s, 1, i)];
        bool inside = index >= -size && index < size;
        if (!inside && !is_guarded_off(&s, i))
            record(&s, BZ_FAULT_INDEX);
        ((int64_t *)s.out)[i] = !inside ? 0 : index < 0 ? index + size : index;
    }
}

static int64_t truncate_to_long(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : bz_scalar_cast((bz_scalar){.real = x}, BRAZE_FLOAT64, BRAZE_INT64).integer;
}

#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

#define UNARY(name, in_type, out_type, formula)                 \
    static void name(const bz_strip *s) {                       \
        const in_type *in = s->in[0];                           \
        out_type *out = s->out;                                 \
        for (int64_t i = 0, count = s->count; i < count; i++) { \
            in_type x = in[i];                                  \
            out[i] = (out_type)(formula);                       \
        }                                                       \
    }
#define BINARY(name, in_type, out_type, formula)                            \
    static void name(const bz_strip *s) {                                   \
        const in_type *first = s->in[0], *second = s->in[1];                \
        out_type *out = s->out;                                             \
        int64_t first_step = at(s, 0, 1), second_step = at(s, 1, 1);        \
        for (int64_t i = 0, count = s->count; i < count; i++) {             \
            in_type a = first[i * first_step], b = second[i * second_step]; \
            out[i] = (out_type)(formula);                                   \
        }                                                                   \
    }
#define SELECT(name, type)                                                            \
    static void name(const bz_strip *strip) {                                         \
        const bz_strip s = *strip;                                                    \
        for (int64_t i = 0; i < s.count; i++) {                                       \
            type yes, no;                                                             \
            memcpy(&yes, (const type *)s.in[1] + at(&s, 1, i), sizeof yes);           \
            memcpy(&no, (const type *)s.in[2] + at(&s, 2, i), sizeof no);             \
            ((type *)s.out)[i] = ((const int32_t *)s.in[0])[at(&s, 0, i)] ? yes : no; \
        }                                                                             \
    }
#define FOLDS(within, across, type, formula)                                                      \
    static void within(void *out, const char *in, int64_t pitch, int64_t count, int64_t length) { \
        for (int64_t line = 0; line < count; line++) {                                            \
            const type *x = (const type *)(in + line * pitch);                                    \
            type a = x[0];                                                                        \
            for (int64_t i = 1; i < length; i++) {                                                \
                type b = x[i];                                                                    \
                a = (formula);                                                                    \
            }                                                                                     \
            ((type *)out)[line] = a;                                                              \
        }                                                                                         \
    }                                                                                             \
    static void across(void *out, const char *in, int64_t pitch, int64_t count, int64_t length) { \
        memcpy(out, in, (size_t)length * sizeof(type));                                           \
        for (int64_t line = 1; line < count; line++) {                                            \
            for (int64_t i = 0; i < length; i++) {                                                \
                type a = ((type *)out)[i], b = ((const type *)(in + line * pitch))[i];            \
                ((type *)out)[i] = (formula);                                                     \
            }                                                                                     \
        }                                                                                         \
    }

/* clang-format off */
UNARY(expm1_floats, float, float, expm1f(x))
UNARY(log1p_floats, float, float, log1pf(x))
UNARY(sin_floats, float, float, sinf(x))
UNARY(cos_floats, float, float, cosf(x))
BINARY(pow_floats, float, float, b == 2 ? a * a : b == 3 ? a * a * a : powf(a, b))

UNARY(neg_doubles, double, double, -x)
UNARY(abs_doubles, double, double, fabs(x))
UNARY(sqrt_doubles, double, double, sqrt(x))
UNARY(exp_doubles, double, double, exp(x))
UNARY(log_doubles, double, double, log(x))
UNARY(relu_doubles, double, double, x < 0 ? 0 : x)
BINARY(add_doubles, double, double, a + b)
BINARY(sub_doubles, double, double, a - b)
BINARY(mul_doubles, double, double, a * b)
BINARY(div_doubles, double, double, a / b)
BINARY(min_doubles, double, double, SMALLER(a, b))
BINARY(max_doubles, double, double, LARGER(a, b))
BINARY(equal_doubles, double, int32_t, a == b)
BINARY(less_doubles, double, int32_t, a < b)
BINARY(less_equal_doubles, double, int32_t, a <= b)

UNARY(neg_longs, uint64_t, uint64_t, -x)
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
BINARY(shift_right_unsigned, uint64_t, uint64_t, b < 64 ? a >> b : 0)
UNARY(not_bools, int32_t, int32_t, !x)
UNARY(wrap_bools, int32_t, int32_t, x != 0)
UNARY(wrap_longs, uint64_t, uint64_t, x & UINT32_MAX)

UNARY(longs_to_bools, int64_t, uint8_t, x != 0)
UNARY(longs_to_floats, int64_t, float, x)
UNARY(longs_to_doubles, int64_t, double, x)
UNARY(unsigned_to_floats, uint64_t, float, x)
UNARY(unsigned_to_doubles, uint64_t, double, x)
UNARY(ints_to_doubles, int32_t, double, x)
UNARY(floats_to_longs, float, int64_t, truncate_to_long(x))
UNARY(doubles_to_longs, double, int64_t, truncate_to_long(x))
UNARY(copy_longs, uint64_t, uint64_t, x)

SELECT(select_bytes, uint8_t)
SELECT(select_shorts, uint16_t)
SELECT(select_longs, uint64_t)

FOLDS(sum_within_doubles, sum_across_doubles, double, a + b)
FOLDS(product_within_doubles, product_across_doubles, double, a * b)
FOLDS(max_within_doubles, max_across_doubles, double, LARGER(a, b))
FOLDS(min_within_doubles, min_across_doubles, double, SMALLER(a, b))
FOLDS(sum_within_ints, sum_across_ints, uint32_t, a + b)
FOLDS(product_within_ints, product_across_ints, uint32_t, a * b)
FOLDS(max_within_ints, max_across_ints, int32_t, a > b ? a : b)
FOLDS(min_within_ints, min_across_ints, int32_t, a < b ? a : b)
FOLDS(sum_within_longs, sum_across_longs, uint64_t, a + b)
FOLDS(product_within_longs, product_across_longs, uint64_t, a * b)
FOLDS(max_within_longs, max_across_longs, int64_t, a > b ? a : b)
FOLDS(min_within_longs, min_across_longs, int64_t, a < b ? a : b)
FOLDS(max_within_unsigned, max_across_unsigned, uint64_t, a > b ? a : b)
FOLDS(min_within_unsigned, min_across_unsigned, uint64_t, a < b ? a : b)

/* By function, for float32, float64, int64 and uint64. */
static bz_primitive *const loops[BZ_FUNCTION_END][4] = {
    [BZ_NEG]         = {NULL, neg_doubles, neg_longs, neg_longs},
    [BZ_ABS]         = {NULL, abs_doubles},
    [BZ_SQRT]        = {NULL, sqrt_doubles},
    [BZ_EXP]         = {NULL, exp_doubles},
    [BZ_LOG]         = {NULL, log_doubles},
    [BZ_RELU]        = {NULL, relu_doubles},
    [BZ_EXPM1]       = {expm1_floats},
    [BZ_LOG1P]       = {log1p_floats},
    [BZ_SIN]         = {sin_floats},
    [BZ_COS]         = {cos_floats},
    [BZ_POW]         = {pow_floats},
    [BZ_ADD]         = {NULL, add_doubles, add_longs, add_longs},
    [BZ_SUB]         = {NULL, sub_doubles, sub_longs, sub_longs},
    [BZ_MUL]         = {NULL, mul_doubles, mul_longs, mul_longs},
    [BZ_DIV]         = {NULL, div_doubles},
    [BZ_MIN]         = {NULL, min_doubles, min_longs},
    [BZ_MAX]         = {NULL, max_doubles, max_longs},
    [BZ_AND]         = {NULL, NULL, and_longs, and_longs},
    [BZ_OR]          = {NULL, NULL, or_longs, or_longs},
    [BZ_XOR]         = {NULL, NULL, xor_longs, xor_longs},
    [BZ_SHIFT_RIGHT] = {NULL, NULL, NULL, shift_right_unsigned},
    [BZ_EQUAL]       = {NULL, equal_doubles, equal_longs, equal_longs},
    [BZ_LESS]        = {NULL, less_doubles, less_longs, less_unsigned},
    [BZ_LESS_EQUAL]  = {NULL, less_equal_doubles, less_equal_longs, less_equal_unsigned},
    [BZ_INDEX]       = {NULL, NULL, check_indices},
};

/* By reduction, for int32, float64, int64 and uint64. */
static const bz_folds folds[BZ_REDUCE_MIN + 1][4] = {
    [BZ_REDUCE_SUM] = {{sum_within_ints, sum_across_ints}, {sum_within_doubles, sum_across_doubles},
                       {sum_within_longs, sum_across_longs}, {sum_within_longs, sum_across_longs}},
    [BZ_REDUCE_PRODUCT] = {{product_within_ints, product_across_ints}, {product_within_doubles, product_across_doubles},
                           {product_within_longs, product_across_longs}, {product_within_longs, product_across_longs}},
    [BZ_REDUCE_MAX] = {{max_within_ints, max_across_ints}, {max_within_doubles, max_across_doubles},
                       {max_within_longs, max_across_longs}, {max_within_unsigned, max_across_unsigned}},
    [BZ_REDUCE_MIN] = {{min_within_ints, min_across_ints}, {min_within_doubles, min_across_doubles},
                       {min_within_longs, min_across_longs}, {min_within_unsigned, min_across_unsigned}},
};
/* clang-format on */

static const bz_conversion conversions[] = {
    {BRAZE_INT64, BRAZE_BOOL, longs_to_bools},
    {BRAZE_INT64, BRAZE_FLOAT32, longs_to_floats},
    {BRAZE_INT64, BRAZE_FLOAT64, longs_to_doubles},
    {BRAZE_UINT64, BRAZE_FLOAT32, unsigned_to_floats},
    {BRAZE_UINT64, BRAZE_FLOAT64, unsigned_to_doubles},
    {BRAZE_INT32, BRAZE_FLOAT64, ints_to_doubles},
    {BRAZE_FLOAT32, BRAZE_INT64, floats_to_longs},
    {BRAZE_FLOAT64, BRAZE_INT64, doubles_to_longs},
    {BRAZE_INT64, BRAZE_UINT64, copy_longs},
    {BRAZE_UINT64, BRAZE_INT64, copy_longs},
    {0},
};

static int column_of(braze_dtype compute) {
    return compute == BRAZE_FLOAT64 ? 1 : compute == BRAZE_INT64 ? 2 : compute == BRAZE_UINT64 ? 3 : 0;
}

bz_routine bz_routine_map(const bz_vector_primitives *vectors, const bz_operation *operation) {
    bz_function f = operation->function;
    braze_dtype compute = bz_dtype(operation->from)->compute;
    bool costly = bz_function_of(f)->costly;
    bool overflows = f == BZ_NEG || f == BZ_ABS || f == BZ_NOT || f == BZ_ADD || f == BZ_SUB || f == BZ_MUL;
    if (f == BZ_NOT && operation->from == BRAZE_BOOL)
        return (bz_routine){not_bools, LOOP_COST, false};
    bz_primitive *vector = compute == BRAZE_FLOAT32 ? vectors->on_floats[f] : NULL;
    vector = compute == BRAZE_INT32 ? vectors->on_ints[f] : vector;
    if (vector)
        return (bz_routine){vector, costly ? COSTLY_VECTOR_COST : VECTOR_COST, overflows};
    if (compute != BRAZE_INT32 && loops[f][column_of(compute)])
        return (bz_routine){loops[f][column_of(compute)], costly ? LIBRARY_COST : LOOP_COST, overflows};
    return (bz_routine){apply_definition, DEFINITION_COST, false};
}

static bz_primitive *find_conversion(const bz_conversion *row, braze_dtype from, braze_dtype to) {
    while (row->primitive && (row->from != from || row->to != to))
        row++;
    return row->primitive;
}

bz_routine bz_routine_convert(const bz_vector_primitives *vectors, braze_dtype from, braze_dtype to) {
    bz_primitive *vector = find_conversion(vectors->conversions, from, to);
    bz_primitive *loop = find_conversion(conversions, from, to);
    if (vector)
        return (bz_routine){vector, VECTOR_COST, false};
    return loop ? (bz_routine){loop, LOOP_COST, false} : (bz_routine){cast_by_definition, DEFINITION_COST, false};
}

bz_routine bz_routine_wrap(const bz_vector_primitives *vectors, braze_dtype type) {
    if (type == BRAZE_BOOL || type == BRAZE_UINT32)
        return (bz_routine){type == BRAZE_BOOL ? wrap_bools : wrap_longs, LOOP_COST, false};
    return (bz_routine){vectors->wrap, VECTOR_COST, false};
}

bz_routine bz_routine_select(const bz_vector_primitives *vectors, int64_t size) {
    if (size == 4)
        return (bz_routine){vectors->on_ints[BZ_SELECT], VECTOR_COST, false};
    return (bz_routine){size == 1 ? select_bytes : size == 2 ? select_shorts : select_longs, LOOP_COST, false};
}

bz_folds bz_routine_folds(const bz_vector_primitives *vectors, bz_reduction kind, braze_dtype type) {
    return type == BRAZE_FLOAT32 ? vectors->folds[kind] : folds[kind][column_of(type)];
}

bz_scalar bz_reduction_neutral(bz_reduction kind, braze_dtype type) {
    const bz_dtype_info *info = bz_dtype(type);
    if (kind == BZ_REDUCE_SUM || kind == BZ_REDUCE_PRODUCT)
        return bz_scalar_cast((bz_scalar){.integer = kind == BZ_REDUCE_PRODUCT}, BRAZE_INT64, info->compute);
    if (info->class == BZ_FLOATS)
        return (bz_scalar){.real = kind == BZ_REDUCE_MAX ? -INFINITY : INFINITY};
    int value_bits = type == BRAZE_BOOL ? 1 : info->bits - (info->class == BZ_SIGNED);
    int64_t largest = (int64_t)(UINT64_MAX >> (64 - value_bits));
    return (bz_scalar){.integer = kind == BZ_REDUCE_MIN ? largest : info->class == BZ_SIGNED ? ~largest : 0};
}

bz_function bz_reduction_function(bz_reduction kind) {
    return kind == BZ_REDUCE_PRODUCT ? BZ_MUL
           : kind == BZ_REDUCE_MAX   ? BZ_MAX
           : kind == BZ_REDUCE_MIN   ? BZ_MIN
                                     : BZ_ADD;
}
