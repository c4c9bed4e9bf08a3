"""Each differentiable lowering's gradient against central differences of its own results, in float64."""

import graphs
import numpy as np
import pytest

import braze

IMAGE = {"x": (2, 4, 5, 4)}
CHANNELS = {"s": (4,), "b": (4,)}
HEADS = {"q": (2, 4, 3, 2), "k": (2, 2, 5, 2), "v": (2, 2, 5, 3)}
CELL = "(double[2] h, double[2] item) => (double[2] next, double[2] kept)"
TURN = "(int64 i, bool go, double[2] h) => (bool more, double[2] next, double[2] kept)"


def integers(name, *values, shape=None):
    return f"{name} = Constant<value=int64[{shape or len(values)}] {{{', '.join(map(str, values))}}}>()"


def recurrent(op, gates, attributes="", directions=1):
    shapes = {"x": (3, 2, 2), "w": (directions, 2 * gates, 2), "r": (directions, 2 * gates, 2)}
    shapes |= {"b": (directions, 4 * gates), "h": (directions, 2, 2)}
    lengths = "n = Constant<value=int32[2] {3, 2}>()"
    return f"{lengths}  y = {op}<hidden_size=2{attributes}>(x, w, r, b, n, h)", shapes


def resize(attributes, height=7, width=3):
    return f"{integers('n', 2, 4, height, width)}  y = Resize<{attributes}>(x, , , n)", IMAGE


