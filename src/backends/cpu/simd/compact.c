/* Products in float32 by weights that stay in 16 bits or fewer: packing the former, and cutting the work up. */
#include "backends/operands/compact.h"
#include "backends/cpu/simd/low_bit/low_bit.h"

#include <stddef.h>
#include <string.h>

enum {
    FEW_ROWS = 3, /* up to here, each row reads the weights as they are */
    /* More rows share a piece of the weights that has been expanded. It stays in the cache, with a block of them. */
    PIECE_DEPTH = 384,
    PIECE_COLUMNS = 128,
    BLOCK_ROWS = 16 * BZ_TILE_ROWS,
    UNPACKED_COLUMNS = 4,     /* for a few rows */
    LEAST_ELEMENTS = 1 << 16, /* smaller matrices gain nothing from 16 bits */
};

static const bz_compact_kernels *kernels_of(const bz_simd *k) { return BZ_ISA_PICK(bz_compact_kernels, k->form.isa); }

typedef struct form {
    int64_t strip, type; /* of what is stored */
} form;

typedef struct packing {
    form form;
    const bz_tensor *source;
    void *packed;
} packing;

/* Of a float32 that the type holds exactly. */
static uint16_t half_of(int64_t type, uint32_t bits) {
    if (type == BRAZE_BFLOAT16)
        return (uint16_t)(bits >> 16);
    uint32_t size = bits & 0x7fffffff, sign = bits >> 16 & 0x8000, exponent = size >> 23;
    if (exponent == 255)
        return (uint16_t)(sign | 0x7c00 | (size >> 13 & 0x3ff));
    if (exponent > 112)
        return (uint16_t)(sign | (size - (112U << 23)) >> 13);
    return (uint16_t)(sign | (exponent < 103 ? 0 : ((size & 0x7fffff) | 0x800000) >> (126 - exponent)));
}

static void pack_strip(void *argument, int64_t index, int thread) {
    (void)thread;
    const packing p = *(const packing *)argument;
    const bz_tensor *m = p.source;
    int64_t first = index * p.form.strip, columns = bz_min(p.form.strip, m->dims[1] - first);
    int64_t count = m->dims[0] * p.form.strip;
    uint16_t *to = memset((uint16_t *)p.packed + index * count, 0, (size_t)count * sizeof *to);
    for (int64_t row = 0; row < m->dims[0]; row++, to += p.form.strip)
        for (int64_t i = 0; i < columns; i++) {
            uint32_t word;
            memcpy(&word, (const char *)m->data + 4 * (row * m->strides[0] + (first + i) * m->strides[1]), 4);
            to[i] = half_of(p.form.type, word);
        }
}

static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    int rows = source->rank - 2;
    bz_tensor matrix = {source->type,
                        2,
                        {source->dims[rows], source->dims[rows + 1]},
                        {source->strides[rows], source->strides[rows + 1]},
                        source->data};
    packing p = {*(const form *)recipe, &matrix, packed};
    bz_pool_run(pool, bz_ceil_div(matrix.dims[1], p.form.strip), pack_strip, &p);
}

static void *fetch(const bz_simd *k, bz_build_env *env, bz_value matrix, braze_dtype type, bz_error *err) {
    form f = {k->products->strip, type};
    int64_t count = bz_packed_size(k->products, bz_size(matrix, -2).constant, bz_size(matrix, -1).constant);
    bz_packing how = {"simd compact", &f, sizeof f, (size_t)(count * bz_dtype(type)->bits / 8), pack};
    return bz_weights_packed(env, k->p->graph, matrix, &how, err);
}

static int64_t prepared_size(const bz_compact *b) { return b->block ? b->depth + b->depth / b->block : 0; }

void bz_simd_reserve_compact(bz_simd *k) {
    bz_tensor a = bz_simd_bound(k, &k->p->inputs[0]);
    k->kernel.held_inputs = 1U << 1;
    k->shared_size = FEW_ROWS * prepared_size(&k->compact);
    k->scratch_size = bz_count_among(&a, 0, a.rank - 1) > FEW_ROWS ? PIECE_DEPTH * PIECE_COLUMNS : 0;
    if (k->compact.matrix)
        k->scratch_size += bz_max(UNPACKED_COLUMNS * k->compact.depth, BZ_UNPACKED_DEPTH * k->products->strip);
}

