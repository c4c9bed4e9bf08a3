/* Sizes the tiles for a launch's extents, and shares them among the threads.
 *
 * A site is a tile's place along the outer axes. A task takes a run of sites, each through all its passes. Where sites
 * are too few for the threads, the reduced axes are cut into chunks instead: each pass is then a loop of its own, after
 * which the chunks' totals are merged in order, so that results do not depend on timing. */
#include "backends/cpu/tile/kernel.h"

#include "backends/cpu/tile/block.h"
#include "backends/cpu/tile/program.h"

#include <string.h>

enum {
    TILE = 2048,         /* elements: two or three buffers and the operands then fit a 32 kB cache */
    TASK_COST = 1 << 17, /* a few microseconds of work, below which another thread is no gain */
    TASKS_PER_THREAD = 8,
    CHUNKS_PER_THREAD = 2,
    VECTOR = 16,            /* tiles are cut at multiples of the widest vector */
    TRANSPOSED_TILE = 8192, /* a transposition needs long runs on both sides more than it needs the first cache */
    TRANSPOSED_ROWS = 64,
    MOVED_TILE = 16384,
    LOOKED_UP_TILE = 4096,
    LOOKED_UP_ROWS = 12, /* the least that amortise preparing a table of columns */
    FOLDED_ROWS = 8,     /* the least that amortise adding a row of sums to its totals */
    LONG_ROW = 256,
    STAGGER = 320, /* bytes between buffers, so that they fall into different cache sets */
    LINE = 64,
};

typedef struct kernel {
    bz_kernel base;
    bz_pool *pool;
    bz_nest nest;
    bz_tile_program program;
    bool varies, streams;
    /* The workspace: a frame for each thread, and then totals for each chunk. */
    int64_t room; /* elements in a tile */
    int64_t values_bytes, buffer_bytes, totals_bytes, frame_bytes;
    /* At the extents of the latest launch. */
    bool bound;
    int64_t extents[BZ_MAX_VARIABLES];
    int64_t sizes[BZ_MAX_AXES + 1], spans[BZ_MAX_AXES + 1]; /* of each axis, and of a tile along it */
    int64_t sites, tiles_per_site, tasks, chunks;
    const bz_launch *launch;
    int pass;
} kernel;

/* At most `most`, and as even a cut of `size` as whole vectors allow. */
static int64_t even_span(int64_t size, int64_t most) {
    if (size <= most)
        return bz_max(size, 1);
    int64_t even = bz_ceil_div(size, bz_ceil_div(size, most));
    return most < VECTOR ? even : bz_min(bz_round_up(even, VECTOR), most / VECTOR * VECTOR);
}

static void size_tiles(kernel *k) {
    const bz_tiling *t = &k->program.tiling;
    int64_t height = k->sizes[t->row_axis], width = k->sizes[t->column_axis], rows = 1;
    if (t->one_pass && t->rows_reduced)
        rows = height;
    else if (t->transposes)
        rows = TRANSPOSED_ROWS;
    else if (t->looks_up)
        rows = LOOKED_UP_ROWS;
    else if (t->rows_reduced && !t->columns_reduced)
        rows = FOLDED_ROWS;
    else if (k->program.column_cuts > 1) /* the cuts will narrow the tile, so its height has to fill it */
        rows = bz_min(k->room * k->program.column_cuts / bz_max(width, 1), k->room / VECTOR);
    rows = bz_max(bz_min(rows, bz_min(height, k->room)), 1);
    int64_t columns = t->one_pass && t->columns_reduced ? width : even_span(width, k->room / rows);
    for (int axis = 0; axis <= BZ_MAX_AXES; axis++)
        k->spans[axis] = 1;
    k->spans[t->column_axis] = columns;
    k->spans[t->row_axis] = even_span(height, k->room / columns);
}

static int64_t count_tiles(const kernel *k, int first_axis, int end_axis) {
    int64_t count = 1;
    for (int axis = first_axis; axis < end_axis; axis++)
        count *= bz_ceil_div(k->sizes[axis], k->spans[axis]);
    return count;
}

static void bind(kernel *k, const int64_t *extents) {
    const bz_nest *nest = &k->nest;
    double work = (double)k->program.cost;
    k->sizes[BZ_NO_AXIS] = 1;
    for (int axis = 0; axis < nest->axis_count; axis++) {
        k->sizes[axis] = bz_dim_at(nest->sizes[axis], extents);
        work *= (double)k->sizes[axis];
    }
    bz_tile_program_bind(&k->program, extents);
    size_tiles(k);
    k->sites = count_tiles(k, 0, nest->outer_count);
    k->tiles_per_site = count_tiles(k, nest->outer_count, nest->axis_count);
    int64_t threads = bz_pool_size(k->pool), most = threads > 1 ? threads * TASKS_PER_THREAD : 1;
    int64_t wanted = work / TASK_COST < (double)most ? (int64_t)(work / TASK_COST) : most;
    wanted -= wanted > threads ? wanted % threads : 0;
    k->tasks = bz_min(bz_max(wanted, 1), k->sites);
    k->chunks = k->sites ? bz_min(bz_min(wanted, threads * CHUNKS_PER_THREAD) / k->sites, k->tiles_per_site) : 1;
    if (k->varies)
        memcpy(k->extents, extents, (size_t)nest->graph->variables.count * sizeof k->extents[0]);
    k->bound = true;
}

