"""onnxruntime's second name for its compiled module."""

from .onnxruntime_pybind11_state import *  # noqa: F403
from .onnxruntime_pybind11_state import __getattr__  # noqa: F401
