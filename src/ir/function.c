/* One row for each scalar function: its name, the types that it takes, and its definition. */
#include "ir/function.h"

#include <assert.h>
#include <math.h>

static double negate(double x) { return -x; }
static double sign(double x) { return isnan(x) ? x : (x > 0) - (x < 0); }
static double relu(double x) { return x < 0 ? 0 : x; }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double hard_swish(double x) { return x * fmin(fmax(x / 6 + 0.5, 0), 1); }
/* Both forms avoid 1 + erf and 1 + tanh, which cancel for negative x. */
static double gelu(double x) { return 0.5 * x * erfc(-x * M_SQRT1_2); }
static double gelu_tanh(double x) { return x * sigmoid(2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)); }

static double add(double a, double b) { return a + b; }
static double subtract(double a, double b) { return a - b; }
static double multiply(double a, double b) { return a * b; }
static double divide(double a, double b) { return a / b; }
static double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }
static double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }
static double equal(double a, double b) { return a == b; }
static double less(double a, double b) { return a < b; }
static double less_equal(double a, double b) { return a <= b; }
static double modulo(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

enum { BITS = BZ_INTEGERS | BZ_BOOLS, ANY = BZ_NUMBERS | BZ_BOOLS };

/* `unary` or `binary` is the definition on floats. */
static const struct row {
    bz_function_info info;
    double (*unary)(double);
    double (*binary)(double, double);
} rows[BZ_FUNCTION_END] = {
    [BZ_CAST] = {{"cast", 1, (bz_class)ANY}},
    [BZ_BITCAST] = {{"bitcast", 1, (bz_class)ANY}},
    [BZ_NEG] = {{"neg", 1, BZ_NUMBERS}, negate},
    [BZ_ABS] = {{"abs", 1, BZ_NUMBERS}, fabs},
    [BZ_SIGN] = {{"sign", 1, BZ_NUMBERS}, sign},
    [BZ_NOT] = {{"not", 1, (bz_class)BITS}},
    [BZ_FLOOR] = {{"floor", 1, BZ_FLOATS}, floor},
    [BZ_CEIL] = {{"ceil", 1, BZ_FLOATS}, ceil},
    [BZ_ROUND] = {{"round", 1, BZ_FLOATS}, rint},
    [BZ_SQRT] = {{"sqrt", 1, BZ_FLOATS, .costly = true}, sqrt},
    [BZ_EXP] = {{"exp", 1, BZ_FLOATS, .costly = true}, exp},
    [BZ_EXPM1] = {{"expm1", 1, BZ_FLOATS, .costly = true}, expm1},
    [BZ_LOG] = {{"log", 1, BZ_FLOATS, .costly = true}, log},
    [BZ_LOG1P] = {{"log1p", 1, BZ_FLOATS, .costly = true}, log1p},
    [BZ_SIN] = {{"sin", 1, BZ_FLOATS, .costly = true}, sin},
    [BZ_COS] = {{"cos", 1, BZ_FLOATS, .costly = true}, cos},
    [BZ_TAN] = {{"tan", 1, BZ_FLOATS, .costly = true}, tan},
    [BZ_ASIN] = {{"asin", 1, BZ_FLOATS, .costly = true}, asin},
    [BZ_ACOS] = {{"acos", 1, BZ_FLOATS, .costly = true}, acos},
    [BZ_ATAN] = {{"atan", 1, BZ_FLOATS, .costly = true}, atan},
    [BZ_SINH] = {{"sinh", 1, BZ_FLOATS, .costly = true}, sinh},
    [BZ_COSH] = {{"cosh", 1, BZ_FLOATS, .costly = true}, cosh},
    [BZ_TANH] = {{"tanh", 1, BZ_FLOATS, .costly = true}, tanh},
    [BZ_ASINH] = {{"asinh", 1, BZ_FLOATS, .costly = true}, asinh},
    [BZ_ACOSH] = {{"acosh", 1, BZ_FLOATS, .costly = true}, acosh},
    [BZ_ATANH] = {{"atanh", 1, BZ_FLOATS, .costly = true}, atanh},
    [BZ_ERF] = {{"erf", 1, BZ_FLOATS, .costly = true}, erf},
    [BZ_RELU] = {{"relu", 1, BZ_NUMBERS}, relu},
    [BZ_SIGMOID] = {{"sigmoid", 1, BZ_FLOATS, .costly = true}, sigmoid},
    [BZ_SILU] = {{"silu", 1, BZ_FLOATS, .costly = true}, silu},
    [BZ_HARD_SWISH] = {{"hard_swish", 1, BZ_FLOATS}, hard_swish},
    [BZ_GELU] = {{"gelu", 1, BZ_FLOATS, .costly = true}, gelu},
    [BZ_GELU_TANH] = {{"gelu_tanh", 1, BZ_FLOATS, .costly = true}, gelu_tanh},
    [BZ_ADD] = {{"add", 2, BZ_NUMBERS}, .binary = add},
    [BZ_SUB] = {{"sub", 2, BZ_NUMBERS}, .binary = subtract},
    [BZ_MUL] = {{"mul", 2, BZ_NUMBERS}, .binary = multiply},
    [BZ_DIV] = {{"div", 2, BZ_NUMBERS, .costly = true}, .binary = divide},
    [BZ_REM] = {{"rem", 2, BZ_NUMBERS, .costly = true}, .binary = fmod},
    [BZ_MOD] = {{"mod", 2, BZ_NUMBERS, .costly = true}, .binary = modulo},
    [BZ_POW] = {{"pow", 2, BZ_NUMBERS, .costly = true}, .binary = pow},
    [BZ_MIN] = {{"min", 2, (bz_class)ANY}, .binary = minimum},
    [BZ_MAX] = {{"max", 2, (bz_class)ANY}, .binary = maximum},
    [BZ_AND] = {{"and", 2, (bz_class)BITS}},
    [BZ_OR] = {{"or", 2, (bz_class)BITS}},
    [BZ_XOR] = {{"xor", 2, (bz_class)BITS}},
    [BZ_SHIFT_LEFT] = {{"shift_left", 2, BZ_INTEGERS}},
    [BZ_SHIFT_RIGHT] = {{"shift_right", 2, BZ_INTEGERS}},
    [BZ_EQUAL] = {{"equal", 2, (bz_class)ANY, .gives_bool = true}, .binary = equal},
    [BZ_LESS] = {{"less", 2, (bz_class)ANY, .gives_bool = true}, .binary = less},
    [BZ_LESS_EQUAL] = {{"less_equal", 2, (bz_class)ANY, .gives_bool = true}, .binary = less_equal},
    [BZ_INDEX] = {{"index", 2, BZ_SIGNED}},
    [BZ_RANDOM] = {{"random", 2, BZ_UNSIGNED, .costly = true}},
    [BZ_SELECT] = {{"select", 3, (bz_class)ANY}},
};

const bz_function_info *bz_function_of(bz_function function) { return &rows[function].info; }

static bool is_negative(uint64_t a, bool is_signed) { return is_signed && (int64_t)a < 0; }
static bool is_below(uint64_t a, uint64_t b, bool is_signed) { return is_signed ? (int64_t)a < (int64_t)b : a < b; }

static uint64_t integer_division(bz_function function, uint64_t a, uint64_t b, bool is_signed, bz_fault *fault) {
    if (b == 0) {
        *fault = BZ_FAULT_DIVISION;
        return 0;
    }
    if (!is_signed)
        return function == BZ_DIV ? a / b : a % b;
    if ((int64_t)b == -1) /* the lowest value would trap */
        return function == BZ_DIV ? -a : 0;
    if (function == BZ_DIV)
        return (uint64_t)((int64_t)a / (int64_t)b);
    int64_t rest = (int64_t)a % (int64_t)b;
    return (uint64_t)rest + (function == BZ_MOD && rest != 0 && (rest < 0) != ((int64_t)b < 0) ? b : 0);
}

static uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_negative(exponent, is_signed) && base != 1 && (int64_t)base != -1)
        return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

