"""The ONNX reader, through the command line: every way that a valid file may be written, and files that are not."""

import gzip
import io
import json
import os
import pickle
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from commands import FLOAT, assert_equal, assert_fails, model, run, save, value
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

X = np.array([1, -2, 3], np.float32)
RELU = model([make_node("Relu", ["x"], ["y"])], ["x"], ["y"], [numpy_helper.from_array(np.zeros(99), "unused")])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model" / "m.onnx"


def weight_model(tensor):
    """Gives the weight "w"."""
    return model([], [], [value("w", dtype=tensor.data_type)], [tensor])


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "f": 1]> {text}')


# Weights

NUMPY_TYPES = ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint32", "uint64", "bool"]
WIDENED = {"bfloat16": "f4", "float8_e4m3fn": "f4", "float4_e2m1fn": "f4", "int4": "i1", "uint4": "u1", "int2": "i1"}


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("name", [*NUMPY_TYPES, *WIDENED])
def test_weights_of_every_type(cli, path, name, raw):
    array = np.array([1, -2, 0, -1, 1]).astype(getattr(ml_dtypes, name) if name in WIDENED else name)
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", dtype, [5], array)
    assert bool(tensor.raw_data) == raw
    assert_equal(run(cli, save(path, weight_model(tensor)))["w"], array.astype(WIDENED.get(name, name)))


def test_string_weights(cli, path):
    words = np.array(["", "naïve", "日本語"])
    assert_equal(run(cli, save(path, weight_model(numpy_helper.from_array(words.astype(object), "w"))))["w"], words)


@pytest.mark.parametrize("padding", range(4))
def test_weights_at_any_alignment(cli, path, padding):
    w = np.arange(96, dtype=np.float32).reshape(3, 32)
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    source = model(nodes, ["x"], ["y"], [numpy_helper.from_array(w, "w")], producer_name="p" * (1 + padding))
    assert_equal(run(cli, save(path, source), x=X)["y"], X @ w)


def sparse_model(indices, dims):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), dims)
    return model([make_node("Identity", ["w"], ["y"])], [], ["y"], sparse=[sparse])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
