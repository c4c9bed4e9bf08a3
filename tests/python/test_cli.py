"""The braze command: usage, run, info, bench, plan and doctor."""

import json
import re
import subprocess

import graphs
import numpy as np
import onnx
import pytest
from commands import assert_equal, assert_fails, model, run, save, value
from onnx import TensorProto, helper
from onnx.helper import make_node

X, W = graphs.random(2, 4), graphs.random(4, 8)
ODD_NAME = 'a "b" \\ & \x1b[31m/é'


@pytest.fixture
def path(tmp_path):
    text = "(float[batch, 4] x) => (float[batch, 8] y) { h = MatMul(x, w)  y = Softmax(h) }"
    np.save(tmp_path / "x.npy", X)
    return save(tmp_path / "m.onnx", graphs.model(text, w=W))


@pytest.fixture
def odd_path(tmp_path):
    nodes = [make_node("Relu", ["x"], [ODD_NAME], ODD_NAME)]
    return save(tmp_path / "odd.onnx", model(nodes, [value("x", [ODD_NAME])], [ODD_NAME], producer_name=ODD_NAME))


@pytest.fixture
def tokens_path(tmp_path):
    text = """(int64[batch, length] ids, float[batch, length, ?] scale) => (float[batch, length, 8] y)
              { e = Gather(w, ids)  y = Mul(e, scale) }"""
    return save(tmp_path / "tokens.onnx", graphs.model(text, w=W[:2]))


def as_json(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


# Usage


def test_version(cli, root):
    version = re.search(r'BRAZE_VERSION "(.*)"', (root / "include" / "braze.h").read_text())[1]
    assert cli("--version").stdout == f"braze {version}\n"


def test_no_command_is_wrong_usage(cli):
    bare = cli()
    assert (bare.returncode, bare.stderr) == (2, cli("--help").stdout)


def test_each_command_has_help_and_is_in_the_manual(cli, root):
    manual = (root / "docs" / "command-line.md").read_text()
    commands = re.findall(r"^  (\w+) ", cli("--help").stdout, re.MULTILINE)
    assert set(commands) >= {"run", "bench", "test", "info", "plan", "doctor"}
    for command in commands:
        result = cli(command, "--help")
        assert result.returncode == 0
        assert f"example: braze {command}" in result.stdout
        assert cli("help", command).stdout == result.stdout
        assert [line for line in result.stdout.splitlines() if line.startswith("  -") and "  " not in line[2:]] == []
        words = [f"braze {command}", *re.findall(r"--[a-z]+", result.stdout)]
        assert [word for word in words if word not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("rnu m.onnx", 'did you mean "run"?'),
        ("benchmark m.onnx", 'did you mean "bench"?'),
        ("frobnicate", "`braze --help` lists them"),
        ("run m.onnx --devcie cpu", "did you mean --device?"),
        ("run m.onnx -threads 2", "did you mean --threads?"),
        ("run m.onnx --trace t.json", "run has no flag --trace"),
        ("run", "run needs MODEL"),
        ("run m.onnx x.npy", 'did not expect "x.npy"'),
        ("run m.onnx -i", "-i needs a value"),
        ("run m.onnx -o --deterministic", "-o needs a value"),
        ("run m.onnx --deterministic=0", "takes no value"),
        ("run m.onnx -i x=x.npy -i x.npy", "given twice"),
        ("run m.onnx --precision fp12", "fp12"),
        ("run m.onnx --threads many", "many"),
        ("run m.onnx --device tpu", "tpu"),
        ("run m.onnx --engines warp", "warp"),
        ("bench m.onnx --runs 0", "--runs"),
        ("bench m.onnx --shape x=2x", "expected NAME=1x3x224x224"),
        ("bench m.onnx --shape 2x4", "expected NAME=1x3x224x224"),
        ("plan m.onnx --format svg", "expected text, json or dot"),
        ("doctor m.onnx", "did not expect"),
    ],
)
def test_wrong_usage(cli, path, arguments, phrase):
    assert_fails(cli(*arguments.split(), cwd=path.parent), phrase, status=2)


# run