static uint64_t checked_index(int64_t index, int64_t count, bz_fault *fault) {
    if (count <= 0 || index < -count || index >= count) {
        *fault = BZ_FAULT_INDEX;
        return 0;
    }
    return (uint64_t)(index < 0 ? index + count : index);
}

static uint64_t apply_to_integers(bz_function function, braze_dtype type, uint64_t a, uint64_t b, bz_fault *fault) {
    const bz_dtype_info *info = bz_dtype(type);
    bool is_signed = info->class == BZ_SIGNED, negative = is_negative(a, is_signed);
    switch (function) {
    case BZ_NEG: return -a;
    case BZ_ABS: return negative ? -a : a;
    case BZ_SIGN: return negative ? UINT64_MAX : a != 0;
    case BZ_NOT: return type == BRAZE_BOOL ? !a : ~a;
    case BZ_RELU: return negative ? 0 : a;
    case BZ_ADD: return a + b;
    case BZ_SUB: return a - b;
    case BZ_MUL: return a * b;
    case BZ_DIV:
    case BZ_REM:
    case BZ_MOD: return integer_division(function, a, b, is_signed, fault);
    case BZ_POW: return integer_power(a, b, is_signed);
    case BZ_MIN: return is_below(a, b, is_signed) ? a : b;
    case BZ_MAX: return is_below(a, b, is_signed) ? b : a;
    case BZ_AND: return a & b;
    case BZ_OR: return a | b;
    case BZ_XOR: return a ^ b;
    case BZ_SHIFT_LEFT: return b < (uint64_t)info->bits ? a << b : 0;
    case BZ_SHIFT_RIGHT: {
        uint64_t fill = negative ? UINT64_MAX : 0;
        return b < (uint64_t)info->bits ? ((a ^ fill) >> b) ^ fill : fill;
    }
    case BZ_EQUAL: return a == b;
    case BZ_LESS: return is_below(a, b, is_signed);
    case BZ_LESS_EQUAL: return !is_below(b, a, is_signed);
    case BZ_INDEX: return checked_index((int64_t)a, (int64_t)b, fault);
    case BZ_RANDOM: return bz_random_bits(a, b);
    default: assert(!"a function of floats was given integers"); return 0;
    }
}

