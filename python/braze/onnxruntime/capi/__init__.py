"""The modules of onnxruntime.capi that packages import."""

from . import _pybind_state, build_and_package_info, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "build_and_package_info", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
