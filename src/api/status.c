#include "api/status.h"

#include "engine/device.h"

static _Thread_local bz_error last_error;

const char *braze_version(void) { return BRAZE_VERSION; }
const char *braze_last_error(void) { return last_error.message; }

braze_status bz_finish(bool done, const bz_error *err) {
    bz_budget_use(NULL);
    bz_device_leave();
    if (done)
        return BRAZE_OK;
    last_error = *err;
    return err->status;
}

braze_status bz_finish_null(const char *function) {
    bz_error_set(&last_error, BRAZE_BAD_ARGUMENT, "%s: an argument is NULL", function);
    return last_error.status;
}
