"""Finds libbraze.so and declares the functions of braze.h."""

import ctypes
import os
from collections.abc import Callable, Iterable
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from . import _interrupts

TENSOR, SEQUENCE, MAP, NONE = range(4)
ON_HOST, ON_DEVICE = range(2)
NO_DEVICE, CANCELLED = 6, 9


class Error(Exception):
    """Any failure of Braze. The message says what was found and what was expected."""

    __module__ = "braze"


class NoDeviceError(Error):
    """The device, or a library that it needs, is missing."""


class CancelledError(Error):
    """A run was stopped by `Model.cancel`, or by its time limit."""

    __module__ = "braze"


def _find() -> Path:
    package = Path(__file__).resolve().parent
    build = Path(os.environ.get("BRAZE_BUILD") or package.parent.parent / "build")
    for folder in (package, build):
        if (folder / "libbraze.so").exists():
            return folder / "libbraze.so"
    raise ImportError(f"libbraze.so is in neither {package} nor {build}; run `make`, or `pip install .`")


# Calls that may take long release the GIL. The rest keep it, since taking it back can cost a thread its turn.
_releasing = ctypes.CDLL(str(_find()))
_holding = ctypes.PyDLL(_releasing._name)


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    function = library[f"braze_{name}"]
    function.restype = result
    function.argtypes = arguments
    return function


