"""Corners of the tensor operators that ONNX's own suite leaves out: old forms, changing sizes, and bad models."""

import numpy as np
import pytest
from graphs import assert_close, model, onnxruntime_outputs, random

import braze


def ints(*values):
    return np.array(values, np.int64)


def graph(body, rank, opset, weights):
    dims = ", ".join(f"d{axis}" for axis in range(rank))
    return model(f"(float[{dims}] x) => (float[] y) {{ {body} }}", opset, **weights)


def row(body, opset=21, **weights):
    return pytest.param(body, opset, weights, id=body)


IMAGE_OPERATORS = [
    row("y = Conv<strides=[2,1], auto_pad='SAME_LOWER'>(x, w)", w=random(3, 4, 2, 3)),
    row("y = Conv<group=2, dilations=[2,1], pads=[2,0,1,3]>(x, w, b)", w=random(6, 2, 2, 3), b=random(6)),
    row("y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,1], output_padding=[1,2]>(x, w)", w=random(4, 3, 3, 3)),
    row("y = ConvTranspose<strides=[2,2], auto_pad='SAME_UPPER'>(x, w)", w=random(4, 3, 3, 3)),
    row("y = MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)"),
    row("v, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x) y = Cast<to=1>(i)"),
    row("s = Shape(x) v, i = MaxPool<kernel_shape=[1,2]>(x) y = MaxUnpool<kernel_shape=[1,2]>(v, i, s)"),
    row("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)", 11),
    row("y = AveragePool<kernel_shape=[3,2], strides=[2,2], auto_pad='SAME_UPPER'>(x)", 11),
    row("y = LpPool<kernel_shape=[2,2], p=3>(x)"),
    row("y = GlobalLpPool(x)"),
    row("y = LRN<size=3, alpha=0.5>(x)"),
    row("y = InstanceNormalization(x, s, b)", s=random(4), b=random(4, seed=1)),
    row("y = GroupNormalization<num_groups=2>(x, s, b)", s=random(4), b=random(4, seed=1)),
    row("y = LayerNormalization<axis=2>(x, s)", s=random(1)),
    row("y = LpNormalization<axis=1, p=1>(x)"),
    row("y = Pad<mode='reflect'>(x, p)", p=ints(0, 1, 2, 0, 0, 0, 1, 3)),
    row("y = Pad<mode='edge'>(x, p)", p=ints(0, 0, -1, 2, 1, 0, 3, -2)),
    row("y = Pad<mode='wrap'>(x, p)", p=ints(0, 0, 3, 0, 0, 0, 1, 2)),
    row("y = Pad<pads=[0,0,1,-1,0,1,0,2], value=1.5>(x)", 9),
    row("y = Slice(x, s, e, a, t)", s=ints(-1, 1), e=ints(-99, 99), a=ints(2, -1), t=ints(-2, 3)),
    row("y = Slice(x, s, e, a)", s=ints(-3, 1), e=ints(-1, 6), a=ints(2, -1)),
    row("a, y = Split<axis=2, num_outputs=2>(x)"),
    row("y = Tile(x, r)", r=ints(2, 1, 0, 3)),
    row("y = Tile(x, r)", r=ints(2, 1, 2, 3)),
    row("y = Reshape(x, s)", s=ints(0, -1, 2, 2)),
    row("y = Softmax<axis=2>(x)", 11),
    row("y = Hardmax<axis=1>(x)"),
    row("y = ReduceLogSumExp<axes=[0,-1], keepdims=0>(x)", 13),
    row("i = ArgMin<axis=2, select_last_index=1>(x) y = Cast<to=1>(i)"),
    row("y, i = TopK<axis=2, largest=0>(x, k)", k=ints(2)),
    row("y = Gather<axis=2>(x, i)", i=np.array(-2)),
    row("y = GatherND(x, i)", i=ints([0, 1, -1], [-1, 3, 2])),
    row("y = GatherElements<axis=3>(x, i)", i=ints([[[0, -1], [2, 2]]])),
    row("y = ScatterND<reduction='add'>(x, i, u)", i=ints([0, 1, -1, 0], [0, 1, -1, 0]), u=random(2)),
    row("r = Relu(x) i = NonZero(r) y = Cast<to=1>(i)"),
    row("y = Trilu<upper=0>(x, k)", k=np.array(-1)),
    row("y = Einsum<equation='nchw,ndhv->vcdn'>(x, x)"),
    row("y = Einsum<equation='...ij,...kj,...kl'>(x, x, x)"),
    row("y = Einsum<equation='nchw,cc,cd->dw'>(x, a, b)", a=random(4, 4), b=random(4, 3)),
    row("y = CenterCropPad<axes=[2,3]>(x, s)", s=ints(6, 6)),
    row(
        "s = Shape(x) n = Gather(s, i) r = Range(n, z, d) y = Cast<to=1>(r)",
        i=np.array(2),
        z=np.array(0),
        d=np.array(-2),
    ),
    row("s = Size(x) y = Cast<to=1>(s)"),
]


