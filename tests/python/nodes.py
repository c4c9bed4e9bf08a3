"""Models of one node, and two independent ways to run them."""

import graphs
import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx import helper

import braze


class Node:
    """`inputs` are arrays, or None for those left out.

    `fixed` lists the positions of those that are weights, and `varying` of those whose shapes may change.
    """

    def __init__(self, op, *inputs, domain="", opset=None, outputs=1, fixed=(), varying=(0,), **attributes):
        arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
        wanted = range(outputs) if isinstance(outputs, int) else outputs
        self.outputs = [f"y{i}" for i in wanted]
        self.inputs = {name: x for name, x in arrays.items() if int(name[1:]) not in fixed}

        def shape_of(name, x):
            return [None] * x.ndim if int(name[1:]) in varying else x.shape

        node = helper.make_node(
            op,
            ["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
            [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)],
            domain=domain,
            **{name.removesuffix("_"): value for name, value in attributes.items()},
        )
        graph = helper.make_graph(
            [node],
            op,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape_of(name, x))
                for name, x in self.inputs.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in self.inputs],
        )
        opsets = {"": 22} | {domain: opset or (1 if domain else 22)}
        imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
        self.source = helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()
        self.label = "-".join([op, *(f"{k}={v}" for k, v in attributes.items() if isinstance(v, str | int))])[:100]

    def __str__(self):
        return self.label

    def run(self, device="cpu"):
        return list(braze.load(self.source, device=device).run(self.inputs).values())

    def by_onnxruntime(self, inputs=None):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.source, options).run(None, inputs or self.inputs)

    def by_onnx(self):
        return onnx.reference.ReferenceEvaluator(self.source).run(None, self.inputs)


def assert_same(found, expected, tolerance=2e-5):
    """Compares lists of outputs: floats as largest error over largest value, and all else exactly."""
    for ours, theirs in zip(found, expected, strict=True):
        if not isinstance(theirs, np.ndarray):
            assert ours == theirs
        elif theirs.dtype.kind == "f":
            graphs.assert_close({"y": ours}, {"y": theirs}, tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=theirs.dtype.kind not in "OU")


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([high - low, *shape]).integers(low, high, shape).astype(dtype)


def floats(*numbers):
    return np.array(numbers, np.float32)


def strings(*items):
    return np.array(items, object)
