/* The mma.sync kernel's recipes: what each needs, and which is likely to be fastest. */
#include "backends/cuda/mma/mma.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* An SM has a kilobyte of shared memory more than a block can ask for, and takes one for each block. */
enum { KILOBYTE = 1024, SM_REGISTERS = 1 << 16, MOST_REGISTERS = 256, MOST_RESIDENT = 4, MOST_STAGES = 8 };
enum { OTHER_REGISTERS = 44, MOST_PARTIAL_SUMS = 128 /* that one thread adds up */ };

static const bz_sm_rates generations[] = {
    {75, .mma = 1000, .library = 850, .scalar = 130, .loading = 35, .memory = 7},
    {80, .mma = 2880, .library = 2450, .scalar = 160, .loading = 50, .memory = 14},
    {86, .mma = 950, .library = 850, .scalar = 280, .loading = 40, .memory = 10},
    {89, .mma = 1300, .library = 1170, .scalar = 380, .loading = 50, .memory = 7},
    {90, .mma = 4000, .library = 5300, .scalar = 360, .loading = 65, .memory = 21},
    {100, .mma = 4000, .library = 10000, .scalar = 400, .loading = 65, .memory = 45},
    {120, .mma = 1300, .library = 1170, .scalar = 380, .loading = 50, .memory = 10},
};

/* In nanoseconds. */
static const struct {
    double start;        /* of a wave of blocks, until its first step has arrived */
    double load_latency; /* of weights that the cache does not have */
    double round, slice; /* a barrier, and products that wait for those before them */
    double copy;         /* a thread's issuing of one */
    double team, split;  /* joining the sums */
    double store;        /* for each element, as are the next */
    double transcendental, rescale;
} delays = {1000, 700, 50, 20, 8, 100, 1300, 0.04, 0.04, 0.08};

static const double SHARED_BYTES_RATE = 200;
static const double CROWDED_SHARE = 0.65; /* of an SM's loading, when all load at once */
static const double OUR_SHARE = 0.75;     /* of the peak */
/* What a library's kernel loses to ours in starting and in filling the card, with tensor cores and without; and the
 * start of one more kernel. */
static const double LIBRARY_DELAY = 2000, SCALAR_DELAY = 10000, PASS_DELAY = 2000;

const bz_sm_rates *bz_sm_rates_of(const bz_gpu_properties *gpu) {
    const bz_sm_rates *found = generations;
    while (found + 1 < generations + BZ_COUNT(generations) && found[1].capability <= gpu->card_capability)
        found++;
    return found;
}

/* How many operations of 16 bits one of this shape's is worth. */
static double weight_of(const bz_gemm_shape *s) { return s->element / 2.0 * (2 * s->parts - 1); }

bool bz_mma_loses_to_libraries(const bz_gemm_shape *s, const bz_epilogue *e, const bz_gpu_properties *gpu) {
    const bz_sm_rates *sm = bz_sm_rates_of(gpu);
    double results = (double)s->rows * (double)s->columns / gpu->processors;
    double operations = 2 * results * (double)(s->taps * s->channels);
    double bytes = s->element * (results * (e->residual ? 2 : 1) +
                                 (double)(s->rows + s->columns * s->taps) * (double)s->channels / gpu->processors);
    double theirs = fmax(operations / (s->parts > 1 ? sm->scalar : sm->library / weight_of(s)), bytes / sm->memory);
    if (e->activation != BZ_ACTIVATION_NONE) /* which as a rule they leave to another kernel */
        theirs += PASS_DELAY + 2 * results * s->element / sm->memory;
    theirs += s->parts > 1 ? SCALAR_DELAY : LIBRARY_DELAY;
    return !bz_gemm_is_grouped(s) && s->element > 1 && theirs < operations * weight_of(s) / (OUR_SHARE * sm->mma);
}

bz_mma_tiling bz_mma_tile(const bz_gemm_shape *s, const bz_mma_recipe *r) {
    bz_mma_tiling t = {
        .threads = 32 * r->down * r->across * r->teams,
        .stage_bytes = r->teams * (r->rows + s->parts * r->columns) * r->depth * s->element,
        .steps = s->taps * bz_round_up(s->channels, bz_gemm_depth(s)) / r->depth,
        .column_tiles = bz_ceil_div(s->columns, r->columns),
    };
    t.rounds = bz_ceil_div(t.steps, (int64_t)r->teams * r->split);
    t.tiles = bz_ceil_div(s->rows, r->rows) * t.column_tiles;
    int64_t joined_bytes = (int64_t)(r->teams - 1) * r->rows * r->columns * 4;
    t.shared_bytes = (int)bz_max(bz_min(r->stages, t.rounds) * t.stage_bytes, joined_bytes);
    return t;
}

