"""What a mask hides reaches no result of attention, whether it is spelt out or one operator."""

import numpy as np
import onnx
import onnx.reference
import pytest
from graphs import onnxruntime_outputs, random
from nodes import Node, assert_same

import braze

LOWEST = np.finfo(np.float32).min
KEYS = 70
# Three sequences: padded at the end, with holes, and wholly hidden.
KEPT = np.stack([np.arange(KEYS) < 41, np.arange(KEYS) % 3 > 0, np.zeros(KEYS, bool)])


def spoilt(x, kept):
    """NaN and infinities wherever `kept`, which broadcasts to x, is false."""
    return np.where(kept, x, np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, 1]), x.shape))


def spelt_out(queries, fill, after="Identity(masked)", guard=False):
    weights = "nan = IsNaN(p)  w = Where(nan, zero, p)" if guard else "w = Identity(p)"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 20]>
        g (float[3, 2, {queries}, 16] q, float[3, 2, {KEYS}, 16] k, float[3, 2, {KEYS}, 16] v, bool[3, 1, 1, {KEYS}] m)
            => (float[3, 2, {queries}, 16] y) <float zero = {{0}}, float quarter = {{0.25}}, float tiny = {{1e-30}}> {{
        t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  masked = Where(m, s, fill)  z = {after}
        p = Softmax(z)  {weights}  y = MatMul(w, v) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(fill), "fill"))
    return model.SerializeToString()


@pytest.mark.parametrize("queries", [1, 19])
@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize(
    ("fill", "after"),
    [
        (-np.inf, "Identity(masked)"),
        (LOWEST, "Mul(masked, quarter)"),
        (LOWEST, "Add(masked, quarter)"),
        (-1e30, "Mul(masked, tiny)"),
        (-1e9, "Identity(masked)"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_where_means_what_it_does_unfused(device, queries, guard, fill, after):
    mask = KEPT[:, None, None]
    inputs = {"q": random(3, 2, queries, 16), "v": random(3, 2, KEYS, 16), "m": mask}
    inputs["k"] = spoilt(random(3, 2, KEYS, 16, seed=1), mask.swapaxes(2, 3))
    inputs["k"][0, 1, 5, 0] = np.nan  # one head does see NaN
    source = spelt_out(queries, fill, after, guard)
    expected = onnx.reference.ReferenceEvaluator(source).run(None, inputs)[0]
    assert np.isfinite(expected[1]).all()
    np.testing.assert_allclose(braze.load(source, device=device).run(inputs)["y"], expected, atol=2e-5)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_finite_fill_hides_in_16_bits(device, precision):
    mask = KEPT[:, None, None]
    inputs = {
        "q": random(3, 2, 19, 16) / 4,
        "k": random(3, 2, KEYS, 16),
        "v": random(3, 2, KEYS, 16, seed=1),
        "m": mask,
    }
    source = spelt_out(19, LOWEST)
    expected = onnxruntime_outputs(source, inputs)["y"]
    inputs["k"] = spoilt(inputs["k"], mask.swapaxes(2, 3))
    found = braze.load(source, device=device, precision=precision).run(inputs)["y"]
    np.testing.assert_allclose(found, expected, atol=2e-2)


def operators(queries, poison):
    """Each has the same results whatever `poison(x, kept)` puts in the rows that are not kept."""
    kept, lengths = KEPT[:2], np.int32([41, KEYS])
    within = np.arange(KEYS) < lengths[:, None]
    q, flat = random(2, 4, queries, 16), random(2, queries, 64)

    def cache(rows):
        return [poison(random(2, 2, KEYS, 16, seed=seed), rows[:, None, :, None]) for seed in (1, 2)]

    for cap in (0.0, 3.0):
        yield Node("Attention", q, *cache(kept), kept[:, None, None], opset=24, softcap=cap)
        yield Node("Attention", q, *cache(within), *[None] * 3, np.int64(lengths), opset=24, softcap=cap)
        fresh = random(2, queries, 32), random(2, queries, 32, seed=1)
        inputs = flat, *fresh, *cache(within), lengths - 1, np.int32(KEYS)
        yield Node("GroupQueryAttention", *inputs, domain="com.microsoft", num_heads=4, kv_num_heads=2, softcap=cap)
    yield Node("Attention", q, *cache(np.arange(KEYS)[None] < queries), opset=24, is_causal=1)
    for rows, mask in ((kept, np.int32(kept)), (within, lengths)):
        yield Node("MultiHeadAttention", flat[..., :32], *cache(rows), None, mask, domain="com.microsoft", num_heads=2)


@pytest.mark.parametrize("queries", [1, 19])
def test_operators_read_no_hidden_key_or_value(device, queries):
    for dirty, clean in zip(operators(queries, spoilt), operators(queries, lambda x, _: x), strict=True):
        found = dirty.run(device)
        assert np.isfinite(found[0]).all(), dirty
        assert_same(found, clean.run(device))


def test_a_later_token_spoils_no_earlier_one(device):
    q, k, v = (random(1, 2, KEYS, 16, seed=seed) for seed in range(3))
    (expected,) = Node("Attention", q, k, v, opset=24, is_causal=1).by_onnx()
    k[0, 0, 50], v[0, 1, 50] = np.nan, np.nan
    (found,) = Node("Attention", q, k, v, opset=24, is_causal=1).run(device)
    assert_same([found[:, :, :50]], [expected[:, :, :50]])
    assert np.isnan(found[:, :, 50:]).all()


def test_gradients_pass_hidden_keys_and_values_by(device):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 24, "ai.onnx.preview.training": 1]>
        g (float[3, 4, 5, 16] q, float[3, 2, {KEYS}, 16] k, float[3, 2, {KEYS}, 16] v, bool[3, 1, 1, {KEYS}] m)
            => (float[3, 4, 5, 16] dq, float[3, 2, {KEYS}, 16] dk, float[3, 2, {KEYS}, 16] dv) {{
        y = Attention(q, k, v, m)  squares = Mul(y, y)  loss = ReduceSum<keepdims = 0>(squares)
        dq, dk, dv = ai.onnx.preview.training.Gradient<xs = ["q", "k", "v"], zs = ["m"], y = "loss">(q, k, v, m) }}""")
    ours = braze.load(model.SerializeToString(), device=device)
    clean = {"q": random(3, 4, 5, 16), "k": random(3, 2, KEYS, 16), "v": random(3, 2, KEYS, 16, seed=1)}
    clean["m"] = KEPT[:, None, None]
    found = ours.run(clean | {name: spoilt(clean[name], KEPT[:, None, :, None]) for name in "kv"})
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in found.values())
    assert_same(found.values(), ours.run(clean).values())
