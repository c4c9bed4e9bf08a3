"""Control flow and sequences that depend only on constants and shapes leave one plan, with gradients."""

import json

import graphs
import numpy as np
import pytest

import braze

X = graphs.random(4, 6)
CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "three": np.array(3),
    "back": np.array(-1),
    "first": np.array([0]),
    "flat": np.array([-1]),
    "sizes": np.array([1, 0, 3]),
    "yes": np.array(True),
    "row": graphs.random(6, seed=1),
    "table": graphs.random(4, 6, seed=2),
}
# Each makes y from t, and is linear in it.
CASES = {
    "split and join": """s = SplitToSequence<axis = 1, keepdims = 0>(t)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(s)""",
    "uneven parts": "s = SplitToSequence(t, three)  y = SequenceAt(s, back)",
    "listed parts": "s = SplitToSequence(t, sizes)  e = SequenceErase(s, zero)  y = ConcatFromSequence<axis = 0>(e)",
    "edits": """s = SequenceConstruct(t, table)  n = Neg(t)  i = SequenceInsert(s, n, back)  e = SequenceErase(i)
        k = Identity(e)  l = SequenceLength(k)  p = Sub(l, one)  y = SequenceAt(k, p)""",
    "optionals": """e = Optional<type = float[6]>()
        h = OptionalHasElement(e)  s = SequenceConstruct(t)  o = Optional(s)
        r = If(h) <then_branch = a () => (seq(float[4, 6]) p) { p = SequenceEmpty() },
                   else_branch = b () => (seq(float[4, 6]) q) { q = OptionalGetElement(o) }>
        y = SequenceAt(r, zero)""",
    "map": """s = SplitToSequence(t)
        m = SequenceMap(s, row) <body = b (float[1, 6] p, float[6] w) => (float[1, 6] q) { q = Mul(p, w) }>
        y = ConcatFromSequence<axis = 1>(m)""",
    "a loop that lists indices": """d = Shape(t)  n = Gather(d, zero)  e = SequenceEmpty<dtype = 7>()
        l = Loop(n, yes, e) <body = b (int64 i, bool c, seq(int64[1]) s) => (bool k, seq(int64[1]) r) {
            k = Identity(c)  f = Equal(i, zero)  u = Unsqueeze(i, first)
            v = If(f) <then_branch = p () => (int64[1] a) { a = Identity(flat) },
                       else_branch = q () => (int64[1] g) {
                           j = ConcatFromSequence<axis = 0>(s)  w = ReduceMax(j)  g = Add(w, u) }>
            r = SequenceInsert(s, v) }>
        at = ConcatFromSequence<axis = 0>(l)  all = Reshape(t, flat)
        picked = Gather(all, at)  y = Unsqueeze(picked, first)""",
    "a loop with a condition": """n, w = Loop("", yes, zero)
        <body = b (int64 i, bool c, int64 s) => (bool k, int64 r, float[6] o) {
            r = Add(s, one)  m = Size(row)  h = Sub(m, one)  g = Sub(h, one)  k = Less(r, g)
            f = Cast<to = 1>(r)  o = Mul(row, f) }>
        y = Mul(t, w)""",
    "scan": """l, w = Scan(row, table) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[6] s, float[6] p) => (float[6] r, float[6] o) { r = Add(s, p)  o = Sin(r) }>
        y = Mul(t, w)""",
}


def around(text, shape="4, 6"):
    return graphs.model(f"(float[{shape}] x) => (float[a, b] z) {{ t = Neg(x)  {text}  z = Add(y, y) }}", **CONSTANTS)


def plan_count(cli, tmp_path, source, device, **options):
    (tmp_path / "model.onnx").write_bytes(source)
    result = cli("plan", tmp_path / "model.onnx", "--device", device, "--format", "json", **options)
    assert result.returncode == 0, result.stderr
    return len({step["plan"] for step in json.loads(result.stdout)["steps"]})


@pytest.mark.parametrize("case", CASES)
def test_it_folds_into_one_plan(cli, tmp_path, device, case):
    source = around(CASES[case])
    graphs.assert_close(braze.load(source, device=device).run({"x": X}), graphs.onnxruntime_outputs(source, {"x": X}))
    assert plan_count(cli, tmp_path, source, device) == 1


