"""libonnxruntime.so: its declarations against the real header, and a C++ program under it and under the real library.

`make test-full` installs the header. The real library is that of the package onnxruntime.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import graphs
import numpy as np
import onnx
import onnxruntime
import pytest

INVALID_ARGUMENT, NOT_IMPLEMENTED = 2, 9
NEWEST_VERSION, ITS_SLOTS = 32, 429
WEIGHTS = np.float32([[1, 2], [3, 4], [5, 6]])
MODELS = {
    "affine": "(float[N,3] x, float[2] b = {10, 20}) => (float[N,2] y) <float[3,2] w = {1, 2, 3, 4, 5, 6}>"
    "{ p = MatMul(x, w) y = Add(p, b) }",
    "words": "(string[N] x) => (string[M] y) { y = Concat<axis = 0>(x, x) }",
    "sequence": "(seq(float[?]) x) => (seq(float[?]) y) <int64 at = {0}>"
    "{ first = SequenceAt(x, at) y = SequenceInsert(x, first) }",
    "map": "(map(string, float) x) => (float[1,3] y)"
    '{ y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x) }',
    "zip": "(float[N,3] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 2, 5]>(x) }",
    "optional": "(optional(float[1]) x) => (int64 y) { has = OptionalHasElement(x) y = Cast<to = 7>(has) }",
    "scalar": "(float x) => (float y) { y = Neg(x) }",
    "negate": "(float[A,B] x) => (float[A,B] y) { y = Neg(x) }",
    "passing": "(float[2] x) => (float[2] y, float[2] doubled, float[2] again)"
    "{ y = Identity(x) doubled = Add(x, x) again = Identity(doubled) }",
    "lookup": "(int64[1] x) => (float[1] y) <float[2] table = {1, 2}> { y = Gather(table, x) }",
    "cache": "(float[4,2] past, float[1,2] x, int64[1,2] at) => (float[4,2] present, float[1,2] sum)"
    "<int64[1] rows = {0}> { present = ScatterElements(past, at, x) sum = ReduceSum(present, rows) }",
    "endless": "(float[1] x) => (float[1] y) <int64 trips = {1000000000000}, bool yes = {1}> { y = Loop(trips, yes, x)"
    "<body = b (int64 i, bool going, float[1] h) => (bool again, float[1] next)"
    "{ again = Identity(going) next = Cos(h) }> }",
}
WRONG_GRAPHS = {
    "too_many": "y = Relu(x, x)",
    "too_few": "y = Add(x)",
    "undefined": "y = Relu(z)",
    "no_output": "z = Relu(x)",
    "twice": "y = Relu(x) y = Neg(x)",
    "cycle": "z = Relu(y) y = Neg(z)",
    "unknown": "y = Abacus(x)",
    "unknown_ml": "y = ai.onnx.ml.Abacus(x)",
    "custom": "y = org.example.Abacus(x)",
}
MODELS |= {name: f"(float[2] x) => (float[2] y) {{ {text} }}" for name, text in WRONG_GRAPHS.items()}


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def slots(root):
    """The kind, the name and the result of each row."""
    text = (root / "src/onnxruntime/slots.h").read_text()
    rows = re.findall(r"^    (?:(SERVED)\(([\w *]+), |(\w+)\()(\w+)", text, re.MULTILINE)
    return [(served or other, name, result) for served, result, other, name in rows]


@pytest.fixture(scope="module")
def headers(build):
    folder = build / "onnxruntime/include/onnxruntime/core/session"
    if not folder.exists():
        pytest.skip("onnxruntime's header is missing; `make test-full` installs it")
    return folder


class Api:
    """Calls a slot by its name. Arguments and results are words, and the arguments that are left out are 0."""

    def __init__(self, build, slots):
        self.library = ctypes.CDLL(str(build / "libonnxruntime.so"))
        self.library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p)
        self.get = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(self.library.OrtGetApiBase()[0])
        self.table, self.names = self.get(NEWEST_VERSION), [name for _, name, _ in slots]

    def __call__(self, name, *arguments, table=None):
        address = (table or self.table)[self.names.index(name) if isinstance(name, str) else name]
        return ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * 10)(address)(
            *arguments, *[0] * (10 - len(arguments))
        )

    def failure(self, *call, **options):
        status = self(*call, **options)
        assert status, call
        found = self("GetErrorCode", status) & 0xFFFF, ctypes.string_at(self("GetErrorMessage", status)).decode()
        self("ReleaseStatus", status)
        return found

    def make(self, name, *arguments):
        made = ctypes.c_void_p()
        assert not self(name, *arguments, ctypes.byref(made))
        return made


@pytest.fixture(scope="module")
def api(build, slots):
    return Api(build, slots)


def test_every_version_has_a_table_with_no_empty_slot(api):
    assert [bool(api.get(version)) for version in (0, 1, NEWEST_VERSION, NEWEST_VERSION + 1)] == [0, 1, 1, 0]
    assert all(api.table[:ITS_SLOTS])
    assert api.failure(ITS_SLOTS - 1)[0] == NOT_IMPLEMENTED
    assert api.failure(1, table=ctypes.cast(api("GetCompileApi"), type(api.table)))[0] == NOT_IMPLEMENTED


def test_what_is_lacking_says_its_name(api, slots):
    lacking = [name for kind, name, _ in slots if kind == "LACKING"]
    found = [(code, message.split()[0]) for code, message in map(api.failure, lacking)]
    assert len(lacking) > 100
    assert found == [(NOT_IMPLEMENTED, name) for name in lacking]


def test_no_function_trusts_null(api, slots):
    codes = {}
    for kind, name, result in slots:
        if result == "OrtStatus *" and name not in ("CreateStatus", "ReleaseAvailableProviders"):
            codes[name] = api.failure(name)[0]
        elif kind != "LACKING" and name != "CreateStatus":
            api(name)
    assert len(codes) > 100
    assert {name: code for name, code in codes.items() if code != INVALID_ARGUMENT} == {}


def test_a_profile_is_json(api, tmp_path):
    model, env = graphs.model("() => (float y) { y = Constant<value_float = 3.0>() }"), api.make("CreateEnv", 4, b"")
    options = api.make("CreateSessionOptions")
    assert not api("EnableProfiling", options, bytes(tmp_path / "trace"))
    session = api.make("CreateSessionFromArray", env, model, len(model), options)
    names, result = ctypes.c_char_p(b"y"), ctypes.c_void_p()
    assert not api("Run", session, None, None, None, 0, ctypes.byref(names), 1, ctypes.byref(result))
    for kind, handle in {"Value": result, "Session": session, "SessionOptions": options, "Env": env}.items():
        api(f"Release{kind}", handle)
    [path] = tmp_path.iterdir()
    *loading, run = json.loads(path.read_text())
    assert loading
    assert (run["name"], run["ph"], run["args"], run["pid"]) == ("model_run", "X", {}, os.getpid())


def test_a_callback_may_release_its_session(api):
    model, env = graphs.model("() => (float y) { y = Constant<value_float = 3.0>() }"), api.make("CreateEnv", 4, b"")
    for _ in range(3):
        session = api.make("CreateSessionFromArray", env, model, len(model), None)
        done, queued, names, results = threading.Event(), threading.Event(), ctypes.c_char_p(b"y"), ctypes.c_void_p()

        def finish(session, outputs, count, status, done=done, queued=queued):
            queued.wait()
            api("ReleaseSession", session)
            done.set()

        callback = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(finish)
        assert not api(
            "RunAsync", session, 0, 0, 0, 0, ctypes.byref(names), 1, ctypes.byref(results), callback, session
        )
        queued.set()
        assert done.wait(60)
        assert ctypes.c_float.from_address(api.make("GetTensorData", results).value).value == 3
        api("ReleaseValue", results)
    api("ReleaseEnv", env)


def test_it_exports_only_onnxruntimes_symbols(build):
    defined = re.findall(r" [B-Z] (\w+)", output("nm", "--dynamic", "--defined-only", build / "libonnxruntime.so"))
    assert {name.partition("_")[0] for name in defined} == {"OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider"}


def link_against(release, soname, folder):
    """A program that prints its runtime's version, linked to a library that is named and tagged as that release is."""
    folder.mkdir(exist_ok=True)
    (folder / "library.c").write_text("void *OrtGetApiBase(void) { return 0; }")
    (folder / "map").write_text(f"VERS_{release} {{ global: OrtGetApiBase; }};")
    (folder / "app.c").write_text(
        "#include <stdio.h>\nconst char *(**OrtGetApiBase(void))(void);\nint main(void) { puts(OrtGetApiBase()[1]()); }"
    )
    output("cc", "-shared", "library.c", f"-Wl,--version-script=map,-soname,{soname}", "-o", soname, cwd=folder)
    output("cc", "app.c", soname, "-Wl,--disable-new-dtags,-rpath,$ORIGIN", "-o", "app", cwd=folder)
    return folder / "app"


