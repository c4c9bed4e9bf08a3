/* NonZero and Compress. One pass notes a bit for each element and counts them, and a second visits the bits that are
 * set. Threads share out chunks, whose counts tell where each one writes. */
#include "lower/ops/common/strings.h"
#include "lower/ops/cpu/cpu.h"
#include "lower/parallel.h"

enum { WORD = 64, CHUNK_WORDS = 256, CHUNK = WORD * CHUNK_WORDS };

typedef struct selection {
    const bz_tensor *x;
    int64_t count, chunks;
    uint64_t *bits;
    int64_t *before; /* how many are set before each chunk, and in all */
} selection;

bool bz_compacts(braze_dtype type) {
    static const braze_dtype types[] = {BRAZE_BOOL,     BRAZE_INT8,    BRAZE_UINT8,  BRAZE_INT16,  BRAZE_UINT16,
                                        BRAZE_INT32,    BRAZE_UINT32,  BRAZE_INT64,  BRAZE_UINT64, BRAZE_FLOAT16,
                                        BRAZE_BFLOAT16, BRAZE_FLOAT32, BRAZE_FLOAT64};
    bool found = false;
    for (size_t i = 0; i < BZ_COUNT(types); i++)
        found |= types[i] == type;
    return found;
}

/* A bit for each of WORD elements that is not zero. `sign` is 1 for floats, whose top bit is shifted out. */
static uint64_t word_of(const void *from, int size, int sign) {
    uint8_t set[WORD];
    for (int i = 0; size == 1 && i < WORD; i++)
        set[i] = ((const uint8_t *)from)[i] != 0;
    for (int i = 0; size == 2 && i < WORD; i++)
        set[i] = (((const uint16_t *)from)[i] & UINT16_MAX >> sign) != 0;
    for (int i = 0; size == 4 && i < WORD; i++)
        set[i] = ((const uint32_t *)from)[i] << sign != 0;
    for (int i = 0; size == 8 && i < WORD; i++)
        set[i] = ((const uint64_t *)from)[i] << sign != 0;
    uint64_t word = 0, bytes;
    _Pragma("GCC unroll 8") for (int i = 0; i < WORD; i += 8) {
        memcpy(&bytes, set + i, sizeof bytes);
        word |= bytes * 0x0102040810204080 >> 56 << i; /* the product gathers each byte's bit in the top one */
    }
    return word;
}

static void mark_chunk(const void *state, int64_t chunk, void *scratch) {
    const selection *s = state;
    int size = (int)bz_dtype_size(s->x->type), sign = bz_is_float(s->x->type);
    int64_t found = 0;
    for (int64_t at = chunk * CHUNK, end = bz_min(at + CHUNK, s->count); at < end; at += WORD) {
        const void *from = (const char *)s->x->data + at * size;
        if (end - at < WORD)
            from = memcpy(memset(scratch, 0, (size_t)WORD * size), from, (size_t)((end - at) * size));
        uint64_t word = s->bits[at / WORD] = word_of(from, size, sign);
        found += word ? __builtin_popcountll(word) : 0;
    }
    s->before[chunk + 1] = found;
}

/* The caller frees `bits`, which is NULL after rejecting. */
static selection select_nonzero(bz_site *n, const bz_tensor *x) {
    selection s = {x, bz_tensor_count(x), bz_ceil_div(bz_tensor_count(x), CHUNK)};
    int64_t words = bz_ceil_div(s.count, WORD);
    if (!(s.bits = bz_host_allocate(n, (size_t)(words + s.chunks + 1), sizeof *s.bits)))
        return s;
    s.before = (int64_t *)s.bits + words;
    bz_host_share(n, s.chunks, CHUNK / 2, WORD * sizeof(uint64_t), mark_chunk, &s);
    for (int64_t i = 0; i < s.chunks; i++)
        s.before[i + 1] += s.before[i];
    return s;
}

static int64_t count_in(const selection *s, int64_t chunk) { return s->before[chunk + 1] - s->before[chunk]; }

static void list_positions(const selection *s, int64_t chunk, int64_t *to) {
    for (int64_t at = chunk * CHUNK, end = bz_min(at + CHUNK, s->count); at < end; at += WORD)
        for (uint64_t word = s->bits[at / WORD]; word; word &= word - 1)
            *to++ = at + __builtin_ctzll(word);
}

typedef struct compaction {
    selection chosen;
    const bz_tensor *x, *y;
    int64_t *positions;           /* for Compress, which sees x as [outer, length, bytes] */
    int64_t outer, length, bytes; /* and copies `piece` slices in each task */
    int64_t piece;
} compaction;

/* The row of the last coordinates first holds the positions. Those of one line share the other coordinates. */
static void locate_chunk(const void *state, int64_t chunk, void *scratch) {
    (void)scratch;
    const compaction *c = state;
    int last = c->x->rank - 1;
    const int64_t *dims = c->x->dims;
    int64_t total = c->y->dims[1], count = count_in(&c->chosen, chunk), width = dims[last];
    int64_t *first = (int64_t *)c->y->data + c->chosen.before[chunk], *positions = first + last * total;
    int64_t coordinates[BZ_MAX_RANK] = {0}, line_start = 0;
    list_positions(&c->chosen, chunk, positions);
    for (int64_t i = 0; last > 0 && i < count;) {
        int64_t from = i, carry = (positions[i] - line_start) / width;
        line_start += carry * width;
        for (int axis = last - 1; axis >= 0 && carry; axis--) {
            int64_t sum = coordinates[axis] + carry;
            carry = sum < dims[axis] ? 0 : sum / dims[axis];
            coordinates[axis] = sum - carry * dims[axis];
        }
        for (; i < count && positions[i] < line_start + width; i++)
            positions[i] -= line_start;
        for (int axis = 0; axis < last; axis++)
            for (int64_t j = from, coordinate = coordinates[axis]; j < i; j++)
                first[axis * total + j] = coordinate;
    }
}

