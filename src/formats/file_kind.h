/* Tells what a file is by its first bytes, so that one of the wrong kind is named for what it is. */
#ifndef BZ_FORMATS_FILE_KIND_H
#define BZ_FORMATS_FILE_KIND_H

#include "os/file.h"

bool bz_is_npy(bz_span contents);
bool bz_is_npz(bz_span contents);
bool bz_is_safetensors(bz_span contents);
bool bz_is_lfs_pointer(bz_span contents);

/* For a file that could not be read as `expected` ("an ONNX model"). If it is recognisably something else, `err`
 * says so instead, with advice, and the result is true. */
bool bz_explain_wrong_kind(bz_span contents, const char *expected, braze_status status, bz_error *err);

#endif