# The nodes that give y, and the shapes of the inputs.
CASES = {
    "Conv 1D": ("y = Conv<strides=[2], pads=[2,0]>(x, w, b)", {"x": (2, 3, 7), "w": (4, 3, 3), "b": (4,)}),
    "Conv grouped": ("y = Conv<group=2, dilations=[2,1]>(x, w)", IMAGE | {"w": (6, 2, 2, 3)}),
    "Conv depthwise": ('y = Conv<group=4, auto_pad="SAME_LOWER">(x, w)', IMAGE | {"w": (4, 1, 2, 2)}),
    "Conv 3D": ("y = Conv<pads=[1,0,1,0,1,1]>(x, w)", {"x": (1, 2, 3, 3, 3), "w": (2, 2, 2, 2, 2)}),
    "ConvTranspose 1D": ("y = ConvTranspose<strides=[3]>(x, w, b)", {"x": (2, 3, 4), "w": (3, 4, 2), "b": (4,)}),
    "ConvTranspose grouped": ("y = ConvTranspose<group=2, dilations=[2,1]>(x, w)", IMAGE | {"w": (4, 3, 2, 3)}),
    "ConvTranspose padded": (
        "y = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,2]>(x, w)",
        IMAGE | {"w": (4, 2, 3, 3)},
    ),
    "ConvTranspose to a shape": (
        "y = ConvTranspose<strides=[2,2], output_shape=[10,8]>(x, w)",
        IMAGE | {"w": (4, 2, 3, 3)},
    ),
    "ConvTranspose SAME": (
        'y = ConvTranspose<strides=[2,1], auto_pad="SAME_UPPER">(x, w)',
        IMAGE | {"w": (4, 1, 3, 2)},
    ),
    "ConvTranspose 3D": ("y = ConvTranspose<strides=[1,2,2]>(x, w)", {"x": (1, 2, 2, 2, 3), "w": (2, 3, 2, 2, 2)}),
    "MaxPool": ("y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)", IMAGE),
    "AveragePool": ("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)", IMAGE),
    "LpPool": ("y = LpPool<kernel_shape=[2,2], p=3>(x)", IMAGE),
    "global pools": ("a = GlobalAveragePool(x)  m = GlobalMaxPool(x)  y = Mul(a, m)", IMAGE),
    "BatchNormalization": (
        "v = Exp(u)  y = BatchNormalization(x, s, b, m, v)",
        IMAGE | CHANNELS | {"m": (4,), "u": (4,)},
    ),
    "BatchNormalization in training": (
        "n, mean, variance = BatchNormalization<training_mode=1>(x, s, b, m, u)"
        "  both = Mul(mean, variance)  y = Add(n, both)",
        IMAGE | CHANNELS | {"m": (4,), "u": (4,)},
    ),
    "InstanceNormalization": ("y = InstanceNormalization(x, s, b)", IMAGE | CHANNELS),
    "GroupNormalization": (
        "c = Conv(x, w)  y = GroupNormalization<num_groups=2>(c, s, b)",
        IMAGE | CHANNELS | {"w": (4, 4, 2, 2)},
    ),
    "LayerNormalization": ("y = LayerNormalization<axis=2>(x, s, b)", IMAGE | {"s": (5, 4), "b": (4,)}),
    "RMSNormalization": ("y = RMSNormalization(x, s)", IMAGE | {"s": (4,)}),
    "other norms": ("a = LRN<size=3>(x)  l = LpNormalization<axis=1>(a)  y = MeanVarianceNormalization(l)", IMAGE),
    "Attention": ("y = Attention(q, k, v, m)", HEADS | {"m": (3, 5)}),
    "Attention causal and capped": ("y = Attention<is_causal=1, softcap=2.0>(q, k, v)", HEADS),
    "Resize nearest": resize('mode="nearest"'),
    "Resize linear": resize('mode="linear", coordinate_transformation_mode="align_corners"'),
    "Resize cubic": resize('mode="cubic", exclude_outside=1'),
    "Resize antialiased": resize('mode="linear", antialias=1', 2, 2),
    "GridSample": ("y = GridSample(x, grid)", IMAGE | {"grid": (2, 3, 2, 2)}),
    **{
        f"Gather along {axis}": (f"{integers('i', 1, -1, 0, -2, shape='2,2')}  y = Gather<axis={axis}>(x, i)", IMAGE)
        for axis in (0, 2, -1)
    },
    "GatherElements": (f"{integers('i', 2, -1, 0, -3, shape='2,2')}  y = GatherElements<axis=1>(x, i)", {"x": (2, 3)}),
    "GatherND": (f"{integers('i', 1, -1, 0, 2, 1, 3, shape='3,2')}  y = GatherND(x, i)", IMAGE),
    "ScatterND": (f"{integers('i', 2, -3, shape='2,1')}  y = ScatterND(x, i, u)", {"x": (3, 2), "u": (2, 2)}),
    "Pad": (f'{integers("p", 0, 0, 1, 2, 0, 0, 2, 1)}  y = Pad<mode="reflect">(x, p)', IMAGE),
    "TopK": (f"{integers('n', 2)}  y, places = TopK<axis=2>(x, n)", IMAGE),
    "Einsum": ('y = Einsum<equation="bii,bij->jb">(x, w)', {"x": (2, 3, 3), "w": (2, 3, 4)}),
    "reductions": (
        f"{integers('a', 1, 3)}  l = ReduceLogSumExp(x, a)  n = ReduceL2(x, a)  p = ReduceProd(x, a)  y = Sum(l, n, p)",
        IMAGE,
    ),
    "activations": (
        "a = Softplus(x)  e = Elu(x)  m = Mish(x)  p = PRelu(x, s)  y = Sum(a, e, m, p)",
        IMAGE | {"s": (4,)},
    ),
    "cross-entropy": (f"{integers('i', 2, 0)}  y = SoftmaxCrossEntropyLoss(x, i)", {"x": (2, 3)}),
    "RNN": recurrent("RNN", 1, ', direction="reverse"'),
    "GRU": recurrent("GRU", 3, ", linear_before_reset=1"),
    "LSTM": recurrent("LSTM", 4, ', direction="bidirectional"', 2),
    "Scan": (
        f"""last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            body=cell {CELL} {{ a = MatMul(h, w)  c = Add(a, item)  next = Tanh(c)  kept = Mul(h, item) }}>(first, x)
        y = MatMul(last, all)""",
        {"first": (2,), "x": (2, 5), "w": (2, 2)},
    ),
    "Loop with a count": (
        f"""n = Constant<value=int64 {{4}}>()
        last, all = Loop<body=turn {TURN} {{
            more = Identity(go)  item = Gather(x, i)  a = Mul(h, item)  next = Sin(a)  kept = Exp(a) }}>(n, , first)
        y = Mul(last, all)""",
        {"first": (2,), "x": (4, 2)},
    ),
    "Loop over tables and weights": (
        f"""n = Constant<value=int64 {{3}}>()  {integers("pair", 0, -1)}
        last, all = Loop<body=turn {TURN} {{
            more = Identity(go)  picks = Add(pair, i)  square = Gather<axis=1>(x, picks)  a = MatMul(h, square)
            item = Gather<axis=1>(x, i)  b = MatMul(a, w)  c = Add(b, item)  next = Sin(c)  d = MatMul(next, w)
            e = MatMul(v, d)  kept = MatMul(e, v) }}>(n, , first)
        y = Mul(last, all)""",
        {"first": (2,), "x": (2, 4), "w": (2, 2), "v": (2, 2)},
    ),
    "Scan in a Loop that ends itself": (
        f"""on = Constant<value=bool {{1}}>()  two = Constant<value=int64 {{2}}>()
        last, y = Loop<body=turn {TURN} {{
            more = Less(i, two)  kept = Neg(h)
            next = Scan<num_scan_inputs=1, body=cell (double[2] s, double[2] item) => (double[2] t) {{
                a = Mul(s, item)  t = Cos(a) }}>(h, x) }}>(, on, first)""",
        {"first": (2,), "x": (3, 2)},
    ),
}


