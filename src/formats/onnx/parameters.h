/* An exporter's record of which initializers were the network's parameters. */
#ifndef BZ_FORMATS_ONNX_PARAMETERS_H
#define BZ_FORMATS_ONNX_PARAMETERS_H

#include "ir/model.h"

/* A buffer is any tensor that is known to be no parameter. One folded from both kinds is BZ_MIXED. */
typedef enum bz_recorded { BZ_UNRECORDED, BZ_PARAMETER, BZ_BUFFER, BZ_MIXED } bz_recorded;

/* An entry for each of the model's values, for bz_free. */
bz_recorded *bz_onnx_recorded_kinds(const bz_model *model, bz_error *err);

#endif
