/* The steps that move and compute elements. */
#include "backends/cpu/tile/block.h"
#include "backends/cpu/tile/program.h"
#include "backends/cpu/vector.h"

enum {
    SHORT_ROW = 32,  /* rows with fewer columns are packed together, rather than given a call each */
    SHORT_LINE = 12, /* the same, where one call can take all rows */
};

static int64_t short_row(const bz_tile_step *step) { return step->takes_lines ? SHORT_LINE : SHORT_ROW; }

typedef struct extent {
    int64_t rows, columns;
} extent;

static extent extent_of(const bz_frame *f, bool tall, bool wide) {
    return (extent){tall ? f->rows : 1, wide ? f->columns : 1};
}

static bz_tile_value packed_in(char *data, extent e, int64_t size) {
    return (bz_tile_value){.data = data, .pitch = e.rows > 1 ? e.columns * size : 0, .wide = e.columns > 1};
}

static bz_tile_block block_of(const bz_tile_value *v, int64_t size) {
    return (bz_tile_block){v->data, v->pitch, v->wide ? size : 0};
}

static bz_tile_block block_at(const bz_tensor *tensor, const bz_tile_value *index, int64_t size) {
    return (bz_tile_block){(char *)tensor->data + index->base * size, index->per_row * size, index->per_column * size};
}

/* Whether a block's elements can stand as a value, which has no gaps within a row. */
static bool is_value(bz_tile_block b, extent e, int64_t size) { return e.columns == 1 || b.step == size; }

static bz_tile_value value_of(bz_tile_block b, extent e) {
    return (bz_tile_value){.data = b.data, .pitch = e.rows > 1 ? b.pitch : 0, .wide = e.columns > 1};
}

static extent extent_of_store(const bz_frame *f, const bz_tile_step *store) {
    const bz_tile_value *index = &f->values[store->in[0]];
    return extent_of(f, index->per_row != 0, index->per_column != 0);
}

/* Where a step writes: straight into the output if that has the same extent and suits a primitive. */
static bz_tile_value destination(const bz_frame *f, const bz_tile_step *step, extent e) {
    if (step->store != BZ_NONE) {
        const bz_tile_step *store = &f->program->steps.items[step->store];
        extent whole = extent_of_store(f, store);
        bz_tile_block place = block_at(&f->launch->outputs[store->operand], &f->values[store->in[0]], step->size);
        if (whole.rows == e.rows && whole.columns == e.columns && is_value(place, e, step->size) &&
            (e.rows == 1 || e.columns >= short_row(step) || place.pitch == e.columns * step->size))
            return value_of(place, e);
    }
    return packed_in(bz_frame_buffer(f, step->buffer), e, step->size);
}

static bz_tile_value pack(const bz_frame *f, const bz_tile_value *v, extent e, int64_t size, int spare) {
    bz_tile_value packed = packed_in(bz_frame_buffer(f, f->program->buffer_count + spare), e, size);
    bz_tile_block_copy(f->program->vectors, block_of(&packed, size), block_of(v, size), e.rows, e.columns, size);
    return packed;
}

static bool allows(const bz_tile_value *guard, int64_t row, int64_t column) {
    return ((const int32_t *)(guard->data + row * guard->pitch))[guard->wide ? column : 0];
}

BZ_INLINE void gather_elements(const char *tensor, const bz_tile_value index, const bz_tile_value *guard,
                               const bz_tile_value out, extent e, int64_t size) {
    for (int64_t row = 0; row < e.rows; row++) {
        char *to = out.data + row * out.pitch;
        for (int64_t column = 0; column < e.columns; column++) {
            if (allows(guard, row, column))
                memcpy(to + column * size, tensor + bz_index_at(&index, row, column) * size, (size_t)size);
            else
                memset(to + column * size, 0, (size_t)size);
        }
    }
}

/* A load with no guard, whose index has data. */
static void look_up(const bz_frame *f, const char *tensor, const bz_tile_value *index, bz_tile_block to, extent e,
                    int64_t size) {
    bz_tile_lookup from = {tensor + index->base * size, index->per_row, index->per_column, index->of_rows};
    if (!index->wide) {
        from.of_rows = (const int64_t *)index->data;
    } else if (!index->pitch) {
        from.of_columns = (const int64_t *)index->data;
    } else if (!index->per_row && !index->per_column && index->pitch == e.columns * 8 && to.pitch == e.columns * size) {
        from.of_columns = (const int64_t *)index->data;
        e = (extent){1, e.rows * e.columns};
    } else {
        for (int64_t row = 0; row < e.rows; row++, to.data += to.pitch, from.data += index->per_row * size) {
            from.of_columns = (const int64_t *)(index->data + row * index->pitch);
            bz_tile_block_gather(f->program->vectors, to, &from, 1, e.columns, size);
        }
        return;
    }
    bz_tile_block_gather(f->program->vectors, to, &from, e.rows, e.columns, size);
}

