/* Writing a Caffe2 init net and predict net. */
#ifndef BZ_FORMATS_CAFFE2_WRITE_H
#define BZ_FORMATS_CAFFE2_WRITE_H

#include "base/text.h"
#include "ir/model.h"
#include "os/file.h"

/* Two NetDefs in their binary form. Zero is empty. */
typedef struct bz_caffe2_pair {
    bz_text init, predict;
} bz_caffe2_pair;

/* Whether one of Caffe2's fills can give exactly these elements. */
bool bz_caffe2_can_fill(const bz_tensor *tensor, bool quantised);
/* Adds such a fill to the init net. `quantisation` is NULL, or holds the scale and the zero point. */
void bz_caffe2_add_fill(bz_caffe2_pair *pair, const char *name, const bz_tensor *tensor, const bz_tensor *quantisation);
/* Lists a blob among the predict net's external inputs. */
void bz_caffe2_add_input(bz_caffe2_pair *pair, const char *name);
/* Makes the predict net a copy of a binary or text net, but for its external inputs. */
bool bz_caffe2_copy_net(bz_caffe2_pair *pair, bz_span net, bz_error *err);
/* Makes both nets from a model of Caffe2's operators that has no subgraphs. Names are made distinct. */
bool bz_caffe2_add_model(bz_caffe2_pair *pair, const bz_model *model, bz_error *err);

/* Writes both files or neither. Messages begin with the path. */
bool bz_caffe2_pair_write(const bz_caffe2_pair *pair, const char *init_path, const char *predict_path, bz_error *err);
void bz_caffe2_pair_free(bz_caffe2_pair *pair);

#endif