@pytest.mark.parametrize(
    ("release", "soname"),
    [("1.16.3", "libonnxruntime.so.1.16.3"), ("1.22.0", "libonnxruntime.so.1"), ("1.28.2", "libonnxruntime.so")],
)
def test_a_program_linked_to_any_release_loads_it(release, soname, build, tmp_path):
    app = link_against(release, soname, tmp_path)
    assert output(build / "braze", "exec", app) == "1.32.0\n"
    (tmp_path / soname).unlink()
    (tmp_path / soname).symlink_to(build / "libonnxruntime.so")
    result = subprocess.run([app], capture_output=True, text=True, check=True, env={"LD_LIBRARY_PATH": str(build)})
    assert (result.stdout, result.stderr) == ("1.32.0\n", "")


@pytest.mark.parametrize("soname", ["libonnxruntime.so", "libonnxruntime.so.1"])
def test_the_programs_own_copy_is_not_even_loaded(soname, build, tmp_path):
    app = link_against("1.28.2", soname, tmp_path)
    (tmp_path / soname).write_text("This is no library.")
    result = subprocess.run([build / "braze", "exec", app], capture_output=True, text=True, check=False)
    assert (result.stdout, result.stderr) == ("1.32.0\n", "")


def test_it_is_installed_apart_from_the_real_one(build, tmp_path):
    output("cmake", "--install", build, "--prefix", tmp_path)
    assert {path.parent.name for path in tmp_path.rglob("libonnx*")} == {"braze", "capi"}
    app = link_against("1.22.0", "libonnxruntime.so.1", tmp_path / "lib")
    assert output(tmp_path / "bin/braze", "exec", app) == "1.32.0\n"


