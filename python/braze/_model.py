"""Loading a model and running it."""

import contextlib
import json
import os
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from ._extension import c
from ._operators import Operator, add_operators
from ._options import make_options
from ._reports import text_of, words_of
from ._signature import Port, metadata_of, ports_of, properties_of
from ._turns import Turn

Source = str | os.PathLike[str] | bytes | bytearray | memoryview
_DLPACK_HOST = (1, 3, 11)  # plain memory, and that which CUDA or ROCm has pinned


def _writable(name: str, data: Any) -> object:
    """`data` in a form that the extension uses where it is. Otherwise the results would go into a copy."""
    if not hasattr(data, "__dlpack__"):
        raise c.Error(f'out "{name}" is a {type(data).__name__}; expected an array or a DLPack tensor')
    if not isinstance(data, np.ndarray):
        if data.__dlpack_device__()[0] not in _DLPACK_HOST:
            return data
        # A strided tensor is copied each time that it is converted, and so comes at two addresses.
        first, second = (c.input_value(name, data, None, set()) for _ in range(2))
        if c.value_data(first) != c.value_data(second):
            raise c.Error(f'out "{name}" must be contiguous')
        return first
    if not (data.flags.writeable and data.flags.c_contiguous and data.flags.aligned and data.dtype.isnative):
        raise c.Error(f'out "{name}" must be writable, contiguous, aligned, and in this machine\'s byte order')
    return data


