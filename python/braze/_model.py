"""Loading a model and running it."""

import contextlib
import ctypes
import json
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _interrupts, _values
from . import _library as c
from ._context import Context
from ._options import make_options

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


class Model:
    """A loaded model, made by `braze.load`. Any number of threads may run it at once, or in turn if it has state."""

    __module__ = "braze"

    def __init__(self, handle: c.Handle) -> None:
        self._handle = handle
        self._contexts: weakref.WeakValueDictionary[int, c.Handle] = weakref.WeakValueDictionary()
        self._info = json.loads(c.decode(c.model_info(handle)))
        self._input_types = {entry["name"]: entry["type"] for entry in self._info["inputs"]}
        sources = {name: c.model_state_source(handle, c.encode(name)) for name in self._input_types}
        self._state = {name for name, source in sources.items() if source is not None}
        outputs = ((entry["name"], c.encode(entry["name"])) for entry in self._info["outputs"])
        self._outputs = tuple((name, key) for name, key in outputs if key not in sources.values())
        # A state belongs to the model, whichever thread runs it. Without one, each thread has a context.
        self._home = types.SimpleNamespace() if self._state else threading.local()
        self._turn = threading.Lock()

    @property
    def device(self) -> str:
        """Such as "cpu (AVX2, 8 threads)" or "cuda:0 (NVIDIA H200)"."""
        return c.decode(c.model_device(self._handle))

    @property
    def input_names(self) -> tuple[str, ...]:
        """In the file's order, with those that have a default value."""
        return tuple(self._input_types)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Without those that become state."""
        return tuple(name for name, _ in self._outputs)

    def run(self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None) -> dict[str, Any]:
        """Gives `outputs` by name, or else `output_names`: on the GPU if an input is there, or as NumPy arrays."""
        if type(inputs) is not dict:
            self._check_mapping(inputs)
        wanted = self._outputs if outputs is None else [(name, c.encode(name)) for name in outputs]
        if not self._state:
            return self._own_context().run(inputs, wanted)
        with self._turn:
            context = self._own_context()
            c.context_watch(context, _interrupts.should_stop if _interrupts.reach_this_thread() else None, None)
            return context.run(inputs, wanted)

    def cancel(self) -> None:
        """Makes the runs that other threads have in progress raise `CancelledError`."""
        for reference in self._contexts.valuerefs():
            c.context_cancel(reference())

    def reset(self) -> None:
        """Empties the state, so that the next run starts afresh. Plans are kept."""
        with self._turn:
            c.context_reset(self._own_context())

    def clone(self) -> "Model":
        """Another model with the same weights in the same memory, and an empty state of its own."""
        return Model(self._handle)

    def _check_mapping(self, inputs: object) -> None:
        if not isinstance(inputs, Mapping):
            raise c.Error(f"the inputs are a {type(inputs).__name__}; expected a dict with keys {self.input_names}")

    def gradients(
        self, inputs: Mapping[str, object], output_gradients: Mapping[str, object], wrt: str | Iterable[str]
    ) -> dict[str, Any]:
        """The gradient of the sum of each output times its gradient, for each input or weight that `wrt` names."""
        names = [wrt] if isinstance(wrt, str) else list(wrt)
        if not isinstance(output_gradients, Mapping):
            raise c.Error(f"the output gradients are a {type(output_gradients).__name__}; expected a dict")
        seeds = [self._input_value(name, data) for name, data in output_gradients.items()]
        found = (ctypes.c_void_p * len(names))()
        context = self._context()
        with self._bind(inputs, c.context_set_input, context) as bound:
            place = c.ON_DEVICE if any(map(_values.is_on_gpu, bound)) else c.ON_HOST
            given = c.names(output_gradients), (ctypes.c_void_p * len(seeds))(*seeds)
            c.check(c.context_gradients(context, len(seeds), *given, len(names), c.names(names), place, found))
        values = [c.Handle.adopt(c.value_free, address) for address in found]
        return {name: _values.from_value(value, value, place) for name, value in zip(names, values, strict=True)}

    @contextlib.contextmanager
    def _bind(
        self, inputs: Mapping[str, object], set_input: Callable[..., int], target: c.Handle
    ) -> Iterator[Iterable[c.Handle]]:
        """Sets the inputs of a context or a trainer for a while."""
        self._check_mapping(inputs)
        bound: dict[bytes, c.Handle] = {}
        try:
            for name, data in inputs.items():
                key, value = c.encode(name), self._input_value(name, data)
                c.check(set_input(target, key, value))
                bound[key] = value
            yield bound.values()
        finally:
            for key in bound:
                set_input(target, key, None)

    def _input_value(self, name: str, data: object) -> c.Handle:
        return _values.input_value(name, data, self._input_types.get(name))

    def _own_context(self) -> Context:
        context: Context | None = getattr(self._home, "context", None)
        if context is None:
            context = self._home.context = Context(self._handle, self._input_types, self._state)
            self._contexts[id(context)] = context
            if _interrupts.reach_this_thread() and not self._state:
                c.context_watch(context, _interrupts.should_stop, None)
        return context

    def _context(self) -> c.Handle:
        """For calling the library directly."""
        context = self._own_context()
        context.unset_inputs()
        return context

    def _required_inputs(self) -> list[Any]:
        return [entry for entry in self._info["inputs"] if not entry["has_default"]]

    def __reduce__(self) -> str:
        raise TypeError("a braze.Model cannot be pickled or copied; load it again in the other process")

    def __repr__(self) -> str:
        return f"<braze.Model {', '.join(self.input_names)} -> {', '.join(self.output_names)} on {self.device}>"


def load(
    path: Source,
    *,
    device: str = "auto",
    threads: int | None = None,
    precision: str = "fp32",
    engines: str | Sequence[str] = (),
    node_engines: Mapping[str, str | Sequence[str]] | None = None,
    deterministic: bool = False,
    bounds: Mapping[str, int] | None = None,
    state: Mapping[str, str | None] | None = None,
    time_limit: float | None = None,
    memory_limit: int | str | None = None,
    tune: bool = False,
    cache: str | os.PathLike[str] | None = None,
    strict: bool = False,
    init: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Model:
    """Loads an ONNX model or a Caffe2 net from its bytes, or from a file, which may then change or go.

    device: "cpu", "cuda[:N]", "hip[:N]", "gpu", or "auto", which alone may settle for the CPU.
    threads: for the CPU; by default as many as this process may use.
    precision: "fp32", "tf32", "bf16" or "fp16". Inputs and outputs keep the model's own types.
    engines: names to prefer over the device's own order.
    node_engines: the same for single nodes, by name or by a pattern such as "conv*". These come first.
    deterministic: give the same bits on every run on this machine.
    bounds: the largest size of named input dimensions that vary, so that one plan serves them from the first run on.
    state: inputs that last from run to run, each with the output that replaces it, or None. A star stands for the
        same text on both sides, as in {"past_key_values.*": "present.*"}.
    time_limit: seconds after which a run raises `CancelledError`.
    memory_limit: the bytes, or a size such as "2G", that the model may take on the host, and again on a GPU.
    tune: measure the choices for each step that the cache has none for.
    cache: the file of measured choices and compiled kernels, or "off"; by default $BRAZE_CACHE, or in ~/.cache.
    strict: fail rather than fall back to an engine that is not among `engines`, or after a failed build.
    init: the init net or checkpoint that holds a Caffe2 net's weights.
    overwrite: let a Caffe2 Save replace a checkpoint that this net did not write.
    """
    options = make_options(
        device=device,
        threads=threads,
        precision=precision,
        engines=engines,
        node_engines=node_engines,
        deterministic=deterministic,
        bounds=bounds,
        state=state,
        time_limit=time_limit,
        memory_limit=memory_limit,
        tune=tune,
        cache=cache,
        strict=strict,
        init=init,
        overwrite=overwrite,
    )
    if isinstance(path, str | os.PathLike):
        return Model(c.Handle(c.model_free, c.model_load, os.fsencode(path), options))
    if isinstance(path, bytes | bytearray | memoryview):
        data = bytes(path)
        return Model(c.Handle(c.model_free, c.model_load_bytes, data, len(data), options))
    raise c.Error(f"the model is a {type(path).__name__}; expected a path, or bytes such as SerializeToString() gives")
