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