/* As compiled by NVRTC 13, with some to spare. */
static int registers_of(const bz_gemm_shape *s, const bz_mma_recipe *r, const bz_mma_tiling *t, bool has_async) {
    int rows = r->rows / r->down, columns = r->columns / r->across, sums = rows * columns / 32;
    int pass = 32 * r->down * r->across * 16 / (r->depth * s->element);
    int operands = (rows + s->parts * columns) / 2 + (s->parts > 1 ? columns / 2 : 0) + (s->element == 4 ? 8 : 0);
    int addends = s->element > 1 && sums * s->element <= 64 ? (sums + columns / 4) * s->element / 4 : 0;
    int copies = has_async ? 0 : t->stage_bytes / t->threads / 4;
    int64_t addresses = bz_ceil_div(r->rows, pass) * (1 + s->spatial) + bz_ceil_div(r->columns, pass);
    int64_t busiest = bz_max(operands + copies + addresses, r->split > 1 ? r->split * sums : 0);
    return (int)bz_round_up(OTHER_REGISTERS + sums + addends + busiest, 8);
}

/* As many blocks on an SM as there are and as fit, and then as many stages. False if none fits. */
static bool share_sm(const bz_gemm_shape *s, const bz_gpu_properties *gpu, bz_mma_recipe *r) {
    bz_mma_tiling t = bz_mma_tile(s, r);
    bool has_async = gpu->capability >= 80;
    int registers = registers_of(s, r, &t, has_async), reserved = has_async ? KILOBYTE : 0;
    int64_t wanted = bz_min(bz_ceil_div(t.tiles * r->split, gpu->processors), MOST_RESIDENT);
    for (r->resident = (int32_t)bz_min(bz_max(wanted, 1), SM_REGISTERS / (registers * t.threads)); r->resident > 0;
         r->resident--) {
        int64_t room = ((gpu->shared_bytes + reserved) / r->resident - reserved) / t.stage_bytes;
        r->stages = has_async ? (int32_t)bz_max(bz_min(bz_min(room, t.rounds), MOST_STAGES), 2) : 2;
        if (room >= bz_min(has_async ? 3 : 2, t.rounds))
            return registers <= MOST_REGISTERS && bz_mma_tile(s, r).shared_bytes <= gpu->shared_bytes;
    }
    return false;
}

double bz_overlapped(double a, double b) { return sqrt(hypot(a * a, b * b)); }

static double estimate(const bz_gemm_shape *s, const bz_epilogue *e, const bz_mma_recipe *r,
                       const bz_gpu_properties *gpu) {
    const bz_sm_rates *sm = bz_sm_rates_of(gpu);
    bz_mma_tiling t = bz_mma_tile(s, r);
    double blocks = (double)(t.tiles * r->split), each = ceil(blocks / gpu->processors),
           waves = ceil(each / r->resident);
    double row_bytes = r->depth * s->element, area = r->rows * r->columns, rounds = (double)t.rounds;

    double multiplying = 2 * area * r->depth * r->teams * weight_of(s) / sm->mma;
    double read_bytes = r->teams * row_bytes * (r->rows * r->across + s->parts * r->columns * r->down);
    double computing = bz_overlapped(multiplying, (read_bytes + t.stage_bytes) / SHARED_BYTES_RATE);
    double loading = t.stage_bytes / sm->loading * fmax(each, blocks / gpu->processors / CROWDED_SHARE);
    double latency = delays.round + delays.slice * row_bytes / 32 * (2 * s->parts - 1) +
                     delays.copy * t.stage_bytes / 16 / t.threads + computing;
    double waiting = t.rounds > r->stages ? delays.load_latency / (gpu->capability >= 80 ? r->stages : 1) : 0;
    double summing =
        rounds * bz_overlapped(bz_overlapped(each * computing, loading), waves * bz_overlapped(latency, waiting));

    double finishing =
        area * ((s->element > 1 ? delays.store * s->element / 2 : delays.rescale) * (e->residual ? 1.5 : 1) +
                (e->activation >= BZ_ACTIVATION_SIGMOID ? delays.transcendental : 0));
    double joining =
        delays.team * (r->teams - 1) + (r->split > 1 ? delays.split + 4 * area * (r->split + each) / sm->loading : 0);
    /* While one of an SM's blocks starts or ends, the others go on. */
    double ends = delays.start + joining + finishing;
    return summing + ends + (each - 1) * (finishing / r->split + (ends - finishing) / r->resident / r->resident);
}

