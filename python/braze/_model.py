"""Loading a model and running it."""

import contextlib
import json
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ._extension import c
from ._options import make_options
from ._turns import Turn

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


class Model:
    """A loaded model, made by `braze.load`. Any number of threads may run it at once, or in turn if it has state."""

    __module__ = "braze"

    def __init__(self, handle: c.Handle) -> None:
        self._handle = handle
        self._contexts: weakref.WeakValueDictionary[int, c.Handle] = weakref.WeakValueDictionary()
        self._info = json.loads(c.model_info(handle))
        self._input_types = {entry["name"]: entry["type"] for entry in self._info["inputs"]}
        sources = {name: c.model_state_source(handle, name) for name in self._input_types}
        self._state = frozenset(name for name, source in sources.items() if source is not None)
        self._outputs = tuple(entry["name"] for entry in self._info["outputs"] if entry["name"] not in sources.values())
        # A state belongs to the model, whichever thread runs it. Without one, each thread has a context.
        self._home = types.SimpleNamespace() if self._state else threading.local()
        self._turn = Turn()

    @property
    def device(self) -> str:
        """Such as "cpu (AVX2, 8 threads)" or "cuda:0 (NVIDIA H200)"."""
        return c.model_device(self._handle)

    @property
    def input_names(self) -> tuple[str, ...]:
        """In the file's order, with those that have a default value."""
        return tuple(self._input_types)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Without those that become state."""
        return self._outputs

    def run(self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None) -> dict[str, Any]:
        """Gives `outputs` by name, or else `output_names`: on the GPU if an input is there, or as NumPy arrays."""
        given = inputs if type(inputs) is dict else self._as_dict(inputs)
        wanted = self._outputs if outputs is None else tuple(outputs)
        if not self._state:
            return c.run(self._context(), given, wanted, self._input_types, self._state, False)
        with self._turn.lock:
            return c.run(self._context(), given, wanted, self._input_types, self._state, False)

    def cancel(self) -> None:
        """Makes the runs that other threads have in progress raise `CancelledError`."""
        for reference in self._contexts.valuerefs():
            c.context_cancel(reference())

    def reset(self) -> None:
        """Empties the state, so that the next run starts afresh. Plans are kept."""
        with self._turn.lock:
            c.context_reset(self._context())

    def clone(self) -> "Model":
        """Another model with the same weights in the same memory, and an empty state of its own."""
        return Model(self._handle)

    def _as_dict(self, inputs: object) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            raise c.Error(f"the inputs are a {type(inputs).__name__}; expected a dict with keys {self.input_names}")
        return dict(inputs)

    def gradients(
        self, inputs: Mapping[str, object], output_gradients: Mapping[str, object], wrt: str | Iterable[str]
    ) -> dict[str, Any]:
        """The gradient of the sum of each output times its gradient, for each input or weight that `wrt` names."""
        names = [wrt] if isinstance(wrt, str) else list(wrt)
        if not isinstance(output_gradients, Mapping):
            raise c.Error(f"the output gradients are a {type(output_gradients).__name__}; expected a dict")
        streams: set[int] = set()
        seeds = [self._input_value(name, data, streams) for name, data in output_gradients.items()]
        with self._turn.lock if self._state else contextlib.nullcontext():
            context = self._context()
            with self._bind(inputs, streams, context, c.context_set_input, c.context_follow) as place:
                found = c.context_gradients(context, output_gradients, seeds, names, place)
        return {name: c.from_value(value) for name, value in zip(names, found, strict=True)}

    @contextlib.contextmanager
    def _bind(
        self,
        inputs: Mapping[str, object],
        other_streams: set[int],
        target: c.Handle,
        set_input: Callable[[c.Handle, str, c.Handle | None], None],
        follow: Callable[[c.Handle, int], None],
    ) -> Iterator[int]:
        """Sets the inputs of a context or a trainer for a while, and has it follow their streams and `other_streams`.

        Gives the place for results: the GPU if an input is there.
        """
        streams: set[int] = set()
        bound: dict[str, c.Handle] = {}
        try:
            for name, data in self._as_dict(inputs).items():
                value = self._input_value(name, data, streams)
                set_input(target, name, value)
                bound[name] = value
            for stream in streams | other_streams:
                follow(target, stream)
            yield c.ON_DEVICE if streams else c.ON_HOST
        finally:
            for name in bound:
                set_input(target, name, None)

    def _input_value(self, name: str, data: object, streams: set[int]) -> c.Handle:
        return c.input_value(name, data, self._input_types.get(name), streams)

    def _context(self) -> c.Handle:
        context: c.Handle | None = getattr(self._home, "context", None)
        if context is None:
            context = self._home.context = c.context_create(self._handle)
            self._contexts[id(context)] = context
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
        return Model(c.model_load(os.fsencode(path), options))
    if isinstance(path, bytes | bytearray | memoryview):
        return Model(c.model_load_bytes(bytes(path), options))
    raise c.Error(f"the model is a {type(path).__name__}; expected a path, or bytes such as SerializeToString() gives")
