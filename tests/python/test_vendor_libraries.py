"""Libraries, drivers and cards that do not go together, and vendors' algorithms that are not to be taken."""

import json
import shutil

import graphs
import numpy as np
import pytest
from test_interruptions import run_script

CONVOLUTION = graphs.model(
    "(float[1, 4, 8, 8] x) => (y) { c = Conv(x, w, b) y = Relu(c) }", w=graphs.random(8, 4, 3, 3), b=graphs.random(8)
)
PRODUCT = graphs.model(
    "(float[40, 16] x) => (y) { m = Gemm(x, w, b) y = Relu(m) }", w=graphs.random(16, 24), b=graphs.random(24)
)


@pytest.fixture
def attempt(cli, tmp_path):
    """Checks a run, with a NaN in its input, against the CPU's. Returns the plan as text, and its engines' choices."""

    def run(source, shape, device, env, *flags):
        x, path = graphs.random(*shape), tmp_path / "model.onnx"
        x.flat[27] = np.nan
        path.write_bytes(source)
        np.save(tmp_path / "x.npy", x)
        found = []
        for where in ("cpu", device):
            engines = ("--engines", "reference") if where == "cpu" else flags
            result = cli("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path, "--device", where, *engines, env=env)
            assert result.returncode == 0, result.stderr
            found.append(np.load(tmp_path / "y.npy"))
        assert 0 < np.isnan(found[0]).sum() < found[0].size
        np.testing.assert_allclose(found[1], found[0], atol=1e-4)
        plan = cli("plan", path, "--device", device, "--format", "json", *flags, env=env)
        steps = json.loads(plan.stdout)["steps"]
        return plan.stdout + plan.stderr, {step["engine"]: (step["what"], step["choice"]) for step in steps}

    return run


OLD_CUDNN = {"STAND_IN_CUDNN": "90500", "STAND_IN_CUDNN_TOOLKIT": "12060"}


@pytest.mark.parametrize(
    ("libraries", "variables", "refusal"),
    [
        ("cuda cudnn", {}, "needs the cuBLASLt of CUDA 13"),
        ("cuda cublas cudnn", OLD_CUDNN, "needs the cuBLASLt of CUDA 12"),
        ("cuda cuda12 cublas cudnn", OLD_CUDNN, None),
        ("cuda cuda12 cudnn", {"STAND_IN_CUDA_12": "1"}, "is built for CUDA 13, but the driver is of CUDA 12"),
        ("cuda cuda12 cublas cudnn", {"STAND_IN_CAPABILITY": "61"}, "cuDNN 9.19 has no code for sm_61"),
        ("cuda cuda12 cublas cudnn", {"STAND_IN_CAPABILITY": "61", **OLD_CUDNN}, None),
        ("cuda cuda12 cudnn", {"STAND_IN_CAPABILITY": "120", **OLD_CUDNN}, "cuDNN 9.5 has no code for sm_120"),
    ],
)
def test_a_cudnn_that_cannot_run_is_passed_over(attempt, only, libraries, variables, refusal):
    env = only(*libraries.split(), BRAZE_SERIAL_LAUNCHES="1", **variables)
    text, engines = attempt(CONVOLUTION, (1, 4, 8, 8), "cuda", env, "--engines", "cudnn")
    assert ("cudnn" in engines) == (refusal is None)
    assert refusal is None or refusal in text


def test_pips_cudnn_for_a_newer_driver_gives_way_to_another(cli, build, only, tmp_path):
    newer = tmp_path / "nvidia/cudnn/lib"
    newer.mkdir(parents=True)
    (tmp_path / "nvidia_cudnn_cu13-9.99.0.1.dist-info").mkdir()
    shutil.copy(build / "stand_in/cudnn/libcudnn.so.9", newer)
    env = only("cuda", "cuda12", newer, "cudnn", STAND_IN_CUDA_12="1", **OLD_CUDNN)
    assert f"cuDNN 9.5.0 at {build}/stand_in/cudnn/" in cli("doctor", env=env).stdout


def test_an_old_card_gets_the_libraries_of_cuda_12(attempt, only):
    _, engines = attempt(PRODUCT, (40, 16), "auto", only("cuda", "cublas", "cuda12", STAND_IN_CAPABILITY="61"))
    assert "cublas" in engines


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"STAND_IN_CAPABILITY": "61"}, "no longer compiles for sm_61"),
        ({"STAND_IN_CUDA_12": "1"}, "NVRTC was not found"),
    ],
)
def test_auto_takes_the_cpu_without_a_compiler(attempt, only, variables, reason):
    text, engines = attempt(PRODUCT, (40, 16), "auto", only("cuda", "cublas", **variables))
    assert "simd" in engines
    assert "running on the CPU" in text
    assert reason in text


def test_cublas_gets_no_relu(attempt, only):
    _, engines = attempt(PRODUCT, (40, 16), "cuda", only("cuda", "cublas"))
    assert "relu" not in engines["cublas"][0]


@pytest.mark.parametrize("variables", [{}, {"STAND_IN_STRICT_NAN": "1"}])
def test_cudnn_gets_a_relu_only_if_it_keeps_nan_and_never_uses_winograd(attempt, only, variables):
    _, engines = attempt(CONVOLUTION, (1, 4, 8, 8), "cuda", only("cuda", "cublas", "cudnn", **variables))
    what, choice = engines["cudnn"]
    assert ("relu" in what) == bool(variables)
    assert choice.startswith("engine 9")


def test_miopens_naive_and_winograd_solutions_are_declined(attempt, only):
    assert attempt(CONVOLUTION, (1, 4, 8, 8), "hip", only("hip"))[1]["miopen"][1] == "direct, solution 11"
    assert "miopen" not in attempt(CONVOLUTION, (1, 4, 8, 8), "hip", only("hip", STAND_IN_RADEON="1"))[1]


LENGTHS = """
import braze, graphs, numpy as np
w, b = graphs.random(16, 24), graphs.random(24)
source = graphs.model("(float[N, 16] x) => (y) { y = Gemm(x, w, b) }", w=w, b=b)
model = braze.load(source, device="cuda", engines="cublas", bounds={"N": 64})
for length in (40, 37, 37, 37, 37, 50, 37):
    x = graphs.random(length, 16)
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ w + b, atol=1e-4)
"""


def test_a_length_for_which_cublas_has_no_algorithm(root, only):
    run_script(LENGTHS, root, only("cuda", "cublas", STAND_IN_NO_ALGORITHM="37"))
