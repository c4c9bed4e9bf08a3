"""Caffe2 nets as ONNX models, which onnxruntime judges."""

import re

import commands
import graphs
import numpy as np
import onnx
import pytest
from nets import arrays, fill, op, write

import braze

# The cases that ONNX cannot express, and the operators that the refusal lists.
REFUSED = {
    "iter_": "Iter",
    "lambdarank_": "LambdaRankNdcg",
    "model_lenet_train_sgd": "ConvGradient.*Iter",
    "more_bbox_": "BBoxTransform",
    "more_nms_": "BoxWithNMSLimit",
    "more_proposals_": "GenerateProposals",
    "more_rnn_window": "RecurrentNetwork",
    "more_roi_align_adaptive": "RoIAlign",
    "more_roi_align_aligned": "RoIAlign",
    "more_roi_align_one_image": "RoIAlign",
    "put_": "Put",
}
# Their inputs cannot just be stacked: the batch is the second axis, lengths must fit, or codes may differ by 1.
NOT_STACKED = ("rnn_", "more_rnn_", "sparselengths", "int8_", "more_mask_repeated")


@pytest.fixture(scope="module")
def cases(caffe2_cases):
    return sorted(case for case in caffe2_cases.iterdir() if not case.name.startswith("error_"))


def checked(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    return model


def run(model, values):
    """The outputs in order, since one that overwrites an input has another name."""
    inputs = {value.name: values[value.name] for value in model.graph.input}
    return list(graphs.onnxruntime_outputs(model.SerializeToString(), inputs).values())


def convert_case(case, path):
    """Inputs that decide a shape become weights."""
    inputs = arrays(case / "inputs")
    init = case / "init_net.pb" if (case / "init_net.pb").exists() else None
    read = braze.Graph(case / "net.pb").inputs
    inputs = {name: array for name, array in inputs.items() if name in read}
    decides = re.search(r"(scales|shape|sizes)_(input|extra)|more_(reshape_int32|slice_inputs)", case.name)
    weights = {name: array for name, array in inputs.items() if decides and array.ndim == 1}
    graph = braze.Graph(case / "net.pb", init=init, weights=weights)
    if case.name.startswith("more_rnn_attention"):  # the expected blobs are those that its last operator reads
        graph = graph.subgraph(graph.nodes[:-1])
    graph.save(path, shapes={name: inputs[name] for name in inputs.keys() - weights.keys()})
    return graph, inputs


def check_case(case, path):
    graph, values = convert_case(case, path)
    model = checked(path)
    runs = re.search(r"^runs (\d+)", (case / "case.txt").read_text(), re.M) if (case / "case.txt").exists() else None
    for _ in range(int(runs[1]) if runs else 1):
        values |= dict(zip(graph.outputs, run(model, values), strict=True))
    expected = arrays(case / "expected") | {name: steps[-1] for name, steps in arrays(case / "steps").items()}
    assert expected.keys() & set(graph.outputs)
    for name in expected.keys() & set(graph.outputs):
        if expected[name].dtype.kind == "S":
            assert [text.encode() for text in values[name].flat] == list(expected[name].flat)
        else:
            slack = 1 if case.name.startswith(("int8_conv", "int8_fc")) and expected[name].dtype == np.uint8 else 1e-5
            tolerance = 1e-3 if case.name.startswith("model_") else 1e-4
            np.testing.assert_allclose(values[name], expected[name], tolerance, slack, strict=True, err_msg=name)


def test_each_case_gives_its_values_or_is_refused(cases, tmp_path):
    assert len(cases) == 365
    for case in cases:
        path = tmp_path / f"{case.name}.onnx"
        listed = next((ops for prefix, ops in REFUSED.items() if case.name.startswith(prefix)), None)
        if listed:
            with pytest.raises(braze.Error, match=f"cannot be written as ONNX: .*{listed}"):
                convert_case(case, path)
            assert not path.exists()
            continue
        try:
            check_case(case, path)
        except Exception as error:
            raise AssertionError(case.name) from error


@pytest.mark.slow
def test_the_batch_is_dynamic_in_every_case_that_has_one(cases, tmp_path):
    compared = 0
    for case in cases:
        if case.name.startswith((*REFUSED, *NOT_STACKED)):
            continue
        graph, inputs = convert_case(case, tmp_path / "model.onnx")
        model = onnx.load(tmp_path / "model.onnx")
        batched = [v.name for v in model.graph.input if any(d.dim_param for d in v.type.tensor_type.shape.dim)]
        if batched:
            inputs |= {name: np.concatenate([inputs[name], inputs[name][::-1], inputs[name]]) for name in batched}
            init = case / "init_net.pb" if (case / "init_net.pb").exists() else None
            expected = braze.load(case / "net.pb", init=init, device="cpu").run(inputs)
            for name, found in zip(graph.outputs, run(model, inputs), strict=True):
                np.testing.assert_allclose(found, expected[name], 1e-3, 1e-4, strict=True, err_msg=case.name)
            compared += 1
    assert compared > 150


@pytest.mark.parametrize("name", ["rnn_lstm_two_layers", "rnn_dot_attention_same_dim"])
def test_a_recurrent_net_takes_any_batch(name, caffe2_cases, tmp_path):
    case = caffe2_cases / name
    graph, inputs = convert_case(case, tmp_path / "model.onnx")
    model = checked(tmp_path / "model.onnx")
    opened = set()
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.dim_value:
                opened.add(dim.dim_param or "steps")
                inputs[value.name] = np.concatenate([inputs[value.name], np.flip(inputs[value.name], axis)], axis)
    assert opened >= ({"batch", "steps"} if "lstm" in name else {"batch"})
    init = case / "init_net.pb" if (case / "init_net.pb").exists() else None
    expected = braze.load(case / "net.pb", init=init, device="cpu").run(inputs)
    graphs.assert_close(dict(zip(graph.outputs, run(model, inputs), strict=True)), expected, 1e-4)
    graphs.assert_close(braze.load(tmp_path / "model.onnx", device="cpu").run(inputs), expected, 1e-4)


def classifier(folder, order="NCHW", pool=None):
    """As the model zoo has them: in place, with legacy pads, and a dummy for the data."""
    weights = {name: graphs.random(4, seed=seed) for seed, name in enumerate(["b", "scale", "shift", "mean", "k"])}
    weights |= {"var": np.float32([1, 2, 3, 4]), "w": graphs.random(4, 3, 3, 3), "data": np.float32([[0]])}
    weights |= {"fc_w": graphs.random(5, 4), "fc_b": graphs.random(5)}
    net = [
        op("Scale", "data", "data", scale=0.5),
        op("Conv", "data w b", "x", kernel=3, legacy_pad=2, stride=2, order=order),
        op("SpatialBN", "x scale shift mean var", "x", is_test=1, order=order),
        op("Mul", "x k", "x", broadcast=1, axis_str="C", order=order),
        op("Relu", "x", "x"),
        op("MaxPool", "x", "x1", order=order, **pool or {"kernel": 3, "stride": 2, "legacy_pad": 3}),
        op("AveragePool", "x1", "x2", global_pooling=1, order=order),
        op("Dropout", "x2", "x2 mask", is_test=1),
        op("FC", "x2 fc_w fc_b", "y"),
        op("Softmax", "y", "y"),
    ]
    return write(folder / "net.pbtxt", net), write(folder / "init.pbtxt", [fill(*item) for item in weights.items()])


def assert_same_as_braze(path, net, init, inputs):
    expected = braze.load(net, init=init, device="cpu").run(inputs)
    graphs.assert_close(graphs.onnxruntime_outputs(path, inputs), expected, 1e-4)
    graphs.assert_close(braze.load(path, device="cpu").run(inputs), expected, 1e-4)


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_a_classifier_needs_no_shapes_and_takes_any_size(order, cli, tmp_path):
    net, init = classifier(tmp_path, order)
    result = cli("convert", net, tmp_path / "model.onnx", "--init", init)
    assert result.returncode == 0, result.stderr
    model = checked(tmp_path / "model.onnx")
    assert [value.name for value in model.graph.input] == ["data"]
    assert [d.dim_param or d.dim_value for d in model.graph.output[0].type.tensor_type.shape.dim] == ["batch", 5]
    operators = [node.op_type for node in model.graph.node if node.op_type != "Transpose" or order == "NCHW"]
    assert " ".join(operators) == "Mul Conv BatchNormalization Mul Relu MaxPool GlobalAveragePool Flatten Gemm Softmax"
    assert {"w", "b", "var", "fc_w"} < {tensor.name for tensor in model.graph.initializer}
    for batch, height, width in ((1, 12, 13), (3, 7, 18)):
        data = graphs.random(*((batch, 3, height, width) if order == "NCHW" else (batch, height, width, 3)))
        assert_same_as_braze(tmp_path / "model.onnx", net, init, {"data": data})


def test_a_guessed_size_is_never_written(cli, tmp_path):
    net, init = classifier(tmp_path, pool={"kernel": 1, "stride": 3, "legacy_pad": 2})
    command = "convert", net, tmp_path / "model.onnx", "--init", init
    commands.assert_fails(cli(*command), 'MaxPool "x1"', "--shape")
    np.save(tmp_path / "data.npy", graphs.random(1, 3, 12, 16))
    for flags in (["--shape", "data=1x3x12x16"], ["-i", f"data={tmp_path}/data.npy"]):
        assert cli(*command, *flags).returncode == 0
        assert_same_as_braze(tmp_path / "model.onnx", net, init, {"data": graphs.random(4, 3, 12, 16)})


def test_random_fills_of_an_init_net_become_weights(tmp_path):
    init = write(tmp_path / "init", [op("XavierFill", "", "w", shape=[3, 90]), op("GaussianFill", "", "b", shape=[3])])
    net = write(tmp_path / "net", [op("FC", "x w b", "y")])
    braze.convert(net, tmp_path / "model.onnx", init=init)
    assert [node.op_type for node in checked(tmp_path / "model.onnx").graph.node] == ["Gemm"]
    assert_same_as_braze(tmp_path / "model.onnx", net, init, {"x": graphs.random(2, 90)})


def test_random_fills_of_a_net_stay_random(tmp_path):
    net = op("UniformFill", "x", "u", min=2.0, max=3.0) + op("GaussianFill", "", "g", shape=[4000], mean=5.0, std=2.0)
    braze.convert(net.encode(), tmp_path / "model.onnx", shapes={"x": (2, 50)})
    uniform, normal = run(checked(tmp_path / "model.onnx"), {"x": graphs.random(7, 50)})
    assert (uniform.shape, round(uniform.min()), round(uniform.max())) == ((7, 50), 2, 3)
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.3)


