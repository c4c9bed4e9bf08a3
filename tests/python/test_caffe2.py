"""Caffe2 nets: the cases that Caffe2 itself computed, the text format, and init nets."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import graphs
import numpy as np
import pytest
from nets import arrays, op

import braze

RELU = 'op { input: "x" output: "y" type: "Relu" }'


def test_every_case_passes(cli, caffe2_cases, device):
    cases = sorted(caffe2_cases.iterdir())
    count = min(os.cpu_count(), 8)  # a GPU spends the time on compiling kernels
    shares = [cases[first::count] for first in range(count)]
    with ThreadPoolExecutor(count) as pool:
        reports = list(pool.map(lambda share: cli("test", *share, "--device", device).stdout, shares))
    assert re.findall(r"^FAIL .*", "".join(reports), re.MULTILINE) == []
    assert [report.splitlines()[-1] for report in reports] == [f"{len(share)} passed, 0 failed" for share in shares]


def test_a_wrong_value_fails_its_case(cli, caffe2_cases, tmp_path):
    case = shutil.copytree(caffe2_cases / "fc_plain", tmp_path / "case")
    np.save(case / "expected/W_grad.npy", np.load(case / "expected/W_grad.npy") + 1)
    result = cli("test", case, "--device", "cpu")
    assert result.returncode == 1
    assert 'blob "W_grad"' in result.stdout


def test_text_nets_give_what_binary_ones_do(cli, caffe2_cases, tmp_path):
    texts = [text.parent for text in caffe2_cases.glob("*/net.pbtxt")]
    for case in texts:
        (shutil.copytree(case, tmp_path / case.name) / "net.pb").unlink()
    assert cli("test", tmp_path, "--device", "cpu").stdout.endswith(f"{len(texts)} passed, 0 failed\n")


@pytest.mark.parametrize("name", ["model_squeezenet_nchw", "model_shufflenet_nchw"])
def test_an_init_net_gives_the_weights(name, caffe2_cases, device):
    case = caffe2_cases / name
    found = braze.load(case / "net.pb", init=case / "init_net.pb", device=device).run(arrays(case / "inputs"))
    expected = arrays(case / "expected")
    assert found.keys() & expected.keys()
    for blob in found.keys() & expected.keys():
        np.testing.assert_allclose(found[blob], expected[blob], rtol=1e-3, atol=1e-4)


def test_a_checkpoint_gives_the_weights(cli, caffe2_cases, tmp_path):
    case, net = caffe2_cases / "checkpoint_chunked", tmp_path / "net.pbtxt"
    net.write_text(RELU.replace('"x"', '"w"'))
    result = cli("run", net, "--init", case / "checkpoint.minidb", "--device", "cpu", "-o", tmp_path)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.load(case / "expected/w.npy").clip(0))


@pytest.mark.parametrize(
    ("fill", "deviation"), [("XavierFill", 0.05), ("MSRAFill", 0.1), ("GaussianFill", 1), ("UniformFill", 12**-0.5)]
)
def test_random_weights_last_from_run_to_run(fill, deviation, tmp_path):
    (tmp_path / "init").write_text(f'op {{ output: "x" type: "{fill}" arg {{ name: "shape" ints: [200, 400] }} }}')
    model = braze.load(RELU.replace("Relu", "Copy").encode(), init=tmp_path / "init", device="cpu")
    first = model.run({})["y"]
    assert first.std() == pytest.approx(deviation, rel=0.02)
    np.testing.assert_array_equal(model.run({})["y"], first)


def test_a_branch_overwrites_a_blob(device):
    negate = 'op { input: "y" output: "y" type: "Negative" }'
    net = f'{RELU} op {{ input: "c" type: "If" arg {{ name: "then_net" n {{ {negate} }} }} }} external_output: "y"'
    model = braze.load(net.encode(), device=device)
    for condition, expected in ((True, [0, -2]), (False, [0, 2])):
        assert model.run({"x": np.float32([-1, 2]), "c": np.array(condition)})["y"].tolist() == expected


@pytest.mark.parametrize(("to", "dtype"), [(10, np.int64), ("Int16", np.int16), ("DOUBLE", np.float64)])
def test_cast_takes_a_number_or_a_name(to, dtype):
    y = braze.load(op("Cast", "x", "y", to=to).encode(), device="cpu").run({"x": np.float32([2])})["y"]
    np.testing.assert_array_equal(y, dtype([2]), strict=True)


@pytest.mark.parametrize("to", [11, "string", "int", ""])
def test_cast_refuses_what_is_no_type_of_numbers(to):
    with pytest.raises(braze.Error, match="type of numbers"):
        braze.load(op("Cast", "x", "y", to=to).encode(), device="cpu").run({"x": np.float32([2])})


@pytest.mark.parametrize("layer", [op("FC", "x w b", "y"), op("Conv", "x w b", "y", kernel=1)])
def test_a_bias_of_the_wrong_size_is_named(layer):
    inputs = {"x": graphs.random(1, 2, 1, 1), "w": graphs.random(3, 2, 1, 1), "b": graphs.random(4)}
    with pytest.raises(braze.Error, match="the bias has shape 4, but must have shape 3"):
        braze.load(layer.encode(), device="cpu").run(inputs)


def test_a_byte_order_mark_crlf_and_comments_are_read():
    model = braze.load(f"\ufeff# a net\r\nname: 'a' # its name\r\n{RELU}\r\n".encode(), device="cpu")
    assert model.run({"x": np.float32([-1, 2])})["y"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("line", "column"), [('op { inptu: "x" }', 6), ("op { input: x }", 13), ("op { arg { i: 1.5 } }", 15), ("op {", 5)]
)
def test_a_syntax_error_gives_its_place(line, column):
    with pytest.raises(braze.Error, match=f"line 2, column {column}: "):
        braze.load(f"{RELU}\r\n{line}".encode(), device="cpu")


@pytest.mark.parametrize(("first", "column"), [('nmae: "a"', 1), ('name "a"', 6), ('op input: "x" }', 4), ("} ", 1)])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_syntax_error_in_the_first_field_gives_its_place(first, column, end):
    with pytest.raises(braze.Error, match=f"line 2, column {column}: "):
        braze.load(f"\ufeff# a net{end}{first}{end}{RELU}".encode(), device="cpu")


def test_one_recurrent_net_serves_any_length(caffe2_cases, device):
    case = caffe2_cases / "rnn_lstm_basic"
    model = braze.load(case / "net.pb", init=case / "init_net.pb", device=device)
    inputs = {name: array for name, array in arrays(case / "inputs").items() if name in model.input_names}
    expected = arrays(case / "expected")["lstm/hidden_state_all"]
    assert "lstm/step_workspaces" not in model.output_names
    for steps in (len(expected), 2, 1, 0):
        found = model.run(inputs | {"X": inputs["X"][:steps]})["lstm/hidden_state_all"]
        np.testing.assert_allclose(found, expected[:steps], atol=1e-5, strict=True)


def test_a_recurrent_net_for_inference_is_one_plan(caffe2_cases, device):
    case = caffe2_cases / "rnn_lstm_forward_only"
    model = braze.load(case / "net.pb", init=case / "init_net.pb", device=device)
    inputs = {name: array for name, array in arrays(case / "inputs").items() if name in model.input_names}
    expected = arrays(case / "expected")
    graphs.assert_close(model.run(inputs, list(expected)), expected)
    assert model.plan_count == 1
    assert "recurrence" in [step["what"] for step in model.plan(inputs)["steps"]]


def test_a_link_past_its_blob_is_refused():
    links = {"link_internal": ["row"], "link_external": ["x"], "link_offset": [1]}
    net = op("RecurrentNetwork", "x", "record", step_net=op("Relu", "row", "y"), **links)
    with pytest.raises(braze.Error, match="reaches past the 3 rows"):
        braze.load(net.encode(), device="cpu").run({"x": graphs.random(3, 2)})


EMBEDDED = graphs.model(
    """(float[n] y, float[n] scale, float[n] x) => (float[n] a, int64[k] b) {
        difference = Sub(y, x)
        scaled = Mul(difference, scale)
        a = Add(scaled, offset)
        places = NonZero(a)
        b = Squeeze(places)
    }""",
    offset=np.float32([10]),
)


@pytest.mark.parametrize(
    ("inputs", "arguments"),
    [("x scale y", {}), ("x y", {"initializers": ["scale"]}), ("x y", {"initializers": ["scale", "renamed"]})],
)
def test_onnxifi_binds_by_position(inputs, arguments, device):
    net = (
        op("Relu", "x", "x") + op("Onnxifi", inputs, "b a", onnx_model=EMBEDDED, **arguments) + op("Negative", "b", "b")
    )
    ws = braze.Workspace(device)
    weight = arguments.get("initializers", ["scale"])[-1]
    for name, values in {"x": [-1, 4, 1], "y": [5, 1, 1], weight: [2, 3, 4]}.items():
        ws.feed(name, np.float32(values))
    ws.run(net.encode())
    assert (ws.fetch("b").tolist(), ws.fetch("a").tolist()) == ([0, -19, -10], [1, 2])


@pytest.mark.parametrize(
    ("operator", "reason"),
    [
        (op("Onnxifi", "x y", "a b", onnx_model=EMBEDDED), "2 inputs, but its model takes 3"),
        (op("Onnxifi", "x y z", "a", onnx_model=EMBEDDED), "1 outputs, but its model gives 2"),
        (op("Onnxifi", "x", "a", onnx_model=EMBEDDED[:30]), "onnx_model: .*truncated"),
    ],
    ids=["inputs", "outputs", "model"],
)
def test_onnxifi_says_what_does_not_fit(operator, reason):
    with pytest.raises(braze.Error, match=reason):
        braze.load(operator.encode(), device="cpu")


def test_the_page_lists_every_operator(root):
    sources = "".join(path.read_text() for path in (root / "src/lower/ops/caffe2").glob("*.c"))
    names = {re.sub(r"[123]D|^MPI", "", name) for name in re.findall(r'\{"(\w+)", 1, \{', sources)}
    assert "Conv" in names
    page = re.sub(r"(\w+)\+", r"\1 \1Gradient", (root / "docs/caffe2.md").read_text())
    assert names - set(re.findall(r"\w+", page)) == set()


def test_verify_takes_a_quantised_net_with_its_init_net(cli, caffe2_cases):
    case = caffe2_cases / "int8_convrelu"
    result = cli("verify", case / "net.pb", "--init", case / "init_net.pb", "-i", case / "inputs/X.npy")
    assert result.returncode == 0, result.stderr
    errors = {name: float(error) for error, _, name in map(str.split, result.stdout.splitlines()[1:-1])}
    assert 1e-3 < errors["R"] < 2e-2
