/* The log has each piece's bytes followed by its place, and so is read from the end. */
#include "plan/journal.h"

#include <string.h>

typedef struct piece {
    char *at;
    size_t bytes, count, stride; /* `count` runs of `bytes` */
} piece;

static bool keep(bz_journal *journal, piece p, bz_error *err) {
    size_t end = journal->log.count + p.count * p.bytes + sizeof p;
    if (!bz_reserve(&journal->log.items, &journal->log.capacity, end, 1, err))
        return false;
    char *to = journal->log.items + journal->log.count;
    for (size_t i = 0; i < p.count; i++, to += p.bytes)
        memcpy(to, p.at + i * p.stride, p.bytes);
    memcpy(to, &p, sizeof p);
    journal->log.count = end;
    return true;
}

void bz_journal_undo(bz_journal *journal) {
    while (journal->log.count) {
        piece p;
        memcpy(&p, journal->log.items + journal->log.count - sizeof p, sizeof p);
        journal->log.count -= p.count * p.bytes + sizeof p;
        for (size_t i = 0; i < p.count; i++)
            memcpy(p.at + i * p.stride, journal->log.items + journal->log.count + i * p.bytes, p.bytes);
    }
}

bool bz_journal_keep(bz_journal *journal, void *state, size_t old_bytes, bz_error *err) {
    return old_bytes == 0 || keep(journal, (piece){state, old_bytes, 1}, err);
}

static int64_t index_at(const bz_tensor *indices, int64_t position) {
    int64_t offset = 0;
    for (int axis = indices->rank; axis-- > 0; position /= indices->dims[axis])
        offset += position % indices->dims[axis] * indices->strides[axis];
    return ((const int64_t *)indices->data)[offset];
}

/* An index stands for its whole slice of the state. Once those add up to more than the state, that is kept instead. */
bool bz_journal_keep_scattered(bz_journal *journal, const bz_tensor *state, size_t old_bytes, int axis,
                               const bz_tensor *indices, bz_error *err) {
    bz_tensor distinct = *indices;
    for (int i = 0; i < distinct.rank; i++)
        distinct.dims[i] = distinct.strides[i] ? distinct.dims[i] : bz_min(distinct.dims[i], 1);
    size_t run = (size_t)bz_dtype_size(state->type), runs = 1, start = journal->log.count;
    for (int i = 0; i < state->rank; i++) {
        runs *= i < axis ? (size_t)state->dims[i] : 1;
        run *= i > axis ? (size_t)state->dims[i] : 1;
    }
    int64_t length = state->dims[axis], count = bz_tensor_count(&distinct), previous = -1;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = index_at(&distinct, i);
        index += index < 0 ? length : 0;
        if (index < 0 || index >= length || index == previous || (size_t)index * run >= old_bytes)
            continue;
        if (journal->log.count - start > old_bytes) {
            journal->log.count = start;
            return bz_journal_keep(journal, state->data, old_bytes, err);
        }
        previous = index;
        if (!keep(journal, (piece){(char *)state->data + (size_t)index * run, run, runs, (size_t)length * run}, err))
            return false;
    }
    return true;
}
