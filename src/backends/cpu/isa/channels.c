/* Windows over uint8 that keep the channels apart: depthwise convolutions, and maxima. */
#include "backends/cpu/isa/finish.h"
#include "backends/cpu/vector_bytes.h"

enum { STRIP = 2 * BZ_LANES };

enum { VECTORS = 4 }; /* of a part */

/* The sums are floats, which hold those of BZ_MOST_CHANNEL_TAPS exactly. */
BZ_INLINE void convolve_vector(int rows, const bz_block *block, const bz_tile_part *part, int64_t row, int64_t vector,
                               int64_t left) {
    int64_t column = part->column + vector * BZ_LANES, channel = block->column + column;
    const float *weights = block->b + column / STRIP * block->strip_pitch + column % STRIP;
    const float *const *starts = block->a.starts + part->row + row;
    bz_floats y[BZ_TILE_ROWS] = {0};
    for (int64_t tap = block->a.taps; tap > 0; tap--, starts += block->a.pitch, weights += STRIP) {
        bz_floats weight = bz_vload(weights);
        BZ_EACH (r, rows)
            y[r] = bz_vfma(bz_vfrom_ints(bz_vload_bytes((const uint8_t *)starts[r] + channel, left)), weight, y[r]);
    }
    BZ_EACH (r, rows)
        part->sums[(row + r) * VECTORS + vector] = (bz_floats)bz_vtruncate(y[r]);
}

BZ_INLINE void convolve_rows(int rows, const bz_block *block, const bz_tile_part *part, int64_t row) {
    for (int64_t v = 0; v < part->columns / BZ_LANES; v++)
        convolve_vector(rows, block, part, row, v, BZ_LANES);
    if (part->columns % BZ_LANES)
        convolve_vector(rows, block, part, row, part->columns / BZ_LANES, part->columns % BZ_LANES);
}

static void convolve(const bz_block *block) {
    bz_floats sums[BZ_PART_ROWS * VECTORS];
    for (bz_tile_part part = {sums, VECTORS}; part.row < block->rows; part.row += BZ_PART_ROWS) {
        part.rows = bz_min(BZ_PART_ROWS, block->rows - part.row);
        for (part.column = 0; part.column < block->columns; part.column += part.columns) {
            part.columns = bz_min(VECTORS * BZ_LANES, block->columns - part.column);
            int64_t row = 0;
            for (; row + BZ_TILE_ROWS <= part.rows; row += BZ_TILE_ROWS)
                convolve_rows(BZ_TILE_ROWS, block, &part, row);
            for (; row < part.rows; row++)
                convolve_rows(1, block, &part, row);
            bz_store_sums(block, &part);
        }
    }
}

const bz_product_kernels BZ_ISA_NAME(bz_channel_kernels) = {BZ_LANES, STRIP, .panel = STRIP, convolve};

BZ_INLINE bz_floats larger_bytes(bz_floats a, bz_floats b) {
#if defined(BZ_ISA_AVX512)
    return (bz_floats)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(BZ_ISA_AVX2)
    return (bz_floats)_mm256_max_epu8((__m256i)a, (__m256i)b);
#else
    typedef uint8_t bytes __attribute__((vector_size(sizeof a)));
    return bz_vselect((bz_mask)((bytes)a > (bytes)b), a, b);
#endif
}

static void largest(const bz_sources *x, int64_t words, uint8_t *y) {
    for (int64_t row = 0; row < x->pitch; row++, y += words * sizeof(float)) {
        for (int64_t i = 0; i < words; i += BZ_LANES) {
            bz_floats most = bz_vzero();
            for (int64_t tap = 0; tap < x->taps; tap++)
                most = larger_bytes(most, bz_vload_up_to(x->starts[tap * x->pitch + row] + i, words - i));
            if (words - i >= BZ_LANES)
                memcpy(y + i * sizeof(float), &most, sizeof most);
            else
                memcpy(y + i * sizeof(float), &most, (size_t)(words - i) * sizeof(float));
        }
    }
}

const bz_byte_pool_kernels BZ_ISA_NAME(bz_byte_pool_kernels) = {largest};
