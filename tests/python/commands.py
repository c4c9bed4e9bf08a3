"""Helpers for tests of the braze command."""

import numpy as np
import onnx
from onnx import helper

FLOAT = onnx.TensorProto.FLOAT


def value(name, shape=None, dtype=FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def model(nodes, inputs, outputs, weights=(), *, opsets=None, sparse=(), **fields):
    """A ModelProto; an input or output given by name alone is float32 of any shape."""
    inputs, outputs = ([value(v) if isinstance(v, str) else v for v in values] for values in (inputs, outputs))
    graph = helper.make_graph(nodes, "g", inputs, outputs, weights, sparse_initializer=sparse)
    imports = [helper.make_opsetid(*opset) for opset in (opsets or {"": 21}).items()]
    return helper.make_model(graph, opset_imports=imports, **fields)


def save(path, source):
    """Writes a message or bytes as they are, with no check and no handling of external data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
    return path


def run(cli, path, *flags, **inputs):
    """The outputs of `braze run`, by the stems of their files."""
    for name, array in inputs.items():
        np.save(path.parent / f"{name}.npy", array)
        flags += ("-i", f"{name}={path.parent / name}.npy")
    result = cli("run", path, "--device", "cpu", "-o", path.parent / "out", *flags)
    assert result.returncode == 0, result.stderr
    return {file.stem: np.load(file) for file in (path.parent / "out").glob("*.npy")}


def assert_fails(result, *phrases, status=1):
    """One line on standard error that has every phrase, and nothing else."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.startswith("braze: ")
    assert result.stderr.count("\n") == 1, result.stderr
    for phrase in phrases:
        assert str(phrase) in result.stderr


def assert_equal(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
