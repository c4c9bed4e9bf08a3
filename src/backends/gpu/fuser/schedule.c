/* Choosing schedules. A large problem wants wide accesses and several of them in flight in each thread; a small one
 * wants many threads with little to do. */
#include "backends/gpu/fuser/schedule.h"

#include <string.h>

enum {
    BUSY_THREADS = 512,     /* on each SM, below which a problem is small */
    HELD_ELEMENTS = 32,     /* of a row that one thread keeps in registers */
    HOLDING_THREADS = 512,  /* that a block can have when each holds that many */
    SHARED_BYTES = 40960,   /* for totals, of the 48 KiB that a block has without asking */
    SPLIT_STEPS = 16,       /* a thread with more loads than this in a row is slower than a second launch */
    FEWEST_SPLIT_STEPS = 4, /* that a split leaves each thread */
    MOST_SPLITS = 1024,

    /* Threads in a block. Small blocks spread a small problem over more SMs. */
    SMALL_BLOCK = 128,
    LARGE_BLOCK = 256,
    LARGEST_BLOCK = 1024,

    SPARSE_PART = 4,   /* with this part of the busy threads or less, more threads count for more than wide accesses */
    COPYING_FILLS = 4, /* a thread gets several vectors only when the GPU is still filled this often */
    LARGE_PART = 4,    /* of the domain, from which an access is large enough to set the vector's width */
    REUSED_PART = 32,  /* of the domain: a tensor no larger is read many times over, and so from the cache */
    LONG_NEST = 100,   /* instructions; a longer nest is bound by arithmetic, and copies would only take registers */
    LOADS_IN_FLIGHT = 4,    /* vectors of one tensor in a thread; half as many when it reads several */
    SCALARS_IN_FLIGHT = 8,  /* likewise, for a row that allows no wide vectors */
    WIDE_LANES = 4,         /* from which a vector counts as wide */
    FEWEST_ROW_THREADS = 4, /* so that the loads of a short row are still coalesced */
    FEWEST_COLUMNS = 8,
    MOST_COLUMNS = 32, /* side by side in a block, for the same reason; half as few in a small problem */

    /* Transpositions in registers. */
    TILE_SIDE = 8,         /* elements in a thread along each axis; half as many in a small problem */
    SMALL_TILE_FILLS = 32, /* elements for each busy thread, below which it is small */
    FEW_CHANNELS = 8,      /* an axis this short lies whole in each thread */
    FEWEST_ACROSS = 32,    /* threads along the other axis, below which the tile does not pay */
    TILE_ACROSS = 8,       /* threads along the stored axis of any other tile */
    STAGED_COPIES = 4,     /* rows of a shared tile that a thread moves */

    /* The autotuner's other choices are those for a GPU so many times larger, and for one of so many threads. */
    LARGER_GPU = 16,
    TINY_GPU = 8,
};

/* What the loads and stores are like along one axis. */
typedef struct traffic {
    double load_bytes, store_bytes; /* of those that are contiguous along it */
    double strided_bytes;           /* of those that change along it in any other way */
    int narrowest, widest;          /* element sizes among the large contiguous ones; a load counts half as wide */
    int loads;
    bool streams; /* one of those loads is of a tensor that is not read many times over, as a resize's source is */
} traffic;

typedef struct scheduler {
    const bz_nest *nest;
    int warp;
    int64_t busy; /* threads that keep the GPU busy */
    traffic axes[BZ_MAX_AXES];
} scheduler;

static int64_t size_of(const bz_nest *nest, int axis) { return bz_dim_bound(nest->graph, nest->sizes[axis]); }

static int power_above(int64_t number, int64_t most) {
    int power = 1;
    while (power < number && 2 * (int64_t)power <= most)
        power *= 2;
    return power;
}

int64_t bz_schedule_vectors(const bz_nest *nest, const bz_schedule *schedule, unsigned axes) {
    int64_t count = 1;
    for (int axis = 0; axis < nest->axis_count; axis++)
        if (axes >> axis & 1)
            count *= size_of(nest, axis) / (axis == schedule->axis ? schedule->lanes : 1);
    return count;
}