def test_run_writes_outputs_and_fetched_values(cli, path):
    found = run(cli, path, "--fetch", "h", "--threads=1", "--deterministic", x=X)
    expected = np.exp(X @ W)
    graphs.assert_close(
        {name: found[name] for name in sorted(found)}, {"h": X @ W, "y": expected / expected.sum(1, keepdims=True)}
    )


def test_run_summarises(cli, tmp_path):
    source = model([make_node("Neg", ["x"], ["y"])], ["x"], ["y"])
    np.save(tmp_path / "x.npy", np.array([[1, 2, 3, 4, 5], [6, 7, -1, np.nan, 9]], np.float32))
    result = cli("run", save(tmp_path / "m.onnx", source), "-i", tmp_path / "x.npy", "--device", "cpu")
    assert (
        result.stdout
        == "y: float32 2x5, min -9, mean -4, max 1 (at 7), 1 NaN\n  [-1, -2, -3, -4, -5, -6, -7, 1, ...]\n"
    )
    assert result.stderr == ""


def test_output_names_stay_inside_the_folder(cli, tmp_path):
    names = ["../up", "/abs", "a b%é", ".."]
    source = model([make_node("Neg", ["x"], [name]) for name in names], ["x"], names)
    run(cli, save(tmp_path / "m.onnx", source), x=X)
    found = {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*") if file.is_file()}
    assert found == {"m.onnx", "x.npy", "out/..%2Fup.npy", "out/%2Fabs.npy", "out/a%20b%25%C3%A9.npy", "out/...npy"}


def test_names_and_paths_may_hold_equals_signs(cli, tmp_path):
    path = save(tmp_path / "m.onnx", model([make_node("Neg", ["a=b"], ["y"])], ["a=b"], ["y"]))
    np.save(tmp_path / "lr=1.npy", X)
    for argument in (f"a=b={tmp_path}/lr=1.npy", tmp_path / "lr=1.npy"):
        assert_equal(run(cli, path, "-i", argument)["y"], -X)


@pytest.mark.parametrize(("stored", "wanted"), [("float64", "float32"), ("int32", "int64"), ("int64", "int8")])
def test_a_file_of_another_width_is_converted_with_a_notice(cli, tmp_path, stored, wanted):
    dtype = helper.np_dtype_to_tensor_dtype(np.dtype(wanted))
    path = save(tmp_path / "m.onnx", graphs.identity(helper.make_tensor_type_proto(dtype, None)))
    array = np.array([0.1, -100]).astype(stored)
    np.save(tmp_path / "x.npy", array)
    result = cli("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "a" / "b", "--device", "cpu")
    assert f"holds {stored}, which was converted to {wanted}" in result.stderr
    assert_equal(np.load(tmp_path / "a" / "b" / "x.npy"), array.astype(wanted))


def test_integers_that_do_not_fit_are_not_converted(cli, tmp_path):
    path = save(tmp_path / "m.onnx", graphs.identity(helper.make_tensor_type_proto(TensorProto.INT32, None)))
    np.save(tmp_path / "x.npy", np.array([1, 2**31]))
    assert_fails(cli("run", path, "-i", tmp_path / "x.npy"), "2147483648", "int32")


@pytest.mark.parametrize(
    ("array", "flags", "phrases"),
    [
        (X, "-i input=x.npy", ['no input "input"', '"x"']),
        (X, "-i x=absent.npy", ["absent.npy", "No such file"]),
        (X, "", ['"x" is missing', "-i NAME=FILE"]),
        (X, "-i x.npy --fetch hidden", ["hidden"]),
        (X, "-i x.npy -o m.onnx", ["m.onnx/y.npy", "cannot write"]),
        (X, "-i x.npy --device cuda:99", ["cuda"]),
        (X[:, :3], "-i x.npy", ['"x"', "2x3", "4"]),
        (X[0], "-i x.npy", ['"x"', "4"]),
        (X.astype(np.int64), "-i x.npy", ['"x"', "int64", "float32"]),
    ],
    ids=["name", "file", "none", "fetch", "folder", "device", "shape", "rank", "type"],
)
def test_bad_input(cli, path, array, flags, phrases):
    np.save(path.parent / "x.npy", array)
    assert_fails(cli("run", path.name, *flags.split(), cwd=path.parent), *phrases)


def test_several_inputs_need_names(cli, path, tokens_path):
    assert_fails(cli("run", tokens_path, "-i", path.parent / "x.npy"), "-i NAME=FILE", '"ids", "scale"')


def test_auto_says_when_it_settles_for_the_cpu(cli, path):
    result = cli("bench", path, "--runs", 1, "--json")
    assert as_json(result)["device"].startswith("cpu") == ("CPU" in result.stderr)


def test_a_failed_write_to_standard_output_is_an_error(build, path):
    with path.open() as read_only:
        result = subprocess.run([build / "braze", "info", path], stdout=read_only, stderr=subprocess.PIPE, check=False)
    assert result.returncode == 1
    assert b"cannot write to standard output" in result.stderr


# info


def test_unknown_operators_are_listed_at_once(cli, tmp_path):
    branch = helper.make_graph([make_node("Hidden", ["x"], ["r"])], "branch", [], [value("r")])
    nodes = [
        make_node("Frobnicate", ["x"], ["a"]),
        make_node("Frobnicate", ["a"], ["b"]),
        make_node("Relu", ["b"], ["c"], domain="com.example"),
        make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    path = save(tmp_path / "m.onnx", model(nodes, ["x"], ["y"]))
    missing = ["Frobnicate", "com.example.Relu", "Hidden"]
    assert_fails(cli("run", path), path, *missing)
    assert as_json(cli("info", path, "--json"))["missing_operators"] == missing
    assert f"missing operators: {', '.join(missing)}\n" in cli("info", path).stdout


def test_info(cli, tokens_path):
    def tensor(name, dtype, *shape):
        return {
            "name": name,
            "kind": "tensor",
            "optional": False,
            "type": dtype,
            "shape": [*shape],
            "has_default": False,
        }

    assert as_json(cli("info", tokens_path, "--json")) == {
        "producer": "",
        "inputs": [tensor("ids", "int64", "batch", "length"), tensor("scale", "float32", "batch", "length", None)],
        "outputs": [tensor("y", "float32", "batch", "length", 8)],
        "operators": {"Gather": 1, "Mul": 1},
        "weights": {"count": 1, "parameters": 16, "bytes": 64},
        "missing_operators": [],
    }
    text = cli("info", tokens_path).stdout
    assert "  scale  float32 [batch, length, ?]\n" in text
    assert "missing operators: none\n" in text


@pytest.mark.parametrize("arguments", ["info", "plan", "plan --format dot", "bench --runs 1 --profile", "run -i x.npy"])
def test_control_characters_never_reach_the_terminal(cli, odd_path, arguments):
    np.save(odd_path.parent / "x.npy", X[0])
    result = cli(*arguments.split(), odd_path, cwd=odd_path.parent)
    assert "x1b[31m" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


# bench


def test_bench(cli, path, device):
    result = cli("bench", path, "--runs", 7, "--json", "--device", device)
    report = as_json(result)
    assert (report["runs"], report["inputs"], report["precision"]) == (7, {"x": [1, 4]}, "fp32")
    assert report["device"].startswith(device)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["max_ms"]
    assert min(report["load_ms"], report["first_ms"]) > 0
    assert ("--precision" in result.stderr) == (device != "cpu")


@pytest.mark.parametrize(
    ("flags", "ids"),
    [("", [1, 1]), ("--shape ids=3x5", [3, 5]), ("--shape length=6", [1, 6]), ("-i ids=ids.npy", [2, 7])],
)
def test_random_inputs_share_named_dimensions(cli, tokens_path, flags, ids):
    np.save(tokens_path.parent / "ids.npy", np.ones((2, 7), np.int64))
    report = as_json(cli("bench", tokens_path, "--runs", 1, "--json", *flags.split(), cwd=tokens_path.parent))
    assert report["inputs"] == {"ids": ids, "scale": [*ids, 1]}


def test_shapes_that_cannot_be_used(cli, path):
    assert_fails(cli("bench", path, "--shape", "z=2x4"), 'no input "z"')
    assert_fails(cli("bench", path, "--shape", "x=2x5"), "2x5")
    assert_fails(cli("bench", save(path, model([make_node("Neg", ["x"], ["y"])], ["x"], ["y"]))), '"x"', "--shape")


def test_profile_and_trace(cli, path, device):
    trace = path.parent / "trace.json"
    flags = ["--shape", "x=16x4", "--runs", 1, "--profile", "--device", device]
    report = as_json(cli("bench", path, *flags, "--trace", trace, "--json"))
    steps = report["steps"]
    assert [step["flops"] for step in steps if "matmul" in step["what"]] == [2 * 16 * 4 * 8]
    assert sum(total["steps"] for total in report["totals"]) == len(steps)
    assert sum(total["ms"] for total in report["totals"]) == pytest.approx(sum(step["ms"] for step in steps), abs=1e-5)
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["args"] for event in events] == steps
    assert events[1]["ts"] == events[0]["dur"] > 0
    assert re.search(r"^ +\d+ .*100\.0%.* all$", cli("bench", path, *flags).stdout, re.MULTILINE)


# plan and doctor


def test_plan_formats_agree(cli, path):
    flags = ["--device", "cpu", "--engines", "reference"]
    steps = as_json(cli("plan", path, "--format", "json", *flags))["steps"]
    assert (steps[0]["node"], steps[0]["engine"], steps[1]["needs"]) == ("h", "reference", [0])
    text, dot = cli("plan", path, *flags).stdout, cli("plan", path, "--format", "dot", *flags).stdout
    assert all(step["what"] in text and step["what"] in dot for step in steps)
    assert "s0 -> s1;" in dot


def test_plan_says_why_engines_declined(cli, tmp_path):
    source = graphs.model("(double[2, 2] x) => (double[2, 2] y) { y = MatMul(x, x) }")
    assert "declined by simd: " in cli("plan", save(tmp_path / "m.onnx", source), "--device", "cpu").stdout


def test_plan_escapes_names(cli, odd_path):
    assert as_json(cli("plan", odd_path, "--format", "json"))["steps"][0]["node"] == ODD_NAME
    assert r'[label="a \"b\" \\ &amp; \\x1b[31m/é\n' in cli("plan", odd_path, "--format", "dot").stdout


def test_doctor(cli):
    result = cli("doctor")
    assert result.returncode == 0
    assert "cpu" in result.stdout.lower()
    assert "cuda" in result.stdout.lower()


def test_a_sampler_fetches_whole_rows_of_channels(cli, tmp_path):
    """Gathers that read through the transposition are ten times slower."""
    text = '(float[1, 32, 9, 9] x, float[1, 9, 9, 2] grid) => (y) { y = GridSample<padding_mode = "border">(x, grid) }'
    (tmp_path / "model.onnx").write_bytes(graphs.model(text))
    plan = cli("plan", tmp_path / "model.onnx", "--device", "cpu", "--format", "json")
    assert '"transpose"' in plan.stdout


def test_state_starts_by_itself_and_passes_from_one_data_set_to_the_next(cli, tmp_path):
    source = graphs.model("(float[2] x, float[2] sum) => (float[2] next) { next = Add(sum, x) }")
    path = tmp_path / "model.onnx"
    path.write_bytes(source)
    x = np.array([1, 2], np.float32)
    np.save(tmp_path / "x.npy", x)
    assert "[1, 2]" in cli("run", path, "-i", tmp_path / "x.npy", "--state", "sum=next").stdout
    for step in range(3):
        folder = tmp_path / f"test_data_set_{step}"
        folder.mkdir()
        for name, array in (("input_0.pb", x), ("output_0.pb", (step + 1) * x)):
            (folder / name).write_bytes(onnx.numpy_helper.from_array(array).SerializeToString())
    assert "1 passed" in cli("test", tmp_path, "--state", "sum=next").stdout
    assert "0 passed" in cli("test", tmp_path).stdout
    for command in ("bench", "plan", "verify"):
        assert cli(command, path, "--state", "sum=next").returncode == 0
