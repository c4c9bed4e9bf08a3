"""InferenceSession answers as onnxruntime's does, and braze.backend as onnx.backend asks."""

import graphs
import numpy as np
import onnx
import onnxruntime
import pytest

import braze

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = graphs.model(
    """(float[N,2] x, float[2] w, int64[?] k, seq(double[3]) s) => (float[N,2] y, int64[?] m, int64 n) {
        y = Add(x, w)
        m = Neg(k)
        n = SequenceLength(s)
    }""",
    w=np.ones(2, np.float32),
)
FEED = {"x": graphs.random(3, 2), "k": [1, 2], "s": [np.zeros(3)]}


@pytest.mark.parametrize("call", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_describes_the_model_as_onnxruntime_does(call):
    ours, theirs = (getattr(runtime.InferenceSession(MODEL), call)() for runtime in (braze, onnxruntime))
    assert [(arg.name, arg.type, arg.shape) for arg in ours] == [(arg.name, arg.type, arg.shape) for arg in theirs]


@pytest.mark.parametrize("names", [None, [], ["n", "y"]])
def test_runs_as_onnxruntime_does(names, device):
    provider = {"cpu": CPU, "cuda": CUDA, "hip": "ROCMExecutionProvider"}[device]
    session = braze.InferenceSession(MODEL, providers=[provider])
    assert session.get_providers() == list(dict.fromkeys([provider, CPU]))
    expected = onnxruntime.InferenceSession(MODEL).run(names, FEED)
    graphs.assert_close(dict(enumerate(session.run(names, FEED))), dict(enumerate(expected)))


def test_an_unknown_output_is_named():
    with pytest.raises(braze.Error, match="nothing"):
        braze.InferenceSession(MODEL).run(["nothing"], FEED)


def test_options_set_the_threads():
    options = braze.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = braze.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert "3 threads" in braze.InferenceSession(MODEL, options, [CPU])._model.device


@pytest.mark.parametrize("missing", [(CUDA, {"device_id": 99}), "TensorrtExecutionProvider"])
@pytest.mark.parametrize("rest", [[CPU], []])
def test_falls_back_to_the_cpu_and_says_so(missing, rest):
    with pytest.warns(UserWarning, match=f"using {CPU}"):
        assert braze.InferenceSession(MODEL, providers=[missing, *rest]).get_providers() == [CPU]


def test_backend_takes_a_list_or_a_dict(device):
    model = onnx.load_from_string(MODEL)
    x, k, s = FEED["x"], np.array([4]), FEED["s"]
    assert braze.backend.supports_device(device.upper())
    for inputs in ([x, k, s], [x, np.ones(2, np.float32), k, s], {"x": x, "k": k, "s": s}):
        outputs = braze.backend.run_model(model, inputs, device.upper())
        assert (outputs[0].tolist(), outputs["m"].tolist(), outputs.n) == ((x + 1).tolist(), [-4], 1)


def test_backend_runs_one_node():
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert braze.backend.run_node(node, [np.float32([1, 5]), np.float32(3)])[0].tolist() == [1, 3]
    assert not braze.backend.supports_device("CUDA:99")
    assert not braze.backend.supports_device("abacus")
