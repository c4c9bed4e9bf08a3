/* The steps of index arithmetic.
 *
 * An index is kept as a formula that is affine over the tile, so loads can be block copies or no copies at all. Where a
 * division or a range check would break the formula, the tile is cut short of that point if it may be. So pads and
 * concats become runs of plain copies, and only what is truly irregular is computed element by element. */
#include "backends/cpu/tile/program.h"

#include <stdlib.h>

enum { SHORTEST_CUT = 12 }; /* elements between the jumps of a quotient, for cutting at each to pay */

static bool varies_by_row(const bz_frame *f, const bz_tile_value *v) {
    return (v->per_row || v->pitch || v->of_rows) && f->rows > 1;
}
static bool varies_by_column(const bz_frame *f, const bz_tile_value *v) {
    return (v->per_column || v->wide) && f->columns > 1;
}

static void lay_out(const bz_frame *f, const bz_tile_step *step, bool tall, bool wide, bz_tile_value *result) {
    result->data = bz_frame_buffer(f, step->buffer);
    result->wide = wide;
    result->pitch = tall ? (wide ? f->columns : 1) * step->size : 0;
}

/* Adds a term that varies into the sum's data, or into its table of rows. Unless `adds`, it is the first there. */
static void add_term_data(const bz_frame *f, const bz_tile_value *v, int64_t stride, const bz_tile_value *sum,
                          bool adds) {
    void (*scale)(int64_t *, const int64_t *, int64_t, bool, int64_t) = f->program->vectors->loops->scale;
    int64_t rows = sum->pitch ? f->rows : 1, columns = sum->wide ? f->columns : 1, *out = (int64_t *)sum->data;
    bool is_wide = bz_frame_is_wide(f, v);
    if (is_wide == sum->wide && (rows == 1 || v->pitch == sum->pitch)) {
        scale(out, (const int64_t *)v->data, stride, adds, rows * columns);
        return;
    }
    for (int64_t row = 0; row < rows; row++, out += columns) {
        if (is_wide)
            scale(out, (const int64_t *)(v->data + row * v->pitch), stride, adds, columns);
        for (int64_t column = 0; !is_wide && column < columns; column++)
            out[column] = (adds ? out[column] : 0) + stride * bz_index_data(v, row, 0);
    }
}

/* Terms that each follow one axis stay apart, as a table of columns and one of rows. */
static void add_up_data(const bz_frame *f, const bz_tile_step *step, bool tall, bool wide, bool apart,
                        bz_tile_value *sum) {
    lay_out(f, step, tall && !apart, wide, sum);
    const bz_tile_value of_rows = {.data = sum->data + f->columns * step->size, .pitch = step->size};
    sum->of_rows = apart ? (const int64_t *)of_rows.data : NULL;
    bool adds[2] = {false, false};
    for (int i = 0; i < step->term_count; i++) {
        const bz_tile_step_term *term = &f->program->terms.items[step->first_term + i];
        const bz_tile_value *v = &f->values[bz_max(term->step, 0)];
        if (term->step == BZ_NONE || (!bz_frame_is_tall(f, v) && !bz_frame_is_wide(f, v)))
            continue;
        bool to_rows = apart && bz_frame_is_tall(f, v);
        add_term_data(f, v, term->stride, to_rows ? &of_rows : sum, adds[to_rows]);
        adds[to_rows] = true;
    }
}

static void sum(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    const bz_tiling *tiling = &f->program->tiling;
    int64_t base = 0, per_row = 0, per_column = 0;
    bool tall = false, wide = false, both = false;
    for (int i = 0; i < step->term_count; i++) {
        const bz_tile_step_term *term = &f->program->terms.items[step->first_term + i];
        if (term->axis != BZ_NONE) {
            base += term->stride * f->position[term->axis];
            per_row += term->axis == tiling->row_axis ? term->stride : 0;
            per_column += term->axis == tiling->column_axis ? term->stride : 0;
        } else if (term->step == BZ_NONE) {
            base += term->stride;
        } else {
            const bz_tile_value *v = &f->values[term->step];
            bool uniform = !bz_frame_is_tall(f, v) && !bz_frame_is_wide(f, v);
            base += term->stride * (uniform ? bz_index_at(v, 0, 0) : v->base);
            per_row += term->stride * v->per_row;
            per_column += term->stride * v->per_column;
            tall |= bz_frame_is_tall(f, v);
            wide |= bz_frame_is_wide(f, v);
            both |= bz_frame_is_tall(f, v) && bz_frame_is_wide(f, v);
        }
    }
    *result = (bz_tile_value){.base = base, .per_row = per_row, .per_column = per_column};
    if (tall || wide)
        add_up_data(f, step, tall, wide, tall && wide && !both, result);
}

/* Whether a formula stays within [low, high) over the tile, after cutting the tile if `may_cut`. It starts there. */
static bool stays_within(bz_frame *f, const bz_tile_value *v, int64_t low, int64_t high, bool may_cut) {
    int64_t down = v->per_row * (f->rows - 1), across = v->per_column * (f->columns - 1);
    if (v->base + bz_min(down, 0) + bz_min(across, 0) >= low && v->base + bz_max(down, 0) + bz_max(across, 0) < high)
        return true;
    int64_t slope = down ? v->per_row : v->per_column;
    if (!may_cut || !f->program->may_cut || (down && across) || slope == 0)
        return false;
    *(down ? &f->rows : &f->columns) = (slope > 0 ? high - 1 - v->base : low - v->base) / slope + 1;
    return true;
}