def test_sparse_weights(cli, path, indices):
    assert run(cli, save(path, sparse_model(indices, [2, 3])))["y"].tolist() == [[0, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (sparse_model([1, 6], [2, 3]), "outside shape 2x3"),
        (sparse_model([[0, 1], [0, 3]], [2, 3]), "outside shape 2x3"),
        (sparse_model([1, 2], [2**20, 2**20]), "expands past the limit"),
        (weight_model(TensorProto(name="w", data_type=FLOAT, dims=[3], raw_data=bytes(8))), "8 bytes, but float32"),
        (weight_model(TensorProto(name="w", data_type=FLOAT, dims=[2**40], float_data=[1])), "holds 1 values"),
        (weight_model(TensorProto(name="w", data_type=FLOAT, dims=[2**40, 2**40])), "more than 2^44 elements"),
        (weight_model(TensorProto(name="w", data_type=FLOAT, dims=[-1])), "negative dimension"),
        (weight_model(TensorProto(name="w", data_type=FLOAT, dims=[1] * 13)), "the limit is 12"),
        (weight_model(numpy_helper.from_array(np.ones(1, np.complex64), "w")), "complex numbers"),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_bad_weights(cli, path, source, phrase):
    assert_fails(cli("info", save(path, source)), path, '"w"', phrase)


# External data


def external_model(location, **entries):
    tensor = TensorProto(name="w", data_type=FLOAT, dims=[3], data_location=TensorProto.EXTERNAL)
    for key, entry in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(entry))
    return weight_model(tensor)


@pytest.mark.parametrize("entries", [{}, {"offset": 3}, {"offset": 2**32 + 1, "length": 12}], ids=str)
def test_external_data(cli, path, entries):
    with save(path.parent / "sub folder" / "w..bin", b"").open("wb") as file:
        file.seek(entries.get("offset", 0))
        file.write(X.tobytes() + b"more")
    assert_equal(run(cli, save(path, external_model("sub folder/w..bin", **entries)))["w"], X)


def test_an_external_weight_of_more_than_2_gb(cli, path):
    """The file is sparse, so only its two ends take room."""
    rows = 2**31 // X.nbytes + 2
    with save(path.parent / "w.bin", X.tobytes()).open("r+b") as file:
        file.seek((rows - 1) * X.nbytes)
        file.write((-X).tobytes())
    text = f"""<ir_version: 10, opset_import: ["": 21]> g (int64[3] at) => (float[3, 3] y)
        <float[{rows}, 3] w = ["location": "w.bin"]> {{ y = Gather(w, at) }}"""
    np.save(path.parent / "at.npy", np.array([0, 1, rows - 1]))
    source = save(path, onnx.parser.parse_model(text).SerializeToString())
    assert cli("run", source, "--device", "cpu", "-i", path.parent / "at.npy", "-o", path.parent).returncode == 0
    np.testing.assert_array_equal(np.load(path.parent / "y.npy"), [X, 0 * X, -X])


def test_external_data_of_a_model_in_the_current_folder(cli, path):
    save(path.parent / "w.bin", X.tobytes())
    assert "[1, -2, 3]" in cli("run", save(path, external_model("w.bin")).name, cwd=path.parent).stdout


@pytest.mark.parametrize(
    ("location", "entries", "phrase"),
    [
        ("absent.bin", {}, "No such file"),
        ("w.bin", {"offset": 4}, "truncated: it has 12 bytes"),
        ("w.bin", {"offset": 2**64 - 4}, "truncated"),
        ("w.bin", {"offset": -4}, "expected a number"),
        ("w.bin", {"length": 8}, "8 bytes, but float32 of shape 3 needs 12"),
        ("pointer.bin", {}, "Git LFS pointer"),
        (".", {}, "a folder"),
        ("../model-sibling/w.bin", {}, "within the model's folder"),
        ("{sibling}/w.bin", {}, "an absolute path"),
        ("link.bin", {}, "outside the model's folder"),
        ("linked/w.bin", {}, "outside the model's folder"),
    ],
)
def test_bad_external_data(cli, path, location, entries, phrase):
    sibling = save(path.parent.with_name("model-sibling") / "w.bin", X.tobytes()).parent
    save(path.parent / "w.bin", X.tobytes())
    save(path.parent / "pointer.bin", WRONG_KINDS["a Git LFS pointer"])
    (path.parent / "link.bin").symlink_to(sibling / "w.bin")
    (path.parent / "linked").symlink_to(sibling)
    save(path, external_model(location.format(sibling=sibling), **entries))
    assert_fails(cli("run", path), path, 'tensor "w": external data', phrase)


@pytest.mark.parametrize(
    ("blobs", "allowed"),
    [("models--a--b/blobs", True), ("blobs/0f", True), ("models--c--d/blobs", False), (".", False)],
)
def test_links_of_the_hugging_face_cache(cli, tmp_path, blobs, allowed):
    snapshot = tmp_path / "models--a--b" / "snapshots" / "1234" / "onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to(save(tmp_path / "models--a--b" / "blobs" / "aa", external_model("w.bin")))
    (snapshot / "w.bin").symlink_to(os.path.relpath(save(tmp_path / blobs / "bb", X.tobytes()), snapshot))
    if allowed:
        assert_equal(run(cli, snapshot / "m.onnx")["w"], X)
    else:
        assert_fails(cli("run", snapshot / "m.onnx"), "outside the model's folder")


# Graphs


def test_ai_onnx_is_the_default_domain(cli, path):
    source = model([make_node("Neg", ["x"], ["y"], domain="ai.onnx")], ["x"], ["y"], opsets={"ai.onnx": 13})
    assert_equal(run(cli, save(path, source), x=X)["y"], -X)


@pytest.mark.parametrize(("ir_version", "inputs"), [(3, {"x": False}), (4, {"x": False, "w": True})])
def test_initializers_are_inputs_from_ir_4(cli, path, ir_version, inputs):
    weights = [numpy_helper.from_array(X, "w")]
    save(path, model([make_node("Add", ["x", "w"], ["y"])], ["x", "w"], ["y"], weights, ir_version=ir_version))
    assert {v["name"]: v["has_default"] for v in json.loads(cli("info", path, "--json").stdout)["inputs"]} == inputs


def test_a_long_chain_in_reverse_order(cli, path):
    nodes = [make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(100_000))]
    result = cli("info", save(path, model(nodes, ["v0"], ["v100000"])), "--json")
    assert json.loads(result.stdout)["operators"] == {"Neg": 100_000}


