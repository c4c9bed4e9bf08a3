/* The tile interpreter's copies that permute vectors: short strides, few channels, and tables of columns. They read
 * nothing before the first element that they need, or after the last. */
#include "backends/cpu/tile/primitives.h"
#include "backends/cpu/vector.h"

#include <stdlib.h>

enum { WORD = 4 };

/* A whole vector is loaded for each column, from the rows' adjacent elements. The last block overlaps its neighbour. */
static void gather_transposed(bz_tile_block to, const bz_tile_lookup from, int64_t rows, int64_t columns) {
    for (int64_t next = 0; next < columns; next += BZ_LANES) {
        int64_t left = bz_min(next, columns - BZ_LANES);
        for (int64_t top = 0; top < rows; top += BZ_LANES) {
            bz_floats block[BZ_LANES];
            BZ_EACH (i, BZ_LANES) {
                int64_t offset = (left + i) * from.per_column + from.of_columns[left + i] + top;
                block[i] = bz_vload_up_to((const float *)(from.data + offset * WORD), rows - top);
            }
            bz_vtranspose(block);
            BZ_EACH (i, BZ_LANES)
                if (top + i < rows)
                    bz_vstore((float *)(to.data + (top + i) * to.pitch) + left, block[i]);
        }
    }
}

#if defined(BZ_ISA_AVX2) || defined(BZ_ISA_AVX512)
enum {
    WIDEST_WINDOW = BZ_LANES * BZ_LANES / 2, /* words, beyond which loading each lane is quicker */
    MOST_WINDOWS = 64,
    MOST_PLANES = 4,
    MOST_REPEATS = 31,
    TOGETHER = 2, /* rows that share the reading of a window */
    FEW_ROWS = 3, /* do not repay finding the windows */
    PIECE = 16,   /* bytes that one instruction shuffles */
};

/* Lane i is v[lanes[i] % BZ_LANES]. */
BZ_INLINE bz_floats permute(bz_floats v, bz_ints lanes) {
#ifdef BZ_ISA_AVX512
    return _mm512_permutexvar_ps((__m512i)lanes, v);
#else
    return _mm256_permutevar8x32_ps(v, (__m256i)lanes);
#endif
}

/* Lane i is window[lanes[i]], where the window has `span` words. */
BZ_INLINE bz_floats pick(const float *window, int span, bz_ints lanes) {
    bz_floats v = permute(bz_vload_up_to(window, span), lanes);
    for (int at = BZ_LANES; at < span; at += BZ_LANES)
        v = bz_vselect(bz_vless_int(lanes, bz_vsplat_int(at)), v,
                       permute(bz_vload_up_to(window + at, span - at), lanes));
    return v;
}

/* Where one vector of columns comes from. */
typedef struct window {
    bz_ints lanes;
    int64_t start;
    int span; /* 0 if they lie too far apart */
} window;

/* For BZ_LANES columns from `left` on. False if they lie too far apart. */
BZ_INLINE bool find_window(const bz_tile_lookup *from, int64_t left, window *w) {
    const int64_t *offsets = from->of_columns + left, first = offsets[0];
    int32_t relative[BZ_LANES], low = 0, high = 0;
    uint64_t far = 0;
    for (int i = 0; i < BZ_LANES; i++) {
        far |= (uint64_t)(offsets[i] - first + WIDEST_WINDOW);
        relative[i] = (int32_t)(offsets[i] - first);
    }
    if (far >= 2 * (uint64_t)WIDEST_WINDOW)
        return false;
    for (int i = 0; i < BZ_LANES; i++) {
        low = relative[i] < low ? relative[i] : low;
        high = relative[i] > high ? relative[i] : high;
    }
    memcpy(&w->lanes, relative, sizeof relative);
    w->lanes -= low;
    w->start = first + low;
    w->span = high - low + 1;
    return true;
}

BZ_INLINE void fetch_window(float *const *out, const float *const *in, const window w, const int64_t *table,
                            int64_t left) {
    if (w.span == BZ_LANES) {
        BZ_EACH (k, TOGETHER)
            bz_vstore(out[k] + left, permute(bz_vload(in[k] + w.start), w.lanes));
    } else if (w.span) {
        BZ_EACH (k, TOGETHER)
            bz_vstore(out[k] + left, pick(in[k] + w.start, w.span, w.lanes));
    } else {
        BZ_EACH (lane, BZ_LANES)
            BZ_EACH (k, TOGETHER)
                memcpy(out[k] + left + lane, in[k] + table[left + lane], WORD);
    }
}

