/* Types, constants and scalar functions as source text. */
#include "fusion/source.h"

#include <assert.h>
#include <stdio.h>

_Static_assert(BZ_FAULT_INDEX == 1 && BZ_FAULT_DIVISION == 2, "scalars.cuh records these numbers");

bz_phrase bz_say_list(const char *format, va_list arguments) {
    bz_phrase phrase;
    int size = vsnprintf(phrase.text, sizeof(phrase.text), format, arguments);
    assert(size >= 0 && (size_t)size < sizeof(phrase.text));
    (void)size;
    return phrase;
}

bz_phrase bz_say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    bz_phrase phrase = bz_say_list(format, arguments);
    va_end(arguments);
    return phrase;
}

const char *bz_held_suffix(braze_dtype type) {
    switch (bz_dtype(type)->compute) {
    case BRAZE_FLOAT32: return "f32";
    case BRAZE_FLOAT64: return "f64";
    case BRAZE_INT32: return "i32";
    case BRAZE_INT64: return "i64";
    default: return "u64";
    }
}

bz_phrase bz_say_stored_type(braze_dtype type) { return bz_say("bz_u%d", 8 * bz_dtype(type)->size); }

/* Floats go by their bits, which no locale or compiler can change. */
bz_phrase bz_say_constant(braze_dtype type, bz_scalar value) {
    braze_dtype held = bz_dtype(type)->compute;
    if (!bz_is_float(type) && value.integer >= 0 && value.integer <= INT32_MAX)
        return bz_say("(bz_%s)%" PRId64, bz_held_suffix(type), value.integer);
    uint64_t bits = 0;
    bz_scalar_store(held, &bits, value);
    return bz_say("bz_decode_%s(0x%" PRIx64 "u)", bz_dtype(held)->name, bits);
}

static bz_phrase say_index(int64_t number) {
    if (number >= 0 && number <= INT32_MAX)
        return bz_say("%" PRId64 "u", number);
    return number < 0 && number > INT32_MIN ? bz_say("(bz_index)%" PRId64, number)
                                            : bz_say("(bz_index)0x%" PRIx64 "u", (uint64_t)number);
}

bz_phrase bz_say_dim(const bz_graph *g, bz_dim d) {
    d = bz_dim_simplify(g, d);
    if (!d.scale)
        return say_index(d.constant);
    if (d.scale == 1 && d.constant == 0)
        return bz_say("e%d", d.variable);
    return bz_say("(e%d * %s + %s)", d.variable, say_index(d.scale).text, say_index(d.constant).text);
}

bz_phrase bz_say_stride(const bz_graph *g, const bz_stride *stride) {
    bz_phrase product = say_index(stride->factor);
    for (int t = 0; t < stride->term_count; t++)
        product = bz_say("(%s%s * %s)", t ? "" : "(bz_index)", product.text, bz_say_dim(g, stride->terms[t]).text);
    return product;
}

/* From the type that `type` is calculated in, or a wider integer. */
static bz_phrase say_wrapped(braze_dtype type, const char *x) {
    if (bz_dtype(type)->compute == type || type == BRAZE_BOOL)
        return bz_say("%s", x);
    return bz_say("bz_decode_%s((bz_u32)%s)", bz_dtype(type)->name, x);
}

static bz_phrase say_cast(braze_dtype from, braze_dtype to, const char *x) {
    const bz_dtype_info *source = bz_dtype(from), *target = bz_dtype(to);
    if (to == BRAZE_BOOL)
        return bz_say("(%s != 0)", x);
    if (!bz_is_float(to)) {
        bz_phrase whole = bz_is_float(from) ? bz_say("bz_truncate_%s%s(%s)", to == BRAZE_UINT64 ? "unsigned_" : "",
                                                     bz_held_suffix(from), x)
                                            : bz_say("%s", x);
        return say_wrapped(to, bz_say("(bz_%s)%s", bz_held_suffix(to), whole.text).text);
    }
    if (target->compute == to)
        return bz_say("(bz_%s)%s", bz_held_suffix(to), x);
    bool rounds_twice = from == BRAZE_FLOAT64 || (!bz_is_float(from) && source->bits > 24 && target->largest > 0x1p24);
    return bz_say("bz_decode_%s(bz_encode_%s(%s(%s)))", target->name, target->name,
                  rounds_twice ? "bz_odd_f32" : "(bz_f32)", x);
}

