"""The onnx.backend interface. This module alone needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._devices import has_device
from ._extension import Error
from ._model import Model, load

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the model's order (those with defaults may be left out), or one array."""
        outputs = self._model.run(inputs if isinstance(inputs, Mapping) else self._by_name(inputs))
        return self._outputs(*(outputs[name] for name in self._model.output_names))

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        names = list(self._model.input_names)
        if len(values) > len(names):
            raise Error(f"found {len(values)} inputs; expected at most {len(names)}")
        if len(values) < len(names):
            names = [entry["name"] for entry in self._model._required_inputs()]
        return dict(zip(names, values, strict=False))


def supports_device(device: str) -> bool:
    """`device` is "CPU", or "CUDA" or "HIP" with perhaps ":N"."""
    return device.partition(":")[0].upper() in ("CPU", "CUDA", "HIP") and has_device(device.lower())


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """Takes the options of `braze.load`. ONNX's test runner also passes its tolerances, which are ignored."""
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(load(model.SerializeToString(), device=device.lower(), **options))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one operator on tensors, by default as the newest operator set defines it."""
    helper = onnx.helper
    arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    newest = 1 if node.domain else onnx.defs.onnx_opset_version()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset_version or newest)])
    return run_model(model, arrays, device, **options)
