"""A model without its large weights is small enough to take anywhere, and seeded ones can stand in for them there."""

import json
import math

import numpy as np
import onnx

LARGE = 4096  # elements; smaller tensors may be shapes, windows or scales


def strip_weights(model):
    """Each large weight gives way to a note of its statistics."""
    for weight in model.graph.initializer:
        if math.prod(weight.dims) >= LARGE:
            x = onnx.numpy_helper.to_array(weight).astype(np.float64)
            note = json.dumps({"mean": x.mean(), "deviation": x.std(), "range": [x.min(), x.max()]})
            weight.CopyFrom(
                onnx.TensorProto(name=weight.name, data_type=weight.data_type, dims=weight.dims, doc_string=note)
            )
    return model


def seed_weights(outline):
    random = np.random.default_rng(0)
    for weight in outline.graph.initializer:
        if math.prod(weight.dims) >= LARGE:
            note = json.loads(weight.doc_string)
            x = random.normal(note["mean"], note["deviation"], weight.dims).clip(*note["range"])
            weight.raw_data = x.astype(onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)).tobytes()
    return outline
