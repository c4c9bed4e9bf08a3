"""Fixtures shared by the Python tests. They test the build in $BRAZE_BUILD, by default build/."""

import functools
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BRAZE_BUILD") or ROOT / "build").resolve()

# Programs that the tests start use the same build and the same package.
os.environ["BRAZE_BUILD"] = str(BUILD)
os.environ["BRAZE_CACHE"] = "off"
os.environ.setdefault("BRAZE_DEBUG_MEMORY", "1")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
# onnxruntime, an oracle here, otherwise reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@functools.cache
def present_gpu():
    """The name of its device, "cuda" or "hip"; or None."""
    from braze._devices import has_device

    return next(filter(has_device, ["cuda", "hip"]), None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not present_gpu():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test on the CPU, and on the GPU of whichever vendor."""
    return present_gpu() if request.param == "gpu" else "cpu"


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def cli():
    """cli("info", path) runs the braze command, and gives its returncode, stdout and stderr."""

    def run(*arguments, **options):
        command = [BUILD / "braze", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)

    return run


@pytest.fixture
def only(build):
    """only("cuda") is an environment in which that set of stand-ins is all that can be found."""

    def environment(*sets, **more):
        return {**os.environ, "BRAZE_LIBRARY_PATH": ":".join(str(build / "stand_in" / name) for name in sets), **more}

    return environment


@pytest.fixture(scope="session")
def caffe2_cases(tmp_path_factory):
    """The folder of the cases that Caffe2 itself computed."""
    folder = tmp_path_factory.mktemp("caffe2")
    subprocess.run(["tar", "-xf", ROOT / "tests/data/caffe2-cases.tar.xz", "-C", folder], check=True)
    return folder
