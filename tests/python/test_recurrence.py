"""Recurrent layers, Scan and counted Loops: planned once for a range of lengths, with gradients."""

import itertools

import graphs
import numpy as np
import pytest
from graphs import random
from nodes import Node, assert_same

import braze

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, HIDDEN = 5, 11
# The operator, its attributes, and whether one kernel runs the whole layer.
LAYERS = {
    "LSTM": ("LSTM", {}, True),
    "LSTM both ways": ("LSTM", {"direction": "bidirectional"}, True),
    "GRU": ("GRU", {"linear_before_reset": 1, "direction": "reverse"}, True),
    "GRU that resets first": ("GRU", {"direction": "bidirectional"}, True),
    "RNN": ("RNN", {}, True),
    "RNN with ReLU": ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Relu"]}, True),
    "RNN with two activations": ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}, False),
    "LSTM with peepholes": ("LSTM", {"direction": "bidirectional", "peepholes": True}, False),
    "GRU with a clip": ("GRU", {"clip": 0.7, "linear_before_reset": 1}, False),
}


def layer(name, steps, batch=3, dtype=np.float32, fixed=(1, 2, 3, 7), **more):
    op, attributes, _ = LAYERS[name]
    attributes = attributes | more
    ways, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[op] * HIDDEN
    inputs = [random(steps, batch, WIDTH), random(ways, rows, WIDTH) / 2, random(ways, rows, HIDDEN) / 5]
    inputs += [random(ways, 2 * rows) / 2, None, random(ways, batch, HIDDEN)]
    inputs += [random(ways, batch, HIDDEN, seed=1)] * (op == "LSTM")
    inputs += [random(ways, 3 * HIDDEN)] * attributes.pop("peepholes", False)
    inputs = [x if x is None else x.astype(dtype) for x in inputs]
    inputs[4] = np.int32([max(steps - 2 * member, 1) for member in range(batch)])
    outputs = 2 + (op == "LSTM")
    return Node(op, *inputs, fixed=fixed, varying=(0, 4, 5, 6), outputs=outputs, hidden_size=HIDDEN, **attributes)


def steps_of(model, inputs):
    return [step["what"] for step in model.plan(inputs)["steps"]]


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_planned_once_for_a_range_of_lengths(name, device):
    model = braze.load(layer(name, 1).source, device=device)
    for steps in 20, 31, 17, 2, 32, 9, 1:
        node = layer(name, steps)
        assert_same(list(model.run(node.inputs).values()), node.by_onnxruntime())
    assert model.plan_count == 2
    steps = steps_of(model, node.inputs)
    assert (LAYERS[name][0].lower() if LAYERS[name][2] else "recurrence") in steps
    assert len(steps) < 16


@pytest.mark.parametrize("name", ["LSTM both ways", "GRU with a clip"])
def test_lengths_and_batches_change_together(name, device):
    model = braze.load(layer(name, 1).source, device=device)
    for steps, batch in (14, 3), (16, 7), (3, 16), (7, 1), (12, 12):
        node = layer(name, steps, batch)
        assert_same(list(model.run(node.inputs).values()), node.by_onnxruntime())
    assert model.plan_count <= 3


@pytest.mark.parametrize("threads", [2, 3, 8])
@pytest.mark.parametrize(("op", "batch"), [("LSTM", 1), ("GRU", 2), ("GRU", 50)])
def test_threads_share_units_or_members(op, batch, threads):
    hidden = 420 if batch < 50 else 70
    weights = [random(1, GATES[op] * hidden, depth) / 20 for depth in (WIDTH, hidden)]
    node = Node(op, random(30, batch, WIDTH), *weights, fixed=(1, 2), outputs=2, hidden_size=hidden)
    one, many = (braze.load(node.source, device="cpu", threads=count) for count in (1, threads))
    assert_same(list(many.run(node.inputs).values()), node.by_onnxruntime())
    seeds = {"y0": random(30, 1, batch, hidden)}
    graphs.assert_close(many.gradients(node.inputs, seeds, "x0"), one.gradients(node.inputs, seeds, "x0"))


@pytest.mark.gpu
def test_a_large_layer_on_a_gpu_is_a_product_for_each_step():
    weights = [random(1, 4 * 650, depth) / 30 for depth in (WIDTH, 650)]
    node = Node("LSTM", random(3, 32, WIDTH), *weights, fixed=(1, 2), outputs=3, hidden_size=650)
    model = braze.load(node.source, device="gpu")
    assert_same(list(model.run(node.inputs).values()), node.by_onnxruntime())
    assert "recurrence" in steps_of(model, node.inputs)