static bool has_only_numbers(bz_site *n) {
    bool has = true;
    for (int i = 0; i < n->node->inputs.count; i++)
        has &= bz_value_is_numeric(bz_host_in(n, i));
    if (!has)
        bz_host_on_strings(n);
    return has;
}

void bz_host_nonzero(bz_site *n) {
    if (!has_only_numbers(n))
        return;
    const bz_tensor *x = &bz_host_in(n, 0)->tensor;
    compaction c = {select_nonzero(n, x), x};
    if (!c.chosen.bits)
        return;
    int64_t total = c.chosen.before[c.chosen.chunks];
    braze_value *y = bz_host_create_unset(n, BRAZE_INT64, 2, (int64_t[]){x->rank, total});
    if (y && x->rank > 0 && total > 0) {
        c.y = &y->tensor;
        bz_host_share(n, c.chosen.chunks, CHUNK_WORDS + 4 * total / c.chosen.chunks, 0, locate_chunk, &c);
    }
    bz_host_out(n, 0, y);
    bz_free(c.chosen.bits);
}

static void list_chunk(const void *state, int64_t chunk, void *scratch) {
    (void)scratch;
    const compaction *c = state;
    list_positions(&c->chosen, chunk, c->positions + c->chosen.before[chunk]);
}

static inline __attribute__((always_inline)) void copy_slices(char *to, const char *from, const int64_t *positions,
                                                              int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * bytes, from + positions[i] * bytes, (size_t)bytes);
}

static void copy_any_slices(char *to, const char *from, const int64_t *positions, int64_t count, int64_t bytes) {
    switch (bytes) {
    case 1: copy_slices(to, from, positions, count, 1); break;
    case 2: copy_slices(to, from, positions, count, 2); break;
    case 4: copy_slices(to, from, positions, count, 4); break;
    case 8: copy_slices(to, from, positions, count, 8); break;
    default: copy_slices(to, from, positions, count, bytes); break;
    }
}

/* With one line of small slices, a list of all positions would be larger than the result. */
static void copy_chunk(const void *state, int64_t chunk, void *scratch) {
    const compaction *c = state;
    list_positions(&c->chosen, chunk, scratch);
    copy_any_slices((char *)c->y->data + c->chosen.before[chunk] * c->bytes, c->x->data, scratch,
                    count_in(&c->chosen, chunk), c->bytes);
}

static void copy_piece(const void *state, int64_t piece, void *scratch) {
    (void)scratch;
    const compaction *c = state;
    int64_t total = c->chosen.before[c->chosen.chunks], at = piece * c->piece;
    for (int64_t end = bz_min(at + c->piece, c->outer * total), count; at < end; at += count) {
        count = bz_min(end - at, total - at % total);
        copy_any_slices((char *)c->y->data + at * c->bytes,
                        (const char *)c->x->data + at / total * c->length * c->bytes, c->positions + at % total, count,
                        c->bytes);
    }
}

static void copy_chosen(bz_site *n, compaction *c, int64_t total) {
    enum { PIECE_BYTES = 1 << 16, SMALL_SLICE = 64 };
    const selection *s = &c->chosen;
    if (c->outer == 1 && c->bytes <= SMALL_SLICE) {
        bz_host_share(n, s->chunks, 4 * total / s->chunks, bz_min(total, CHUNK) * (int64_t)sizeof(int64_t), copy_chunk,
                      c);
        return;
    }
    c->positions = bz_host_allocate(n, (size_t)total, sizeof *c->positions);
    c->piece = bz_ceil_div(PIECE_BYTES, c->bytes);
    bz_host_share(n, s->chunks, 4 * total / s->chunks, 0, list_chunk, c);
    bz_host_share(n, bz_ceil_div(c->outer * total, c->piece), PIECE_BYTES / 4, 0, copy_piece, c);
    bz_free(c->positions);
}

void bz_host_compress(bz_site *n) {
    if (!has_only_numbers(n))
        return;
    bz_tensor x = bz_host_in(n, 0)->tensor;
    if (!bz_attribute_find(n, "axis", BZ_ATTRIBUTE_INTS))
        x = bz_tensor_dense(x.type, 1, (int64_t[]){bz_tensor_count(&x)}, x.data);
    int axis = bz_host_axis(n, bz_attribute_int(n, "axis", 0), x.rank);
    compaction c = {select_nonzero(n, &bz_host_in(n, 1)->tensor), &x, .outer = 1, .length = x.dims[axis],
                    .bytes = bz_dtype_size(x.type)};
    if (!c.chosen.bits)
        return;
    for (int64_t i = c.length; i < c.chosen.count && !bz_rejected(n); i++)
        if (c.chosen.bits[i / WORD] >> i % WORD & 1)
            bz_reject(n, BRAZE_BAD_INPUT,
                      "an index is out of range: the condition chooses slice %" PRId64 " of %" PRId64, i, c.length);
    int64_t dims[BZ_MAX_RANK], total = c.chosen.before[c.chosen.chunks];
    for (int i = 0; i < x.rank; i++) {
        dims[i] = i == axis ? total : x.dims[i];
        *(i < axis ? &c.outer : &c.bytes) *= i == axis ? 1 : x.dims[i];
    }
    braze_value *y = bz_host_create_unset(n, x.type, x.rank, dims);
    if (y && bz_tensor_count(&y->tensor) > 0) {
        c.y = &y->tensor;
        copy_chosen(n, &c, total);
    }
    bz_host_out(n, 0, y);
    bz_free(c.chosen.bits);
}
