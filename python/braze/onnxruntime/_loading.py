"""From a session's arguments to a loaded model."""

import os
import re
import warnings
from pathlib import Path

from .._extension import Error, c
from .._model import Model
from .._options import make_options
from . import _errors
from ._environment import settings
from ._options import SessionOptions
from ._providers import CPU, DEVICES, Choices, device_for, provider_of

Source = str | bytes


def _stands_alone(data: bytes) -> bool:
    """Whether it is an ONNX file, which begins with its IR version, and has no external data."""
    try:
        c.graph_load_bytes(data, make_options())
    except Error:
        return False
    return data.startswith(b"\x08")


def _kind_of_lack(message: str) -> type[Error]:
    """Braze has all of ONNX's operators, so one that it lacks there does not exist. It may lack a contrib one."""
    first = re.search(r" unsupported operators?: ([^ ,;]*)( with )?", message)
    if not first or first[2] or first[1].startswith("com.microsoft."):
        return _errors.NotImplemented
    return _errors.InvalidGraph if first[1].startswith("ai.onnx.ml.") or "." not in first[1] else _errors.Fail


def _kind_of_unreadable(message: str) -> type[Error]:
    """Braze's reader also finds faults in the wiring, for which onnxruntime has other codes."""
    if "is given by no node" in message:
        return _errors.Fail if 'graph output "' in message else _errors.InvalidArgument
    return _errors.Fail if "is defined twice" in message or "has a cycle" in message else _errors.InvalidProtobuf


class Loader:
    """Holds the model as its options amend it: its file or its bytes, and the places of its external data."""

    def __init__(self, source: Source, options: SessionOptions) -> None:
        self._source, self._options = source, options
        self._files = dict(options._files)
        self._folder = options._entries.get("session.model_external_initializers_file_folder_path")
        self._needs_gpu = options._entries.get("session.disable_cpu_ep_fallback") == "1"
        if options._is_cancelled:
            raise _errors.ModelLoadCanceled("loading was cancelled, by set_load_cancellation_flag")
        if isinstance(source, str) and not Path(source).exists():
            raise _errors.NoSuchFile(f"{source}: there is no such file")
        if options._initializers or options._sizes_by_denotation:
            self._amend()

    def load(self, choices: Choices) -> tuple[Model, Choices]:
        """On the first provider that works, or else the CPU. Also gives the providers as a session lists them."""
        if self._needs_gpu and not choices:
            choices = {provider: {} for provider in DEVICES}
        try:
            model, provider = self._load_on_first(choices) if choices else (self._load("auto", {}), None)
            if self._options.optimized_model_filepath:
                self._save(self._options.optimized_model_filepath)
        except Error as error:
            raise self._translated(error) from None
        provider = provider or provider_of(model.device)
        if provider == CPU:
            return model, {CPU: {}}
        index = model.device.split()[0].partition(":")[2]
        return model, {provider: {"device_id": index, **choices.get(provider, {})}, CPU: {}}

    def _load_on_first(self, choices: Choices) -> tuple[Model, str]:
        refusals: list[str] = []
        for provider, own in [*choices.items(), (CPU, {})]:
            if provider not in DEVICES:
                refusals.append(f"{provider}: Braze has only {', '.join(DEVICES)}")
            elif provider != CPU or not self._needs_gpu:
                try:
                    model = self._load(device_for(provider, own), own)
                except c.NoDeviceError as error:
                    refusals.append(f"{provider}: {error}")
                    continue
                if refusals:
                    warnings.warn(f"using {provider}, because {'; '.join(refusals)}", stacklevel=5)
                return model, provider
        raise _errors.Fail("; ".join([*refusals, "session.disable_cpu_ep_fallback rules out the CPU"]))

    def _library_options(self, **more: object) -> c.Handle:
        options = make_options(external_data=self._folder, **more)
        for location, data in self._files.items():
            c.options_add_file(options, location, data)
        return options

    def _load(self, device: str, own: dict[str, str]) -> Model:
        given = self._options
        threads = given.intra_op_num_threads if given.use_per_session_threads else settings.shared_threads
        options = self._library_options(
            device=device,
            threads=max(threads, 0),
            deterministic=given.use_deterministic_compute,
            random_seed=settings.seed,
            precision="tf32" if own.get("use_tf32") in ("1", "True", "true") else None,
        )
        if isinstance(self._source, str):
            return Model(c.model_load(os.fsencode(self._source), options))
        return Model(c.model_load_bytes(self._source, options))

    def _graph(self) -> c.Handle:
        if isinstance(self._source, str):
            return c.graph_load(os.fsencode(self._source), self._library_options())
        return c.graph_load_bytes(self._source, self._library_options())

    def _save(self, path: str) -> None:
        """Braze optimises for the shapes of a run, so what it can write is the model itself."""
        if self._options._entries.get("session.save_model_format", "ORT" if path.endswith(".ort") else "") == "ORT":
            _errors.lack("writing the .ort format")
        try:
            data = self._bytes()
            if not _stands_alone(data):
                c.graph_save(self._graph(), os.fsencode(path), ["format", "onnx"])
            elif not (isinstance(self._source, str) and Path(path).exists() and Path(path).samefile(self._source)):
                Path(path).write_bytes(data)
        except OSError as error:
            raise _errors.Fail(str(error)) from None

    def _bytes(self) -> bytes:
        return Path(self._source).read_bytes() if isinstance(self._source, str) else self._source

    def _translated(self, error: Error) -> Error:
        """onnxruntime tells a file that does not parse from a graph that is wrong."""
        if _errors.status_of(error) == c.UNSUPPORTED:
            return _kind_of_lack(str(error))(str(error))
        if _errors.status_of(error) not in (c.BAD_MODEL, c.BAD_FILE):
            return _errors.translated(error)
        try:
            self._graph()
        except Error:
            return (_kind_of_unreadable(str(error)) if self._source else _errors.InvalidArgument)(str(error))
        return (_errors.InvalidGraph if _errors.status_of(error) == c.BAD_MODEL else _errors.Fail)(str(error))

    def _amend(self) -> None:
        """Writes the options' weights and sizes into the model. The weights that they replace need not be readable."""
        try:
            import onnx
            from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        except ImportError:
            _errors.lack("without the onnx package, giving initializers or sizes by denotation")
        if isinstance(self._source, str):
            self._folder = self._folder or str(Path(self._source).parent)
        try:
            model = onnx.load_from_string(self._bytes())
        except (DecodeError, OSError) as error:
            raise _errors.InvalidProtobuf(str(error)) from None
        weights = {weight.name: weight for weight in model.graph.initializer}
        for name in self._options._required_initializers:
            if name not in weights:
                raise _errors.Fail(f'the model has no initializer named "{name}"')
        for name, value in self._options._initializers.items():
            if name in weights:
                location = f"initializer-{len(self._files)}"
                self._files[location] = value.numpy().tobytes()
                weights[name].CopyFrom(onnx.TensorProto(name=name, data_type=value.element_type(), dims=value.shape()))
                weights[name].data_location = onnx.TensorProto.EXTERNAL
                weights[name].external_data.add(key="location", value=location)
        for dim in (dim for entry in model.graph.input for dim in entry.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") and dim.denotation.upper() in self._options._sizes_by_denotation:
                dim.dim_value = self._options._sizes_by_denotation[dim.denotation.upper()]
        self._source = model.SerializeToString()
