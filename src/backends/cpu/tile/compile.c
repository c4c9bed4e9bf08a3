/* From a nest's instructions to the interpreter's steps.
 *
 * An instruction has up to two forms: its value in its compute type, and its elements as they lie in memory. Steps are
 * emitted for the forms that are asked for, so that a copy of narrow elements never converts them. */
#include "backends/cpu/tile/codes.h"
#include "backends/cpu/tile/program.h"

/* Writing an output of this size through the caches only evicts them, and reads every line before replacing it. */
static const int64_t uncached_bytes = (int64_t)24 << 20;

typedef struct forms {
    int index, computed, stored; /* steps of the current pass, or BZ_NONE */
    int total;                   /* of a reduction over several tiles */
    int uses;
    bool born_stored; /* it comes to be as elements in memory, and its other form is converted from that */
} forms;

typedef struct compiler {
    bz_tile_program *program;
    const bz_nest *nest;
    const bz_problem *problem;
    forms *forms; /* by instruction, as is the next */
    bz_byte_function *byte_functions;
    bz_error *err;
    bool failed;
} compiler;

static int computed(compiler *c, int instruction);
static int stored(compiler *c, int instruction);

static braze_dtype compute_type(braze_dtype type) { return bz_dtype(type)->compute; }

static bool is_streamed(const compiler *c, int output) {
    bz_tensor example = bz_problem_example(c->problem, &c->problem->outputs[output]);
    return (int64_t)bz_tensor_bytes(&example) >= uncached_bytes && !c->program->tiling.transposes;
}

static bz_tile_step step_of(bz_tile_step_kind kind, braze_dtype type, int first, int second, int third) {
    return (bz_tile_step){.kind = kind, .size = bz_dtype(type)->size, .in = {first, second, third}, .store = BZ_NONE};
}

static int emit(compiler *c, bz_tile_step step) {
    c->failed = c->failed || !bz_push(&c->program->steps, c->err, step);
    return c->failed ? BZ_NONE : (int)c->program->steps.count - 1;
}

static int emit_routine(compiler *c, bz_tile_step step, bz_routine routine, bz_operation operation) {
    step.primitive = routine.primitive;
    step.takes_lines = routine.takes_lines;
    step.operation = operation;
    c->program->cost += routine.cost;
    return emit(c, step);
}

static int convert(compiler *c, int x, braze_dtype from, braze_dtype to) {
    if (from == to)
        return x;
    return emit_routine(c, step_of(BZ_STEP_MAP, to, x, BZ_NONE, BZ_NONE),
                        bz_routine_convert(c->program->vectors, from, to), (bz_operation){BZ_CAST, from, to});
}

static int wrap(compiler *c, int x, braze_dtype type) {
    if (bz_is_float(type) || type == compute_type(type))
        return x;
    return emit_routine(c, step_of(BZ_STEP_MAP, compute_type(type), x, BZ_NONE, BZ_NONE),
                        bz_routine_wrap(c->program->vectors, type), (bz_operation){BZ_CAST, type, type});
}

static int constant(compiler *c, braze_dtype type, bz_scalar value) {
    bz_tile_step step = step_of(BZ_STEP_CONSTANT, type, BZ_NONE, BZ_NONE, BZ_NONE);
    bz_scalar_store(type, step.element, value);
    return emit(c, step);
}

static int index_of(compiler *c, int instruction);

static int emit_sum(compiler *c, const bz_instruction *i) {
    const bz_instruction *all = c->nest->instructions;
    for (const bz_term *term = i->terms; term < i->terms + i->term_count; term++)
        if (term->value != BZ_NONE && all[term->value].opcode != BZ_DO_AXIS)
            index_of(c, term->value);
    bz_tile_step step = step_of(BZ_STEP_SUM, BRAZE_INT64, BZ_NONE, BZ_NONE, BZ_NONE);
    step.first_term = (int)c->program->terms.count;
    step.term_count = i->term_count;
    for (const bz_term *term = i->terms; term < i->terms + i->term_count; term++) {
        bz_tile_step_term resolved = {.step = BZ_NONE, .axis = BZ_NONE, .source = &term->stride};
        if (term->value != BZ_NONE && all[term->value].opcode == BZ_DO_AXIS)
            resolved.axis = all[term->value].as.axis;
        else if (term->value != BZ_NONE)
            resolved.step = index_of(c, term->value);
        c->failed = c->failed || !bz_push(&c->program->terms, c->err, resolved);
    }
    return emit(c, step);
}