static traffic measure(const bz_nest *nest, const bz_view *inputs, int axis, bz_lanes *lanes) {
    traffic t = {.narrowest = BZ_PACKET_BYTES};
    bz_schedule scalar = {.axis = BZ_NONE};
    int64_t domain = bz_schedule_vectors(nest, &scalar, ~0U);
    bz_nest_lanes(nest, axis, 1, lanes);
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        bool is_load = i->opcode == BZ_DO_LOAD;
        if ((!is_load && i->opcode != BZ_DO_STORE) || bz_lanes_step_by(lanes[i->arguments[0]], 0))
            continue;
        int size = bz_dtype(i->type)->size;
        int64_t points = bz_schedule_vectors(nest, &scalar, i->varies);
        bool contiguous = bz_lanes_step_by(lanes[i->arguments[0]], 1), large = points >= domain / LARGE_PART;
        if (contiguous || large)
            *(!contiguous ? &t.strided_bytes : is_load ? &t.load_bytes : &t.store_bytes) += (double)points * size;
        if (contiguous && large) {
            t.narrowest = (int)bz_min(t.narrowest, size);
            t.widest = (int)bz_max(t.widest, is_load ? size / 2 : size);
            t.loads += is_load;
            t.streams |=
                is_load && bz_shape_bound(nest->graph, &inputs[i->as.operand].value->shape) > domain / REUSED_PART;
        }
    }
    return t;
}

static int wanted_lanes(const scheduler *s, int axis) {
    return BZ_PACKET_BYTES / (int)bz_max(bz_max(s->axes[axis].narrowest, s->axes[axis].widest), 1);
}

static int dividing_lanes(const scheduler *s, int axis, int wanted) {
    return (int)bz_min(wanted, bz_multiple_of_dim(s->nest->graph, s->nest->sizes[axis]));
}

/* The axis along which the most bytes lie side by side, apart from `other`. */
static int busiest_axis(const scheduler *s, int other) {
    int best = BZ_NONE;
    double most = 0;
    for (int axis = 0; axis < s->nest->axis_count; axis++) {
        double bytes = s->axes[axis].load_bytes + s->axes[axis].store_bytes;
        if (axis != other && bytes >= most) {
            best = axis;
            most = bytes;
        }
    }
    return best;
}

static bz_schedule points(const scheduler *s) {
    const bz_nest *nest = s->nest;
    bz_schedule plan = {BZ_LAYOUT_POINTS, nest->axis_count - 1, BZ_NONE, 1, 1, SMALL_BLOCK, 1, 1,
                        .splits = 1,      .preload = true};
    if (plan.axis == BZ_NONE)
        return plan;
    int wanted = wanted_lanes(s, plan.axis);
    /* A single axis may end in a few points that are done one by one. */
    plan.lanes =
        nest->axis_count == 1 ? power_above(size_of(nest, 0) / 2, wanted) : dividing_lanes(s, plan.axis, wanted);
    while (plan.lanes > WIDE_LANES && bz_schedule_vectors(nest, &plan, ~0U) < s->busy / SPARSE_PART)
        plan.lanes /= 2;
    int most = nest->count > LONG_NEST
                   ? 1
                   : LOADS_IN_FLIGHT / (s->axes[plan.axis].loads > 1 ? 2 : 1) * (plan.lanes < wanted ? 2 : 1);
    plan.copies = power_above(bz_schedule_vectors(nest, &plan, ~0U) / (COPYING_FILLS * s->busy),
                              bz_min(most, HELD_ELEMENTS / plan.lanes));
    plan.across = plan.copies > 1 ? LARGE_BLOCK : SMALL_BLOCK;
    plan.preload = plan.copies == 1;
    return plan;
}

