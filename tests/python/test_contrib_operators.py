"""What onnxruntime's optimisers and quantisers, onnxruntime-genai's builder and the converters write.

onnxruntime is the oracle where it has a kernel for the CPU, and NumPy where it has one only for CUDA.
"""

import functools
import json
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from graphs import random
from nodes import Node, assert_same, integers, strings

import braze

Contrib = functools.partial(Node, domain="com.microsoft")
X, IMAGE = random(2, 3, 32), random(2, 8, 5, 6)
MASK = np.int32([[1, 1, 0], [1, 1, 1]])


def codes(*shape, dtype=np.uint8):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def last(x):
    return np.moveaxis(x, 1, -1).copy()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def withdrawn():
    old = functools.partial(Node, opset=7)
    yield old("Affine", X, alpha=0.5, beta=2.0)
    yield from (old(op, X, alpha=0.5, beta=2.0) for op in ["ScaledTanh", "ParametricSoftplus"])
    yield old("Scale", X, scale=3.0)
    yield old("ThresholdedRelu", X, alpha=0.5)
    yield old("ImageScaler", IMAGE, scale=0.5, bias=random(8).tolist())
    yield old("Crop", IMAGE, border=[1, 2, 3, 1])
    yield old("Crop", IMAGE, border=[2, 1, 0, 0], scale=[3, 2])
    yield old("DynamicSlice", X, [1, -5], [2, 99], [0, 2])
    for across, divides in [(0, 1), (1, 1), (0, 0)]:
        yield old("MeanVarianceNormalization", IMAGE, across_channels=across, normalize_variance=divides)


def norms():
    skip, gamma, beta = random(2, 3, 32, seed=1), random(32), random(32, seed=1)
    yield Node("LayerNormalization", X, gamma, beta, opset=12, outputs=3)
    yield Node("SimplifiedLayerNormalization", X, gamma, outputs=2)
    yield Contrib("SkipLayerNormalization", X, skip, gamma, beta, outputs=4)
    yield Contrib("SkipSimplifiedLayerNormalization", X, skip, gamma, beta, outputs=4)
    yield from (Contrib("GatedRMSNorm", X, gamma[:8], skip, activation=name) for name in ["silu", "sigmoid"])
    ids, tables = integers(0, 9, 2, 3, dtype=np.int32), [codes(9, 32), codes(5, 32), codes(2, 32), *codes(2, 32)]
    scales, zeros = np.float32([0.01, 0.02, 0.03, 0.04, 0.05]), np.uint8([120, 3, 99, 128, 77])
    yield Contrib("QEmbedLayerNormalization", ids, ids % 2, *tables, MASK, *scales, *zeros, outputs=2)


def quantised():
    scale = np.float32(0.013)
    for dtype in (np.uint8, np.int16, np.uint16):
        yield Contrib("QuantizeLinear", X, scale, dtype(7))
        yield Contrib("DequantizeLinear", codes(2, 3, dtype=dtype), random(3), codes(3, dtype=dtype), axis=1)
    x, w = codes(2, 3, 32), integers(-60, 60, 32, 96, dtype=np.int8)
    yield Contrib("QAttention", x, w, random(96), scale, scale / 4, MASK, np.uint8(120), np.int8(0), num_heads=2)
    columns, past = (np.abs(random(96)) / 300, None, np.uint8(120), None), random(2, 2, 2, 5, 16)
    yield Contrib("QAttention", x, w, random(96), scale, *columns, past, num_heads=2, unidirectional=1, outputs=2)
    operands = [codes(2, 3), scale, np.uint8(9), codes(3), scale * 3, np.uint8(200), np.float32(0.0517), np.uint8(99)]
    yield Contrib("QLinearWhere", MASK > 0, *operands)
    conv = scale, np.uint8(120), codes(4, 3, 2, 2), scale, np.uint8(130), np.float32(0.1171), np.uint8(99)
    yield Contrib("QLinearConv", codes(2, 5, 6, 3), *conv, channels_last=1, pads=[1, 0, 0, 1])
    yield Contrib("QLinearConv", codes(2, 3, 5, 6), *conv)
    yield Contrib("NhwcMaxPool", codes(2, 5, 6, 3), kernel_shape=[2, 3], strides=[2, 1])
    for kind in (0, 1):
        options = {"K": 23, "N": 5, "block_size": 16, "quant_type": kind, "fixed": (1, 2)}
        yield Contrib("MatMulBnb4", random(2, 3, 23), codes(58), random(8), **options)


