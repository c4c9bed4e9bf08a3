/* Each target takes any bytes, and says whether it accepted them. It aborts when a promise of the reader is broken.
 * seeds/NAME holds the starting files of fuzz_NAME. */
#ifndef BZ_TESTS_FUZZ_TARGETS_H
#define BZ_TESTS_FUZZ_TARGETS_H

#include "base/value.h"
#include "os/file.h"

typedef bool fuzz_target(bz_span bytes, bz_error *err);

fuzz_target fuzz_protobuf, fuzz_model, fuzz_ort, fuzz_net, fuzz_net_text, fuzz_minidb;
fuzz_target fuzz_npy, fuzz_npz, fuzz_safetensors, fuzz_pb;
fuzz_target fuzz_cache_entry, fuzz_cache_file;
/* Loads an ONNX model or a Caffe2 net, and runs it on the CPU. Its own seeds are models that once crashed it. */
fuzz_target fuzz_run;
/* The same with no memory limit, whose own records would be half of all allocations. */
fuzz_target fuzz_run_unlimited;
/* Converts a model to the other format, and an ONNX one back again; with a memory limit, and without. */
fuzz_target fuzz_convert, fuzz_convert_unlimited;

/* These read every byte, for the sanitizers to see. */
void fuzz_touch(const braze_value *value);
void fuzz_touch_bytes(const void *bytes, size_t size);

_Noreturn void fuzz_abort(const char *promise);
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(#condition))

#endif