static bz_frame frame_of(const kernel *k, int thread) {
    char *memory = (char *)k->launch->workspace + thread * k->frame_bytes;
    char *totals = memory + k->frame_bytes - k->totals_bytes;
    return (bz_frame){.program = &k->program,
                      .launch = k->launch,
                      .values = (bz_tile_value *)memory,
                      .buffers = memory + k->values_bytes,
                      .buffer_bytes = k->buffer_bytes,
                      .totals = totals,
                      .accumulators = totals,
                      .total_bytes = k->buffer_bytes};
}

/* Moves to a tile, counted over the axes [first_axis, end_axis). */
static void seek(const kernel *k, bz_frame *f, int first_axis, int end_axis, int64_t tile) {
    for (int axis = end_axis - 1; axis >= first_axis; axis--) {
        int64_t count = tile ? bz_ceil_div(k->sizes[axis], k->spans[axis]) : 1;
        f->position[axis] = tile ? tile % count * k->spans[axis] : 0;
        tile = tile ? tile / count : 0;
    }
}

static void advance(const kernel *k, bz_frame *f, int first_axis, int end_axis) {
    for (int axis = end_axis - 1; axis >= first_axis; axis--) {
        f->position[axis] += k->spans[axis];
        if (f->position[axis] < k->sizes[axis])
            return;
        f->position[axis] = 0;
    }
}

static int64_t span_here(const kernel *k, const bz_frame *f, int axis) {
    return bz_min(k->spans[axis], k->sizes[axis] - f->position[axis]);
}

/* The steps may cut the tile, and are then run again on what is left of it. */
static void run_tile(const kernel *k, bz_frame *f, int first, int end) {
    int row_axis = k->program.tiling.row_axis, column_axis = k->program.tiling.column_axis;
    int64_t top = f->position[row_axis], bottom = top + span_here(k, f, row_axis);
    int64_t left = f->position[column_axis], right = left + span_here(k, f, column_axis);
    for (int64_t row = top; row < bottom; row += f->rows) {
        f->rows = bottom - row;
        for (int64_t column = left; column < right; column += f->columns) {
            f->position[row_axis] = row;
            f->position[column_axis] = column;
            f->columns = right - column;
            bz_frame_run(f, first, end);
        }
    }
    f->position[row_axis] = top;
    f->position[column_axis] = left;
}

static int pass_start(const kernel *k, int pass) { return pass ? k->program.pass_ends.items[pass - 1] : 0; }
static int last_pass(const kernel *k) { return (int)k->program.pass_ends.count - 1; }

static int64_t total_length(const kernel *k) {
    const bz_tiling *t = &k->program.tiling;
    return (t->rows_reduced ? 1 : k->spans[t->row_axis]) * (t->columns_reduced ? 1 : k->spans[t->column_axis]);
}

/* Runs a pass over the site's tiles [first_tile, end_tile). */
static void run_pass(const kernel *k, bz_frame *f, int pass, int64_t first_tile, int64_t end_tile) {
    int first = pass_start(k, pass), end = pass_start(k, pass + 1);
    for (const bz_tile_step *step = k->program.steps.items + first; step < k->program.steps.items + end; step++) {
        if (step->kind == BZ_STEP_ACCUMULATE) {
            bz_tile_block accumulator = {f->accumulators + step->operand * f->total_bytes, 0, step->size};
            bz_tile_block_copy(k->program.vectors, accumulator, (bz_tile_block){.data = (char *)step->element}, 1,
                               total_length(k), step->size);
        }
    }
    seek(k, f, k->nest.outer_count, k->nest.axis_count, first_tile);
    for (int64_t tile = first_tile; first < end && tile < end_tile; tile++) {
        run_tile(k, f, first, end);
        advance(k, f, k->nest.outer_count, k->nest.axis_count);
    }
}

static void run_last_pass(const kernel *k, bz_frame *f) {
    const bz_tiling *t = &k->program.tiling;
    f->rows = t->rows_reduced ? 1 : span_here(k, f, t->row_axis);
    f->columns = t->columns_reduced ? 1 : span_here(k, f, t->column_axis);
    bz_frame_run(f, pass_start(k, last_pass(k)), (int)k->program.steps.count);
}

