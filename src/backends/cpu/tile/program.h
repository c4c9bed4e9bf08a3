/* The tile interpreter, which runs a nest with no compiler.
 *
 * Two axes of the nest span a tile of rows and columns that fits the first cache. A program is a list of steps, each of
 * which computes one value over a whole tile, so the cost of interpreting is shared among a thousand elements. */
#ifndef BZ_BACKENDS_CPU_TILE_PROGRAM_H
#define BZ_BACKENDS_CPU_TILE_PROGRAM_H

#include "backends/cpu/tile/primitives.h"
#include "engine/engine.h"
#include "fusion/nest.h"

/* A tile with fewer than two axes takes the missing ones from here: an axis past the nest's, of size 1. */
enum { BZ_NO_AXIS = BZ_MAX_AXES };

typedef struct bz_tiling {
    int row_axis, column_axis;
    bool rows_reduced, columns_reduced;
    bool transposes; /* some operand's elements are adjacent along the rows' axis */
    bool looks_up;   /* a load finds its places in a table, which is prepared once for each tile */
    bool only_moves; /* elements are only moved or folded, so a tile needs no room in the cache */
    bool one_pass;   /* a tile holds all that is reduced, if anything is, so that nothing is computed twice */
    int64_t least;   /* elements that a tile must have room for */
} bz_tiling;

bz_tiling bz_tiling_choose(const bz_nest *nest);
/* Whether the last axis only repeats an input's elements a few times, as in upsampling. A table of columns then gives
 * far larger tiles than that axis does. */
bool bz_repeats_briefly(const bz_nest *nest);

typedef enum bz_tile_step_kind {
    /* These give an index, which stays a formula for as long as it can. */
    BZ_STEP_SUM,
    BZ_STEP_QUOTIENT,
    BZ_STEP_REMAINDER,
    /* These give elements. */
    BZ_STEP_SPELL, /* the index in[0] */
    BZ_STEP_WITHIN,
    BZ_STEP_CONSTANT,
    BZ_STEP_LOAD, /* (index, guard), as the elements lie in memory */
    BZ_STEP_MAP,
    BZ_STEP_SELECT, /* a map, but its result is an argument itself when the condition is uniform */
    BZ_STEP_FOLD,   /* over those of the tile's axes that are reduced */
    BZ_STEP_TOTAL,  /* what an earlier pass accumulated */
    /* These give nothing. */
    BZ_STEP_ACCUMULATE,
    BZ_STEP_STORE, /* (index, elements) */
} bz_tile_step_kind;

typedef struct bz_tile_step_term {
    int step, axis; /* what `stride` multiplies: one of the two, or neither */
    const bz_stride *source;
    int64_t stride; /* at this launch's extents */
} bz_tile_step_term;

typedef struct bz_tile_step {
    bz_tile_step_kind kind;
    int size;            /* bytes of an element */
    int in[3];           /* earlier steps, or BZ_NONE */
    int operand;         /* of a load or a store; for a total and its accumulation, which total */
    int store;           /* a store of this step, whose place it may compute into; or BZ_NONE */
    int buffer;          /* where it computes otherwise */
    bool streams;        /* a store past the caches */
    bool takes_lines;    /* as in bz_routine */
    bool has_loose_rows; /* a load that only such maps read, so that the rows it looks up may stay where they are */
    int first_term, term_count;
    bz_primitive *primitive;
    bz_operation operation;
    bz_folds folds;
    bz_dim limit_source;
    int64_t limit;               /* the divisor, or the end of the range, at this launch's extents */
    _Alignas(8) char element[8]; /* a constant, or what an accumulation starts from */
} bz_tile_step;

typedef struct bz_tile_program {
    const bz_vector_primitives *vectors;
    bz_tiling tiling;
    BZ_LIST(bz_tile_step) steps;
    BZ_LIST(bz_tile_step_term) terms;
    /* Where each pass's steps end. Unless one is enough, the last runs once, after those over the reduced axes. */
    BZ_LIST(int) pass_ends;
    bz_arena tables; /* of its look-ups */
    int buffer_count, total_count;
    int column_cuts; /* how many steps may cut a tile's rows short */
    bool may_cut;    /* nothing is reduced, so a step may shrink the tile to where its value is simple */
    int64_t cost;    /* for each point, as in bz_routine */
} bz_tile_program;

/* The program points into the nest. Free it after a failure too. */
bool bz_tile_program_compile(bz_tile_program *program, const bz_nest *nest, const bz_problem *p, bz_error *err);
void bz_tile_program_bind(bz_tile_program *program, const int64_t *extents);
void bz_tile_program_free(bz_tile_program *program);

/* A step's value over the tile. What is the same in every row or column is computed and held once. */
typedef struct bz_tile_value {
    char *data;                        /* in a buffer or in a tensor. An index has none while its formula is enough. */
    int64_t pitch;                     /* bytes from row to row; 0 when the rows are the same */
    bool wide;                         /* it has an element for each column, rather than one for the row */
    int64_t base, per_row, per_column; /* an index is this formula plus its int64 data */
    const int64_t *of_rows;            /* and plus these, where the data alone would have to vary both ways */
    const int64_t *hops;               /* of loose rows: as in bz_lines. `pitch` then only says that the rows differ. */
} bz_tile_value;

enum { BZ_SPARE_BUFFERS = 3 }; /* after the program's own, for the use of a step */

/* One thread's state. */
typedef struct bz_frame {
    const bz_tile_program *program;
    const bz_launch *launch;
    int64_t position[BZ_MAX_AXES + 1]; /* of the tile's first element */
    int64_t rows, columns;
    bz_tile_value *values;
    char *buffers;
    int64_t buffer_bytes;
    char *totals, *accumulators; /* what earlier passes left, and what this one adds to */
    int64_t total_bytes;         /* of each of them */
} bz_frame;

/* Runs the steps [first, end) on the frame's tile. They may leave it with fewer rows or columns. */
void bz_frame_run(bz_frame *frame, int first, int end);
/* Runs all steps in a way that suits operands in memory. False, with nothing done, unless they are maps along one row,
 * which may be longer than a tile's. */
bool bz_frame_stream(bz_frame *frame);

/* For the files that define steps. */
static inline char *bz_frame_buffer(const bz_frame *f, int buffer) { return f->buffers + buffer * f->buffer_bytes; }
static inline bool bz_frame_is_tall(const bz_frame *f, const bz_tile_value *v) { return v->pitch && f->rows > 1; }
static inline bool bz_frame_is_wide(const bz_frame *f, const bz_tile_value *v) { return v->wide && f->columns > 1; }
static inline int64_t bz_index_data(const bz_tile_value *v, int64_t row, int64_t column) {
    return v->data ? ((const int64_t *)(v->data + row * v->pitch))[v->wide ? column : 0] : 0;
}
static inline int64_t bz_index_at(const bz_tile_value *v, int64_t row, int64_t column) {
    return v->base + row * v->per_row + column * v->per_column + bz_index_data(v, row, column) +
           (v->of_rows ? v->of_rows[row] : 0);
}
/* Runs a step of a kind up to BZ_STEP_WITHIN. */
void bz_frame_run_index(bz_frame *frame, const bz_tile_step *step, bz_tile_value *result);

#endif
