"""The names of onnxruntime's compiled module: its exceptions, and much of what the package has."""

from typing import Any

from .. import *  # noqa: F403
from .._binding import IOBinding as SessionIOBinding  # noqa: F401
from .._enums import ArenaExtendStrategy  # noqa: F401
from .._errors import (  # noqa: F401
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from .._install import real_extension as _real_extension

_FOR_TOOLS = ("quantize_", "pack_", "get_all_op", "get_shape_inference_function", "schemadef", "opkernel")


def __getattr__(name: str) -> Any:
    if name.startswith(_FOR_TOOLS):
        return getattr(_real_extension(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
