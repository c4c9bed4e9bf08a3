"""The operators that have algorithms of their own on the CPU, against NumPy, onnxruntime and their own lowerings."""

import numpy as np
import pytest
from graphs import random
from nodes import Node, assert_same, floats

import braze


def on_threads(node):
    return list(braze.load(node.source, device="cpu", threads=3).run(node.inputs).values())


def sparse(share, *shape):
    return np.random.default_rng(shape).random(shape) < share


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.int32, np.float32, np.int64, np.float64])
@pytest.mark.parametrize(("share", "shape"), [(0.5, (3, 7, 9001)), (0.001, (50, 3, 400, 2)), (1, (65,)), (1, (4, 0))])
def test_nonzero(dtype, share, shape):
    x = (sparse(share, *shape) * -128.0).astype(dtype)  # floats get negative zeros, and int8 only its top bit
    assert_same(on_threads(Node("NonZero", x)), [np.array(np.nonzero(x))])


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(
    ("shape", "axis", "length"),
    [((300, 301), None, 90000), ((40001, 3), 0, 40001), ((90, 500), 0, 70), ((700, 333), -1, 333), ((5, 9, 4), 1, 0)],
)
def test_compress(dtype, shape, axis, length):
    x, condition = np.abs(random(*shape) * 30).astype(dtype), sparse(0.4, length)
    node = Node("Compress", x, condition, **({} if axis is None else {"axis": axis}))
    assert_same(on_threads(node), [np.compress(condition, x, axis)], 0)


def test_compress_refuses_a_slice_beyond_the_axis():
    with pytest.raises(braze.Error, match="out of range"):
        Node("Compress", random(2, 3), [True, False, True], axis=0).run()


def as_complex(x):
    return x[..., 0].astype(np.float64) + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def as_parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [64, 66, 75, 400, 1001, 2048, 16384])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 1, 0)])
def test_dft_cuts_or_pads_its_signal(length, parts, inverse, onesided):
    x = random(3, 7, 390, parts)
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(as_complex(x), length)
    node = Node("DFT", x, length, inverse=inverse, onesided=onesided, fixed=(1,))
    assert_same(on_threads(node), [as_parts(spectrum[..., : length // 2 + 1] if onesided else spectrum)], 2e-6)


@pytest.mark.parametrize(("length", "hop", "parts"), [(400, 160, 1), (512, 700, 1), (105, 13, 1), (96, 50, 2)])
def test_stft_of_signals_whose_length_changes(length, hop, parts):
    window = np.hanning(length).astype(np.float32)
    node = Node("STFT", random(2, 4000, parts), hop, window, onesided=2 - parts, fixed=(2,))
    model = braze.load(node.source, device="cpu", threads=3)
    for samples in 4000, length, 5003, 4500:
        x = random(2, samples, parts)
        frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::hop] * window
        expected = as_parts((np.fft.rfft if parts == 1 else np.fft.fft)(frames))
        assert_same([model.run(node.inputs | {"x0": x})["y0"]], [expected], 2e-6)
    with pytest.raises(braze.Error, match="do not fit"):
        model.run(node.inputs | {"x0": random(2, length - 1, parts)})
    with pytest.raises(braze.Error, match="do not fit"):
        model.run(node.inputs | {"x1": np.array(0)})


def test_a_frame_keeps_its_nan_and_a_negative_first_bin_has_a_phase_of_pi():
    x = random(3, 256, 1) - 1
    x[1, 5] = np.nan
    (y,) = Node("DFT", x, onesided=1).run()
    assert np.isnan(y).any(axis=(1, 2)).tolist() == [False, True, False]
    assert 0 < y[0, 0, 1] < 1e-12


def regions():
    corners = np.abs(random(40, 2)) * 12 - 3
    boxes = np.concatenate([corners, corners + np.abs(random(40, 2, seed=1)) * 9], 1)
    boxes[:3] = [-40, -30, 90, 70], [4, 4, 4, 4], [100, 100, 120, 130]
    return random(2, 19, 23, 31), boxes, np.arange(40) % 2


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("origin", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, ratio, origin):
    x, boxes, images = regions()
    how = {"mode": mode, "sampling_ratio": ratio, "coordinate_transformation_mode": origin, "spatial_scale": 0.75}
    node = Node("RoiAlign", x, boxes, images, opset=16, output_height=3, output_width=7, **how)
    wide = Node("RoiAlign", x.astype(float), boxes.astype(float), images, output_height=3, output_width=7, **how)
    found = on_threads(node)
    assert_same(found, node.by_onnxruntime())
    assert_same(found, [wide.run()[0].astype(np.float32)])


def test_roi_align_refuses_a_missing_image_and_an_endless_box():
    x, boxes, images = regions()
    with pytest.raises(braze.Error, match="out of range"):
        Node("RoiAlign", x, boxes, images + 1).run()
    with pytest.raises(braze.Error, match="limit"):
        Node("RoiAlign", x, floats([0, 0, np.inf, 1]), [0]).run()


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("most", "least"), [(5, None), (2**40, floats(0.25)), (0, None), (9, floats(99))])
def test_suppression_with_equal_scores(centred, most, least):
    boxes, scores = np.abs(random(2, 700, 4)), np.round(random(2, 3, 700), 1)
    node = Node("NonMaxSuppression", boxes, scores, [most], floats(0.4), least, center_point_box=centred)
    assert_same(on_threads(node), node.by_onnxruntime())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("length", "k"), [(3, 2), (4, 1), (64, 2), (70, 3), (3000, 4), (3000, 9), (3000, 50), (40, 40)]
)
def test_top_k_is_stable_and_takes_nan_as_largest(dtype, largest, length, k):
    x = np.round(random(6, length), 1).astype(dtype)
    x[1], x[2], x[3, ::7], x[4, 1:], x[5, -1] = np.sort(x[1]), -np.sort(x[2]), np.nan, np.nan, np.inf
    ranks = np.nan_to_num(x.astype(float), nan=200, posinf=100)
    expected = np.argsort(-ranks if largest else ranks, 1, kind="stable")[:, :k]
    assert_same(Node("TopK", x, [k], largest=largest, outputs=2).run()[1:], [expected])
    assert_same(Node("TopK", x.T.copy(), [k], largest=largest, axis=0, outputs=2).run()[1:], [expected.T])


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((2, 33, 101), (1, 16), {"strides": [8]}),
        ((1, 33, 50), (3, 16), {"strides": [4], "pads": [9, 2]}),
        ((1, 33, 50), (2, 8), {"strides": [4], "output_padding": [3]}),
        ((2, 24, 9, 21), (1, 2, 2), {"strides": [2, 2]}),
        ((2, 24, 9, 21), (3, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 0]}),
        ((1, 5, 3, 4, 5), (2, 2, 2, 3), {"strides": [2, 1, 3]}),
    ],
)
def test_a_transposed_convolution_to_few_channels(shape, kernel, attributes):
    node = Node(
        "ConvTranspose", random(*shape), random(shape[1], *kernel), random(kernel[0]), fixed=(1, 2), **attributes
    )
    model = braze.load(node.source, device="cpu")
    for more in 0, 3, 4:
        inputs = {"x0": random(*shape[:-1], shape[-1] + more)}
        assert_same([model.run(inputs)["y0"]], node.by_onnxruntime(inputs))
