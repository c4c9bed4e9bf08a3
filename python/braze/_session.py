"""onnxruntime's usual calls over a Braze model, so that its users change one import."""

import enum
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _values
from ._extension import c
from ._model import Model, Source, load

_PROVIDERS = {"cuda": "CUDAExecutionProvider", "hip": "ROCMExecutionProvider", "cpu": "CPUExecutionProvider"}
_DEVICES = {provider: device for device, provider in _PROVIDERS.items()}
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}
# An ONNX model whose output "x" is its input, a float scalar: the least that can be loaded onto a device.
_EMPTY_MODEL = bytes.fromhex("08083a1a5a0b0a017812060a0408011200620b0a017812060a040801120042021011")

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


@dataclass
class SessionOptions:
    """The first two take effect. onnxruntime's other attributes may be set, and change nothing."""

    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(entry: Mapping[str, Any]) -> NodeArg:
    element = entry["type"] or "undefined"
    text = f"tensor({_ONNX_TYPE_NAMES.get(element, element.replace('_', ''))})"
    shape = entry["shape"] or []
    if entry["kind"] != "tensor":
        shape = []
        text = f"seq({text})" if entry["kind"] == "sequence" else f"map({text})"
    return NodeArg(entry["name"], f"optional({text})" if entry["optional"] else text, shape)


@functools.cache
def has_device(device: str) -> bool:
    try:
        load(_EMPTY_MODEL, device=device)
    except c.NoDeviceError:
        return False
    return True


def get_available_providers() -> list[str]:
    return [provider for device, provider in _PROVIDERS.items() if has_device(device)]


def _load_on_first(source: Source, providers: Sequence[Provider], **settings: Any) -> Model:
    """Falls back only to a provider that the caller listed, and says so."""
    refusals: list[str] = []
    for provider in providers:
        name, options = (provider, {}) if isinstance(provider, str) else provider
        if name not in _DEVICES:
            refusals.append(f"{name}: Braze has only {', '.join(_DEVICES)}")
            continue
        device = "cpu" if _DEVICES[name] == "cpu" else f"{_DEVICES[name]}:{options.get('device_id', 0)}"
        try:
            model = load(source, device=device, **settings)
        except c.NoDeviceError as error:
            refusals.append(f"{name}: {error}")
            continue
        if refusals:
            warnings.warn(f"using {name}, because {'; '.join(refusals)}", stacklevel=3)
        return model
    raise c.Error("; ".join(refusals))


class InferenceSession:
    """Stands in for onnxruntime.InferenceSession. Without `providers` it uses a GPU if there is one."""

    __module__ = "braze"

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        options = sess_options or SessionOptions()
        settings: dict[str, Any] = {
            "threads": options.intra_op_num_threads or None,
            "deterministic": options.use_deterministic_compute,
        }
        if providers and provider_options:
            providers = list(zip(map(str, providers), provider_options, strict=True))
        self._model = (
            _load_on_first(path_or_bytes, providers, **settings) if providers else load(path_or_bytes, **settings)
        )
        inputs = self._model._info["inputs"]
        self._tensor_types = {entry["name"]: entry["type"] for entry in inputs if entry["kind"] == "tensor"}

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(entry) for entry in self._model._required_inputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(entry) for entry in self._model._info["inputs"] if entry["has_default"]]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(entry) for entry in self._model._info["outputs"]]

    def get_providers(self) -> list[str]:
        return [provider for device, provider in _PROVIDERS.items() if self._model.device.startswith(device)]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, object], run_options: object = None
    ) -> list[Any]:
        if list in map(type, input_feed.values()):
            input_feed = {name: self._as_input(name, data) for name, data in input_feed.items()}
        model = self._model
        given = input_feed if type(input_feed) is dict else model._as_dict(input_feed)
        wanted = tuple(output_names) if output_names else model._outputs
        return c.run(model._context(), given, wanted, model._input_types, model._state, True)

    def _as_input(self, name: str, data: object) -> object:
        """onnxruntime takes nested lists for a tensor."""
        if isinstance(data, list) and self._tensor_types.get(name):
            return np.array(data, _values.dtype_named(self._tensor_types[name]))
        return data
