#include "backends/cpu/tile/block.h"

#include "backends/cpu/vector.h"

#include <stdlib.h>

enum {
    SHORT_ROW = 12, /* below this many columns, it is quicker to walk down each of them */
    CACHE_WAYS = 8,
    PIECE = 16,     /* bytes that every processor moves at once */
    LONG_RUN = 256, /* bytes from which a call of memcpy pays */
};

static bz_tile_block turned(bz_tile_block b) { return (bz_tile_block){b.data, b.step, b.pitch}; }

/* At least one piece long. The last piece overlaps the one before it. */
BZ_INLINE void copy_run(char *to, const char *from, int64_t from_advances, int64_t bytes) {
    for (int64_t at = 0; at < bytes - PIECE; at += PIECE)
        memcpy(to + at, from + at * from_advances, PIECE);
    memcpy(to + bytes - PIECE, from + (bytes - PIECE) * from_advances, PIECE);
}

BZ_INLINE void fill_rows(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        uint64_t element = 0;
        memcpy(&element, from.data + row * from.pitch, (size_t)size);
        element *= UINT64_MAX / (UINT64_MAX >> (64 - 8 * size));
        const uint64_t piece __attribute__((vector_size(PIECE))) = {element, element};
        if (element == 0 && columns * size >= LONG_RUN)
            memset(to.data + row * to.pitch, 0, (size_t)(columns * size));
        else
            copy_run(to.data + row * to.pitch, (const char *)&piece, 0, columns * size);
    }
}

BZ_INLINE void copy_elements(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t columns, int64_t size) {
    if (to.step == size && from.step == 0 && columns * size >= PIECE) {
        fill_rows(to, from, rows, columns, size);
        return;
    }
    /* Columns that lie far apart are taken a few at a time, since they may all fall into one set of the cache. */
    int64_t band = rows > 1 && (llabs(from.step) >= LONG_RUN || to.step >= LONG_RUN) ? CACHE_WAYS : columns;
    for (int64_t left = 0; left < columns; left += band) {
        int64_t right = bz_min(left + band, columns);
        for (int64_t row = 0; row < rows; row++) {
            char *out = to.data + row * to.pitch;
            const char *in = from.data + row * from.pitch;
#pragma GCC unroll 4
            for (int64_t column = left; column < right; column++)
                memcpy(out + column * to.step, in + column * from.step, (size_t)size);
        }
    }
}

static void copy_rows(bz_tile_block to, bz_tile_block from, int64_t rows, int64_t bytes) {
    if (to.pitch == bytes && from.pitch == bytes) {
        memcpy(to.data, from.data, (size_t)(rows * bytes));
    } else if (to.pitch == bytes && from.pitch == 0 && bytes < LONG_RUN) { /* one row repeated, by doubling */
        memcpy(to.data, from.data, (size_t)bytes);
        for (int64_t done = bytes; done < rows * bytes; done *= 2)
            memcpy(to.data + done, to.data, (size_t)bz_min(done, rows * bytes - done));
    } else {
        for (int64_t row = 0; row < rows; row++) {
            if (bytes >= PIECE && bytes < LONG_RUN)
                copy_run(to.data + row * to.pitch, from.data + row * from.pitch, 1, bytes);
            else
                memcpy(to.data + row * to.pitch, from.data + row * from.pitch, (size_t)bytes);
        }
    }
}

void bz_tile_block_copy(const bz_vector_primitives *vectors, bz_tile_block to, bz_tile_block from, int64_t rows,
                        int64_t columns, int64_t size) {
    int64_t bytes = columns * size;
    bool in_runs = to.step == size && from.step == size;
    if (in_runs && (bytes >= PIECE || (to.pitch == bytes && (from.pitch == bytes || from.pitch == 0)))) {
        copy_rows(to, from, rows, bytes);
        return;
    }
    if (vectors->moves->copy(to, from, rows, columns, size))
        return;
    bool fills = to.step == size && from.step == 0 && bytes >= PIECE;
    bool roomy = rows >= vectors->lanes && columns >= vectors->lanes;
    if (!fills && rows > columns && columns < SHORT_ROW && !roomy) {
        bz_tile_block_copy(vectors, turned(to), turned(from), columns, rows, size);
    } else if (size == 4 && roomy && !fills && to.step == 4 && from.pitch == 4) {
        vectors->transpose(to.data, to.pitch, from.data, from.step, rows, columns);
    } else if (size == 4 && roomy && to.pitch == 4 && from.step == 4) {
        vectors->transpose(to.data, to.step, from.data, from.pitch, columns, rows);
    } else {
        switch (size) {
        case 1: copy_elements(to, from, rows, columns, 1); break;
        case 2: copy_elements(to, from, rows, columns, 2); break;
        case 4: copy_elements(to, from, rows, columns, 4); break;
        default: copy_elements(to, from, rows, columns, 8); break;
        }
    }
}