/* Takes up to `most` sites along a row at once, and returns how many. */
static int64_t stream_sites(const kernel *k, bz_frame *f, int64_t most) {
    const bz_tiling *t = &k->program.tiling;
    int axis = t->column_axis;
    if (!k->streams || !k->program.may_cut || axis != k->nest.axis_count - 1 || k->spans[t->row_axis] > 1)
        return 0;
    f->rows = 1;
    f->columns = bz_min(most * k->spans[axis], k->sizes[axis] - f->position[axis]);
    int64_t sites = bz_frame_stream(f) ? bz_ceil_div(f->columns, k->spans[axis]) : 0;
    f->position[axis] += bz_max(sites - 1, 0) * k->spans[axis];
    return sites;
}

static void run_sites(void *argument, int64_t task, int thread) {
    const kernel *k = argument;
    bz_frame f = frame_of(k, thread);
    int64_t first = k->sites * task / k->tasks, end = k->sites * (task + 1) / k->tasks;
    seek(k, &f, 0, k->nest.outer_count, first);
    for (int64_t site = first; site < end; site++) {
        int64_t streamed = stream_sites(k, &f, end - site);
        if (streamed) {
            site += streamed - 1;
        } else if (k->program.tiling.one_pass) {
            run_tile(k, &f, 0, (int)k->program.steps.count);
        } else {
            for (int pass = 0; pass < last_pass(k); pass++)
                run_pass(k, &f, pass, 0, k->tiles_per_site);
            run_last_pass(k, &f);
        }
        advance(k, &f, 0, k->nest.outer_count);
    }
    if (k->streams)
        k->program.vectors->end_streams();
}

static char *chunk_totals(const kernel *k, int64_t site, int64_t chunk) {
    return (char *)k->launch->workspace + bz_pool_size(k->pool) * k->frame_bytes +
           (site * k->chunks + chunk) * k->totals_bytes;
}

static bz_frame frame_of_chunk(const kernel *k, int thread, int64_t site, int64_t chunk) {
    bz_frame f = frame_of(k, thread);
    f.totals = chunk_totals(k, site, 0);
    f.accumulators = chunk_totals(k, site, chunk);
    seek(k, &f, 0, k->nest.outer_count, site);
    return f;
}

static void run_chunk(void *argument, int64_t task, int thread) {
    const kernel *k = argument;
    int64_t chunk = task / k->sites;
    bz_frame f = frame_of_chunk(k, thread, task % k->sites, chunk);
    run_pass(k, &f, k->pass, k->tiles_per_site * chunk / k->chunks, k->tiles_per_site * (chunk + 1) / k->chunks);
    if (k->streams)
        k->program.vectors->end_streams();
}

static void merge_chunks(const kernel *k, const bz_tile_step *step) {
    for (int64_t site = 0; site < k->sites; site++) {
        char *total = chunk_totals(k, site, 0) + step->operand * k->buffer_bytes;
        for (int64_t chunk = 1; chunk < k->chunks; chunk++)
            step->primitive(&(bz_strip){.out = total,
                                        .in = {total, total + chunk * k->totals_bytes},
                                        .count = total_length(k),
                                        .operation = &step->operation});
    }
}

static void run_in_chunks(kernel *k) {
    for (k->pass = 0; k->pass < last_pass(k); k->pass++) {
        int first = pass_start(k, k->pass), end = pass_start(k, k->pass + 1);
        bz_pool_run(k->pool, first < end ? k->sites * k->chunks : 0, run_chunk, k);
        for (int at = first; at < end; at++)
            if (k->program.steps.items[at].kind == BZ_STEP_ACCUMULATE)
                merge_chunks(k, &k->program.steps.items[at]);
    }
    for (int64_t site = 0; site < k->sites; site++) {
        bz_frame f = frame_of_chunk(k, 0, site, 0);
        run_last_pass(k, &f);
    }
    k->program.vectors->end_streams();
}

static bool launch_kernel(bz_kernel *base, const bz_launch *launch, bz_error *err) {
    (void)err;
    kernel *k = (kernel *)base;
    size_t extent_bytes = (size_t)k->nest.graph->variables.count * sizeof k->extents[0];
    if (!k->bound || (k->varies && memcmp(k->extents, launch->extents, extent_bytes) != 0))
        bind(k, launch->extents);
    k->launch = launch;
    if (k->chunks > 1)
        run_in_chunks(k);
    else
        bz_pool_run(k->pool, k->tasks, run_sites, k);
    return true;
}

static void destroy(bz_kernel *base) {
    kernel *k = (kernel *)base;
    bz_tile_program_free(&k->program);
    bz_nest_free(&k->nest);
    bz_free(k);
}

