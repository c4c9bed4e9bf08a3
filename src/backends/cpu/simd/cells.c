/* Whole recurrent layers, and their gradients.
 *
 * The units are cut into groups, whose weights are packed together. A turn multiplies the vectors that the turn before
 * left by one group's weights after another, and applies the gates to the sums while those are in the first-level
 * cache. A step is one turn, or two for a GRU that resets first.
 *
 * Directions and members of the batch need nothing of each other, so threads that share those out run for many
 * steps without meeting. Threads that share out the groups meet after each turn, but each keeps its weights in its
 * cache. */
#include "backends/cpu/simd/cells.h"

#include "backends/cpu/simd/simd.h"
#include "base/watch.h"
#include "ir/cells.h"

#include <math.h>
#include <string.h>

enum {
    GROUP = 64,           /* units */
    MOST_ROWS = 48,       /* of the batch, in one task */
    PROJECTED_ROWS = 192, /* that a task projects at once: enough to pay for reading W, and few enough for the cache */
    MEETING_CYCLES = 2500,
    UNWATCHED_CYCLES = 1 << 26,
    UNCACHED_CYCLES = 4, /* for a vector of weights from beyond the second-level cache */
};

typedef struct job {
    const bz_simd *k;
    const bz_cell_kernels *kernels;
    bz_value node;
    const bz_tensor *in;
    float *results[BZ_CELLS_RESULTS];
    const float *weights;
    bool backward, projects, is_cached;
    int64_t steps, batch, directions, units, gates, padded, groups, turns_in_step;
    int64_t row_parts, group_parts;
    int64_t chunk;       /* steps that are projected at once */
    int64_t turn, turns; /* the first that the threads now take, and how many before they meet */
    /* [direction][member][..]. Steps take turns with the two sets of vectors. */
    float *h, *c, *vectors[2], *projected;
    float *scratch; /* of the first thread */
} job;

typedef struct scratch {
    float sums[MOST_ROWS * 4 * GROUP];
    const float *starts[PROJECTED_ROWS];
    int64_t places[PROJECTED_ROWS];
} scratch;

/* A task, at one of its groups. */
typedef struct part {
    const job *j;
    scratch *s;
    int64_t d, first_row, rows, first_group, groups;
    int64_t unit, units, width; /* the group's first, how many it has, and those in whole strips */
} part;

/* From [D, G, units, K]. Forwards a group's gates lie side by side, and backwards one below another. */
static void pack_group(const bz_simd_form *form, const bz_tensor *w, int64_t d, int64_t unit, float *packed) {
    const bz_product_kernels *products = BZ_ISA_PICK(bz_product_kernels, form->isa);
    int64_t gates = w->dims[1], depth = w->dims[3], units = bz_min(GROUP, w->dims[2] - unit), strip = products->strip;
    packed += (d * bz_round_up(w->dims[2], strip) + unit) * gates * depth;
    for (int64_t g = 0; g < gates; g++) {
        int64_t offset = d * w->strides[0] + g * w->strides[1] + unit * w->strides[2];
        bz_unpacked from = {(const float *)w->data + offset, depth, w->strides[3], units, w->strides[2], 1};
        products->pack(&from, packed + g * depth * (form->transposed ? strip : bz_round_up(units, strip)),
                       (form->transposed ? gates : 1) * depth * strip);
    }
}

static void pack(const void *form, const bz_tensor *w, void *packed, bz_pool *pool) {
    (void)pool;
    for (int64_t d = 0; d < w->dims[0]; d++)
        for (int64_t unit = 0; unit < w->dims[2]; unit += GROUP)
            pack_group(form, w, d, unit, packed);
}

static int64_t time_of(const part *p, int64_t step) {
    return bz_cells_count_down(p->j->node, p->d) ? p->j->steps - 1 - step : step;
}

static const float *input_row(const part *p, int input, int64_t t, int64_t b) {
    const bz_tensor *x = &p->j->in[input];
    return (const float *)x->data + t * x->strides[0] + b * x->strides[1] + p->d * x->strides[2] +
           p->unit * x->strides[3];
}

