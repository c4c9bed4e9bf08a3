/* ONNX's TensorProto, SparseTensorProto and TypeProto. */
#ifndef BZ_FORMATS_ONNX_TENSOR_H
#define BZ_FORMATS_ONNX_TENSOR_H

#include "formats/protobuf.h"
#include "formats/storage.h"
#include "ir/model.h"

/* A given file in this folder, where no real one may lie, holds the elements of the external tensor of its name. */
#define BZ_GIVEN_WEIGHTS "/weights/"

/* The tensor points into `bytes`, or into what `storage` owns. */
bool bz_onnx_read_tensor(bz_storage *storage, bz_span bytes, bz_tensor *tensor, bz_span *name, bz_error *err);
/* The same, made dense. */
bool bz_onnx_read_sparse_tensor(bz_storage *storage, bz_span bytes, bz_tensor *tensor, bz_span *name, bz_error *err);
/* Of a sequence or a map, the type and the shape are those of the tensors inside. */
bool bz_onnx_read_type(bz_storage *storage, bz_span bytes, bz_declared *declared, bz_error *err);
bool bz_onnx_read_dtype(int64_t number, braze_dtype *type, bz_error *err);

/* Appends a dense host tensor. */
void bz_onnx_write_tensor(bz_text *out, const char *name, const bz_tensor *tensor);

#endif