@pytest.mark.parametrize(("body", "opset", "weights"), IMAGE_OPERATORS)
def test_one_model_follows_changing_sizes(device, body, opset, weights):
    source = graph(body.replace("'", '"'), 4, opset, weights)
    loaded = braze.load(source, device=device)
    for batch, height, width in [(1, 5, 7), (2, 6, 8), (3, 7, 8), (2, 9, 5), (2, 4, 4), (3, 8, 11)]:
        inputs = {"x": random(batch, 4, height, width)}
        assert_close(loaded.run(inputs), onnxruntime_outputs(source, inputs))


X = random(2, 3, 4)
ROW = random(3)


@pytest.mark.parametrize(
    ("body", "opset", "weights", "expected"),
    [
        ("y = Sub<broadcast=1, axis=1>(x, b)", 6, {"b": ROW}, X - ROW[:, None]),
        ("y = PRelu(x, b)", 6, {"b": ROW}, np.where(X < 0, X * ROW[:, None], X)),
        ('i = Cast<to="INT32">(x) y = Cast<to="FLOAT">(i)', 1, {}, np.trunc(X)),
        ("y = Reshape<shape=[0,-1]>(x)", 1, {}, X.reshape(2, 12)),
        ("y = Concat(x, x)", 1, {}, np.concatenate([X, X], 1)),
        ("y = Pad<paddings=[0,0,1,0,0,0]>(x)", 1, {}, np.pad(X, [(0, 0), (0, 0), (1, 0)])),
        ("y = Tile(x, t, a)", 1, {"t": np.array(2, np.float32), "a": np.array(1, np.float32)}, np.tile(X, (1, 2, 1))),
        ("y, i = TopK<k=1>(x)", 1, {}, X.max(-1, keepdims=True)),
        ("y = Clip<max=0.5>(x)", 6, {}, np.minimum(X, 0.5)),
        (
            'y = Pad<mode="reflect">(x, p)',
            21,
            {"p": ints(3, 0, 9, 0, 7, 0)},
            np.pad(X, [(3, 0), (0, 7), (9, 0)], "reflect"),
        ),
    ],
)
def test_old_and_rare_forms(device, body, opset, weights, expected):
    assert_close(braze.load(graph(body, 3, opset, weights), device=device).run({"x": X}), {"y": expected})


@pytest.mark.parametrize(
    ("body", "weights", "message"),
    [
        ("y = Reshape(x, s)", {"s": ints(-1, -1)}, "only a single -1"),
        ("y = Reshape(x, s)", {"s": ints(5, -1)}, "cannot become"),
        ("y = Reshape(x, s)", {"s": ints(*[1] * 13)}, "more than 12 dimensions"),
        ("y = Transpose<perm=[0,1]>(x)", {}, "3 axes"),
        ("y = Transpose<perm=[0,1,1]>(x)", {}, "listed twice"),
        ("y = Squeeze(x, a)", {"a": ints(1)}, "not 1"),
        ("y = Slice(x, s, s, s, s)", {"s": ints(0)}, "step along axis 0 is zero"),
        ("y, z = Split<axis=2>(x, s)", {"s": ints(1, 2)}, "add up to 3"),
        ("y = Pad(x, p)", {"p": ints(1, 1)}, "2 pads"),
        ("y = Tile(x, r)", {"r": ints(1, -1, 1)}, "may not be negative"),
        ("y = Gather(x, i)", {"i": np.array(2)}, "out of range"),
        ("y = GatherND(x, i)", {"i": ints([0, 3])}, "out of range"),
        ("y, i = TopK(x, k)", {"k": ints(5)}, "fewer than 5"),
        ("y = Conv(x, w)", {"w": random(2, 4, 1)}, "3 channels"),
        ("y = Conv<strides=[0]>(x, w)", {"w": random(2, 3, 1)}, "strides"),
        ("y = MaxPool<kernel_shape=[9]>(x)", {}, "window spans 9"),
        ('y = Einsum<equation="ij->i">(x)', {}, "does not fit"),
        ('y = Einsum<equation="ijk->il">(x)', {}, "does not fit"),
        ('y = Einsum<equation="iik">(x)', {}, "share a label"),
        ("y = GroupNormalization<num_groups=2>(x, b, b)", {"b": ROW}, "must divide"),
        ("y = Range(z, z, z)", {"z": np.array(0)}, "delta is zero"),
    ],
)
def test_bad_models_are_explained(body, weights, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(graph(body, 3, 21, weights), device="cpu").run({"x": X})
