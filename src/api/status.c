#include "api/status.h"

#include "engine/device.h"

#include <stdio.h>

static _Thread_local char last_error[1 << 14];

const char *braze_version(void) { return BRAZE_VERSION; }
const char *braze_last_error(void) { return last_error; }

void bz_set_last_error(const char *message) { snprintf(last_error, sizeof last_error, "%s", message); }

braze_status bz_status_of(bool done, const bz_error *err) {
    bz_budget_use(NULL);
    bz_device_leave();
    if (done)
        return BRAZE_OK;
    bz_set_last_error(err->message);
    return err->status;
}

braze_status bz_status_of_null(const char *function) {
    snprintf(last_error, sizeof last_error, "%s: an argument is NULL", function);
    return BRAZE_BAD_ARGUMENT;
}