static int emit_limited(compiler *c, bz_tile_step_kind kind, braze_dtype type, const bz_instruction *i) {
    bz_tile_step step = step_of(kind, type, index_of(c, i->arguments[0]), BZ_NONE, BZ_NONE);
    step.limit_source = i->as.size;
    c->program->cost++;
    return emit(c, step);
}

static bool is_index(const bz_instruction *i) {
    return i->opcode == BZ_DO_SUM || i->opcode == BZ_DO_QUOTIENT || i->opcode == BZ_DO_REMAINDER;
}

static int index_of(compiler *c, int instruction) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    int *step = &c->forms[instruction].index;
    if (*step != BZ_NONE || c->failed)
        return *step;
    if (!is_index(i))
        *step = convert(c, computed(c, instruction), compute_type(i->type), BRAZE_INT64);
    else if (i->opcode == BZ_DO_SUM)
        *step = emit_sum(c, i);
    else
        *step = emit_limited(c, i->opcode == BZ_DO_QUOTIENT ? BZ_STEP_QUOTIENT : BZ_STEP_REMAINDER, BRAZE_INT64, i);
    return *step;
}

static int guard_of(compiler *c, const bz_instruction *i) {
    return i->guard == BZ_NONE ? BZ_NONE : computed(c, i->guard);
}

static int emit_select(compiler *c, const bz_instruction *i, int (*form)(compiler *, int), braze_dtype type) {
    int condition = computed(c, i->arguments[0]), yes = form(c, i->arguments[1]), no = form(c, i->arguments[2]);
    return emit_routine(c, step_of(BZ_STEP_SELECT, type, condition, yes, no),
                        bz_routine_select(c->program->vectors, bz_dtype_size(type)), (bz_operation){0});
}

/* Through the compute type of the result, as vector primitives want, wherever that does not round twice. */
static int emit_cast(compiler *c, const bz_instruction *i) {
    braze_dtype from = c->nest->instructions[i->arguments[0]].type, to = i->type, through = compute_type(to);
    bool exact = bz_is_float(from) ? from != BRAZE_FLOAT64 : bz_dtype(from)->bits <= 16 || to == BRAZE_FLOAT16;
    if (to == BRAZE_BOOL || to == BRAZE_UINT32 || (bz_is_float(to) && !exact))
        through = compute_type(from);
    return convert(c, convert(c, computed(c, i->arguments[0]), compute_type(from), through), through, to);
}

/* The argument of a float32 sum or difference that is a product for it alone, or BZ_NONE. */
static int fusible_product(const compiler *c, const bz_instruction *i) {
    if (compute_type(i->type) != BRAZE_FLOAT32 || !(bz_does_map(i, BZ_ADD) || bz_does_map(i, BZ_SUB)))
        return BZ_NONE;
    for (int k = 1; k >= (bz_does_map(i, BZ_SUB) ? 1 : 0); k--)
        if (bz_does_map(&c->nest->instructions[i->arguments[k]], BZ_MUL) && c->forms[i->arguments[k]].uses == 1)
            return k;
    return BZ_NONE;
}

static int emit_multiply_add(compiler *c, const bz_instruction *i, int product) {
    const bz_vector_primitives *vectors = c->program->vectors;
    const int *factors = c->nest->instructions[i->arguments[product]].arguments;
    int term = computed(c, i->arguments[1 - product]), first = computed(c, factors[0]);
    bz_routine routine = {bz_does_map(i, BZ_ADD) ? vectors->multiply_add : vectors->multiply_subtract, 1, false, true};
    return emit_routine(c, step_of(BZ_STEP_MAP, BRAZE_FLOAT32, first, computed(c, factors[1]), term), routine,
                        (bz_operation){0});
}

static int emit_map(compiler *c, const bz_instruction *i) {
    int product = fusible_product(c, i);
    if (product != BZ_NONE)
        return emit_multiply_add(c, i, product);
    bz_function f = i->as.function;
    bz_operation operation = {f, c->nest->instructions[i->arguments[0]].type, i->type};
    bool divides = (f == BZ_DIV || f == BZ_REM || f == BZ_MOD) && !bz_is_float(i->type);
    int first = computed(c, i->arguments[0]);
    int second = i->arguments[1] == BZ_NONE ? BZ_NONE : computed(c, i->arguments[1]);
    int guard = divides || f == BZ_INDEX ? guard_of(c, i) : BZ_NONE;
    bz_routine routine = bz_routine_map(c->program->vectors, &operation);
    int result = emit_routine(c, step_of(BZ_STEP_MAP, compute_type(i->type), first, second, guard), routine, operation);
    return routine.overflows ? wrap(c, result, i->type) : result;
}

