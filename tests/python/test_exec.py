"""`braze exec` and `braze.onnxruntime.install()`: what a program finds under onnxruntime's names."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import graphs
import manual
import numpy as np
import pytest

USE = """
import importlib.metadata, importlib.util
assert importlib.util.find_spec("onnxruntime") and not importlib.util.find_spec("onnxruntime.training")
import numpy as np
import onnxruntime, onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
import braze.onnxruntime
assert onnxruntime is braze.onnxruntime and InferenceSession is braze.InferenceSession
assert InvalidArgument is onnxruntime.capi._pybind_state.InvalidArgument and issubclass(InvalidArgument, braze.Error)
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
print(InferenceSession("model.onnx").run(None, {"x": np.float32([[1, 2, 3]])})[0].tolist())
"""
USED = "[[2.0, 4.0, 6.0]]\n"
INSTALL = "import braze.onnxruntime; braze.onnxruntime.install()"


@pytest.fixture
def run(tmp_path):
    """Runs a command beside model.onnx, as a user would: with nothing in the environment that leads to Braze."""
    (tmp_path / "model.onnx").write_bytes(manual.MODEL)
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "BRAZE_BUILD")}

    def run(*command, stdin="", **environment):
        options = {"cwd": tmp_path, "env": clean | environment, "input": stdin, "timeout": 300}
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture
def under(run, build):
    return lambda *command, **options: run(build / "braze", "exec", *command, **options)


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An environment that has NumPy and nothing else."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    for path in Path(np.__file__).parent.parent.glob("numpy*"):
        (packages / path.name).symlink_to(path)
    return folder / "bin/python"


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_passes_on_the_words_the_streams_and_the_status(under):
    result = under("sh", "-c", 'cat; echo "$@" >&2; exit 7', "sh", "--help", "--", "", "a b", stdin="in")
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "--help --  a b\n")
    assert under("--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [([], 2, "needs COMMAND"), (["./nothing"], 127, "cannot run ./nothing"), (["./model.onnx"], 126, "denied")],
)
def test_says_why_it_cannot_run_a_command(command, status, message, under):
    result = under(*command)
    assert result.returncode == status
    assert message in result.stderr


def test_python_gets_braze_whether_or_not_it_has_onnxruntime(under, bare_python):
    assert [output(under(python, "-c", USE)) for python in (sys.executable, bare_python)] == [USED, USED]


def test_so_do_children(under, bare_python):
    parent = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    assert output(under("env", sys.executable, "-c", parent, bare_python, "-c", USE)) == USED


def test_the_users_path_and_sitecustomize_are_kept(under, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("print('customised')")
    assert output(under(sys.executable, "-c", USE, PYTHONPATH=str(tmp_path / "own"))) == f"customised\n{USED}"


@pytest.mark.parametrize("change", [["PYTHONPATH=."], ["PYTHONPATH="], ["-u", "PYTHONPATH"]])
def test_a_script_may_replace_the_path(change, under):
    assert output(under("env", *change, sys.executable, "-c", USE)) == USED


@pytest.mark.parametrize("flag", ["-E", "-I"])
def test_a_python_that_ignores_the_path_is_told_of(flag, under):
    assert "found the real onnxruntime" in under(sys.executable, flag, "-c", "import onnxruntime").stderr


def test_no_search_path_gains_the_working_directory(under):
    lines = output(under("env", PYTHONPATH="", LD_LIBRARY_PATH="")).splitlines()
    lists = [line.partition("=")[2] for line in lines if line.startswith(("PYTHONPATH=", "LD_LIBRARY_PATH="))]
    assert all(entry.startswith("/") for entries in lists for entry in entries.split(":") if entries)


def test_it_works_after_make_install(run, build, bare_python, tmp_path):
    prefix = tmp_path / "a [odd] prefix"
    output(run("cmake", "--install", build, "--prefix", prefix))
    result = run(prefix / "bin/braze", "exec", bare_python, "-c", USE + "print(braze._extension.c.__file__)")
    assert output(result).startswith(f"{USED}{prefix}")
    assert result.stderr == ""
    assert f"{prefix}/" in output(run(prefix / "bin/braze", "exec", "grep", "libonnxruntime", "/proc/self/maps"))


@pytest.mark.parametrize("before", ["", "import onnxruntime.capi._pybind_state"])
def test_install_does_the_same_within_a_process(before, run, bare_python, root, build):
    python, script = sys.executable if before else bare_python, f"{before}\n{INSTALL}\n{INSTALL}\n{USE}"
    assert output(run(python, "-c", script, PYTHONPATH=str(root / "python"), BRAZE_BUILD=str(build))) == USED


def test_tools_come_from_the_real_package_and_run_on_braze(under, tmp_path):
    (tmp_path / "product.onnx").write_bytes(
        graphs.model("(float[1, 32] x) => (float[1, 8] y) { y = MatMul(x, w) }", w=graphs.random(32, 8))
    )
    script = """
