/* What a run has overwritten of its state, so that a failure can take it back. On the host it is copied before a
 * scatter runs. On a GPU the scatter's kernel notes it as it goes, in an undo log: see engine/engine.h. */
#ifndef BZ_PLAN_JOURNAL_H
#define BZ_PLAN_JOURNAL_H

#include "base/memory.h"
#include "engine/device.h"

/* A scatter that has been enqueued with an undo log. The addresses are the device's. */
typedef struct bz_logged_scatter {
    void *state;
    size_t old_bytes, element_bytes, entries;
    const void *positions, *values;
    braze_value *log; /* a reference to the memory of those two */
} bz_logged_scatter;

/* Zero is empty, and only notes that state was written. */
typedef struct bz_journal {
    /* NULL, or for each output of the plan in hand, how many of its first bytes are to be kept. They are on the host.
     */
    const size_t *old_bytes;
    bool has_written; /* the plan in hand has begun to write state */
    BZ_LIST(char) log;
    BZ_LIST(bz_logged_scatter) scatters;
} bz_journal;

/* Keeps the first `old_bytes` of `state`. */
bool bz_journal_keep(bz_journal *journal, void *state, size_t old_bytes, bz_error *err);
/* Keeps those of them that a scatter along `axis` can reach. `state` is dense. */
bool bz_journal_keep_scattered(bz_journal *journal, const bz_tensor *state, size_t old_bytes, int axis,
                               const bz_tensor *indices, bz_error *err);
/* Both leave it empty. Only a device can fail, and part of the state may then be old and part new. */
bool bz_journal_undo(bz_journal *journal, bz_stream *stream, bz_error *err);
void bz_journal_forget(bz_journal *journal);
void bz_journal_free(bz_journal *journal);

#endif