def test_a_branch_waits_for_what_it_captures(cli, path):
    source = parsed("""g (bool c, float[3] x) => (float[3] y) {
        y = If(c) <then_branch = t () => (float[3] r) {
                       r = If(c) <then_branch = a () => (float[3] s) { s = Abs(late) },
                                  else_branch = b () => (float[3] s) { s = Neg(x) }> },
                   else_branch = e () => (float[3] r) { r = Neg(late) }>
        late = Add(x, x)
    }""")
    assert_equal(run(cli, save(path, source), c=np.array(True), x=X)["y"], abs(2 * X))


def nested_ifs(depth):
    """Written field by field, since the protobuf package has a limit of its own."""

    def field(number, payload):
        size = len(payload)
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + payload

    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 21)]).SerializeToString() + field(
        7, graph
    )


def test_nesting_has_a_limit(cli, path):
    assert cli("info", save(path, nested_ifs(64))).returncode == 0
    assert_fails(cli("info", save(path, nested_ifs(65))), "nest more than 64 deep")


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ("y = Add(x, b)  b = Neg(y)", "the graph has a cycle"),
        ("y = Neg(y)", "the graph has a cycle"),
        ("y = Add(x, nothing)", 'node "y" (Add): input "nothing" is given by no node'),
        ("z = Neg(x)", 'graph output "y" is given by no node'),
        ("y = Neg(x)  y = Abs(x)", '"y" is defined twice'),
        ("y = Elu<alpha: float = @a>(x)", "is not in a function"),
    ],
)
def test_bad_graphs(cli, path, body, phrase):
    assert_fails(cli("info", save(path, parsed(f"g (float[3] x) => (float[3] y) {{ {body} }}"))), path, phrase)


# Local functions


def with_functions(body, *functions, outputs="float[3] y"):
    header = '<domain: "f", opset_import: ["": 21, "f": 1]>'
    definitions = " ".join(text if text.startswith("<") else header + text for text in functions)
    return parsed(f"g (float[3] x) => ({outputs}) {{ {body} }} {definitions}")


def leaky(alpha):
    return np.where(X < 0, X * np.float32(alpha), X)


LEAK = "Leak <a> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }"
HALF = "Half <b: float = 0.5> (p) => (q) { q = f.Leak<a: float = @b>(p) }"
BRANCH = """Branch <a> (p) => (q) {
    c = Constant<value = bool {1}>()
    q = If(c) <then_branch = t () => (float[3] r) { r = f.Leak<a: float = @a>(p) },
               else_branch = e () => (float[3] r) { r = Neg(p) }> }"""
CHOOSE = """Choose <body> (x) => (q) {
    c = Constant<value = bool {1}>()
    q = If(c) <then_branch: graph = @body, else_branch = e () => (float[3] r) { r = Neg(x) }> }"""
CLIP = "Limit (p, low, high) => (q) { q = Clip(p, low, high) }"
OLD_CLIP = '<domain: "f", opset_import: ["": 9]> Old (p) => (q) { q = Clip<max = 2.0>(p) }'
OVERLOAD = '<domain: "f", overload: "{0}", opset_import: ["": 21]> Pick (p) => (q) {{ q = {0}(p) }}'
FUNCTION_CASES = {
    "reference": (["y = f.Leak<a = 0.25>(x)", LEAK], leaky(0.25)),
    "absent reference": (["y = f.Leak(x)", LEAK], leaky(0.01)),
    "default, passed on": (["y = f.Half(x)", HALF, LEAK], leaky(0.5)),
    "default, overridden": (["y = f.Half<b = 2.0>(x)", HALF, LEAK], leaky(2)),
    "called twice": (["q = f.Half(x)  y = f.Half(q)", HALF, LEAK], leaky(0.25)),
    "subgraph inside": (["y = f.Branch<a = 4.0>(x)", BRANCH, LEAK], leaky(4)),
    "graph sees the caller's names": (
        ["n = Abs(x)  y = f.Choose<body = t () => (float[3] r) { r = Add(x, x) }>(n)", CHOOSE],
        2 * X,
    ),
    "input left out": (["z = Constant<value = float {0}>()  y = f.Limit(x, z)", CLIP], leaky(0)),
    "output left out": (["y = f.Two(x)", "Two (p) => (a, b) { b = Abs(p)  a = Neg(b) }"], -abs(X)),
    "output is the input": (["y = f.Same(x)", "Same (p) => (p) { unused = Neg(p) }"], X),
    "output listed twice": (["a, b = f.Twice(x)  y = Add(a, b)", "Twice (p) => (q, q) { q = Neg(p) }"], -2 * X),
    "own opset": (["y = f.Old(x)", OLD_CLIP], np.minimum(X, 2)),
    "overloads": (["a = f.Pick:Abs(x)  y = f.Pick:Neg(a)", OVERLOAD.format("Neg"), OVERLOAD.format("Abs")], -abs(X)),
}