/* At least one vector of columns, and at most MOST_WINDOWS. The last overlaps the one before it. */
static bool gather_in_windows(bz_tile_block to, const bz_tile_lookup from, int64_t rows, int64_t columns) {
    window windows[MOST_WINDOWS];
    int64_t count = bz_ceil_div(columns, BZ_LANES), last = columns - BZ_LANES;
    for (int64_t i = 0, scattered = 0; i < count; i++) {
        windows[i].span = 0;
        if (!find_window(&from, bz_min(i * BZ_LANES, last), &windows[i]) && ++scattered > count / 2)
            return false;
    }
    int64_t end = INT64_MIN;
    for (int64_t i = 0; i < count; i++)
        end = windows[i].span ? bz_max(end, windows[i].start + windows[i].span) : end;
    for (int64_t i = 0; i < count; i++) /* whole vectors load faster, where other windows show that they exist */
        if (windows[i].span && windows[i].start + bz_round_up(windows[i].span, BZ_LANES) <= end)
            windows[i].span = (int)bz_round_up(windows[i].span, BZ_LANES);
    for (int64_t row = 0; row < rows; row += TOGETHER) {
        const float *in[TOGETHER];
        float *out[TOGETHER];
        BZ_EACH (k, TOGETHER) {
            in[k] = (const float *)(from.data + bz_lookup_row(&from, bz_min(row + k, rows - 1)) * WORD);
            out[k] = (float *)(to.data + bz_min(row + k, rows - 1) * to.pitch);
        }
        for (int64_t i = 0; i < count; i++)
            fetch_window(out, in, windows[i], from.of_columns, bz_min(i * BZ_LANES, last));
    }
    return true;
}

static bool gather_nearby(bz_tile_block to, bz_tile_lookup from, int64_t rows, int64_t columns) {
    if (rows <= FEW_ROWS || from.per_column)
        return false;
    const int64_t *table = from.of_columns, width = bz_min(columns, (int64_t)MOST_WINDOWS * BZ_LANES);
    for (int64_t next = 0; next < columns; next += width) {
        int64_t left = bz_min(next, columns - BZ_LANES);
        from.of_columns = table + left;
        if (!gather_in_windows((bz_tile_block){to.data + left * WORD, to.pitch}, from, rows,
                               bz_min(width, columns - left)))
            return false;
    }
    return true;
}

BZ_INLINE void take_words(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int step) {
    int back = step < 0 ? (1 - BZ_LANES) * step : 0, span = (BZ_LANES - 1) * abs(step) + 1;
    bz_ints lanes = bz_vlane_numbers() * step + back;
    for (int64_t row = 0; row < rows; row++) {
        const float *in = (const float *)(from.data + row * from.pitch) - back;
        for (int64_t next = 0; next < columns; next += BZ_LANES) {
            int64_t left = bz_min(next, columns - BZ_LANES);
            bz_vstore((float *)(to.data + row * to.pitch) + left, pick(in + left * step, span, lanes));
        }
    }
}

/* Elements of 1 or 2 bytes that lie `step` elements apart. A piece needs the element after it to exist. */
BZ_INLINE void take_bytes(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int size, int step) {
    int8_t places[MOST_PLANES][PIECE];
    BZ_EACH (part, step) {
        BZ_EACH (i, PIECE) {
            int place = i / size * size * step + i % size - part * PIECE;
            places[part][i] = (int8_t)(place >= 0 && place < PIECE ? place : -1);
        }
    }
    for (int64_t row = 0; row < rows; row++) {
        char *out = to.data + row * to.pitch;
        const char *in = from.data + row * from.pitch;
        int64_t at = 0;
        for (; at + PIECE < columns * size; at += PIECE) {
            __m128i piece = _mm_setzero_si128();
            BZ_EACH (part, step)
                piece |= _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(in + at * step) + part),
                                          _mm_loadu_si128((const void *)places[part]));
            _mm_storeu_si128((void *)(out + at), piece);
        }
        for (; at < columns * size; at += size)
            memcpy(out + at, in + at * step, (size_t)size);
    }
}

/* Each of `pixels` takes a word from each plane. The planes lie `apart` bytes from each other: 0 for repeats. */
BZ_INLINE void interleave(float *to, const char *from, int64_t apart, int64_t pixels, int planes) {
    const int reciprocal = (1 << 16) / planes + 1;
    for (int64_t next = 0; next < pixels; next += BZ_LANES) {
        int64_t first = bz_min(next, pixels - BZ_LANES);
        bz_floats words[MOST_PLANES];
        BZ_EACH (plane, MOST_PLANES)
            words[plane] = bz_vload((const float *)(from + (plane < planes ? plane * apart : 0)) + first);
#pragma GCC unroll 4
        for (int part = 0; part < planes; part++) {
            bz_ints place = bz_vlane_numbers() + part * BZ_LANES, pixel = place * reciprocal >> 16;
            bz_floats v = permute(words[0], pixel);
            for (int plane = 1; apart && plane < planes; plane++)
                v = bz_vselect(bz_vequal_int(place - pixel * planes, bz_vsplat_int(plane)),
                               permute(words[plane], pixel), v);
            bz_vstore(to + first * planes + (int64_t)part * BZ_LANES, v);
        }
    }
}

