"""What a model takes and gives, and what it says of itself."""

import itertools
from dataclasses import dataclass
from typing import Literal

from ._extension import c
from ._values import TYPE_NAMES

_Kind = Literal["tensor", "sequence", "map", "optional"]
_KINDS: dict[int, _Kind] = {c.TENSOR: "tensor", c.SEQUENCE: "sequence", c.MAP: "map", c.NONE: "optional"}
_METADATA = ("producer", "producer_version", "graph_name", "graph_description", "domain", "description", "version")


@dataclass(frozen=True)
class Type:
    """What a model declares of a value. None stands for what does not apply, or what the file leaves open."""

    kind: _Kind
    dtype: str | None
    """Of a tensor's elements or a map's keys, such as "float32"."""
    shape: tuple[int | str | None, ...] | None
    item: "Type | None"
    """Of a sequence's items, a map's values, or what an optional holds."""


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    type: Type
    has_default: bool


def _type_at(address: int) -> Type:
    rank, item = c.type_rank(address), c.type_item(address)
    dims = ((c.type_dim(address, axis), c.type_dim_name(address, axis)) for axis in range(rank))
    shape = tuple(size if size >= 0 else name for size, name in dims) if rank >= 0 else None
    dtype = TYPE_NAMES.get(c.type_dtype(address))
    return Type(_KINDS[c.type_kind(address)], dtype, shape, _type_at(item) if item else None)


def ports_of(model: c.Handle, entries: list[dict[str, object]], are_inputs: bool) -> tuple[Port, ...]:
    type_at = c.model_input_type if are_inputs else c.model_output_type
    return tuple(
        Port(str(entry["name"]), _type_at(type_at(model, index)), bool(entry["has_default"]))
        for index, entry in enumerate(entries)
    )


def metadata_of(model: c.Handle) -> dict[str, str]:
    return {name: c.model_metadata(model, name.replace("_", "-")) for name in _METADATA}


def properties_of(model: c.Handle) -> dict[str, str]:
    properties = {}
    for index in itertools.count():
        if (key := c.model_property_key(model, index)) is None:
            break
        properties[key] = c.model_property_value(model, index)
    return properties