@pytest.mark.parametrize("name", ["LSTM both ways", "GRU with a clip"])
def test_half_precision_keeps_the_state_wide(name, device):
    assert_same(
        [y.astype(np.float32) for y in layer(name, 40, dtype=np.float16).run(device)], layer(name, 40).run(), 4e-3
    )


@pytest.mark.parametrize("name", ["LSTM both ways", "GRU that resets first", "GRU with a clip"])
def test_what_lies_past_a_length_is_never_seen(name, device):
    node = layer(name, 6)
    expected = node.run(device)
    node.inputs["x0"][4:, 1] = np.nan
    node.inputs["x0"][2:, 2] = np.inf
    for found, wanted in zip(node.run(device), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_of_a_layer_match_differences(name, device):
    """The differences are taken in float64, where every layer is a recurrence with a body."""
    node, wide = (layer(name, 6, dtype=dtype, fixed=()) for dtype in (np.float32, np.float64))
    exact, step, generator = braze.load(wide.source, device="cpu"), 1e-6, np.random.default_rng(0)
    seeds = {output: random(*y.shape, seed=2) for output, y in exact.run(wide.inputs).items()}
    floats = [key for key in node.inputs if key != "x4"]

    def loss(key, change):
        outputs = exact.run(wide.inputs | {key: wide.inputs[key] + change})
        return sum((outputs[output] * seed).sum() for output, seed in seeds.items())

    for key, gradient in braze.load(node.source, device=device).gradients(node.inputs, seeds, floats).items():
        for direction in generator.standard_normal((2, *gradient.shape)):
            slope = (loss(key, step * direction) - loss(key, -step * direction)) / (2 * step)
            assert (gradient * direction).sum() == pytest.approx(slope, abs=1e-5 * float(np.linalg.norm(gradient))), key
            assert slope != 0


CELL = "(float[3] h, float[3] a, float[2] b) => (float[3] next, float[3] old, float[2] mixed)"
CELL += "{ p = MatMul(h, w)  s = Add(p, a)  next = Tanh(s)  old = Identity(h)  m = ReduceSum(next)  mixed = Mul(m, b) }"
TURN = "(int64 i, bool go, float[3] h) => (bool more, float[3] next, float[3] kept)"


def scan(inputs=(0, 0), outputs=(0, 0)):
    return graphs.model(
        f"""(float[3] first, float[T, 3] x, float[2, T] z) => (float[3] last, float[T, 3] y, float[2, T] u) {{
        last, y, u = Scan<num_scan_inputs=2, scan_input_axes=[0, 1], scan_output_axes=[0, 1], body=cell {CELL},
            scan_input_directions={list(inputs)}, scan_output_directions={list(outputs)}>(first, x, z) }}""",
        w=random(3, 3) / 2,
    )


def scanned(steps):
    return {"first": random(3), "x": random(steps, 3), "z": random(2, steps)}


@pytest.mark.parametrize(("inputs", "outputs"), list(itertools.product([(0, 0), (1, 1), (0, 1)], [(0, 0), (1, 0)])))
def test_a_scan_is_planned_once_for_a_range_of_lengths(inputs, outputs, device):
    source = scan(inputs, outputs)
    model = braze.load(source, device=device)
    for steps in 20, 31, 17, 2, 32:
        graphs.assert_close(model.run(scanned(steps)), graphs.onnxruntime_outputs(source, scanned(steps)))
    assert model.plan_count == 2
    assert "recurrence" in steps_of(model, scanned(20))


def test_a_scan_of_no_steps_keeps_its_states(device):
    found = braze.load(scan(), device=device).run(scanned(0))
    np.testing.assert_array_equal(found["last"], random(3))
    assert (found["y"].shape, found["u"].shape) == ((0, 3), (2, 0))


def test_sequences_of_different_lengths_are_refused(device):
    with pytest.raises(braze.Error, match=r"scanned input 1 has shape .*but the first has 4 steps"):
        braze.load(scan().replace(b"\x12\x01T", b"\x12\x01S", 1), device=device).run(scanned(4) | {"z": random(2, 5)})


def loop(body, count="n"):
    return graphs.model(
        f"""(int64 n, float[3] first, float[T, 3] x) => (float[3] last, float[N, 3] y) {{
        on = Constant<value=bool {{1}}>()  shape = Shape<end=1>(x)  length = Squeeze(shape)
        last, y = Loop<body=turn {TURN} {{ more = Identity(go)  {body} }}>({count}, on, first) }}"""
    )


ROWS = "item = Gather(x, i)  a = Mul(h, item)  next = Cos(a)  kept = Add(next, item)"


@pytest.mark.parametrize("count", ["n", "length"])
def test_a_counted_loop_is_planned_once_for_a_range_of_counts(count, device):
    source = loop(ROWS, count)
    model = braze.load(source, device=device)
    for steps in 20, 31, 17, 2, 32:
        inputs = {"n": np.array(steps), "first": random(3), "x": random(steps if count == "length" else 32, 3)}
        graphs.assert_close(model.run(inputs), graphs.onnxruntime_outputs(source, inputs))
    assert model.plan_count <= (2 if count == "length" else 3)
    assert "recurrence" in steps_of(model, inputs)


def test_a_fault_in_a_body_names_the_loop(device):
    with pytest.raises(braze.Error, match=r'node "last".*index is out of range'):
        braze.load(loop(ROWS), device=device).run({"n": np.array(5), "first": random(3), "x": random(4, 3)})


def test_a_body_whose_shapes_follow_the_step_still_runs(device):
    first = "zero = Constant<value=int64[1] {0}>()  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)"
    source = loop(f"{first}  sum = ReduceSum<keepdims=0>(part, zero)  next = Add(h, sum)  kept = Neg(next)", "length")
    inputs = {"n": np.array(0), "first": random(3), "x": random(4, 3)}
    model = braze.load(source, device=device)
    graphs.assert_close(model.run(inputs), graphs.onnxruntime_outputs(source, inputs))
    gradient = model.gradients(inputs, {"last": np.ones(3, np.float32)}, "x")["x"]
    np.testing.assert_array_equal(gradient, np.repeat([[3], [2], [1], [0]], 3, 1))


def test_each_step_draws_its_own_numbers(device):
    model = braze.load(loop("next = Identity(h)  kept = RandomUniformLike(h)", "length"), device=device)
    inputs = {"n": np.array(0), "first": random(3), "x": random(8, 3)}
    assert len(np.unique([model.run(inputs)["y"] for _ in range(2)])) == 2 * 8 * 3


def test_the_gradient_of_a_long_loop_over_a_table():
    """Adding to the whole table's gradient in each step would take hours."""
    model = braze.load(loop("item = Gather(x, i)  next = Add(h, item)  kept = Identity(h)", "length"), device="cpu")
    inputs = {"n": np.array(0), "first": random(3), "x": random(400_000, 3)}
    gradient = model.gradients(inputs, {"y": np.ones((400_000, 3), np.float32)}, "x")["x"]
    np.testing.assert_array_equal(gradient[:, 0], np.arange(400_000)[::-1])


@pytest.mark.parametrize("name", ["LSTM both ways", "GRU with a clip", "Scan"])
def test_the_tools_take_recurrences(name, cli, tmp_path):
    node = None if name == "Scan" else layer(name, 4)
    model, inputs = tmp_path / "model.onnx", tmp_path / "inputs.npz"
    model.write_bytes(node.source if node else scan())
    np.savez(inputs, **(node.inputs if node else scanned(4)))
    result = cli("verify", model, "--input", inputs, "--device", "cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    result = cli("kernels", model, "--input", inputs, "--target", "sm_90", "-o", tmp_path / "kernels")
    if "was not found" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    assert any((tmp_path / "kernels").glob("*.cubin"))


@pytest.mark.parametrize("op", GATES)
def test_a_layer_converts_to_caffe2(op, cli, tmp_path):
    weights = [random(2, GATES[op] * HIDDEN, depth) / 3 for depth in (WIDTH, HIDDEN)]
    node = Node(
        op, random(3, 2, WIDTH), *weights, fixed=(1, 2), varying=(), hidden_size=HIDDEN, direction="bidirectional"
    )
    (tmp_path / "model.onnx").write_bytes(node.source)
    result = cli("convert", tmp_path / "model.onnx", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    converted = braze.load(tmp_path / "out/predict_net.pb", init=tmp_path / "out/init_net.pb", device="cpu")
    assert_same(list(converted.run(node.inputs).values()), node.by_onnxruntime())


def test_a_long_layer_heeds_the_time_limit():
    """The whole of it would take many seconds."""
    weights = random(1, 1024, 4), random(1, 1024, 1024) / 64
    node = Node("RNN", random(400_000, 1, 4), *weights, fixed=(1, 2), outputs=[1], hidden_size=1024)
    with pytest.raises(braze.CancelledError, match="time limit"):
        braze.load(node.source, device="cpu", threads=1, time_limit=0.2).run(node.inputs)