/* Binding writes into the steps and their terms, so a kernel whose extents vary needs its own. */
static bz_kernel *copy(const bz_kernel *base, bz_error *err) {
    const bz_tile_program *program = &((const kernel *)base)->program;
    bool varies = ((const kernel *)base)->varies;
    size_t steps = varies ? program->steps.count * sizeof(bz_tile_step) : 0;
    size_t terms = varies ? program->terms.count * sizeof(bz_tile_step_term) : 0;
    kernel *k = bz_kernel_duplicate(base, sizeof *k, steps + terms, err);
    if (k && steps)
        k->program.steps.items = memcpy(k + 1, program->steps.items, steps);
    if (k && terms)
        k->program.terms.items = memcpy((char *)(k + 1) + steps, program->terms.items, terms);
    return k ? &k->base : NULL;
}

/* The fewer values a program keeps in the cache, the larger a tile can be. */
static int64_t largest_tile(const kernel *k) {
    const bz_tile_program *program = &k->program;
    const bz_tiling *t = &program->tiling;
    if (t->only_moves || t->looks_up)
        return t->only_moves ? MOVED_TILE : LOOKED_UP_TILE;
    if (!program->may_cut || t->transposes)
        return program->may_cut ? TRANSPOSED_TILE : TILE;
    if (t->column_axis == BZ_NO_AXIS || bz_dim_bound(k->nest.graph, k->nest.sizes[t->column_axis]) < LONG_ROW)
        return TILE;
    int64_t bytes = 0, last = 0; /* of each map's elements. The last map writes into the output. */
    for (size_t i = 0; i < program->steps.count; i++) {
        const bz_tile_step *step = &program->steps.items[i];
        if (step->kind == BZ_STEP_MAP || step->kind == BZ_STEP_SELECT) {
            bytes += last;
            last = step->size;
        }
    }
    int64_t factor = bytes == 0 ? 4 : bytes <= 2 * (int64_t)sizeof(float) ? 2 : 1;
    return factor * TILE * program->cost <= TASK_COST ? factor * TILE : TILE;
}

static void lay_out_workspace(kernel *k) {
    const bz_tile_program *program = &k->program;
    int64_t points = 1, most = largest_tile(k);
    for (int axis = 0; axis < k->nest.axis_count; axis++)
        points = bz_min(points * bz_max(bz_dim_bound(k->nest.graph, k->nest.sizes[axis]), 1), most);
    k->room = bz_max(points, program->tiling.least);
    k->values_bytes = bz_round_up((int64_t)(program->steps.count * sizeof(bz_tile_value)), LINE);
    k->buffer_bytes = bz_round_up(k->room * (int64_t)sizeof(int64_t), LINE) + STAGGER;
    k->totals_bytes = program->total_count * k->buffer_bytes;
    k->frame_bytes = k->values_bytes + (program->buffer_count + BZ_SPARE_BUFFERS) * k->buffer_bytes + k->totals_bytes;
    k->base.workspace = (size_t)(bz_pool_size(k->pool) * (k->frame_bytes + CHUNKS_PER_THREAD * k->totals_bytes));
}

static bool build_nest(bz_nest *nest, const bz_problem *p, bz_error *err) {
    if (!bz_nest_build(nest, p->graph, p->inputs, p->input_count, p->outputs, p->output_count, err))
        return false;
    if (!bz_repeats_briefly(nest))
        return true;
    /* A whole plane is written without gaps, but a small one makes a small tile. */
    enum { WIDE_PLANE = 32 };
    int kept_axes = bz_dim_bound(nest->graph, nest->sizes[nest->axis_count - 2]) >= WIDE_PLANE ? 2 : 1;
    bz_nest_free(nest);
    return bz_nest_build_unsplit(nest, kept_axes, p->graph, p->inputs, p->input_count, p->outputs, p->output_count,
                                 err);
}

bz_kernel *bz_tile_kernel_create(bz_pool *pool, const bz_problem *p, bz_error *err) {
    kernel *k = bz_allocate(1, sizeof *k, err);
    if (!k)
        return NULL;
    k->base = (bz_kernel){.launch = launch_kernel, .destroy = destroy, .copy = copy};
    k->pool = pool;
    if (!build_nest(&k->nest, p, err) || !bz_tile_program_compile(&k->program, &k->nest, p, err)) {
        destroy(&k->base);
        return NULL;
    }
    k->varies = p->graph->variables.count > 0;
    for (size_t i = 0; i < k->program.steps.count; i++)
        k->streams |= k->program.steps.items[i].streams;
    lay_out_workspace(k);
    if (!k->varies)
        bind(k, p->graph->variables.example);
    return &k->base;
}
