"""ONNX's own backend suite, unchanged, on each device. onnx_known_failures.toml lists what fails, and why."""

import re
import unittest
import warnings
from pathlib import Path

import ml_dtypes
import onnx
import onnx.backend.test
import pytest
import tomllib

import braze.backend

RELEASE = ".".join(onnx.__version__.split(".")[:2])
ML_DTYPES = [int(part) for part in ml_dtypes.__version__.split(".")[:2]]
KNOWN = {
    f"test_{name}_{device}": pytest.mark.xfail(reason=group["reason"], strict=not group.get("by_chance"))
    for group in tomllib.loads(Path(__file__).with_name("onnx_known_failures.toml").read_text())["failures"]
    if RELEASE in group.get("onnx", [RELEASE]) and group.get("since_ml_dtypes", []) <= ML_DTYPES
    for device in group.get("devices", ["cpu", "cuda"])
    for name in group["tests"]
}

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # the suite works out its expected overflows and NaNs as it loads
    SUITES = onnx.backend.test.BackendTest(braze.backend, __name__).test_cases


def cases():
    for title, suite in SUITES.items():
        kind = re.sub("OnnxBackend|ModelTest", "", title)
        for name in unittest.defaultTestLoader.getTestCaseNames(suite):
            marks = [pytest.mark.slow] if kind == "Real" else []
            if name.endswith("_cuda"):
                marks.append(pytest.mark.gpu)
            if name in KNOWN:
                marks.append(KNOWN[name])
            yield pytest.param(suite, name, marks=marks, id=f"{kind}-{name}")


@pytest.fixture(scope="module", autouse=True)
def model_folder(tmp_path_factory):
    """The suite writes the inputs of its large models here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_MODELS", str(tmp_path_factory.mktemp("onnx_models")))
        yield


@pytest.mark.parametrize(("suite", "name"), list(cases()))
def test_case(suite, name):
    getattr(suite(name), name)()


def test_every_known_failure_is_a_case():
    assert not [name for name in KNOWN if not any(hasattr(suite, name) for suite in SUITES.values())]
