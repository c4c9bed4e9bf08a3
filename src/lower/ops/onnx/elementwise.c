/* ONNX's elementwise arithmetic, logic and comparisons. */
#include "lower/idioms.h"
#include "lower/ops/common/strings.h"

#include <math.h>

static void unary(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_unary(g, n->row->variant, bz_in(n, 0))); }

/* Before opset 7, `axis` may tell where the second operand's dimensions start among those of the first. */
static bz_value second_operand(bz_graph *g, bz_site *n) {
    bz_value b = bz_in(n, 1);
    int rank = bz_in(n, 0)->shape.rank;
    if (n->node->opset >= 7 || !bz_attribute_int(n, "broadcast", 0) || !bz_attribute_find(n, "axis", BZ_ATTRIBUTE_INTS))
        return b;
    return bz_place_at(g, b, bz_axis(g, bz_attribute_int(n, "axis", 0), rank), rank);
}

static void binary(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_binary(g, n->row->variant, bz_in(n, 0), second_operand(g, n)));
}

static void swapped(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_binary(g, n->row->variant, second_operand(g, n), bz_in(n, 0)));
}

static void reciprocal(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_div(g, bz_like(g, bz_in(n, 0), 1), bz_in(n, 0))); }

/* The exponent may have a type of its own, while the result has that of the base. */
static void power(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), y = second_operand(g, n);
    braze_dtype common = x->type;
    if (y->type != x->type)
        common = bz_is_float(x->type) ? bz_dtype(x->type)->compute : bz_is_float(y->type) ? BRAZE_FLOAT64 : BRAZE_INT64;
    bz_out(n, 0, bz_cast(g, bz_binary(g, BZ_POW, bz_cast(g, x, common), bz_cast(g, y, common)), x->type));
}

static void modulo(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_binary(g, bz_attribute_int(n, "fmod", 0) ? BZ_REM : BZ_MOD, bz_in(n, 0), bz_in(n, 1)));
}

static void bit_shift(bz_graph *g, bz_site *n) {
    bz_attribute_need(n, "direction", BZ_ATTRIBUTE_STRINGS);
    bool right = bz_attribute_word(n, "direction", (const char *const[]){"LEFT", "RIGHT", NULL});
    bz_out(n, 0, bz_binary(g, right ? BZ_SHIFT_RIGHT : BZ_SHIFT_LEFT, bz_in(n, 0), bz_in(n, 1)));
}

static bz_value combine_inputs(bz_graph *g, bz_site *n, bz_value first) {
    bz_value result = first;
    for (int i = 1; i < n->node->inputs.count; i++) {
        bz_value x = bz_in(n, i);
        if (x)
            result = bz_binary(g, n->row->variant, result, first->type == bz_in(n, 0)->type ? x : bz_widen(g, x));
    }
    return result;
}

static void variadic(bz_graph *g, bz_site *n) { bz_out(n, 0, combine_inputs(g, n, bz_in(n, 0))); }

static void mean(bz_graph *g, bz_site *n) {
    bz_value sum = combine_inputs(g, n, bz_widen(g, bz_in(n, 0)));
    bz_out(n, 0, bz_cast(g, bz_div(g, sum, bz_like(g, sum, n->node->inputs.count)), bz_in(n, 0)->type));
}

static bz_value clip_bound(bz_graph *g, bz_site *n, const char *name, int index) {
    if (bz_attribute_find(n, name, BZ_ATTRIBUTE_FLOATS))
        return bz_like(g, bz_in(n, 0), bz_attribute_float(n, name, 0));
    return bz_has_input(n, index) ? bz_only_element(g, bz_in(n, index), name) : NULL;
}

static void clip(bz_graph *g, bz_site *n) {
    bz_value x = bz_in(n, 0), low = clip_bound(g, n, "min", 1), high = clip_bound(g, n, "max", 2);
    if (low)
        x = bz_binary(g, BZ_MAX, x, low);
    bz_out(n, 0, high ? bz_binary(g, BZ_MIN, x, high) : x);
}

static void where(bz_graph *g, bz_site *n) { bz_out(n, 0, bz_select(g, bz_in(n, 0), bz_in(n, 1), bz_in(n, 2))); }

static void is_nan(bz_graph *g, bz_site *n) {
    bz_out(n, 0, bz_unary(g, BZ_NOT, bz_equal(g, bz_in(n, 0), bz_in(n, 0))));
}

static void is_inf(bz_graph *g, bz_site *n) {
    bz_value x = bz_widen(g, bz_in(n, 0));
    bool positive = bz_attribute_int(n, "detect_positive", 1), negative = bz_attribute_int(n, "detect_negative", 1);
    if (positive && negative)
        x = bz_unary(g, BZ_ABS, x);
    bz_out(n, 0, bz_equal(g, x, bz_like(g, x, positive ? INFINITY : negative ? -INFINITY : NAN)));
}

