/* Repacking 4-bit weights into the layout of arguments.cuh. */
#include "backends/cuda/low_bit/low_bit.h"
#include "engine/weights.h"
#include "fusion/lanes.h"
#include "ir/build.h"

#include <math.h>
#include <string.h>

enum { PAIRS = BZ_STRIP_COLUMNS / 2, STEP_DEPTH = 16, STEPS = BZ_CHUNK_DEPTH / STEP_DEPTH };

/* The kernel counts pieces of 16 bytes in 32 bits. */
static const int64_t MOST_CHUNKS = INT64_C(1) << 25;

bool bz_describe_strips(const bz_blocks *b, bz_strips *s, bz_error *err) {
    int64_t grain = bz_min(bz_multiple_of(b->size), BZ_CHUNK_DEPTH);
    bool has_plain_zero = !b->zeros && b->zero == floorf(b->zero) && fabsf(b->zero) <= 16;
    *s = (bz_strips){bz_ceil_div(bz_size(b->codes, 1).constant, BZ_STRIP_COLUMNS),
                     bz_ceil_div(bz_size(b->codes, 0).constant, BZ_CHUNK_DEPTH), (int)(BZ_CHUNK_DEPTH / grain),
                     has_plain_zero ? 1 : 2, has_plain_zero ? (int)b->zero : 0};
    if (grain < STEP_DEPTH)
        return bz_decline(err, "its blocks are no multiples of %d", STEP_DEPTH);
    return s->count * s->chunks <= MOST_CHUNKS || bz_decline(err, "it is too large for 32-bit offsets");
}

typedef struct layout {
    int64_t strips, chunks, blocks, block_size;
} layout;

typedef struct packing_job {
    const layout *layout;
    const bz_tensor *source;
    void *packed;
} packing_job;

/* Moves each byte's two codes into the two halves of a word. */
static uint32_t spread(uint32_t byte) { return (byte | byte << 12) & 0x000f000f; }

static void pack_strip_of_codes(void *argument, int64_t strip, int thread) {
    (void)thread;
    const packing_job *job = argument;
    const bz_tensor *codes = job->source;
    int64_t chunks = job->layout->chunks;
    uint32_t *all = (uint32_t *)job->packed + strip * chunks * BZ_CHUNK_CODE_BYTES / 4;
    for (int64_t step = 0; step < chunks * STEPS; step++)
        for (int64_t pair = 0; pair < PAIRS; pair++) {
            int64_t row = step * STEP_DEPTH, column = strip * BZ_STRIP_COLUMNS + 2 * pair;
            uint32_t words[4] = {0}, *to = all + step / 4 * 128 + pair * 16 + step % 4;
            for (int64_t i = 0; i < 4 && row < codes->dims[0] && column < codes->dims[1]; i++)
                words[i] = bz_word_of_codes(codes, row + i / 2 * BZ_CODES_IN_WORD, column + i % 2);
            for (int64_t t = 0; t < 4; t++) {
                to[4 * t] = 0;
                for (int i = 0; i < 4; i++)
                    to[4 * t] |= spread(words[i] >> 8 * t & 0xff) << 4 * i;
            }
        }
}

static void pack_strip_of_factors(void *argument, int64_t strip, int thread) {
    (void)thread;
    const packing_job *job = argument;
    const layout *l = job->layout;
    const bz_tensor *factors = job->source;
    uint16_t *all = (uint16_t *)job->packed + strip * l->chunks * l->blocks * BZ_STRIP_COLUMNS;
    for (int64_t part = 0; part < l->chunks * l->blocks; part++) {
        int64_t block = part * (BZ_CHUNK_DEPTH / l->blocks) / l->block_size;
        uint16_t *to = all + (part / l->blocks * PAIRS * l->blocks + part % l->blocks) * 2;
        for (int64_t i = 0; i < BZ_STRIP_COLUMNS; i++) {
            int64_t column = strip * BZ_STRIP_COLUMNS + i;
            int64_t at = block * factors->strides[0] + column * factors->strides[1];
            bool exists = block < factors->dims[0] && column < factors->dims[1];
            memcpy(to + i / 2 * 2 * l->blocks + i % 2, exists ? (const char *)factors->data + 2 * at : "\0", 2);
        }
    }
}

static void pack(const void *recipe, const bz_tensor *source, void *packed, bz_pool *pool) {
    const layout *l = recipe;
    bz_pool_run(pool, l->strips, l->blocks ? pack_strip_of_factors : pack_strip_of_codes,
                &(packing_job){l, source, packed});
}

static bz_value saturated(bz_graph *g, bz_value x, braze_dtype type) {
    double largest = bz_dtype(type)->largest;
    return bz_cast(g, bz_binary(g, BZ_MIN, bz_binary(g, BZ_MAX, x, bz_like(g, x, -largest)), bz_like(g, x, largest)),
                   type);
}

bool bz_fetch_strips(bz_build_env *env, const bz_problem *p, const bz_blocks *b, const bz_strips *s, const void **codes,
                     const void *factors[2], bz_error *err) {
    layout l = {s->count, s->chunks};
    bz_packing packing = {"strips", &l, sizeof l, (size_t)(s->count * s->chunks) * BZ_CHUNK_CODE_BYTES, pack};
    bool fetched = (*codes = bz_weights_packed(env, p->graph, b->codes, &packing, err)) != NULL;
    l = (layout){s->count, s->chunks, s->blocks, b->size};
    packing.bytes = (size_t)(s->count * s->chunks * s->blocks) * BZ_STRIP_COLUMNS * sizeof(uint16_t);
    for (int i = 0; fetched && i < s->factors; i++) {
        bz_value v = saturated(p->graph, i ? bz_all_zeros(p->graph, b) : b->scales, p->anchor->type);
        fetched = (factors[i] = bz_weights_packed(env, p->graph, v, &packing, err)) != NULL;
    }
    return fetched;
}
