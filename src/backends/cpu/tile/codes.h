/* Runs of maps around 8-bit codes, each of which the interpreter takes as one step. */
#ifndef BZ_BACKENDS_CPU_TILE_CODES_H
#define BZ_BACKENDS_CPU_TILE_CODES_H

#include "backends/cpu/tile/primitives.h"
#include "fusion/nest.h"

/* If one of bz_code_primitives gives `instruction`, these set its numbers and return its argument. Else BZ_NONE. */
int bz_match_decoding(const bz_nest *nest, int instruction, bz_operation *operation);
int bz_match_encoding(const bz_nest *nest, int instruction, bz_operation *operation);

/* An instruction that maps and constants compute from one byte, and so has at most 256 values. */
typedef struct bz_byte_function {
    int byte; /* the earliest instruction that will do, or BZ_NONE */
    int depth;
} bz_byte_function;

/* One for each instruction. The caller frees the array. */
bz_byte_function *bz_find_byte_functions(const bz_nest *nest, bz_error *err);
/* Whether the instruction gives bytes too, and often enough to repay a table. */
bool bz_suits_table(const bz_nest *nest, const bz_byte_function *functions, int instruction);
/* The instruction's value for each pattern of the byte's bits. */
const uint8_t *bz_tabulate(const bz_nest *nest, const bz_byte_function *functions, int instruction, bz_arena *arena,
                           bz_error *err);

#endif
