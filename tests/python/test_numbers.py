"""Special values and outliers, on every engine: what docs/numbers.md promises of single operators."""

import graphs
import nets
import numpy as np
import pytest
from nodes import Node

import braze

SPECIAL = [-np.inf, -4, -1, -0.0, 0.0, 0.25, 1, 4, np.inf, np.nan]


@pytest.fixture(params=[None, "fuser", "reference", "cc"])
def options(request, device):
    if device != "cpu" and request.param in ("reference", "cc"):
        pytest.skip("an engine of the CPU")
    return {"device": device} | ({"engines": [request.param]} if request.param else {})


def assert_identical(found, expected):
    """Zeros must have the same sign too."""
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(found.dtype).eps)
    np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_powers_of_special_values(options, dtype):
    exponents = [0.5, -0.5, 0, 1, -1, 2, -2, 3, 1.5]
    kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    outputs = ", ".join(f"{kind}[n] y{i}" for i in range(len(exponents)))
    body = " ".join(f"y{i} = Pow(x, p{i})" for i in range(len(exponents)))
    weights = {f"p{i}": np.array(p, dtype) for i, p in enumerate(exponents)}
    model = braze.load(graphs.model(f"({kind}[n] x) => ({outputs}) {{ {body} }}", **weights), **options)
    x = np.array(SPECIAL * 5, dtype)
    for found, p in zip(model.run({"x": x}).values(), exponents, strict=True):
        with np.errstate(all="ignore"):  # an array of exponents, or NumPy too takes a square root
            assert_identical(found, np.power(x.astype("d"), np.full(len(x), p)).astype(dtype))


@pytest.mark.parametrize(("op", "zero"), [("Add", 0.0), ("Add", -0.0), ("Sub", 0.0), ("Sub", -0.0)])
def test_adding_zero_keeps_its_effect_on_a_divisor(options, op, zero):
    text = f"(float[n] x) => (float[n] y) {{ s = {op}(x, zero)  r = Reciprocal(s)  y = Sigmoid(r) }}"
    x, zero = np.array([-0.0, 0.0], np.float32), np.array(zero, np.float32)
    found = braze.load(graphs.model(text, zero=zero), **options).run({"x": x})["y"]
    assert found.tolist() == (~np.signbit(x + zero if op == "Add" else x - zero)).tolist()


def test_a_tiny_scale_does_not_flush_the_weights(options):
    text = "(float[2, 16] x) => (float[2, 16] y) { p = MatMul(x, w)  y = Mul(p, scale) }"
    x, w = np.full((2, 16), 1e30, np.float32), np.full((16, 16), 1.234e-10, np.float32)
    model = braze.load(graphs.model(text, w=w, scale=np.array(1e-35, np.float32)), **options)
    np.testing.assert_allclose(model.run({"x": x})["y"], 16 * 1.234e-15, rtol=1e-5)


def test_a_scale_that_brings_an_input_into_range_stays_before_the_product(device):
    text = "(float[2, 16] x) => (float[2, 16] y) { s = Mul(x, scale)  y = MatMul(s, w) }"
    source = graphs.model(text, w=np.full((16, 16), 0.01, np.float32), scale=np.array(1e-6, np.float32))
    found = braze.load(source, device=device, precision="fp16").run({"x": np.full((2, 16), 1e6, np.float32)})["y"]
    np.testing.assert_allclose(found, 0.16, rtol=2e-3)


