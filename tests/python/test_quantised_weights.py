"""Quantised weights stay packed, in every format, through the passes, and give what their floats would."""

import numpy as np
import onnx
import pytest
from graphs import assert_close, onnxruntime_outputs, random
from nodes import integers

import braze

GGUF = {"q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)}
GGUF |= {"iq4_nl": (32, 18), "mxfp4": (32, 17), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144)}
GGUF |= {"q5_k": (256, 176), "q6_k": (256, 210), "iq4_xs": (256, 136)}
DEPTH, COLUMNS = 512, 1030
ROWS = (1, 3, 20)


def model_of(nodes, weights, inputs="float[m, k] x", outputs="float[m, n] y", opset=21):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        g ({inputs}) => ({outputs}) {{ {nodes} }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString()


def load_packed(source, device, elements=DEPTH * COLUMNS):
    """On the CPU, the memory limit is what the file and its weights as floats would take."""
    limit = {"memory_limit": len(source) + 4 * elements} if device == "cpu" else {}
    return braze.load(source, device=device, threads=1, **limit)


def n_bits(name, bits=4, depth=DEPTH, columns=COLUMNS, block=32, zeros=None, extra="", inputs="", seed=0):
    """The node that makes `name` of x, and its weights."""
    blocks = -(-depth // block)
    generator = np.random.default_rng(seed)
    weights = {
        f"{name}_codes": generator.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        f"{name}_scales": random(columns, blocks, seed=seed) / 2**bits,
    }
    if zeros == "packed":
        weights[f"{name}_zeros"] = generator.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    if zeros == "float":
        weights[f"{name}_zeros"] = np.float32(generator.uniform(0, 2**bits, (columns, blocks)))
    sizes = f"K = {depth}, N = {columns}, block_size = {block}, bits = {bits}{extra}"
    return f"{name} = com.microsoft.MatMulNBits<{sizes}>(x, {', '.join(weights)}{inputs})\n", weights


def floats_of(weights, bits, depth, block, groups=None, name="y"):
    def codes_in(data):
        shifts = np.arange(0, 8, bits, dtype=np.uint8)
        return np.float64(data[..., None] >> shifts & (2**bits - 1)).reshape(len(data), -1)

    groups = np.arange(depth) // block if groups is None else groups
    zeros = weights.get(f"{name}_zeros")
    zeros = 2 ** (bits - 1) if zeros is None else (codes_in(zeros) if zeros.dtype == np.uint8 else zeros)[:, groups]
    return ((codes_in(weights[f"{name}_codes"])[:, :depth] - zeros) * weights[f"{name}_scales"][:, groups]).T


def check_products(model, matrix, tolerance=1e-5, rows=ROWS):
    for count in rows:
        x = random(count, len(matrix), seed=count)
        assert_close(model.run({"x": x}), {"y": np.float32(np.float64(x) @ matrix)}, tolerance)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("depth", "block", "zeros"),
    [(512, 32, None), (512, 128, "packed"), (520, 16, "packed"), (515, 64, "packed"), (544, 64, "float")],
)
def test_n_bits(device, bits, depth, block, zeros):
    node, weights = n_bits("y", bits, depth, block=block, zeros=zeros)
    check_products(load_packed(model_of(node, weights), device), floats_of(weights, bits, depth, block))


@pytest.mark.parametrize("kind", ["sorted", "shuffled", "uneven"])
def test_groups_of_rows(device, kind):
    groups = np.arange(DEPTH, dtype=np.int32) // 32
    groups = {"sorted": groups, "shuffled": np.random.default_rng(0).permutation(groups), "uneven": groups // 2}[kind]
    node, weights = n_bits("y", zeros="packed", inputs=", groups")
    source = model_of(node, weights | {"groups": groups})
    model = braze.load(source, device=device) if kind == "uneven" else load_packed(source, device)
    check_products(model, floats_of(weights, 4, DEPTH, 32, groups))


def rounded_to_bytes(x, run):
    runs = x.reshape(len(x), -1, run)
    scales = np.abs(runs).max(-1, keepdims=True) / np.float32(127)
    return (np.rint(runs * (1 / scales)) * np.float64(scales)).reshape(x.shape)


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, None), (4, 16, "packed"), (2, 32, "float")])
def test_accuracy_level_4_rounds_rows_to_bytes(bits, block, zeros):
    node, weights = n_bits("y", bits, block=block, zeros=zeros, extra=", accuracy_level = 4")
    model, matrix = load_packed(model_of(node, weights), "cpu"), floats_of(weights, bits, DEPTH, block)
    for count in (1, 2, 7, 50):
        x = random(count, DEPTH, seed=count)
        y = model.run({"x": x})
        if np.abs(y["y"] - x @ matrix).max() < 1e-4:
            pytest.skip("the processor has no products of bytes")
        assert_close(y, {"y": np.float32(rounded_to_bytes(x, block) @ matrix)}, 1e-5)


def test_verify_allows_for_rounded_rows(cli, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model_of(*n_bits("y", extra=", accuracy_level = 4"), inputs=f"float[4, {DEPTH}] x"))
    assert "the outputs match" in cli("verify", path, "--device", "cpu").stdout


def test_rounded_rows_keep_nan_and_zeros_to_themselves():
    model = braze.load(model_of(*n_bits("y", extra=", accuracy_level = 4")), device="cpu")
    x = random(5, DEPTH)
    clean = model.run({"x": x})["y"]
    x[0, 40], x[1, 7], x[2] = np.nan, np.inf, 0
    y = model.run({"x": x})["y"]
    assert np.isnan(y[0]).all()
    assert not np.isfinite(y[1]).any()
    assert not y[2].any()
    np.testing.assert_array_equal(y[3:], clean[3:])