def renamed():
    yield Contrib("TransposeMatMul", random(5, 3), random(4, 5), transA=1, transB=1, alpha=0.5)
    yield Contrib("ExpandDims", X, np.int32(-2))
    yield Contrib("GatherND", X, [[1, 2], [0, 0]])
    yield Contrib("GridSample", IMAGE, random(2, 3, 3, 2), mode="bilinear", padding_mode="border")
    yield Contrib("Range", np.int32(2), np.int32(7))
    yield Contrib("Trilu", X, np.int64(1), upper=0)


def decoders():
    yield Contrib("GatedAdd", X, X[::-1].copy(), random(2, 3, 1))
    angles, ids = random(9, 8), integers(0, 9, 3, 2, 3)
    for layout in (0, 1):
        options = {"mrope_section": [4, 3, 1], "mrope_layout": layout, "interleaved": layout, "scale": 1.0 + layout}
        yield Contrib("MRotaryEmbedding", X, ids, np.cos(angles), np.sin(angles), num_heads=2, **options)
    w, bias = random(32, 1, 4), random(32)
    yield Contrib("CausalConvWithState", random(2, 32, 5), w, bias, random(2, 32, 3), activation="silu", outputs=2)
    state = random(2, 6, 4, 8)
    yield Contrib("CausalConvWithState", X.reshape(2, 3, 4, 8), w, bias, state, channels_last=1, dilation=2, outputs=2)
    yield Contrib("LinearAttentionGate", X, bias, -np.abs(bias), X[::-1].copy(), outputs=2)
    decay, beta, v = -np.abs(random(2, 3, 4)), sigmoid(random(2, 3, 4, seed=1)), random(2, 3, 4, 6)
    for queries, keys in [(4, 4), (8, 4), (2, 2), (2, 4)]:
        q, k = random(2, 3, queries * 8), random(2, 3, keys * 8, seed=1) / 3
        operands = q, k, v.reshape(2, 3, -1), random(2, 4, 8, 6), decay, beta
        yield Contrib("LinearAttention", *operands, q_num_heads=queries, kv_num_heads=4, outputs=2)
    q, k, state = random(2, 3, 2, 8), random(2, 3, 2, 8, seed=1) / 3, random(2, 4, 6, 8)
    yield Contrib("GatedDeltaNet", q, k, v, None, decay, beta, state, outputs=2)
    packed = np.concatenate([part.reshape(6, -1) for part in (q, k, v)], 1)
    rest = None, None, None, decay.reshape(6, 4), beta.reshape(6, 4), state, random(4), random(4, seed=1)
    for form in ("softplus", "sigmoid"):
        options = {"gate_activation": form, "beta_activation": "sigmoid", "qk_l2_norm": 1}
        yield Contrib("GatedDeltaNet", packed, *rest, outputs=2, **options)


def features():
    for metric in ("sqeuclidean", "euclidean"):
        yield Contrib("CDist", random(5, 7), random(3, 7, seed=1), metric=metric)
    words = strings("", "a", "ab", "abc", "abcd", "héllo, world")
    yield from (Contrib("MurmurHash3", x, seed=42, positive=x.ndim - 1) for x in [words, MASK, np.int64([-3, 9])])
    texts = strings("Silver rod,  flux; a gap", "", "café au lait 42", "x.y?z", " ,")
    tokenizer = functools.partial(Contrib, "Tokenizer", pad_value="#", mark=0, mincharnum=1)
    for pattern in ["[a-zA-Z0-9_]+", r"\b\w\w+\b", ".", r"\S+", "a*", "^.", "a|au|au l", "(?i)s[a-z]+"]:
        yield tokenizer(texts, tokenexp=pattern)
    yield tokenizer(texts[:4].reshape(2, 2), tokenexp=r"[^ ]+", mincharnum=4, mark=1)
    yield tokenizer(texts, separators=[" ", "[.]", r"\?", ",", ";"])
    yield tokenizer(texts, separators=["[ ,]+", "é"], mincharnum=3, mark=1)
    yield tokenizer(texts, separators=[""], mark=1)
    yield tokenizer(strings("", "--"), tokenexp="[a-z]+", mark=1)