/* Stores are contiguous along the last axis. Loads that are so along another make this a transposition. */
static bz_schedule transposition(const scheduler *s, bz_schedule plan) {
    const bz_nest *nest = s->nest;
    int stored = plan.axis, loaded = stored == BZ_NONE ? BZ_NONE : busiest_axis(s, stored);
    if (loaded == BZ_NONE || !s->axes[loaded].streams || s->axes[stored].strided_bytes == 0 || nest->count > LONG_NEST)
        return plan;
    bool small = bz_schedule_vectors(nest, &plan, ~0U) * plan.lanes < SMALL_TILE_FILLS * s->busy;
    int most = small ? TILE_SIDE / 2 : TILE_SIDE;
    bz_schedule tiles = {BZ_LAYOUT_TILES, stored, loaded, .stacks = 1, .splits = 1};
    if (size_of(nest, stored) <= FEW_CHANNELS && !nest->sizes[stored].scale) {
        tiles.axis = loaded;
        tiles.cross_axis = stored;
    }
    if (size_of(nest, tiles.cross_axis) <= FEW_CHANNELS &&
        !nest->sizes[tiles.cross_axis].scale) { /* a pixel's few channels */
        tiles.copies = (int)size_of(nest, tiles.cross_axis);
        tiles.lanes = dividing_lanes(s, tiles.axis, tiles.copies > FEW_CHANNELS / 2 ? most / 2 : most);
        tiles.across = power_above(size_of(nest, tiles.axis) / tiles.lanes, SMALL_BLOCK);
        tiles.down = 1;
        return tiles.across >= FEWEST_ACROSS ? tiles : plan;
    }
    tiles.lanes = dividing_lanes(s, stored, (int)bz_min(most, wanted_lanes(s, stored)));
    tiles.copies = dividing_lanes(s, loaded, (int)bz_min(most, wanted_lanes(s, loaded)));
    tiles.across = power_above(size_of(nest, stored) / tiles.lanes, TILE_ACROSS);
    tiles.down = SMALL_BLOCK / tiles.across;
    if (tiles.lanes >= WIDE_LANES && tiles.copies >= WIDE_LANES)
        return tiles;
    return (bz_schedule){
        BZ_LAYOUT_STAGED, stored, loaded, 1, STAGED_COPIES, BZ_STAGED_SIDE, BZ_STAGED_SIDE / STAGED_COPIES, 1,
        .splits = 1};
}

/* Threads of one row must be a power of two within a warp, or whole warps. */
static int row_threads(const scheduler *s, int64_t wanted) {
    return wanted <= s->warp ? power_above(wanted, s->warp) : (int)bz_min(bz_round_up(wanted, s->warp), LARGEST_BLOCK);
}

static void share_rows(const scheduler *s, bz_schedule *plan, int64_t rows, int64_t length) {
    int steps =
        plan->lanes >= WIDE_LANES ? (int)bz_min(LOADS_IN_FLIGHT, HELD_ELEMENTS / plan->lanes) : SCALARS_IN_FLIGHT;
    if (length > (int64_t)steps * HOLDING_THREADS)
        steps = HELD_ELEMENTS / plan->lanes;
    while (steps > 1 && rows * bz_ceil_div(length, steps) < s->busy && length <= (int64_t)steps / 2 * HOLDING_THREADS)
        steps /= 2;
    plan->down = row_threads(s, bz_max(bz_ceil_div(length, steps), bz_min(length, FEWEST_ROW_THREADS)));
}

static int64_t shared_bytes(const scheduler *s, const bz_schedule *plan) {
    int64_t bytes = 0;
    for (int at = 0; at < s->nest->count; at++)
        if (s->nest->instructions[at].opcode == BZ_DO_REDUCE)
            bytes += bz_dtype_size(bz_dtype(s->nest->instructions[at].type)->compute);
    return bytes * plan->lanes * plan->across * (LARGE_BLOCK / s->warp);
}

static void share_columns(const scheduler *s, bz_schedule *plan, int64_t rows, int64_t length) {
    int fewest = power_above(rows, rows * length < COPYING_FILLS * s->busy ? FEWEST_COLUMNS / 2 : FEWEST_COLUMNS);
    plan->down = power_above(bz_min(bz_ceil_div(length, 2), bz_ceil_div(2 * s->busy, rows)), LARGE_BLOCK / fewest);
    plan->across = power_above(rows, bz_min(MOST_COLUMNS, LARGE_BLOCK / plan->down));
    if (rows * plan->down < s->busy / SPARSE_PART)
        plan->across = fewest;
    while (plan->across > 1 && plan->across * plan->down > s->warp && shared_bytes(s, plan) > SHARED_BYTES)
        plan->across /= 2;
    if (shared_bytes(s, plan) > SHARED_BYTES)
        plan->down = (int)bz_min(plan->down, s->warp / plan->across);
}

/* Whether nothing goes back over a row once it is reduced. */
static bool can_split(const bz_nest *nest) {
    for (int at = 0; at < nest->count; at++) {
        const bz_instruction *i = &nest->instructions[at];
        if (i->phase > 1 || (i->phase == 1 && i->varies & bz_nest_reduced_axes(nest)))
            return false;
    }
    return true;
}

static bool may_be_empty(const bz_nest *nest) {
    bool empty = false;
    for (int axis = nest->outer_count; axis < nest->axis_count; axis++)
        empty = empty || bz_dim_at(nest->sizes[axis], nest->graph->variables.lowest) <= 0 ||
                bz_dim_at(nest->sizes[axis], nest->graph->variables.highest) <= 0;
    return empty;
}

