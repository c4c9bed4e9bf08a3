"""What can be tested of the GPU back ends with no GPU: finding libraries, compiling kernels, and the stand-ins."""

import json
import re
import shutil
import subprocess
import sys

import graphs
import numpy as np
import pytest
from networks import CONVOLUTIONAL, TRANSFORMER


@pytest.fixture(
    params=[(CONVOLUTIONAL, (2, 3, 12, 12)), (TRANSFORMER, (2, 8, 64))], ids=["convolutional", "transformer"]
)
def network(request, tmp_path):
    source, shape = request.param
    (tmp_path / "model.onnx").write_bytes(source)
    np.save(tmp_path / "x.npy", graphs.random(*shape))
    return tmp_path / "model.onnx"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(CONVOLUTIONAL)
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("device", "libraries", "variables", "message"),
    [
        ("cuda", "none", {}, "the CUDA driver was not found"),
        ("hip", "none", {}, "the HIP runtime was not found"),
        ("hip", "old", {}, "libamdhip64.so.5 is version 5.7.1, but 6.0 or later is needed"),
        ("cuda", "cuda", {"CUDA_VISIBLE_DEVICES": ""}, "is installed, but finds no NVIDIA GPU: cuInit failed"),
        ("hip", "hip", {"HIP_VISIBLE_DEVICES": ""}, "is installed, but finds no AMD GPU: hipInit failed"),
        ("cuda:1", "cuda", {}, "there is no device cuda:1; the last is cuda:0"),
    ],
)
def test_a_missing_device_is_explained(cli, model, only, device, libraries, variables, message):
    result = cli("run", model, "--device", device, env=only(libraries, **variables))
    assert result.returncode == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_an_old_cudnn_is_refused_and_passed_over(cli, model, only, build):
    message = f"cuDNN at {build}/stand_in/old/libcudnn.so.8 is version 8.9.7, but 9.0 or later is needed"
    assert message in cli("doctor", env=only("cuda", "old")).stdout
    plan = cli("plan", model, "--device", "cuda", env=only("cuda", "old"))
    assert plan.returncode == 0, plan.stderr
    assert message in plan.stdout


@pytest.mark.parametrize("folder", ["cu13", "cuda_nvrtc"])
@pytest.mark.parametrize("way", ["VIRTUAL_ENV", "CONDA_PREFIX", "PATH", "program"])
def test_pips_libraries_are_found(build, tmp_path, folder, way):
    def report(program, **variables):
        driver = {"LD_LIBRARY_PATH": build / "stand_in/cuda", "STAND_IN_CUDA_12": "1"}
        return subprocess.run(
            [program, "doctor"], env=driver | variables, capture_output=True, text=True, check=True
        ).stdout

    if "NVRTC was not found (no libnvrtc.so.12" not in report(build / "braze"):
        pytest.skip("the system has an NVRTC 12, which comes first")
    library = tmp_path / "lib/python3.12/site-packages/nvidia" / folder / "lib/libnvrtc.so.12"
    library.parent.mkdir(parents=True)
    shutil.copy(build / "stand_in/cuda/libnvrtc.so.13", library)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(sys.executable)
    if way == "program":
        found = report(shutil.copy(build / "braze", tmp_path / "bin"))
    else:
        found = report(build / "braze", **{way: tmp_path / "bin" if way == "PATH" else tmp_path})
    assert f" at {library}" in found


@pytest.mark.parametrize(("in_pip", "in_toolkit"), [("9.99.0.1", "9.98.0"), ("9.98.0.1", "9.99.0")])
def test_the_newest_cudnn_is_taken(cli, build, tmp_path, in_pip, in_toolkit):
    packages = tmp_path / "venv/lib/python3.12/site-packages"
    pips, toolkits = packages / "nvidia/cudnn/lib", tmp_path / "cuda/lib64"
    for folder in (pips, toolkits, packages / f"nvidia_cudnn_cu13-{in_pip}.dist-info"):
        folder.mkdir(parents=True)
    shutil.copy(build / "stand_in/old/libcudnn.so.8", pips / "libcudnn.so.9")
    (toolkits / "libcudnn.so.9").symlink_to(shutil.copy(pips / "libcudnn.so.9", toolkits / f"libcudnn.so.{in_toolkit}"))
    places = {"VIRTUAL_ENV": tmp_path / "venv", "CUDA_HOME": tmp_path / "cuda", "STAND_IN_UPGRADED": "1"}
    newest, other = (pips, toolkits) if in_pip > in_toolkit else (toolkits, pips)
    assert f"cuDNN at {newest}/" in cli("doctor", env=places).stdout
    assert f"cuDNN at {other}/" in cli("doctor", env={**places, "LD_LIBRARY_PATH": other}).stdout


@pytest.mark.parametrize(("device", "wave"), [("cuda", "32"), ("hip", "32"), ("hip", "64")])
def test_networks_run_on_the_stand_ins(cli, network, only, device, wave):
    folder = network.parent
    result = cli(
        "run", network, "-i", folder / "x.npy", "-o", folder, "--device", device, env=only(device, STAND_IN_WAVE=wave)
    )
    assert result.returncode == 0, result.stderr
    expected = graphs.onnxruntime_outputs(network, {"x": np.load(folder / "x.npy")})
    graphs.assert_close({"y": np.load(folder / "y.npy")}, expected)


