/* onnxruntime's own format, .ort: an ONNX model as a FlatBuffer. It is read by way of the ModelProto that says the
 * same, so it gets all of that reader's checks, and can be trained, converted and saved as ONNX. */
#ifndef BZ_FORMATS_ORT_H
#define BZ_FORMATS_ORT_H

#include "base/text.h"
#include "formats/storage.h"

bool bz_is_ort(bz_span bytes);
/* Appends the ModelProto, which is charged to `storage`. The caller frees `out`, after a failure too. */
bool bz_ort_to_onnx(bz_storage *storage, bz_span bytes, bz_text *out, bz_error *err);

#endif
