/* The one description of a fused kernel: a domain of axes, and a list of instructions that is run at each of its
 * points.
 *
 * Instructions name earlier ones by position, none is dead, and no two are equal. A value is held in the compute type
 * of its `type`: integers stay wrapped to `type`, while floats are rounded to it only by casts and stores. Softmax,
 * layer norm, means and argmax are spelled out, so four kinds of reduction are all that is left. */
#ifndef BZ_FUSION_NEST_H
#define BZ_FUSION_NEST_H

#include "ir/view.h"

enum { BZ_MAX_AXES = 16, BZ_NONE = -1 };

typedef enum bz_opcode {
    /* Index arithmetic, in int64. It may give anything where a guard is false, but never fails. */
    BZ_DO_AXIS,      /* the position along .axis; only sums name it */
    BZ_DO_SUM,       /* of `terms` */
    BZ_DO_QUOTIENT,  /* arguments[0] / max(.size, 1); negative only where a guard is false */
    BZ_DO_REMAINDER, /* likewise */
    BZ_DO_WITHIN,    /* the bool 0 <= arguments[0] < .size */
    /* Data. */
    BZ_DO_CONSTANT, /* .constant */
    BZ_DO_LOAD, /* the element of input .operand at the sum arguments[0]; 0, and no access, where `guard` is false */
    BZ_DO_MAP,  /* .function of the arguments; where `guard` is false, it records no fault */
    /* .reduction (SUM, PRODUCT, MAX or MIN) of arguments[0] over all reduced axes, even those that it is the same
       along. */
    BZ_DO_REDUCE,
    /* Writes arguments[1] to output .operand at the sum arguments[0], whose terms are all axes: every outer one, and
     * either every reduced one or none. */
    BZ_DO_STORE,
} bz_opcode;

/* `stride` times the integer instruction `value`, or times 1 when that is BZ_NONE. */
typedef struct bz_term {
    int value;
    bz_stride stride;
} bz_term;

typedef struct bz_instruction {
    bz_opcode opcode;
    braze_dtype type;
    int arguments[3]; /* BZ_NONE past the last */
    int guard;        /* a bool instruction, or BZ_NONE for always */
    /* A sum is affine in the axes that its terms name; any other term is a quotient, a remainder or a BZ_INDEX map. */
    const bz_term *terms;
    int term_count;
    union {
        int axis, operand;
        bz_dim size;
        bz_scalar constant;
        bz_function function;
        bz_reduction reduction;
    } as;
    unsigned varies; /* a bit for each axis that it changes along */
    int phase;       /* how many passes over the reduced axes must end before it is known */
} bz_instruction;

/* Outer axes come first, then reduced ones, each slowest first. Axes of size 1 are left out, so there may be none at
 * all; neighbours are merged wherever every sum allows. A reduced axis may have size 0. */
typedef struct bz_nest {
    const bz_graph *graph;
    int axis_count, outer_count;
    bz_dim sizes[BZ_MAX_AXES];
    bz_instruction *instructions;
    int count;
    int phases; /* the largest phase: 0 without reductions */
    bz_arena arena;
} bz_nest;

/* Describes a group of fusion/group.h, or one composite. Operands are numbered as `inputs` and `outputs`; inputs may
 * have any strides, counted from their first element, and outputs are dense. Free the nest after a failure too. */
bool bz_nest_build(bz_nest *nest, bz_graph *g, const bz_view *inputs, int input_count, const bz_view *outputs,
                   int output_count, bz_error *err);
/* The same, but the last `kept_axes` axes are never split to spare a division. */
bool bz_nest_build_unsplit(bz_nest *nest, int kept_axes, bz_graph *g, const bz_view *inputs, int input_count,
                           const bz_view *outputs, int output_count, bz_error *err);
void bz_nest_free(bz_nest *nest);

static inline unsigned bz_nest_reduced_axes(const bz_nest *nest) {
    return (1U << nest->axis_count) - (1U << nest->outer_count);
}
/* Whether the instruction `sum` is affine along `axis`, and then by how much it grows with each step. */
bool bz_nest_stride(const bz_nest *nest, int sum, int axis, const int64_t *extents, int64_t *stride);

/* For each instruction, whether the last places of its float32 result could show in an output: they cannot if it only
 * leads, smoothly, to 16-bit floats. The caller frees the array. */
bool *bz_nest_exactness(const bz_nest *nest, bz_error *err);

static inline bool bz_does_map(const bz_instruction *i, bz_function function) {
    return i->opcode == BZ_DO_MAP && i->as.function == function;
}
static inline bool bz_can_fault(const bz_instruction *i) {
    return i->opcode == BZ_DO_MAP && bz_function_can_fault(i->as.function, i->type);
}

/* The instructions that one reads: `slot` runs from 0 to below bz_source_count, and a slot may hold BZ_NONE. */
static inline int bz_source_count(const bz_instruction *i) { return 4 + i->term_count; }
static inline int bz_source(const bz_instruction *i, int slot) {
    return slot < 3 ? i->arguments[slot] : slot == 3 ? i->guard : i->terms[slot - 4].value;
}

#endif
