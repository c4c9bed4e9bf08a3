/* Files of values: .npy, .npz, .safetensors and ONNX's .pb, recognised by their content. Values are copies. */
#ifndef BZ_FORMATS_TENSORS_TENSOR_FILE_H
#define BZ_FORMATS_TENSORS_TENSOR_FILE_H

#include "base/tensors/bundle.h"
#include "ir/model.h"
#include "os/file.h"

/* Both add to `bundle`. `declared` may be NULL. It settles what a file leaves open: whether a .pb holds a tensor, a
 * sequence, a map or an optional, and the type of an .npy of raw bytes, which is how NumPy saves bfloat16. */
bool bz_tensor_file_parse(bz_span contents, const bz_declared *declared, bz_bundle *bundle, bz_error *err);
/* Messages begin with the path. */
bool bz_tensor_file_read(const char *path, const bz_declared *declared, bz_bundle *bundle, bz_error *err);

/* The formats one by one. Writers take host values, and leave the path to the caller's message. */

braze_value *bz_npy_parse(bz_span contents, braze_dtype raw_type, bz_error *err);
/* Elements are written as bz_npy_type. Strings are Unicode, or bytes if one is not UTF-8. */
bool bz_npy_write(const char *path, const bz_tensor *tensor, bz_error *err);
bool bz_npz_parse(bz_span contents, braze_dtype raw_type, bz_bundle *bundle, bz_error *err);
bool bz_safetensors_parse(bz_span contents, bz_bundle *bundle, bz_error *err);
bool bz_safetensors_has(braze_dtype type);
/* Every value must be a tensor of a type that the format has. */
bool bz_safetensors_write(const char *path, const bz_bundle *bundle, bz_error *err);
bool bz_onnx_value_parse(bz_span contents, const bz_declared *declared, bz_bundle *bundle, bz_error *err);
/* As a TensorProto, SequenceProto, MapProto or empty OptionalProto. */
bool bz_onnx_value_write(const char *path, const char *name, const braze_value *value, bz_error *err);

/* A host value with the elements of a dense tensor, which may be unaligned. Booleans become 0 or 1. */
braze_value *bz_value_from_stored(const bz_tensor *tensor, bz_error *err);

#endif
