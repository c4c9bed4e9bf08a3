/* libFuzzer's entry, compiled once for each TARGET. */
#include "targets.h"

#ifndef TARGET
#define TARGET fuzz_model
#endif

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    bz_error err = {0};
    TARGET((bz_span){(const char *)bytes, size}, &err);
    return 0;
}
