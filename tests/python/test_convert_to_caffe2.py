"""ONNX models and trained weights as a Caffe2 init and predict pair."""

import commands
import conversions
import graphs
import numpy as np
import pytest
from nets import arrays, fill, op, write

import braze

EXTERNAL_INPUT = 7


def external_inputs(path):
    """Reads a binary net whose fields all have a length."""
    data, at, names = path.read_bytes(), 0, []
    while at < len(data):
        field, size, shift = data[at] >> 3, 0, 0
        while not shift or data[at] & 0x80:
            at += 1
            size, shift = size | (data[at] & 0x7F) << shift, shift + 7
        names += [data[at + 1 : at + 1 + size].decode()] if field == EXTERNAL_INPUT else []
        at += 1 + size
    return names


def load_pair(folder):
    return braze.load(folder / "predict_net.pb", init=folder / "init_net.pb", device="cpu")


@pytest.mark.parametrize("name", conversions.TEXTS)
def test_there_and_back(name, tmp_path):
    source = conversions.model(name)
    braze.convert(source, tmp_path)
    listed = external_inputs(tmp_path / "predict_net.pb")
    assert (listed[0], len(listed)) == ("x", len(set(listed)))
    pair = load_pair(tmp_path)
    for batch in (1, 3):
        inputs = {"x": conversions.input_of(name, batch)}
        expected = graphs.onnxruntime_outputs(source, inputs)
        graphs.assert_close(pair.run(inputs), expected, 1e-4)
    braze.convert(tmp_path / "predict_net.pb", tmp_path / "back.onnx", init=tmp_path / "init_net.pb", shapes=inputs)
    graphs.assert_close(graphs.onnxruntime_outputs(tmp_path / "back.onnx", inputs), expected, 1e-4)


def test_layers_become_their_likes_and_weights_keep_their_names(tmp_path):
    braze.convert(conversions.model("residual block"), tmp_path)
    operators = " ".join(node.op for node in braze.Graph(tmp_path / "predict_net.pb").nodes)
    assert operators == "Conv SpatialBN Add Relu MaxPool AveragePool Flatten Softmax"
    assert external_inputs(tmp_path / "predict_net.pb") == ["x", "grouped", "c", "variance"]


@pytest.mark.parametrize(
    ("out", "files"),
    [
        ("new/pair", ["new/pair/init_net.pb", "new/pair/predict_net.pb"]),
        ("my_predict_net.pb", ["my_init_net.pb", "my_predict_net.pb"]),
        ("model.pb", ["model.init.pb", "model.pb"]),
    ],
)
def test_the_files_names(out, files, cli, tmp_path):
    commands.save(tmp_path / "model.onnx", conversions.model("gemm"))
    assert cli("convert", "model.onnx", out, cwd=tmp_path).stdout.split() == files
    assert braze.load(tmp_path / files[1], init=tmp_path / files[0], device="cpu").output_names == ("y",)


def test_all_that_cannot_be_expressed_is_listed(cli, tmp_path):
    source = graphs.model(
        """(float[N,1,6,6] x, float16[2] h) => (y, z, n) {
            p = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)
            r = Round(p)
            again = Round(r)
            y = Det(again)
            z = Relu(h)
            i = NonZero(x)
            n = CumSum(i, axis)
        }""",
        axis=np.int64(0),
    )
    path = commands.save(tmp_path / "model.onnx", source)
    listed = 'MaxPool "p"', 'Round "r" and 1 more', 'Det "y"', 'Relu "z" (it works on float16)', "NonZero", "CumSum"
    commands.assert_fails(cli("convert", path, tmp_path / "pair"), *listed)
    assert list(tmp_path.iterdir()) == [path]


def test_neither_file_is_written_if_one_cannot_be(cli, tmp_path):
    path = commands.save(tmp_path / "model.onnx", conversions.model("gemm"))
    older = commands.save(tmp_path / "pair/init_net.pb", b"older")
    (tmp_path / "pair/predict_net.pb").mkdir()
    commands.assert_fails(cli("convert", path, tmp_path / "pair"), "predict_net.pb: cannot write")
    assert (older.read_bytes(), len(list(older.parent.iterdir()))) == (b"older", 2)


def test_a_size_that_varies_is_not_made_a_constant(tmp_path):
    source = graphs.model("(float[N,L] x) => (y) { s = Shape<start = 1>(x) f = Cast<to = 1>(s) y = Mul(x, f) }")
    with pytest.raises(braze.Error, match=r'Shape "s" .it needs sizes'):
        braze.convert(source, tmp_path)
    braze.convert(source, tmp_path, shapes={"L": 3})
    commands.assert_equal(load_pair(tmp_path).run({"x": np.ones((2, 3), np.float32)})["y"], np.full((2, 3), 3, "f"))


