"""What a program that embeds Braze asks of it: types, its own buffers and operators, reports and tensor files."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import braze

X = np.array([[1, -2], [3, 4]], np.float32)
W = np.array([[10, 20], [30, 40]], np.float32)
PRODUCT = graphs.model("(float[n, 2] x) => (float[n, 2] y) { p = MatMul(x, w) y = Relu(p) }", w=W)


def own(*nodes, outputs=("y",)):
    """A model of `x` whose nodes may be of the domain "my.ops"."""
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("x", *outputs)]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("my.ops", 1)]
    return helper.make_model(helper.make_graph(nodes, "g", values[:1], values[1:]), opset_imports=opsets)


def mine(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs, outputs, domain="my.ops", **attributes)


def test_types_and_metadata():
    source = onnx.load_from_string(PRODUCT)
    scores = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [None]))
    nested = helper.make_optional_type_proto(helper.make_sequence_type_proto(scores))
    source.graph.input.extend(
        [helper.make_value_info("nested", nested), helper.make_tensor_value_info("w", TensorProto.FLOAT, None)]
    )
    source.producer_name, source.doc_string, source.model_version = "maker", "größer", -3
    helper.set_model_props(source, {"labels": "cat dog"})
    model = braze.load(source.SerializeToString(), device="cpu")
    x, nested, w = model.inputs
    assert (x.name, x.type.kind, x.type.dtype, x.type.shape, x.has_default) == ("x", "tensor", "float32", ("n", 2), 0)
    assert (w.has_default, w.type.shape, model.outputs[0].type) == (True, None, x.type)
    sequence = nested.type.item
    assert [nested.type.kind, sequence.kind, sequence.item.kind] == ["optional", "sequence", "map"]
    assert (sequence.item.dtype, sequence.item.item.dtype, sequence.item.item.shape) == ("string", "float32", (None,))
    assert [model.metadata[key] for key in ("producer", "description", "version")] == ["maker", "größer", "-3"]
    assert (model.properties, model.device_notice) == ({"labels": "cat dog"}, "")


def test_auto_says_why_it_took_the_cpu():
    model = braze.load(PRODUCT)
    assert bool(model.device_notice) == model.device.startswith("cpu")


def test_external_data_for_bytes(tmp_path):
    source = onnx.load_from_string(PRODUCT)
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    data = (tmp_path / "m.onnx").read_bytes()
    for given in (tmp_path, {"w.bin": bytearray((tmp_path / "w.bin").read_bytes())}):
        model = braze.load(data, external_data=given, device="cpu")
        np.testing.assert_array_equal(model.run({"x": X})["y"], np.maximum(X @ W, 0))
    (tmp_path / "empty").mkdir()
    for given in (None, tmp_path / "empty", {"other.bin": b""}):
        with pytest.raises(braze.Error, match=r'external data "w\.bin"'):
            braze.load(data, external_data=given)


def test_outputs_go_into_the_callers_arrays(device):
    model, y = braze.load(PRODUCT, device=device, extra_outputs=["p"]), np.empty_like(X)
    results = model.run({"x": X}, out={"y": y})
    assert list(results) == ["y", "p"]
    assert results["y"] is y
    np.testing.assert_array_equal(results["p"], X @ W)
    model.run({"x": -X})
    np.testing.assert_array_equal(y, np.maximum(X @ W, 0))
    x = X.copy()
    model.run({"x": x}, out={"y": x})
    np.testing.assert_array_equal(x, y)


def test_state_may_be_written_out_too(device):
    source = graphs.model("(float[2, 2] x, float[2, 2] sum) => (float[2, 2] next) { next = Add(sum, x) }")
    model, total = braze.load(source, device=device, state={"sum": "next"}), np.empty_like(X)
    for count in range(1, 4):
        model.run({"x": X}, out={"next": total})
        np.testing.assert_array_equal(total, count * X)
        total[:] = 0


@pytest.mark.parametrize(
    ("target", "phrase"),
    [
        (np.empty((2, 4), np.float32)[:, ::2], "contiguous"),
        (np.frombuffer(bytes(16), np.float32).reshape(2, 2), "writable"),
        (np.empty((2, 2), ">f4"), "contiguous"),
        (np.empty((2, 2), np.float64), "float64"),
        (np.empty((3, 2), np.float32), "3x2"),
        ([[0.0, 0.0]], "array"),
    ],
)
def test_a_buffer_that_cannot_take_the_output_is_refused(target, phrase):
    model = braze.load(PRODUCT, device="cpu")
    with pytest.raises(braze.Error, match=phrase):
        model.run({"x": X}, out={"y": target})
    assert model.run({"x": X})["y"].shape == (2, 2)


def test_an_operator_in_python(device):
    seen = {}

    def scale(x, absent, *, factor, label, offsets):
        seen.update(x=x, absent=absent, label=label)
        return x * factor + offsets.astype(np.float32), x.T

    nodes = [
        helper.make_node("Neg", ["x"], ["a"]),
        mine("Scale", ["a", ""], ["b", "c"], factor=2.0, label="größe", offsets=[1, 2]),
        helper.make_node("Add", ["b", "c"], ["y"]),
    ]
    data = own(*nodes).SerializeToString()
    with pytest.raises(braze.Error, match=r"unsupported operator: my\.ops\.Scale"):
        braze.load(data, device=device)
    model = braze.load(data, device=device, operators={"my.ops.Scale": scale}).clone()
    gc.collect()
    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(model.run, [{"x": X}] * 6):
            np.testing.assert_array_equal(results["y"], -X * 2 + [1, 2] - X.T)
    del model
    assert (seen["absent"], seen["label"], seen["x"].tolist()) == (None, "größe", (-X).tolist())


def test_an_operator_replaces_ours_and_may_run_another_model():
    inner = braze.load(PRODUCT, device="cpu")
    model = braze.load(PRODUCT, device="cpu", operators={"Relu": lambda p: inner.run({"x": -p})["y"]})
    np.testing.assert_array_equal(model.run({"x": X})["y"], np.maximum(-X @ W @ W, 0))


@pytest.mark.parametrize(
    ("function", "error", "phrase"),
    [
        (lambda x: 1 // 0, ZeroDivisionError, "zero"),
        (lambda x: (), braze.Error, "0 of the node's 1"),
        (lambda x: x.astype(np.float64), braze.Error, "float64 as output 0, but the model declares float32"),
        (lambda x: object(), braze.Error, "found object"),
    ],
)
def test_an_operators_failure_is_the_runs(function, error, phrase):
    functions = [lambda x: x, function]
    source = own(mine("F", ["x"], ["y"])).SerializeToString()
    model = braze.load(source, device="cpu", operators={"my.ops.F": lambda x: functions.pop()(x)})
    with pytest.raises(error, match=phrase):
        model.run({"x": X})
    np.testing.assert_array_equal(model.run({"x": X})["y"], X)


def test_a_model_that_its_operator_refers_to_is_collected():
    holder = []
    holder.append(braze.load(PRODUCT, device="cpu", operators={"Relu": lambda p, _=holder: p}))
    reference = weakref.ref(holder[0])
    del holder
    gc.collect()
    assert reference() is None


def test_reports(device, tmp_path):
    model = braze.load(PRODUCT, device=device, cache=tmp_path / "cache")
    steps = model.plan({"x": X})["steps"]
    assert any("matmul" in step["what"] for step in steps)
    assert model.plan({"x": X}, format="dot").startswith("digraph plan")
    timed = model.profile({"x": X}, trace=tmp_path / "trace.json")["steps"]
    assert [(step["what"], step["ms"] > 0) for step in timed] == [(step["what"], True) for step in steps]
    assert "traceEvents" in (tmp_path / "trace.json").read_text()
    assert "match the reference" in model.verify({"x": X})
    assert model.tune({"x": X}, budget=5)["steps"] == len(steps)
    with pytest.raises(braze.Error, match="text, json or dot"):
        model.plan({"x": X}, format="png")


def test_verification_raises_with_its_findings():
    calls = iter(range(1000))
    model = braze.load(PRODUCT, device="cpu", operators={"Relu": lambda p: p + np.float32(next(calls))})
    with pytest.raises(braze.Error, match=r'(?s)output "y" differs.*first to differ: "y"'):
        model.verify({"x": X})


def test_the_cache(tmp_path):
    cache, other = tmp_path / "cache", tmp_path / "other"
    source = graphs.model("(float[64, 64] x) => (y) { y = MatMul(x, w) }", w=graphs.random(64, 64))
    assert braze.load(source, device="cpu", cache=cache).tune({"x": graphs.random(64, 64)})["measured"] == 1
    assert "1 entries were copied" in braze.manage_cache("export", other, cache=cache)
    braze.manage_cache("clear", cache=cache)
    assert not cache.exists()
    assert braze.manage_cache("list", cache=other).startswith("choice")


def test_the_machine_and_a_file_are_described(tmp_path):
    assert braze.doctor().startswith(f"braze {braze.__version__}\n")
    assert braze.self_test(device="cpu").endswith(" passed, 0 failed\n")
    onnx.save(own(mine("F", ["x"], ["y"])), tmp_path / "m.onnx")
    assert braze.info(tmp_path / "m.onnx")["missing_operators"] == ["my.ops.F"]


def test_tensor_files(tmp_path):
    tensors = {"x": X, 'a "name"': np.arange(3)}
    braze.save_tensors(tmp_path / "t.safetensors", tensors)
    np.testing.assert_equal(braze.load_tensors(tmp_path / "t.safetensors"), tensors)
    braze.save_tensors(tmp_path / "x.npy", {"x": X})
    np.testing.assert_equal(braze.load_tensors(tmp_path / "x.npy"), {"": np.load(tmp_path / "x.npy")})
    braze.save_tensors(tmp_path / "x.pb", {"x": X})
    np.testing.assert_equal(onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "x.pb")), X)
    for name, values in (("t.npy", tensors), ("t.txt", {"x": X}), ("s.safetensors", {"s": np.array(["a"])})):
        with pytest.raises(braze.Error, match=name):
            braze.save_tensors(tmp_path / name, values)
        assert not (tmp_path / name).exists()
