"""Quantised operators against their definitions, where sums of float32 or a reciprocal would be wrong."""

import graphs
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import braze

F = np.float32


@pytest.fixture(params=["baseline", "avx2", ""])
def run(request, device, monkeypatch):
    if request.param and device != "cpu":
        pytest.skip("only the CPU has instruction sets")
    if request.param:
        monkeypatch.setenv("BRAZE_ISA", request.param)
    return lambda source, **inputs: braze.load(source, device=device).run(inputs)["y"]


def codes(low, high, shape, dtype):
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def convolved(x, w, groups):
    windows = sliding_window_view(x.astype(np.int64), w.shape[2:], (2, 3))
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    sums = np.einsum("ngchwij,gmcij->ngmhw", windows, w.astype(np.int64).reshape(groups, -1, *w.shape[1:]))
    return sums.reshape(len(x), len(w), *sums.shape[3:])


def quantised(steps, zero):
    return np.clip(np.rint(steps) + zero, 0, 255).astype(np.uint8)


def layer(channels, groups, weight_zero):
    """Large sums, and a bias that cancels all but their last digits."""
    x = codes(253, 255, (1, channels, 5, 6), np.uint8)
    shape = (96 if channels == 512 else 32, channels // groups, 3, 3)
    w = codes(250, 255, shape, np.uint8) if weight_zero else codes(120, 127, shape, np.int8)
    sums = convolved(x.astype(int) - 3, w.astype(int) - weight_zero, groups)
    bias = -sums.mean((0, 2, 3)).astype(np.int32)
    arrays = {"w": w, "b": bias, "xz": np.uint8(3), "wz": w.dtype.type(weight_zero), "yz": np.uint8(128)}
    return x, sums + bias[:, None, None], arrays


LAYERS = [(512, 1, 0), (256, 1, 7), (256, 2, 0), (256, 4, 7), (32, 32, 7)]


@pytest.mark.parametrize("weights_vary", [False, True])
@pytest.mark.parametrize(("channels", "groups", "weight_zero"), LAYERS)
def test_qlinearconv_sums_exactly(run, channels, groups, weight_zero, weights_vary):
    x, sums, arrays = layer(channels, groups, weight_zero)
    inputs = {"x": x} | ({"w": arrays.pop("w")} if weights_vary else {})
    declared = ", ".join(f"{array.dtype}{list(array.shape)} {name}" for name, array in inputs.items())
    text = (
        f"({declared}) => (uint8[n, c, h, k] y) {{ y = QLinearConv<group = {groups}>(x, s, xz, w, s, wz, ys, yz, b) }}"
    )
    found = run(graphs.model(text, s=F(1), ys=F(32), **arrays), **inputs)
    np.testing.assert_array_equal(found, quantised(sums / 32, 128))


@pytest.mark.parametrize(("channels", "groups", "weight_zero"), LAYERS)
def test_a_qdq_bias_joins_the_integer_sums(channels, groups, weight_zero):
    x, sums, arrays = layer(channels, groups, weight_zero)
    text = f"""(uint8{list(x.shape)} x) => (float[n, c, h, k] y) {{
        a = DequantizeLinear(x, xs, xz)  v = DequantizeLinear(w, ws, wz)  c = DequantizeLinear(b, bs)
        y = Conv<group = {groups}>(a, v, c) }}"""
    scale = F(0.3) * F(0.07)
    found = braze.load(graphs.model(text, xs=F(0.3), ws=F(0.07), bs=scale, **arrays), device="cpu").run({"x": x})
    np.testing.assert_array_equal(found["y"], sums.astype(F) * scale)


def test_qlinearmatmul_sums_exactly(run):
    x, w = codes(250, 255, (7, 6000), np.uint8), codes(120, 127, (6000, 20), np.int8)
    w[3000:] = -w[:3000]
    text = "(uint8[7, 6000] x) => (uint8[n, k] y) { y = QLinearMatMul(x, s, xz, w, s, wz, ys, yz) }"
    source = graphs.model(text, w=w, s=F(1), ys=F(512), xz=np.uint8(0), wz=np.int8(0), yz=np.uint8(128))
    np.testing.assert_array_equal(run(source, x=x), quantised(x.astype(int) @ w.astype(int) / 512, 128))


@pytest.mark.parametrize("scale", [F(14), F(82), F(110), F(0.4), F(1e-29)])
@pytest.mark.parametrize("kind", ["codes", "reals", "residual"])
def test_quotients_after_a_product_stay_on_their_side_of_a_tie(run, kind, scale):
    x, w = codes(0, 40, (300, 8), np.uint8), codes(-20, 40, (8, 41), np.int8)
    sums, other = (x.astype(int) @ w.astype(int)).astype(F), codes(0, 255, (300, 41), np.uint8)
    operands = "a = DequantizeLinear(x, one)  v = DequantizeLinear(w, one)"
    if kind == "reals":
        operands, w = "a = Cast<to = 1>(x)  h = Abs(a)  v = Identity(w)", w.astype(F)
    ending, expected = "y = QuantizeLinear(p, s, z)", quantised(sums / scale, 20)
    if kind == "residual":
        ending = """q = QuantizeLinear(p, s, z)  r = DequantizeLinear(q, t, z)  o = DequantizeLinear(other, t, z)
            u = Add(r, o)  y = QuantizeLinear(u, twice, z)"""
        expected = quantised(((expected - F(20)) * F(0.3) + (other - F(20)) * F(0.3)) / F(0.6), 20)
    text = f"""(uint8[300, 8] x, uint8[300, 41] other) => (uint8[n, k] y) {{
        {operands}  p = MatMul({"h" if kind == "reals" else "a"}, v)  {ending} }}"""
    source = graphs.model(text, w=w, one=F(1), s=scale, z=np.uint8(20), t=F(0.3), twice=F(0.6))
    np.testing.assert_array_equal(run(source, x=x, other=other), expected)