def test_a_branch_on_data(tmp_path):
    branch = op("If", "c", "", then_net=op("Negative", "y", "y"))
    net = write(tmp_path / "net", [op("Relu", "x", "y"), branch, 'external_output: "y"'])
    braze.convert(net, tmp_path / "model.onnx", shapes={"x": (2, 3), "c": np.array(True)})
    checked(tmp_path / "model.onnx")
    for condition in (True, False):
        assert_same_as_braze(tmp_path / "model.onnx", net, None, {"x": graphs.random(5, 3), "c": np.array(condition)})


@pytest.mark.parametrize(("kind", "shape"), [("ExpandDims", (1, 2, 1, 1)), ("Squeeze", (2,))])
def test_an_axis_may_be_listed_twice(kind, shape, tmp_path):
    dims = [2, 0, 2] if kind == "ExpandDims" else [1, 1]
    braze.convert(op(kind, "x", "y", dims=dims).encode(), tmp_path / "model.onnx", shapes={"x": (2, 1)})
    assert run(checked(tmp_path / "model.onnx"), {"x": graphs.random(2, 1)})[0].shape == shape


def test_a_workspace_whose_last_batch_was_empty_exports_for_any_batch(tmp_path):
    net, init = classifier(tmp_path)
    ws = braze.Workspace(device="cpu", init=init)
    ws.feed("data", graphs.random(0, 3, 9, 9))
    ws.export(net, tmp_path / "model.onnx", inputs="data")
    assert_same_as_braze(tmp_path / "model.onnx", net, init, {"data": graphs.random(2, 3, 9, 9)})