static int emit_code_step(compiler *c, bz_primitive *primitive, int x, bz_operation operation) {
    enum { COST = 2 };
    return emit_routine(c, step_of(BZ_STEP_MAP, operation.to, x, BZ_NONE, BZ_NONE), (bz_routine){primitive, COST},
                        operation);
}

static int emit_look_up(compiler *c, int instruction) {
    bz_operation operation = {BZ_CAST, BRAZE_UINT8, BRAZE_UINT8};
    operation.table = bz_tabulate(c->nest, c->byte_functions, instruction, &c->program->tables, c->err);
    c->failed |= !operation.table;
    return emit_code_step(c, c->program->vectors->codes->look_up, stored(c, c->byte_functions[instruction].byte),
                          operation);
}

static int emit_fold(compiler *c, const bz_instruction *i) {
    int x = computed(c, i->arguments[0]);
    if (!bz_nest_reduced_axes(c->nest))
        return x;
    bz_tile_step step = step_of(BZ_STEP_FOLD, compute_type(i->type), x, BZ_NONE, BZ_NONE);
    step.folds = bz_routine_folds(c->program->vectors, i->as.reduction, compute_type(i->type));
    c->program->cost++;
    return emit(c, step);
}

/* Tiles' sums are added in float64, so that the error does not grow with their number. */
static braze_dtype total_type(const bz_instruction *i) {
    return i->as.reduction == BZ_REDUCE_SUM && bz_is_float(i->type) ? BRAZE_FLOAT64 : compute_type(i->type);
}

static void emit_accumulation(compiler *c, int instruction) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    braze_dtype type = total_type(i);
    int partial = convert(c, emit_fold(c, i), compute_type(i->type), type);
    bz_tile_step step = step_of(BZ_STEP_ACCUMULATE, type, partial, BZ_NONE, BZ_NONE);
    step.operand = c->forms[instruction].total = c->program->total_count++;
    bz_scalar_store(type, step.element, bz_reduction_neutral(i->as.reduction, i->type));
    bz_operation operation = {bz_reduction_function(i->as.reduction), type, type};
    emit_routine(c, step, bz_routine_map(c->program->vectors, &operation), operation);
}

static int emit_reduced(compiler *c, int instruction) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    if (c->program->tiling.one_pass)
        return wrap(c, emit_fold(c, i), i->type);
    bz_tile_step step = step_of(BZ_STEP_TOTAL, total_type(i), BZ_NONE, BZ_NONE, BZ_NONE);
    step.operand = c->forms[instruction].total;
    return wrap(c, convert(c, emit(c, step), total_type(i), compute_type(i->type)), i->type);
}

static bool can_be_chosen_stored(const compiler *c, int instruction, braze_dtype type) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    return i->type == type && (c->forms[instruction].born_stored || i->opcode == BZ_DO_CONSTANT);
}

/* Whether a map's arguments are bytes as in memory, which it need not widen. */
static bool maps_bytes(const compiler *c, const bz_instruction *i) {
    return i->opcode == BZ_DO_MAP && bz_routine_on_bytes(c->program->vectors, i->as.function, i->type).primitive &&
           can_be_chosen_stored(c, i->arguments[0], i->type) &&
           (i->arguments[1] == BZ_NONE || can_be_chosen_stored(c, i->arguments[1], i->type));
}

static int emit_byte_map(compiler *c, const bz_instruction *i) {
    int first = stored(c, i->arguments[0]), second = i->arguments[1] == BZ_NONE ? BZ_NONE : stored(c, i->arguments[1]);
    return emit_routine(c, step_of(BZ_STEP_MAP, i->type, first, second, BZ_NONE),
                        bz_routine_on_bytes(c->program->vectors, i->as.function, i->type), (bz_operation){0});
}

static bool is_born_stored(const compiler *c, int instruction) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    if (bz_suits_table(c->nest, c->byte_functions, instruction) || maps_bytes(c, i))
        return true;
    if (bz_does_map(i, BZ_SELECT))
        return i->type != compute_type(i->type) && can_be_chosen_stored(c, i->arguments[1], i->type) &&
               can_be_chosen_stored(c, i->arguments[2], i->type);
    return i->opcode == BZ_DO_LOAD || bz_does_map(i, BZ_CAST) || bz_does_map(i, BZ_BITCAST);
}