typedef struct job {
    const bz_simd *k;
    const bz_launch *launch;
    bz_post_ops finish;
    float *y;
    int64_t rows, columns, row_parts, column_parts;
    const float *few[FEW_ROWS];
} job;

static const float *row_at(const job *j, int64_t row) {
    const bz_tensor *a = &j->launch->inputs[0];
    return (const float *)a->data + bz_offset_among(a, 0, a->rank - 1, row);
}

static int64_t first_column(const job *j, int64_t part) {
    int64_t strip = j->k->products->strip;
    return bz_min(bz_part_start(bz_ceil_div(j->columns, strip), j->column_parts, part) * strip, j->columns);
}

/* Later rows find the strips in the cache. */
static void multiply_few(void *argument, int64_t index, int thread) {
    (void)thread;
    const job *j = argument;
    int64_t strip = j->k->products->strip, end = first_column(j, index + 1),
            step = j->rows == 1 ? end : BZ_COMPACT_STREAMS * strip;
    for (int64_t column = first_column(j, index); column < end; column += step)
        for (int64_t row = 0; row < j->rows; row++) {
            int64_t place = row * j->columns + column;
            bz_post_ops finish = bz_post_ops_at(j->finish, place, column);
            kernels_of(j->k)->multiply_row(&j->k->compact, j->few[row], column / strip, bz_min(step, end - column),
                                           j->y + place, &finish);
        }
}

static void multiply_few_unpacked(void *argument, int64_t index, int thread) {
    const job *j = argument;
    const bz_compact *b = &j->k->compact;
    float *piece = bz_simd_scratch(j->k, j->launch, thread);
    for (int64_t column = first_column(j, index), end = first_column(j, index + 1); column < end;
         column += UNPACKED_COLUMNS) {
        bz_unpacked columns = {piece, b->depth, 1, bz_min(UNPACKED_COLUMNS, end - column), b->depth, 1};
        bz_unpack_columns(b->matrix, column, columns.columns, 0, b->depth, piece);
        for (int64_t row = 0; row < j->rows; row++) {
            int64_t place = row * j->columns + column;
            bz_post_ops finish = bz_post_ops_at(j->finish, place, column);
            j->k->products->multiply_row(j->few[row], &columns, j->y + place, &finish);
        }
    }
}

/* Some rows of a strip that has `columns` columns. `spare` is room for as many. */
static void expand(const bz_simd *k, int64_t column, int64_t columns, int64_t row, int64_t rows, float *to,
                   float *spare) {
    if (!k->compact.matrix) {
        kernels_of(k)->expand(&k->compact, column / k->products->strip, row, rows, to);
        return;
    }
    bz_unpack_columns(k->compact.matrix, column, columns, row, rows, spare);
    k->products->pack(&(bz_unpacked){spare, rows, 1, columns, rows, 1}, to, 0);
}

static void multiply_piece(const job *j, bz_block block, int64_t row, int64_t end) {
    const float *starts[BLOCK_ROWS];
    int64_t places[BLOCK_ROWS], step = bz_even_part(end - row, BLOCK_ROWS);
    block.a = (bz_sources){starts, 0, 1};
    block.places = places;
    for (; row < end; row += step) {
        block.rows = bz_min(step, end - row);
        for (int64_t i = 0; i < block.rows; i++) {
            starts[i] = row_at(j, row + i);
            places[i] = (row + i) * j->columns;
        }
        bz_product_multiply(j->k->products, &block);
    }
}

static const float *elements_at(const bz_simd *k, int64_t column, int64_t row) {
    const bz_compact *b = &k->compact;
    int64_t index = column * b->depth + row * k->products->strip;
    return (const float *)((const char *)b->elements + index * (b->bits ? b->bits : bz_dtype(b->type)->bits) / 8);
}

/* While all the rows fit the second-level cache, a piece is one panel, which stays in the first, and multiplying by it
 * prefetches the next if it is a single strip. */