@pytest.mark.parametrize("other", [{}, {"bits": 8}, {"block": 64}, {"zeros": "packed"}], ids=str)
def test_siblings_and_their_factors_stay_packed(device, other):
    (first, weights), (second, more) = n_bits("a"), n_bits("b", seed=1, **other)
    nodes = f"{first}{second} c = Mul(a, factors)\n y = Transpose(c)\n z = Transpose(b)"
    source = model_of(nodes, weights | more | {"factors": random(COLUMNS)}, outputs="float[n, m] y, float[n, m] z")
    model = load_packed(source, device, 3 * DEPTH * COLUMNS // 2)
    for count in ROWS:
        inputs = {"x": random(count, DEPTH)}
        assert_close(model.run(inputs), onnxruntime_outputs(source, inputs), 1e-5)


def gguf_weights(name, shape):
    """Random blocks with modest scales, their node, and the floats that it gives by itself."""
    elements, size = GGUF[name]
    blocks = integers(0, 256, np.prod(shape) // elements, size, dtype=np.uint8)
    blocks[:, 1::2] &= 0xBB
    if name == "mxfp4":
        blocks[:, 0] = 120 + blocks[:, 0] % 8
    node = f'w = DequantizePacked<format = "gguf:{name}", shape = {list(shape)}>(blocks)\n'
    alone = braze.load(model_of(node, {}, "uint8[n] blocks", "float[] w", 29), device="cpu", engines="reference")
    return node, {"blocks": blocks.ravel()}, alone.run({"blocks": blocks.ravel()})["w"]


@pytest.mark.parametrize("name", GGUF)
def test_gguf_formats_in_a_product(device, name):
    node, weights, w = gguf_weights(name, (COLUMNS, DEPTH))
    check_products(load_packed(model_of(f"{node} y = Gemm<transB = 1>(x, w)", weights, opset=29), device), w.T)


def test_an_embedding_unpacks_only_its_rows(device):
    node, weights, w = gguf_weights("q4_k", (COLUMNS, DEPTH))
    model = load_packed(model_of(f"{node} y = Gather(w, ids)", weights, "int64[b, s] ids", "float[] y", 29), device)
    for ids in (np.int64([[5, -1, 0]]), np.int64([[1029, 7], [7, 3]])):
        assert_close(model.run({"ids": ids}), {"y": w[ids]}, 1e-6)


def linear_weights(kind, shape, axis, has_zeros):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    low, high = {"INT4": (-8, 8), "UINT4": (0, 16), "INT8": (-128, 128), "UINT8": (0, 256)}.get(kind, (-4, 5))
    small = [size // 32 if i == axis else size for i, size in enumerate(shape)]
    codes, zeros, scales = integers(low, high, *shape), integers(low, high, *small) * has_zeros, random(*small)
    weights = {"codes": codes.astype(dtype), "scales": scales} | ({"zeros": zeros.astype(dtype)} if has_zeros else {})
    node = f"w = DequantizeLinear<axis = {axis}, block_size = 32>({', '.join(weights)})\n"
    return node, weights, (codes - zeros.repeat(32, axis)) * np.float64(scales.repeat(32, axis))


@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize(
    ("kind", "has_zeros"),
    [("INT4", False), ("INT4", True), ("UINT4", True), ("INT8", True), ("UINT8", False), ("FLOAT8E4M3FN", False)],
)
def test_dequantize_linear_in_a_product(device, kind, has_zeros, by_columns):
    node, weights, w = linear_weights(
        kind, (COLUMNS, DEPTH) if by_columns else (DEPTH, COLUMNS), int(by_columns), has_zeros
    )
    source = model_of(f"{node} y = Gemm<transB = {int(by_columns)}>(x, w)", weights)
    check_products(load_packed(source, device), w.T if by_columns else w)


def test_only_the_chosen_experts_are_unpacked(device):
    node, weights, w = linear_weights("INT4", (64, 128, 256), 1, True)
    nodes = f"{node} chosen = Gather(w, ids)\n y = MatMul(x, chosen)"
    model = load_packed(model_of(nodes, weights, "float[2, 1, 128] x, int64[2] ids", "float[] y"), device, w.size)
    x, ids = random(2, 1, 128), np.int64([11, 2])
    assert_close(model.run({"x": x, "ids": ids}), {"y": np.float32(x @ w[ids])}, 1e-5)


def test_gradients(device):
    node, weights = n_bits("y", depth=40, columns=6, block=16, zeros="float")
    model = braze.load(model_of(node, weights), device=device)
    x, dy = random(3, 40), random(3, 6, seed=1)
    matrix, scales = floats_of(weights, 4, 40, 16), weights["y_scales"]
    assert_close(model.gradients({"x": x}, {"y": dy}, wrt=["x"]), {"x": np.float32(dy @ matrix.T)}, 1e-5)
    expected = {
        "y_scales": np.float32(np.add.reduceat(x.T @ dy * matrix, [0, 16, 32]).T / scales),
        "y_zeros": np.add.reduceat(x.T @ dy, [0, 16, 32]).T * -scales,
    }
    assert_close(model.gradients({"x": x}, {"y": dy}, wrt=list(expected)), expected, 1e-5)


@pytest.mark.parametrize(
    ("part", "message"),
    [("y_codes", "a row has"), ("y_scales", "the scales have"), ("y_zeros", "the zero points have")],
)
def test_a_part_that_is_too_small_is_refused(part, message):
    node, weights = n_bits("y", zeros="packed")
    weights[part] = weights[part][:, :-1].copy()
    with pytest.raises(braze.Error, match=message):
        braze.load(model_of(node, weights), device="cpu").run({"x": random(1, DEPTH)})
