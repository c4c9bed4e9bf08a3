"""IOBinding: inputs and outputs that stay in place from run to run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._extension import c
from ._errors import Refusal
from ._values import OrtValue, device_named, refusing, type_number

if TYPE_CHECKING:
    from ._session import InferenceSession


def _over(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    with refusing:
        return OrtValue(
            c.value_wrap_on(device_named(device_type, device_id), type_number(element_type), shape, address)
        )


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | int] = {}  # what to write into, or the place for a new value
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        if name not in self._session._model._input_types:
            raise Refusal(f'no input is named "{name}"')
        with refusing:
            data = self._session._input_from(name, arr_on_cpu)
            if isinstance(data, np.ndarray):
                type_number(data.dtype)
            self._inputs[name] = OrtValue(c.input_value(name, data, self._session._model._input_types[name], set()))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = _over(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run makes a new value: on the host, or else on the session's device."""
        if buffer_ptr is None:
            self._outputs[name] = c.ON_HOST if device_named(device_type, device_id) == "cpu" else c.ON_DEVICE
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and its shape")
        else:
            self.bind_ortvalue_output(name, _over(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """A run itself waits for the default stream and for the provider's `user_compute_stream`."""

    def synchronize_outputs(self) -> None:
        """A run returns when its outputs are complete."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order of their binding."""
        if len(self._results) < len(self._outputs):
            raise Refusal("there are no outputs yet: bind them, and call run_with_iobinding")
        return [self._results[name] for name in self._outputs]

    def get_outputs_as_ortvaluevector(self) -> list[OrtValue]:
        return self.get_outputs()

    def copy_outputs_to_cpu(self) -> list[Any]:
        with refusing:
            return [
                value.numpy().copy() if value.is_tensor() and value._device() == "cpu" else value._to_python()
                for value in self.get_outputs()
            ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()