/* Leaves long rows where they lie in the tensor, if their readers can follow them there. */
static bool point_at_rows(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    const bz_tile_value *index = &f->values[step->in[0]];
    char *tensor = f->launch->inputs[step->operand].data;
    if (!step->has_loose_rows || index->wide || index->per_column != 1 || f->columns < SHORT_ROW ||
        (uintptr_t)tensor % (uintptr_t)step->size != 0)
        return false;
    int64_t *hops = (int64_t *)bz_frame_buffer(f, step->buffer);
    for (int64_t row = 1; row < f->rows; row++)
        hops[row - 1] = (bz_index_at(index, row, 0) - bz_index_at(index, row - 1, 0)) * step->size;
    *result = (bz_tile_value){tensor + bz_index_at(index, 0, 0) * step->size, .pitch = 1, .wide = true, .hops = hops};
    return true;
}

/* A load whose rows, or whose very elements, each have a place or a guard of their own. */
static void gather(const bz_frame *f, const bz_tile_step *step, const bz_tile_value *guard, bz_tile_value *result) {
    const bz_tile_value *index = &f->values[step->in[0]];
    char *tensor = f->launch->inputs[step->operand].data;
    int64_t size = step->size;
    bool by_element = bz_frame_is_wide(f, index) || (guard && bz_frame_is_wide(f, guard));
    extent e = extent_of(f, index->per_row || index->pitch || index->of_rows || (guard && guard->pitch),
                         index->per_column || by_element);
    *result = destination(f, step, e);
    if (!guard) {
        look_up(f, tensor, index, (bz_tile_block){result->data, result->pitch, size}, e, size);
        return;
    }
    if (!by_element && e.columns >= SHORT_ROW / 2) {
        for (int64_t row = 0; row < e.rows; row++) {
            bz_tile_block to = {result->data + row * result->pitch, 0, size};
            if (allows(guard, row, 0)) {
                bz_tile_block from = {tensor + bz_index_at(index, row, 0) * size, 0, index->per_column * size};
                bz_tile_block_copy(f->program->vectors, to, from, 1, e.columns, size);
            } else {
                memset(to.data, 0, (size_t)(e.columns * size));
            }
        }
        return;
    }
    switch (size) {
    case 1: gather_elements(tensor, *index, guard, *result, e, 1); break;
    case 2: gather_elements(tensor, *index, guard, *result, e, 2); break;
    case 4: gather_elements(tensor, *index, guard, *result, e, 4); break;
    default: gather_elements(tensor, *index, guard, *result, e, 8); break;
    }
}

static void load(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    static const int64_t zero = 0;
    const bz_tile_value *index = &f->values[step->in[0]];
    const bz_tile_value *guard = &f->values[bz_max(step->in[1], 0)];
    bool guarded = step->in[1] != BZ_NONE;
    const bz_tensor *tensor = &f->launch->inputs[step->operand];
    bool guard_varies = guarded && (bz_frame_is_tall(f, guard) || bz_frame_is_wide(f, guard));
    if (guarded && !guard_varies && !*(const int32_t *)guard->data) {
        *result = (bz_tile_value){.data = (char *)&zero};
    } else if (guard_varies || index->data) {
        if (guard_varies || !point_at_rows(f, step, result))
            gather(f, step, guard_varies ? guard : NULL, result);
    } else {
        extent e = extent_of(f, index->per_row != 0, index->per_column != 0);
        bz_tile_block from = block_at(tensor, index, step->size);
        if (is_value(from, e, step->size) && ((uintptr_t)from.data & (uintptr_t)(step->size - 1)) == 0) {
            *result = value_of(from, e);
        } else {
            *result = destination(f, step, e);
            bz_tile_block_copy(f->program->vectors, block_of(result, step->size), from, e.rows, e.columns, step->size);
        }
    }
}

static void store(const bz_frame *f, const bz_tile_step *step) {
    const bz_vector_primitives *vectors = f->program->vectors;
    bz_tile_block to = block_at(&f->launch->outputs[step->operand], &f->values[step->in[0]], step->size);
    bz_tile_block from = block_of(&f->values[step->in[1]], step->size);
    if (from.data == to.data)
        return;
    extent e = extent_of_store(f, step);
    int64_t bytes = e.columns * step->size;
    bool streams = step->streams && to.step == step->size && from.step == step->size;
    if (streams && to.pitch == bytes && from.pitch == bytes) {
        vectors->stream(to.data, from.data, e.rows * bytes);
    } else if (streams && e.columns >= 8 * (int64_t)SHORT_ROW) {
        for (int64_t row = 0; row < e.rows; row++)
            vectors->stream(to.data + row * to.pitch, from.data + row * from.pitch, bytes);
    } else {
        bz_tile_block_copy(vectors, to, from, e.rows, e.columns, step->size);
    }
}

