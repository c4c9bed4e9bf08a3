/* The first elements of each line in stable order.
 *
 * Candidates collect in a buffer of twice as many as are wanted. Whenever it fills, it is sorted and cut back, and the
 * last survivor becomes the bar for later elements. So the top few of a long line cost about one comparison each. */
#include "backends/cpu/general/general.h"

#include <math.h>
#include <string.h>

enum { LEAST_ROOM = 64, INSERTED_RUN = 8 };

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

static void sort_lines(const void *state, int64_t first, int64_t end, int thread) {
    const bz_general *k = state;
    const bz_tensor *x = &k->launch->inputs[0], out = bz_general_result(k);
    int axis = k->node->as.sort.axis;
    int64_t length = x->dims[axis], wanted = out.dims[axis], room = room_for(wanted, length);
    uint64_t flip = k->node->as.sort.descending ? UINT64_MAX : 0;
    entry *entries = (entry *)((char *)k->launch->workspace + thread * k->scratch_bytes);
    bz_tensor lines = out;
    lines.dims[axis] = 1;
    for (int64_t line = first; line < end; line++) {
        int64_t start = bz_offset_at(x, lines.dims, lines.rank, line), count = 0;
        uint64_t bar = 0;
        for (int64_t at = 0; at < length; at++) {
            uint64_t key = key_at(x, start + at * x->strides[axis]) ^ flip;
            if (count == room) {
                merge_sort(entries, entries + room, count);
                count = wanted;
                bar = entries[wanted - 1].key;
            }
            if (at < room || key < bar)
                entries[count++] = (entry){key, at};
        }
        merge_sort(entries, entries + room, count);
        int64_t *positions = (int64_t *)out.data + bz_offset_at(&out, lines.dims, lines.rank, line);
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
