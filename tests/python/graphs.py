"""Small models for tests, written in ONNX's text syntax."""

import numpy as np
import onnx
import onnxruntime


def model(text, opset=21, **weights):
    """The bytes of the graph in `text`, with `weights` as its initializers."""
    result = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')
    result.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return result.SerializeToString()


def identity(value_type):
    """A graph whose input "x", of any onnx.TypeProto, is also its output."""
    x = onnx.helper.make_value_info("x", value_type)
    graph = onnx.helper.make_graph([], "g", [x], [x])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 25)]).SerializeToString()


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def onnxruntime_outputs(source, inputs):
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_close(found, expected, tolerance=1e-5):
    """Compares two dicts of arrays, as largest error over largest value."""
    assert list(found) == list(expected)
    for name, array in expected.items():
        limit = tolerance * np.abs(array[np.isfinite(array)]).max(initial=0)
        np.testing.assert_allclose(found[name], array, rtol=0, atol=limit, err_msg=name, strict=True)