/* The quotients, or else the remainders, of start + i * slope, where 0 <= slope < divisor. They have a period. */
static void divide_ramp(bool quotients, int64_t *out, int64_t start, int64_t slope, int64_t divisor, int64_t count) {
    enum { SHORTEST_PERIOD = 16 }; /* so that no addition waits for the one before */
    int64_t turns = bz_ceil_div(SHORTEST_PERIOD, divisor), period = bz_min(turns * divisor, count);
    int64_t quotient = start / divisor, rest = start % divisor;
    for (int64_t i = 0; i < period; i++) {
        out[i] = quotients ? quotient : rest;
        rest += slope;
        quotient += rest >= divisor;
        rest -= rest >= divisor ? divisor : 0;
    }
    for (int64_t i = period, growth = quotients ? turns * slope : 0; i < count; i++)
        out[i] = out[i - period] + growth;
}

/* Applies a step to each of its argument's elements. */
static void spell(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    const bz_tile_value v = f->values[step->in[0]];
    *result = (bz_tile_value){0};
    lay_out(f, step, varies_by_row(f, &v), varies_by_column(f, &v), result);
    int64_t rows = result->pitch ? f->rows : 1, columns = result->wide ? f->columns : 1;
    int64_t limit = step->limit, divisor = bz_max(limit, 1);
    bool divides = step->kind == BZ_STEP_QUOTIENT || step->kind == BZ_STEP_REMAINDER;
    if (divides && columns == 1 && !v.data && v.per_row >= 0 && v.per_row < divisor && v.base >= 0) {
        divide_ramp(step->kind == BZ_STEP_QUOTIENT, (int64_t *)result->data, v.base, v.per_row, divisor, rows);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        int64_t *out = (int64_t *)result->data + row * columns;
        int32_t *truths = (int32_t *)result->data + row * columns;
        if (step->kind == BZ_STEP_WITHIN) {
            for (int64_t column = 0; column < columns; column++)
                truths[column] = bz_index_at(&v, row, column) >= 0 && bz_index_at(&v, row, column) < limit;
        } else if (step->kind == BZ_STEP_SPELL && !v.data) {
            f->program->vectors->loops->count(out, bz_index_at(&v, row, 0), v.per_column, columns);
        } else if (step->kind == BZ_STEP_SPELL) {
            for (int64_t column = 0; column < columns; column++)
                out[column] = bz_index_at(&v, row, column);
        } else if (!v.data && v.per_column >= 0 && v.per_column < divisor && bz_index_at(&v, row, 0) >= 0) {
            divide_ramp(step->kind == BZ_STEP_QUOTIENT, out, bz_index_at(&v, row, 0), v.per_column, divisor, columns);
        } else {
            for (int64_t column = 0; column < columns; column++) {
                int64_t x = bz_index_at(&v, row, column);
                int64_t quotient = (uint64_t)(x | divisor) >> 32 ? x / divisor : (uint32_t)x / (uint32_t)divisor;
                out[column] = step->kind == BZ_STEP_QUOTIENT ? quotient : x - quotient * divisor;
            }
        }
    }
}

static bool divide_formula(bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    const bz_tile_value *v = &f->values[step->in[0]];
    if (v->data || v->base < 0)
        return false;
    /* Slopes that are multiples of the divisor pass through to the quotient. */
    int64_t divisor = bz_max(step->limit, 1);
    bz_tile_value rest = {.base = v->base % divisor,
                          .per_row = v->per_row > 0 && v->per_row % divisor == 0 ? 0 : v->per_row,
                          .per_column = v->per_column > 0 && v->per_column % divisor == 0 ? 0 : v->per_column};
    if (!stays_within(f, &rest, 0, divisor, divisor >= SHORTEST_CUT * (llabs(rest.per_row) + llabs(rest.per_column))))
        return false;
    *result = step->kind == BZ_STEP_REMAINDER
                  ? rest
                  : (bz_tile_value){.base = v->base / divisor,
                                    .per_row = (v->per_row - rest.per_row) / divisor,
                                    .per_column = (v->per_column - rest.per_column) / divisor};
    return true;
}

static bool check_formula(bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    static const int32_t truths[] = {0, 1};
    const bz_tile_value *v = &f->values[step->in[0]];
    const int64_t far = INT64_MAX / 2, limit = step->limit;
    bool below = v->base < 0, inside = !below && v->base < limit;
    if (v->data || !stays_within(f, v, below ? -far : inside ? 0 : limit, below ? 0 : inside ? limit : far, true))
        return false;
    *result = (bz_tile_value){.data = (char *)&truths[inside]};
    return true;
}

void bz_frame_run_index(bz_frame *frame, const bz_tile_step *step, bz_tile_value *result) {
    if (step->kind == BZ_STEP_SUM)
        sum(frame, step, result);
    else if (step->kind == BZ_STEP_SPELL ||
             !(step->kind == BZ_STEP_WITHIN ? check_formula : divide_formula)(frame, step, result))
        spell(frame, step, result);
}
