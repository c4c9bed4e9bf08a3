/* The low-bit kernel's recipes: what each needs, and which is likely to be fastest. */
#include "backends/cuda/low_bit/low_bit.h"

#include <math.h>
#include <stdlib.h>

enum { KILOBYTE = 1024, SM_REGISTERS = 1 << 16, SM_THREADS = 1536, MOST_REGISTERS = 256, MOST_STAGES = 10 };
enum { OTHER_REGISTERS = 36, MOST_PARTIAL_SUMS = 128, FEWEST_WGMMA_ROWS = 16, PACKET_BYTES = 512 /* of a warp */ };

/* In nanoseconds. */
static const struct {
    double start;     /* of a block */
    double strip;     /* one chunk of it, for a warp that has its scheduler to itself */
    double unpacking; /* the same, of the time of one of an SM's four schedulers */
    double load_latency, team, split, cluster, store;
} delays = {1000, 270, 110, 900, 20, 2000, 1000, 0.05};

static const double SHARED_BYTES_RATE = 200, WGMMA_GAIN = 1.35, CROWDED_SHARE = 0.65;
static const double CLUSTER_SPAN = 16; /* a cluster lies within one part of the chip, of about so many SMs */

static int lag_of(const bz_low_bit_recipe *r) { return r->uses_wgmma ? 2 : 1; }

bz_low_bit_tiling bz_low_bit_tile(const bz_strips *s, int64_t rows, const bz_low_bit_recipe *r) {
    int64_t alignment = r->uses_wgmma ? KILOBYTE : 128, strips = (int64_t)r->across * r->strips;
    int64_t chunk_bytes = BZ_CHUNK_CODE_BYTES + 2 * BZ_STRIP_COLUMNS * s->factors * s->blocks;
    bz_low_bit_tiling t = {
        .threads = 32 * r->across * r->teams,
        .stage_bytes =
            r->teams * (int)bz_round_up(2 * (int64_t)BZ_CHUNK_DEPTH * r->held_rows + strips * chunk_bytes, alignment),
        .rounds = bz_ceil_div(s->chunks, (int64_t)r->teams * r->split),
        .row_tiles = bz_ceil_div(rows, r->rows),
    };
    t.tiles = t.row_tiles * bz_ceil_div(s->count, strips);
    int64_t packets = strips * r->rows / 8;
    int64_t joined_bytes =
        PACKET_BYTES * (r->in_cluster ? r->teams * bz_round_up(packets, r->split) : (r->teams - 1) * packets);
    t.shared_bytes = (int)(alignment + bz_max(bz_min(r->stages, t.rounds) * t.stage_bytes, joined_bytes));
    return t;
}

static int sums_of(const bz_low_bit_recipe *r) { return r->strips * r->rows / 2; }

bool bz_low_bit_fits(const bz_strips *s, int64_t most_rows, const bz_low_bit_recipe *r) {
    bz_low_bit_tiling t = bz_low_bit_tile(s, most_rows, r);
    return s->chunks >= (int64_t)r->teams * r->split && t.tiles <= INT32_MAX &&
           (r->held_rows == r->rows || most_rows <= r->held_rows) &&
           (r->split == 1 || r->in_cluster ||
            (t.tiles * r->across <= BZ_ARRIVAL_COUNTERS && r->split * sums_of(r) <= MOST_PARTIAL_SUMS));
}

static int registers_of(const bz_strips *s, const bz_low_bit_recipe *r) {
    int operands = r->strips * (8 + s->factors * s->blocks + 8 * lag_of(r)) + (r->uses_wgmma ? 0 : 8);
    return (int)bz_round_up(OTHER_REGISTERS + sums_of(r) + operands, 8);
}

/* As many blocks on an SM as there are and as fit, and then as many stages. False if none fits.
 * Where kernels overlap, a block for few rows leaves room for one of the next kernel, which then loads its weights. */
static bool share_sm(const bz_strips *s, int64_t rows, const bz_gpu_properties *gpu, bz_low_bit_recipe *r) {
    bz_low_bit_tiling t = bz_low_bit_tile(s, rows, r);
    int registers = registers_of(s, r), most = (int)bz_min(SM_REGISTERS / registers, SM_THREADS) / t.threads;
    int64_t wanted = bz_max(bz_ceil_div(t.tiles * r->split, gpu->processors),
                            gpu->capability >= 90 && (rows <= 32 || r->in_cluster) ? 2 : 1);
    for (r->resident = (int32_t)bz_min(wanted, most); r->resident > 0; r->resident--) {
        int64_t room = ((gpu->shared_bytes + KILOBYTE) / r->resident - 2 * KILOBYTE) / t.stage_bytes;
        int64_t stages = room >= t.rounds ? t.rounds + lag_of(r) : room;
        r->stages = (int32_t)bz_min(stages, MOST_STAGES);
        if (r->stages >= bz_min(t.rounds, 2) + lag_of(r))
            return registers <= MOST_REGISTERS && bz_low_bit_tile(s, rows, r).shared_bytes <= gpu->shared_bytes;
    }
    return false;
}

