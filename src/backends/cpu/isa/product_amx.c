/* Products of uint8 by int8, and of bfloat16, in Intel's matrix registers, each of which holds 16 by 16 words.
 *
 * A packed strip is already two such matrices wide. The rows of `a` must lie evenly spaced, so the survey copies them.
 * Registers 0 to 3 hold 32 by 32 sums, 4 and 5 rows of `a`, and 6 and 7 columns of `b`. */
#include "backends/cpu/isa/finish.h"

#ifdef BZ_ISA_AVX512
enum { SIDE = 16, STRIP = 2 * SIDE, HEIGHT = 2 * SIDE, WORD = sizeof(float) };

#define ZERO(t) __asm__ volatile("tilezero %%tmm" #t : :)
#define LOAD(t, from, pitch) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t : : "r"(from), "r"((int64_t)(pitch)*WORD) : "memory")
#define STORE(t, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : : "r"(to), "r"((int64_t)(pitch)*WORD) : "memory")
#define DOT(instruction, sums, a, b) __asm__ volatile(instruction " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define MULTIPLY(integers, sums, a, b)    \
    do {                                  \
        if (integers)                     \
            DOT("tdpbusd", sums, a, b);   \
        else                              \
            DOT("tdpbf16ps", sums, a, b); \
    } while (0)

static void take_registers(void) {
    static const struct configuration {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } whole = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64}, .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(whole));
}

/* So that the system need not save them. */
static void release_registers(void) { __asm__ volatile("tilerelease"); }

static int64_t depth_of(const bz_block *block) { return block->a.taps * block->run; }
/* An odd number of lines, so that the rows fall into different sets of the cache. */
static int64_t pitch_of(const bz_block *block) { return (bz_ceil_div(depth_of(block), SIDE) | 1) * SIDE; }

/* Each row is filled up with zeros. The rows that fill up the last matrix hold anything, and their sums are unused. */
static void survey(const bz_block *block, uint32_t *notes) {
    int64_t pitch = pitch_of(block), run = block->run;
    for (int64_t row = 0; row < block->rows; row++) {
        float *to = (float *)notes + row * pitch;
        for (int64_t tap = 0; tap < block->a.taps; tap++, to += run) {
            const float *from = block->a.starts[tap * block->a.pitch + row] + block->offset;
            for (int64_t i = 0; i < run; i += BZ_LANES)
                bz_vstore_up_to(to + i, bz_vload_up_to(from + i, run - i), run - i);
        }
        bz_vstore_part(to, bz_vzero(), (int)(-depth_of(block) & (SIDE - 1)));
    }
}

typedef bz_floats all_sums[HEIGHT][2];

typedef struct strip {
    const float *b, *last_rows; /* those of `b` that are too few for a matrix, filled up with zeros */
    uintptr_t ahead;
    int64_t lines_ahead; /* to prefetch for each matrix along the depth */
} strip;

BZ_INLINE void accumulate(bool integers, bool is_tall, const bz_block *block, int64_t row, strip *s, all_sums sums) {
    int64_t depth = depth_of(block), pitch = pitch_of(block);
    const uint32_t *a = block->notes + row * pitch;
    ZERO(0);
    ZERO(1);
    ZERO(2);
    ZERO(3);
    for (int64_t k = 0; k < depth; k += SIDE) {
        const float *b = k + SIDE <= depth ? s->b + k * STRIP : s->last_rows;
        LOAD(4, a + k, pitch);
        LOAD(6, b, STRIP);
        MULTIPLY(integers, 0, 4, 6);
        LOAD(7, b + SIDE, STRIP);
        MULTIPLY(integers, 1, 4, 7);
        if (is_tall) {
            LOAD(5, a + SIDE * pitch + k, pitch);
            MULTIPLY(integers, 2, 5, 6);
            MULTIPLY(integers, 3, 5, 7);
        }
        for (int64_t line = 0; line < s->lines_ahead; line++, s->ahead += BZ_LINE * WORD)
            bz_prefetch_far(s->ahead);
    }
    STORE(0, &sums[0][0], STRIP);
    STORE(1, &sums[0][1], STRIP);
    if (is_tall) {
        STORE(2, &sums[SIDE][0], STRIP);
        STORE(3, &sums[SIDE][1], STRIP);
    }
}

static void store_floats(const bz_block *block, const bz_tile_part *part) {
    const bz_post_ops finish = block->finish; /* a copy that no store can change */
    const int64_t *places = block->places + part->row;
    for (int64_t r = 0; r < part->rows; r++)
        for (int64_t i = 0; i < part->columns; i += BZ_LANES)
            bz_finish_vector(&finish, part->sums[r * part->pitch + i / BZ_LANES], block->c, places[r], part->column + i,
                             part->columns - i);
    if (bz_needs_activate(&finish))
        bz_activate(&block->finish, block->c + part->column, places, part->rows, part->columns);
}

BZ_INLINE void multiply(bool integers, const bz_block *block) {
    _Alignas(64) float last_rows[SIDE * STRIP] = {0};
    all_sums sums;
    int64_t depth = depth_of(block), rest = depth % SIDE;
    strip s = {block->b, last_rows};
    s.lines_ahead = block->next_b ? bz_ceil_div(SIDE * STRIP / BZ_LINE, bz_ceil_div(block->rows, HEIGHT)) : 0;
    take_registers();
    for (bz_tile_part part = {sums[0], BZ_COUNT(sums[0])}; part.column < block->columns;
         part.column += STRIP, s.b += block->strip_pitch) {
        part.columns = bz_min(STRIP, block->columns - part.column);
        memcpy(last_rows, s.b + (depth - rest) * STRIP, (size_t)rest * STRIP * WORD);
        s.ahead = (uintptr_t)(part.column + STRIP < block->columns ? s.b + block->strip_pitch : block->next_b);
        for (part.row = 0; part.row < block->rows; part.row += HEIGHT) {
            part.rows = bz_min(HEIGHT, block->rows - part.row);
            accumulate(integers, part.rows > SIDE, block, part.row, &s, sums);
            (integers ? bz_store_sums : store_floats)(block, &part);
        }
    }
    release_registers();
}

static void multiply_bytes(const bz_block *block) { multiply(true, block); }
static void multiply_bfloats(const bz_block *block) { multiply(false, block); }

const bz_amx_kernels BZ_ISA_NAME(bz_amx_kernels) = {
    .bytes = {BZ_LANES, STRIP, .panel = STRIP, multiply_bytes, .survey = survey},
    .bfloats = {BZ_LANES, STRIP, .panel = STRIP, multiply_bfloats, .survey = survey},
};
#else
const bz_amx_kernels BZ_ISA_NAME(bz_amx_kernels) = {0};
#endif
