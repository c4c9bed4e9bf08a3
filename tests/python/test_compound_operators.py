"""Resizing, sampling, recurrent, quantised and signal operators, in the corners that ONNX's own suite leaves out."""

import itertools

import graphs
import numpy as np
import onnx
import pytest
from graphs import random
from nodes import Node, assert_same, floats, integers

import braze

IMAGE = random(2, 3, 5, 7)
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
REGIONS = floats([1, 1, 9, 7], [-4, -3, 3, 20], [5, 5, 5, 5], [30, 30, 40, 40])


def resizes():
    for transform, mode in itertools.product(TRANSFORMS, ["linear", "cubic"]):
        yield Node("Resize", IMAGE, None, floats(1, 1, 1.7, 0.6), mode=mode, coordinate_transformation_mode=transform)
    for transform, rounding in itertools.product(["half_pixel", "align_corners", "asymmetric"], ROUNDINGS):
        options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        yield Node("Resize", IMAGE, None, floats(1, 1, 2, 3), **options)
    yield Node("Resize", IMAGE, None, floats(1, 1, 0.6, 2.5), mode="cubic", exclude_outside=1)
    yield Node("Resize", random(1, 2, 40, 9), None, None, [1, 2, 6, 11], mode="linear", antialias=1)
    yield Node("Resize", random(1, 1, 10, 10), None, floats(1, 1, 0.7, 0.9), mode="linear")
    yield Node("Resize", random(1, 2, 3, 4, 5), None, None, [1, 2, 5, 3, 9], mode="linear")
    yield Node("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10)
    yield Node("Upsample", IMAGE, floats(1, 1, 2, 1.5), opset=9, mode="linear")
    yield Node("Upsample", IMAGE, opset=7, scales=[1.0, 2.0, 3.0, 1.0])


def samplers():
    for mode, padding, corners in itertools.product(["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1]):
        yield Node("GridSample", IMAGE, random(2, 4, 6, 2) * 2, mode=mode, padding_mode=padding, align_corners=corners)
    yield Node("GridSample", IMAGE, random(2, 4, 6, 2), mode="bicubic", opset=16)
    for mode, ratio, opset in itertools.product(["avg", "max"], [0, 2], [10, 16]):
        options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": ratio}
        yield Node("RoiAlign", IMAGE, REGIONS, [1, 0, 1, 0], mode=mode, opset=opset, **options)
    regions = np.hstack([floats([1], [0], [1], [0]), REGIONS])
    yield Node("MaxRoiPool", IMAGE, regions, pooled_shape=[2, 3], spatial_scale=0.5, opset=21)
    yield Node("Col2Im", random(2, 12, 8), [5, 4], [2, 3], strides=[1, 2], dilations=[2, 1], pads=[1, 1, 0, 1])
    yield Node("ReverseSequence", random(3, 4, 2), [4, 1, 3], batch_axis=0, time_axis=1)


def recurrent(op, steps=5, lengths=None, **attributes):
    gates, hidden, ways = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 3, 1 + (attributes.get("direction") == "bidirectional")
    inputs = [random(steps, 2, 4), random(ways, gates * hidden, 4), random(ways, gates * hidden, hidden) / 2]
    inputs += [random(ways, 2 * gates * hidden), lengths and np.int32(lengths), random(ways, 2, hidden)]
    inputs += [random(ways, 2, hidden, seed=1), random(ways, 3 * hidden)] if op == "LSTM" else []
    return Node(op, *inputs, fixed=(1, 2, 3), outputs=2 + (op == "LSTM"), hidden_size=hidden, **attributes)


def recurrents():
    for op in ["RNN", "GRU", "LSTM"]:
        yield recurrent(op, direction="reverse", clip=0.8)
        yield recurrent(op, direction="bidirectional", lengths=[5, 2])
    yield recurrent("GRU", linear_before_reset=1)
    yield recurrent("LSTM", input_forget=1)
    alphas = {"activation_alpha": [0.3, 0.8, 0.1], "activation_beta": [0.4, 1.2]}
    yield recurrent("LSTM", activations=["HardSigmoid", "ScaledTanh", "LeakyRelu"], **alphas)
    yield recurrent("GRU", activations=["Sigmoid", "Softsign"])


def quantised():
    x, w = integers(0, 256, 2, 4, 6, 5, dtype=np.uint8), integers(0, 256, 6, 4, 3, 2, dtype=np.uint8)
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    yield Node("ConvInteger", x, w, np.uint8(120), np.uint8(7), fixed=(1, 3), **window)
    yield Node("ConvInteger", x, w[:, :2].copy(), np.uint8(120), group=2, auto_pad="SAME_LOWER")
    operands = [x, np.float32(0.02), np.uint8(120), w, np.abs(random(6)) / 90, np.uint8(128)]
    bias = integers(-999, 999, 6, dtype=np.int32)
    yield Node("QLinearConv", *operands, np.float32(0.1), np.uint8(127), bias, fixed=range(1, 9), **window)
    b = integers(0, 256, 5, 7, dtype=np.uint8)
    yield Node("MatMulInteger", x, b, np.uint8(3), integers(0, 256, 7, dtype=np.uint8), fixed=(1, 3))
    yield Node("QuantizeLinear", random(3, 10), np.abs(random(3, 3)) / 50, np.int8(random(3, 3) * 9), block_size=4)
    yield Node("DequantizeLinear", x, random(6), integers(0, 256, 6, dtype=np.uint8), axis=-2)
    yield Node("DynamicQuantizeLinear", random(4, 9), outputs=3)
    yield Node("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3)


@pytest.mark.parametrize("node", [*resizes(), *samplers(), *recurrents(), *quantised()], ids=str)
def test_matches_onnxruntime(node, device):
    assert_same(node.run(device), node.by_onnxruntime())


def packed(name, size, elements):
    """Random blocks in which every pair of bytes is a finite half."""
    blocks = integers(0, 256, 3 * size, dtype=np.uint8) & np.tile(np.uint8([255, 0xBB]), 2 * size)[: 3 * size]
    return Node("DequantizePacked", blocks, format=f"gguf:{name}", shape=[3, elements], opset=29)


@pytest.mark.parametrize(
    "node",
    [
        Node("Resize", integers(0, 256, 3, 5, dtype=np.uint8), None, floats(1.9, 2.3), mode="cubic"),
        Node(
            "DeformConv",
            *(random(2, 4, 5, 6), random(6, 2, 2, 3), random(2, 24, 3, 4), random(6), random(2, 12, 3, 4)),
            group=2,
            offset_group=2,
            pads=[1, 1, 0, 1],
            strides=[2, 1],
            dilations=[1, 2],
        ),
        *(packed(name, size, 32) for name, size in {"q4_1": 20, "q5_0": 22, "q8_0": 34, "q8_1": 36}.items()),
        *(packed(name, size, 256) for name, size in {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176}.items()),
        *(packed(name, size, 256) for name, size in {"q6_k": 210, "iq4_xs": 136}.items()),
    ],
    ids=str,
)
def test_matches_onnx_reference(node, device):
    if node.label.startswith("DequantizePacked") and not onnx.defs.has("DequantizePacked"):
        pytest.skip("this release of onnx lacks the operator")
    assert_same(node.run(device), node.by_onnx())


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_a_recurrent_layer_follows_changing_lengths(op, device):
    node = recurrent(op, direction="bidirectional")
    model = braze.load(node.source, device=device)
    for steps in (5, 6, 8, 7, 1, 2, 37, 33, 40, 5):
        inputs = node.inputs | {"x0": random(steps, 2, 4)}
        assert_same(model.run(inputs).values(), node.by_onnxruntime(inputs))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_follows_changing_sizes(mode, device):
    node = Node("Resize", IMAGE, None, floats(1, 1, 2, 3), fixed=(2,), mode=mode)
    model = braze.load(node.source, device=device)
    for height, width in ((5, 7), (6, 9), (7, 8), (1, 1), (4, 11)):
        inputs = {"x0": random(2, 3, height, width)}
        assert_same(model.run(inputs).values(), node.by_onnxruntime(inputs))


@pytest.mark.parametrize("length", [20, 1024])
def test_a_negative_first_bin_has_the_phase_pi_by_the_formula_that_pytorch_exports(length, device):
    [bins] = Node("DFT", random(50, length, 1), onesided=1).run(device)
    real, imaginary = bins[:, 0].T
    phase = np.arctan(imaginary / real) + (real < 0) * np.where(imaginary > 0, np.pi, -np.pi)
    np.testing.assert_allclose(phase, np.arctan2(0, real), atol=1e-9)


@pytest.mark.parametrize("length", [1, 7, 512, 1200, 1031, 2 * 521])
def test_transforms_of_any_length_match_numpy(length, device):
    def parts(z):
        return np.stack([z.real, z.imag], -1).astype(np.float32)

    x = random(2, length, 2)
    z = x[..., 0] + 1j * x[..., 1].astype(float)
    assert_same(Node("DFT", x).run(device), [parts(np.fft.fft(z))])
    assert_same(Node("DFT", x, inverse=1).run(device), [parts(np.fft.ifft(z))])
    half = parts(np.fft.rfft(z.real))
    assert_same(Node("DFT", x[..., :1].copy(), onesided=1).run(device), [half])
    assert_same(Node("DFT", half, length, inverse=1, onesided=1).run(device), [x[..., :1]])


def test_random_operators_have_their_distributions(device):
    count = 40000  # each bound below is six standard errors
    (uniform,) = Node("RandomUniform", shape=[count], low=2.0, high=5.0).run(device)
    assert 2 <= uniform.min() < uniform.max() <= 5
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [2.3, 3.5, 4.7], atol=0.045)
    (normal,) = Node("RandomNormalLike", np.zeros(count), mean=1.0, scale=2.0).run(device)
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.8413]), [-1, 1, 3], atol=0.09)
    (coins,) = Node("Bernoulli", np.tile(floats(0, 0.3, 1), (count, 1))).run(device)
    assert coins.mean(0) == pytest.approx([0, 0.3, 1], rel=0.05, abs=0)
    logits = np.append(np.log(floats(1, 2, 7)), np.float32(-np.inf))
    (classes,) = Node("Multinomial", logits[None], sample_size=count).run(device)
    assert np.bincount(classes[0]) / count == pytest.approx([0.1, 0.2, 0.7], abs=0.015)


