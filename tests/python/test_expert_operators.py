"""MoE and QMoE, with few tokens, which gather their experts, and with many."""

import functools

import numpy as np
import pytest
from graphs import random
from nodes import Node, assert_same, integers

import braze

EXPERTS, HIDDEN, INNER = 8, 32, 64
Contrib = functools.partial(Node, domain="com.microsoft", varying=(0, 1), fixed=range(2, 14), k=2)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0}
pytestmark = pytest.mark.parametrize("tokens", [1, 3, 19])


def routed(tokens):
    return random(tokens, HIDDEN), random(tokens, EXPERTS, seed=1)


def layer(rows, depth, seed=0):
    return random(EXPERTS, rows, depth, seed=seed) / 5, random(EXPERTS, rows, seed=seed)


def quantised_layer(rows, depth, bits, block):
    scales = np.abs(random(EXPERTS, rows, *([depth // block] if block else []))) / 2**bits
    return integers(0, 256, EXPERTS, rows, depth * bits // 8, dtype=np.uint8), scales, random(EXPERTS, rows)


def zero_points(rows, depth, bits, block):
    shape = (rows, -(-depth // block * bits // 8)) if block else (rows * bits // 8,)
    return integers(0, 256, EXPERTS, *shape, dtype=np.uint8)


@pytest.mark.parametrize("normalises", [0, 1])
@pytest.mark.parametrize(
    "options", [*({"activation_type": name} for name in ["relu", "gelu", "silu", "identity"]), SWIGLU], ids=str
)
def test_floats_match_onnxruntime(tokens, options, normalises, device):
    layers = *layer(INNER * (1 + (options is SWIGLU)), HIDDEN), *layer(HIDDEN, INNER)
    node = Contrib("MoE", *routed(tokens), *layers, normalize_routing_weights=normalises, **options)
    assert_same(node.run(device), node.by_onnxruntime())


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (4, 16), (4, 32), (8, 0), (8, 16), (2, 16)])
def test_quantised_weights_match_onnxruntime(tokens, bits, block, has_zeros, device):
    shapes = (2 * INNER, HIDDEN, bits, block), (HIDDEN, INNER, bits, block)
    layers = [x for shape in shapes for x in quantised_layer(*shape)]
    layers += [None] * 3 + [zero_points(*shape) for shape in shapes] if has_zeros else []
    options = SWIGLU | {"expert_weight_bits": bits, "swiglu_limit": 2.0} | ({"block_size": block} if block else {})
    node = Contrib("QMoE", *routed(tokens), *layers, normalize_routing_weights=1, **options)
    rounds_inputs = bits == 8 and block  # onnxruntime does, to 8 bits
    assert_same(node.run(device), node.by_onnxruntime(), 3e-2 if rounds_inputs else 2e-5)


@pytest.mark.parametrize(("bits", "block"), [(4, 0), (4, 16), (8, 0), (8, 16)])
@pytest.mark.parametrize("inner", [HIDDEN // 2, HIDDEN, INNER])  # the first two make one layer square, as GPT-OSS's is
def test_weights_that_are_packed_for_cuda_are_refused(tokens, bits, block, inner, device):
    layers = []
    for rows, depth in (2 * inner, HIDDEN), (HIDDEN, inner):
        codes, *rest = quantised_layer(rows, depth, bits, block)
        layers += [codes.reshape(EXPERTS, depth, -1), *rest]
    options = SWIGLU | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    with pytest.raises(braze.Error, match="qmoe_weights_prepacked=0"):
        Contrib("QMoE", *routed(tokens), *layers, **options).run(device)


@pytest.mark.parametrize(("has_shares", "normalises"), [(False, 1), (True, 0), (True, 1)])
def test_routing_matches_onnxruntime(tokens, has_shares, normalises, device):
    layers = *quantised_layer(2 * INNER, HIDDEN, 4, 0), *quantised_layer(HIDDEN, INNER, 4, 0)
    shares = [None] * 6 + [np.abs(random(tokens, EXPERTS, seed=2))] if has_shares else []
    node = Contrib("QMoE", *routed(tokens), *layers, *shares, normalize_routing_weights=normalises, **SWIGLU)
    assert_same(node.run(device), node.by_onnxruntime())


def test_quantised_shares_are_normalised_only_if_asked(tokens, device):
    """onnxruntime's QMoE on the CPU ignores the attribute, unlike its MoE."""
    layers = quantised_layer(2 * INNER, HIDDEN, 8, 0), quantised_layer(HIDDEN, INNER, 8, 0)
    floats = [x for w, scales, bias in layers for x in ((np.float32(w) - 128) * scales[..., None], bias)]
    node = Contrib("QMoE", *routed(tokens), *layers[0], *layers[1], expert_weight_bits=8, **SWIGLU)
    assert_same(node.run(device), Contrib("MoE", *routed(tokens), *floats, **SWIGLU).by_onnxruntime())


@pytest.mark.parametrize("scale_type", [np.float16, np.float32])
def test_float16(tokens, scale_type, device):
    layers = quantised_layer(2 * INNER, HIDDEN, 4, 16), quantised_layer(HIDDEN, INNER, 4, 16)
    narrow = [*map(np.float16, routed(tokens)), *(x for w, s, b in layers for x in (w, scale_type(s), np.float16(b)))]
    wide = [x if x.dtype == np.uint8 else np.float32(x) for x in narrow]
    options = SWIGLU | {"block_size": 16, "normalize_routing_weights": 1}
    expected = np.float16(Contrib("QMoE", *wide, **options).by_onnxruntime()[0])
    assert_same(Contrib("QMoE", *narrow, **options).run(device), [expected], 4e-3)


def sparse_mixer(logits):
    """Phi-3.5-MoE's routing of one token: (expert, share) twice."""
    left = logits.copy()
    for _ in range(2):
        best = left.argmax()
        near = (left[best] - logits <= 0.02 * np.maximum(np.abs(logits), left[best])) & np.isfinite(left)
        yield best, 1 / np.exp(logits[near] - left[best]).sum()
        left[best] = -np.inf


def test_a_third_layer_and_the_sparse_mixer(tokens, device):
    x, logits = routed(tokens)
    logits = 9 + logits / 4
    gate, down, up = layer(INNER, HIDDEN), layer(HIDDEN, INNER), layer(INNER, HIDDEN, seed=1)

    def expert(e, row):
        opened = gate[0][e] @ row + gate[1][e]
        return down[0][e] @ (opened / (1 + np.exp(-opened)) * (up[0][e] @ row + up[1][e])) + down[1][e]

    expected = np.float32(
        [sum(share * expert(e, row) for e, share in sparse_mixer(own)) for row, own in zip(x, logits, strict=True)]
    )
    joined = [np.concatenate(pair, 1) for pair in zip(gate, up, strict=True)]
    for layers, options in [
        ((*gate, *down, *up), {"activation_type": "silu"}),
        ((*gate, *down, *up), {"activation_type": "swiglu"}),
        ((*joined, *down), {"activation_type": "swiglu", "swiglu_fusion": 2}),
    ]:
        assert_same(Contrib("MoE", x, logits, *layers, use_sparse_mixer=1, **options).run(device), [expected])


def test_an_expert_that_is_not_chosen_leaves_no_trace(tokens, device):
    x, logits = routed(tokens)
    logits[:, 5] = -99
    layers = *layer(INNER, HIDDEN), *layer(HIDDEN, INNER)
    expected = Contrib("MoE", x, logits, *layers).by_onnxruntime()
    for weights in layers:
        weights[5] = np.nan
    assert_same(Contrib("MoE", x, logits, *layers).run(device), expected)


def test_the_count_of_tokens_may_change(tokens, device):
    layers = *quantised_layer(2 * INNER, HIDDEN, 4, 16), *quantised_layer(HIDDEN, INNER, 4, 16)
    node = Contrib("QMoE", *routed(tokens), *layers, block_size=16, normalize_routing_weights=1, **SWIGLU)
    model = braze.load(node.source, device=device)
    for count in (tokens, 7, 2, 1, 4, 5):
        inputs = dict(zip(node.inputs, routed(count), strict=True))
        assert_same(model.run(inputs).values(), node.by_onnxruntime(inputs))


def test_4_bit_experts_stay_packed(tokens):
    """The memory limit is half of what the weights would take as floats."""
    size = 512
    layers = *quantised_layer(2 * size, size, 4, 32), *quantised_layer(size, size, 4, 32)
    node = Contrib(
        "QMoE", random(tokens, size), routed(tokens)[1], *layers, block_size=32, normalize_routing_weights=1, **SWIGLU
    )
    model = braze.load(node.source, device="cpu", threads=1, memory_limit=EXPERTS * 3 * size * size * 2)
    assert_same(model.run(node.inputs).values(), node.by_onnxruntime())
