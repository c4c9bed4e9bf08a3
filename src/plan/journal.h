/* What a run has overwritten of its state, so that a failure can take it back. Only the host's memory can be kept at no
 * cost, since only there do we know, before a scatter runs, where it will write. */
#ifndef BZ_PLAN_JOURNAL_H
#define BZ_PLAN_JOURNAL_H

#include "base/memory.h"
#include "base/tensor.h"

/* Zero is empty, and only notes that state was written. */
typedef struct bz_journal {
    /* NULL, or for each output of the plan in hand, how many of its first bytes are to be kept. They are on the host.
     */
    const size_t *old_bytes;
    bool has_written; /* the plan in hand has begun to write state */
    BZ_LIST(char) log;
} bz_journal;

/* Keeps the first `old_bytes` of `state`. */
bool bz_journal_keep(bz_journal *journal, void *state, size_t old_bytes, bz_error *err);
/* Keeps those of them that a scatter along `axis` can reach. `state` is dense. */
bool bz_journal_keep_scattered(bz_journal *journal, const bz_tensor *state, size_t old_bytes, int axis,
                               const bz_tensor *indices, bz_error *err);
/* Both leave it empty. */
void bz_journal_undo(bz_journal *journal);
static inline void bz_journal_forget(bz_journal *journal) { journal->log.count = 0; }

#endif