def test_genai_finds_a_library_in_the_python_package(build):
    script = """
import ctypes, glob, importlib.util
for _ in range(2):
    folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
    library = ctypes.CDLL(glob.glob(f"{folder}/capi/libonnxruntime.so*")[0])
    print(hasattr(library, "OrtSessionOptionsAppendExecutionProvider_ROCM"))
    import onnxruntime
"""
    assert output(build / "braze", "exec", sys.executable, "-c", script) == "True\nTrue\n"


def test_the_slots_are_the_headers(slots, headers, root, tmp_path):
    """The header may be older than the table. Our rows are compiled against its types."""
    header = output("cc", "-E", "-P", "-include", headers / "onnxruntime_c_api.h", "-xc", "/dev/null")
    members = re.search(r"struct OrtApi \{(.*?)\n\};", header, re.DOTALL)[1].split(";")[:-1]
    real = [re.match(r"\s*(.*?)\(\s*\*\s*(\w+)\)", member, re.DOTALL).groups() for member in members]
    assert [name for _, name, _ in slots[: len(real)]] == [name for _, name in real]
    has_status = [bool(re.search(r"OrtStatusPtr|OrtStatus\*", result)) for result, _ in real]
    assert [
        row
        for row, status in zip(slots, has_status, strict=False)
        if row[0] != "SERVED" and status == (row[0] == "INERT")
    ] == []
    newer = "".join(f"#define {name} CreateStatus\n" for _, name, _ in slots[len(real) :])
    (tmp_path / "check.c").write_text(f"""
        #include <onnxruntime_c_api.h>
        #include "onnxruntime/slots.h"
        {newer}
        #define CHECK(result, name, ...) _Static_assert(offsetof(OrtApi, name) == 0 || \\
            __builtin_types_compatible_p(__typeof__(((OrtApi *)0)->name), result (*)(__VA_ARGS__)), #name);
        #define SKIP(name)
        ORT_SLOTS(CHECK, SKIP, SKIP, SKIP)
    """)
    output("cc", "-fsyntax-only", "-include", "stddef.h", f"-I{headers}", f"-I{root}/src", tmp_path / "check.c")