import numpy as np, onnx, onnxruntime
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_bnb4, InferenceSession
from onnxruntime.transformers.float16 import convert_float_to_float16

class Reader(quantization.CalibrationDataReader):
    feeds = iter([{"x": np.ones((1, 32), np.float32)}])
    def get_next(self):
        return next(self.feeds, None)

quantization.quantize_static("product.onnx", "small.onnx", Reader())
packed, scales = np.zeros(16, np.uint8), np.zeros(1, np.float32)
quantize_matmul_bnb4(packed, np.full((1, 32), 3, np.float32), scales, 32, 1, 1, 32)
print(quantization.calibrate.onnxruntime.__name__, InferenceSession is onnxruntime.InferenceSession, scales[0])
print("QuantizeLinear" in [node.op_type for node in onnx.load("small.onnx").graph.node])
"""
    result = under(sys.executable, "-c", script)
    assert output(result) == "braze.onnxruntime True 3.0\nTrue\n"
    assert "braze: warning" not in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "import onnxruntime.quantization",
        "from onnxruntime import transformers",
        "from onnxruntime.transformers.optimizer import optimize_model",
        "from onnxruntime.capi._pybind_state import quantize_matmul_4bits",
    ],
)
def test_a_tool_without_the_real_package_says_so(line, under, bare_python):
    assert "`pip install onnxruntime`" in under(bare_python, "-c", line).stderr.splitlines()[-1]


@pytest.fixture
def compile_c(run, tmp_path):
    """Compiles C beside the model, where the folder own/ is for the program's own libraries."""
    (tmp_path / "own").mkdir()
    return lambda code, *flags: output(run("cc", "-xc", "-", "-xnone", *flags, stdin=code))


# The real library is played by one whose entry gives NULL, so a program that exits with 0 had Braze's.
OTHER = "void *OrtGetApiBase(void) { return 0; }"
OPENS = """#include <dlfcn.h>
int main(int count, char **words) {
    void *library = dlopen(words[1], RTLD_NOW);
    return library ? !((void *(*)(void))dlsym(library, "OrtGetApiBase"))() : 2;
}"""


@pytest.mark.parametrize("soname", ["libonnxruntime.so.1", "libonnxruntime.so", "libonnxruntime.so.1.17.1"])
def test_a_linked_program_gets_braze_whatever_its_rpath(soname, compile_c, run, under, tmp_path):
    (tmp_path / "versions").write_text("VERS_1.17.1 { global: *; };")
    compile_c(OTHER, "-shared", f"-Wl,-soname,{soname},--version-script=versions", "-o", f"own/{soname}")
    code = "void *OrtGetApiBase(void); int main(void) { return !OrtGetApiBase(); }"
    compile_c(code, f"own/{soname}", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/own", "-o", "app")
    result = under("./app")
    assert (run("./app").returncode, result.returncode, result.stderr) == (1, 0, "")


@pytest.mark.parametrize(
    ("name", "is_replaced"),
    [
        ("libonnxruntime.so", True),
        ("libonnxruntime.so.1.23.2", True),
        ("libonnxruntime-0a1b2c3d.so.1", True),
        ("onnxruntime.so", True),
        ("libonnxruntime-genai.so", False),
        ("libonnxruntime_providers_shared.so", False),
    ],
)
def test_dlopen_gives_braze_for_onnxruntime_and_is_unchanged_for_the_rest(name, is_replaced, compile_c, run, under):
    compile_c(OTHER, "-shared", "-o", f"own/{name}")
    compile_c(OPENS, "-ldl", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/own", "-o", "app")
    for path in (f"own/{name}", name):  # the second is found only through the program's own RUNPATH
        assert (run("./app", path).returncode, under("./app", path).returncode) == (1, int(not is_replaced))


@pytest.mark.parametrize("variable", ["ORT_DYLIB_PATH", "ORT_LIB_PATH"])
def test_the_bindings_variables_name_brazes_library(variable, under, build):
    assert Path(output(under("printenv", variable)).strip()).samefile(build / "libonnxruntime.so.1")


@pytest.mark.slow
def test_three_packages_give_onnxruntimes_results(root, build, tmp_path):
    names, environment = ["fastembed", "magika", "piper-tts"], build / "test-packages"
    wanted = [line for line in (root / "bench/packages.txt").read_text().splitlines() if line.split(">")[0] in names]
    (tmp_path / "requirements.txt").write_text("\n".join(wanted))
    subprocess.run(["sh", root / "tools/venv.sh", environment, tmp_path / "requirements.txt"], check=True)
    command = [environment / "bin/python", root / "bench/packages.py", *names, "--rounds", "1", "--folder", tmp_path]
    table = subprocess.check_output(command, text=True, env=os.environ | {"BRAZE_DEBUG_MEMORY": ""})
    assert all(f"| {name} |" in table for name in names)