def test_a_branch_on_an_empty_batch(tmp_path):
    branch = op("If", "c", "", then_net=op("Negative", "y", "y"))
    net = write(tmp_path / "net", [op("IsEmpty", "x", "c"), op("Relu", "z", "y"), branch, 'external_output: "y"'])
    braze.convert(net, tmp_path / "model.onnx", shapes={"x": (2, 3), "z": (4,)})
    for rows in (0, 5):
        assert_same_as_braze(tmp_path / "model.onnx", net, None, {"x": graphs.random(rows, 3), "z": graphs.random(4)})


def test_part_of_a_net(tmp_path):
    net, init = classifier(tmp_path)
    graph = braze.Graph(net, init=init)
    graph.subgraph(graph.nodes[-2:]).save(tmp_path / "head.onnx")
    [probabilities] = run(checked(tmp_path / "head.onnx"), dict.fromkeys(["x2"], graphs.random(6, 4, 1, 1)))
    np.testing.assert_allclose(probabilities.sum(1), np.ones(6), 1e-5)


def test_all_that_cannot_be_expressed_is_listed_and_an_older_file_stays(cli, tmp_path):
    names = [f"OperatorThatNobodyKnows{index}" for index in range(40)]
    net = write(tmp_path / "net", [op(name, "x", "x") for name in [*names, names[0]]])
    out = commands.save(tmp_path / "model.onnx", b"older")
    listed = [f'{name} "x"' for name in names] + [f'{names[0]} "x" and 1 more (']
    commands.assert_fails(cli("convert", net, out, "--shape", "x=2"), *listed)
    with pytest.raises(braze.Error, match=f'input "x" .its shape is unknown.*{names[-1]}'):
        braze.convert(net, out)
    assert (out.read_bytes(), sorted(tmp_path.iterdir())) == (b"older", [out, net])


