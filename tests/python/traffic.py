"""Models whose inputs change in size, and such inputs. As a program, it serves one and prints the counts."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import generators
import graphs
import numpy as np
import onnxruntime

import braze


def weights(**shapes):
    return {name: graphs.random(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}


def integers(**lists):
    return {name: np.array(numbers) for name, numbers in lists.items()}


def images(count, least, most, step=1):
    sides = np.random.default_rng(0).integers(least, most + 1, (count, 2)) * step
    return ({"x": graphs.random(1, 3, *pair)} for pair in sides)


def strided_line():
    text = """(float[1, 8, length] x) => (y) {
        a = Conv<strides = [5]>(x, w10)  b = Relu(a)  c = Conv<strides = [2], pads = [1, 1]>(b, w3)
        d = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(c)  e = Conv<strides = [3], pads = [0, 2]>(d, w3)
        f = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], count_include_pad = 1, ceil_mode = 1>(e)
        y = ConvTranspose<strides = [2]>(f, w3) }"""
    return graphs.model(text, **weights(w10=(8, 8, 10), w3=(8, 8, 3))), (
        {"x": graphs.random(1, 8, length)} for length in range(100, 300)
    )


def _pyramid(enlarge, window="pads = [1, 1, 1, 1]"):
    levels = "".join(
        f"c{i + 1} = Conv<strides = [2, 2], {window}>(r{i}, w)  r{i + 1} = Relu(c{i + 1})  " for i in (1, 2)
    )
    ups = "".join(f"{enlarge(i)}  p{i} = Add(u{i}, r{i})  " for i in (2, 1))
    text = f"""(float[1, 3, height, width] x) => (y, anchors) {{
        r1 = Conv<strides = [2, 2], {window}>(x, stem)  {levels}
        d = Conv<group = 8, pads = [1, 1, 1, 1]>(r3, each)
        m = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(d)  p3 = Conv(m, point)  {ups}
        y = ConvTranspose<strides = [2, 2]>(p1, last)
        f1 = Reshape(p1, flat)  f2 = Reshape(p2, flat)  f3 = Reshape(p3, flat)
        all = Concat<axis = 2>(f1, f2, f3)  anchors = Softmax<axis = 1>(all) }}"""
    made = weights(stem=(8, 3, 3, 3), w=(8, 8, 3, 3), each=(8, 1, 3, 3), point=(8, 8, 1, 1), last=(8, 1, 2, 2))
    return graphs.model(text, **made, **integers(flat=[1, 8, -1]), twice=np.array([1, 1, 2, 2], np.float32))


def _to_size(i):
    return f's{i} = Shape(r{i})  u{i} = Resize<mode = "linear">(p{i + 1}, "", "", s{i})'


def pyramid_by_sizes():
    return _pyramid(_to_size), images(300, 9, 70)


def pyramid_by_scales():
    """Its maps meet their skips only where the sides are multiples of 8."""
    return _pyramid(lambda i: f'u{i} = Resize(p{i + 1}, "", twice)'), images(300, 1, 12, 8)


def pyramid_with_same_pads():
    return _pyramid(_to_size, 'auto_pad = "SAME_UPPER"'), images(300, 9, 70)


def float_arithmetic():
    """Pads to whole windows of 7 and shrinks, with the sizes worked out in floats."""
    text = """(float[1, 3, height, width] x) => (y, z) {
        sides = Shape<start = 2>(x)  real = Cast<to = 1>(sides)  windows = Div(real, seven)  whole = Ceil(windows)
        padded = Mul(whole, seven)  wanted = Cast<to = 7>(padded)  after = Sub(wanted, sides)
        pads = Concat<axis = 0>(none, after)  p = Pad(x, pads)  y = MaxPool<kernel_shape = [7, 7], strides = [7, 7]>(p)
        less = Mul(real, share)  down = Floor(less)  smaller = Cast<to = 7>(down)
        sizes = Concat<axis = 0>(first, smaller)  r = Resize<mode = "linear">(x, "", "", sizes)
        z = Resize<mode = "linear">(r, "", scales) }"""
    floats = {"seven": 7, "share": 0.7, "scales": [1, 1, 1.5, 0.5]}
    made = {name: np.array(number, np.float32) for name, number in floats.items()}
    return graphs.model(text, **made, **integers(none=[0] * 6, first=[1, 3])), images(100, 9, 70)


def batch_by_sequence():
    text = """(float[batch, sequence, 32] x) => (y) {
        rows = Reshape(x, flat)  h = MatMul(rows, w)  both = Shape<end = 2>(x)  split = Concat<axis = 0>(both, heads)
        h4 = Reshape(h, split)  q = Transpose<perm = [0, 2, 1, 3]>(h4)  k = Transpose<perm = [0, 2, 3, 1]>(h4)
        scores = MatMul(q, k)  shares = Softmax(scores)  mixed = MatMul(shares, q)
        back = Transpose<perm = [0, 2, 1, 3]>(mixed)  merged = Reshape(back, flat)  sum = Add(merged, rows)
        y = LayerNormalization(sum, scale) }"""
    source = graphs.model(text, **weights(w=(32, 32), scale=(32,)), **integers(flat=[-1, 32], heads=[2, 16]))
    sizes = np.random.default_rng(0).integers(1, [9, 41], (200, 2))
    return source, ({"x": graphs.random(*pair, 32)} for pair in sizes)


MODELS = {
    make.__name__: make
    for make in (
        strided_line,
        pyramid_by_sizes,
        pyramid_by_scales,
        pyramid_with_same_pads,
        float_arithmetic,
        batch_by_sequence,
    )
}
CHATS = {f"chat_{form}": form for form in generators.ATTENTIONS}


def _kernels():
    """Every one that is compiled is added to the cache."""
    if not Path(os.environ["BRAZE_CACHE"]).exists():
        return 0
    with closing(sqlite3.connect(os.environ["BRAZE_CACHE"])) as connection:
        return connection.execute("SELECT count(*) FROM entries").fetchone()[0]


def serve(name, device, **options):
    """Checks each result. Counts the plans, the kernels, and those of them that runs with no new plan compiled."""
    if name in CHATS:
        source, state = generators.decoder(CHATS[name]), generators.STATE
        turns = np.random.default_rng(0).permutation(np.arange(2, 32))
        requests = generators.steps(length for turn in turns for length in (turn, 1, 1))
    else:
        (source, requests), state = MODELS[name](), {}
    model = braze.load(source, device=device, state=state, **options)
    oracle = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    empty = np.zeros((1, generators.GROUPS, 0, generators.SIZE), np.float32)
    past = dict.fromkeys(["past.key", "past.value"] if state else [], empty)
    late = 0
    for inputs in requests:
        plans, kernels = model.plan_count, _kernels()
        found, expected = model.run(inputs), oracle.run(None, inputs | past)
        graphs.assert_close(found, dict(zip(found, expected, strict=False)), 1e-4)
        past = dict(zip(past, expected[1:], strict=False))
        late += _kernels() - kernels if model.plan_count == plans else 0
    return {"plans": model.plan_count, "kernels": _kernels(), "compiled_without_planning": late}


if __name__ == "__main__":
    print(json.dumps(serve(*sys.argv[1:])))
