"""The com.microsoft operators, against the runtime that defines them."""

import functools

import numpy as np
import onnx
import pytest
from graphs import assert_close, onnxruntime_outputs, random
from nodes import Node, assert_same, integers

import braze

Contrib = functools.partial(Node, domain="com.microsoft")
X, PAST = random(2, 3, 32), random(2, 2, 5, 16)
MASK = np.int32([[1, 1, 0], [1, 1, 1]])
ANGLES = random(40, 8)
TABLES = (np.cos(ANGLES), np.sin(ANGLES))


def fused():
    yield from (Contrib(op, X) for op in ["Gelu", "FastGelu", "QuickGelu"])
    yield from (Contrib(op, X, random(32)) for op in ["BiasGelu", "FastGelu"])
    skip, gamma, beta = random(2, 3, 32, seed=1), random(32), random(32, seed=1)
    yield Contrib("SkipLayerNormalization", X, skip, gamma, beta, random(32, seed=2), outputs=(0, 3))
    yield Contrib("SkipSimplifiedLayerNormalization", X, skip, gamma, beta, epsilon=0.1, outputs=(0, 3))
    yield Node("SimplifiedLayerNormalization", X, gamma, epsilon=0.1)
    ids, tables = integers(0, 9, 2, 3, dtype=np.int32), [random(9, 32), random(5, 32), random(2, 32)]
    yield Contrib("EmbedLayerNormalization", ids, ids % 2, *tables, gamma, beta, MASK, outputs=3)
    yield Contrib("FusedMatMul", random(2, 5, 3), random(4, 5), transA=1, transB=1, alpha=0.5)
    yield Contrib("FusedMatMul", random(3, 2, 5), random(4, 2, 5), transBatchA=1, transBatchB=1, transB=1)
    yield Contrib("FusedGemm", X[0], random(4, 32), random(4), transB=1, activation="LeakyRelu", activation_alpha=0.3)
    conv = random(1, 3, 5, 5), random(4, 3, 3, 3), random(4)
    yield Contrib("FusedConv", *conv, random(1, 4, 5, 5), pads=[1] * 4, activation="Relu")
    for name in ["Clip", "HardSigmoid"]:
        yield Contrib("FusedConv", *conv, activation=name, activation_params=[0.2, 0.6])
    yield Contrib("FusedConv", *conv, activation="HardSwish")
    parameters = {"activation_alpha": 0.7, "activation_beta": 0.3, "activation_gamma": 2.0}
    for name in ["Elu", "Selu", "Celu", "Softplus", "Softsign", "ThresholdedRelu", "ScaledTanh", "ParametricSoftplus"]:
        yield Contrib("FusedGemm", X[0], random(32, 4) / 3, activation=name, **parameters)


