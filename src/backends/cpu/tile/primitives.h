/* The loops that the tile interpreter is made of. Each works on a strip of adjacent elements, and touches no more. */
#ifndef BZ_BACKENDS_CPU_TILE_PRIMITIVES_H
#define BZ_BACKENDS_CPU_TILE_PRIMITIVES_H

#include "backends/cpu/isa.h"
#include "ir/graph.h"

/* What a primitive that serves several functions or types has to be told. */
typedef struct bz_operation {
    bz_function function;
    braze_dtype from, to;
    float zero, scale;
    const uint8_t *table;
} bz_operation;

/* Further strips like the first, each so many bytes after the one before. */
typedef struct bz_lines {
    int64_t count; /* with the first */
    int64_t out_pitch, pitches[3];
    const int64_t *hops[3]; /* in place of a pitch, if not NULL: the bytes from each strip to the next */
} bz_lines;

typedef struct bz_strip {
    void *out;         /* may be the first argument itself */
    const void *in[3]; /* aligned to their elements. A function that can fault takes its guard, or NULL, last. */
    int64_t count;
    unsigned uniform; /* a bit for each argument that is a single element; never all of them, unless count is 1 */
    const bz_operation *operation;
    int32_t *fault;
    const bz_lines *lines; /* optional, and only for a routine that `takes_lines` */
} bz_strip;
typedef void bz_primitive(const bz_strip *strip);

/* Reduces each of `count` lines, which lie `pitch` bytes apart and have `length` > 0 elements, to one element; or
 * else combines the lines, element by element, into one. `out` has room for whole vectors. */
typedef void bz_fold(void *out, const char *in, int64_t pitch, int64_t count, int64_t length);
typedef struct bz_folds {
    bz_fold *within_lines, *across_lines;
} bz_folds;

/* From the bits of a float32, with ties to even. */
static inline uint32_t bz_bfloat_of(uint32_t x) {
    return (x & INT32_MAX) > 0x7f800000 ? x >> 16 | 0x40 : (x + 0x7fff + (x >> 16 & 1)) >> 16;
}

typedef struct bz_conversion {
    braze_dtype from, to;
    bz_primitive *primitive;
} bz_conversion;

/* The work on other lanes than 32-bit ones. The columns are float64, int64, uint64 and int32. */
typedef struct bz_loop_primitives {
    bz_primitive *maps[BZ_FUNCTION_END][3];
    bz_folds folds[BZ_REDUCE_MIN + 1][4];
    bz_primitive *on_bytes[BZ_FUNCTION_END][3]; /* bool, uint8 and int8, as they lie in memory */
    bz_primitive *not_bools, *wrap_bools, *wrap_uint32s, *select_bytes, *select_shorts, *select_longs;
    /* out[i] = start + i * slope */
    void (*count)(int64_t *out, int64_t start, int64_t slope, int64_t count);
    /* out[i] = in[i] * factor, to which the old out[i] is added if `adds` */
    void (*scale)(int64_t *out, const int64_t *in, int64_t factor, bool adds, int64_t count);
} bz_loop_primitives;
BZ_ISA_DECLARE(bz_loop_primitives, bz_tile_loops);

/* Functions that work in float64 lanes, by the type of their elements. Those of float32 are within 6.1e-8 of the exact
 * result, which is little more than its rounding, except that a power of 3 rounds twice. */
typedef struct bz_double_primitives {
    bz_primitive *on_doubles[BZ_FUNCTION_END], *on_floats[BZ_FUNCTION_END], *on_ints[BZ_FUNCTION_END];
} bz_double_primitives;
BZ_ISA_DECLARE(bz_double_primitives, bz_tile_doubles);

/* For the elements [first, end) that a vector primitive leaves: BZ_DIV, BZ_REM or BZ_MOD in int32, and BZ_INDEX. */
void bz_divide_ints(const bz_strip *s, int64_t first, int64_t end);
void bz_check_indices(const bz_strip *s, int64_t first, int64_t end);

typedef struct bz_tile_block {
    char *data;
    int64_t pitch, step; /* bytes from row to row, and from column to column */
} bz_tile_block;

/* Element (row, column) lies at row * per_row + of_rows[row] + column * per_column + of_columns[column], counted in
 * elements from `data`. Either table may be NULL. */
