"""The shape of src/: layers, no circles, small folders, and the system behind os/."""

import collections
import graphlib
import re

import pytest

LAYERS = [
    {"os"},
    {"base"},
    {"cache"},
    {"ir"},
    {"formats", "lower", "autodiff", "passes", "fusion", "engine"},
    {"plan", "backends"},
    {"dist"},
    {"runtime"},
    {"train", "workspace", "convert", "check"},
    {"api"},
    {"cli", "python", "onnxruntime"},
]
LEVEL = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
KNOW_ONNX = ("formats/", "lower/", "ir/model.h")
# These word their failures for users, so they lie above base/. The rest of os/ lies below it.
ABOVE_BASE = re.compile(r"os/(\w+/)?(file|file_write|library)\.[ch]")
ISO_HEADERS = (
    "assert complex ctype errno fenv float inttypes limits math setjmp stdalign stdarg stdatomic stdbool stddef"
)
ISO_HEADERS += " stdint stdio stdlib stdnoreturn string time wchar wctype"
COMPILER_HEADERS = "immintrin arm_neon cpuid"
PORTABLE_HEADERS = {f"{name}.h" for name in f"{ISO_HEADERS} {COMPILER_HEADERS} braze".split()}
FOREIGN_HEADERS = {"python": {"Python.h", "structmember.h"}, "dist/mpi": {"mpi.h"}}
# What ISO C's headers also declare on Linux, but not everywhere.
SYSTEM_CALLS = (
    r"\b(PATH_MAX|ssize_t|(secure_getenv|setenv|realpath|mkdtemp|mkstemp|memmem|strcasestr|strn?casecmp|stpcpy"
)
SYSTEM_CALLS += (
    r"|strsep|v?asprintf|getline|open_memstream|fmemopen|popen|qsort_r|clock_gettime|nanosleep|posix_\w+)\()"
)
MOST_FILES = 32


@pytest.fixture(scope="module")
def sources(root):
    paths = (root / "src").rglob("*.[ch]")
    return {path.relative_to(root / "src").as_posix(): path.read_text() for path in paths}


def includes_of(sources, brackets='""'):
    pattern = re.compile(rf"^\s*#\s*include {brackets[0]}(.+?){brackets[1]}", re.MULTILINE)
    return [(path, header) for path, text in sources.items() for header in pattern.findall(text)]


def folder_of(path):
    return path.rpartition("/")[0]


def circle_in(edges):
    graph = collections.defaultdict(set)
    for user, used in edges:
        graph[user] |= {used} - {user}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def is_allowed(folder, header):
    if folder in ("backends", "dist") and header.startswith(KNOW_ONNX):
        return False
    target = header.split("/")[0]
    if "/" not in header or target == folder:
        return True
    return LEVEL.get(target, len(LAYERS)) < LEVEL[folder]


def test_includes_point_leftwards(sources):
    def folder(path):
        return "base" if ABOVE_BASE.fullmatch(path) else path.split("/")[0]

    includes = includes_of(sources)
    assert {folder(path) for path, _ in includes} == set(LEVEL)
    assert [(path, header) for path, header in includes if not is_allowed(folder(path), header)] == []
    below = [(path, header) for path, header in includes if path.startswith(("os/", "base/"))]
    assert [path for path, header in below if ABOVE_BASE.fullmatch(header) and not ABOVE_BASE.fullmatch(path)] == []


def test_only_os_knows_the_system(sources):
    portable = {path: text for path, text in sources.items() if not re.fullmatch(r"os/\w+/.+", path)}
    strange = [
        (path, header)
        for path, header in includes_of(portable, "<>")
        if header not in PORTABLE_HEADERS | FOREIGN_HEADERS.get(folder_of(path), set())
    ]
    assert strange == []
    assert [(path, found[0]) for path, text in portable.items() if (found := re.search(SYSTEM_CALLS, text))] == []


def test_folders_are_small(root):
    counts = collections.Counter(path.parent for path in (root / "src").rglob("*") if path.is_file())
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_headers_form_no_circle(sources):
    assert circle_in(includes_of(sources)) is None


@pytest.mark.parametrize("folder", ["convert", "backends/cuda", "backends/hip"])
def test_files_call_in_no_circle(folder, sources):
    """One engine's own files may call each other, so a folder inside counts as one."""
    texts = {path: text for path, text in sources.items() if path.startswith(folder + "/") and path.endswith(".c")}
    part = {path: path.removeprefix(folder).split("/")[1] for path in texts}
    definition = re.compile(r"^(?!static|extern|typedef)\w[\w *]*?\b(bz_\w+)(?:\(|\[\] =| =)", re.MULTILINE)
    homes = {name: part[path] for path, text in texts.items() for name in definition.findall(text)}
    uses = [(part[path], name) for path, text in texts.items() for name in re.findall(r"\bbz_\w+", text)]
    assert homes
    assert circle_in((user, homes[name]) for user, name in uses if name in homes) is None


def test_folders_form_no_circle(sources):
    """A file may include from the folders inside its own, as a table of their contents does."""
    edges = [
        (folder_of(path), folder_of(header))
        for path, header in includes_of(sources)
        if not (header.startswith(folder_of(path) + "/") or ABOVE_BASE.fullmatch(path))
    ]
    assert circle_in(edges) is None


@pytest.mark.parametrize("client", ["cli", "onnxruntime"])
def test_a_client_sees_only_the_public_header_and_the_lowest_layers(client, sources):
    folders = {header.split("/")[0] for path, header in includes_of(sources) if path.startswith(f"{client}/")}
    assert folders == {client, "base", "os"}


def test_the_python_extension_sees_only_the_public_header(root):
    texts = [path.read_text() for path in (root / "src/python").glob("*.[ch]")]
    headers = {header for text in texts for header in re.findall(r'#\s*include ["<](.+/.+)[">]', text)}
    assert headers == {"python/extension.h"}


def test_the_rule_refuses_what_it_should():
    assert circle_in([("a", "b"), ("b", "c"), ("c", "a")])
    assert not is_allowed("os", "base/error.h")
    assert not is_allowed("base", "ir/graph.h")
    assert not is_allowed("plan", "backends/backends.h")
    assert not is_allowed("backends", "ir/model.h")
    assert not is_allowed("ir", "../plan/plan.h")
