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

/* Failures are rare, so the state is mended on the host. */
static bool undo_scatter(const bz_logged_scatter *s, bz_stream *stream, bz_error *err) {
    if (!s->entries)
        return true;
    const bz_device_calls *calls = stream->device->calls;
    size_t size = s->element_bytes;
    uint32_t *positions = bz_allocate(s->entries, sizeof *positions, err);
    char *values = bz_allocate(s->entries, size, err), *state = bz_allocate(s->old_bytes, 1, err);
    bool done = positions && values && state && bz_device_enter(stream->device, err) &&
                calls->copy(stream, positions, s->positions, s->entries * sizeof *positions, BZ_DEVICE_TO_HOST, err) &&
                calls->copy(stream, values, s->values, s->entries * size, BZ_DEVICE_TO_HOST, err) &&
                calls->copy(stream, state, s->state, s->old_bytes, BZ_DEVICE_TO_HOST, err);
    for (size_t i = s->entries; done && i-- > 0;)
        if (positions[i] != UINT32_MAX && positions[i] < s->old_bytes / size)
            memcpy(state + positions[i] * size, values + i * size, size);
    done =
        done && calls->copy(stream, s->state, state, s->old_bytes, BZ_HOST_TO_DEVICE, err) && calls->wait(stream, err);
    bz_free(positions);
    bz_free(values);
    bz_free(state);
    return done;
}

void bz_journal_forget(bz_journal *journal) {
    journal->log.count = 0;
    while (journal->scatters.count)
        bz_value_release(journal->scatters.items[--journal->scatters.count].log);
}

void bz_journal_free(bz_journal *journal) {
    bz_journal_forget(journal);
    bz_free(journal->log.items);
    bz_free(journal->scatters.items);
}

bool bz_journal_undo(bz_journal *journal, bz_stream *stream, bz_error *err) {
    bool done = true;
    for (size_t i = journal->scatters.count; done && i-- > 0;)
        done = undo_scatter(&journal->scatters.items[i], stream, err);
    while (journal->log.count) {
        piece p;
        memcpy(&p, journal->log.items + journal->log.count - sizeof p, sizeof p);
        journal->log.count -= p.count * p.bytes + sizeof p;
        for (size_t i = 0; i < p.count; i++)
            memcpy(p.at + i * p.stride, journal->log.items + journal->log.count + i * p.bytes, p.bytes);
    }
    bz_journal_forget(journal);
    return done;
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
