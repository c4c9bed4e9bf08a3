/* The list of instructions while it grows, and its last tidying. */
#include "fusion/emitter.h"

#include <string.h>

int bz_emitter_recall(const bz_table *table, bz_hash key) {
    const int *position = bz_table_get(table, key);
    return position ? *position : BZ_NONE;
}

void bz_emitter_remember(bz_emitter *d, bz_table *table, bz_hash key, int position) {
    int *item = d->failed ? NULL : bz_arena_copy(&d->scratch, &position, sizeof(position), d->err);
    d->failed = !item || !bz_table_put(table, key, item, d->err);
}

static bz_hash key_of(const bz_instruction *i) {
    int64_t words[] = {i->opcode, i->type, i->arguments[0], i->arguments[1], i->arguments[2], i->guard, 0, 0, 0};
    int64_t *detail = words + 6;
    switch (i->opcode) {
    case BZ_DO_QUOTIENT:
    case BZ_DO_REMAINDER:
    case BZ_DO_WITHIN: memcpy(detail, &i->as.size, sizeof(i->as.size)); break;
    case BZ_DO_CONSTANT: *detail = i->as.constant.integer; break;
    case BZ_DO_MAP: *detail = i->as.function; break;
    case BZ_DO_REDUCE: *detail = i->as.reduction; break;
    default: *detail = i->as.operand;
    }
    bz_hash key = bz_hash_bytes((bz_hash){0}, words, sizeof(words));
    for (int t = 0; t < i->term_count; t++)
        key = bz_stride_hash(bz_hash_word(key, (uint64_t)i->terms[t].value), &i->terms[t].stride);
    return key;
}

int bz_emitter_add(bz_emitter *d, bz_instruction instruction) {
    if (d->failed)
        return BZ_ZERO;
    bz_hash key = key_of(&instruction);
    int position = bz_emitter_recall(&d->known, key);
    if (position != BZ_NONE)
        return position;
    position = (int)d->list.count;
    if (instruction.term_count) {
        size_t bytes = (size_t)instruction.term_count * sizeof(bz_term);
        instruction.terms = bz_arena_copy(&d->scratch, instruction.terms, bytes, d->err);
        d->failed = !instruction.terms;
    }
    d->failed = d->failed || !bz_push(&d->list, d->err, instruction) || !bz_push(&d->ranges, d->err, (bz_range){0});
    bz_emitter_remember(d, &d->known, key, position);
    return d->failed ? BZ_ZERO : position;
}

bool bz_emitter_reads(bz_emitter *d, int reader, int source) {
    bool *reads = d->failed ? NULL : bz_arena_allocate(&d->scratch, d->list.count, sizeof(bool), d->err);
    d->failed = !reads;
    for (int at = source; reads && at <= reader; at++) {
        const bz_instruction *i = &d->list.items[at];
        reads[at] = at == source;
        for (int slot = 0; slot < bz_source_count(i); slot++)
            reads[at] = reads[at] || (bz_source(i, slot) != BZ_NONE && reads[bz_source(i, slot)]);
    }
    return reads && reads[reader];
}

void bz_emitter_restart(bz_emitter *d) {
    d->list.count = d->ranges.count = 0;
    d->split_axis = BZ_NONE;
    bz_table_free(&d->known);
    bz_arena_free(&d->scratch);
    bz_emitter_add(d, bz_instruction_of(BZ_DO_SUM, BRAZE_INT64, BZ_NONE, BZ_NONE, BZ_NONE));
}

void bz_emitter_free(bz_emitter *d) {
    bz_free(d->list.items);
    bz_free(d->ranges.items);
    bz_table_free(&d->known);
    bz_arena_free(&d->scratch);
}

static void mark_live(const bz_emitter *d, bool *live) {
    for (int at = (int)d->list.count - 1; at >= 0; at--) {
        const bz_instruction *i = &d->list.items[at];
        live[at] = live[at] || i->opcode == BZ_DO_STORE;
        for (int slot = 0; live[at] && slot < bz_source_count(i); slot++)
            if (bz_source(i, slot) != BZ_NONE)
                live[bz_source(i, slot)] = true;
    }
}

static bool names_axis(const bz_emitter *d, const bz_term *term, int axis) {
    return term->value != BZ_NONE && d->list.items[term->value].opcode == BZ_DO_AXIS &&
           d->list.items[term->value].as.axis == axis;
}

