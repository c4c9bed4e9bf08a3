"""braze.onnxruntime answers as the real package does, to right calls and to wrong ones."""

import json
import queue
import threading
import types
import warnings

import graphs
import numpy as np
import onnx
import onnxruntime
import pytest

import braze
import braze.onnxruntime as ours

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X, K = graphs.random(3, 2), np.arange(2)
FEED = {"x": X, "k": K}
MODEL = graphs.model(
    "(float[N,2] x, float[2] w, int64[?] k) => (float[N,2] y, int64[?] m) { y = Add(x, w)  m = Neg(k) }",
    w=np.ones(2, np.float32),
)
TEXTS = {
    "strings": "(string[N] x) => (string[N] y) { y = Identity(x) }",
    "sequence": "(seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }",
    "optional": "(optional(float[2]) x) => (bool y, optional(float[2]) z) {y = OptionalHasElement(x) z = Identity(x)}",
    "scaled": "(float[N] x, float s) => (float[N] y) { y = Mul(x, s) }",
    "gather": "(float[N] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }",
    "add": "(float[N] x, float[M] i) => (float[N] y) { y = Add(x, i) }",
    "reshape": "(float[N] x, int64[1] i) => (float[M] y) { y = Reshape(x, i) }",
    "half": "(float16[2] x, double[A,3] d, bool[1] b) => (float16[2] y) { y = Identity(x) }",
}
ZIP_MAP = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["ai.onnx.ml": 1]>
    g (float[n, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(x) }""")
ENDLESS = graphs.model("""(int64 turns, int64 total) => (int64 next) <int64 one = {1}> {
    next = Loop<body = b (int64 i, bool go, int64 v) => (bool go, int64 w) { w = Add(v, one) }>(turns, "", total)
}""")


def described():
    model = onnx.load_from_string(MODEL)
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "é", 7
    model.graph.doc_string = "adds"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}", "": "nameless", "empty": ""})
    return model.SerializeToString()


def with_external_weight():
    model = onnx.load_from_string(MODEL)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def node(text):
    head = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "org.example": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(f"{head} g (float[2] x) => (float[2] y) {{ {text} }}").SerializeToString()


def vocabulary(ort, folder):
    """The names that a case may use."""

    def session(source=MODEL, options=None, providers=(CPU,), *more, **keywords):
        source = graphs.model(TEXTS[source]) if isinstance(source, str) and source in TEXTS else source
        return ort.InferenceSession(source, options, providers, *more, **keywords)

    def after(thing, *calls, **attributes):
        for name, *arguments in calls:
            getattr(thing, name)(*arguments)
        for name, setting in attributes.items():
            setattr(thing, name, setting)
        return thing

    def bound(*calls):
        binding = after(s.io_binding(), *calls)
        s.run_with_iobinding(binding)
        return binding

    def attributes(thing):
        return {n: getattr(thing, n) for n in dir(thing) if n[0] != "_" and not callable(getattr(thing, n))}

    s = session()
    (folder / "w.bin").write_bytes(np.float32([5, 6]).tobytes())
    (folder / "text.onnx").write_text("This is no model.")
    return {
        **globals(),
        **locals(),
        "V": ort.OrtValue,
        "value": ort.OrtValue.ortvalue_from_numpy,
        "options": lambda *calls, **settings: after(ort.SessionOptions(), *calls, **settings),
        "INPUTS": [("bind_cpu_input", "x", X), ("bind_cpu_input", "k", K)],
        "y": np.zeros((3, 2), np.float32),
        "w": ort.OrtValue.ortvalue_from_numpy(np.float32([5, 6])),
    }


def plain(thing):
    """What can be compared between the two packages."""
    if isinstance(thing, np.ndarray):
        return str(thing.dtype), thing.shape, thing.tolist()
    if isinstance(thing, list | tuple):
        return [plain(item) for item in thing]
    if isinstance(thing, dict):
        return {key: plain(item) for key, item in thing.items()}
    if type(thing).__name__ == "OrtValue":
        facts = [
            "shape",
            "data_type",
            "element_type",
            "device_name",
            "tensor_size_in_bytes",
            "numpy",
            "is_tensor_sequence",
        ]
        return [plain(getattr(thing, fact)()) for fact in facts]
    return thing if isinstance(thing, str | float | None) else str(thing)


RIGHT = """
attributes(options())
attributes(ort.RunOptions())
attributes(options(enable_mem_pattern=0, logid="a", execution_mode=ort.ExecutionMode.ORT_PARALLEL))
ort.GraphOptimizationLevel.ORT_ENABLE_ALL == 99
options(("add_session_config_entry", "a", "1")).get_session_config_entry("a")
after(ort.RunOptions(), ("add_run_config_entry", "a", "1")).get_run_config_entry("a")
session(MODEL, options(intra_op_num_threads=-1), disabled_optimizers=["X"]).get_session_options().intra_op_num_threads
[s.get_inputs(), s.get_outputs(), s.get_overridable_initializers()]
[[session(name).get_inputs(), session(name).get_outputs()] for name in TEXTS]
session(ZIP_MAP.SerializeToString()).get_outputs()
session(ZIP_MAP.SerializeToString()).run(None, {"x": X})
attributes(s.get_modelmeta())
attributes(session(described()).get_modelmeta())
[s.get_providers(), s.get_provider_options(), s.end_profiling(), s._model_path, s._model_bytes == MODEL]
[(info.name, info.device_id, info.mem_type) for info in s.get_input_memory_infos()]
session(providers=[("CUDAExecutionProvider", {"device_id": 99})]).get_providers()
session(providers=["Abacus", CPU, CPU]).get_providers()
session(providers=[[CUDA, {}]]).get_providers()
s.io_binding().get_outputs()
session(MODEL, None, [CPU], [{"a": 1}]).get_provider_options()
after(s, ("set_providers", [CPU]), ("disable_fallback",)).run(None, FEED)
[s.run(names, FEED) for names in (None, [], ["m"], ("m", "y", "m"))]
s.run(None, FEED, ort.RunOptions())
s.run(None, {"x": [[1, 2]], "k": [1.5], "w": None})
s.run(None, {"x": [X[0]], "k": value(K), "w": X[1]})
s.run(None, {"x": X[::-1], "k": K[:0]})
session("strings").run(None, {"x": ["a", "é"]})
session("strings").run(None, {"x": np.array(["a", "bc"])})
[session("sequence").run(None, {"x": items}) for items in ([X[0], X[1]], [])]
[session("optional").run(None, feed) for feed in ({}, {"x": None}, {"x": X[0]})]
session("scaled").run(None, {"x": X[0], "s": np.float32([2])})
s.run_with_ort_values(None, {"x": value(X), "k": value(K)})
[(v.has_value(), v.is_tensor()) for v in session("optional").run_with_ort_values(["y"], {})]
[(v.data_type(), v.is_tensor()) for v in session(ZIP_MAP.SerializeToString()).run_with_ort_values([], {"x": value(X)})]
session(MODEL, options(("add_free_dimension_override_by_name", "N", 3))).get_outputs()
session(MODEL, options(("add_free_dimension_override_by_name", "N", 3))).run(None, FEED)
session(described(), options(("add_free_dimension_override_by_denotation", "DATA_BATCH", 3))).get_inputs()
session(MODEL, options(("add_initializer", "w", w), ("add_initializer", "unused", w))).run(None, FEED)
session(with_external_weight(), options(("add_external_initializers", ["w"], [w]))).run(None, FEED)
session(with_external_weight(), options((FROM_MEMORY, ["w.bin"], [X], [8]))).run([], FEED)
session(with_external_weight(), options(("add_session_config_entry", FOLDER_KEY, str(folder)))).run(None, FEED)
[value(X), value(X.T), value(K[:0]), value(np.array(True))]
[value(X).data_ptr() == X.ctypes.data, np.shares_memory(value(X).numpy(), X), np.asarray(value(X), np.float64)]
[np.from_dlpack(value(X + 1)), value(X).__dlpack_device__(), V.from_dlpack(X), V.from_dlpack(K.__dlpack__())]
[after(value(y), ("update_inplace", X.T)), y]
[after(value(y), ("update_inplace", value(X))), y]
[V.ortvalue_from_shape_and_type([2, 0], kind).data_type() for kind in (np.int8, np.float64, bool, 10, 16)]
V.ortvalue_from_numpy_with_onnx_type(np.ones(2, np.uint16), 16).data_type()
[ort.OrtDevice.make("cpu", 0).device_type(), ort.OrtDevice.make("gpu", 1).device_id()]
bound(*INPUTS, ("bind_output", "m"), ("bind_output", "y"), ("bind_output", "m")).copy_outputs_to_cpu()
bound(*INPUTS, ("bind_output", "y", "cuda")).copy_outputs_to_cpu()
[bound(*INPUTS, ("bind_output", "y", "cpu", 0, np.float32, y.shape, y.ctypes.data)).get_outputs(), y]
[bound(*INPUTS, ("bind_ortvalue_output", "y", value(y)), ("bind_output", "m")).get_outputs(), y]
bound(*INPUTS, ("bind_input", "x", "cpu", 0, 1, [2, 2], X.ctypes.data), ("bind_output", "y")).get_outputs()
bound(*INPUTS, ("bind_ortvalue_input", "w", w), ("synchronize_inputs",), ("bind_output", "y")).get_outputs()
np.shares_memory(bound(*INPUTS, ("bind_ortvalue_output", "y", value(y))).copy_outputs_to_cpu()[0], y)
"""
WRONG = """
session(folder / "missing.onnx")
session(folder / "text.onnx")
session(folder)
session(b"abc")
session(node("y = Relu(x, x)"))
session(node("y = Add(x)"))
session(node("unread = Relu(x, x)  y = Neg(x)"))
session(node("y = Relu(undefined)"))
session(node("z = Relu(x)"))
session(node("y = Relu(x)  y = Neg(x)"))
session(node("z = Relu(y)  y = Neg(z)"))
session(node("y = Abacus(x)"))
session(node("y = ai.onnx.ml.Abacus(x)"))
session(node("y = org.example.Abacus(x)"))
session(b"")
session(MODEL[:-9])
session(3)
session(MODEL, 3, None)
session(providers={CPU}, enable_fallback=0)
session(providers=[3], enable_fallback=0)
session(providers=[(CPU, 3)], enable_fallback=0)
session(MODEL, None, [CPU], [{}, {}], enable_fallback=0)
session(MODEL, None, [(CPU, {})], [{}], enable_fallback=0)
s.set_providers([3])
session(MODEL, options(("add_session_config_entry", "session.disable_cpu_ep_fallback", "1")), [])
session(MODEL, options(("add_external_initializers", ["unknown"], [w])))
session(MODEL, options(("set_load_cancellation_flag", True)))
session(MODEL, options(("add_free_dimension_override_by_name", "N", 5))).run(None, FEED)
options(unknown=1)
options(intra_op_num_threads="2")
options(graph_optimization_level=1)
options(optimized_model_filepath=None)
options(("add_session_config_entry", "a", 1))
options(("add_session_config_entry", "", "1"))
options().get_session_config_entry("a")
ort.RunOptions().get_run_config_entry("a")
ort.set_default_logger_severity(9)
s.run(["unknown"], FEED)
s.run("y", FEED)
s.run([3], FEED)
s.run(None, [X])
s.run(None, FEED, 3)
s.run(None, FEED, after(ort.RunOptions(), terminate=True))
s.run(["y"], {"x": X})
s.run(None, FEED | {"unknown": X})
s.run(None, FEED | {"x": X.astype(np.float64)})
s.run(None, FEED | {"x": X[0]})
s.run(None, FEED | {"x": X.T})
s.run(None, FEED | {"x": None})
s.run(None, FEED | {"x": object()})
session("gather").run(None, {"x": X[0], "i": np.array([7])})
session("add").run(None, {"x": X[0], "i": X[:, 0]})
session("reshape").run(None, {"x": X[0], "i": np.array([7])})
s.run_with_ort_values(None, FEED)
s.run_with_ort_values(None, {"x": value(X)})
s.run_async(None, {}, print, None)
value([1, 2])
value(np.array(["a"]))
value(X, "cuda", 99)
value(X, "abacus")
value(y).update_inplace(K)
value(y).update_inplace([1])
V(X)
V.ortvalue_from_shape_and_type([-2], 1)
V.ortvalue_from_shape_and_type([2], str)
bound(*INPUTS)
bound(INPUTS[0], ("bind_output", "y"))
bound(("bind_cpu_input", "unknown", X))
bound(*INPUTS, ("bind_cpu_input", "x", K), ("bind_output", "y"))
bound(*INPUTS, ("bind_output", "unknown"))
bound(*INPUTS, ("bind_output", "y", "cpu", 0, np.float32, [2, 2], y.ctypes.data))
bound(*INPUTS, ("bind_output", "y", "cpu", 0, np.int32, [3, 2], y.ctypes.data))
bound(*INPUTS, ("bind_output", "y", "cpu", 0, np.float32, [3, 2], 0))
bound(*INPUTS, ("bind_output", "y", "cpu", 0, None, None, y.ctypes.data))
session().run_with_iobinding(s.io_binding())
session("strings").io_binding().bind_cpu_input("x", np.array(["a"]))
"""
FROM_MEMORY = "add_external_initializers_from_files_in_memory"
FOLDER_KEY = "session.model_external_initializers_file_folder_path"


def evaluate(case, ort, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return eval(case, vocabulary(ort, folder))


@pytest.mark.parametrize("case", RIGHT.strip().splitlines())
def test_a_right_call_gives_the_same(case, tmp_path):
    assert plain(evaluate(case, ours, tmp_path)) == plain(evaluate(case, onnxruntime, tmp_path))


@pytest.mark.parametrize("case", WRONG.strip().splitlines())
def test_a_wrong_call_raises_the_same(case, tmp_path):
    with pytest.raises(Exception) as expected:
        evaluate(case, onnxruntime, tmp_path)
    assert expected.type not in (NameError, SyntaxError)
    with pytest.raises(getattr(ours.capi._pybind_state, expected.typename, expected.type)) as found:
        evaluate(case, ours, tmp_path)
    if str(expected.value).startswith("[ONNXRuntimeError]"):
        assert str(found.value).split(" : ")[:3] == str(expected.value).split(" : ")[:3]


@pytest.mark.parametrize("text", ["y = com.microsoft.Inverse(x)", 'y = com.microsoft.CDist<metric = "dice">(x, x)'])
def test_what_onnxruntime_may_have_is_not_called_invalid(text):
    with pytest.raises(ours.capi._pybind_state.NotImplemented):
        ours.InferenceSession(node(text))


def test_a_model_that_is_written_anew_keeps_its_metadata(tmp_path):
    model, options = onnx.load_from_string(described()), ours.SessionOptions()
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    options.optimized_model_filepath = str(tmp_path / "whole.onnx")
    ours.InferenceSession(tmp_path / "split.onnx", options)
    found, expected = (
        (m.domain, m.doc_string, m.model_version, m.graph.name, m.graph.doc_string, list(m.metadata_props))
        for m in (onnx.load(options.optimized_model_filepath), model)
    )
    assert found == expected


def test_each_enumeration_has_the_same_members():
    state = ours.capi.onnxruntime_pybind11_state
    enumerations = {name: thing for name, thing in vars(state).items() if hasattr(thing, "__members__")}
    assert len(enumerations) > 10
    for name, thing in enumerations.items():
        theirs = getattr(onnxruntime, name, None) or getattr(onnxruntime.capi._pybind_state, name)
        assert {key: int(member) for key, member in theirs.__members__.items()} == thing.__members__


def test_braze_itself_has_the_same_names():
    assert all(getattr(braze, name) is getattr(ours, name) for name in ours.__all__)


@pytest.mark.parametrize("feed", [{}, FEED | {"x": K}, FEED | {"x": object()}])
def test_a_failed_run_is_also_a_braze_error(feed):
    with pytest.raises(braze.Error, match="x"):
        ours.InferenceSession(MODEL).run(None, feed)


@pytest.mark.parametrize(
    "call",
    [
        lambda _: ours.SessionOptions().register_custom_ops_library("libops.so"),
        lambda _: ours.register_execution_provider_library("QNN", "libqnn.so"),
        lambda _: ours.SparseTensor.sparse_coo_from_numpy([2], X, K, None),
        lambda _: ours.LoraAdapter(),
        lambda _: ours.OrtValue.ortvalue_from_shape_and_type([4], onnx.TensorProto.INT4),
        lambda folder: evaluate("session(MODEL, options(optimized_model_filepath=f'{folder}/m.ort'))", ours, folder),
    ],
)
def test_what_braze_cannot_do_says_so(call, tmp_path):
    with pytest.raises(ours.capi._pybind_state.NotImplemented, match="Braze"):
        call(tmp_path)


def test_the_optimised_file_is_the_same_model(tmp_path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "out.bin")
    ours.InferenceSession(described(), options)
    found, expected = (onnxruntime.InferenceSession(source) for source in (tmp_path / "out.bin", described()))
    assert plain([found.get_inputs(), found.run(None, FEED)]) == plain([expected.get_inputs(), expected.run([], FEED)])
    assert found.get_modelmeta().custom_metadata_map == expected.get_modelmeta().custom_metadata_map


def test_the_optimised_file_holds_what_was_external(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/model.onnx").write_bytes(with_external_weight())
    (tmp_path / "in/w.bin").write_bytes(X[0].tobytes())
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "out.onnx")
    ours.InferenceSession(tmp_path / "in/model.onnx", options)
    assert plain(onnxruntime.InferenceSession(tmp_path / "out.onnx").run(["y"], FEED)) == plain([X + X[0]])


def test_the_profile_has_an_event_for_each_run(tmp_path):
    options = ours.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ours.InferenceSession(MODEL, options)
    session.run(None, FEED)
    session.run(None, FEED)
    events = json.loads((tmp_path / session.end_profiling()).read_text())
    assert [event["name"] for event in events] == ["session_initialization", "model_run", "model_run"]
    assert session.end_profiling() == ""


def test_a_seed_makes_random_numbers_repeat(monkeypatch):
    def draw():
        source = graphs.model("() => (float[8] y) { y = RandomNormal<shape = [8]>() }")
        return ours.InferenceSession(source).run(None, {})[0].tolist()

    monkeypatch.setattr(ours._environment.settings, "seed", None)
    assert draw() != draw()
    ours.set_seed(3)
    first = draw()
    assert draw() == first
    ours.set_seed(-3)
    assert draw() != first
    ours.set_seed(2**64)
    with pytest.raises(braze.Error, match="64 bits"):
        draw()


def test_run_async_calls_back_on_another_thread():
    session, calls = ours.InferenceSession(MODEL), queue.Queue()
    for feed in (FEED, FEED | {"x": K}):
        session.run_async(["m"], feed, lambda *arguments: calls.put([*arguments, threading.get_ident()]), "mine")
    (outputs, data, message, thread), failure = calls.get(timeout=60), calls.get(timeout=60)
    assert (outputs[0].tolist(), data, message) == ([0, -1], "mine", "")
    assert thread != threading.get_ident()
    assert failure[0] == []
    assert "INVALID_ARGUMENT" in failure[2]


@pytest.mark.parametrize("delay", [0, 0.0001, 0.05])
def test_terminate_stops_a_run_on_another_thread_until_it_is_unset(delay):
    session, options, calls = ours.InferenceSession(ENDLESS, providers=[CPU]), ours.RunOptions(), queue.Queue()
    feed = {"turns": np.array(2**62), "total": np.array(0)}
    session.run_async(None, feed, lambda outputs, _, message: calls.put(message), None, options)
    threading.Timer(delay, setattr, [options, "terminate", True]).start()
    assert "1 : FAIL" in calls.get(timeout=60)
    options.terminate = False
    assert session.run(None, feed | {"turns": np.array(3)}, options) == [3]


def test_a_value_does_not_write_into_read_only_memory():
    data = bytes(8)
    ours.OrtValue.ortvalue_from_numpy(np.frombuffer(data, np.float32)).update_inplace(X[0])
    assert not any(data)


@pytest.fixture
def placed(device):
    """A session on the device, and onnxruntime's name for that."""
    provider = ours._providers.provider_of(device)
    session = ours.InferenceSession(MODEL, providers=[provider])
    assert session.get_providers() == list(dict.fromkeys([provider, CPU]))
    assert provider in ours.get_available_providers()
    assert provider in [entry.ep_name for entry in ours.get_ep_devices()]
    return types.SimpleNamespace(session=session, name="cpu" if device == "cpu" else "cuda")


def test_values_stay_on_the_device_from_run_to_run(placed):
    session, binding = placed.session, placed.session.io_binding()
    x = ours.OrtValue.ortvalue_from_numpy(X.copy(), placed.name)
    y = ours.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, placed.name)
    binding.bind_input("x", placed.name, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("k", K)
    binding.bind_output("y", placed.name, 0, np.float32, y.shape(), y.data_ptr())
    binding.bind_output("m", placed.name)
    for data in (X, 2 * X):
        x.update_inplace(data)
        session.run_with_iobinding(binding)
        assert plain(y.numpy()) == plain(data + 1)
    assert [value.device_name() for value in binding.get_outputs()] == [placed.name] * 2
    assert plain(binding.copy_outputs_to_cpu()) == plain([2 * X + 1, -K])
    shared = ours.OrtValue.from_dlpack(y)
    assert shared.data_ptr() == y.data_ptr()
    assert plain(session.run(None, {"x": shared, "k": binding.get_outputs()[1]})) == plain([2 * X + 1 + 1, K])


def test_an_output_may_be_bound_over_its_input(placed):
    binding, x = placed.session.io_binding(), ours.OrtValue.ortvalue_from_numpy(np.float32([[0, 1]]), placed.name)
    binding.bind_ortvalue_input("x", x)
    binding.bind_cpu_input("k", K)
    binding.bind_ortvalue_output("y", x)
    for _ in range(3):
        placed.session.run_with_iobinding(binding)
    assert x.numpy().tolist() == [[3, 4]]