static const bz_operator rows[] = {
    {"Abs", 1, {1, 1}, unary, .variant = BZ_ABS},
    {"Acos", 7, {1, 1}, unary, .variant = BZ_ACOS},
    {"Acosh", 9, {1, 1}, unary, .variant = BZ_ACOSH},
    {"Asin", 7, {1, 1}, unary, .variant = BZ_ASIN},
    {"Asinh", 9, {1, 1}, unary, .variant = BZ_ASINH},
    {"Atan", 7, {1, 1}, unary, .variant = BZ_ATAN},
    {"Atanh", 9, {1, 1}, unary, .variant = BZ_ATANH},
    {"BitwiseNot", 18, {1, 1}, unary, .variant = BZ_NOT},
    {"Ceil", 1, {1, 1}, unary, .variant = BZ_CEIL},
    {"Cos", 7, {1, 1}, unary, .variant = BZ_COS},
    {"Cosh", 9, {1, 1}, unary, .variant = BZ_COSH},
    {"Erf", 9, {1, 1}, unary, .variant = BZ_ERF},
    {"Exp", 1, {1, 1}, unary, .variant = BZ_EXP},
    {"Expm1", 29, {1, 1}, unary, .variant = BZ_EXPM1},
    {"Floor", 1, {1, 1}, unary, .variant = BZ_FLOOR},
    {"HardSwish", 14, {1, 1}, unary, .variant = BZ_HARD_SWISH},
    {"Log", 1, {1, 1}, unary, .variant = BZ_LOG},
    {"Log1p", 29, {1, 1}, unary, .variant = BZ_LOG1P},
    {"Neg", 1, {1, 1}, unary, .variant = BZ_NEG},
    {"Not", 1, {1, 1}, unary, .variant = BZ_NOT},
    {"Relu", 1, {1, 1}, unary, .variant = BZ_RELU},
    {"Round", 11, {1, 1}, unary, .variant = BZ_ROUND},
    {"Sigmoid", 1, {1, 1}, unary, .variant = BZ_SIGMOID},
    {"Sign", 9, {1, 1}, unary, .variant = BZ_SIGN},
    {"Sin", 7, {1, 1}, unary, .variant = BZ_SIN},
    {"Sinh", 9, {1, 1}, unary, .variant = BZ_SINH},
    {"Sqrt", 1, {1, 1}, unary, .variant = BZ_SQRT},
    {"Tan", 7, {1, 1}, unary, .variant = BZ_TAN},
    {"Tanh", 1, {1, 1}, unary, .variant = BZ_TANH},
    {"Reciprocal", 1, {1, 1}, reciprocal},
    {"IsInf", 10, {1, 1}, is_inf},
    {"IsNaN", 9, {1, 1}, is_nan},

    {"Add", 1, {2, 2}, binary, .variant = BZ_ADD},
    {"Sub", 1, {2, 2}, binary, .variant = BZ_SUB},
    {"Mul", 1, {2, 2}, binary, .variant = BZ_MUL},
    {"Div", 1, {2, 2}, binary, .variant = BZ_DIV},
    {"And", 1, {2, 2}, binary, .variant = BZ_AND},
    {"Or", 1, {2, 2}, binary, .variant = BZ_OR},
    {"Xor", 1, {2, 2}, binary, .variant = BZ_XOR},
    {"BitwiseAnd", 18, {2, 2}, binary, .variant = BZ_AND},
    {"BitwiseOr", 18, {2, 2}, binary, .variant = BZ_OR},
    {"BitwiseXor", 18, {2, 2}, binary, .variant = BZ_XOR},
    {"Equal", 1, {2, 2}, binary, bz_host_on_strings, .variant = BZ_EQUAL},
    {"Less", 1, {2, 2}, binary, .variant = BZ_LESS},
    {"LessOrEqual", 12, {2, 2}, binary, .variant = BZ_LESS_EQUAL},
    {"Greater", 1, {2, 2}, swapped, .variant = BZ_LESS},
    {"GreaterOrEqual", 12, {2, 2}, swapped, .variant = BZ_LESS_EQUAL},
    {"BitShift", 11, {2, 2}, bit_shift},
    {"Mod", 10, {2, 2}, modulo},
    {"Pow", 1, {2, 2}, power},

    {"Sum", 1, {1, BZ_MANY}, variadic, .variant = BZ_ADD},
    {"Min", 1, {1, BZ_MANY}, variadic, .variant = BZ_MIN},
    {"Max", 1, {1, BZ_MANY}, variadic, .variant = BZ_MAX},
    {"Mean", 1, {1, BZ_MANY}, mean, .variant = BZ_ADD},
    {"Clip", 1, {1, 3}, clip},
    {"Where", 9, {3, 3}, where, bz_host_on_strings},
};

const bz_family bz_onnx_elementwise = {"", rows, BZ_COUNT(rows)};
