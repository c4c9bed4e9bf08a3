/* Finds the primitive for a job: a vector one, else a scalar loop from here, else the function's own definition. */
#include "backends/cpu/tile/primitives.h"

#include <math.h>

enum {
    VECTOR_COST = 1,
    COSTLY_VECTOR_COST = 6,
    LOOP_COST = 3,
    SCALAR_COST = 12,
    LIBRARY_COST = 64,
    DEFINITION_COST = 128
};

/* The position of element `i` in an argument. */
static int64_t at(const bz_strip *s, int argument, int64_t i) { return s->uniform >> argument & 1 ? 0 : i; }

static bool is_guarded_off(const bz_strip *s, int64_t i) {
    return s->in[2] && !((const int32_t *)s->in[2])[at(s, 2, i)];
}

static void record(const bz_strip *s, bz_fault fault) { __atomic_store_n(s->fault, (int32_t)fault, __ATOMIC_RELAXED); }

static void apply_definition_at(const bz_strip *s, int64_t i) {
    const bz_operation *op = s->operation;
    braze_dtype from = bz_dtype(op->from)->compute, to = bz_dtype(op->to)->compute;
    bz_scalar arguments[3] = {0};
    bz_fault fault = BZ_NO_FAULT;
    for (int k = 0; k < bz_function_of(op->function)->arity; k++)
        arguments[k] = bz_scalar_load(from, (const char *)s->in[k] + at(s, k, i) * bz_dtype_size(from));
    bz_scalar result = bz_function_apply(op->function, op->from, op->to, arguments, &fault);
    bz_scalar_store(to, (char *)s->out + i * bz_dtype_size(to), result);
    if (fault != BZ_NO_FAULT && !is_guarded_off(s, i))
        record(s, fault);
}

static void apply_definition(const bz_strip *s) {
    for (int64_t i = 0; i < s->count; i++)
        apply_definition_at(s, i);
}

static void cast_by_definition(const bz_strip *s) {
    braze_dtype from = s->operation->from, to = s->operation->to;
    int64_t from_size = bz_dtype_size(from), to_size = bz_dtype_size(to);
    for (int64_t i = 0; i < s->count; i++) {
        bz_scalar value = bz_scalar_load(from, (const char *)s->in[0] + i * from_size);
        bz_scalar_store(to, (char *)s->out + i * to_size, bz_scalar_cast(value, from, to));
    }
}

void bz_check_indices(const bz_strip *strip, int64_t first, int64_t end) {
    const bz_strip s = *strip;
    for (int64_t i = first; i < end; i++) {
        int64_t index = ((const int64_t *)s.in[0])[at(&s, 0, i)], size = ((const int64_t *)s.in[1])[at(&s, 1, i)];
        bool inside = index >= -size && index < size;
        if (!inside && !is_guarded_off(&s, i))
            record(&s, BZ_FAULT_INDEX);
        ((int64_t *)s.out)[i] = !inside ? 0 : index < 0 ? index + size : index;
    }
}

/* Integer division, where the divisor is the usual positive one. */
#define DIVISION(name, type)                                                                                   \
    static void name(const bz_strip *strip, int64_t first, int64_t end) {                                      \
        const bz_strip s = *strip;                                                                             \
        const bz_function f = s.operation->function;                                                           \
        for (int64_t i = first; i < end; i++) {                                                                \
            type a = ((const type *)s.in[0])[at(&s, 0, i)], b = ((const type *)s.in[1])[at(&s, 1, i)];         \
            if (b > 0)                                                                                         \
                ((type *)s.out)[i] = f == BZ_DIV ? a / b : a % b + (f == BZ_MOD && a % b && !(a > 0) ? b : 0); \
            else                                                                                               \
                apply_definition_at(strip, i);                                                                 \
        }                                                                                                      \
    }
/* clang-format off */
DIVISION(divide_each_int, int32_t)
DIVISION(divide_each_long, int64_t)
DIVISION(divide_each_unsigned, uint64_t)
/* clang-format on */

void bz_divide_ints(const bz_strip *s, int64_t first, int64_t end) { divide_each_int(s, first, end); }

/* By multiplying with the divisor's reciprocal, after Granlund and Montgomery. The divisor is 2 or more. */
static inline __attribute__((always_inline)) void divide_by_one_number(const bz_strip *s, bz_function f,
                                                                       bool is_signed) {
    const uint64_t divisor = *(const uint64_t *)s->in[1], *in = s->in[0];
    const int shift = 63 - __builtin_clzll(divisor - 1);
    const uint64_t reciprocal = (uint64_t)(((__uint128_t)((2ULL << shift) - divisor) << 64) / divisor) + 1;
    uint64_t *out = s->out;
    for (int64_t i = 0, count = s->count; i < count; i++) {
        uint64_t sign = is_signed ? (uint64_t)((int64_t)in[i] >> 63) : 0;
        uint64_t size = f == BZ_MOD ? in[i] ^ sign : (in[i] ^ sign) - sign; /* the former rounds down */
        uint64_t high = (uint64_t)((__uint128_t)size * reciprocal >> 64),
                 quotient = (high + (size - high) / 2) >> shift;
        quotient = f == BZ_MOD ? quotient ^ sign : (quotient ^ sign) - sign;
        out[i] = f == BZ_DIV ? quotient : in[i] - quotient * divisor;
    }
}