static bz_phrase say_function(const bz_call *c) {
    bz_function f = c->function;
    bool has_quick = f == BZ_EXP || f == BZ_SIGMOID || f == BZ_SILU || f == BZ_GELU || f == BZ_GELU_TANH ||
                     f == BZ_DIV || f == BZ_SQRT;
    bool quick = has_quick && c->quick && bz_dtype(c->from)->compute == BRAZE_FLOAT32;
    bz_phrase rest = {""};
    if (f == BZ_SHIFT_LEFT || f == BZ_SHIFT_RIGHT)
        rest = bz_say(", %s, %d", c->arguments[1], bz_dtype(c->to)->bits);
    else if (bz_function_can_fault(f, c->to))
        rest = bz_say(", %s, %s", c->arguments[1], c->fault);
    else if (bz_function_of(f)->arity == 2)
        rest = bz_say(", %s", c->arguments[1]);
    return bz_say("bz_%s%s_%s(%s%s)", quick ? "quick_" : "", bz_function_of(f)->name, bz_held_suffix(c->from),
                  c->arguments[0], rest.text);
}

bz_phrase bz_say_call(const bz_call *c) {
    const char *const *x = c->arguments;
    switch (c->function) {
    case BZ_CAST: return say_cast(c->from, c->to, x[0]);
    case BZ_BITCAST:
        return bz_say("bz_decode_%s(bz_encode_%s(%s))", bz_dtype(c->to)->name, bz_dtype(c->from)->name, x[0]);
    case BZ_SELECT: return bz_say("(%s ? %s : %s)", x[0], x[1], x[2]);
    case BZ_NOT: return say_wrapped(c->to, bz_say("%c%s", c->to == BRAZE_BOOL ? '!' : '~', x[0]).text);
    case BZ_AND: return bz_say("(%s & %s)", x[0], x[1]);
    case BZ_OR: return bz_say("(%s | %s)", x[0], x[1]);
    case BZ_XOR: return bz_say("(%s ^ %s)", x[0], x[1]);
    default: return bz_is_float(c->to) ? say_function(c) : say_wrapped(c->to, say_function(c).text);
    }
}

bz_phrase bz_say_identity(bz_reduction kind, braze_dtype type) {
    const bz_dtype_info *info = bz_dtype(type);
    bool lowest = kind == BZ_REDUCE_MAX;
    if (!lowest && kind != BZ_REDUCE_MIN)
        return bz_say("(bz_%s)%d", bz_held_suffix(type), kind == BZ_REDUCE_PRODUCT);
    if (bz_is_float(type))
        return bz_say("(bz_%s)%sBZ_INFINITY", bz_held_suffix(type), lowest ? "-" : "");
    bool is_signed = info->class == BZ_SIGNED;
    uint64_t most = type == BRAZE_BOOL ? 1 : UINT64_MAX >> (64 - info->bits + is_signed);
    return bz_say_constant(type, (bz_scalar){.integer = (int64_t)(!lowest ? most : is_signed ? ~most : 0)});
}

bz_phrase bz_say_combination(bz_reduction kind, braze_dtype type, const char *a, const char *b) {
    bz_function f = kind == BZ_REDUCE_MAX       ? BZ_MAX
                    : kind == BZ_REDUCE_MIN     ? BZ_MIN
                    : kind == BZ_REDUCE_PRODUCT ? BZ_MUL
                    : type == BRAZE_BOOL        ? BZ_OR
                                                : BZ_ADD;
    return bz_say_call(&(bz_call){f, type, type, {a, b}});
}

bz_phrase bz_say_index_types(double largest) {
    int bits = largest < 0x1p31 - 0x1p24 ? 32 : 64; /* a last block may count a little past the end */
    return bz_say("typedef bz_u%d bz_index; typedef bz_i%d bz_offset;", bits, bits);
}

void bz_print_extents(bz_text *out, const bz_graph *g) {
    for (int v = 0; v < g->variables.count; v++)
        if (bz_dim_same(bz_dim_simplify(g, (bz_dim){0, 1, v}), (bz_dim){0, 1, v}))
            bz_print(out, "const bz_index e%d = (bz_index)extents[%d]; ", v, v);
}
