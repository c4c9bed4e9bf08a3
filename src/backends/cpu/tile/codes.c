#include "backends/cpu/tile/codes.h"

#include <math.h>

enum {
    LEAST_DEPTH = 4,     /* a look-up takes as long as so many maps */
    LEAST_POINTS = 4096, /* fewer would take too many runs to repay computing the table */
};

static bool is_byte(const bz_instruction *i) { return i->type == BRAZE_UINT8 || i->type == BRAZE_INT8; }

/* If `at` is a float32 `function` of a value and a constant: moves to that value, and gives the constant. */
static bool peel(const bz_nest *nest, int *at, bz_function function, float *number) {
    const bz_instruction *i = &nest->instructions[*at];
    if (!bz_does_map(i, function) || i->type != BRAZE_FLOAT32)
        return false;
    for (int k = 1; k >= (function == BZ_SUB ? 1 : 0); k--) {
        const bz_instruction *constant = &nest->instructions[i->arguments[k]];
        if (constant->opcode == BZ_DO_CONSTANT) {
            *number = (float)constant->as.constant.real;
            *at = i->arguments[1 - k];
            return true;
        }
    }
    return false;
}

int bz_match_decoding(const bz_nest *nest, int instruction, bz_operation *operation) {
    *operation = (bz_operation){BZ_CAST, .to = BRAZE_FLOAT32, .scale = 1};
    peel(nest, &instruction, BZ_MUL, &operation->scale);
    peel(nest, &instruction, BZ_SUB, &operation->zero);
    const bz_instruction *cast = &nest->instructions[instruction];
    if (!bz_does_map(cast, BZ_CAST) || cast->type != BRAZE_FLOAT32)
        return BZ_NONE;
    const bz_instruction *codes = &nest->instructions[cast->arguments[0]];
    operation->from = codes->type;
    return is_byte(codes) ? cast->arguments[0] : BZ_NONE;
}

int bz_match_encoding(const bz_nest *nest, int instruction, bz_operation *operation) {
    *operation = (bz_operation){BZ_CAST, BRAZE_FLOAT32, BRAZE_UINT8, .scale = 1};
    const bz_instruction *cast = &nest->instructions[instruction];
    int at = cast->arguments[0];
    float lowest, highest;
    if (!bz_does_map(cast, BZ_CAST) || cast->type != BRAZE_UINT8 || !peel(nest, &at, BZ_MIN, &highest) ||
        !peel(nest, &at, BZ_MAX, &lowest) || lowest != 0 || highest != UINT8_MAX)
        return BZ_NONE;
    peel(nest, &at, BZ_ADD, &operation->zero);
    if (!bz_does_map(&nest->instructions[at], BZ_ROUND) ||
        operation->zero != fminf(fmaxf(floorf(operation->zero), 0), UINT8_MAX))
        return BZ_NONE;
    at = nest->instructions[at].arguments[0];
    peel(nest, &at, BZ_MUL, &operation->scale);
    return at;
}

static bz_byte_function byte_function_of(const bz_nest *nest, const bz_byte_function *earlier, int at) {
    const bz_instruction *i = &nest->instructions[at];
    const bz_byte_function itself = {is_byte(i) ? at : BZ_NONE};
    if (i->opcode != BZ_DO_MAP || bz_can_fault(i))
        return itself;
    bz_byte_function f = {BZ_NONE};
    for (int k = 0; k < 3 && i->arguments[k] != BZ_NONE; k++) {
        bz_byte_function argument = earlier[i->arguments[k]];
        if (nest->instructions[i->arguments[k]].opcode == BZ_DO_CONSTANT)
            continue;
        if (argument.byte == BZ_NONE || (f.byte != BZ_NONE && f.byte != argument.byte))
            return itself;
        f = (bz_byte_function){argument.byte, (int)bz_max(f.depth, argument.depth + 1)};
    }
    return f;
}

bz_byte_function *bz_find_byte_functions(const bz_nest *nest, bz_error *err) {
    bz_byte_function *functions = bz_allocate((size_t)nest->count, sizeof *functions, err);
    for (int at = 0; functions && at < nest->count; at++)
        functions[at] = byte_function_of(nest, functions, at);
    return functions;
}

bool bz_suits_table(const bz_nest *nest, const bz_byte_function *functions, int instruction) {
    const bz_instruction *i = &nest->instructions[instruction];
    double points = 1;
    for (int axis = 0; axis < nest->axis_count; axis++)
        points *= i->varies >> axis & 1 ? (double)bz_dim_bound(nest->graph, nest->sizes[axis]) : 1;
    return is_byte(i) && functions[instruction].depth >= LEAST_DEPTH && points >= LEAST_POINTS;
}

/* By the function's definition, rounded as the interpreter would hold it. */
static bz_scalar apply(const bz_nest *nest, const bz_instruction *i, const bz_scalar *values) {
    bz_scalar arguments[3] = {0};
    braze_dtype from = i->type;
    for (int k = 0; k < 3 && i->arguments[k] != BZ_NONE; k++) {
        const bz_instruction *argument = &nest->instructions[i->arguments[k]];
        arguments[k] = argument->opcode == BZ_DO_CONSTANT ? argument->as.constant : values[i->arguments[k]];
        from = argument->type;
    }
    bz_fault none = BZ_NO_FAULT;
    bz_scalar result = bz_function_apply(i->as.function, from, i->type, arguments, &none);
    return bz_is_float(i->type) ? bz_scalar_cast(result, BRAZE_FLOAT64, bz_dtype(i->type)->compute) : result;
}

const uint8_t *bz_tabulate(const bz_nest *nest, const bz_byte_function *functions, int instruction, bz_arena *arena,
                           bz_error *err) {
    uint8_t *table = bz_arena_allocate(arena, UINT8_MAX + 1, 1, err);
    bz_scalar *values = table ? bz_allocate((size_t)instruction + 1, sizeof *values, err) : NULL;
    if (!values)
        return NULL;
    int byte = functions[instruction].byte;
    for (int bits = 0; bits <= UINT8_MAX; bits++) {
        values[byte] = bz_scalar_load(nest->instructions[byte].type, &(uint8_t){(uint8_t)bits});
        for (int at = byte + 1; at <= instruction; at++)
            if (functions[at].byte == byte)
                values[at] = apply(nest, &nest->instructions[at], values);
        table[bits] = (uint8_t)values[instruction].integer;
    }
    bz_free(values);
    return table;
}
