"""The manual's Python examples run, and its links lead somewhere. test_install.py builds the examples in C."""

import re

import manual
import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/onnxruntime.md"])
def test_python_examples_run(page, root, tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(manual.MODEL)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in manual.code_blocks(root / page, "python"):
        if "import torch" not in block:
            exec(block, names)


@pytest.mark.gpu
def test_the_pytorch_example_runs(root, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "model.onnx").write_bytes(manual.MODEL)
    monkeypatch.chdir(tmp_path)
    [block] = [block for block in manual.code_blocks(root / "docs/python.md", "python") if "import torch" in block]
    exec(block, {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings(root):
    pages = [*root.glob("*.md"), *(root / "docs").glob("*.md")]
    links = [
        (page, page.parent / path if path else page, anchor)
        for page in pages
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text())
    ]
    assert links
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page(root):
    readme = (root / "README.md").read_text()
    assert [page.name for page in (root / "docs").glob("*.md") if f"](docs/{page.name}) |" not in readme] == []
