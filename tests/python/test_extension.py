"""The C extension: its interface to Python, and that it leaks nothing."""

import ast
import gc
import re
import signal
import subprocess
import sys
import threading
import tracemalloc

import graphs
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import braze
from braze._extension import c

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
ENDLESS = graphs.model("""(int64 turns, int64 total) => (int64 next) <int64 one = {1}> {
    next = Loop<body = b (int64 i, bool go, int64 v) => (bool go, int64 w) { w = Add(v, one) }>(turns, "", total)
}""")


def test_the_stub_lists_what_the_extension_has(root):
    statements = ast.parse((root / "python/braze/_braze.pyi").read_text()).body
    declared = {s.target.id for s in statements if isinstance(s, ast.AnnAssign)}
    declared |= {s.name for s in statements if isinstance(s, ast.FunctionDef | ast.ClassDef)}
    assert declared == {name for name in vars(c) if name[0] != "_"}


def test_the_reference_lists_every_public_name(root):
    page = (root / "docs/python-reference.md").read_text()
    sections = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", page))
    missing = []
    for line in (root / "tests/data/interface.txt").read_text().splitlines():
        found = re.match(r"python braze\.(\w+)(?:\.(\w+))?(?: (?:keyword|argument \d+) (\w+))?", line)
        if not found or found[1] in ("InferenceSession", "SessionOptions"):  # onnxruntime documents their members
            continue
        owner, member, parameter = found.groups()
        text = next(
            (f"`{title}`{body}" for title, body in sections.items() if owner in re.findall(r"\w+", title)), page
        )
        words = {word for code in re.findall(r"(?s)`+(.*?)`+", text) for word in re.findall(r"\w+", code)}
        missing += [f"{owner}: {name}" for name in (member or owner, parameter) if name and name not in words]
    assert sorted(name for name in set(missing) if not name.endswith("__init__")) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: c.model_device(c.options_create()),
        lambda: c.model_device(None),
        lambda: c.model_device(),
        lambda: c.version(1),
        lambda: c.from_value(c.options_create()),
        lambda: c.Handle(),
    ],
)
def test_a_wrong_handle_or_count_is_a_type_error(call):
    with pytest.raises(TypeError):
        call()


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [({"x\0y": 1.0}, None, "NUL"), ({1: 1.0}, None, "found int"), ({"x": 1.0}, [None], "found NoneType")],
)
def test_a_name_must_be_text(inputs, outputs, message):
    with pytest.raises(braze.Error, match=message):
        braze.load(graphs.identity(FLOATS), device="cpu").run(inputs, outputs)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(braze.Error, match="recursion"):
        braze.load(graphs.identity(helper.make_sequence_type_proto(FLOATS)), device="cpu").run({"x": endless})


@pytest.mark.parametrize("labels", ['classlabels_strings = ["a", "é"]', "classlabels_int64s = [7, -1]"])
def test_zip_map_gives_a_dict_for_each_row(labels):
    text = f"""<ir_version: 10, opset_import: ["ai.onnx.ml": 1]>
        g (float[n, 2] x) => (y) {{ y = ai.onnx.ml.ZipMap<{labels}>(x) }}"""
    x, keys = graphs.random(3, 2), ast.literal_eval(labels.partition("= ")[2])
    y = braze.load(onnx.parser.parse_model(text).SerializeToString(), device="cpu").run({"x": x})["y"]
    assert y == [dict(zip(keys, row, strict=True)) for row in x.tolist()]


def test_the_maps_of_a_sequence_keep_their_own_keys():
    for key_type, maps in [
        (TensorProto.INT64, [{1: 0.5}, {2: 0.5}, {2: 1.5}, {2: 1.0, 3: 2.0}]),
        (TensorProto.STRING, [{"a": 0.5}, {"b": 0.5}, {"b": 1.5}, {"bb": 1.0}]),
    ]:
        source = graphs.identity(helper.make_sequence_type_proto(helper.make_map_type_proto(key_type, FLOATS)))
        assert braze.load(source, device="cpu").run({"x": maps})["x"] == maps


KINDS = {
    "small": (FLOATS, graphs.random(3)),
    "large": (FLOATS, graphs.random(5000)),
    "strided": (FLOATS, graphs.random(4, 4).T),
    "wrong": (FLOATS, np.zeros(2, np.complex64)),
    "strings": (helper.make_tensor_type_proto(TensorProto.STRING, None), np.array(["one", "\udcff"], object)),
    "sequence": (helper.make_sequence_type_proto(FLOATS), [graphs.random(2), graphs.random(5000)]),
    "map": (helper.make_map_type_proto(TensorProto.STRING, FLOATS), {"key": 1.5}),
    "nothing": (helper.make_optional_type_proto(FLOATS), None),
}


def traced_bytes():
    """Leaves out the test runner's, whose own thread receives lists of tests at any time."""
    others = [tracemalloc.Filter(False, f"*/{package}/*") for package in ("execnet", "xdist")]
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(others).traces)


@pytest.mark.parametrize("kind", KINDS)
def test_runs_leak_nothing(kind):
    value_type, x = KINDS[kind]
    model, runs = braze.load(graphs.identity(value_type), device="cpu"), 2000

    def held_after_runs():
        for _ in range(runs):
            try:
                model.run({"x": x})
            except braze.Error:
                assert kind == "wrong"
        gc.collect()
        return np.array([traced_bytes() // 8, sys.getrefcount(x), sys.getrefcount(None)])

    tracemalloc.start()
    try:
        before = held_after_runs()
        assert (abs(held_after_runs() - before) < runs // 2).all()
    finally:
        tracemalloc.stop()


def test_ctrl_c_stops_a_model_with_state_that_another_thread_ran_first():
    model = braze.load(ENDLESS, device="cpu", state={"total": "next"})
    thread = threading.Thread(target=model.run, args=[{"turns": np.array(2)}])
    thread.start()
    thread.join()
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            model.run({"turns": np.array(2**62)})
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert model.run({"turns": np.array(3)}, ["next"])["next"] == 5


def test_ctrl_c_stops_a_training_step_and_its_handler_cannot_enter_the_trainer():
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w)" for i in range(300))  # many seconds, on this engine
    eye = np.eye(200, dtype=np.float32)
    source = graphs.model(f"(float[200, 200] x0) => (x300) {{ {nodes} }}", w=eye)
    trainer = braze.Trainer(source, loss="squared_error", device="cpu", engines="reference")

    def handler(*_):
        with pytest.raises(braze.Error, match="running on this thread already"):
            trainer.evaluate({"x0": eye}, eye)
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            trainer.step({"x0": eye}, eye)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert trainer.steps == 0


@pytest.mark.parametrize("state", [None, {"total": "next"}])
def test_a_signal_handler_cannot_enter_the_run_that_it_interrupts(state):
    model, inputs = braze.load(ENDLESS, device="cpu", state=state), {"turns": np.array(2**62), "total": np.array(0)}
    before = signal.signal(signal.SIGVTALRM, lambda *_: model.run(inputs))
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(braze.Error, match="running on this thread already"):
            model.run(inputs)
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_a_missing_extension_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_BUILD", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", "import braze"], capture_output=True, text=True, check=False)
    assert re.search(r"ImportError: .*make.*headers", done.stderr)