static int emit_computed(compiler *c, int instruction) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    bz_operation decoding;
    int codes = bz_match_decoding(c->nest, instruction, &decoding);
    if (codes != BZ_NONE)
        return emit_code_step(c, c->program->vectors->codes->decode, stored(c, codes), decoding);
    if (c->forms[instruction].born_stored)
        return convert(c, stored(c, instruction), i->type, compute_type(i->type));
    if (is_index(i))
        return emit(c, step_of(BZ_STEP_SPELL, BRAZE_INT64, index_of(c, instruction), BZ_NONE, BZ_NONE));
    switch (i->opcode) {
    case BZ_DO_WITHIN: return emit_limited(c, BZ_STEP_WITHIN, BRAZE_INT32, i);
    case BZ_DO_CONSTANT: return constant(c, compute_type(i->type), i->as.constant);
    case BZ_DO_REDUCE: return emit_reduced(c, instruction);
    default: return bz_does_map(i, BZ_SELECT) ? emit_select(c, i, computed, compute_type(i->type)) : emit_map(c, i);
    }
}

static int emit_stored(compiler *c, int instruction) {
    const bz_instruction *i = &c->nest->instructions[instruction];
    if (i->opcode == BZ_DO_CONSTANT)
        return constant(c, i->type, i->as.constant);
    if (!c->forms[instruction].born_stored)
        return convert(c, computed(c, instruction), compute_type(i->type), i->type);
    if (bz_suits_table(c->nest, c->byte_functions, instruction))
        return emit_look_up(c, instruction);
    if (maps_bytes(c, i))
        return emit_byte_map(c, i);
    bz_operation encoding;
    int reals = bz_match_encoding(c->nest, instruction, &encoding);
    if (reals != BZ_NONE)
        return emit_code_step(c, c->program->vectors->codes->encode, computed(c, reals), encoding);
    if (bz_does_map(i, BZ_SELECT))
        return emit_select(c, i, stored, i->type);
    if (i->opcode == BZ_DO_MAP)
        return bz_does_map(i, BZ_CAST) ? emit_cast(c, i) : stored(c, i->arguments[0]);
    int address = index_of(c, i->arguments[0]);
    bz_tile_step step = step_of(BZ_STEP_LOAD, i->type, address, guard_of(c, i), BZ_NONE);
    step.operand = i->as.operand;
    c->program->cost += 2;
    return emit(c, step);
}

static int computed(compiler *c, int instruction) {
    if (c->forms[instruction].computed == BZ_NONE && !c->failed)
        c->forms[instruction].computed = emit_computed(c, instruction);
    return c->forms[instruction].computed;
}

static int stored(compiler *c, int instruction) {
    if (c->forms[instruction].stored == BZ_NONE && !c->failed)
        c->forms[instruction].stored = emit_stored(c, instruction);
    return c->forms[instruction].stored;
}

static void emit_store(compiler *c, const bz_instruction *i) {
    bz_value output = c->problem->outputs[i->as.operand].value;
    braze_dtype type = c->nest->instructions[i->arguments[1]].type; /* may be the output's compute type */
    int address = index_of(c, i->arguments[0]);
    int elements = type == output->type ? stored(c, i->arguments[1])
                                        : convert(c, computed(c, i->arguments[1]), compute_type(type), output->type);
    bz_tile_step step = step_of(BZ_STEP_STORE, output->type, address, elements, BZ_NONE);
    step.operand = i->as.operand;
    step.streams = is_streamed(c, step.operand);
    c->program->cost += 2;
    int store = emit(c, step);
    if (!c->failed && !step.streams && address < elements)
        c->program->steps.items[elements].store = store;
}

/* Stores that cover the reduced axes go with the first pass that knows their value, and the others come last. */
static int pass_of(const compiler *c, const bz_instruction *i) {
    if (c->program->tiling.one_pass)
        return 0;
    if (i->opcode == BZ_DO_REDUCE)
        return i->phase - 1;
    return c->nest->instructions[i->arguments[0]].varies & bz_nest_reduced_axes(c->nest) ? i->phase
                                                                                         : c->nest->phases + 1;
}

/* Steps that may cut the tile come first, so that no work is done on what they cut off. */
static void emit_cuts(compiler *c) {
    for (int at = 0; at < c->nest->count; at++) {
        const bz_instruction *i = &c->nest->instructions[at];
        if (i->opcode == BZ_DO_WITHIN) {
            computed(c, at);
            c->program->column_cuts += (int)(i->varies >> c->program->tiling.column_axis & 1);
        } else if (is_index(i) && i->opcode != BZ_DO_SUM) {
            index_of(c, at);
        }
    }
}

