"""What a Caffe2 net's device options, engines and exhaustive_search ask for. The GPUs are the stand-ins."""

import json
import subprocess
import sys

import pytest
from nets import op

CPU, CUDA, HIP = (f"device_option {{ device_type: {number} }}" for number in (0, 1, 6))
WEIGHTS = op("ConstantFill", "", "w", shape=[8, 8, 3, 3], value=0.5)


@pytest.fixture
def plan(cli, only, tmp_path):
    def run(libraries, net, *flags):
        (tmp_path / "net").write_text(net)
        flags = "--shape", "x=1x8x6x6", "--format", "json", *flags
        return cli("plan", tmp_path / "net", *flags, env=only(*libraries.split()))

    return run


def convolution(result):
    assert result.returncode == 0, result.stderr
    return next(step for step in json.loads(result.stdout)["steps"] if step["what"].startswith("conv"))


@pytest.mark.parametrize(
    ("libraries", "net", "flags", "expected"),
    [
        ("cuda", op("Relu", "x", "y", HIP), [], "cuda:0"),
        ("hip", op("Relu", "x", "y") + CUDA, [], "hip:0"),
        ("cuda", op("Relu", "x", "y") + CPU, [], "cpu"),
        ("cuda", op("Relu", "x", "y", CPU) + op("CopyCPUToGPU", "y", "z") + CUDA, [], "cuda:0"),
        ("cuda", op("Relu", "x", "y", CUDA), ["--device", "cpu"], "cpu"),
        ("cuda", op("Relu", "x", "y", CPU), ["--device", "gpu"], "cuda:0"),
    ],
    ids=["hip_on_cuda", "cuda_on_hip", "cpu", "mixed", "flag_for_cpu", "flag_for_gpu"],
)
@pytest.mark.slow
def test_the_options_choose_the_device(plan, libraries, net, flags, expected):
    assert json.loads(plan(libraries, net, *flags).stdout)["device"].startswith(expected)


def test_a_missing_gpu_is_told(plan):
    result = plan("cuda", op("Relu", "x", "y", "device_option { device_type: CUDA cuda_gpu_id: 3 }"))
    assert result.returncode == 0
    assert "running on the CPU" in result.stderr
    assert "there is no device cuda:3" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["CUDNN", "NNPACK,MIOPEN"])
@pytest.mark.parametrize(("libraries", "expected"), [("cuda cublas cudnn", "cudnn"), ("hip", "miopen")])
def test_either_name_picks_the_gpus_library(plan, engine, libraries, expected):
    fields = f'engine: "{engine}"'
    net = WEIGHTS + op("Conv", "x w", "y", fields, kernel=3) + op("Sigmoid", "y", "y", fields)
    assert convolution(plan(libraries, net, "--engines", "fuser"))["engine"] == expected
    assert convolution(plan(libraries, net, "--strict"))["engine"] == expected
    assert convolution(plan(libraries, net, "--engines", "fuser", "--strict"))["engine"] == "fuser"


@pytest.mark.parametrize(("engine", "expected"), [("CUDNN", "simd"), ("MOBILE,reference", "reference")])
def test_an_engine_that_is_missing_is_passed_over(plan, engine, expected):
    net = WEIGHTS + op("Conv", "x w", "y", f'engine: "{engine}"', kernel=3, exhaustive_search=1)
    step = convolution(plan("none", net))
    assert (step["engine"], step["basis"]) == (expected, "guessed")


@pytest.mark.slow
@pytest.mark.parametrize(("search", "basis"), [(0, "guessed"), (1, "measured")])
def test_exhaustive_search_measures_on_a_gpu(plan, search, basis):
    net = WEIGHTS + op("Conv", "x w", "y", kernel=3, exhaustive_search=search)
    assert convolution(plan("cuda cublas cudnn", net))["basis"] == basis


MOVES = """
import sys, numpy as np, braze
ws = braze.Workspace()
ws.feed("x", np.ones(1000, np.float32))
for net in sys.argv[1:] * 2:
    ws.run(net.encode())
print(*set(ws.fetch("x")), *set(ws.fetch("y")))
"""


@pytest.mark.slow
def test_blobs_move_between_nets_on_different_devices(only):
    nets = op("CopyCPUToGPU", "x", "y") + op("Add", "y y", "x") + CUDA, op("Add", "x y", "x") + CPU
    command = [sys.executable, "-c", MOVES, *nets]
    result = subprocess.run(command, env=only("cuda"), capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout.split() == ["9.0", "3.0"], result.stderr
