/* Repacking blocks of codes into strips, and the method that multiplies by them in float32. */
#include "backends/cpu/simd/low_bit/low_bit.h"

enum { WIDEST_STRIP = 32, WORDS_AT_ONCE = 128, WORD_BITS = 32 };

/* The codes come first, and then the scales and any zeros. */
typedef struct layout {
    int64_t isa, scale_type, scales_at, zeros_at;
} layout;

typedef struct job {
    const layout *layout;
    const bz_blocks *blocks;
    const bz_block_reader *reader;
    char *packed;
} job;

static void pack_strip(void *argument, int64_t index, int thread) {
    (void)thread;
    const job *j = argument;
    const bz_blocks *b = j->blocks;
    const bz_product_kernels *products = BZ_ISA_PICK(bz_product_kernels, j->layout->isa);
    int64_t strip = products->strip, words = b->depth * b->bits / WORD_BITS, blocks = b->depth / b->size;
    for (int64_t first = 0; first < words; first += WORDS_AT_ONCE) {
        union {
            uint32_t words[WIDEST_STRIP * WORDS_AT_ONCE];
            float floats[WIDEST_STRIP * WORDS_AT_ONCE]; /* which packing only moves */
        } columns;
        int64_t count = bz_min(WORDS_AT_ONCE, words - first);
        bz_read_codes(j->reader, (bz_block_range){index * strip, strip, first, count, WORDS_AT_ONCE, 1}, columns.words);
        products->pack(&(bz_unpacked){columns.floats, count, 1, strip, WORDS_AT_ONCE, 1},
                       (float *)j->packed + (index * words + first) * strip, 0);
    }
    bz_block_range range = {index * strip, strip, 0, blocks, 1, strip};
    braze_dtype type = (braze_dtype)j->layout->scale_type;
    bz_read_numbers(j->reader, BZ_BLOCK_SCALE, range, type,
                    j->packed + j->layout->scales_at + index * blocks * strip * bz_dtype_size(type));
    if (b->has_zeros)
        bz_read_numbers(j->reader, BZ_BLOCK_ZERO, range, b->zero_type,
                        j->packed + j->layout->zeros_at + index * blocks * strip * bz_dtype_size(b->zero_type));
}

static void pack(const void *recipe, const bz_blocks *blocks, const bz_block_reader *reader, void *packed,
                 bz_pool *pool) {
    const layout *l = recipe;
    int64_t strips = bz_ceil_div(blocks->columns, BZ_ISA_PICK(bz_product_kernels, l->isa)->strip);
    bz_pool_run(pool, strips, pack_strip, &(job){l, blocks, reader, packed});
}

bool bz_simd_fetch_blocks(bz_simd *k, bz_build_env *env, bz_error *err) {
    bz_blocks b;
    if (!bz_find_blocks(k->p, &b, err))
        return false;
    bool is_slow = b.scale_type == BRAZE_FLOAT16 && !BZ_ISA_PICK(bz_compact_kernels, k->form.isa)->has_float16;
    braze_dtype type = is_slow ? BRAZE_FLOAT32 : b.scale_type;
    int64_t count = bz_packed_size(k->products, b.depth / b.size, b.columns);
    layout l = {k->form.isa, type, count * b.size * b.bits / 8};
    l.zeros_at = l.scales_at + count * bz_dtype_size(type);
    size_t bytes = (size_t)(l.zeros_at + b.has_zeros * count * bz_dtype_size(b.zero_type));
    const char *all =
        bz_fetch_blocks(env, k->p->graph, &b, &(bz_block_packing){"simd", &l, sizeof l, bytes, pack}, err);
    if (!all)
        return false;
    k->compact =
        (bz_compact){type,        b.depth, all,   b.bits, all + l.scales_at, b.has_zeros ? all + l.zeros_at : NULL,
                     b.zero_type, b.zero,  b.size};
    k->kernel.held_inputs = 1U << 1;
    return true;
}

static bool accepts(const bz_simd *k, bz_error *err) {
    bz_blocks blocks;
    return bz_find_blocks(k->p, &blocks, err) && bz_simd_needs_rows(k, 0, err);
}

static bool prepare(bz_simd *k, bz_build_env *env, bz_error *err) {
    if (!bz_simd_fetch_blocks(k, env, err))
        return false;
    bz_simd_reserve_compact(k);
    return true;
}

const bz_simd_method bz_simd_matmul_blocks = {BZ_OP_MATMUL, "blocks of codes",  0, accepts, NULL,
                                              prepare,      bz_simd_run_compact};