def test_a_seed_repeats_the_series_and_runs_differ(device):
    source = Node("RandomNormal", shape=[8], seed=3.0).source
    first, second = (
        [model.run({})["y0"] for _ in range(2)] for model in [braze.load(source, device=device) for _ in "ab"]
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(*first)


def test_scan_takes_axes_and_directions(device):
    source = graphs.model("""(float[2] s, float[2, 3] x) => (float[2] t, float[2, 3] y) {
        t, y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
                    scan_output_directions = [1], body = b (float[2] a, float[2] e) => (float[2] c, float[2] d) {
            c = Add(a, e)
            d = Neg(c)
        }>(s, x)
    }""")
    inputs = {"s": random(2), "x": random(2, 3)}
    graphs.assert_close(braze.load(source, device=device).run(inputs), graphs.onnxruntime_outputs(source, inputs))


def test_a_loop_that_never_runs_gives_its_state_and_no_rows(device):
    source = graphs.model("""(int64 n, float[2] s) => (float[2] t, float[N, 2] y) {
        t, y = Loop<body = b (int64 i, bool c, float[2] a) => (bool k, float[2] d, float[2] e) {
            k = Identity(c)
            d = Add(a, a)
            e = Neg(a)
        }>(n, "", s)
    }""")
    model, s = braze.load(source, device=device), floats(1, 2)
    assert_same(model.run({"n": np.array(0), "s": s}).values(), [s, np.zeros((0, 2), np.float32)])
    assert_same(model.run({"n": np.array(2), "s": s}).values(), [4 * s, floats([-1, -2], [-2, -4])])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Resize", IMAGE, None, floats(1, 2)), "2 scales and 0 sizes, but needs 4"),
        (Node("Resize", IMAGE, None, floats(1, 1, 0, 1)), "a scale is 0"),
        (Node("RoiAlign", IMAGE, REGIONS, [0, 0, 2, 0]), "index is out of range"),
        (Node("GridSample", IMAGE, random(2, 4, 2)), "must have rank 4"),
        (Node("DFT", random(2, 4, 3)), "1 or 2 parts"),
        (Node("STFT", random(1, 8, 1), 2, None, 9), "do not fit"),
        (Node("DequantizeLinear", np.int8([[1, 2]]), floats(1, 2, 3)), "must have shape 2"),
        (recurrent("RNN", activations=["Sine"]), '"Sine" is no activation'),
        (Node("LSTM", random(2, 1, 4), random(1, 8, 4), random(1, 9, 2)), "R has shape 1x9x2"),
    ],
    ids=str,
)
def test_a_wrong_node_is_refused(node, message):
    with pytest.raises(braze.Error, match=message):
        node.run()