static void multiply_many(void *argument, int64_t index, int thread) {
    const job *j = argument;
    const bz_simd *k = j->k;
    float *piece = bz_simd_scratch(k, j->launch, thread);
    int64_t strip = k->products->strip, depth = k->compact.depth;
    int64_t down = index / j->column_parts, across = index % j->column_parts;
    int64_t row = bz_part_start(j->rows, j->row_parts, down), end_row = bz_part_start(j->rows, j->row_parts, down + 1);
    int64_t end = first_column(j, across + 1), step = bz_round_up(bz_even_part(depth, PIECE_DEPTH), BZ_LINE);
    step = k->compact.matrix ? BZ_UNPACKED_DEPTH : step;
    int64_t width = (end_row - row) * depth <= bz_cache_floats() / 2 ? k->products->panel : PIECE_COLUMNS;
    for (int64_t column = first_column(j, across); column < end; column += width)
        for (int64_t at = 0; at < depth; at += step) {
            bz_block block = {.offset = at, .run = bz_min(step, depth - at), .b = piece, .c = j->y + column};
            bool is_last = at + step >= depth;
            block.columns = bz_min(width, end - column);
            block.strip_pitch = block.run * strip;
            block.next_b = width > strip || k->compact.matrix ? NULL : elements_at(k, column, at + block.run);
            block.finish = bz_post_ops_at(j->finish, column, column);
            block.finish.activation = is_last ? block.finish.activation : BZ_ACTIVATION_NONE;
            if (at > 0)
                block.finish.bias = NULL, block.finish.residual = block.c;
            for (int64_t i = 0; i < block.columns; i += strip)
                expand(k, column + i, bz_min(strip, block.columns - i), at, block.run, piece + i * block.run,
                       piece + (ptrdiff_t)PIECE_DEPTH * PIECE_COLUMNS);
            multiply_piece(j, block, row, end_row);
        }
}

void bz_simd_run_compact(const bz_simd *k, const bz_launch *launch) {
    const bz_tensor *y = &launch->outputs[0];
    const bz_compact *b = &k->compact;
    job j = {k, launch, bz_simd_finish(k, launch), y->data, bz_count_among(y, 0, y->rank - 1), y->dims[y->rank - 1], 1};
    double cycles = (double)(j.rows + 1) * (double)(b->depth * j.columns) / (double)(2 * k->products->lanes);
    int64_t tasks = bz_simd_tasks(k, cycles);
    if (j.rows > FEW_ROWS) {
        j.column_parts = bz_min(tasks, bz_ceil_div(j.columns, 2 * k->products->panel));
        j.row_parts = bz_min(tasks / j.column_parts, bz_ceil_div(j.rows, BLOCK_ROWS));
        bz_pool_run(k->pool, j.row_parts * j.column_parts, multiply_many, &j);
        return;
    }
    for (int64_t row = 0; row < j.rows; row++) {
        float *prepared = b->block ? bz_simd_shared(k, launch) + row * prepared_size(b) : NULL;
        if (prepared)
            kernels_of(k)->prepare_row(b, row_at(&j, row), prepared);
        j.few[row] = prepared ? prepared : row_at(&j, row);
    }
    j.column_parts = bz_min(tasks, bz_ceil_div(j.columns, BZ_COMPACT_STREAMS * k->products->strip));
    bz_pool_run(k->pool, j.column_parts, b->matrix ? multiply_few_unpacked : multiply_few, &j);
}

static const bz_simd_method matmul_halves = {BZ_OP_MATMUL, .run = bz_simd_run_compact};

bool bz_simd_prefer_halves(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_value w = k->p->inputs[1].value;
    braze_dtype type = BRAZE_FLOAT32;
    if (bz_has_one_matrix(k->p) && bz_shape_bound(k->p->graph, &w->shape) >= LEAST_ELEMENTS &&
        !bz_find_exact_type(env, k->p->graph, w, &type, err))
        return false;
    if (type == BRAZE_FLOAT32 || (type == BRAZE_FLOAT16 && !kernels_of(k)->has_float16))
        return true;
    k->method = &matmul_halves;
    k->compact = (bz_compact){type, bz_size(w, -2).constant, fetch(k, env, w, type, err)};
    bz_simd_reserve_compact(k);
    return k->compact.elements != NULL;
}
