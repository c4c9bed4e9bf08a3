/* A nest as C loops. Instruction N becomes the variable vN, and the position along axis K is aK. Hoisting and
 * vectorising are left to the compiler; `omp simd` only tells it what is independent, and needs no OpenMP library. */
#include "backends/cpu/cc/cc.h"
#include "fusion/source.h"

typedef struct printer {
    bz_text *out;
    const bz_nest *nest;
    unsigned reduced; /* the axes */
    bool *wanted;     /* by instruction, in the current pass */
} printer;

static bool is_index(const bz_instruction *i) { return i->opcode <= BZ_DO_REMAINDER; }

static bz_phrase value(const printer *p, int at) {
    return bz_say("%sv%d", is_index(&p->nest->instructions[at]) ? "(bz_i64)" : "", at);
}

static void print_map(const printer *p, const bz_instruction *i) {
    bz_phrase arguments[3], fault = i->guard == BZ_NONE ? bz_say("fault") : bz_say("v%d ? fault : 0", i->guard);
    bz_call call = {i->as.function, .to = i->type, .fault = fault.text};
    for (int k = 0; k < 3 && i->arguments[k] != BZ_NONE; k++) {
        arguments[k] = value(p, i->arguments[k]);
        call.arguments[k] = arguments[k].text;
        call.from = p->nest->instructions[i->arguments[k]].type;
    }
    bz_print(p->out, "%s", bz_say_call(&call).text);
}

static void print_sum(const printer *p, const bz_instruction *i) {
    bz_print(p->out, "0");
    for (const bz_term *term = i->terms; term < i->terms + i->term_count; term++) {
        bz_print(p->out, " + %s", bz_say_stride(p->nest->graph, &term->stride).text);
        if (term->value != BZ_NONE)
            bz_print(p->out, " * (bz_index)v%d", term->value);
    }
}

static void print_expression(const printer *p, const bz_instruction *i) {
    int first = i->arguments[0];
    switch (i->opcode) {
    case BZ_DO_AXIS: bz_print(p->out, "a%d", i->as.axis); break;
    case BZ_DO_SUM: print_sum(p, i); break;
    case BZ_DO_CONSTANT: bz_print(p->out, "%s", bz_say_constant(i->type, i->as.constant).text); break;
    case BZ_DO_MAP: print_map(p, i); break;
    case BZ_DO_WITHIN: bz_print(p->out, "v%d < %s", first, bz_say_dim(p->nest->graph, i->as.size).text); break;
    case BZ_DO_LOAD:
        if (i->guard != BZ_NONE)
            bz_print(p->out, "!v%d ? 0 : ", i->guard);
        bz_print(p->out, "bz_decode_%s(in%d[(bz_offset)v%d])", bz_dtype(i->type)->name, i->as.operand, first);
        break;
    default:
        bz_print(p->out, "v%d %c bz_divisor(%s)", first, i->opcode == BZ_DO_QUOTIENT ? '/' : '%',
                 bz_say_dim(p->nest->graph, i->as.size).text);
    }
}

static void print_instruction(const printer *p, int at) {
    const bz_instruction *i = &p->nest->instructions[at];
    if (i->opcode == BZ_DO_STORE) {
        bz_print(p->out, "out%d[(bz_offset)v%d] = bz_encode_%s(%s);\n", i->as.operand, i->arguments[0],
                 bz_dtype(i->type)->name, value(p, i->arguments[1]).text);
        return;
    }
    bz_print(p->out, "const bz_%s v%d = ", is_index(i) ? "index" : bz_held_suffix(i->type), at);
    if (i->opcode == BZ_DO_REDUCE)
        bz_print(p->out, "total%d", at);
    else
        print_expression(p, i);
    bz_print(p->out, ";\n");
}

static bool is_totalled_in(const bz_instruction *i, int pass) {
    return i->opcode == BZ_DO_REDUCE && i->phase == pass + 1;
}

/* Float sums are kept in float64, which makes their order harmless. */
static bool is_float_sum(const bz_instruction *i) { return i->as.reduction == BZ_REDUCE_SUM && bz_is_float(i->type); }

/* Marks what a pass over the reduced axes needs, and tells whether it has anything to do. */
static bool mark_pass(const printer *p, int pass) {
    bool any = false;
    for (int at = 0; at < p->nest->count; at++) {
        const bz_instruction *i = &p->nest->instructions[at];
        p->wanted[at] = i->opcode == BZ_DO_STORE && i->varies & p->reduced && i->phase == pass;
        any |= p->wanted[at] || is_totalled_in(i, pass);
    }
    for (int at = p->nest->count - 1; at >= 0; at--) {
        const bz_instruction *i = &p->nest->instructions[at];
        for (int slot = 0; (p->wanted[at] || is_totalled_in(i, pass)) && slot < bz_source_count(i); slot++)
            if (bz_source(i, slot) != BZ_NONE && p->nest->instructions[bz_source(i, slot)].varies & p->reduced)
                p->wanted[bz_source(i, slot)] = true;
    }
    return any;
}

