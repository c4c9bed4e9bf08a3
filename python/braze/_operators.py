"""Operators that are written in Python."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._extension import c

Operator = Callable[..., object]
_Call = Callable[[list[Any], dict[str, Any], int], tuple[object, ...]]


def _adapted(name: str, function: Operator) -> _Call:
    def call(inputs: list[Any], attributes: dict[str, Any], output_count: int) -> tuple[object, ...]:
        plain = {key: a.item() if isinstance(a, np.ndarray) and a.ndim == 0 else a for key, a in attributes.items()}
        result = function(*inputs, **plain)
        results = result if isinstance(result, tuple) else (result,)
        if len(results) < output_count:
            raise c.Error(f"the function for {name} gave {len(results)} of the node's {output_count} outputs")
        return results

    return call


def add_operators(options: c.Handle, operators: Mapping[str, Operator]) -> list[_Call]:
    """Gives what must be kept for as long as a model that was loaded with `options` may run."""
    calls = []
    for name, function in operators.items():
        if not callable(function):
            raise c.Error(f"the operator {name} is a {type(function).__name__}; expected a function")
        domain, _, op = name.rpartition(".")
        calls.append(_adapted(name, function))
        c.options_add_operator(options, domain, op, calls[-1])
    return calls