/* Rows of `bytes`, each as two pieces that may overlap. */
BZ_INLINE void gather_short_rows(bz_tile_block to, const bz_tile_lookup from, int64_t rows, int64_t bytes, int64_t size,
                                 size_t piece) {
    for (int64_t row = 0, last = bytes - (int64_t)piece; row < rows; row++) {
        const char *in = from.data + bz_lookup_row(&from, row) * size;
        memcpy(to.data + row * to.pitch, in, piece);
        memcpy(to.data + row * to.pitch + last, in + last, piece);
    }
}

static void gather_rows(bz_tile_block to, const bz_tile_lookup from, int64_t rows, int64_t bytes, int64_t size) {
    switch (63 - __builtin_clzll((uint64_t)bytes)) {
    case 0: gather_short_rows(to, from, rows, bytes, size, 1); break;
    case 1: gather_short_rows(to, from, rows, bytes, size, 2); break;
    case 2: gather_short_rows(to, from, rows, bytes, size, 4); break;
    case 3: gather_short_rows(to, from, rows, bytes, size, 8); break;
    case 4: gather_short_rows(to, from, rows, bytes, size, 16); break;
    case 5: gather_short_rows(to, from, rows, bytes, size, 32); break;
    case 6: gather_short_rows(to, from, rows, bytes, size, 64); break;
    default:
        for (int64_t row = 0; row < rows; row++)
            memcpy(to.data + row * to.pitch, from.data + bz_lookup_row(&from, row) * size, (size_t)bytes);
    }
}

BZ_INLINE void gather_elements(bz_tile_block to, const bz_tile_lookup from, int64_t rows, int64_t columns,
                               int64_t size) {
    for (int64_t row = 0; row < rows; row++) {
        char *out = to.data + row * to.pitch;
        const char *in = from.data + bz_lookup_row(&from, row) * size;
        if (from.of_columns && !from.per_column) {
#pragma GCC unroll 8
            for (int64_t column = 0; column < columns; column++)
                memcpy(out + column * size, in + from.of_columns[column] * size, (size_t)size);
            continue;
        }
        for (int64_t column = 0; column < columns; column++) {
            int64_t offset = column * from.per_column + (from.of_columns ? from.of_columns[column] : 0);
            memcpy(out + column * size, in + offset * size, (size_t)size);
        }
    }
}

void bz_tile_block_gather(const bz_vector_primitives *vectors, bz_tile_block to, const bz_tile_lookup *from,
                          int64_t rows, int64_t columns, int64_t size) {
    if (!from->of_columns && (from->per_column == 1 || columns == 1)) {
        gather_rows(to, *from, rows, columns * size, size);
    } else if (!from->of_columns && columns >= 2 * (int64_t)SHORT_ROW) {
        for (int64_t row = 0; row < rows; row++) {
            bz_tile_block line = {(char *)from->data + bz_lookup_row(from, row) * size, 0, from->per_column * size};
            bz_tile_block_copy(vectors, (bz_tile_block){to.data + row * to.pitch, 0, size}, line, 1, columns, size);
        }
    } else if (!from->of_columns || !vectors->moves->gather(to, from, rows, columns, size)) {
        switch (size) {
        case 1: gather_elements(to, *from, rows, columns, 1); break;
        case 2: gather_elements(to, *from, rows, columns, 2); break;
        case 4: gather_elements(to, *from, rows, columns, 4); break;
        default: gather_elements(to, *from, rows, columns, 8); break;
        }
    }
}
