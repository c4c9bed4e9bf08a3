/* Repacking 4-bit weights into the layout of arguments.cuh. */
#include "backends/cuda/low_bit/low_bit.h"
#include "fusion/lanes.h"

#include <math.h>
#include <string.h>

enum { PAIRS = BZ_STRIP_COLUMNS / 2, STEP_DEPTH = 16, STEPS = BZ_CHUNK_DEPTH / STEP_DEPTH };
enum { CODE_BITS = 4, IN_WORD = 8, CHUNK_WORDS = BZ_CHUNK_DEPTH / IN_WORD, CHUNKS_AT_ONCE = 16 };

/* The kernel counts pieces of 16 bytes in 32 bits. */
static const int64_t MOST_CHUNKS = INT64_C(1) << 25;

bool bz_describe_strips(const bz_blocks *b, bz_strips *s, bz_error *err) {
    int64_t grain = bz_min(bz_multiple_of(b->size), BZ_CHUNK_DEPTH);
    bool has_plain_zero = !b->has_zeros && b->zero == floorf(b->zero) && fabsf(b->zero) <= 16;
    *s = (bz_strips){bz_ceil_div(b->columns, BZ_STRIP_COLUMNS), bz_ceil_div(b->depth, BZ_CHUNK_DEPTH),
                     (int)(BZ_CHUNK_DEPTH / grain), has_plain_zero ? 1 : 2, has_plain_zero ? (int)b->zero : 0};
    if (b->bits > CODE_BITS)
        return bz_decline(err, "its codes have %d bits", b->bits);
    if (grain < STEP_DEPTH)
        return bz_decline(err, "its blocks are no multiples of %d", STEP_DEPTH);
    return s->count * s->chunks <= MOST_CHUNKS || bz_decline(err, "it is too large for 32-bit offsets");
}

/* The codes come first, and then the scales and any zeros. */
typedef struct layout {
    int64_t strips, chunks, blocks, factors, type;
} layout;

typedef struct packing_job {
    const layout *layout;
    const bz_blocks *blocks;
    const bz_block_reader *reader;
    char *packed;
} packing_job;

/* Where the scales begin, the zeros, or what would follow those. */
static int64_t factors_at(const layout *l, int64_t which) {
    return l->strips * l->chunks *
           (BZ_CHUNK_CODE_BYTES + which * l->blocks * BZ_STRIP_COLUMNS * (int64_t)sizeof(uint16_t));
}

/* From 16 rows of two columns to the words of four lanes. */
static void pack_step(const uint32_t *left, const uint32_t *right, uint32_t *to) {
    const uint32_t low = 0x0f0f0f0f;
    uint32_t even[2], odd[2];
    for (int i = 0; i < 2; i++) {
        even[i] = (left[i] & low) | (right[i] & low) << 4;
        odd[i] = (left[i] >> 4 & low) | (right[i] & ~low);
    }
    /* A transposition of four by four bytes. */
    const uint32_t alternate = 0x00ff00ff;
    uint32_t a = (even[0] & alternate) | (even[1] & alternate) << 8,
             b = (even[0] >> 8 & alternate) | (even[1] & ~alternate);
    uint32_t c = (odd[0] & alternate) | (odd[1] & alternate) << 8,
             d = (odd[0] >> 8 & alternate) | (odd[1] & ~alternate);
    to[0] = (a & 0xffff) | c << 16;
    to[4] = (b & 0xffff) | d << 16;
    to[8] = a >> 16 | (c & 0xffff0000);
    to[12] = b >> 16 | (d & 0xffff0000);
}

static void pack_codes(const packing_job *job, int64_t strip, int64_t chunk, int64_t chunks) {
    enum { PITCH = CHUNKS_AT_ONCE * CHUNK_WORDS };
    uint32_t words[BZ_STRIP_COLUMNS][PITCH];
    int64_t first = chunk * CHUNK_WORDS, count = bz_min(chunks * CHUNK_WORDS, job->blocks->depth / IN_WORD - first);
    if (count < chunks * CHUNK_WORDS)
        memset(words, 0, sizeof words);
    bz_read_codes(job->reader, (bz_block_range){strip * BZ_STRIP_COLUMNS, BZ_STRIP_COLUMNS, first, count, PITCH, 1},
                  (uint32_t *)words);
    uint32_t *to = (uint32_t *)(job->packed + (strip * job->layout->chunks + chunk) * BZ_CHUNK_CODE_BYTES);
    for (int64_t half = 0; half < chunks * STEPS / 4; half++)
        for (int64_t pair = 0; pair < PAIRS; pair++, to += 16)
            for (int64_t step = 0; step < 4; step++)
                pack_step(words[2 * pair] + 8 * half + 2 * step, words[2 * pair + 1] + 8 * half + 2 * step, to + step);
}

static void pack_factors(const packing_job *job, int which, int64_t strip, int64_t chunk, int64_t chunks) {
    enum { PITCH = CHUNKS_AT_ONCE * STEPS };
    const layout *l = job->layout;
    uint16_t numbers[BZ_STRIP_COLUMNS][PITCH] = {{0}};
    int64_t first = chunk * l->blocks,
            count = bz_min(chunks * l->blocks, job->blocks->depth / job->blocks->size - first);
    bz_read_numbers(job->reader, which ? BZ_BLOCK_ZERO : BZ_BLOCK_SCALE,
                    (bz_block_range){strip * BZ_STRIP_COLUMNS, BZ_STRIP_COLUMNS, first, count, PITCH, 1},
                    (braze_dtype)l->type, numbers);
    uint16_t *to =
        (uint16_t *)(job->packed + factors_at(l, which)) + (strip * l->chunks + chunk) * l->blocks * BZ_STRIP_COLUMNS;
    for (int64_t at = 0; at < chunks * l->blocks; at += l->blocks)
        for (int64_t pair = 0; pair < PAIRS; pair++)
            for (int64_t block = at; block < at + l->blocks; block++, to += 2) {
                to[0] = numbers[2 * pair][block];
                to[1] = numbers[2 * pair + 1][block];
            }
}

static void pack_strip(void *argument, int64_t strip, int thread) {
    (void)thread;
    const packing_job *job = argument;
    for (int64_t chunk = 0; chunk < job->layout->chunks; chunk += CHUNKS_AT_ONCE) {
        int64_t chunks = bz_min(CHUNKS_AT_ONCE, job->layout->chunks - chunk);
        pack_codes(job, strip, chunk, chunks);
        for (int i = 0; i < job->layout->factors; i++)
            pack_factors(job, i, strip, chunk, chunks);
    }
}

static void pack(const void *recipe, const bz_blocks *blocks, const bz_block_reader *reader, void *packed,
                 bz_pool *pool) {
    const layout *l = recipe;
    bz_pool_run(pool, l->strips, pack_strip, &(packing_job){l, blocks, reader, packed});
}

bool bz_fetch_strips(bz_build_env *env, const bz_problem *p, const bz_blocks *b, const bz_strips *s, const void **codes,
                     const void *factors[2], bz_error *err) {
    layout l = {s->count, s->chunks, s->blocks, s->factors, p->anchor->type};
    bz_blocks cut = *b;
    cut.size = BZ_CHUNK_DEPTH / s->blocks;
    cut.bits = CODE_BITS;
    bz_block_packing packing = {"strips", &l, sizeof l, (size_t)factors_at(&l, l.factors), pack};
    *codes = bz_fetch_blocks(env, p->graph, &cut, &packing, err);
    for (int i = 0; *codes && i < s->factors; i++)
        factors[i] = (const char *)*codes + factors_at(&l, i);
    return *codes != NULL;
}
