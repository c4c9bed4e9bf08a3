/* The scalar functions that a map applies. */
#ifndef BZ_IR_FUNCTION_H
#define BZ_IR_FUNCTION_H

#include "base/dtype.h"
#include "base/random.h" /* defines BZ_RANDOM */

/* Arguments share one type, which is also the result's, unless noted. Integers wrap. */
typedef enum bz_function {
    /* One argument. */
    BZ_CAST,    /* to the node's type, as bz_scalar_cast */
    BZ_BITCAST, /* to the node's type, which has the same size */
    BZ_NEG,
    BZ_ABS,
    BZ_SIGN,
    BZ_NOT, /* logical on bool, bitwise on integers, as are AND, OR and XOR */
    BZ_FLOOR,
    BZ_CEIL,
    BZ_ROUND, /* ties to even */
    BZ_SQRT,
    BZ_EXP,
    BZ_EXPM1,
    BZ_LOG,
    BZ_LOG1P,
    BZ_SIN,
    BZ_COS,
    BZ_TAN,
    BZ_ASIN,
    BZ_ACOS,
    BZ_ATAN,
    BZ_SINH,
    BZ_COSH,
    BZ_TANH,
    BZ_ASINH,
    BZ_ACOSH,
    BZ_ATANH,
    BZ_ERF,
    BZ_RELU, /* passes NaN, as do MIN and MAX */
    BZ_SIGMOID,
    BZ_SILU,
    BZ_HARD_SWISH,
    BZ_GELU,
    BZ_GELU_TANH,
    /* Two arguments. */
    BZ_ADD,
    BZ_SUB,
    BZ_MUL,
    BZ_DIV, /* integers truncate; by zero is a fault, also for REM and MOD */
    BZ_REM, /* has the dividend's sign, as C's % and fmod */
    BZ_MOD, /* has the divisor's sign */
    BZ_POW, /* exact on integers; a negative exponent truncates 1 / x^n, and gives 0 for x = 0 */
    BZ_MIN,
    BZ_MAX,
    BZ_AND,
    BZ_OR,
    BZ_XOR,
    BZ_SHIFT_LEFT,  /* by a negative count or the type's width and more, all bits leave */
    BZ_SHIFT_RIGHT, /* arithmetic on signed types */
    BZ_EQUAL,       /* these three give bool */
    BZ_LESS,
    BZ_LESS_EQUAL,
    BZ_INDEX,  /* (i, n) on int64: i, or i + n when negative; outside [-n, n) it is a fault and gives 0 */
    BZ_RANDOM, /* (key, counter) on uint64: 64 well-mixed bits */
    /* Three arguments. */
    BZ_SELECT, /* (bool, a, b) */
    BZ_FUNCTION_END
} bz_function;

/* What can go wrong with data. A kernel records it, goes on harmlessly, and the run then fails. */
typedef enum bz_fault { BZ_NO_FAULT, BZ_FAULT_INDEX, BZ_FAULT_DIVISION } bz_fault;

static inline bool bz_function_can_fault(bz_function f, braze_dtype type) {
    return f == BZ_INDEX || (!bz_is_float(type) && (f == BZ_DIV || f == BZ_REM || f == BZ_MOD));
}

typedef struct bz_function_info {
    const char *name;
    int arity;
    bz_class accepts;
    bool gives_bool;
    bool costly; /* a division or a transcendental: worth storing rather than computing again */
} bz_function_info;

const bz_function_info *bz_function_of(bz_function function);
/* The definition of each function, in double precision or 64-bit integers. `from` is the last argument's type and `to`
 * the result's. Only casts round; integer results are wrapped to `to`. */
bz_scalar bz_function_apply(bz_function function, braze_dtype from, braze_dtype to, const bz_scalar *arguments,
                            bz_fault *fault);
/* Fills `err` for a fault, and is false. */
bool bz_fail_fault(bz_error *err, bz_fault fault);

#endif