TRAINING = """
import json, sys, braze, graphs, numpy as np
x, found = np.load(sys.argv[2]), {}
for device in ("cpu", "hip"):
    trainer = braze.Trainer(sys.argv[1], loss="squared_error", lr=0.3, momentum=0.9, device=device)
    labels = graphs.random(*braze.load(sys.argv[1], device="cpu").run({"x": x})["y"].shape)
    found[device] = [trainer.step({"x": x}, labels) for _ in range(3)]
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.parametrize("wave", ["32", "64"])
def test_networks_train_on_the_stand_ins(network, only, root, wave):
    """The third step replays a recording, and its loss depends on every gradient of the two before."""
    command = [sys.executable, "-c", TRAINING, network, network.parent / "x.npy"]
    options = {"env": only("hip", STAND_IN_WAVE=wave), "cwd": root / "tests/python"}
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert (result.returncode, result.stderr) == (0, "")
    losses = json.loads(result.stdout)
    assert losses["cpu"][2] < 0.99 * losses["cpu"][0]
    np.testing.assert_allclose(losses["hip"], losses["cpu"], rtol=2e-5)


@pytest.mark.slow
def test_memory_stays_flat_over_mixed_shapes_on_the_stand_ins(only, root):
    """The vendors' engines need a plan for each shape, and each new address of a tensor needs a new recording."""
    command = [sys.executable, root / "tests/models/check_load.py", "--device=cuda", "--runs=10000"]
    environment = only("cuda", "cublas", "cudnn")
    del environment["BRAZE_DEBUG_MEMORY"]  # every run would read the guards of 500 plans
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_self_test_passes(cli):
    result = cli("doctor", "--self-test", "--device", "cpu")
    assert result.returncode == 0, result.stdout
    assert re.search(r"^fuser: \d\d+ passed, 0 failed", result.stdout, re.MULTILINE)


@pytest.mark.slow
def test_the_self_test_names_a_wrong_kernel_and_goes_on(cli, only):
    result = cli("doctor", "--self-test", env=only("hip", STAND_IN_WAVE="64", STAND_IN_WRONG_PRODUCT="1"))
    assert result.returncode == 1
    assert "gfx90a" in result.stdout
    assert re.search(r"batched product +float32 +rocblas +FAILED .* its error is", result.stdout)
    tallies = re.findall(r"^(\S+): (\d+) passed, (\d+) failed", result.stdout, re.MULTILINE)
    assert [engine for engine, *counts in tallies if counts == ["0", "0"]] == [], "an engine has no case"
    assert {engine for engine, _, failed in tallies if failed != "0"} == {"rocblas", "low-bit"}  # which calls it


def test_an_extent_that_the_convolution_library_fixes(cli, only, tmp_path):
    """The other steps' choices were made while the batch still varied, and must be made again."""
    source = graphs.model(
        """(float[N,3,8,8] x) => (float[N,10] y) {
            c = Conv(x, w)
            flat = Flatten(c)
            logits = MatMul(flat, head)
            y = Softmax(logits)
        }""",
        w=graphs.random(16, 3, 3, 3),
        head=graphs.random(16 * 6 * 6, 10) / 400,
    )
    x, path = graphs.random(1, 3, 8, 8), tmp_path / "model.onnx"
    path.write_bytes(source)
    np.save(tmp_path / "x.npy", x)
    result = cli(
        "run", path, "-i", tmp_path / "x.npy", "-o", tmp_path, "--device", "hip", "--bounds", "N=16", env=only("hip")
    )
    assert result.returncode == 0, result.stderr
    graphs.assert_close({"y": np.load(tmp_path / "y.npy")}, graphs.onnxruntime_outputs(source, {"x": x}))


def noted(code, key):
    """A number in the MessagePack note of an AMD code object."""
    first, *rest = code[code.index(key) + len(key) :][:5]
    return first if first < 0x80 else int.from_bytes(rest[: 1 << first - 0xCC], "big")


@pytest.mark.slow
def test_doctor_loads_the_real_hip_runtime_as_the_device_does(cli, network):
    refusal = cli("plan", network, "--device", "hip").stderr
    if "finds no AMD GPU" not in refusal:
        pytest.skip("needs ROCm, and no card")
    assert refusal.removeprefix("braze: ").strip() in cli("doctor").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ("sm_75", "bf16"),
        ("sm_90", "fp32"),
        ("sm_90", "fp16"),
        ("gfx90a", "fp32"),
        ("gfx942", "bf16"),
        ("gfx1100", "fp16"),
    ],
)
def test_kernels_compile_with_the_real_compiler(cli, network, target, precision):
    folder = network.parent / "kernels"
    result = cli("kernels", network, "--target", target, "--precision", precision, "-o", folder)
    if "was not found" in result.stderr:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    sources = list(folder.glob("*.cu"))
    assert len(sources) >= 3
    for source in sources:
        code = source.with_suffix(".cubin" if target.startswith("sm_") else ".hsaco").read_bytes()
        assert code.startswith(b"\x7fELF")
        assert source.stem.encode() in code
        if target.startswith("gfx"):
            assert f"#define BZ_WAVE {noted(code, b'.wavefront_size')}\n" in source.read_text()
            assert noted(code, b".group_segment_fixed_size") <= 64 << 10


@pytest.mark.parametrize("target", ["gfx9999", "sm_9x", "sm_", "sm_11", "h200"])
def test_an_unknown_target_never_reaches_the_compiler(cli, model, only, target):
    result = cli("kernels", model, "--target", target, "-o", model.parent, env=only("cuda", "hip"))
    assert result.returncode == 2
    assert target in result.stderr