def quantised():
    b, zeros = integers(0, 256, 32, 6, dtype=np.uint8), integers(0, 256, 6, dtype=np.uint8)
    yield Contrib("DynamicQuantizeMatMul", X, b, random(6), zeros, random(6, seed=1), fixed=(1, 2, 3))
    yield Contrib("MatMulIntegerToFloat", b.T.copy(), b, np.float32(0.1), random(6), np.uint8(9), zeros)
    for bits in (4, 8):
        codes, scales = integers(0, 256, 6, 3, 2 * bits, dtype=np.uint8), random(6, 3)
        options = {"K": 40, "N": 6, "bits": bits, "block_size": 16, "fixed": (1, 2, 3)}
        yield Contrib("MatMulNBits", random(2, 40), codes, scales, **options)
        packed_zeros = integers(0, 256, 6, 1 + bits // 4, dtype=np.uint8)
        yield Contrib("MatMulNBits", random(2, 40), codes, scales, packed_zeros, None, random(6), **options)
    options["bits"] = 4
    yield Contrib("MatMulNBits", random(2, 40), codes[..., :8].copy(), scales, random(6, 3, seed=1), **options)
    table = integers(0, 256, 9, 16, dtype=np.uint8)
    yield Contrib("GatherBlockQuantized", table, [[8, 0]], random(9, 2), block_size=16)
    yield Contrib("GatherBlockQuantized", table, [3], random(9, 2), table[:, :1].copy(), block_size=16)
    yield Contrib("GatherBlockQuantized", table, np.int32([[9, -9, 2], [-10, -1, 999]]), random(9, 2), block_size=16)


def between_codes():
    a = integers(0, 256, 2, 4, 5, 6, dtype=np.uint8), np.float32(0.031), np.uint8(120)
    b, y = (
        (integers(0, 256, 4, 1, 6, dtype=np.uint8), np.float32(0.017), np.uint8(3)),
        (np.float32(0.07137), np.uint8(99)),
    )
    yield from (Contrib(op, *a, *b, *y) for op in ["QLinearAdd", "QLinearMul"])
    yield Contrib("QLinearLeakyRelu", *a, *y, alpha=0.3)
    yield Contrib("QLinearSigmoid", *a, np.float32(1 / 256), np.uint8(0))
    for opset in (11, 13):
        yield Contrib("QLinearSoftmax", *a, np.float32(1 / 256), np.uint8(0), axis=2, opset_=opset, fixed=(1, 2, 3, 4))
    yield from (Contrib("QLinearGlobalAveragePool", *a, *y, channels_last=last) for last in (0, 1))
    yield Contrib("QLinearAveragePool", *a, *y, kernel_shape=[3, 2], pads=[1, 0, 1, 1], count_include_pad=1)
    yield Contrib("QLinearConcat", *y, *a, a[0][:, :2].copy(), *b[1:], axis=1, varying=())
    weights = integers(-64, 64, 7, 5, dtype=np.int8), np.abs(random(7)) / 99, np.zeros(7, np.int8)
    product = a[0][0, 0], *a[1:], *weights, integers(-999, 999, 7, dtype=np.int32)
    yield from (Contrib("QGemm", *product, *result, transA=1, transB=1, alpha=0.5) for result in ((), y))


def attentions():
    projection = X, random(32, 96) / 5, random(96)
    for mask in (None, MASK, np.int32([2, 3]), np.int32([3, 2, 1, 0]), np.tril(np.ones((2, 3, 3), np.int32))):
        yield Contrib("Attention", *projection, mask, num_heads=2)
    yield Contrib("Attention", *projection, None, random(2, 2, 2, 5, 16), num_heads=2, unidirectional=1, outputs=2)
    yield Contrib("Attention", *projection, None, None, random(1, 2, 3, 3), num_heads=2, qkv_hidden_sizes=[24, 24, 48])
    k, v = random(2, 3, 32, seed=1), random(2, 3, 32, seed=2)
    yield Contrib("MultiHeadAttention", X, k, v, random(96), MASK, random(2, 1, 3, 3), num_heads=2, scale=0.3)
    yield Contrib("MultiHeadAttention", X, PAST, -PAST, random(96), num_heads=2)
    yield Contrib("MultiHeadAttention", X, k, v, *[None] * 3, PAST, -PAST, num_heads=2, unidirectional=1, outputs=3)
    packed = np.int32([2, 3, 0, 3, 6, 0, 3, 6])
    yield Contrib("Attention", *projection, packed, num_heads=2)
    yield Contrib("MultiHeadAttention", X, k, v, None, packed, num_heads=2)
    yield Contrib("Attention", *projection, np.int32([[0], [1]]), num_heads=2, mask_filter_value=-3e38)
    yield Contrib("Attention", *projection, np.int32([[0, 0, 1], [0, 0, 0]]), num_heads=2, unidirectional=1)
    for keys in (1, 2, 6):
        fresh = random(2, keys, 32, seed=1), random(2, keys, 32, seed=2), *[None] * 3
        yield Contrib("MultiHeadAttention", X, *fresh[:2], num_heads=2, unidirectional=1)
        yield Contrib("MultiHeadAttention", X, *fresh, PAST, -PAST, num_heads=2, unidirectional=1, outputs=3)
    yield Contrib("MultiHeadAttention", X, k, v, *[None] * 3, PAST, -PAST, np.int32([1]), num_heads=2, outputs=3)
    yield Contrib("RotaryEmbedding", X, integers(0, 40, 2, 3), *TABLES, is_packed_batching=1)
    yield Contrib("RotaryEmbedding", X, [4], *TABLES)
    yield Contrib("RotaryEmbedding", PAST, integers(0, 40, 2, 5), *TABLES, interleaved=1)
    yield Contrib("RotaryEmbedding", X, integers(0, 40, 2, 3), *TABLES, num_heads=1, rotary_embedding_dim=16)


def grouped(fresh, last_positions, past, *rest, packed=False, shared=False, outputs=3, **attributes):
    batch, total = len(last_positions), np.int32(max(last_positions) + 1)
    shapes = [(fresh, 128)] if packed else [(fresh, 64), *[(0 if shared else fresh, 32)] * 2]
    parts = [random(batch, *shape, seed=i) for i, shape in enumerate(shapes)] + [None, None]
    inputs = [*parts[:3], past, -past, np.int32(last_positions), total, *rest]
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    return Contrib("GroupQueryAttention", *inputs, outputs=outputs, varying=(3, 4), **attributes)


def grouped_attentions():
    yield grouped(3, [2, 2], PAST[:, :, :0], *TABLES, do_rotary=1)
    yield grouped(1, [5, 5], PAST, *TABLES, do_rotary=1, rotary_interleaved=1, packed=True)
    yield grouped(3, [7], PAST[:1], local_window_size=4, softcap=1.5)
    yield grouped(1, [5, 5], PAST, None, None, None, random(2, 1, 1, 6), random(4))
    yield grouped(1, [5, 5], PAST, smooth_softmax=1)
    yield grouped(3, [2, 2], PAST[:, :, :0], *TABLES, np.int64([[7, 0, 0], [1, 9, 2]]), do_rotary=1)
    yield grouped(3, [7], PAST[:1], *TABLES, np.int64([[7, 0, 3]]), do_rotary=1)
    yield grouped(2, [4], PAST[:1], *TABLES, shared=True, do_rotary=1)
    yield grouped(5, [4, 4], PAST, shared=True)
    yield grouped(1, [5, 5], PAST, local_window_size=0)
    for stage in (1, 2):
        yield grouped(3, [7], PAST[:1], *[None] * 4, random(4), local_window_size=4, qk_output=stage, outputs=4)


@pytest.mark.parametrize(
    "node", [*fused(), *quantised(), *between_codes(), *attentions(), *grouped_attentions()], ids=str
)
def test_matches_onnxruntime(node, device):
    assert_same(node.run(device), node.by_onnxruntime())


def test_grouped_attention_over_sequences_of_unequal_lengths(device):
    node = grouped(1, [5, 2], PAST, *TABLES, do_rotary=1)
    found, expected = node.run(device), node.by_onnxruntime()
    for cache in found[1:] + expected[1:]:
        cache[1, :, 3:] = 0  # past the end of the shorter one
    assert_same(found, expected)


@pytest.mark.parametrize("window", [-1, 2])
def test_the_padding_of_a_first_prompt_sees_no_padding(device, window):
    node = grouped(5, [4, 1], PAST[:, :, :0], local_window_size=window)
    assert_same(node.run(device)[:1], node.by_onnxruntime()[:1])


def test_padded_chunks_of_queries(device):
    counts = np.int32([3, 1])
    node = grouped(3, [4, 2], PAST, *TABLES, *[None] * 7, counts, do_rotary=1)
    found, expected = node.run(device), node.by_onnxruntime()
    for y, keys, values in (found, expected):
        y[1, 1:] = keys[1, :, 3:] = values[1, :, 3:] = 0  # unspecified
    assert_same(found, expected)


def test_grouped_attention_normalises_heads(device):
    """onnxruntime's CPU kernel lacks this, so it is given heads that are normalised already."""
    weights = random(16), random(16, seed=1)
    ours = grouped(
        1, [5, 5], PAST, *TABLES, *[None] * 5, *weights, do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=2.0
    )
    plain = grouped(1, [5, 5], PAST, *TABLES, do_rotary=1)
    for name, weight, epsilon in zip(["x0", "x1"], weights, [0.5, 2.0], strict=True):
        heads = plain.inputs[name].reshape(2, -1, 16)
        plain.inputs[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(2, 1, -1)
    assert_same(ours.run(device), plain.by_onnxruntime())


def test_grouped_attention_over_a_growing_cache(device):
    node = grouped(1, [5], PAST[:1], *TABLES, do_rotary=1)
    model, inputs = braze.load(node.source, device=device), node.inputs
    for total in range(7, 30):
        expected = node.by_onnxruntime(inputs)
        assert_same(model.run(inputs).values(), expected)
        inputs = inputs | {"x3": expected[1], "x4": expected[2], "x5": np.int32([total - 1])}
        inputs |= {"x1": random(1, 1, 32, seed=total), "x6": np.array(total, np.int32)}


def test_an_option_that_we_lack_is_refused():
    with pytest.raises(braze.Error, match="Attention with past_present_share_buffer=1"):
        Contrib("Attention", X, random(32, 96), num_heads=2, past_present_share_buffer=1).run()


@pytest.mark.parametrize(("turned", "before"), [(0, 0), (0, 5), (8, 5)])
def test_attention_rotates_as_its_parts_do(turned, before, device):
    """onnxruntime has this only on CUDA, and on the CPU it asks for these two operators instead."""
    weights, bias, past = random(32, 96) / 5, random(96), random(2, 2, 2, before, 16)
    size, common = turned or 16, {"num_heads": 2, "unidirectional": 1}
    angles = np.float32(np.outer(np.arange(9), 10000 ** -(np.arange(0, size, 2) / size)))
    places = np.int64([before]), np.cos(angles), np.sin(angles)
    q, k, v = np.split(X @ weights + bias, 3, -1)
    [q], [k] = (
        Contrib("RotaryEmbedding", x, *places, num_heads=2, rotary_embedding_dim=size).by_onnxruntime() for x in (q, k)
    )
    y, *present = Contrib("MultiHeadAttention", q, k, v, *[None] * 3, *past, outputs=3, **common).by_onnxruntime()
    inputs = X, weights, bias, None, past if before else None
    node = Contrib("Attention", *inputs, do_rotary=1, rotary_embedding_dim=turned, outputs=2, **common)
    assert_same(node.run(device), [y, np.stack(present)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_4_bit_weights_stay_packed(device, dtype, has_zeros):
    """The last block is cut short. The memory limit is what the weights alone would take as floats."""
    depth, columns, block = 544, 4096, 64
    weights = {
        "codes": integers(0, 256, columns, 9, block // 2, dtype=np.uint8),
        "scales": dtype(random(columns, 9) / 50),
    }
    weights |= {"zeros": integers(0, 256, columns, 5, dtype=np.uint8)} if has_zeros else {}
    kind = "float" if dtype is np.float32 else "float16"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g ({kind}[m, {depth}] x) => ({kind}[m, {columns}] y) {{
        y = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, block_size = {block}>(x, {", ".join(weights)}) }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    source = model.SerializeToString()
    limit = (
        {"memory_limit": depth * columns * 4}
        if device == "cpu"
        else {"engines": "decode,low-bit,fuser", "strict": True}
    )
    ours = braze.load(source, device=device, threads=1, **limit)
    for rows in (1, 9):
        inputs = {"x": dtype(random(rows, depth))}
        assert_close(ours.run(inputs), onnxruntime_outputs(source, inputs), 1e-5 if dtype is np.float32 else 3e-3)
