/* Writing a model, or part of one, in the format that it came in. */
#ifndef BZ_CONVERT_COPY_H
#define BZ_CONVERT_COPY_H

#include "convert/sketch.h"
#include "formats/caffe2/write.h"

/* The selection as a model of its own, which lives as long as `source` and the sketch. */
bool bz_extract(const braze_graph *source, const bz_selection *selection, bz_sketch *sketch, bz_model *part,
                bz_error *err);
/* A Caffe2 net as it is, and an init net with the present values of its weights. */
bool bz_pair_with_weights(const braze_graph *source, bz_sketch *sketch, bz_caffe2_pair *pair, bz_error *err);

#endif
