"""Model.gradients against finite differences of NumPy."""

import graphs
import numpy as np
import pytest
from learning import MODEL, WEIGHTS, X, assert_near, network, slopes
from onnx.reference import ReferenceEvaluator

import braze


def test_inputs_and_weights_at_two_batch_sizes(device):
    model = braze.load(MODEL, device=device)
    for x in (X, X[:2], X + 1):
        dy = graphs.random(len(x), 3)
        found = model.gradients({"x": x}, {"y": dy}, wrt=["w2", "x", "b1", "w1"])
        assert list(found) == ["w2", "x", "b1", "w1"]
        assert_near(found, slopes(lambda dy=dy, **a: (network(**a) * dy).sum(), {"x": x, **WEIGHTS}))
    assert_near(model.run({"x": X}), {"y": network(X, **WEIGHTS)})


def test_convolution_and_pooling(device):
    text = """(float[2,2,6,6] x) => (float[2,3,2,2] y) {
        c = Conv(x, w, b)  r = Relu(c)  y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r) }"""
    weights = {"w": graphs.random(3, 2, 3, 3), "b": graphs.random(3)}
    x, dy = graphs.random(2, 2, 6, 6), graphs.random(2, 3, 2, 2)

    def total(x, w, b):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
        r = np.maximum(np.einsum("nchwij,ocij->nohw", windows, w) + b[:, None, None], 0)
        return (r.reshape(2, 3, 2, 2, 2, 2).max((3, 5)) * dy).sum()

    found = braze.load(graphs.model(text, **weights), device=device).gradients({"x": x}, {"y": dy}, ["x", "w", "b"])
    assert_near(found, slopes(total, {"x": x, **weights}))


def test_an_embedding_with_repeated_and_negative_indices(device):
    source = graphs.model("(int64[3] i) => (float[3,2] y) { y = Gather(table, i) }", table=graphs.random(4, 2))
    dy = graphs.random(3, 2)
    found = braze.load(source, device=device).gradients({"i": np.array([3, 0, -1])}, {"y": dy}, "table")
    assert_near(found, {"table": np.array([dy[1], [0, 0], [0, 0], dy[0] + dy[2]])})


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_operators(op, gates, device):
    text = f"""(float[3,2,2] x, float[1,{2 * gates},2] w, float[1,{2 * gates},2] r) => (float[3,1,2,2] y) {{
        y = {op}<hidden_size=2>(x, w, r) }}"""
    source, dy = graphs.model(text), graphs.random(3, 1, 2, 2)
    w, r = graphs.random(2, 1, 2 * gates, 2)
    inputs = {"x": graphs.random(3, 2, 2), "w": w, "r": r}
    reference = ReferenceEvaluator(source)
    expected = slopes(lambda **arrays: (reference.run(None, arrays)[0] * dy).sum(), inputs)
    assert_near(braze.load(source, device=device).gradients(inputs, {"y": dy}, inputs), expected)


def test_outputs_add_up_and_those_left_out_count_for_nothing(device):
    text = """(float[3] x, float[3] z) => (float[3] a, float[3] b, int64[1,n] c) {
        a = Exp(x)  b = Mul(x, z)  c = NonZero(x) }"""
    model = braze.load(graphs.model(text), device=device)
    x, z, one = graphs.random(3), graphs.random(3, seed=1), np.ones(3, np.float32)
    inputs = {"x": x, "z": z}
    assert_near(model.gradients(inputs, {"a": one, "b": 2 * one}, ["x", "z"]), {"x": np.exp(x) + 2 * z, "z": 2 * x})
    assert_near(model.gradients(inputs, {"a": one}, ["x", "z"]), {"x": np.exp(x), "z": 0 * z})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Reshape(x, s)", r'node "y" \(Reshape\).*depends on data'),
        ("t = Cast<to=8>(x)  y = Cast<to=1>(t)", r'node "t" \(Cast\).*host'),
    ],
)
def test_a_cut_names_the_node(body, message):
    model = braze.load(graphs.model(f"(float[3] x, int64[1] s) => (float[3] y) {{ {body} }}"), device="cpu")
    with pytest.raises(braze.Error, match=message):
        model.gradients({"x": graphs.random(3), "s": np.array([3])}, {"y": graphs.random(3)}, "x")


def test_a_sequence_that_folds_is_no_cut(device):
    body = "q = SequenceConstruct(x, x)  y = ConcatFromSequence<axis=0>(q)"
    model = braze.load(graphs.model(f"(float[3] x) => (float[6] y) {{ {body} }}"), device=device)
    dy = graphs.random(6)
    assert_near(model.gradients({"x": graphs.random(3)}, {"y": dy}, ["x"]), {"x": dy[:3] + dy[3:]})


@pytest.mark.parametrize(
    ("inputs", "seeds", "wrt", "message"),
    [
        ({}, {"y": X[:, :3]}, "x", 'input "x" is missing'),
        ({"x": X}, {"z": X[:, :3]}, "x", 'no output is named "z"'),
        ({"x": X}, {"y": X[:1, :3]}, "x", "float32 1x3 and its output is float32 5x3"),
        ({"x": X}, {"y": None}, "x", "no numeric tensor"),
        ({"x": X}, {"y": X[:, :3]}, "h", 'no input or weight is named "h"'),
        ({"x": X}, {}, "x", "at least one output"),
    ],
)
def test_wrong_requests(inputs, seeds, wrt, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(MODEL, device="cpu").gradients(inputs, seeds, wrt)