static float *result_row(const part *p, int result, int64_t t, int64_t b, int64_t gates) {
    const job *j = p->j;
    return j->results[result]
               ? j->results[result] + ((t * j->batch + b) * j->directions + p->d) * gates * j->units + p->unit
               : NULL;
}

static int64_t member_of(const part *p, int64_t b) { return p->d * p->j->batch + b; }
static float *vector_of(const part *p, int64_t step, int64_t b) {
    return p->j->vectors[step & 1] + member_of(p, b) * p->j->gates * p->j->units;
}
static int64_t projected_place(const part *p, int64_t step, int64_t b) {
    return (member_of(p, b) * p->j->chunk + step % p->j->chunk) * p->j->gates * p->j->units + p->unit;
}

static bool is_active(const part *p, int64_t step, int64_t b) {
    const bz_tensor *lengths = &p->j->in[BZ_CELLS_LENGTHS];
    return time_of(p, step) < ((const int64_t *)lengths->data)[b * lengths->strides[0]];
}

static void project(const part *p, int64_t first_step) {
    const job *j = p->j;
    const bz_tensor *x = &j->in[BZ_CELLS_X];
    int64_t rows = 0, depth = x->dims[2];
    for (int64_t step = first_step; step < bz_min(first_step + j->chunk, j->steps); step++)
        for (int64_t b = p->first_row; b < p->first_row + p->rows; b++, rows++) {
            p->s->starts[rows] = (const float *)x->data + time_of(p, step) * x->strides[0] + b * x->strides[1];
            p->s->places[rows] = projected_place(p, step, b);
        }
    for (int64_t g = 0; g < j->gates; g++) {
        const float *w = j->k->projection + ((p->d * j->padded + p->unit) * j->gates + g * p->width) * depth;
        const float *bias = (const float *)j->in[BZ_CELLS_BIAS].data + (p->d * j->gates + g) * j->units + p->unit;
        j->k->products->multiply(&(bz_block){.a = {p->s->starts, rows, 1},
                                             .run = depth,
                                             .b = w,
                                             .strip_pitch = depth * j->k->products->strip,
                                             .next_b = j->is_cached ? NULL : w + p->width * depth,
                                             .c = j->projected + g * j->units,
                                             .places = p->s->places,
                                             .rows = rows,
                                             .columns = p->units,
                                             .finish = {bias}});
    }
}

/* By the gates [first, first + count). Returns the pitch of the rows of sums. */
static int64_t multiply(const part *p, int64_t step, int64_t first, int64_t count) {
    const job *j = p->j;
    int64_t strip = j->k->products->strip, n = j->units, columns = j->backward ? p->width : count * p->width;
    for (int64_t row = 0; row < p->rows; row++) {
        p->s->starts[row] = vector_of(p, step, p->first_row + row);
        p->s->places[row] = row * columns;
    }
    const float *w =
        j->weights + ((p->d * j->padded + p->unit) * j->gates + first * (j->backward ? strip : p->width)) * n;
    j->k->products->multiply(&(bz_block){.a = {p->s->starts, p->rows, 1},
                                         .offset = j->backward ? first * n
                                                   : first     ? n
                                                               : 0,
                                         .run = j->backward ? count * n : n,
                                         .b = w,
                                         .strip_pitch = (j->backward ? j->gates : 1) * n * strip,
                                         .next_b = j->is_cached || p->rows == 1 ? NULL : w,
                                         .c = p->s->sums,
                                         .places = p->s->places,
                                         .rows = p->rows,
                                         .columns = columns});
    return columns;
}

static bz_cell_row row_at(const part *p, int64_t step, int64_t b, const float *sums) {
    const job *j = p->j;
    bz_cell kind = j->node->as.cells.kind;
    int64_t t = time_of(p, step), state = member_of(p, b) * j->padded + p->unit;
    return (bz_cell_row){
        .kind = kind,
        .units = p->units,
        .sums = sums,
        .width = p->width,
        .h = j->h + state,
        .c = j->c + state,
        .pitch = j->units,
        .x = j->projects ? j->projected + projected_place(p, step, b) : input_row(p, BZ_CELLS_X, t, b),
        .extra = input_row(p, BZ_CELLS_EXTRA, t, b),
        .extra_step = j->in[BZ_CELLS_EXTRA].strides[3],
        .vector = vector_of(p, step, b) + p->unit,
        .y = result_row(p, BZ_CELLS_SEQUENCE, t, b, j->backward ? j->gates : 1),
        .trace = result_row(p, BZ_CELLS_TRACE, t, b, bz_cell_traces(kind)),
    };
}