static bz_schedule reduction(const scheduler *s) {
    const bz_nest *nest = s->nest;
    bz_schedule plan = {BZ_LAYOUT_ROWS, busiest_axis(s, BZ_NONE), BZ_NONE, 1, .across = 1, .splits = 1};
    if (plan.axis != BZ_NONE)
        plan.lanes = dividing_lanes(s, plan.axis, wanted_lanes(s, plan.axis));
    unsigned reduced = bz_nest_reduced_axes(nest);
    int64_t rows = bz_max(bz_schedule_vectors(nest, &plan, ~reduced), 1);
    int64_t length = bz_max(bz_schedule_vectors(nest, &plan, reduced), 1);
    if (plan.axis < nest->outer_count)
        share_columns(s, &plan, rows, length);
    else
        share_rows(s, &plan, rows, length);
    int64_t steps = bz_ceil_div(length, plan.down);
    if (steps > SPLIT_STEPS && rows * plan.down < s->busy && can_split(nest)) {
        plan.down = (int)bz_min(plan.down, LARGE_BLOCK);
        steps = bz_ceil_div(length, plan.down);
        /* Columns have totals for each lane to combine, so their blocks are as few as fill the GPU once. Several
         * tensors in flight take twice the registers. */
        int fills = plan.axis >= nest->outer_count ? 3 : plan.axis != BZ_NONE && s->axes[plan.axis].loads > 1 ? 1 : 2;
        plan.splits = (int)bz_min(bz_min(bz_max(fills * s->busy / (rows * plan.down), 2), steps / FEWEST_SPLIT_STEPS),
                                  MOST_SPLITS);
    }
    plan.looped =
        plan.splits > 1 || steps * plan.lanes > HELD_ELEMENTS || plan.down > HOLDING_THREADS || may_be_empty(nest);
    plan.copies =
        (int)(plan.looped ? bz_min(steps, bz_min(HELD_ELEMENTS / plan.lanes,
                                                 plan.down > HOLDING_THREADS ? LOADS_IN_FLIGHT / 2 : LOADS_IN_FLIGHT))
                          : steps);
    if (plan.splits > 1 && plan.axis != BZ_NONE && plan.axis < nest->outer_count && s->axes[plan.axis].loads > 2)
        plan.copies = (int)bz_min(plan.copies, LOADS_IN_FLIGHT / 2);
    int threads = rows * plan.down < s->busy / SPARSE_PART ? s->warp : SMALL_BLOCK, row = plan.across * plan.down;
    plan.stacks = (int)bz_max(threads / row, 1);
    plan.preload = !plan.looped && plan.copies * plan.lanes <= HELD_ELEMENTS / 2;
    return plan;
}

static void offer(const scheduler *s, bz_choices *choices) {
    static const char *const names[] = {"points", "register tiles", "shared tiles", "rows"};
    const bz_nest *nest = s->nest;
    bz_schedule plan = nest->phases || bz_nest_reduced_axes(nest) ? reduction(s) : transposition(s, points(s));
    bool rows = plan.layout == BZ_LAYOUT_ROWS;
    bz_choices_add(choices, &plan, sizeof(plan), "%s, %d x %d each%s%s%s",
                   rows && plan.axis < nest->outer_count ? "columns" : names[plan.layout], plan.copies, plan.lanes,
                   rows ? bz_say(", %d threads", plan.down).text : "", plan.looped ? ", looped" : "",
                   plan.splits > 1 ? bz_say(", split %d ways", plan.splits).text : "");
}

bool bz_propose_schedules(const bz_nest *nest, const bz_view *inputs, const bz_gpu_properties *gpu, bz_choices *choices,
                          bz_error *err) {
    scheduler s = {nest, gpu->wave};
    bz_lanes *lanes = bz_allocate((size_t)nest->count, sizeof(bz_lanes), err);
    if (!lanes)
        return false;
    for (int axis = 0; axis < nest->axis_count; axis++)
        s.axes[axis] = measure(nest, inputs, axis, lanes);
    bz_free(lanes);
    int64_t busy = (int64_t)gpu->processors * BUSY_THREADS, guesses[] = {busy, LARGER_GPU * busy, TINY_GPU};
    for (size_t k = 0; k < BZ_COUNT(guesses); k++) {
        s.busy = guesses[k];
        offer(&s, choices);
    }
    return true;
}
