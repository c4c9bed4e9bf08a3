"""onnxruntime's settings for the whole process. Most are for a logger, allocators or telemetry, which Braze lacks."""

import operator
import types
from collections.abc import Callable, Mapping

from .._extension import c
from ._errors import Lacking, Refusal, lack
from ._providers import get_available_providers

VERSION = "1.32.0"
"""The release of onnxruntime whose API this is. The folder of metadata in _path/ has it too."""

settings = types.SimpleNamespace(shared_threads=0, seed=None)


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Braze {c.version()}, standing in for onnxruntime {VERSION}"


def print_debug_info() -> None:
    print(f"{get_build_info()}\nproviders: {', '.join(get_available_providers())}")


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """For later sessions whose `use_per_session_threads` is off."""
    settings.shared_threads = intra_op_num_threads


def set_seed(seed: int, /) -> None:
    """For the random operators of later sessions."""
    settings.seed = operator.index(seed)


def set_default_logger_severity(severity: int, /) -> None:
    if not 0 <= severity <= 4:
        raise Refusal(f"the severity is {severity}; expected 0 (verbose) to 4 (fatal)")


def set_default_logger_verbosity(level: int, /) -> None:
    """Braze writes no log."""


def set_default_logger_callback(callback: Callable[..., None] | None, severity: int = 2) -> None:
    """Braze writes no log."""


def disable_telemetry_events() -> None:
    """Braze has no telemetry."""


def enable_telemetry_events() -> None:
    """Braze has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Braze finds the vendors' libraries itself, those in Python's packages too."""


def has_collective_ops() -> bool:
    return False


class OrtArenaCfg:
    """Tunes onnxruntime's allocator."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        pass


def create_and_register_allocator(memory_info: object, arena: OrtArenaCfg | None = None, /) -> None:
    """Braze plans its own memory."""


def create_and_register_allocator_v2(
    provider: str, memory_info: object, options: Mapping[str, str], arena: OrtArenaCfg | None = None, /
) -> None:
    """Braze plans its own memory."""


def register_execution_provider_library(name: str, path: str, /) -> None:
    lack(f"the plug-in provider {name}")


def unregister_execution_provider_library(name: str, /) -> None:
    lack(f"the plug-in provider {name}")


class AdapterFormat(metaclass=Lacking): ...


class LoraAdapter(metaclass=Lacking): ...


class ModelCompiler(metaclass=Lacking): ...


class OrtSyncStream(metaclass=Lacking): ...


class SparseTensor(metaclass=Lacking): ...