static void clear(const bz_cell_row *r, float *row, int64_t gates) {
    for (int64_t g = 0; row && g < gates; g++)
        memset(row + g * r->pitch, 0, (size_t)r->units * sizeof(float));
}

static void end_step_forward(const part *p, int64_t step, int64_t b, const float *sums) {
    bz_cell_row r = row_at(p, step, b, sums);
    r.vector = vector_of(p, step + 1, b) + p->unit;
    if (is_active(p, step, b)) {
        p->j->kernels->forward(&r);
        return;
    }
    memcpy(r.vector, r.h, (size_t)r.units * sizeof(float));
    clear(&r, r.y, 1);
    clear(&r, r.trace, bz_cell_traces(r.kind));
}

/* `sums` are those of the step before, or NULL. */
static void begin_step_backward(const part *p, int64_t step, int64_t b, const float *sums) {
    const job *j = p->j;
    if (step < j->steps && is_active(p, step, b)) {
        bz_cell_row r = row_at(p, step, b, sums);
        j->kernels->backward(&r);
        return;
    }
    for (int64_t i = 0; sums && i < p->units; i++)
        j->h[member_of(p, b) * j->padded + p->unit + i] += sums[i];
    if (step < j->steps) {
        bz_cell_row r = row_at(p, step, b, NULL);
        clear(&r, r.vector, j->gates);
        clear(&r, r.y, j->gates);
    }
}

static void start(const part *p) {
    const job *j = p->j;
    for (int64_t b = p->first_row; b < p->first_row + p->rows; b++) {
        int64_t at = member_of(p, b) * j->padded + p->unit;
        for (int which = 0; which < 2; which++) {
            const bz_tensor *first = &j->in[BZ_CELLS_H + which];
            const float *from = (const float *)first->data + p->d * first->strides[0] + b * first->strides[1];
            for (int64_t i = 0; i < p->width; i++)
                (which ? j->c : j->h)[at + i] = i < p->units ? from[(p->unit + i) * first->strides[2]] : 0;
        }
        if (j->backward)
            begin_step_backward(p, 0, b, NULL);
        else
            memcpy(vector_of(p, 0, b) + p->unit, j->h + at, (size_t)p->units * sizeof(float));
    }
}

static void finish(const part *p) {
    const job *j = p->j;
    for (int64_t member = member_of(p, p->first_row); member < member_of(p, p->first_row + p->rows); member++)
        for (int which = 0; which < 2; which++)
            if (j->results[BZ_CELLS_LAST_H + which])
                memcpy(j->results[BZ_CELLS_LAST_H + which] + member * j->units + p->unit,
                       (which ? j->c : j->h) + member * j->padded + p->unit, (size_t)p->units * sizeof(float));
}

static void advance(const part *p, int64_t step, bool resets) {
    const job *j = p->j;
    bool has_last_gate = resets == j->backward, is_whole = j->turns_in_step == 1;
    if (j->projects && step % j->chunk == 0 && (is_whole || resets))
        project(p, step);
    int64_t pitch = is_whole        ? multiply(p, step, 0, j->gates)
                    : has_last_gate ? multiply(p, step, 2, 1)
                                    : multiply(p, step, 0, 2);
    for (int64_t b = p->first_row; b < p->first_row + p->rows; b++) {
        const float *sums = p->s->sums + (b - p->first_row) * pitch;
        if (resets) {
            bz_cell_row r = row_at(p, step, b, sums);
            if (is_active(p, step, b))
                (j->backward ? j->kernels->reset_backward : j->kernels->reset_forward)(&r);
            else
                clear(&r, r.vector + r.pitch, 1);
        } else if (j->backward) {
            begin_step_backward(p, step + 1, b, is_active(p, step, b) ? sums : NULL);
        } else {
            end_step_forward(p, step, b, sums);
        }
    }
}