class Model:
    """A loaded model, made by `braze.load`. Any number of threads may run it at once, or in turn if it has state."""

    __module__ = "braze"

    def __init__(self, handle: c.Handle, extra_outputs: tuple[str, ...] = (), operators: object = None) -> None:
        self._handle = handle
        self._extra_outputs = extra_outputs
        self._operators = operators  # which the library only borrows
        self._contexts: weakref.WeakValueDictionary[int, c.Handle] = weakref.WeakValueDictionary()
        self._info = json.loads(c.model_info(handle))
        self._input_types = {entry["name"]: entry["type"] for entry in self._info["inputs"]}
        sources = {name: c.model_state_source(handle, name) for name in self._input_types}
        self._state = frozenset(name for name, source in sources.items() if source is not None)
        self._outputs = tuple(entry["name"] for entry in self._info["outputs"] if entry["name"] not in sources.values())
        self._outputs = tuple(dict.fromkeys(self._outputs + extra_outputs)) if extra_outputs else self._outputs
        # A state belongs to the model, whichever thread runs it. Without one, each thread has a context.
        self._home = types.SimpleNamespace() if self._state else threading.local()
        self._turn = Turn()
        if extra_outputs:
            self._context()  # so that a wrong name fails now

    @property
    def device(self) -> str:
        """Such as "cpu (AVX2, 8 threads)" or "cuda:0 (NVIDIA H200)"."""
        return c.model_device(self._handle)

    @property
    def device_notice(self) -> str:
        """Why the device "auto" took the CPU; otherwise empty."""
        return c.model_device_notice(self._handle)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each input's name, its declared type and shape, and whether it has a default."""
        return ports_of(self._handle, self._info["inputs"], True)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The same for the outputs that the file declares."""
        return ports_of(self._handle, self._info["outputs"], False)

    @property
    def metadata(self) -> dict[str, str]:
        """What the file says of itself: its producer, names, descriptions and version."""
        return metadata_of(self._handle)

    @property
    def properties(self) -> dict[str, str]:
        """The keys and values that the model's author added, such as class labels."""
        return properties_of(self._handle)

    @property
    def input_names(self) -> tuple[str, ...]:
        """In the file's order, with those that have a default value."""
        return tuple(self._input_types)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Without those that become state."""
        return self._outputs

    @property
    def plan_count(self) -> int:
        """How many plans its runs have made so far. It stops growing once they cover the sizes that come."""
        return c.model_plan_count(self._handle)

    def run(
        self,
        inputs: Mapping[str, object],
        outputs: Iterable[str] | None = None,
        *,
        out: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """Gives `outputs` by name, or else `output_names`: on the GPU if an input is there, or as NumPy arrays.

        out: arrays or DLPack tensors to write outputs into, by name. The result has these in place of new ones.
        """
        given = inputs if type(inputs) is dict else self._as_dict(inputs)
        wanted = self._outputs if outputs is None else tuple(outputs)
        if out is not None:
            return self._run_into(given, wanted, out)
        if not self._state:
            return c.run(self._context(), given, wanted, self._input_types, self._state, False)
        with self._turn.lock:
            return c.run(self._context(), given, wanted, self._input_types, self._state, False)

    def _run_into(self, inputs: dict[str, Any], wanted: tuple[str, ...], out: Mapping[str, object]) -> dict[str, Any]:
        if not isinstance(out, Mapping):
            raise c.Error(f"out is a {type(out).__name__}; expected a dict with keys among {self.output_names}")
        streams: set[int] = set()
        targets = {name: c.input_value(name, _writable(name, data), None, streams) for name, data in out.items()}
        others, bound = tuple(name for name in wanted if name not in targets), []
        with self._turn.lock if self._state else contextlib.nullcontext():
            context = self._context()
            try:
                for name, target in targets.items():
                    c.context_set_output(context, name, target)
                    bound.append(name)
                for stream in streams:
                    c.context_follow(context, stream)
                results = c.run(context, inputs, others, self._input_types, self._state, False)
            finally:
                for name in bound:
                    c.context_set_output(context, name, None)
        return dict.fromkeys(wanted) | results | dict(out)

    @overload
    def plan(self, inputs: Mapping[str, object], *, format: Literal["json"] = "json") -> dict[str, Any]: ...
    @overload
    def plan(self, inputs: Mapping[str, object], *, format: Literal["text", "dot"]) -> str: ...
    def plan(self, inputs: Mapping[str, object], *, format: str = "json") -> dict[str, Any] | str:
        """Runs once, and gives each step's engine and choice as `braze plan` does: as a dict, or as text."""
        text = self._report("plan", inputs, runs_first=True, format=format)
        return dict(json.loads(text)) if format == "json" else text

    def profile(self, inputs: Mapping[str, object], *, trace: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Times each step, and gives the "steps" and "totals" of `braze bench`. `trace` is a file for Perfetto."""
        return dict(json.loads(self._report("profile", inputs, runs_first=True, format="json", trace=trace)))

    def tune(self, inputs: Mapping[str, object], *, budget: float | None = None) -> dict[str, Any]:
        """Measures the choices for each step, for about `budget` seconds, and keeps the winners in the cache."""
        return dict(json.loads(self._report("tune", inputs, runs_first=False, format="json", budget=budget)))

    def verify(self, inputs: Mapping[str, object], *, tolerance: float | None = None) -> str:
        """Compares the outputs with the reference engine's. If they differ, the error tells where and why."""
        return self._report("verify", inputs, runs_first=False, tolerance=tolerance)

    def _report(self, name: str, inputs: Mapping[str, object], runs_first: bool, **settings: object) -> str:
        """In a context of its own, so that no state moves on."""
        context = self._new_context()
        with self._bind(inputs, set(), context, c.context_set_input, c.context_follow):
            if runs_first:
                c.context_run(context)
            return text_of(c.context_report, context, name, words_of(**settings))

    def cancel(self) -> None:
        """Makes the runs that other threads have in progress raise `CancelledError`."""
        for reference in self._contexts.valuerefs():
            c.context_cancel(reference())

    def reset(self) -> None:
        """Empties the state, so that the next run starts afresh. Plans are kept."""
        with self._turn.lock:
            c.context_reset(self._context())

    def truncate(self, length: int) -> None:
        """Cuts each KV cache back to its first `length` positions."""
        with self._turn.lock:
            c.context_truncate(self._context(), length)

    def clear_row(self, row: int) -> None:
        """Fills one row of the batch with zeros, in all the state."""
        with self._turn.lock:
            c.context_set_row(self._context(), row, None, 0)

    def set_row(self, row: int, source: "Model", source_row: int = 0) -> None:
        """Replaces one row of the batch, in all the state, by a row of `source`: this model, or a clone."""
        if not isinstance(source, Model):
            raise c.Error(f"the source is a {type(source).__name__}; expected this model or a clone of it")
        first, second = sorted((self, source), key=id)  # so that two threads cannot wait for each other
        with first._turn.lock, second._turn.lock:
            c.context_set_row(self._context(), row, source._context(), source_row)

    def clone(self) -> "Model":
        """Another model with the same weights in the same memory, and an empty state of its own."""
        return Model(self._handle, self._extra_outputs, self._operators)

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
            context = self._home.context = self._new_context()
        return context

    def _new_context(self) -> c.Handle:
        context = c.context_create(self._handle)
        self._contexts[id(context)] = context
        for name in self._extra_outputs:
            c.context_add_output(context, name)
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
    external_data: str | os.PathLike[str] | Mapping[str, bytes | bytearray | memoryview] | None = None,
    operators: Mapping[str, Operator] | None = None,
    extra_outputs: Iterable[str] = (),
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
    external_data: the folder of an ONNX model's external data, or the contents of its files by their names.
    operators: functions for operators, such as {"my.domain.Halve": lambda x: x / 2}. Attributes come as keywords.
    extra_outputs: values inside the graph to give as outputs too.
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
        external_data=None if isinstance(external_data, Mapping) else external_data,
    )
    files = {name: bytes(data) for name, data in external_data.items()} if isinstance(external_data, Mapping) else {}
    for name, data in files.items():
        c.options_add_file(options, name, data)
    functions = add_operators(options, operators or {})
    if isinstance(path, str | os.PathLike):
        handle = c.model_load(os.fsencode(path), options)
    elif isinstance(path, bytes | bytearray | memoryview):
        handle = c.model_load_bytes(bytes(path), options)
    else:
        found = type(path).__name__
        raise c.Error(f"the model is a {found}; expected a path, or bytes such as SerializeToString() gives")
    return Model(handle, (extra_outputs,) if isinstance(extra_outputs, str) else tuple(extra_outputs), functions)