def load(nodes, shapes, device):
    inputs = ", ".join(f"double{list(shape)} {name}" for name, shape in shapes.items())
    return braze.load(graphs.model(f"({inputs}) => (y) {{ {nodes} }}", opset=23), device=device)


@pytest.mark.parametrize("case", CASES)
def test_gradients_match_differences(case, device):
    """Along two random directions for each input."""
    model, random, step = load(*CASES[case], device), np.random.default_rng(0), 1e-6
    inputs = {name: random.uniform(-0.9, 0.9, shape) for name, shape in CASES[case][1].items()}
    dy = np.asarray(random.standard_normal(model.run(inputs)["y"].shape))
    for name, gradient in model.gradients(inputs, {"y": dy}, list(inputs)).items():
        for direction in random.standard_normal((2, *gradient.shape)):
            ahead, behind = (model.run(inputs | {name: inputs[name] + s * direction})["y"] for s in (step, -step))
            slope = ((ahead - behind) * dy).sum() / (2 * step)
            assert slope != 0, name
            assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-7), name


SMOOTH = ["Softplus", "Softsign", "Mish", "Elu", "Celu", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Softmax"]
SMOOTH += ["LogSoftmax", "ReduceLogSumExp", "ReduceSumSquare", "LRN<size=3>"]


@pytest.mark.parametrize("op", SMOOTH)
def test_a_smooth_function_has_no_kink_at_zero(op, device):
    """Its lowering may use abs, relu or max, and layers that start as zeros sit exactly on their kinks."""
    x, step = np.zeros((1, 3, 1, 2)), 1e-7
    model = load(f"y = {op}(x)", {"x": x.shape}, device)
    random = np.random.default_rng(0)
    dy, direction = random.standard_normal(model.run({"x": x})["y"].shape), random.standard_normal(x.shape)
    ahead, behind = (model.run({"x": s * direction})["y"] for s in (step, -step))
    gradient = model.gradients({"x": x}, {"y": dy}, ["x"])["x"]
    assert (gradient * direction).sum() == pytest.approx(((ahead - behind) * dy).sum() / (2 * step), abs=1e-5)


@pytest.mark.parametrize(
    ("start", "condition", "message"),
    [
        ("n = Size(first)", "top = ReduceMax<keepdims=0>(h)  more = IsInf(top)", "runs on the host"),
        ("n = Constant<value=int64 {1000000}>()", "more = Less(i, n)", "goes on past step 10000"),
    ],
)
def test_a_loop_that_cannot_be_unrolled_names_its_node(start, condition, message):
    nodes = f"""{start}  on = Constant<value=bool {{1}}>()
        y = Loop<body=turn {TURN} {{ {condition}  next = Sin(h)  kept = Neg(h) }}>(n, on, first)"""
    with pytest.raises(braze.Error, match=rf'node "y" \(Loop\).*{message}'):
        load(nodes, {"first": (2,)}, "cpu").gradients({"first": np.ones(2)}, {"y": np.ones(2)}, "first")
