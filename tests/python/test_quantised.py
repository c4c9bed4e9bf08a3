"""A network as onnxruntime's quantiser writes it, in each of its forms."""

import argparse

import graphs
import numpy as np
import onnxruntime
import pytest
from graphs import random
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import braze

NETWORK = """(float[n, 3, 20, 20] x) => (float[n, 10] y) {
    a = Conv<pads = [2, 2, 2, 2], strides = [2, 2]>(x, stem, bias)  b = Relu(a)
    c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(b)
    d = Conv<pads = [1, 1, 1, 1]>(c, wide, bias)  e = Relu(d)
    f = Conv<pads = [1, 1, 1, 1], group = 32>(e, depthwise)
    g = Conv(f, point)  h = Add(g, c)  i = Relu(h)
    j = Concat<axis = 1>(i, c)  k = GlobalAveragePool(j)  l = Flatten(k)  y = Gemm<transB = 1>(l, head, last)
}"""
SHAPES = {"stem": (32, 3, 5, 5), "wide": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3), "point": (32, 32, 1, 1)}
SHAPES |= {"head": (10, 64), "bias": (32,), "last": (10,)}
BRANCHES = """(float[n, 32, 20, 20] x) => (float[n, 64, 20, 20] y) {
    a = Conv(x, point)  b = Sigmoid(a)  c = Mul(a, b)
    d = GlobalAveragePool(c)  e = Conv(d, point, bias)  f = Sigmoid(e)  g = Mul(c, f)
    h = Conv<pads = [1, 1, 1, 1]>(g, wide)  i = Conv(g, point)  y = Concat<axis = 1>(h, i)
}"""


def plan_after_comparing(cli, folder, network, x, form, **settings):
    plain, path, inputs = folder / "plain.onnx", folder / "quantised.onnx", {"x": x}
    arrays = {name: random(*shape) / np.float32(np.prod(shape[1:])) ** 0.5 for name, shape in SHAPES.items()}
    plain.write_bytes(graphs.model(network, opset=17, **arrays))
    reader = argparse.Namespace(get_next=iter([inputs, None]).__next__)
    # onnxruntime's own integer kernels saturate on weights of 8 bits.
    quantization.quantize_static(plain, path, reader, form, reduce_range=form == QuantFormat.QOperator, **settings)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, options).run(None, inputs)

    found = braze.load(path, device="cpu").run(inputs)["y"]
    code = np.ptp(expected) / 255
    assert np.abs(found - expected).max() <= 1.5 * code
    assert np.mean(found != expected) < 0.2
    return cli("plan", path, "--device", "cpu").stdout


@pytest.mark.parametrize(
    ("form", "activations", "weights", "per_channel"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, False),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8, True),
        (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, False),
    ],
)
def test_a_quantised_network_runs_on_integers(cli, tmp_path, form, activations, weights, per_channel):
    settings = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    plan = plan_after_comparing(cli, tmp_path, NETWORK, random(3, 3, 20, 20), form, **settings)
    assert plan.count(" conv + rescaling") == (4 if weights == QuantType.QInt8 else 3)  # see docs/cpu.md on groups


@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
def test_gates_and_concats_pass_codes_between_their_steps(cli, tmp_path, activations):
    x = random(2, 32, 20, 20)
    plan = plan_after_comparing(cli, tmp_path, BRANCHES, x, QuantFormat.QDQ, activation_type=activations)
    assert plan.count(" float32") == 1, plan