typedef struct bz_tile_lookup {
    const char *data;
    int64_t per_row, per_column;
    const int64_t *of_rows, *of_columns;
} bz_tile_lookup;

static inline int64_t bz_lookup_row(const bz_tile_lookup *from, int64_t row) {
    return row * from->per_row + (from->of_rows ? from->of_rows[row] : 0);
}

/* Copies by permuting vectors. Each is false, with nothing done, if it has no quick way. */
typedef struct bz_move_primitives {
    bool (*copy)(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int64_t size);
    /* Into rows without gaps, by a table of columns. */
    bool (*gather)(bz_tile_block to, const bz_tile_lookup *from, int64_t rows, int64_t columns, int64_t size);
} bz_move_primitives;
BZ_ISA_DECLARE(bz_move_primitives, bz_tile_moves);

/* Each has one argument, and takes its numbers from the operation. */
typedef struct bz_code_primitives {
    bz_primitive *decode;  /* (x - zero) * scale, from int8 or uint8 to float32 */
    bz_primitive *encode;  /* round(x * scale) + zero, saturated to uint8, with 0 for NaN; `zero` is a uint8 */
    bz_primitive *look_up; /* table[x], from bytes to bytes */
} bz_code_primitives;
BZ_ISA_DECLARE(bz_code_primitives, bz_tile_codes);

/* All that is compiled for one instruction set. */
typedef struct bz_vector_primitives {
    int lanes;
    bz_primitive *on_floats[BZ_FUNCTION_END], *on_ints[BZ_FUNCTION_END];
    bz_primitive *wrap;
    bz_primitive *multiply_add, *multiply_subtract; /* of floats: in[2] plus, or minus, in[0] * in[1] */
    const bz_loop_primitives *loops;
    const bz_double_primitives *doubles;
    const bz_move_primitives *moves;
    const bz_code_primitives *codes;
    const bz_conversion *conversions; /* ended by a row of zeros */
    bz_folds folds[BZ_REDUCE_MIN + 1];
    /* to[row][column] = from[column][row], for 4-byte elements and at least `lanes` of each. Pitches are in bytes. */
    void (*transpose)(char *to, int64_t to_pitch, const char *from, int64_t from_pitch, int64_t rows, int64_t columns);
    /* Copies past the caches. Other threads see the bytes only after `end_streams`. */
    void (*stream)(char *to, const char *from, int64_t bytes);
    void (*end_streams)(void);
} bz_vector_primitives;
BZ_ISA_DECLARE(bz_vector_primitives, bz_tile_vectors);

/* A primitive and what it costs for each element, in units of a vectorised addition. */
typedef struct bz_routine {
    bz_primitive *primitive;
    int cost;
    bool overflows; /* an integer result may lie outside its type, and must then be wrapped */
    bool takes_lines;
} bz_routine;

/* Any function but a cast or a select, from the compute type of operation->from to that of operation->to. */
bz_routine bz_routine_map(const bz_vector_primitives *vectors, const bz_operation *operation);
/* A function of bytes as they lie in memory. Its primitive is NULL if there is none. */
bz_routine bz_routine_on_bytes(const bz_vector_primitives *vectors, bz_function function, braze_dtype type);
/* A cast between elements as they lie in memory. Where one side is the other's compute type, it loads or stores. */
bz_routine bz_routine_convert(const bz_vector_primitives *vectors, braze_dtype from, braze_dtype to);
/* Wraps integers to operation->to, within its compute type. */
bz_routine bz_routine_wrap(const bz_vector_primitives *vectors, braze_dtype type);
/* Chooses by an int32 condition between elements of `size` bytes. */
bz_routine bz_routine_select(const bz_vector_primitives *vectors, int64_t size);
/* `kind` is SUM, PRODUCT, MAX or MIN, and `type` a compute type. */
bz_folds bz_routine_folds(const bz_vector_primitives *vectors, bz_reduction kind, braze_dtype type);
/* For the same kinds: the reduction of no elements of `type`, and the function that adds one more. */
bz_scalar bz_reduction_neutral(bz_reduction kind, braze_dtype type);
bz_function bz_reduction_function(bz_reduction kind);

#endif
