"""Each folder of src/ includes only from itself and from the layers to its left."""

import re

LAYERS = [
    {"os", "base"},
    {"cache"},
    {"ir"},
    {"formats", "lower", "autodiff", "passes", "fusion", "engine"},
    {"plan", "backends"},
    {"dist"},
    {"runtime"},
    {"train", "workspace", "convert"},
    {"api"},
    {"cli", "python"},
]
LEVEL = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
KNOW_ONNX = ("formats/", "lower/", "ir/model.h")


def is_allowed(folder, header):
    if folder in ("backends", "dist") and header.startswith(KNOW_ONNX):
        return False
    target = header.split("/")[0]
    if "/" not in header or target == folder or {folder, target} == LAYERS[0]:
        return True
    return LEVEL.get(target, len(LAYERS)) < LEVEL[folder]


def test_includes_point_leftwards(root):
    includes = [
        (path.relative_to(root / "src"), header)
        for path in (root / "src").rglob("*.[ch]")
        for header in re.findall(r'^\s*#\s*include "(.+)"', path.read_text(), re.MULTILINE)
    ]
    assert {path.parts[0] for path, _ in includes} == set(LEVEL)
    assert [f"{path} includes {header}" for path, header in includes if not is_allowed(path.parts[0], header)] == []


def test_the_python_extension_sees_only_the_public_header(root):
    texts = [path.read_text() for path in (root / "src/python").glob("*.[ch]")]
    headers = {header for text in texts for header in re.findall(r'#\s*include ["<](.+/.+)[">]', text)}
    assert headers == {"python/extension.h"}


def test_the_rule_refuses_what_it_should():
    assert not is_allowed("base", "ir/graph.h")
    assert not is_allowed("plan", "backends/backends.h")
    assert not is_allowed("backends", "ir/model.h")
    assert not is_allowed("ir", "../plan/plan.h")