def awkward_batch(shape):
    """A channel each for outliers at the start, in the middle and at the end, a first image apart, and a large mean."""
    x = graphs.random(shape[0], 5, *shape[1:])
    x[0, 0].flat[0] = x[-1, 2].flat[-1] = 1e4
    x[(shape[0] // 2, 1, *(size // 2 for size in shape[1:]))] = 1e4
    x[0, 3] += 1e3
    x[:, 4] += 1e4
    return x, (0, *range(2, x.ndim))


ONES, ZEROS = np.ones(5, np.float32), np.zeros(5, np.float32)
SHAPES = [(16, 40, 40), (3, 50, 7), (1, 2000), (600, 1)]


def training_batch_norm(x, options):
    node = Node("BatchNormalization", x, ONES, ZEROS, ZEROS, ONES, outputs=3, training_mode=1, momentum=0.0)
    model = braze.load(node.source, **options)
    return lambda x: list(model.run(node.inputs | {"x0": x}).values())


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_batch_norm_with_outliers(options, shape):
    x, axes = awkward_batch(shape)
    run = training_batch_norm(x, options)
    for batch in (x, x[..., :-1] if shape[-1] > 1 else x[:-1]):  # the second has an extent
        _, mean, variance = run(batch)
        np.testing.assert_allclose(variance, batch.astype("d").var(axes), rtol=3e-5)
        np.testing.assert_allclose(mean, batch.astype("d").mean(axes), rtol=1e-5, atol=1e-4)


def test_batch_norm_keeps_special_values_in_their_channels(options):
    x = graphs.random(4, 5, 8, 8)
    x[0, :3, 0, 0] = [np.inf, -np.inf, np.nan]
    x[:, 3] = 0
    y, mean, variance = training_batch_norm(x, options)(x)
    np.testing.assert_array_equal(mean[:4], [np.inf, -np.inf, np.nan, 0])
    np.testing.assert_array_equal(variance[:4], [np.nan, np.nan, np.nan, 0])
    assert not y[:, 3].any()
    assert np.isfinite(y[:, 4]).all()


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_caffe2_batch_norm_with_outliers(options, shape, tmp_path):
    x, axes = awkward_batch(shape)
    norm = nets.op("SpatialBN", "x scale bias mean var", "y mean var batch_mean shrink", is_test=0)
    nets.write(tmp_path / "net.pbtxt", [norm])
    inputs = {"x": x, "scale": ONES, "bias": ZEROS, "mean": ZEROS, "var": ONES}
    found = braze.load(tmp_path / "net.pbtxt", **options).run(inputs)
    np.testing.assert_allclose(found["shrink"], (x.astype("d").var(axes) + 1e-5) ** -0.5, rtol=3e-5)


def int8_net(folder, kind, x_shape, w_shape, **arguments):
    """Each sum is 255 * 255 times its number of terms, and the bias leaves 0, 1, 2, ... of it."""
    rest = np.arange(w_shape[0])
    bias = rest - 255 * 255 * int(np.prod(w_shape[1:]))
    codes = "\\377" * int(np.prod(w_shape))
    operators = [
        nets.op("Int8GivenTensorFill", "", "w", f'arg {{ name: "values" s: "{codes}" }}', shape=list(w_shape)),
        nets.op("Int8GivenIntTensorFill", "", "b", shape=[len(bias)], values=bias.tolist()),
        nets.op("Int8Quantize", "x", "codes"),
        nets.op(kind, "codes w b", "sums", Y_scale=1.0, **arguments),
        nets.op("Int8Dequantize", "sums", "y"),
    ]
    return nets.write(folder / "net.pbtxt", operators), {"x": np.full(x_shape, 255, np.float32)}, rest


@pytest.mark.parametrize(
    ("kind", "x_shape", "w_shape", "arguments"),
    [
        ("Int8FC", (3, 2001), (8, 2001), {}),
        ("Int8Conv", (1, 6, 6, 129), (8, 3, 3, 129), {"kernel": 3, "order": "NHWC"}),
        ("Int8Conv", (1, 6, 6, 258), (8, 3, 3, 129), {"kernel": 3, "order": "NHWC", "group": 2}),
    ],
)
def test_caffe2_int8_sums_are_exact(options, tmp_path, kind, x_shape, w_shape, arguments):
    path, inputs, rest = int8_net(tmp_path, kind, x_shape, w_shape, **arguments)
    found = braze.load(path, **options).run(inputs)["y"]
    np.testing.assert_array_equal(found, np.broadcast_to(rest, found.shape))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize(
    ("size", "attributes"),
    [(7, {"antialias": 1}), (4, {"antialias": 1}), (34, {"coordinate_transformation_mode": "align_corners"}), (36, {})],
)
def test_resize_spreads_nan_no_further_than_a_number(options, mode, size, attributes):
    impulses = np.eye(12, dtype=np.float32)
    node = Node("Resize", impulses, None, None, [12, size], mode=mode, fixed=(3,), **attributes)
    model = braze.load(node.source, **options)
    weights, spread = (model.run({"x0": x})["y0"] for x in (impulses, np.where(impulses, np.float32("nan"), impulses)))
    np.testing.assert_array_equal(np.isnan(spread), abs(weights) > 1e-9)


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_gelu_is_its_formula_at_the_infinities(options, form):
    text = f'(float[n] x) => (float[n] y) {{ y = Gelu<approximate = "{form}">(x) }}'
    x = np.float32([-np.inf, np.inf, np.nan, 0, 3e38] * 7)
    found = braze.load(graphs.model(text), **options).run({"x": x})["y"]
    np.testing.assert_array_equal(found, np.where(x < 0, np.nan, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_keeps_an_element_that_it_lands_on(options, mode, dtype):
    kind = "float" if dtype == np.float32 else "double"
    text = f"""({kind}[10] x) => (y) {{
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "align_corners">(x, "", "", size) }}"""
    x = (np.array(SPECIAL) / 3).astype(dtype)
    found = braze.load(graphs.model(text, size=np.array([19])), **options).run({"x": x})["y"]
    np.testing.assert_array_equal(found[::2], x)


def identity_grid(size):
    steps = np.linspace(-1, 1, size, dtype=np.float32)
    return np.stack(np.meshgrid(steps, steps), -1)[None]


SAMPLERS = {
    "GridSample<align_corners = 1>(x, grid)": (0, 5),
    'GridSample<align_corners = 1, padding_mode = "border">(x, grid)': (0, 5),
    'GridSample<align_corners = 1, mode = "cubic", padding_mode = "reflection">(x, grid)': (0, 5),
    "RoiAlign<output_height = 3, output_width = 3, sampling_ratio = 1>(x, box, first)": (1, 4),
}


@pytest.mark.parametrize("node", SAMPLERS)
def test_a_sampler_does_not_read_a_pixel_that_has_no_weight(options, node):
    weights = {"grid": identity_grid(5), "box": np.float32([[1, 1, 4, 4]]), "first": np.array([0])}
    x = np.resize(np.float32([*SPECIAL, 7]), (1, 2, 5, 5))
    model = braze.load(graphs.model(f"(float[1, 2, 5, 5] x) => (y) {{ y = {node} }}", **weights), **options)
    part = slice(*SAMPLERS[node])
    np.testing.assert_array_equal(model.run({"x": x})["y"], x[..., part, part])


def test_positions_that_start_on_pixels_have_a_gradient(device):
    """A spatial transformer starts at the identity, and a deformable convolution at offsets of zero."""
    text = """(float[1, 1, 5, 5] x, float[1, 5, 5, 2] grid, float[1, 2, 5, 5] offsets) => (y, z) {
        y = GridSample<align_corners = 1>(x, grid)  z = DeformConv(x, one, offsets) }"""
    model = braze.load(graphs.model(text, one=np.ones((1, 1, 1, 1), np.float32)), device=device)
    x = graphs.random(1, 1, 5, 5)
    inputs = {"x": x, "grid": identity_grid(5), "offsets": np.zeros((1, 2, 5, 5), np.float32)}
    found = model.gradients(inputs, {"y": np.ones_like(x), "z": np.ones_like(x)}, wrt=["grid", "offsets"])
    down, across = (np.diff(x[0, 0], axis=axis, append=0) for axis in (0, 1))
    np.testing.assert_allclose(found["grid"][0], 2 * np.stack([across, down], -1), atol=1e-5)
    np.testing.assert_allclose(found["offsets"][0], [down, across], atol=1e-5)