static bool copy_to_pixels(char *to, const char *from, int64_t apart, int64_t pixels, int64_t planes) {
    if (pixels < BZ_LANES || planes < 2 || planes > (apart ? MOST_PLANES : MOST_REPEATS))
        return false;
    if (planes == 2)
        interleave((float *)to, from, apart, pixels, 2);
    else if (planes == 3)
        interleave((float *)to, from, apart, pixels, 3);
    else if (planes == 4)
        interleave((float *)to, from, apart, pixels, 4);
    else
        interleave((float *)to, from, 0, pixels, (int)planes);
    return true;
}

/* Elements of 1 or 2 bytes, at least a piece each way. Interleaving row i with row i + side / 2 rotates the bits of an
 * element's position by one. The last blocks overlap their neighbours. */
BZ_INLINE void transpose_bytes(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int size) {
    const int side = PIECE / size, rounds = size == 1 ? 4 : 3;
    for (int64_t next_row = 0; next_row < rows; next_row += side) {
        for (int64_t next_column = 0; next_column < columns; next_column += side) {
            int64_t column = bz_min(next_column, columns - side), row = bz_min(next_row, rows - side);
            __m128i block[PIECE], mixed[PIECE];
            BZ_EACH (i, side)
                block[i] = _mm_loadu_si128((const void *)(from.data + (column + i) * from.step + row * size));
            BZ_EACH (turn, rounds) {
                BZ_EACH (i, side / 2) {
                    __m128i a = block[i], b = block[i + side / 2];
                    mixed[i + i] = size == 1 ? _mm_unpacklo_epi8(a, b) : _mm_unpacklo_epi16(a, b);
                    mixed[i + i + 1] = size == 1 ? _mm_unpackhi_epi8(a, b) : _mm_unpackhi_epi16(a, b);
                }
                BZ_EACH (i, side)
                    block[i] = mixed[i];
            }
            BZ_EACH (i, side)
                _mm_storeu_si128((void *)(to.data + (row + i) * to.pitch + column * size), block[i]);
        }
    }
}

static bool copy(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int64_t size) {
    if (size < WORD && to.step == size && from.pitch == size && from.step && bz_min(rows, columns) * size >= PIECE) {
        if (size == 1)
            transpose_bytes(to, from, rows, columns, 1);
        else
            transpose_bytes(to, from, rows, columns, 2);
        return true;
    }
    if (size == WORD && to.step == WORD && to.pitch == columns * WORD && from.pitch == WORD &&
        copy_to_pixels(to.data, from.data, from.step, rows, columns))
        return true;
    if (size == WORD && to.pitch == WORD && to.step == rows * WORD && from.step == WORD &&
        copy_to_pixels(to.data, from.data, from.pitch, columns, rows))
        return true;
    if (to.step != size || from.step == 0 || columns < BZ_LANES || llabs(from.step) > size * BZ_LANES / 2)
        return false;
    int step = (int)from.step / (int)size;
    switch (size << 8 | (step >= 2 && step <= MOST_PLANES ? step : 0)) {
    case 0x102: take_bytes(to, from, rows, columns, 1, 2); return true;
    case 0x103: take_bytes(to, from, rows, columns, 1, 3); return true;
    case 0x104: take_bytes(to, from, rows, columns, 1, 4); return true;
    case 0x202: take_bytes(to, from, rows, columns, 2, 2); return true;
    case 0x203: take_bytes(to, from, rows, columns, 2, 3); return true;
    case 0x204: take_bytes(to, from, rows, columns, 2, 4); return true;
    case 0x402: take_words(to, from, rows, columns, 2); return true;
    case 0x403: take_words(to, from, rows, columns, 3); return true;
    case 0x404:
    case 0x400: take_words(to, from, rows, columns, step); return true;
    default: return false;
    }
}
#else
/* Four lanes gain too little. */
static bool gather_nearby(bz_tile_block to, bz_tile_lookup from, int64_t rows, int64_t columns) {
    (void)to, (void)from, (void)rows, (void)columns;
    return false;
}

static bool copy(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int64_t size) {
    (void)to, (void)from, (void)rows, (void)columns, (void)size;
    return false;
}
#endif

static bool gather(bz_tile_block to, const bz_tile_lookup *from, int64_t rows, int64_t columns, int64_t size) {
    if (size != WORD || columns < BZ_LANES || (uintptr_t)from->data % WORD != 0)
        return false;
    if (from->per_row != 1 || from->of_rows || rows < BZ_LANES / 2)
        return gather_nearby(to, *from, rows, columns);
    gather_transposed(to, *from, rows, columns);
    return true;
}

const bz_move_primitives BZ_ISA_NAME(bz_tile_moves) = {copy, gather};
