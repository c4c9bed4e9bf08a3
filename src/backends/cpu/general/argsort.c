/* The first elements of each line in stable order.
 *
 * Candidates collect in a buffer of twice as many as are wanted. Whenever it fills, it is sorted and cut back, and the
 * last survivor becomes the bar for later elements. A few are instead kept in order all along. So the top of a long
 * line costs about one comparison for each element, which for float32 is made on vectors. */
#include "backends/cpu/general/general.h"

#include <math.h>
#include <string.h>

enum { LEAST_ROOM = 64, INSERTED_RUN = 8, MOST_INSERTED = 16, BLOCK = 32, FEW = 4 };

typedef struct entry {
    uint64_t key; /* ascends as the elements are to */
    int64_t position;
} entry;

static uint64_t key_of_real(double x) {
    uint64_t bits;
    x += 0.0; /* makes the zeros equal */
    memcpy(&bits, &x, sizeof bits);
    return isnan(x) ? UINT64_MAX : bits ^ (-(bits >> 63) | (uint64_t)1 << 63);
}

static uint64_t key_at(const bz_tensor *x, int64_t offset) {
    switch (x->type) {
    case BRAZE_FLOAT32: return key_of_real(((const float *)x->data)[offset]);
    case BRAZE_FLOAT64: return key_of_real(((const double *)x->data)[offset]);
    case BRAZE_INT32: return (uint64_t)((int64_t)((const int32_t *)x->data)[offset] - INT32_MIN);
    case BRAZE_INT64: return ((const uint64_t *)x->data)[offset] ^ (uint64_t)1 << 63;
    default: return ((const uint64_t *)x->data)[offset];
    }
}

static void insertion_sort(entry *entries, int64_t count) {
    for (int64_t next = 1; next < count; next++) {
        entry moving = entries[next];
        int64_t at = next;
        for (; at > 0 && entries[at - 1].key > moving.key; at--)
            entries[at] = entries[at - 1];
        entries[at] = moving;
    }
}

/* `spare` has room for half of the entries. */
static void merge_sort(entry *entries, entry *spare, int64_t count) {
    if (count <= INSERTED_RUN) {
        insertion_sort(entries, count);
        return;
    }
    int64_t half = count / 2;
    merge_sort(entries, spare, half);
    merge_sort(entries + half, spare, count - half);
    memcpy(spare, entries, (size_t)half * sizeof *spare);
    const entry *left = spare, *right = entries + half;
    entry *out = entries;
    while (left < spare + half && right < entries + count) {
        bool takes_right = right->key < left->key;
        *out++ = *(takes_right ? right : left);
        right += takes_right;
        left += !takes_right;
    }
    memcpy(out, left, (size_t)(spare + half - left) * sizeof *left);
}

static int64_t room_for(int64_t wanted, int64_t length) { return bz_min(bz_max(2 * wanted, LEAST_ROOM), length); }

typedef struct line {
    const bz_tensor *x;
    int64_t start, step, length;
    uint64_t flip; /* all ones when descending */
} line;

static entry entry_at(const line *l, int64_t at) {
    return (entry){key_at(l->x, l->start + at * l->step) ^ l->flip, at};
}

/* The first position from `at` on whose element may come before that at `bar`, or the length. Whole blocks are tried
 * where such elements are expected to be `rare`. */
static inline int64_t next_candidate(const line *l, int64_t at, int64_t bar, bool rare) {
    if (l->x->type != BRAZE_FLOAT32)
        return at;
    const float *x = (const float *)l->x->data + l->start;
    float sign = l->flip ? 1 : -1, limit = sign * x[bar * l->step];
    for (; rare && l->step == 1 && at + BLOCK <= l->length; at += BLOCK) {
        int32_t behind = 0;
        for (int i = 0; i < BLOCK; i++)
            behind += sign * x[at + i] <= limit;
        if (behind < BLOCK)
            break;
    }
    while (at < l->length && sign * x[at * l->step] <= limit)
        at++;
    return at;
}

/* In a short line, a new best is too frequent to predict. So each element passes all places, with no branch. The key
 * of a float32 leaves room for the position below it. */