static int64_t last_turn(const job *j) { return j->steps * j->turns_in_step; }

/* Turn 0 only starts. Every other step takes the groups from the back, where the cache still has the weights. */
static void take_turn(part *p, int64_t turn) {
    const job *j = p->j;
    int64_t step = j->turns_in_step == 1 ? turn - 1 : (turn - 1) / 2;
    for (int64_t i = 0; i < p->groups; i++) {
        p->unit = (p->first_group + (step & 1 ? p->groups - 1 - i : i)) * GROUP;
        p->units = bz_min(GROUP, j->units - p->unit);
        p->width = bz_min(GROUP, j->padded - p->unit);
        if (turn == 0)
            start(p);
        else
            advance(p, step, j->turns_in_step == 2 && turn & 1);
        if (turn == last_turn(j))
            finish(p);
    }
}

static void run_task(void *argument, int64_t index, int thread) {
    const job *j = argument;
    int64_t rows = index % j->row_parts, groups = index / j->row_parts % j->group_parts;
    part p = {j, (scratch *)(j->scratch + thread * j->k->scratch_size), index / j->row_parts / j->group_parts};
    p.first_row = bz_part_start(j->batch, j->row_parts, rows);
    p.rows = bz_part_start(j->batch, j->row_parts, rows + 1) - p.first_row;
    p.first_group = bz_part_start(j->groups, j->group_parts, groups);
    p.groups = bz_part_start(j->groups, j->group_parts, groups + 1) - p.first_group;
    for (int64_t turn = j->turn; turn < j->turn + j->turns && turn <= last_turn(j); turn++)
        take_turn(&p, turn);
}

static int64_t weights_in_part(const job *j, int64_t group_parts) {
    return bz_min(bz_ceil_div(j->groups, group_parts) * GROUP, j->padded) * j->gates * j->units;
}

static double cycles_of_step(const job *j, int64_t threads, int64_t row_parts, int64_t group_parts) {
    int64_t weights = weights_in_part(j, group_parts), rows = bz_ceil_div(j->batch, row_parts);
    double each = fmax((double)rows / 2, weights <= bz_cache_floats() ? 1 : UNCACHED_CYCLES);
    double rounds = (double)bz_ceil_div(j->directions * row_parts * group_parts, threads);
    return rounds * each * (double)weights / (double)j->k->products->lanes +
           (group_parts > 1 ? (double)(MEETING_CYCLES * j->turns_in_step) : 0);
}

static void share_out(job *j) {
    int64_t fewest = bz_ceil_div(j->batch, MOST_ROWS);
    int64_t threads = bz_simd_threads(j->k, (double)j->steps * cycles_of_step(j, 1, fewest, 1));
    int64_t each = bz_max(threads / j->directions, 1);
    j->row_parts = fewest;
    j->group_parts = 1;
    double best = cycles_of_step(j, threads, fewest, 1);
    for (int64_t row_parts = 1; row_parts <= bz_min(each, j->batch); row_parts++) {
        int64_t rows = bz_min(bz_round_up(fewest, row_parts), j->batch);
        const int64_t group_parts[] = {1, bz_min(bz_max(each / rows, 1), j->groups)};
        for (int i = 0; i < 2; i++) {
            double cycles = cycles_of_step(j, threads, rows, group_parts[i]);
            if (cycles < best)
                best = cycles, j->row_parts = rows, j->group_parts = group_parts[i];
        }
    }
    j->turns = j->group_parts > 1 ? 1 : 1 + (int64_t)(UNWATCHED_CYCLES / best);
    j->is_cached = weights_in_part(j, j->group_parts) <= bz_cache_floats() / 2;
}

static int64_t room_to_project(const bz_simd *k) {
    bz_tensor x = bz_simd_bound(k, &k->p->inputs[BZ_CELLS_X]);
    return bz_max(bz_min(x.dims[0] * x.dims[1], (int64_t)PROJECTED_ROWS * k->threads), x.dims[1]);
}

