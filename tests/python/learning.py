"""What the tests of training share: a small network, its twin in NumPy, and finite differences."""

import json

import graphs
import numpy as np
import onnx

WEIGHTS = {"w1": graphs.random(4, 6), "b1": graphs.random(6), "w2": graphs.random(6, 3)}
NETWORK = "(float[n,4] x) => (float[n,3] y) { a = Gemm(x, w1, b1)  h = Tanh(a)  y = MatMul(h, w2) }"
MODEL = graphs.model(NETWORK, **WEIGHTS)
X, LABELS = graphs.random(5, 4), np.array([0, 2, 1, 2, 0])


def network(x, w1, b1, w2):
    return np.tanh(x @ w1 + b1) @ w2


def log_softmax(y, axis=-1):
    return y - np.log(np.exp(y).sum(axis, keepdims=True))


def cross_entropy(y, labels):
    return -log_softmax(y)[np.arange(len(y)), labels].mean()


def slopes(function, arrays, step=1e-6):
    """Central differences, in float64, of function(**arrays) for each of the arrays."""
    arrays = {name: array.astype(np.float64) for name, array in arrays.items()}
    found = {name: np.zeros_like(array) for name, array in arrays.items()}
    for name, array in arrays.items():
        for index in np.ndindex(array.shape):
            for sign in (1, -1):
                moved = array.copy()
                moved[index] += sign * step
                found[name][index] += sign * function(**{**arrays, name: moved}) / (2 * step)
    return found


def initializers(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def saved(trainer, folder):
    trainer.save(folder / "trained.onnx")
    return initializers(folder / "trained.onnx")


def assert_near(found, expected, tolerance=1e-4):
    for name, array in expected.items():
        assert found[name].shape == array.shape, name
        np.testing.assert_allclose(found[name], array, rtol=0, atol=tolerance * np.abs(array).max(), err_msg=name)


def read_safetensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    types = {"F32": np.float32, "I64": np.int64}
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
    }
