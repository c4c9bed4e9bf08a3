/* Each target takes any bytes, and says whether it accepted them. It aborts when a promise of the reader is broken.
 * seeds/NAME holds the starting files of fuzz_NAME; fuzz_run shares those of fuzz_model. */
#ifndef BZ_TESTS_FUZZ_TARGETS_H
#define BZ_TESTS_FUZZ_TARGETS_H

#include "base/file.h"
#include "base/value.h"

typedef bool fuzz_target(bz_span bytes, bz_error *err);

fuzz_target fuzz_model, fuzz_npy, fuzz_npz, fuzz_safetensors, fuzz_pb;
/* Loads a model and runs it on the CPU. */
fuzz_target fuzz_run;

/* Reads every byte, for the sanitizers to see. */
void fuzz_touch(const braze_value *value);

#endif