static void map(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    bz_strip strip = {.operation = &step->operation, .fault = f->launch->fault};
    bz_lines lines = {0};
    int64_t *pitches = lines.pitches;
    unsigned tall = 0, wide = 0;
    int count = 0;
    for (; count < 3 && step->in[count] != BZ_NONE; count++) {
        const bz_tile_value *v = &f->values[step->in[count]];
        strip.in[count] = v->data;
        pitches[count] = v->pitch;
        lines.hops[count] = v->hops;
        tall |= (unsigned)bz_frame_is_tall(f, v) << count;
        wide |= (unsigned)bz_frame_is_wide(f, v) << count;
    }
    extent e = extent_of(f, tall, wide);
    bz_tile_value out = destination(f, step, e);
    *result = out;
    bool as_one = e.rows == 1 || out.pitch == e.columns * step->size;
    for (int k = 0; tall && k < count; k++) {
        int64_t size = f->program->steps.items[step->in[k]].size;
        if (!((tall | wide) >> k & 1) || (pitches[k] == e.columns * size && (!wide || wide >> k & 1)))
            continue;
        if (e.columns < short_row(step))
            strip.in[k] = pack(f, &f->values[step->in[k]], e, size, k).data;
        else
            as_one = false;
    }
    strip.out = out.data;
    strip.count = as_one ? e.rows * e.columns : e.columns;
    strip.uniform = ~(as_one ? tall | wide : wide);
    lines.count = e.rows;
    lines.out_pitch = out.pitch;
    strip.lines = !as_one && step->takes_lines ? &lines : NULL;
    step->primitive(&strip);
    for (int64_t row = 1; !as_one && !strip.lines && row < e.rows; row++) {
        strip.out = out.data + row * out.pitch;
        for (int k = 0; k < count; k++)
            strip.in[k] = (const char *)strip.in[k] + pitches[k];
        step->primitive(&strip);
    }
}

static void choose(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    const bz_tile_value *condition = &f->values[step->in[0]];
    if (bz_frame_is_tall(f, condition) || bz_frame_is_wide(f, condition))
        map(f, step, result);
    else
        *result = f->values[step->in[allows(condition, 0, 0) ? 1 : 2]];
}

/* The extent of what is left of a tile once it is reduced. */
static extent outer_extent(const bz_frame *f) {
    return extent_of(f, !f->program->tiling.rows_reduced, !f->program->tiling.columns_reduced);
}

static void fold(const bz_frame *f, const bz_tile_step *step, bz_tile_value *result) {
    const bz_tiling *tiling = &f->program->tiling;
    bz_tile_value x = f->values[step->in[0]];
    if (!x.wide && f->columns > 1)
        x = pack(f, &x, extent_of(f, x.pitch != 0, true), step->size, 0);
    *result = packed_in(bz_frame_buffer(f, step->buffer), outer_extent(f), step->size);
    if (!tiling->columns_reduced) {
        step->folds.across_lines(result->data, x.data, x.pitch, f->rows, f->columns);
    } else if (!tiling->rows_reduced) {
        step->folds.within_lines(result->data, x.data, x.pitch, f->rows, f->columns);
    } else {
        char *of_rows = bz_frame_buffer(f, f->program->buffer_count + 1);
        step->folds.within_lines(of_rows, x.data, x.pitch, f->rows, f->columns);
        step->folds.within_lines(result->data, of_rows, 0, 1, f->rows);
    }
}

static void accumulate(const bz_frame *f, const bz_tile_step *step) {
    extent e = outer_extent(f);
    char *accumulator = f->accumulators + step->operand * f->total_bytes;
    step->primitive(&(bz_strip){.out = accumulator,
                                .in = {accumulator, f->values[step->in[0]].data},
                                .count = e.rows * e.columns,
                                .operation = &step->operation});
}

void bz_frame_run(bz_frame *frame, int first, int end) {
    const bz_tile_step *step = frame->program->steps.items + first;
    for (bz_tile_value *result = frame->values + first; result < frame->values + end; result++, step++) {
        switch (step->kind) {
        case BZ_STEP_CONSTANT: *result = (bz_tile_value){.data = (char *)step->element}; break;
        case BZ_STEP_LOAD: load(frame, step, result); break;
        case BZ_STEP_MAP: map(frame, step, result); break;
        case BZ_STEP_SELECT: choose(frame, step, result); break;
        case BZ_STEP_FOLD: fold(frame, step, result); break;
        case BZ_STEP_TOTAL:
            *result = packed_in(frame->totals + step->operand * frame->total_bytes, outer_extent(frame), step->size);
            break;
        case BZ_STEP_ACCUMULATE: accumulate(frame, step); break;
        case BZ_STEP_STORE: store(frame, step); break;
        default: bz_frame_run_index(frame, step, result); break;
        }
    }
}
