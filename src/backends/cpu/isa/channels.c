/* Windows over uint8 that keep the channels apart: depthwise convolutions, and maxima. */
#include "backends/cpu/isa/finish.h"
#include "backends/cpu/vector_bytes.h"

enum { STRIP = 2 * BZ_LANES };

/* The sums are floats, which hold those of BZ_MOST_CHANNEL_TAPS exactly. */
BZ_INLINE void convolve_vector(const bz_block *block, const bz_tile_part *part, int64_t vector, int64_t left,
                               const int64_t *rows, bz_tile_sums sums) {
    int64_t column = part->column + vector * BZ_LANES, channel = block->column + column;
    const float *weights = block->b + column / STRIP * block->strip_pitch + column % STRIP;
    const float *const *starts = block->a.starts;
    bz_floats y[BZ_TILE_ROWS] = {0};
    for (int64_t tap = block->a.taps; tap > 0; tap--, starts += block->a.pitch, weights += STRIP) {
        bz_floats weight = bz_vload(weights);
        BZ_EACH (r, BZ_TILE_ROWS)
            y[r] =
                bz_vfma(bz_vfrom_ints(bz_vload_bytes((const uint8_t *)starts[rows[r]] + channel, left)), weight, y[r]);
    }
    BZ_EACH (r, BZ_TILE_ROWS)
        sums[r][vector] = (bz_floats)bz_vtruncate(y[r]);
}

static void convolve(const bz_block *block) {
    for (bz_tile_part part = {0}; part.row < block->rows; part.row += BZ_TILE_ROWS) {
        int64_t rows[BZ_TILE_ROWS];
        part.rows = bz_min(BZ_TILE_ROWS, block->rows - part.row);
        BZ_EACH (r, BZ_TILE_ROWS)
            rows[r] = part.row + bz_min(r, part.rows - 1);
        for (part.column = 0; part.column < block->columns; part.column += part.columns) {
            bz_tile_sums sums;
            part.columns = bz_min(BZ_WIDEST_TILE * BZ_LANES, block->columns - part.column);
            for (int64_t v = 0; v < part.columns / BZ_LANES; v++)
                convolve_vector(block, &part, v, BZ_LANES, rows, sums);
            if (part.columns % BZ_LANES)
                convolve_vector(block, &part, part.columns / BZ_LANES, part.columns % BZ_LANES, rows, sums);
            bz_store_sums(block, &part, sums);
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