static void emit_pass(compiler *c, int pass) {
    const bz_nest *nest = c->nest;
    for (int at = 0; at < nest->count; at++)
        c->forms[at].index = c->forms[at].computed = c->forms[at].stored = BZ_NONE;
    if (c->program->may_cut)
        emit_cuts(c);
    for (const bz_instruction *i = nest->instructions; i < nest->instructions + nest->count; i++)
        if (i->opcode == BZ_DO_STORE && pass_of(c, i) == pass)
            index_of(c, i->arguments[0]);
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        if (i->opcode == BZ_DO_STORE && pass_of(c, i) == pass)
            emit_store(c, i);
        else if (i->opcode == BZ_DO_REDUCE && !c->program->tiling.one_pass && pass_of(c, i) == pass)
            emit_accumulation(c, at);
    }
    c->failed = c->failed || !bz_push(&c->program->pass_ends, c->err, (int)c->program->steps.count);
}

static void keep_until(int *last_use, int step, int use) {
    if (step != BZ_NONE && last_use[step] < use)
        last_use[step] = use;
}

static void find_loose_rows(bz_tile_program *program) {
    bz_tile_step *steps = program->steps.items;
    for (size_t at = 0; at < program->steps.count; at++) {
        steps[at].has_loose_rows = steps[at].kind == BZ_STEP_LOAD && steps[at].size == sizeof(float);
        for (int k = 0; k < 3; k++)
            if (steps[at].in[k] != BZ_NONE)
                steps[steps[at].in[k]].has_loose_rows &= steps[at].kind == BZ_STEP_MAP && steps[at].takes_lines;
    }
}

/* Gives each step the first buffer that no live value holds, so that few are ever warm. */
static bool assign_buffers(bz_tile_program *program, bz_error *err) {
    int count = (int)program->steps.count;
    int *last_use = bz_allocate(2 * (size_t)count, sizeof(int), err);
    if (!last_use)
        return false;
    int *held_until = last_use + count;
    for (int at = count - 1; at >= 0; at--) {
        const bz_tile_step *step = &program->steps.items[at];
        keep_until(last_use, at, at);
        for (int k = 0; k < 3; k++)
            keep_until(last_use, step->in[k], step->kind == BZ_STEP_SELECT && k > 0 ? last_use[at] : at);
        for (int k = 0; k < step->term_count; k++)
            keep_until(last_use, program->terms.items[step->first_term + k].step, at);
    }
    for (int at = 0; at < count; at++) {
        bz_tile_step *step = &program->steps.items[at];
        if (step->kind == BZ_STEP_CONSTANT || step->kind >= BZ_STEP_TOTAL)
            continue;
        while (step->buffer < program->buffer_count && held_until[step->buffer] >= at)
            step->buffer++;
        held_until[step->buffer] = last_use[at];
        program->buffer_count += step->buffer == program->buffer_count;
    }
    bz_free(last_use);
    return true;
}

bool bz_tile_program_compile(bz_tile_program *program, const bz_nest *nest, const bz_problem *p, bz_error *err) {
    *program = (bz_tile_program){
        .vectors = BZ_ISA_PICK(bz_tile_vectors, bz_isa_current()),
        .tiling = bz_tiling_choose(nest),
        .may_cut = !bz_nest_reduced_axes(nest),
    };
    compiler c = {program, nest, p, bz_allocate((size_t)nest->count, sizeof(forms), err), .err = err};
    if (!c.forms || !(c.byte_functions = bz_find_byte_functions(nest, err))) {
        bz_free(c.forms);
        return false;
    }
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        c.forms[at].born_stored = is_born_stored(&c, at);
        for (int slot = 0; slot < bz_source_count(i); slot++)
            if (bz_source(i, slot) != BZ_NONE)
                c.forms[bz_source(i, slot)].uses++;
    }
    for (int pass = 0; pass < (program->tiling.one_pass ? 1 : nest->phases + 2); pass++)
        emit_pass(&c, pass);
    bz_free(c.forms);
    bz_free(c.byte_functions);
    if (!c.failed)
        find_loose_rows(program);
    return !c.failed && assign_buffers(program, err);
}

void bz_tile_program_bind(bz_tile_program *program, const int64_t *extents) {
    for (size_t i = 0; i < program->terms.count; i++)
        program->terms.items[i].stride = bz_stride_at(program->terms.items[i].source, extents);
    for (size_t i = 0; i < program->steps.count; i++)
        program->steps.items[i].limit = bz_dim_at(program->steps.items[i].limit_source, extents);
}

void bz_tile_program_free(bz_tile_program *program) {
    bz_free(program->steps.items);
    bz_free(program->terms.items);
    bz_free(program->pass_ends.items);
    bz_arena_free(&program->tables);
}