@pytest.mark.parametrize("node", [*withdrawn(), *norms(), *quantised(), *renamed(), *decoders(), *features()], ids=str)
def test_matches_onnxruntime(node, device):
    assert_same(node.run(device), node.by_onnxruntime())


def normalised(x, gamma, beta):
    groups = x.reshape(len(x), 2, -1)
    y = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    return y.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]


def t5_bias(table, length, both_ways):
    def bucket(back):
        count = len(table) // 2 if both_ways else len(table)
        distance, exact = abs(back) if both_ways else max(back, 0), count // 2
        if distance >= exact:
            distance = min(exact + int(math.log2(distance / exact) * exact / math.log2(128 / exact)), count - 1)
        return distance + count * (both_ways and back < 0)

    return table[[[bucket(i - j) for j in range(length)] for i in range(length)]].transpose(2, 0, 1)[None]


def only_on_cuda():
    gamma, beta, bias = random(3, 8)
    y = normalised(IMAGE, gamma, beta)
    yield Contrib("GroupNorm", last(IMAGE), gamma, beta, groups=2, activation=1), [last(y * sigmoid(y))]
    yield Contrib("GroupNorm", IMAGE, gamma, beta, groups=2, activation=0, channels_last=0), [y]
    for skip in (random(2, 8), random(2, 1, 1, 8), random(2, 5, 6, 8)):
        total = last(IMAGE) + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
        node = Contrib("SkipGroupNorm", last(IMAGE), gamma, beta, skip, bias, groups=2, activation=0, outputs=2)
        yield node, [last(normalised(np.moveaxis(total, -1, 1), gamma, beta)), total]
    w, options = random(8, 4, 3, 2), {"group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]}
    y = last(Node("Conv", IMAGE, w, bias, **options).by_onnxruntime()[0])
    yield Contrib("NhwcConv", last(IMAGE), last(w), bias, **options), [y]
    yield Contrib("NhwcFusedConv", last(IMAGE), w, bias, y, activation="Relu", **options), [np.maximum(2 * y, 0)]
    bias, w = random(32), random(32, 32) / 5
    yield Contrib("BiasAdd", X, bias, 2 * X), [3 * X + bias]
    left, right = np.split(X + bias, 2, -1)
    yield Contrib("BiasSplitGelu", X, bias), [left * Node("Gelu", right).by_onnxruntime()[0]]
    yield Contrib("GemmFastGelu", X, w, bias), Contrib("FastGelu", X @ w, bias).by_onnxruntime()
    yield Contrib("SwiGLU", X + bias), [left * sigmoid(left) * right]
    gate, options = np.minimum(left, 1), {"limit": 1.0, "activation_alpha": 1.5, "activation_beta": 2.0}
    yield Contrib("SwiGLU", left, right, **options), [gate * sigmoid(1.5 * gate) * (right.clip(-1, 1) + 2)]
    yield Contrib("FusedMatMulActivation", X, w, alpha=0.5, activation="Sigmoid"), [sigmoid(X @ w / 2)]
    powers = np.exp(X + X[:, :1])
    yield Contrib("BiasSoftmax", X, X[:, :1], axis=2, is_inner_broadcast=1), [powers / powers.sum(2, keepdims=True)]
    yield Contrib("GatedAdd", X, 2 * X, X, w[:, :1]), [X + 2 * X * sigmoid(X @ w[:, :1])]
    yield from ((Node(op, X), [X]) for op in ["MemcpyFromHost", "MemcpyToHost"])
    table, length = random(32, 2), np.int64(140)
    for both in (0, 1):
        node = Contrib(
            "RelativePositionBias", table.T.reshape(32, 2), length, length, max_distance=128, is_bidirectional=both
        )
        yield node, [t5_bias(table, 140, both)]
    bnb4 = functools.partial(Contrib, "MatMulBnb4", K=23, N=32, block_size=16, quant_type=1)
    matrix = bnb4(np.eye(23, dtype=np.float32), codes(368), random(46)).by_onnxruntime()[0]
    yield bnb4(X, codes(368), random(46), transB=0), [X @ matrix.T]
    fp8, packed, scales = ml_dtypes.float8_e4m3fn, codes(32, 16), random(32, 2)
    fp4 = np.stack([packed & 15, packed >> 4], -1).reshape(32, 32).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    node = Contrib(
        "MatMulBlockQuantizedFp4Weight", X, packed, scales.astype(fp8).view(np.uint8), np.float32(3), None, bias
    )
    yield node, [X @ (3 * fp4 * np.float32(scales.astype(fp8)).repeat(16, 1)).T + bias]
    node = Contrib(
        "MatMulBlockQuantizedFp8Weight", X, w.astype(fp8), scales, np.float32(0.25), block_size=20, fixed=(1,)
    )
    yield node, [np.float32((4 * X).astype(fp8)) / 4 @ (np.float32(w.astype(fp8)) * scales.repeat(20, 1)[:, :32]).T]


@pytest.mark.parametrize(("node", "expected"), [pytest.param(*case, id=str(case[0])) for case in only_on_cuda()])
def test_matches_its_definition(node, expected, device):
    assert_same(node.run(device), expected)


@pytest.mark.parametrize("op", ["GroupNorm", "SkipGroupNorm", "NhwcConv", "BiasSplitGelu", "BiasAdd", "GemmFastGelu"])
def test_a_diffusion_model_is_in_float16(op, device):
    """But for the norms' gamma and beta, which its optimiser keeps in float32."""
    node, expected = next(case for case in only_on_cuda() if case[0].label.startswith(op))
    kept = ["x1", "x2"] if op.endswith("Norm") else []
    inputs = [x if name in kept else np.float16(x) for name, x in node.inputs.items()]
    attributes = {
        a.name: onnx.helper.get_attribute_value(a) for a in onnx.load_from_string(node.source).graph.node[0].attribute
    }
    found = Contrib(op, *inputs, outputs=len(expected), **attributes).run(device)
    assert_same(found, [np.float16(y) for y in expected], 4e-3)


@pytest.mark.parametrize("depth", [3, 40])
def test_distances_of_near_points_far_from_the_origin(depth, device):
    a, b = 1000 + random(5, depth), 1000 + random(7, depth, seed=1)
    assert_same(Contrib("CDist", a, b, metric="euclidean").run(device), [np.linalg.norm(a[:, None] - b, axis=2)])


@pytest.mark.parametrize("columns", [(), (16,)])
def test_a_quantised_lstm_is_the_lstm_of_its_weights(columns, device):
    x, bias, lengths = random(5, 2, 6), random(2, 32), np.int32([5, 3])
    w, r = (integers(-60, 60, 2, depth, 16, dtype=np.int8) for depth in (6, 4))
    scale, zero = np.abs(random(2, *columns)) / 200, np.full((2, *columns), 0 if columns else 3, np.int8)
    options = {"direction": "bidirectional", "hidden_size": 4, "outputs": 3}
    node = Contrib("DynamicQuantizeLSTM", x, w, r, bias, lengths, *[None] * 3, scale, zero, scale, zero, **options)
    real = [(np.float32(m.swapaxes(1, 2)) - zero.reshape(2, -1, 1)) * scale.reshape(2, -1, 1) for m in (w, r)]
    assert_same(node.run(device), Node("LSTM", x, *real, bias, lengths, **options).by_onnxruntime())
    assert_same(node.run(device), node.by_onnxruntime(), 2e-2)


@pytest.mark.parametrize(("queries", "total"), [(50, 50), (1, 55)])
def test_sparse_attention_sees_only_its_blocks(queries, total, device):
    layouts = np.array(
        [[[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 1, 1, 1]], np.tril(np.ones((4, 4))) - np.eye(4, k=-2)]
    )
    starts = np.int32(np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)]))
    columns = np.int32([np.pad(np.nonzero(m)[1], (0, 9 - int(m.sum())), constant_values=-1) for m in layouts])
    q, k, v = random(1, queries, 32), random(1, 2, 64, 8), random(1, 2, 64, 8, seed=1)
    fresh = [x[:, :, total - queries : total].swapaxes(1, 2).reshape(1, queries, 16) for x in (k, v)]
    past = [np.where(np.arange(64)[:, None] < total - queries, x, np.float32(0)) for x in (k, v)]
    options = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16}
    node = Contrib("SparseAttention", q, *fresh, *past, starts, columns, np.int32(total), np.int32([total]), **options)
    seen = np.tril(np.tile(layouts, (2, 1, 1)).repeat(16, 1).repeat(16, 2))[None, :, total - queries : total] > 0
    assert_same(node.run(device), dense_attention(q, k, v, seen))