static double estimate(const bz_strips *s, int64_t rows, const bz_low_bit_recipe *r, const bz_gpu_properties *gpu) {
    const bz_sm_rates *sm = bz_sm_rates_of(gpu);
    bz_low_bit_tiling t = bz_low_bit_tile(s, rows, r);
    double places = CLUSTER_SPAN * r->resident, unused = r->in_cluster && r->split > 2 ? (r->split - 1) / 2.0 : 0;
    double blocks = (double)(t.tiles * r->split), rounds = (double)t.rounds;
    double waves = ceil(blocks / (gpu->processors * r->resident * (1 - unused / places)));
    double each = fmax(ceil(blocks / gpu->processors), (waves - 1) * r->resident + 1);
    double warps = r->across * r->teams, area = BZ_STRIP_COLUMNS * r->across * r->strips * r->rows;

    double multiplying = 2.0 * BZ_CHUNK_DEPTH * BZ_STRIP_COLUMNS * r->strips * warps *
                         (r->uses_wgmma ? fmax(r->rows, 56) / WGMMA_GAIN : r->rows) / sm->mma;
    double x_reads = 2.0 * BZ_CHUNK_DEPTH * r->rows * (r->uses_wgmma ? warps * r->strips / 4 : warps);
    double unpacking = delays.unpacking * r->strips * ceil(warps / 4);
    double computing = bz_overlapped(r->uses_wgmma ? hypot(multiplying, unpacking) : multiplying + unpacking,
                                     (x_reads + 2 * t.stage_bytes) / SHARED_BYTES_RATE);
    double loading = t.stage_bytes / sm->loading * fmax(each, blocks / gpu->processors / CROWDED_SHARE);
    double latency =
        bz_overlapped(hypot(delays.strip * r->strips, computing), delays.load_latency / (r->stages - lag_of(r)));
    double summing = rounds * bz_overlapped(bz_overlapped(each * computing, loading), waves * latency);
    double streaming = (double)(s->count * s->chunks) * BZ_CHUNK_CODE_BYTES / gpu->processors / sm->memory;

    double joining =
        delays.team * (r->teams - 1) + (r->in_cluster  ? delays.cluster + 4 * area * r->teams / sm->loading
                                        : r->split > 1 ? delays.split + 4 * area * (r->split + each) / sm->loading
                                                       : 0);
    double ends = delays.start + joining + area * delays.store / (r->in_cluster ? r->split : 1);
    /* While one of an SM's blocks starts or ends, the others go on. */
    return bz_overlapped(summing, streaming) + ends * (1 + (each - 1) / r->resident / r->resident);
}

/* `rows` is here the most that a tile may have. */
static const bz_low_bit_recipe tiles[] = {
    {8, .strips = 1, .across = 1, .teams = 16},
    {16, .strips = 1, .across = 1, .teams = 8},
    {8, .strips = 1, .across = 1, .teams = 4},
    {16, .strips = 1, .across = 2, .teams = 8},
    {16, .strips = 1, .across = 4, .teams = 4},
    {32, .strips = 1, .across = 8, .teams = 1},
    {32, .strips = 1, .across = 2, .teams = 4},
    {32, .strips = 2, .across = 2, .teams = 4},
    {32, .strips = 2, .across = 2, .teams = 2},
    {64, .strips = 1, .across = 4, .teams = 2},
    {64, .strips = 1, .across = 4, .teams = 1},
    {64, .strips = 2, .across = 4, .teams = 2},
    {64, .strips = 2, .across = 4, .teams = 1},
    {64, .strips = 2, .across = 8, .teams = 1},
    {64, .strips = 4, .across = 4, .teams = 1},
    {64, .strips = 1, .across = 4, .teams = 1, .uses_wgmma = true},
    {64, .strips = 1, .across = 8, .teams = 1, .uses_wgmma = true},
    {64, .strips = 1, .across = 16, .teams = 1, .uses_wgmma = true},
    {64, .strips = 2, .across = 8, .teams = 1, .uses_wgmma = true},
    {128, .strips = 1, .across = 8, .teams = 1, .uses_wgmma = true},
    {128, .strips = 1, .across = 12, .teams = 1, .uses_wgmma = true},
    {128, .strips = 2, .across = 8, .teams = 1, .uses_wgmma = true},
};

typedef struct candidate {
    bz_low_bit_recipe recipe;
    double time;
} candidate;

static int by_time(const void *left, const void *right) {
    double a = ((const candidate *)left)->time, b = ((const candidate *)right)->time;
    return (a > b) - (a < b);
}

void bz_low_bit_offer(const bz_strips *s, int64_t rows, int64_t most_rows, const bz_gpu_properties *gpu,
                      bz_choices *choices) {
    static const int splits[] = {1, 2, 3, 4, 5, 6, 7, 8};
    candidate candidates[BZ_COUNT(tiles) * BZ_COUNT(splits)];
    size_t count = 0;
    for (size_t i = 0; i < BZ_COUNT(candidates); i++) {
        bz_low_bit_recipe r = tiles[i / BZ_COUNT(splits)];
        r.split = splits[i % BZ_COUNT(splits)];
        r.rows = (int32_t)bz_round_up(bz_ceil_div(most_rows, bz_ceil_div(most_rows, r.rows)), 8);
        r.in_cluster = gpu->capability == 90 && r.split > 1;
        r.held_rows = r.uses_wgmma ? r.rows : (int32_t)bz_min(r.rows, most_rows);
        bool is_possible = !r.uses_wgmma || (gpu->capability == 90 && r.rows >= FEWEST_WGMMA_ROWS);
        if (is_possible && bz_low_bit_fits(s, most_rows, &r) && share_sm(s, rows, gpu, &r))
            candidates[count++] = (candidate){r, estimate(s, rows, &r, gpu) + 1e-3 * (double)i};
    }
    qsort(candidates, count, sizeof *candidates, by_time);
    for (size_t i = 0; i < count; i++) {
        const bz_low_bit_recipe *r = &candidates[i].recipe;
        bz_choices_add(choices, r, sizeof *r, "%stile %dx%d, %dx%d warps, split-K %d, %d stages, %d resident",
                       r->uses_wgmma ? "wgmma, " : "", r->rows, BZ_STRIP_COLUMNS * r->strips * r->across, r->across,
                       r->teams, r->split, r->stages, r->resident);
    }
}