def test_the_numbers_and_the_layouts_are_the_headers(headers, root, tmp_path):
    ours = root / "src/onnxruntime/abi.h"
    text = ours.read_text()
    facts = re.findall(r"(\w+) = -?\d", text)
    facts += [f"sizeof({name})" for name in re.findall(r"\w+", re.search(r"typedef int (.*?);", text, re.DOTALL)[1])]
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.DOTALL):
        for pointer, plain in re.findall(r"\(\*(\w+)\)|(\w+);", body):
            facts += [f"offsetof({name}, {pointer or plain})", f"sizeof((({name} *)0)->{pointer or plain})"]
    lines = "".join(f'printf("%s %d\\n", "{fact}", (int)({fact}));' for fact in facts)
    (tmp_path / "facts.c").write_text(f"#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {lines} }}")
    printed = []
    for header in (ours, headers / "onnxruntime_c_api.h"):
        output("cc", "-include", header, "facts.c", "-o", "facts", cwd=tmp_path)
        printed.append(output(tmp_path / "facts").splitlines())
    assert len(facts) > 100
    assert printed[0] == printed[1]


def write_models(folder):
    imports = '"": 21, "ai.onnx.ml": 3, "org.example": 1'
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")
        if name == "affine":
            model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "here", 7, "about"
            model.graph.doc_string = "inner"
            onnx.helper.set_model_props(model, {"rate": "16000"})
        onnx.save(model, folder / f"{name}.onnx")
    model = onnx.load_from_string(graphs.model("(float[N,3] x) => (float[N,2] y) { y = MatMul(x, w) }", w=WEIGHTS))
    onnx.save(model, folder / "external.onnx", save_as_external_data=True, location="external.data", size_threshold=0)
    (folder / "garbage.onnx").write_text("This is no model.")


@pytest.fixture(scope="module")
def client(headers, root, tmp_path_factory):
    """Runs client.cpp, which is linked to the real library and built with AddressSanitizer, and gives its lines."""
    folder = tmp_path_factory.mktemp("client")
    write_models(folder)
    [real] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (folder / "libonnxruntime.so.1").symlink_to(real)
    flags = ["-std=c++17", "-fsanitize=address", "-pthread", f"-I{headers}", "-Wl,--disable-new-dtags,-rpath,$ORIGIN"]
    output("c++", *flags, root / "tests/onnxruntime/client.cpp", "libonnxruntime.so.1", "-o", "client", cwd=folder)

    def run(*command, finds_leaks=False):
        settings = {"ASAN_OPTIONS": f"verify_asan_link_order=0:detect_leaks={int(finds_leaks)}"}
        result = subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=900, cwd=folder, env=os.environ | settings
        )
        assert result.returncode == 0, result.stdout[-300:] + result.stderr[-5000:]
        assert result.stderr.startswith("Braze") == (command[0] != "./client")
        return dict(line.split(": ", 1) for line in result.stdout.splitlines())

    return run


@pytest.fixture(scope="module")
def expected(client):
    lines = client("./client")
    assert lines["from a file"] == "1,2, 32,48, , "
    assert all(result.startswith("error") for label, result in lines.items() if label.startswith("wrong"))
    return lines


@pytest.mark.slow
def test_a_cpp_program_gets_onnxruntimes_results_and_codes(client, expected, build, device):
    gpu = [device] * (device != "cpu")
    assert client(build / "braze", "exec", "./client", *gpu, finds_leaks=not gpu) == expected


@pytest.mark.slow
def test_so_it_does_under_the_sanitizers(client, expected, build):
    library = build / "sanitized/libonnxruntime.so.1"
    if not library.exists():
        pytest.skip("there is no sanitized build; `make test-full` makes it")
    runtime = output("cc", "-print-file-name=libasan.so").strip()
    assert client("env", f"LD_PRELOAD={runtime}:{library}", "./client", finds_leaks=True) == expected