@pytest.mark.parametrize("case", CASES)
def test_it_has_gradients(case):
    source = around(CASES[case])
    seed = graphs.random(*graphs.onnxruntime_outputs(source, {"x": X})["z"].shape, seed=3)
    model = braze.load(source, device="cpu")
    units = np.eye(X.size, dtype=np.float32).reshape(-1, *X.shape)
    expected = np.array([(model.run({"x": unit})["z"] * seed).sum() for unit in units]).reshape(X.shape)
    graphs.assert_close(model.gradients({"x": X}, {"z": seed}, "x"), {"x": expected})


@pytest.mark.parametrize("case", [name for name in CASES if name.startswith("a loop")])
def test_it_compiles_for_a_gpu_that_is_not_there(cli, only, tmp_path, case):
    source = around(CASES[case])
    assert plan_count(cli, tmp_path, source, "cuda", env=only("cuda")) == 1
    result = cli("kernels", tmp_path / "model.onnx", "--target", "sm_90", "-o", tmp_path / "out")
    if "was not found" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("case", ["split and join", "uneven parts", "map", "a loop that lists indices"])
def test_lengths_may_change(device, case):
    source = around(CASES[case], "rows, 6")
    model = braze.load(source, device=device)
    for rows in 4, 2, 7, 1, 4, 9:
        inputs = {"x": graphs.random(rows, 6)}
        graphs.assert_close(model.run(inputs), graphs.onnxruntime_outputs(source, inputs))


def test_a_folded_sequence_outlives_its_segment(device):
    text = """(float[4, 6] x, int64 at) => (float[a, b] y, seq(float[a, b]) s, seq(int64[1]) e) {
        t = Neg(x)  s = SequenceConstruct(x, t, table, t)  e = SequenceEmpty<dtype = 7>()  y = SequenceAt(s, at) }"""
    model = braze.load(graphs.model(text, table=CONSTANTS["table"]), device=device)
    items = [X, -X, CONSTANTS["table"], -X]
    for at, item in enumerate(items):
        found = model.run({"x": X, "at": np.array(at)})
        np.testing.assert_array_equal(found["y"], item)
        np.testing.assert_array_equal(found["s"], items)
        assert found["e"] == []


def test_a_loop_that_appends_data_has_gradients():
    source = around("""e = SequenceEmpty()
        s, l = Loop(three, yes, e, t) <body = b (int64 i, bool c, seq(float[4, 6]) p, float[4, 6] v)
            => (bool k, seq(float[4, 6]) q, float[4, 6] w) { k = Identity(c)  w = Add(v, v)  q = SequenceInsert(p, w) }>
        y = ConcatFromSequence<axis = 0>(s)""")
    found = braze.load(source, device="cpu").gradients({"x": X}, {"z": np.ones((12, 6), np.float32)}, "x")
    np.testing.assert_array_equal(found["x"], np.full(X.shape, -2 * (2 + 4 + 8)))


def test_a_long_loop_is_left_to_the_host():
    text = """(float[1] x) => (float[1] y) {
        n = Loop(many, yes, zero) <body = b (int64 i, bool c, int64 s) => (bool k, int64 r) {
            k = Identity(c)  r = Add(s, i) }>
        f = Cast<to = 1>(n)  y = Add(x, f) }"""
    source = graphs.model(text, many=np.array(5000), yes=np.array(True), zero=np.array(0))
    assert braze.load(source, device="cpu").run({"x": np.ones(1, np.float32)})["y"] == 1 + sum(range(5000))


def test_a_loop_draws_new_random_numbers_at_each_step():
    text = """() => (float[3, 8] y) { y = Loop(three, yes) <body = b (int64 i, bool c) => (bool k, float[8] r) {
        k = Identity(c)  r = RandomUniform<shape = [8]>() }> }"""
    drawn = braze.load(graphs.model(text, **CONSTANTS), device="cpu").run({})["y"]
    assert len({row.tobytes() for row in drawn}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s = SequenceConstruct(t)  y = SequenceAt(s, three)", "position 3 is out of range for a sequence of 1"),
        ("s = SequenceEmpty()  y = ConcatFromSequence<axis = 0>(s)", "the sequence is empty"),
        ("s = SplitToSequence<axis = 1>(t, sizes)  y = SequenceAt(s, zero)", "must add up to 6"),
        ("s = SplitToSequence(t, zero)  y = SequenceAt(s, zero)", "must be positive"),
        ("e = Optional<type = float[6]>()  y = OptionalGetElement(e)", "the optional holds nothing"),
        ("s = SequenceConstruct(t)  y = Relu(s)", "numeric tensors only"),
    ],
)
def test_what_is_amiss_is_named(text, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(around(text), device="cpu").run({"x": X})
