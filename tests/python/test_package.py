"""The wheel and the source archive each install into a fresh environment outside the checkout, and run a model."""

import os
import shutil
import subprocess
import sys

import manual
import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import importlib.metadata, importlib.resources, sys
import numpy as np
import braze

assert braze.__file__.startswith(sys.prefix) and braze.__version__ == importlib.metadata.version("braze")
assert importlib.resources.files(braze).joinpath("py.typed").is_file()
print(braze.load("model.onnx").run({"x": np.float32([[1, 2, 3]])})["y"].tolist())
"""


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "BRAZE_BUILD")}
    return subprocess.check_output(command, text=True, env=environment, **options)


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_installs_and_runs(kind, root, tmp_path):
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir", tmp_path / "dist", root)
    [package] = (tmp_path / "dist").iterdir()
    assert package.stat().st_size < 5_000_000
    assert kind == "sdist" or "-cp310-abi3-" in package.name
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--quiet", package)
    (tmp_path / "model.onnx").write_bytes(manual.MODEL)
    assert run(tmp_path / "venv/bin/python", "-c", SCRIPT, cwd=tmp_path) == "[[2.0, 4.0, 6.0]]\n"
    assert "Mul" in run(tmp_path / "venv/bin/braze", "info", "model.onnx", cwd=tmp_path)
    script = "import onnxruntime; print(onnxruntime.get_build_info(), onnxruntime.__file__)"
    found = run(tmp_path / "venv/bin/braze", "exec", sys.executable, "-c", script, cwd=tmp_path)
    assert found.startswith("Braze")
    script = "import importlib.metadata as m, onnxruntime as o; print(m.version('onnxruntime') == o.__version__)"
    assert run(tmp_path / "venv/bin/braze", "exec", tmp_path / "venv/bin/python", "-c", script) == "True\n"
    assert str(tmp_path / "venv") in found
    if shutil.which("mpicc"):
        assert "site-packages/braze/libbraze-mpi.so" in run(tmp_path / "venv/bin/braze", "doctor")
