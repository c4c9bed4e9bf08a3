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


def test_links_lead_to_files(root):
    pages = [root / "README.md", *(root / "docs").glob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []
