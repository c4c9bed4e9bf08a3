/* Products of uint8 by int8, four to a word, on x86 without VNNI.
 *
 * The instruction that multiplies bytes saturates the sum of each two products to int16. That takes two activations
 * whose own sum is above 255, and after a ReLU those are rare. So a survey lists them, and each tile is corrected. */
#include "backends/cpu/isa/finish.h"

#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
#define MULTIPLY_ADD "vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"

BZ_INLINE bz_floats multiply_add(bz_floats sum, bz_floats a, bz_floats b) {
    bz_floats products;
#ifdef BZ_ISA_AVX512
    __asm__ volatile(MULTIPLY_ADD : "+v"(sum), "=&v"(products) : "v"(a), "v"(b), "v"(bz_vsplat_int(0x10001)));
#else /* no register is left */
    static const bz_ints ones = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001};
    __asm__ volatile(MULTIPLY_ADD : "+v"(sum), "=&v"(products) : "v"(a), "v"(b), "m"(ones));
#endif
    return sum;
}

enum { EVEN_BYTES = 0x00ff00ff, CARRIES = 0x01000100 };

/* The notes of a block: where each row's suspects begin, where the last row's end, and then the suspects. */
typedef struct suspect {
    uint32_t word, depth;
} suspect;

static suspect *note_suspects(suspect *next, const float *words, int64_t count, int64_t depth) {
    for (int64_t i = 0; i < count; i += BZ_LANES) {
        bz_bits x = (bz_bits)bz_vload_up_to(words + i, count - i);
        bz_ints carries = (bz_ints)(((x & EVEN_BYTES) + (x >> 8 & EVEN_BYTES)) & CARRIES);
        if (!bz_vany(bz_vless_int(bz_vsplat_int(0), carries)))
            continue;
        for (int lane = 0; lane < BZ_LANES; lane++)
            if (carries[lane])
                *next++ = (suspect){x[lane], (uint32_t)(depth + i + lane)};
    }
    return next;
}

static void survey(const bz_block *block, uint32_t *notes) {
    suspect *first = (suspect *)(notes + block->rows + 1), *next = first;
    notes[0] = 0;
    for (int64_t row = 0; row < block->rows; row++) {
        for (int64_t tap = 0; tap < block->a.taps; tap++)
            next = note_suspects(next, block->a.starts[tap * block->a.pitch + row] + block->offset, block->run,
                                 tap * block->run);
        notes[row + 1] = (uint32_t)(next - first);
    }
}

/* A pair cannot saturate when one of its bytes is zero. */
static void correct(const bz_block *block, const bz_tile_part *part) {
    const suspect *all = (const suspect *)(block->notes + block->rows + 1);
    const uint32_t *firsts = block->notes + part->row;
    for (int64_t r = 0; r < part->rows; r++) {
        for (const suspect *s = all + firsts[r]; s < all + firsts[r + 1]; s++) {
            bz_bits whole = (bz_bits)bz_vsplat_int((int32_t)s->word), even = whole & EVEN_BYTES;
            for (int64_t v = 0; v * BZ_LANES < part->columns; v++) {
                bz_floats b =
                    bz_vload(part->b + v / 2 * block->strip_pitch + (2 * (int64_t)s->depth + v % 2) * BZ_LANES);
                bz_bits without =
                    (bz_bits)part->sums[r * part->pitch + v] - (bz_bits)multiply_add(bz_vzero(), (bz_floats)whole, b);
                part->sums[r * part->pitch + v] =
                    multiply_add(multiply_add((bz_floats)without, (bz_floats)even, b), (bz_floats)(whole ^ even), b);
            }
        }
    }
}

static void store_corrected(const bz_block *block, const bz_tile_part *part) {
    if (block->notes && block->notes[part->row] != block->notes[part->row + part->rows])
        correct(block, part);
    bz_store_sums(block, part);
}

#define STORE_INTEGERS store_corrected
#include "backends/cpu/isa/tile.h"

const bz_product_kernels BZ_ISA_NAME(bz_quad_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply};
const bz_product_kernels BZ_ISA_NAME(bz_corrected_kernels) = {BZ_LANES, STRIP, .panel = VECTORS * BZ_LANES, multiply,
                                                              .survey = survey};
#else
const bz_product_kernels BZ_ISA_NAME(bz_quad_kernels) = {0}, BZ_ISA_NAME(bz_corrected_kernels) = {0};
#endif
