"""What a session says about its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._extension import c
from .._model import Model
from .._values import TYPE_NAMES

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


def element_name(dtype: int) -> str:
    name = TYPE_NAMES.get(dtype, "undefined")
    return _ONNX_NAMES.get(name, name.replace("_", ""))


def _type_text(declared: int) -> str:
    """Such as "seq(map(int64,tensor(float)))"."""
    kind, element = c.type_kind(declared), element_name(c.type_dtype(declared))
    if kind == c.TENSOR:
        return f"tensor({element})"
    item = _type_text(c.type_item(declared))
    return f"map({element},{item})" if kind == c.MAP else f"{'seq' if kind == c.SEQUENCE else 'optional'}({item})"


def node_args(model: Model, side: str, sizes: Mapping[Any, int]) -> list[NodeArg]:
    """Of the "inputs" or the "outputs", with `sizes` in place of the dimensions that it names."""
    type_at = c.model_input_type if side == "inputs" else c.model_output_type
    return [
        NodeArg(
            entry["name"],
            _type_text(type_at(model._handle, index)),
            [sizes.get(dim, dim) for dim in entry["shape"] or []] if entry["kind"] == "tensor" else [],
        )
        for index, entry in enumerate(model._info[side])
    ]


def metadata_of(model: Model) -> ModelMetadata:
    handle = model._handle
    return ModelMetadata(
        producer_name=c.model_metadata(handle, "producer"),
        graph_name=c.model_metadata(handle, "graph-name"),
        graph_description=c.model_metadata(handle, "graph-description"),
        domain=c.model_metadata(handle, "domain"),
        description=c.model_metadata(handle, "description"),
        version=int(c.model_metadata(handle, "version")) or _NO_VERSION,
        custom_metadata_map=model.properties,
    )
