/* Reading a model from a file, whose format is recognised by its content. */
#ifndef BZ_FORMATS_MODEL_FILE_H
#define BZ_FORMATS_MODEL_FILE_H

#include "formats/storage.h"
#include "ir/model.h"

/* Maps private copies of the file and its external data, into which weights point. Messages begin with the path. */
bz_model *bz_model_open(const char *path, bz_error *err);
/* From `path`, or else from a copy of `bytes`. */
bz_model *bz_model_read(const char *path, bz_span bytes, bz_model_parts parts, bz_error *err);
/* From a path but without the copies, to describe a model and close it at once. */
bz_model *bz_model_peek(const char *path, bz_model_parts parts, bz_error *err);
/* From a copy of `bytes`. */
bz_model *bz_model_parse(const void *bytes, size_t size, bz_error *err);
/* Takes the mapped pages out of this process's memory. They come back from the page cache when next read. */
void bz_model_shed_pages(const bz_model *model);
/* The model's own file, without its external data. An .ort file comes as ONNX. */
braze_string bz_model_bytes(const bz_model *model);
/* For what is to last as long as the model. */
bz_arena *bz_model_arena(bz_model *model);
void bz_model_close(bz_model *model);

#endif
