/* Writing a trained model as ONNX. */
#ifndef BZ_FORMATS_ONNX_SAVE_H
#define BZ_FORMATS_ONNX_SAVE_H

#include "formats/tensors/tensor_file.h"

/* Writes the model's own file again, with `weights` in place of the main graph's initializers of those names. That
 * graph's other initializers come into the file too, and its batch norms and dropouts are set for inference. */
bool bz_onnx_save(const bz_model *model, const bz_bundle *weights, const char *path, bz_error *err);

#endif