static bool run(const bz_simd *k, const bz_launch *launch, bz_error *err) {
    bz_value node = k->p->anchor;
    const bz_tensor *in = launch->inputs;
    job j = {k, BZ_ISA_PICK(bz_cell_kernels, k->form.isa), node, in};
    for (int i = 0; i < k->p->output_count; i++)
        j.results[k->p->outputs[i].value->as.result] = launch->outputs[i].data;
    j.weights = bz_simd_weights(k, launch);
    j.backward = node->as.cells.backward;
    j.projects = node->input_count > BZ_CELLS_W;
    j.steps = in[BZ_CELLS_X].dims[0];
    j.directions = in[BZ_CELLS_H].dims[0];
    j.batch = in[BZ_CELLS_H].dims[1];
    j.units = in[BZ_CELLS_H].dims[2];
    j.gates = bz_cell_gates(node->as.cells.kind);
    j.padded = bz_round_up(j.units, k->products->strip);
    j.groups = bz_ceil_div(j.units, GROUP);
    j.turns_in_step = node->as.cells.kind == BZ_CELL_GRU_RESET_FIRST ? 2 : 1;
    share_out(&j);
    j.chunk = bz_min(PROJECTED_ROWS / bz_ceil_div(j.batch, j.row_parts), room_to_project(k) / j.batch);
    int64_t states = j.directions * j.batch * j.padded;
    j.h = bz_simd_shared(k, launch);
    j.c = j.h + states;
    j.vectors[0] = j.c + states;
    j.vectors[1] = j.vectors[0] + j.gates * states;
    j.projected = j.vectors[1] + j.gates * states;
    j.scratch = bz_simd_scratch(k, launch, 0);
    for (; j.turn <= last_turn(&j); j.turn += j.turns) {
        if (!bz_watch_check(launch->watch, err))
            return false;
        bz_pool_run(k->pool, j.directions * j.row_parts * j.group_parts, run_task, &j);
    }
    return true;
}

static bool accepts(const bz_simd *k, bz_error *err) {
    const bz_problem *p = k->p;
    bool projects = p->anchor->input_count > BZ_CELLS_W;
    if (projects && !(bz_is_constant(p->inputs[BZ_CELLS_W].value) && bz_simd_runs_along(&p->inputs[BZ_CELLS_BIAS], 0)))
        return bz_decline(err, "its W is not constant, or its bias not dense");
    return bz_simd_needs_rows(k, BZ_CELLS_X, err) &&
           (p->inputs[BZ_CELLS_EXTRA].strides[3].factor == 0 || bz_simd_needs_rows(k, BZ_CELLS_EXTRA, err));
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    const bz_problem *p = k->p;
    bz_tensor r = bz_simd_bound(k, &p->inputs[BZ_CELLS_R]), h = bz_simd_bound(k, &p->inputs[BZ_CELLS_H]);
    int64_t directions = r.dims[0], gates = r.dims[1], units = r.dims[2],
            padded = bz_round_up(units, k->products->strip);
    k->form.transposed = p->anchor->as.cells.backward;
    k->shared_size = (2 + 2 * gates) * directions * h.dims[1] * padded;
    k->scratch_size = sizeof(scratch) / sizeof(float);
    if (!bz_simd_pack_weights(k, env, "cells", pack, directions * gates * padded * units, err))
        return false;
    if (p->anchor->input_count == BZ_CELLS_W)
        return true;
    bz_graph *g = p->graph;
    bz_value w = p->inputs[BZ_CELLS_W].value;
    int64_t depth = bz_size(w, 0).constant;
    w = bz_move_axis(g, bz_reshape(g, w, BZ_SHAPE(depth, directions, gates, units)), 0, 3);
    if (bz_graph_failed(g)) {
        *err = g->error;
        return false;
    }
    bz_packing packing = {"cells", &k->form, sizeof k->form,
                          (size_t)(directions * gates * padded * depth) * sizeof(float), pack};
    k->shared_size += directions * room_to_project(k) * gates * units;
    k->kernel.held_inputs |= 1U << BZ_CELLS_W;
    return (k->projection = bz_weights_packed(env, g, w, &packing, err)) != NULL;
}

const bz_simd_method bz_simd_cells = {BZ_OP_CELLS, "whole layer", 0, accepts, NULL, prepare, .run_watched = run};