bz_scalar bz_function_apply(bz_function function, braze_dtype from, braze_dtype to, const bz_scalar *arguments,
                            bz_fault *fault) {
    const struct row *row = &rows[function];
    if (function == BZ_SELECT)
        return arguments[0].integer ? arguments[1] : arguments[2];
    if (function == BZ_CAST)
        return bz_scalar_cast(arguments[0], from, to);
    if (function == BZ_BITCAST) {
        uint64_t element = 0;
        bz_scalar_store(from, &element, arguments[0]);
        return bz_scalar_load(to, &element);
    }
    if (bz_is_float(from)) {
        double real = row->unary ? row->unary(arguments[0].real) : row->binary(arguments[0].real, arguments[1].real);
        return row->info.gives_bool ? (bz_scalar){.integer = real != 0} : (bz_scalar){.real = real};
    }
    uint64_t second = row->info.arity > 1 ? (uint64_t)arguments[1].integer : 0;
    uint64_t bits = apply_to_integers(function, from, (uint64_t)arguments[0].integer, second, fault);
    return bz_scalar_cast((bz_scalar){.integer = (int64_t)bits}, BRAZE_UINT64, to);
}

bool bz_fail_fault(bz_error *err, bz_fault fault) {
    return bz_fail(err, BRAZE_BAD_INPUT, "%s",
                   fault == BZ_FAULT_INDEX ? "an index is out of range" : "an integer is divided by zero");
}
