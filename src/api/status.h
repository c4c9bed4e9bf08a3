/* How public functions begin, and report failure. */
#ifndef BZ_API_STATUS_H
#define BZ_API_STATUS_H

#include "runtime/runtime.h"

/* Counts what this thread allocates against the model's memory limit, until bz_status_of. */
static inline void bz_begin(const braze_model *model) { bz_budget_use(bz_runtime_budget(model)); }
/* Ends a public call, and gives the thread its own GPU context back.
 * BRAZE_OK when `done`; otherwise keeps `err` for braze_last_error, and returns its status. */
braze_status bz_status_of(bool done, const bz_error *err);
/* Sets what braze_last_error gives, which may be longer than a bz_error holds. */
void bz_set_last_error(const char *message);
/* For a call that was given a NULL pointer. */
braze_status bz_status_of_null(const char *function);
/* Fails for memory that its DLPack producer has marked read-only. */
bool bz_check_writable(const braze_value *value, bz_error *err);

#endif