#define TILE(rows_, columns_, down_, across_, teams_) \
    .rows = (rows_), .columns = (columns_), .down = (down_), .across = (across_), .teams = (teams_)

/* `depth` is here the most bytes in a step, if that is fewer than the weights' layout allows. */
static const bz_mma_recipe tiles[] = {
    {TILE(128, 128, 2, 2, 1), .depth = 64},
    {TILE(128, 128, 2, 4, 1)},
    {TILE(128, 96, 2, 2, 1), .depth = 64},
    {TILE(128, 64, 2, 2, 1)},
    {TILE(128, 64, 2, 2, 1), .depth = 64},
    {TILE(128, 32, 4, 1, 1)},
    {TILE(128, 16, 4, 1, 1)},
    {TILE(64, 96, 2, 2, 1)},
    {TILE(64, 96, 2, 2, 2)},
    {TILE(64, 64, 2, 2, 1)},
    {TILE(64, 64, 2, 2, 2)},
    {TILE(64, 48, 4, 1, 2)},
    {TILE(64, 32, 4, 1, 1)},
    {TILE(64, 32, 2, 1, 4)},
    {TILE(64, 16, 4, 1, 2)},
    {TILE(32, 64, 2, 2, 1)},
    {TILE(32, 64, 2, 2, 2)},
    {TILE(32, 48, 2, 1, 4)},
    {TILE(32, 32, 2, 2, 1)},
    {TILE(32, 32, 2, 2, 2)},
    {TILE(32, 32, 2, 1, 4)},
    {TILE(32, 16, 2, 1, 4)},
    {TILE(16, 32, 1, 2, 4)},
};

bool bz_mma_fits(const bz_gemm_shape *largest, const bz_mma_recipe *r) {
    bz_mma_tiling t = bz_mma_tile(largest, r);
    return t.steps >= (int64_t)r->teams * r->split && t.tiles <= INT32_MAX && r->columns < 2 * largest->columns + 16 &&
           (largest->merged_columns == largest->columns || largest->merged_columns % r->columns == 0) &&
           (r->split == 1 || (t.tiles * r->down * r->across <= BZ_ARRIVAL_COUNTERS &&
                              r->split * r->rows * r->columns <= MOST_PARTIAL_SUMS * 32 * r->down * r->across));
}

static int by_time(const void *left, const void *right) {
    double a = ((const bz_mma_candidate *)left)->time, b = ((const bz_mma_candidate *)right)->time;
    return (a > b) - (a < b);
}

int bz_mma_rank(const bz_gemm_shape *shape, int64_t most_rows, const bz_epilogue *epilogue,
                const bz_gpu_properties *gpu, bz_mma_candidate candidates[BZ_MMA_MOST_RECIPES]) {
    static const int splits[] = {1, 2, 3, 4, 6, 8, 16};
    _Static_assert(BZ_COUNT(tiles) * BZ_COUNT(splits) <= BZ_MMA_MOST_RECIPES, "all recipes have room");
    bz_gemm_shape largest = *shape;
    largest.rows = most_rows;
    int count = 0, depth = bz_gemm_depth(shape);
    for (size_t i = 0; i < BZ_COUNT(tiles) * BZ_COUNT(splits); i++) {
        bz_mma_recipe r = tiles[i / BZ_COUNT(splits)];
        r.split = splits[i % BZ_COUNT(splits)];
        if (shape->parts > 1 && r.rows * r.columns > 32 * 32 * r.down * r.across)
            r.depth = 64; /* or the compiler spills, as it looks ahead over the slices */
        r.depth = r.depth ? (int32_t)bz_min(r.depth / shape->element, depth) : depth;
        bool is_new = bz_mma_fits(&largest, &r) && share_sm(shape, gpu, &r);
        for (int j = 0; j < count; j++)
            is_new &= memcmp(&candidates[j].recipe, &r, sizeof r) != 0;
        if (is_new)
            candidates[count++] = (bz_mma_candidate){r, estimate(shape, epilogue, &r, gpu) + 1e-3 * (double)i};
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_time);
    return count;
}
