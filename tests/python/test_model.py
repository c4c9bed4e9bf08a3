"""braze.load and Model."""

import pickle

import graphs
import numpy as np
import pytest

import braze

ADD = graphs.model("(float[N,2] x, float[2] w) => (float[N,2] y) { y = Add(x, w) }", w=np.ones(2, np.float32))
X = np.zeros((1, 2), np.float32)


@pytest.mark.parametrize("form", ["str", "Path", "bytes", "bytearray"])
def test_loads_a_path_or_bytes(form, tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(ADD)
    model = braze.load({"str": str(path), "Path": path, "bytes": ADD, "bytearray": bytearray(ADD)}[form])
    assert (model.input_names, model.output_names) == (("x", "w"), ("y",))
    assert model.run({"x": X})["y"].tolist() == [[1, 1]]


def test_options_reach_the_library():
    model = braze.load(ADD, device="cpu", threads=3, engines=["reference"], deterministic=True, bounds={"N": 8})
    assert model.device.startswith("cpu") and "3 threads" in model.device
    assert model.run({"x": X})["y"].tolist() == [[1, 1]]


def test_an_input_with_a_default_is_replaced_for_one_run(device):
    model = braze.load(ADD, device=device)
    results = [model.run({"x": X, **extra})["y"].tolist() for extra in ({}, {"w": np.float32([5, 6])}, {})]
    assert results == [[[1, 1]], [[5, 6]], [[1, 1]]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.onnx", {}, "missing.onnx"),
        (ADD[:-9], {}, "."),
        (b"", {}, "."),
        (42, {}, "int; expected a path"),
        (ADD, {"device": "abacus"}, "abacus"),
        (ADD, {"device": "cuda:99"}, "(?i)cuda"),
        (ADD, {"precision": "fp7"}, "fp7"),
        (ADD, {"threads": -1}, "threads"),
        (ADD, {"engines": "steam"}, "steam"),
        (graphs.model("(float x) => (float z) { y = Foo(x) z = Bar(y) }"), {}, "Foo.*Bar|Bar.*Foo"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_load_raises(source, options, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(source, **options)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({}, '"x"'), ({"x": X, "z": X}, '"z"'), ({"x": np.zeros((1, 3), np.float32)}, '"x".*3'), ([X], "expected a dict")],
)
def test_a_bad_run_raises_and_leaves_the_model_usable(inputs, message, device):
    model = braze.load(ADD, device=device)
    model.run({"x": X})
    with pytest.raises(braze.Error, match=message):
        model.run(inputs)
    assert model.run({"x": X + 1})["y"].tolist() == [[2, 2]]


def test_a_model_refuses_to_be_pickled():
    with pytest.raises(TypeError, match="load it again"):
        pickle.dumps(braze.load(ADD))


def test_small_inputs_are_taken_anew_at_each_run():
    model = braze.load(graphs.model("(float[n] x, float[n] z) => (float[n] y) { y = Sub(x, z) }"), device="cpu")
    x, z = graphs.random(4), graphs.random(4, seed=1)
    first = model.run({"x": x, "z": z})["y"]
    np.testing.assert_array_equal(model.run({"x": z[::-1], "z": x})["y"], z[::-1] - x)
    np.testing.assert_array_equal(first, x - z)
    for partial in ({"x": x}, {"x": graphs.random(5000)}):
        with pytest.raises(braze.Error, match='"z" is missing'):
            model.run(partial)
        model.run({"x": x, "z": z})