/* Whether one step along `outer` is, in this sum, the same as running through all of the next axis. */
static bool runs_on(const bz_emitter *d, const bz_instruction *sum, int outer) {
    int counts[2] = {0};
    bz_stride strides[2] = {0};
    for (int t = 0; t < sum->term_count; t++)
        for (int which = 0; which < 2; which++)
            if (names_axis(d, &sum->terms[t], outer + which)) {
                counts[which]++;
                strides[which] = sum->terms[t].stride;
            }
    if (counts[0] != counts[1] || counts[0] > 1 || strides[1].term_count == BZ_MAX_TERMS)
        return false;
    bz_stride run = bz_stride_times(d->graph, strides[1], d->nest->sizes[outer + 1]);
    return bz_stride_same(&strides[0], &run);
}

/* An axis that is merged into the next is left with size 1. */
static void merge_axes(bz_emitter *d, const bool *live) {
    bz_nest *nest = d->nest;
    for (int axis = 0; axis + 1 < nest->axis_count; axis++) {
        bz_stride product = bz_stride_of_axes(d->graph, &BZ_DIMS(nest->sizes[axis], nest->sizes[axis + 1]), ~0U);
        bz_dim size;
        bool merges = axis + 1 != nest->outer_count;
        for (size_t at = 0; merges && at < d->list.count; at++)
            merges = !live[at] || runs_on(d, &d->list.items[at], axis);
        if (merges && bz_stride_to_dim(d->graph, &product, &size)) {
            nest->sizes[axis] = bz_dim_of(1);
            nest->sizes[axis + 1] = size;
        }
    }
}

/* Drops the axes of size 1, and tells each old axis its new number. */
static void renumber_axes(bz_nest *nest, int *numbers) {
    int count = 0, outer_count = 0;
    for (int axis = 0; axis < nest->axis_count; axis++) {
        bz_dim size = bz_dim_simplify(nest->graph, nest->sizes[axis]);
        numbers[axis] = bz_dim_is(size, 1) ? BZ_NONE : count;
        if (numbers[axis] == BZ_NONE)
            continue;
        nest->sizes[count++] = size;
        outer_count += axis < nest->outer_count;
    }
    nest->axis_count = count;
    nest->outer_count = outer_count;
}

/* Appends `i` to the nest, with the new positions of what it reads. */
static bool move_instruction(bz_emitter *d, bz_instruction i, const int *moved) {
    bz_nest *nest = d->nest;
    bz_term *terms = bz_arena_allocate(&nest->arena, (size_t)i.term_count, sizeof(bz_term), d->err);
    if (!terms)
        return false;
    int count = 0;
    for (int t = 0; t < i.term_count; t++) {
        int value = i.terms[t].value;
        if (value == BZ_NONE || moved[value] != BZ_NONE)
            terms[count++] = (bz_term){value == BZ_NONE ? BZ_NONE : moved[value], i.terms[t].stride};
    }
    i.terms = terms;
    i.term_count = count;
    for (int a = 0; a < 3 && i.arguments[a] != BZ_NONE; a++)
        i.arguments[a] = moved[i.arguments[a]];
    if (i.guard != BZ_NONE)
        i.guard = moved[i.guard];
    i.varies = i.opcode == BZ_DO_AXIS ? 1U << i.as.axis : 0;
    for (int slot = 0; slot < bz_source_count(&i); slot++) {
        if (bz_source(&i, slot) == BZ_NONE)
            continue;
        const bz_instruction *source = &nest->instructions[bz_source(&i, slot)];
        i.varies |= source->varies;
        i.phase = (int)bz_max(i.phase, source->phase);
    }
    if (i.opcode == BZ_DO_REDUCE) {
        i.varies &= ~bz_nest_reduced_axes(nest);
        nest->phases = (int)bz_max(nest->phases, ++i.phase);
    }
    nest->instructions[nest->count++] = i;
    return true;
}

bool bz_emitter_finish(bz_emitter *d) {
    bz_nest *nest = d->nest;
    size_t count = d->list.count;
    bool *live = d->failed ? NULL : bz_arena_allocate(&d->scratch, count, sizeof(bool), d->err);
    int *moved = live ? bz_arena_allocate(&d->scratch, count, sizeof(int), d->err) : NULL;
    nest->instructions = moved ? bz_arena_allocate(&nest->arena, count, sizeof(bz_instruction), d->err) : NULL;
    if (!nest->instructions)
        return false;
    int axes[BZ_MAX_AXES];
    mark_live(d, live);
    merge_axes(d, live);
    renumber_axes(nest, axes);
    for (size_t at = 0; at < count; at++) {
        bz_instruction i = d->list.items[at];
        if (i.opcode == BZ_DO_AXIS) {
            i.as.axis = axes[i.as.axis];
            live[at] = live[at] && i.as.axis != BZ_NONE;
        }
        moved[at] = live[at] ? nest->count : BZ_NONE;
        if (live[at] && !move_instruction(d, i, moved))
            return false;
    }
    return true;
}
