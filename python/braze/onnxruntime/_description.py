"""What a session says about its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._model import Model
from .._signature import Port, Type

_ONNX_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def element_name(dtype: str | None) -> str:
    name = dtype or "undefined"
    return _ONNX_NAMES.get(name, name.replace("_", ""))


def _type_text(declared: Type) -> str:
    """Such as "seq(map(int64,tensor(float)))"."""
    if declared.item is None:
        return f"tensor({element_name(declared.dtype)})"
    key = f"{element_name(declared.dtype)}," if declared.kind == "map" else ""
    return f"{'seq' if declared.kind == 'sequence' else declared.kind}({key}{_type_text(declared.item)})"


def node_arg(port: Port, sizes: Mapping[Any, int]) -> NodeArg:
    """With `sizes` in place of the dimensions that it names."""
    return NodeArg(port.name, _type_text(port.type), [sizes.get(dim, dim) for dim in held_by(port).shape or ()])


def held_by(port: Port) -> Type:
    """Its type, or for an optional that of what it holds."""
    return port.type.item if port.type.kind == "optional" and port.type.item else port.type


def metadata_of(model: Model) -> ModelMetadata:
    facts = model.metadata
    return ModelMetadata(
        producer_name=facts["producer"],
        graph_name=facts["graph_name"],
        graph_description=facts["graph_description"],
        domain=facts["domain"],
        description=facts["description"],
        version=int(facts["version"]) or _NO_VERSION,
        custom_metadata_map=model.properties,
    )
