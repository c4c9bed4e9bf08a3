/* Questions about a finished nest, and its text form. */
#include "fusion/nest.h"

void bz_nest_free(bz_nest *nest) { bz_arena_free(&nest->arena); }

bool bz_nest_stride(const bz_nest *nest, int sum, int axis, const int64_t *extents, int64_t *stride) {
    const bz_instruction *i = &nest->instructions[sum];
    *stride = 0;
    for (int t = 0; t < i->term_count; t++) {
        const bz_term *term = &i->terms[t];
        if (term->value == BZ_NONE || !(nest->instructions[term->value].varies >> axis & 1))
            continue;
        if (nest->instructions[term->value].opcode != BZ_DO_AXIS)
            return false;
        *stride += bz_stride_at(&term->stride, extents);
    }
    return true;
}

/* Whether a tiny change of an argument may change the result by more than a 16-bit float would hide. */
static bool magnifies(const bz_instruction *i) {
    bool is_short_float = bz_is_float(i->type) && bz_dtype_size(i->type) == 2;
    if (i->opcode != BZ_DO_MAP)
        return i->opcode == BZ_DO_STORE && !is_short_float;
    switch (i->as.function) {
    case BZ_CAST: return !bz_is_float(i->type) || bz_dtype_size(i->type) < 2;
    case BZ_BITCAST:
    case BZ_SIGN:
    case BZ_FLOOR:
    case BZ_CEIL:
    case BZ_ROUND:
    case BZ_REM:
    case BZ_MOD:
    case BZ_POW:
    case BZ_ASIN:
    case BZ_ACOS:
    case BZ_ACOSH:
    case BZ_ATANH: return true;
    default: return !bz_is_float(i->type);
    }
}

bool *bz_nest_exactness(const bz_nest *nest, bz_error *err) {
    bool *exact = bz_allocate((size_t)nest->count, sizeof(bool), err);
    for (int at = nest->count - 1; exact && at >= 0; at--) {
        const bz_instruction *i = &nest->instructions[at];
        for (int a = 0; a < 3 && i->arguments[a] != BZ_NONE; a++)
            exact[i->arguments[a]] |= exact[at] || magnifies(i);
        /* The mean of equal elements must cancel them, or a norm would blow up what is left. */
        exact[at] |= i->opcode == BZ_DO_MAP && nest->instructions[i->arguments[0]].opcode == BZ_DO_REDUCE;
    }
    return exact;
}

static void print_dim(bz_text *out, bz_dim d) {
    if (d.scale)
        bz_print(out, "(%d*e%d%+" PRId64 ")", d.scale, d.variable, d.constant);
    else
        bz_print(out, "%" PRId64, d.constant);
}

static void print_sum(bz_text *out, const bz_instruction *sum) {
    bz_print(out, "%s", sum->term_count ? "" : "0");
    for (int t = 0; t < sum->term_count; t++) {
        const bz_term *term = &sum->terms[t];
        bz_print(out, "%s%" PRId64, t ? " + " : "", term->stride.factor);
        for (int k = 0; k < term->stride.term_count; k++) {
            bz_print(out, "*");
            print_dim(out, term->stride.terms[k]);
        }
        if (term->value != BZ_NONE)
            bz_print(out, "*%%%d", term->value);
    }
}

static void print_operation(bz_text *out, const bz_instruction *i) {
    static const char *const reductions[] = {
        [BZ_REDUCE_SUM] = "sum", [BZ_REDUCE_PRODUCT] = "product", [BZ_REDUCE_MAX] = "max", [BZ_REDUCE_MIN] = "min"};
    switch (i->opcode) {
    case BZ_DO_AXIS: bz_print(out, "axis %d", i->as.axis); break;
    case BZ_DO_SUM: print_sum(out, i); break;
    case BZ_DO_QUOTIENT:
    case BZ_DO_REMAINDER:
    case BZ_DO_WITHIN:
        bz_print(out, "%s ",
                 i->opcode == BZ_DO_WITHIN     ? "within"
                 : i->opcode == BZ_DO_QUOTIENT ? "quotient"
                                               : "remainder");
        print_dim(out, i->as.size);
        break;
    case BZ_DO_CONSTANT:
        if (bz_is_float(i->type))
            bz_print(out, "%.17g", i->as.constant.real);
        else
            bz_print(out, "%" PRId64, i->as.constant.integer);
        break;
    case BZ_DO_LOAD: bz_print(out, "load input %d", i->as.operand); break;
    case BZ_DO_MAP: bz_print(out, "%s", bz_function_of(i->as.function)->name); break;
    case BZ_DO_REDUCE: bz_print(out, "reduce %s", reductions[i->as.reduction]); break;
    case BZ_DO_STORE: bz_print(out, "store output %d", i->as.operand); break;
    }
}

void bz_nest_print(const bz_nest *nest, bz_text *out) {
    bz_print(out, "over");
    for (int axis = 0; axis < nest->axis_count; axis++) {
        bz_print(out, "%s ", axis == nest->outer_count ? ", reducing" : "");
        print_dim(out, nest->sizes[axis]);
    }
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        bz_print(out, "\n%%%d %s = ", at, bz_dtype(i->type)->name);
        print_operation(out, i);
        for (int a = 0; a < 3 && i->arguments[a] != BZ_NONE; a++)
            bz_print(out, " %%%d", i->arguments[a]);
        if (i->guard != BZ_NONE)
            bz_print(out, " if %%%d", i->guard);
    }
    bz_print(out, "\n");
}
