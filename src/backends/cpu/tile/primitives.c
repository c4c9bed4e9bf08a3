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

/* Integer division, where the divisor is the usual positive one. */
#define DIVISION(name, type, operator)                                                                 \
    static void name(const bz_strip *s) {                                                              \
        for (int64_t i = 0; i < s->count; i++) {                                                       \
            type a = ((const type *)s->in[0])[at(s, 0, i)], b = ((const type *)s->in[1])[at(s, 1, i)]; \
            if (b > 0)                                                                                 \
                ((type *)s->out)[i] = a operator b;                                                    \
            else                                                                                       \
                apply_definition_at(s, i);                                                             \
        }                                                                                              \
    }
#define CALL(name, type, function)                                       \
    static void name(const bz_strip *s) {                                \
        for (int64_t i = 0; i < s->count; i++)                           \
            ((type *)s->out)[i] = function(((const type *)s->in[0])[i]); \
    }
/* clang-format off */
DIVISION(div_ints, int32_t, /)
DIVISION(rem_ints, int32_t, %)
DIVISION(div_longs, int64_t, /)
DIVISION(rem_longs, int64_t, %)
CALL(expm1_floats, float, expm1f)
CALL(log1p_floats, float, log1pf)
CALL(exp_doubles, double, exp)
CALL(log_doubles, double, log)
/* clang-format on */

static void pow_floats(const bz_strip *s) {
    for (int64_t i = 0; i < s->count; i++) {
        float x = ((const float *)s->in[0])[at(s, 0, i)], n = ((const float *)s->in[1])[at(s, 1, i)];
        ((float *)s->out)[i] = n == 2 ? x * x : n == 3 ? x * x * x : powf(x, n);
    }
}

static const struct {
    bz_function function;
    braze_dtype type;
    bz_primitive *primitive;
    int cost;
} scalar_loops[] = {
    {BZ_INDEX, BRAZE_INT64, check_indices, SCALAR_COST},   {BZ_DIV, BRAZE_INT32, div_ints, LIBRARY_COST},
    {BZ_REM, BRAZE_INT32, rem_ints, LIBRARY_COST},         {BZ_DIV, BRAZE_INT64, div_longs, LIBRARY_COST},
    {BZ_REM, BRAZE_INT64, rem_longs, LIBRARY_COST},        {BZ_EXPM1, BRAZE_FLOAT32, expm1_floats, LIBRARY_COST},
    {BZ_LOG1P, BRAZE_FLOAT32, log1p_floats, LIBRARY_COST}, {BZ_POW, BRAZE_FLOAT32, pow_floats, LIBRARY_COST},
    {BZ_EXP, BRAZE_FLOAT64, exp_doubles, LIBRARY_COST},    {BZ_LOG, BRAZE_FLOAT64, log_doubles, LIBRARY_COST},
};

/* In the order of bz_loop_primitives. */
static int column_of(braze_dtype compute) {
    return compute == BRAZE_FLOAT64 ? 0 : compute == BRAZE_INT64 ? 1 : compute == BRAZE_UINT64 ? 2 : 3;
}

bz_routine bz_routine_map(const bz_vector_primitives *vectors, const bz_operation *operation) {
    bz_function f = operation->function;
    braze_dtype compute = bz_dtype(operation->from)->compute;
    bool costly = bz_function_of(f)->costly;
    bool overflows = f == BZ_NEG || f == BZ_ABS || f == BZ_NOT || f == BZ_ADD || f == BZ_SUB || f == BZ_MUL;
    if (f == BZ_NOT && operation->from == BRAZE_BOOL)
        return (bz_routine){vectors->loops->not_bools, LOOP_COST, false};
    bz_primitive *vector = compute == BRAZE_FLOAT32 ? vectors->on_floats[f] : NULL;
    vector = compute == BRAZE_INT32 ? vectors->on_ints[f] : vector;
    if (vector)
        return (bz_routine){vector, costly ? COSTLY_VECTOR_COST : VECTOR_COST, overflows};
    if (bz_dtype_size(compute) == 8 && vectors->loops->maps[f][column_of(compute)])
        return (bz_routine){vectors->loops->maps[f][column_of(compute)], costly ? SCALAR_COST : LOOP_COST, overflows};
    for (size_t i = 0; i < BZ_COUNT(scalar_loops); i++)
        if (scalar_loops[i].function == f && scalar_loops[i].type == compute)
            return (bz_routine){scalar_loops[i].primitive, scalar_loops[i].cost, false};
    return (bz_routine){apply_definition, DEFINITION_COST, false};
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
        return (bz_routine){vectors->on_ints[BZ_SELECT], VECTOR_COST, false};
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