/* Only sums may be reordered, so a pass with any other total stays serial. */
static void print_simd_pragma(const printer *p, int pass) {
    for (const bz_instruction *i = p->nest->instructions; i < p->nest->instructions + p->nest->count; i++)
        if (is_totalled_in(i, pass) && !is_float_sum(i))
            return;
    bz_print(p->out, "#pragma omp simd");
    for (int at = 0; at < p->nest->count; at++)
        if (is_totalled_in(&p->nest->instructions[at], pass))
            bz_print(p->out, " reduction(+ : total%d)", at);
    bz_print(p->out, "\n");
}

static void print_pass(const printer *p, int pass) {
    const bz_nest *nest = p->nest;
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        if (is_totalled_in(i, pass))
            bz_print(p->out, "bz_%s total%d = %s;\n", is_float_sum(i) ? "f64" : bz_held_suffix(i->type), at,
                     bz_say_identity(i->as.reduction, i->type).text);
    }
    for (int axis = nest->outer_count; axis < nest->axis_count; axis++) {
        if (axis == nest->axis_count - 1)
            print_simd_pragma(p, pass);
        bz_print(p->out, "for (bz_offset a%d = 0; a%d < (bz_offset)%s; a%d++)\n", axis, axis,
                 bz_say_dim(nest->graph, nest->sizes[axis]).text, axis);
    }
    bz_print(p->out, "{\n");
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        if (p->wanted[at])
            print_instruction(p, at);
        if (!is_totalled_in(i, pass))
            continue;
        bz_phrase total = bz_say("total%d", at), x = value(p, i->arguments[0]);
        bz_print(p->out, "%s %s %s;\n", total.text, is_float_sum(i) ? "+=" : "=",
                 is_float_sum(i) ? x.text : bz_say_combination(i->as.reduction, i->type, total.text, x.text).text);
    }
    bz_print(p->out, "}\n");
}

/* All that happens at one point of the outer axes. */
static void print_point(const printer *p) {
    for (int pass = 0; pass <= p->nest->phases; pass++) {
        for (int at = 0; at < p->nest->count; at++)
            if (p->nest->instructions[at].phase == pass && !(p->nest->instructions[at].varies & p->reduced))
                print_instruction(p, at);
        if (mark_pass(p, pass))
            print_pass(p, pass);
    }
}

/* The range is walked in runs along the innermost outer axis. */
static void print_outer_loops(const printer *p) {
    const bz_nest *nest = p->nest;
    int inner = nest->outer_count - 1;
    bz_phrase length = inner < 0 ? bz_say("1") : bz_say_dim(nest->graph, nest->sizes[inner]);
    bz_print(p->out,
             "const bz_offset length = %s;\n"
             "for (bz_offset run = first / length; run * length < end; run++) {\n"
             "const bz_offset start = first > run * length ? first - run * length : 0;\n"
             "const bz_offset stop = end - run * length < length ? end - run * length : length;\n"
             "bz_index rest = run;\n",
             length.text);
    for (int axis = inner - 1; axis >= 0; axis--) {
        bz_phrase size = bz_say_dim(nest->graph, nest->sizes[axis]);
        bz_print(p->out, "const bz_index a%d = rest %% %s;\nrest /= %s;\n", axis, size.text, size.text);
    }
    bz_phrase position = inner < 0 ? bz_say("once") : bz_say("a%d", inner);
    bz_print(p->out, "%sfor (bz_offset %s = start; %s < stop; %s++) {\n", nest->phases ? "" : "#pragma omp simd\n",
             position.text, position.text, position.text);
    print_point(p);
    bz_print(p->out, "}\n}\n");
}

bool bz_cc_print_nest(bz_text *out, const char *name, const bz_nest *nest, const bz_problem *p, bz_error *err) {
    printer printing = {out, nest, bz_nest_reduced_axes(nest), bz_allocate((size_t)nest->count, sizeof(bool), err)};
    if (!printing.wanted)
        return false;
    bz_print(out,
             "\nvoid %s(void *const *operands, const bz_i64 *extents, bz_i32 *fault, bz_i64 first, bz_i64 end) {\n",
             name);
    for (int i = 0; i < p->input_count; i++)
        bz_print(out, "const bz_loose%d *in%d = operands[%d];\n", bz_dtype(p->inputs[i].value->type)->size, i, i);
    for (int i = 0; i < p->output_count; i++)
        bz_print(out, "bz_loose%d *out%d = operands[%d];\n", bz_dtype(p->outputs[i].value->type)->size, i,
                 p->input_count + i);
    bz_print_extents(out, nest->graph);
    print_outer_loops(&printing);
    bz_print(out, "}\n");
    bz_free(printing.wanted);
    return true;
}

void bz_cc_print_prelude(bz_text *out) {
    bz_print(out, "%s%s%s\n#define bz_divisor(size) ((size) ? (size) : 1)\n", bz_text_of_fusion_prelude,
             bz_text_of_fusion_scalars, bz_say_index_types((double)BZ_MAX_ELEMENTS).text);
    for (int size = 1; size <= 8; size *= 2) /* a weight in a mapped file may be unaligned */
        bz_print(out, "typedef bz_u%d bz_loose%d __attribute__((aligned(1)));\n", 8 * size, size);
}
