"""Braze runs neural networks on the CPU and on GPUs.

model = braze.load("model.onnx")
outputs = model.run({"x": array})
"""

import importlib
from typing import Any

from . import onnxruntime
from ._extension import CancelledError, Error
from ._extension import c as _c
from ._graph import Graph, convert
from ._model import Model, load
from ._reports import doctor, info, manage_cache, self_test
from ._tensor_files import load_tensors, save_tensors
from ._training import Trainer, rank, rank_count
from ._values import DeviceTensor
from ._workspace import Job, Workspace
from .onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, get_available_providers

__all__ = [
    "CancelledError",
    "DeviceTensor",
    "Error",
    "Graph",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Job",
    "Model",
    "SessionOptions",
    "Trainer",
    "Workspace",
    "convert",
    "doctor",
    "get_available_providers",
    "info",
    "load",
    "load_tensors",
    "manage_cache",
    "rank",
    "rank_count",
    "save_tensors",
    "self_test",
]
__version__ = _c.version()


def __getattr__(name: str) -> Any:
    # Only braze.backend needs the onnx package, so it is imported on first use.
    if name == "backend":
        return importlib.import_module(".backend", __name__)
    if name in onnxruntime.__all__ or name == "capi":  # for `import braze as onnxruntime`
        return getattr(onnxruntime, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