_OUT = POINTER(c_void_p)
_version = _declare(_holding, "version", c_char_p)
_last_error = _declare(_holding, "last_error", c_char_p)
options_create = _declare(_holding, "options_create", c_int, _OUT)
options_set = _declare(_holding, "options_set", c_int, c_void_p, c_char_p, c_char_p)
options_free = _declare(_holding, "options_free", None, c_void_p)
model_load = _declare(_releasing, "model_load", c_int, c_char_p, c_void_p, _OUT)
model_load_bytes = _declare(_releasing, "model_load_bytes", c_int, c_char_p, c_size_t, c_void_p, _OUT)
model_free = _declare(_releasing, "model_free", None, c_void_p)
model_device = _declare(_holding, "model_device", c_char_p, c_void_p)
model_info = _declare(_holding, "model_info", c_char_p, c_void_p)
model_state_source = _declare(_holding, "model_state_source", c_char_p, c_void_p, c_char_p)
context_create = _declare(_releasing, "context_create", c_int, c_void_p, _OUT)
context_free = _declare(_releasing, "context_free", None, c_void_p)
context_set_input = _declare(_holding, "context_set_input", c_int, c_void_p, c_char_p, c_void_p)
context_run = _declare(_releasing, "context_run", c_int, c_void_p)
context_enqueue = _declare(_releasing, "context_enqueue", c_int, c_void_p, c_void_p)
context_wait = _declare(_releasing, "context_wait", c_int, c_void_p)
context_reset = _declare(_releasing, "context_reset", None, c_void_p)
context_cancel = _declare(_holding, "context_cancel", None, c_void_p)
context_watch = _declare(_holding, "context_watch", None, c_void_p, c_void_p, c_void_p)
context_get_output = _declare(_releasing, "context_get_output", c_int, c_void_p, c_char_p, c_int, _OUT)
_NAMES, _VALUES = POINTER(c_char_p), POINTER(c_void_p)
context_gradients = _declare(
    _releasing, "context_gradients", c_int, c_void_p, c_size_t, _NAMES, _VALUES, c_size_t, _NAMES, c_int, _VALUES
)
trainer_create = _declare(_releasing, "trainer_create", c_int, c_void_p, _NAMES, _OUT)
trainer_free = _declare(_releasing, "trainer_free", None, c_void_p)
trainer_set_input = _declare(_holding, "trainer_set_input", c_int, c_void_p, c_char_p, c_void_p)
trainer_step = _declare(_releasing, "trainer_step", c_int, c_void_p, c_void_p, POINTER(c_double))
trainer_evaluate = _declare(_releasing, "trainer_evaluate", c_int, c_void_p, c_void_p, POINTER(c_double))
trainer_steps = _declare(_holding, "trainer_steps", c_int64, c_void_p)
trainer_untrained_name = _declare(_holding, "trainer_untrained_name", c_char_p, c_void_p, c_size_t)
rank = _declare(_holding, "rank", c_int)
rank_count = _declare(_holding, "rank_count", c_int)
trainer_save = _declare(_releasing, "trainer_save", c_int, c_void_p, c_char_p)
trainer_save_checkpoint = _declare(_releasing, "trainer_save_checkpoint", c_int, c_void_p, c_char_p)
trainer_load_checkpoint = _declare(_releasing, "trainer_load_checkpoint", c_int, c_void_p, c_char_p)
workspace_create = _declare(_releasing, "workspace_create", c_int, c_void_p, _OUT)
workspace_free = _declare(_releasing, "workspace_free", None, c_void_p)
workspace_feed = _declare(_releasing, "workspace_feed", c_int, c_void_p, c_char_p, c_void_p)
workspace_fetch = _declare(_releasing, "workspace_fetch", c_int, c_void_p, c_char_p, c_int, c_int, _OUT)
workspace_run = _declare(_releasing, "workspace_run", c_int, c_void_p, c_char_p)
workspace_run_bytes = _declare(_releasing, "workspace_run_bytes", c_int, c_void_p, c_char_p, c_size_t)
workspace_cancel = _declare(_holding, "workspace_cancel", None, c_void_p)
workspace_watch = _declare(_holding, "workspace_watch", None, c_void_p, c_void_p, c_void_p)
workspace_blob_name = _declare(_holding, "workspace_blob_name", c_char_p, c_void_p, c_size_t)
workspace_counter_name = _declare(_holding, "workspace_counter_name", c_char_p, c_void_p, c_size_t)
job_create = _declare(_holding, "job_create", c_int, _OUT)
job_free = _declare(_holding, "job_free", None, c_void_p)
job_add = _declare(_holding, "job_add", c_int, c_void_p, c_char_p, c_char_p)
job_node = _declare(_holding, "job_node", c_char_p, c_void_p, c_size_t)
job_net = _declare(_holding, "job_net", c_char_p, c_void_p, c_char_p, c_size_t)
job_run = _declare(_releasing, "job_run", c_int, c_void_p, c_void_p)
graph_load = _declare(_releasing, "graph_load", c_int, c_char_p, c_void_p, _OUT)
graph_load_bytes = _declare(_releasing, "graph_load_bytes", c_int, c_char_p, c_size_t, c_void_p, _OUT)
graph_free = _declare(_holding, "graph_free", None, c_void_p)
graph_set_weight = _declare(_holding, "graph_set_weight", c_int, c_void_p, c_char_p, c_void_p)
graph_describe = _declare(_releasing, "graph_describe", c_int, c_void_p, _NAMES, POINTER(c_char_p))
graph_save = _declare(_releasing, "graph_save", c_int, c_void_p, c_char_p, _NAMES)
value_wrap = _declare(_holding, "value_wrap", c_int, c_int, c_size_t, POINTER(c_int64), c_void_p, _OUT)
value_group = _declare(_holding, "value_group", c_int, c_int, c_size_t, POINTER(c_void_p), _OUT)
value_from_dlpack = _declare(_holding, "value_from_dlpack", c_int, c_void_p, _OUT)
value_to_dlpack = _declare(_holding, "value_to_dlpack", c_int, c_void_p, _OUT)
value_free = _declare(_holding, "value_free", None, c_void_p)
value_kind = _declare(_holding, "value_kind", c_int, c_void_p)
value_dtype = _declare(_holding, "value_dtype", c_int, c_void_p)
value_rank = _declare(_holding, "value_rank", c_size_t, c_void_p)
value_dims = _declare(_holding, "value_dims", POINTER(c_int64), c_void_p)
value_data = _declare(_holding, "value_data", c_void_p, c_void_p)
value_item = _declare(_holding, "value_item", c_void_p, c_void_p, c_size_t)


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    """Bytes that are not UTF-8 survive the way back through `encode`."""
    return data.decode("utf-8", "surrogateescape")


def names(texts: Iterable[str]) -> ctypes.Array[c_char_p]:
    """A C array of strings, ended by NULL."""
    encoded = [encode(text) for text in texts]
    return (c_char_p * (len(encoded) + 1))(*encoded)


def version() -> str:
    return decode(_version())


def check(status: int) -> None:
    if status:
        _interrupts.raise_pending()
        kind = {NO_DEVICE: NoDeviceError, CANCELLED: CancelledError}.get(status, Error)
        raise kind(_last_error().decode("utf-8", "replace"))


class Handle(c_void_p):
    """Owns the C object that `create` gives through its last argument, and whatever memory that object borrows."""

    borrowed: object = None

    def __init__(self, free: Callable[..., None], create: Callable[..., int], *arguments: object) -> None:
        self._free = free
        check(create(*arguments, self))

    def __del__(self) -> None:
        self._free(self)

    @classmethod
    def adopt(cls, free: Callable[..., None], address: int | None) -> "Handle":
        """Owns an object that exists already."""
        handle = cls(free, lambda _: 0)
        handle.value = address
        return handle
