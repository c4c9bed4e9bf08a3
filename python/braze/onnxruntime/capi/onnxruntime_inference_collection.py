"""Where onnxruntime defines its classes."""

from .. import InferenceSession, IOBinding, OrtDevice, OrtValue, SparseTensor

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session", "SparseTensor"]

Session = InferenceSession