def dense_attention(q, k, v, seen):
    heads = q.reshape(1, -1, 4, 8).swapaxes(1, 2)
    powers = np.exp(heads @ k.repeat(2, 1).swapaxes(2, 3) / np.float32(8**0.5)) * seen
    return [(powers / powers.sum(3, keepdims=True) @ v.repeat(2, 1)).swapaxes(1, 2).reshape(q.shape)]


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (
            Contrib("Attention", X, random(32, 96), num_heads=2, past_present_share_buffer=1),
            "past_present_share_buffer=1",
        ),
        (Contrib("MultiHeadAttention", X, *[None] * 8, MASK, num_heads=2), "input 9"),
        (Contrib("QuickGelu", X, X), "input 1"),
        (Contrib("CausalConvWithState", X, X, outputs=3), "output 2"),
        (Contrib("CDist", X, X, metric="cosine"), "metric=cosine"),
        (Contrib("FusedGemm", X, X, activation="Mish"), "activation=Mish (unknown)"),
    ],
    ids=str,
)
def test_what_an_operator_lacks_is_reported_as_a_missing_operator_is(node, name, cli, tmp_path):
    name, path = f"com.microsoft.{node.label.split('-')[0]} with {name}", tmp_path / "model.onnx"
    path.write_bytes(node.source)
    assert f"missing operators: {name}\n" in cli("info", path).stdout
    assert json.loads(cli("info", path, "--json").stdout)["missing_operators"] == [name]
    with pytest.raises(braze.Error, match="1 unsupported operator") as refusal:
        braze.load(path)
    assert name in str(refusal.value)


