/* libFuzzer's entries, compiled once for each TARGET. */
#include "targets.h"

#include "base/hash.h"
#include "mutate.h"

#ifndef TARGET
#define TARGET fuzz_model
#endif

enum { TRIES = 50 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    bz_error err = {0};
    TARGET((bz_span){(const char *)bytes, size}, &err);
    return 0;
}

/* Changes of bytes suit a reader, but few of them leave a model that runs. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    bz_span message = {(const char *)bytes, size};
    fuzz_target *target = TARGET;
    size_t places = (target == fuzz_run ? seed % 8 != 0 : seed % 4 == 0) ? mutation_places(message) : 0;
    for (int i = 0; places && i < TRIES; i++) {
        bz_hash random = bz_hash_word((bz_hash){seed}, (uint64_t)i);
        bz_text out = {0};
        bool fits = mutate(message, random.low % places, (int)(random.high % MUTATIONS_OF_A_PLACE), &out);
        size_t changed = fits && out.size <= room ? out.size : 0;
        if (changed)
            memcpy(bytes, out.bytes, changed);
        bz_text_free(&out);
        if (changed)
            return changed;
    }
    return LLVMFuzzerMutate(bytes, size, room);
}
