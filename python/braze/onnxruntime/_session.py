"""InferenceSession."""

import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._extension import Error, c
from .._model import Source
from .._values import dtype_named
from ._binding import IOBinding
from ._description import ModelMetadata, NodeArg, held_by, metadata_of, node_arg
from ._enums import OrtAllocatorType, OrtMemType
from ._errors import Fail, InvalidArgument, MissingInputs, Refusal, status_of, translated
from ._loading import Loader
from ._options import RunOptions, SessionOptions
from ._profile import Profile
from ._providers import CPU, Choices, Provider, read_choices
from ._values import OrtMemoryInfo, OrtValue

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Result = TypeVar("_Result")
_NO_STATE: frozenset[str] = frozenset()


class InferenceSession:
    """Stands in for onnxruntime.InferenceSession. Without `providers` it uses a GPU if there is one."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        """With `enable_fallback=0`, malformed providers are an error. Other keywords, such as `disabled_optimizers`,
        only tune onnxruntime.
        """
        # Packages read onnxruntime's _model_path, _model_bytes and _providers.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fsdecode(path_or_bytes)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model_bytes = bytes(path_or_bytes)
        else:
            raise TypeError(f"the model is a {type(path_or_bytes).__name__}; expected a path or bytes")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is a {type(sess_options).__name__}; expected SessionOptions")
        options = self._sess_options = sess_options._snapshot() if sess_options else SessionOptions()
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        try:
            choices = read_choices(providers, provider_options)
        except ValueError as error:
            if not kwargs.get("enable_fallback", True):
                raise
            warnings.warn(f"using {CPU}, because {error}", stacklevel=2)
            choices = {CPU: {}}
        self._load(choices)
        if self._profile:
            self._profile.record("session_initialization", self._profile.start_ns)

    def _load(self, choices: Choices) -> None:
        source = self._model_bytes or b"" if self._model_path is None else self._model_path
        model, self._provider_options = Loader(source, self._sess_options).load(
            choices or self._sess_options._providers
        )
        self._model, self._providers = model, list(self._provider_options)
        sizes, ports = self._sess_options._sizes_by_name, model.inputs
        self._inputs_meta = [node_arg(port, sizes) for port in ports if not port.has_default]
        self._overridable_initializers = [node_arg(port, sizes) for port in ports if port.has_default]
        self._outputs_meta = [node_arg(port, sizes) for port in model.outputs]
        self._output_types = {arg.name: arg.type for arg in self._outputs_meta}
        self._tensors = {port.name: held_by(port) for port in ports if held_by(port).kind == "tensor"}
        self._overridden = {
            port.name: node_arg(port, sizes).shape for port in ports if sizes.keys() & set(held_by(port).shape or ())
        }
        self._optional = [arg.name for arg in self._inputs_meta if arg.type.startswith("optional")]
        self._required = {arg.name for arg in self._inputs_meta} - set(self._optional)
        self._is_plain = not (self._profile or self._overridden or self._optional)
        stream = self._provider_options[self._providers[0]].get("user_compute_stream")
        self._streams = frozenset() if len(self._providers) == 1 else frozenset([0, int(stream or 0)])

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_modelmeta(self) -> ModelMetadata:
        return metadata_of(self._model)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self._memory_info()] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [self._memory_info()] * len(self._outputs_meta)

    def _memory_info(self) -> OrtMemoryInfo:
        kind, _, index = self._model.device.split()[0].partition(":")
        return OrtMemoryInfo(kind.title(), OrtAllocatorType.ORT_ARENA_ALLOCATOR, int(index or 0), OrtMemType.DEFAULT)

    def get_providers(self) -> list[str]:
        """The one in use, and then the CPU's, which onnxruntime always lists."""
        return self._providers

    def get_provider_options(self) -> Choices:
        return self._provider_options

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Loads the model again."""
        self._load(read_choices(providers, provider_options))

    def disable_fallback(self) -> None:
        """A run that fails on a GPU is never repeated on the CPU."""

    def enable_fallback(self) -> None:
        """Changes nothing, as `disable_fallback` says."""

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """These only tune onnxruntime."""

    def end_profiling(self) -> str:
        """Writes the trace and gives its path, or gives "" if there is none."""
        profile, self._profile = self._profile, None
        return profile.write() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the outputs named, or all for None."""
        model = self._model
        if self._is_plain and c.are_arrays(input_feed) and type(output_names) is not str:
            names = tuple(output_names) if output_names else model._outputs
            try:
                if run_options is None:
                    return c.run(model._context(), input_feed, names, model._input_types, _NO_STATE, True)
                if type(run_options) is RunOptions:
                    return run_options._run(
                        c.run, model._context(), input_feed, names, model._input_types, _NO_STATE, True
                    )
            except Error as error:
                if status_of(error) not in (None, c.BAD_INPUT):
                    raise translated(error) from None
        # From here on, what onnxruntime is lenient about is mended, and what is wrong gets its exception.
        return self._call(self._run_on_data, run_options, input_feed, self._known_outputs(output_names))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._known_outputs(output_names)
        self._check_presence(input_dict_ort_values)
        results = self._call(self._run_on_values, run_options, input_dict_ort_values, dict.fromkeys(names, c.ON_HOST))
        return [results[name] for name in names]

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        if not iobinding._outputs:
            raise Refusal("the IOBinding has no output")
        try:
            iobinding._results = self._call(self._run_on_values, run_options, iobinding._inputs, iobinding._outputs)
        except Error as error:
            raise Refusal(*error.args) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on the session's own thread, and there calls `callback(outputs, user_data, message)`.

        The message is empty after a success, and the outputs are after a failure.
        """
        self._check_presence(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            try:
                callback(outputs, user_data, message)
            except Exception as error:  # a future would keep it to itself
                sys.excepthook(type(error), error, error.__traceback__)

        self._worker.submit(work)

    @functools.cached_property
    def _worker(self) -> "Executor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "braze")

    def _known_outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        if isinstance(names, str) or not all(isinstance(name, str) for name in names or ()):
            raise TypeError(f"the output names are {names!r}; expected a list of str, or None")
        for name in names or ():
            if name not in self._output_types:
                raise InvalidArgument(f'no output is named "{name}": the model has {", ".join(self._output_types)}')
        return tuple(names) if names else self._model._outputs

    def _check_presence(self, feed: Mapping[str, object]) -> None:
        if not feed.keys() >= self._required:
            raise MissingInputs(f"the inputs {sorted(self._required - feed.keys())} are missing from {list(feed)}")

    def _feed(self, given: Mapping[str, object]) -> dict[str, object]:
        self._check_presence(given)
        feed: dict[str, object] = dict.fromkeys(self._optional)
        for name, data in given.items():
            if data is not None:
                feed[name] = self._input_from(name, data)
            elif name in self._required:
                raise Fail(f'the input "{name}" is None, but it is not optional')
        return feed

    def _input_from(self, name: str, data: Any) -> object:
        """onnxruntime takes nested lists for a tensor, and an array of one element for a scalar."""
        declared = self._tensors.get(name)
        if declared and declared.dtype and isinstance(data, list):
            try:
                data = np.array(data, dtype_named(declared.dtype))
            except (ValueError, TypeError, OverflowError) as error:
                raise Refusal(f'the input "{name}" is no tensor of {declared.dtype}: {error}') from None
        if declared and declared.shape == () and isinstance(data, np.ndarray) and data.size == 1:
            data = data.reshape(())
        if name in self._overridden:
            shape, sizes = data.shape() if isinstance(data, OrtValue) else np.shape(data), self._overridden[name]
            if any(isinstance(size, int) and size != found for found, size in zip(shape, sizes, strict=False)):
                raise InvalidArgument(f'the input "{name}" has shape {list(shape)}, but the session expects {sizes}')
        return data._handle if isinstance(data, OrtValue) else data

    def _call(self, function: Callable[..., _Result], options: RunOptions | None, *arguments: object) -> _Result:
        """Calls `function` with this thread's context, as one run that `options` can stop."""
        if options is not None and not isinstance(options, RunOptions):
            raise TypeError(f"run_options is a {type(options).__name__}; expected RunOptions")
        start = time.time_ns() if self._profile else 0
        try:
            context = self._model._context()
            result = function(context, *arguments) if options is None else options._run(function, context, *arguments)
        except Error as error:
            raise translated(error) from None
        if self._profile:
            self._profile.record("model_run", start)
        return result

    def _run_on_data(self, context: c.Handle, inputs: Mapping[str, object], names: tuple[str, ...]) -> list[Any]:
        feed = self._feed(inputs)
        if self._streams:
            self._follow(context, [value for value in inputs.values() if isinstance(value, OrtValue)])
        return c.run(context, feed, names, self._model._input_types, _NO_STATE, True)

    def _follow(self, context: c.Handle, values: Iterable[OrtValue]) -> None:
        for stream in self._streams.union(*(value._streams for value in values)):
            c.context_follow(context, stream)

    def _run_on_values(
        self, context: c.Handle, inputs: Mapping[str, OrtValue], outputs: Mapping[str, OrtValue | int]
    ) -> dict[str, OrtValue]:
        """Each of `outputs` is the value to write into, or the place for a new one."""
        if not self._is_plain:
            feed = self._feed(inputs).items()
            inputs = dict(inputs) | {
                name: OrtValue(c.input_value(name, None, None, set())) for name, data in feed if data is None
            }
        if self._streams:
            self._follow(context, inputs.values())
        bound: list[tuple[Callable[[c.Handle, str, None], None], str]] = []
        try:
            for name, value in inputs.items():
                c.context_set_input(context, name, value._handle)
                bound.append((c.context_set_input, name))
            for name, target in outputs.items():
                if isinstance(target, OrtValue):
                    c.context_set_output(context, name, target._handle)
                    bound.append((c.context_set_output, name))
            c.context_run(context)
            results = {}
            for name, target in outputs.items():
                results[name] = (
                    target
                    if isinstance(target, OrtValue)
                    else OrtValue(c.context_get_output(context, name, target), self._output_types[name])
                )
            return results
        finally:
            for set_port, name in bound:
                set_port(context, name, None)
