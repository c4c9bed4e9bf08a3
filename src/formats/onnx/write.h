/* Writing any model of ONNX's operators as an ONNX file. */
#ifndef BZ_FORMATS_ONNX_WRITE_H
#define BZ_FORMATS_ONNX_WRITE_H

#include "ir/model.h"

/* Writes the main graph and what it uses. Names are made distinct, and all initializers go into the main graph, whose
 * inputs and outputs should be declared. Messages leave the path to the caller. */
bool bz_onnx_write_model(const bz_model *model, const char *path, bz_error *err);

#endif