@pytest.mark.parametrize(
    ("node", "phrase"),
    [
        (Node("Crop", IMAGE, border=[1, 2]), "four numbers"),
        (Node("Crop", IMAGE, border=[4, 0, 4, 0]), "Crop"),
        (Node("ImageScaler", IMAGE, bias=[1.0, 2.0]), "the bias has shape"),
        (Contrib("GroupNorm", IMAGE, random(6), random(6), groups=4), "must divide"),
        (Contrib("DynamicQuantizeLSTM", X, codes(1, 32, 8), codes(1, 2, 8)), "input 8 is missing"),
        (Contrib("MatMulBnb4", X, codes(3), random(2), K=32, N=2, block_size=16), "MatMulBnb4"),
        (Contrib("MRotaryEmbedding", X, MASK[None], X[0], X[0], mrope_section=[1, 2]), "MRotaryEmbedding"),
        (Contrib("RelativePositionBias", random(1, 2), [3], [3], max_distance=4, is_bidirectional=1), "buckets"),
        (Contrib("GatedDeltaNet", X), "input 6 is missing"),
        (Contrib("Tokenizer", strings("a")), "needs"),
    ],
    ids=str,
)
def test_a_wrong_node_is_refused(node, phrase):
    with pytest.raises(braze.Error, match=phrase):
        node.run()