static void divide_longs(const bz_strip *s) {
    enum { FEW = 16 }; /* divisions that cost as much as finding a reciprocal */
    bz_function f = s->operation->function;
    bool is_signed = bz_dtype(s->operation->from)->compute == BRAZE_INT64;
    if ((s->uniform & 3) != 2 || s->count < FEW || *(const int64_t *)s->in[1] < 2)
        (is_signed ? divide_each_long : divide_each_unsigned)(s, 0, s->count);
    else if (f == BZ_DIV)
        divide_by_one_number(s, BZ_DIV, is_signed);
    else if (f == BZ_REM)
        divide_by_one_number(s, BZ_REM, is_signed);
    else
        divide_by_one_number(s, BZ_MOD, is_signed);
}

/* The float64 functions that need more bits than a vector's lanes have go to the C library, as their definitions do. */
static void apply_to_doubles(const bz_strip *s) {
    const bz_function f = s->operation->function;
    const double *a = s->in[0], *b = s->in[1];
    for (int64_t i = 0; i < s->count; i++) {
        double x = a[at(s, 0, i)], y = f == BZ_ERF ? 0 : b[at(s, 1, i)];
        ((double *)s->out)[i] = f == BZ_ERF ? erf(x) : f == BZ_REM ? fmod(x, y) : y == 2 ? x * x : pow(x, y);
    }
}

/* In the order of bz_loop_primitives. */
static int column_of(braze_dtype compute) {
    return compute == BRAZE_FLOAT64 ? 0 : compute == BRAZE_INT64 ? 1 : compute == BRAZE_UINT64 ? 2 : 3;
}

bz_routine bz_routine_map(const bz_vector_primitives *vectors, const bz_operation *operation) {
    bz_function f = operation->function;
    braze_dtype compute = bz_dtype(operation->from)->compute;
    bool costly = bz_function_of(f)->costly;
    bool overflows =
        f == BZ_NEG || f == BZ_ABS || f == BZ_NOT || f == BZ_ADD || f == BZ_SUB || f == BZ_MUL || f == BZ_SHIFT_LEFT;
    if (f == BZ_NOT && operation->from == BRAZE_BOOL)
        return (bz_routine){vectors->loops->not_bools, LOOP_COST, false};
    bz_primitive *vector = compute == BRAZE_FLOAT32 ? vectors->on_floats[f] : NULL;
    vector = compute == BRAZE_INT32 ? vectors->on_ints[f] : vector;
    if (vector)
        return (bz_routine){vector, costly ? COSTLY_VECTOR_COST : VECTOR_COST, overflows, true};
    if (column_of(compute) < 3 && vectors->loops->maps[f][column_of(compute)])
        return (bz_routine){vectors->loops->maps[f][column_of(compute)], costly ? SCALAR_COST : LOOP_COST, overflows};
    const bz_double_primitives *doubles = vectors->doubles;
    vector = compute == BRAZE_FLOAT64   ? doubles->on_doubles[f]
             : compute == BRAZE_FLOAT32 ? doubles->on_floats[f]
                                        : NULL;
    vector = compute == BRAZE_INT32 ? doubles->on_ints[f] : vector;
    if (vector)
        return (bz_routine){vector, costly ? 2 * SCALAR_COST : LOOP_COST, false};
    if (compute == BRAZE_FLOAT64 && (f == BZ_ERF || f == BZ_REM || f == BZ_POW))
        return (bz_routine){apply_to_doubles, LIBRARY_COST, false};
    if (f != BZ_INDEX && bz_function_can_fault(f, compute))
        return (bz_routine){divide_longs, 2 * SCALAR_COST, false};
    return (bz_routine){apply_definition, DEFINITION_COST, false};
}

bz_routine bz_routine_on_bytes(const bz_vector_primitives *vectors, bz_function function, braze_dtype type) {
    int column = type == BRAZE_BOOL ? 0 : type == BRAZE_UINT8 ? 1 : type == BRAZE_INT8 ? 2 : -1;
    return (bz_routine){column < 0 ? NULL : vectors->loops->on_bytes[function][column], VECTOR_COST};
}

bz_routine bz_routine_convert(const bz_vector_primitives *vectors, braze_dtype from, braze_dtype to) {
    for (const bz_conversion *row = vectors->conversions; row->primitive; row++)
        if (row->from == from && row->to == to)
            return (bz_routine){row->primitive, bz_dtype_size(from) + bz_dtype_size(to) > 8 ? LOOP_COST : VECTOR_COST,
                                false};
    return (bz_routine){cast_by_definition, DEFINITION_COST, false};
}

bz_routine bz_routine_wrap(const bz_vector_primitives *vectors, braze_dtype type) {
    if (type == BRAZE_BOOL || type == BRAZE_UINT32)
        return (bz_routine){type == BRAZE_BOOL ? vectors->loops->wrap_bools : vectors->loops->wrap_uint32s, LOOP_COST,
                            false};
    return (bz_routine){vectors->wrap, VECTOR_COST, false};
}

bz_routine bz_routine_select(const bz_vector_primitives *vectors, int64_t size) {
    if (size == 4)
        return (bz_routine){vectors->on_ints[BZ_SELECT], VECTOR_COST, false, true};
    const bz_loop_primitives *loops = vectors->loops;
    return (bz_routine){size == 1   ? loops->select_bytes
                        : size == 2 ? loops->select_shorts
                                    : loops->select_longs,
                        LOOP_COST, false};
}

bz_folds bz_routine_folds(const bz_vector_primitives *vectors, bz_reduction kind, braze_dtype type) {
    return type == BRAZE_FLOAT32 ? vectors->folds[kind] : vectors->loops->folds[kind][column_of(type)];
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