def test_a_net_gets_an_init_net_of_its_present_weights(tmp_path):
    repeated = 'external_input: "w" external_input: "x" external_input: "w" external_input: "b" external_input: "no"'
    net = write(tmp_path / "net", [op("FC", "x w b", "h"), op("FC", "h w b", "y"), repeated])
    init = write(tmp_path / "init", [op("XavierFill", "", "w", shape=[3, 3]), fill("b", graphs.random(3))])
    inputs, trained = {"x": graphs.random(2, 3)}, {"b": graphs.random(3, seed=1)}
    braze.convert(net, tmp_path / "pair", init=init, weights=trained, to="caffe2")
    assert external_inputs(tmp_path / "pair/predict_net.pb") == ["x", "w", "b"]
    expected = braze.load(net, init=init, device="cpu").run(inputs | trained)
    graphs.assert_close(load_pair(tmp_path / "pair").run(inputs), expected)


def test_weights_of_every_type_that_has_a_fill(tmp_path):
    weights = {name: np.arange(6).reshape(2, 3).astype(name) for name in ("f4", "f8", "i2", "i4", "i8", "u1", "bool")}
    net = "".join(op("Copy", name, f"{name}_copy") for name in weights).encode()
    braze.convert(net, tmp_path, weights=weights)
    for name, found in load_pair(tmp_path).run({}).items():
        commands.assert_equal(found, weights[name.removesuffix("_copy")])
    with pytest.raises(braze.Error, match=r'"f4" \(float16\), "f8" \(float64\)'):
        braze.convert(net, tmp_path, weights=weights | {"f4": np.float16([1]), "f8": np.float64([0.1])})


def test_a_trained_workspace(tmp_path):
    predict = write(tmp_path / "predict", [op("FC", "x w b", "y")])
    step = [op("FC", "x w b", "y"), op("Sub", "y target", "dy"), op("FCGradient", "x w dy", "dw db")]
    step += [op("WeightedSum", f"{name} one d{name} rate", name) for name in "wb"]
    workspace = braze.Workspace(device="cpu")
    x, wanted = graphs.random(16, 3), graphs.random(2, 3)
    blobs = {"x": x, "target": x @ wanted.T, "w": np.zeros((2, 3)), "b": np.zeros(2), "one": [1], "rate": [-0.03]}
    for name, array in blobs.items():
        workspace.feed(name, np.float32(array))
    for _ in range(200):
        workspace.run("".join(step).encode())

    workspace.export(predict, tmp_path / "pair", inputs="x")
    workspace.export(predict, tmp_path / "model.onnx", inputs=["x"])
    assert external_inputs(tmp_path / "pair/predict_net.pb") == ["x", "w", "b"]
    other = {"x": graphs.random(5, 3)}
    graphs.assert_close(load_pair(tmp_path / "pair").run(other), {"y": other["x"] @ wanted.T}, 1e-3)
    graphs.assert_close(graphs.onnxruntime_outputs(tmp_path / "model.onnx", other), {"y": other["x"] @ wanted.T}, 1e-3)
    with pytest.raises(braze.Error, match='"v"'):
        workspace.export(op("FC", "x v b", "y").encode(), tmp_path / "pair", inputs="x")
    with pytest.raises(braze.Error, match='does not read "data"'):
        workspace.export(predict, tmp_path / "pair", inputs="data")


@pytest.mark.parametrize("name", ["int8_conv_k3", "rnn_lstm_basic", "model_shufflenet_nchw"])
def test_an_exported_workspace_runs_as_it_did(name, caffe2_cases, tmp_path):
    case, workspace = caffe2_cases / name, braze.Workspace(device="cpu")
    if (case / "init_net.pb").exists():
        workspace.run(case / "init_net.pb")
    inputs = arrays(case / "inputs")
    for blob, array in inputs.items():
        workspace.feed(blob, array)
    data = next(blob for blob in braze.Graph(case / "net.pb").inputs if blob in inputs)
    workspace.export(case / "net.pb", tmp_path, inputs=data)
    workspace.run(case / "net.pb")
    found = load_pair(tmp_path).run({data: inputs[data]})
    assert found
    for blob, array in found.items():
        np.testing.assert_allclose(array, workspace.fetch(blob), 1e-5, 1e-6, strict=True)
