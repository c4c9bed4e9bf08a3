"""A braze_context, and running it with few calls into the library, since each costs more than a small model does."""

import ctypes
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _library as c
from . import _values


class Context(c.Handle):
    """Small inputs are copied into arrays that stay set from run to run. Others are borrowed for one run."""

    def __init__(self, model: c.Handle, input_types: Mapping[str, str | None], state: Set[str]) -> None:
        super().__init__(c.context_free, c.context_create, model)
        self._input_types, self._state = input_types, state
        self._staged: dict[str, NDArray[Any]] = {}
        self._output = ctypes.c_void_p()
        self._output_reference = ctypes.byref(self._output)

    def run(self, inputs: Mapping[str, Any], wanted: Iterable[tuple[str, bytes]]) -> dict[str, Any]:
        """`wanted` has the name of each output, as text and encoded."""
        staged = self._staged
        borrowed: dict[str, c.Handle] = {}
        try:
            for name, data in inputs.items():
                own = staged.get(name)
                if own is not None and type(data) is np.ndarray and data.dtype is own.dtype and data.shape == own.shape:
                    own[...] = data
                else:
                    self._set(name, data, borrowed)
            if len(staged) + len(borrowed) > len(inputs):
                self._unset(staged.keys() - inputs.keys())
            place = c.ON_DEVICE if borrowed and any(map(_values.is_on_gpu, borrowed.values())) else c.ON_HOST
            if place == c.ON_DEVICE:
                c.check(c.context_enqueue(self, None) or c.context_wait(self))
            else:
                c.check(c.context_run(self))
            if borrowed and self._state:
                # The run has replaced these.
                borrowed = {name: value for name, value in borrowed.items() if name not in self._state}
            outputs = {}
            for name, key in wanted:
                c.check(c.context_get_output(self, key, place, self._output_reference))
                outputs[name] = _values.take_value(self._output, place)
            return outputs
        finally:
            if borrowed:
                self._unset(borrowed)

    def unset_inputs(self) -> None:
        """All but the state."""
        self._unset(list(self._staged))

    def _unset(self, names: Iterable[str]) -> None:
        for name in names:
            c.context_set_input(self, c.encode(name), None)
            self._staged.pop(name, None)

    def _set(self, name: str, data: object, borrowed: dict[str, c.Handle]) -> None:
        own = None if name in self._state else _values.small_copy(data)
        value = _values.input_value(name, data if own is None else own, self._input_types.get(name), waits=False)
        c.check(c.context_set_input(self, c.encode(name), value))
        if own is None:
            self._staged.pop(name, None)
            borrowed[name] = value
        else:
            self._staged[name] = own