def test_nodes_after_a_refused_one_are_told_apart():
    net = op("Mystery", "x", "a") + op("Relu", "a", "b") + op("Iter", "i", "i") + op("Add", "b z", "c")
    with pytest.raises(braze.Error) as refusal:
        braze.convert(net.encode(), "unwritten.onnx", shapes={"x": (2,)})
    assert re.sub(r" \(.*?\)", "", str(refusal.value)).endswith(
        'input "i"; input "z"; Mystery "a"; Iter "i". Not tried, as they depend on these: Relu, Add'
    )


def test_other_commands_make_up_inputs_of_the_given_type(cli, tmp_path):
    net = write(tmp_path / "net", [op("Gather", "table ids", "y")])
    result = cli("plan", net, "--device", "cpu", "--shape", "table=5x3", "--shape", "ids=4:int32")
    assert "4x3" in result.stdout, result.stderr


def test_wrong_usage(cli, tmp_path):
    net, init = classifier(tmp_path)
    commands.assert_fails(cli("convert", net), "needs MODEL OUT", status=2)
    command = "convert", net, tmp_path / "model.onnx", "--init", init
    commands.assert_fails(cli(*command, "--to", "tflite"), "onnx or caffe2", status=2)
    commands.assert_fails(cli(*command, "--shape", "data=1x3:real"), "NAME=8x16:int64", status=2)
    commands.assert_fails(cli(*command, "--shape", "image=1x3"), 'no input or dimension "image"')
    commands.assert_fails(cli(*command, "--shape", "data=1x5x9x9"), 'Conv "x"', "channels")
    commands.assert_fails(cli("convert", net, init, "--init", init), "it is being read")
    commands.assert_fails(cli("convert", net, tmp_path / "absent/model.onnx", "--init", init), "cannot write")
