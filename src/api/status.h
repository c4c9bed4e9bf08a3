/* How public functions report failure. */
#ifndef BZ_API_STATUS_H
#define BZ_API_STATUS_H

#include "base/error.h"

/* BRAZE_OK when `done`; otherwise keeps `err` for braze_last_error, and returns its status. */
braze_status bz_finish(bool done, const bz_error *err);
/* For a call that was given a NULL pointer. */
braze_status bz_finish_null(const char *function);

#endif