@pytest.mark.parametrize("name", FUNCTION_CASES)
def test_functions(cli, path, name):
    texts, expected = FUNCTION_CASES[name]
    assert_equal(run(cli, save(path, with_functions(*texts)), x=X)["y"], expected)


DOUBLINGS = [f"F{i} (p) => (q) {{ t = f.F{i + 1}(p)  q = f.F{i + 1}(t) }}" for i in range(40)]


@pytest.mark.parametrize(
    ("texts", "phrase"),
    [
        (["y = f.A(x)", "A (p) => (q) { q = f.B(p) }", "B (p) => (q) { q = f.A(p) }"], "a function calls itself"),
        (["y = f.F0(x)", *DOUBLINGS], "expands past the limit"),
        (["y = f.Leak(x, x)", LEAK], "2 inputs and 1 outputs, but the function has 1 and 1"),
        (["y = f.A(x)", "A (p) => (q) { q = Neg(x) }"], 'input "x" is given by no node'),
        (["y = f.A(x)", "A (p) => (q) { r = Neg(p) }"], 'function output "q"'),
    ],
    ids=["recursion", "exponential", "too many inputs", "caller's names are hidden", "no result"],
)
def test_bad_functions(cli, path, texts, phrase):
    assert_fails(cli("info", save(path, with_functions(*texts))), phrase)


# Files that are no model


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(name):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(name, b"contents")

    return written(write)


def tarred(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))


WRONG_KINDS = {
    "an empty file": b"",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n",
    "an HTML page": b"\n\n<!DOCTYPE html>\n<html><body>Not Found</body></html>",
    "JSON text": b'{"error": "Entry not found"}',
    "a text file": b"Entry not found",
    "a zip archive": zipped("model.onnx"),
    "a gzip archive": gzip.compress(RELU.SerializeToString()),
    "a tar archive": written(tarred),
    "a PyTorch checkpoint": zipped("archive/data.pkl"),
    "a Python pickle": pickle.dumps({"w": 1}),
    "a NumPy array": written(lambda buffer: np.save(buffer, X)),
    "a NumPy archive": written(lambda buffer: np.savez(buffer, x=X)),
    "a safetensors file": safetensors.numpy.save({"w": X}),
}


@pytest.mark.parametrize("kind", WRONG_KINDS)
def test_a_wrong_kind_of_file_is_named(cli, path, kind):
    assert_fails(cli("run", save(path, WRONG_KINDS[kind])), f"{path}: found {kind}", "expected an ONNX model")


def test_a_tensor_is_not_a_model(cli, path):
    assert_fails(cli("run", save(path, numpy_helper.from_array(X))), path, "not an ONNX model")


@pytest.mark.parametrize("command", ["run", "info", "bench", "plan"])
def test_a_missing_file(cli, path, command):
    assert_fails(cli(command, path), path, "No such file")


def test_a_folder_or_a_pipe(cli, tmp_path):
    assert_fails(cli("run", tmp_path), tmp_path, "found a folder")
    os.mkfifo(tmp_path / "pipe")
    assert_fails(cli("run", tmp_path / "pipe"), "found a pipe")


@pytest.mark.parametrize("size", [1, 2, 3, 20, 500, -7, -6, -1])
def test_a_truncated_model(cli, path, size):
    assert_fails(cli("run", save(path, RELU.SerializeToString()[:size])), path, "truncated")
