/* Statuses, and onnxruntime's code for each of Braze's. */
#include "onnxruntime/layer.h"

struct OrtStatus {
    OrtErrorCode code;
    const char *message; /* follows it in memory */
};

OrtStatus ort_out_of_memory = {ORT_FAIL, "out of memory"};

OrtStatus *CreateStatus(OrtErrorCode code, const char *message) {
    size_t size = message ? strlen(message) : 0;
    OrtStatus *status = ort_new(1, sizeof *status + size + 1);
    if (!status)
        return &ort_out_of_memory;
    *status = (OrtStatus){code, memcpy(status + 1, message ? message : "", size)};
    return status;
}

OrtErrorCode GetErrorCode(const OrtStatus *status) { return status ? status->code : ORT_OK; }
const char *GetErrorMessage(const OrtStatus *status) { return status ? status->message : ""; }

void ReleaseStatus(OrtStatus *status) {
    if (status != &ort_out_of_memory)
        bz_free(status);
}

OrtStatus *ort_format_status(OrtErrorCode code, const char *format, ...) {
    bz_error err;
    va_list arguments;
    va_start(arguments, format);
    bz_error_set_list(&err, BRAZE_BAD_ARGUMENT, format, arguments);
    va_end(arguments);
    return CreateStatus(code, err.message);
}

OrtStatus *ort_status_of(braze_status status) {
    switch (status) {
    case BRAZE_OK: return NULL;
    case BRAZE_BAD_ARGUMENT:
    case BRAZE_BAD_INPUT: return CreateStatus(ORT_INVALID_ARGUMENT, braze_last_error());
    case BRAZE_UNSUPPORTED: return CreateStatus(ORT_NOT_IMPLEMENTED, braze_last_error());
    case BRAZE_DEVICE_FAILED: return CreateStatus(ORT_EP_FAIL, braze_last_error());
    default: return CreateStatus(ORT_FAIL, braze_last_error());
    }
}