static inline __attribute__((always_inline)) void select_few(const line *l, entry *entries, int64_t end, int wanted) {
    const float *x = (const float *)l->x->data + l->start;
    uint64_t best[FEW] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX};
    for (int64_t at = 0; at < end; at++) {
        float number = x[at * l->step] + 0.0F;
        uint32_t bits;
        memcpy(&bits, &number, sizeof bits);
        bits = (bits ^ (-(bits >> 31) | 1U << 31)) | -(uint32_t)(isnan(number) != 0);
        uint64_t moving = (bits ^ l->flip) << 32 | (uint64_t)at;
        _Pragma("GCC unroll 4") for (int i = 0; i < wanted; i++) {
            uint64_t first = moving < best[i] ? moving : best[i];
            moving ^= best[i] ^ first;
            best[i] = first;
        }
    }
    for (int i = 0; i < wanted; i++)
        entries[i] = entry_at(l, (uint32_t)best[i]);
}

static void select_by_insertion(const line *l, entry *entries, int64_t wanted) {
    int64_t at = wanted;
    if (l->x->type == BRAZE_FLOAT32 && wanted <= FEW && l->length >= FEW) {
        int places = wanted <= 2 ? 2 : FEW;
        at = bz_min(l->length, (int64_t)BLOCK * places);
        if (places == 2)
            select_few(l, entries, at, 2);
        else
            select_few(l, entries, at, FEW);
    } else {
        for (int64_t i = 0; i < wanted; i++)
            entries[i] = entry_at(l, i);
        insertion_sort(entries, wanted);
    }
    for (; (at = next_candidate(l, at, entries[wanted - 1].position, at >= BLOCK * wanted)) < l->length; at++) {
        entry moving = entry_at(l, at);
        int64_t place = wanted;
        for (; place > 0 && entries[place - 1].key > moving.key; place--)
            if (place < wanted)
                entries[place] = entries[place - 1];
        if (place < wanted)
            entries[place] = moving;
    }
}

static void select_by_cuts(const line *l, entry *entries, int64_t wanted) {
    int64_t room = room_for(wanted, l->length), count = room;
    for (int64_t at = 0; at < room; at++)
        entries[at] = entry_at(l, at);
    for (int64_t at = room; at < l->length;) {
        merge_sort(entries, entries + room, count);
        entry bar = entries[wanted - 1];
        for (count = wanted;
             count < room && (at = next_candidate(l, at, bar.position, at >= BLOCK * wanted)) < l->length; at++) {
            entries[count] = entry_at(l, at);
            count += entries[count].key < bar.key;
        }
    }
    merge_sort(entries, entries + room, count);
}

static void sort_lines(const void *state, int64_t first, int64_t end, int thread) {
    const bz_general *k = state;
    const bz_tensor *x = &k->launch->inputs[0], out = bz_general_result(k);
    int axis = k->node->as.sort.axis;
    int64_t wanted = out.dims[axis];
    line l = {x, 0, x->strides[axis], x->dims[axis], k->node->as.sort.descending ? UINT64_MAX : 0};
    entry *entries = (entry *)((char *)k->launch->workspace + thread * k->scratch_bytes);
    bz_tensor lines = out;
    lines.dims[axis] = 1;
    for (int64_t index = first; index < end; index++) {
        l.start = bz_offset_at(x, lines.dims, lines.rank, index);
        (wanted <= MOST_INSERTED ? select_by_insertion : select_by_cuts)(&l, entries, wanted);
        int64_t *positions = (int64_t *)out.data + bz_offset_at(&out, lines.dims, lines.rank, index);
        for (int64_t at = 0; at < wanted; at++)
            positions[at * out.strides[axis]] = entries[at].position;
    }
}

static void run(const bz_general *k) {
    int axis = k->node->as.sort.axis;
    bz_tensor out = bz_general_result(k);
    bz_share_range(k->pool, bz_tensor_count(&out) / out.dims[axis],
                   4 * k->launch->inputs[0].dims[axis] + 64 * out.dims[axis], sort_lines, k);
}

static int64_t scratch(const bz_problem *p) {
    int axis = p->anchor->as.sort.axis;
    int64_t room = room_for(bz_dim_bound(p->graph, bz_size(p->anchor, axis)),
                            bz_dim_bound(p->graph, bz_size(p->inputs[0].value, axis)));
    return (room + room / 2) * (int64_t)sizeof(entry);
}

const bz_general_method bz_general_argsort = {"merge sort", .reads_strides = true, .run = run, .scratch = scratch};
