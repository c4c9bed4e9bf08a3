"""What `import onnxruntime` finds under `braze exec`. It puts braze.onnxruntime in its own place."""

import importlib
import importlib.util
import sys
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036  (any interpreter may get here)
    raise ImportError("Braze stands in for onnxruntime here, and needs Python 3.10 or later")

# By its file: the folder around the package may belong to another environment, whose packages must stay out of sight.
if "braze" not in sys.modules:
    spec = importlib.util.spec_from_file_location("braze", Path(__file__).resolve().parents[3] / "__init__.py")
    assert spec and spec.loader
    sys.modules["braze"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules["braze"])
    except BaseException:
        del sys.modules["braze"]
        raise
importlib.import_module("braze.onnxruntime").install()
