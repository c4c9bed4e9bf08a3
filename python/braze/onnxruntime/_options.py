"""SessionOptions and RunOptions."""

import copy
import enum
import operator
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._extension import c
from ._enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, OrtExecutionProviderDevicePolicy
from ._errors import Fail, Refusal, lack
from ._providers import CPU, Choices, OrtEpDevice, read_choices
from ._values import OrtValue

_LONGEST_KEY = 1024
_Result = TypeVar("_Result")


class _Settings:
    """The attributes that the class has, each of its default's type, and entries of text under any key."""

    _entries: dict[str, str]

    def __setattr__(self, name: str, value: Any) -> None:
        default = None if name.startswith("_") else getattr(type(self), name)
        if isinstance(default, enum.Enum | str):
            if not isinstance(value, type(default)):
                raise TypeError(f"{name} is given {value!r}; expected a {type(default).__name__}")
        elif isinstance(default, bool):
            if isinstance(value, str):
                raise TypeError(f"{name} is given {value!r}; expected a bool")
            value = bool(value)
        elif isinstance(default, int):
            value = operator.index(value)
        super().__setattr__(name, value)

    def _add_entry(self, key: str, value: str) -> None:
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"found {key!r} and {value!r}; expected a key and a value of type str")
        if not 0 < len(key) <= _LONGEST_KEY:
            raise Refusal(f"the key has {len(key)} characters; expected 1 to {_LONGEST_KEY}")
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise Refusal(f"{type(self).__name__} has no entry with the key {key}")
        return self._entries[key]


@dataclass(eq=False)
class SessionOptions(_Settings):
    """What changes results or placement takes effect. What only tunes onnxruntime is kept, and changes nothing."""

    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    inter_op_num_threads = 0
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"
    use_per_session_threads = True

    def __post_init__(self) -> None:
        self._entries = {}
        self._providers: Choices = {}
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._initializers: dict[str, OrtValue] = {}
        self._required_initializers: list[str] = []
        self._files: dict[str, bytes] = {}
        self._is_cancelled = False

    def _snapshot(self) -> "SessionOptions":
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        return twin

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self._sizes_by_name[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        self._sizes_by_denotation[denotation.upper()] = operator.index(size)

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replaces the weight of that name, if the model has one."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        """Gives weights that the model keeps outside its file."""
        if len(names) != len(values):
            raise Refusal(f"found {len(names)} names, but {len(values)} values")
        self._initializers.update(zip(names, values, strict=True))
        self._required_initializers += names

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise Refusal(f"found {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(memoryview(buffer).cast("B")[:length])

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        self._providers |= read_choices([name], [options])

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /) -> None:
        if len(devices) != 1:
            lack(f"a session on {len(devices)} devices")
        self.add_provider(devices[0].ep_name, {**devices[0].ep_options, **options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        """A GPU is taken, if there is one, under the two policies that ask for it."""
        wants_gpu = policy in (type(policy).PREFER_GPU, type(policy).MAX_PERFORMANCE)
        self._providers = {} if wants_gpu else {CPU: {}}

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_load_cancellation_flag(self, value: bool, /) -> None:
        self._is_cancelled = value

    def register_custom_ops_library(self, path: str, /) -> None:
        lack(f"the library of custom operators {path}")


class RunOptions(_Settings):
    """`terminate` takes effect, from any thread."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False

    def __init__(self) -> None:
        self._entries = {}
        self._terminates = False
        self._running: set[c.Handle] = set()
        self._lock = threading.Lock()

    @property
    def terminate(self) -> bool:
        """While it is set, the runs that have these options fail."""
        return self._terminates

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminates = bool(value)
        if value and self._running:
            threading.Thread(target=self._cancel_runs, args=[set(self._running)], daemon=True).start()

    def _cancel_runs(self, contexts: set[c.Handle]) -> None:
        """Cancelling does nothing to a run that is still binding its inputs, so it is repeated."""
        while contexts:
            with self._lock:
                contexts &= self._running
                for context in contexts:
                    c.context_cancel(context)
            time.sleep(0.001)
            if not self._terminates:
                return

    def _run(self, function: Callable[..., _Result], context: c.Handle, *arguments: object) -> _Result:
        self._running.add(context)
        try:
            if self._terminates:
                raise Fail("the run was stopped, since its RunOptions have terminate set")
            return function(context, *arguments)
        finally:
            with self._lock:
                self._running.discard(context)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: object, /) -> None:
        lack("LoraAdapter")
