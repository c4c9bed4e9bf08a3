"""onnxruntime's exceptions. Each is also a `braze.Error`, so a program may catch either."""

from typing import Any, ClassVar, NoReturn

from .._extension import Error, c


class _StatusError(Error):
    status: ClassVar[str]

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {super().__str__()}"


class Fail(_StatusError):
    status = "1 : FAIL"


class InvalidArgument(_StatusError):
    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_StatusError):
    status = "3 : NO_SUCHFILE"


class NoModel(_StatusError):
    status = "4 : NO_MODEL"


class EngineError(_StatusError):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_StatusError):
    status = "6 : RUNTIME_EXCEPTION"


class InvalidProtobuf(_StatusError):
    status = "7 : INVALID_PROTOBUF"


class ModelLoaded(_StatusError):
    status = "8 : MODEL_LOADED"


class NotImplemented(_StatusError):
    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_StatusError):
    status = "10 : INVALID_GRAPH"


class EPFail(_StatusError):
    status = "11 : EP_FAIL"


class ModelLoadCanceled(_StatusError):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(_StatusError):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(_StatusError):
    status = "14 : NOT_FOUND"


class DeviceReset(_StatusError):
    status = "15 : DEVICE_RESET"


class MissingInputs(Error, ValueError):
    """Where onnxruntime raises a plain ValueError."""


class Refusal(Error, RuntimeError):
    """Where onnxruntime raises a plain RuntimeError."""


def status_of(error: Error) -> int | None:
    """The library's status, or None for a failure that never reached it, such as an input of an unknown class."""
    return getattr(error, "_status", None)


def translated(error: Error) -> Error:
    """onnxruntime's exception for a failure of the library."""
    kinds: dict[int | None, type[Error]] = {
        None: Refusal,
        c.BAD_ARGUMENT: InvalidArgument,
        c.BAD_INPUT: InvalidArgument,
        c.UNSUPPORTED: NotImplemented,
        c.DEVICE_FAILED: EPFail,
    }
    if isinstance(error, _StatusError | MissingInputs | Refusal):
        return error
    return kinds.get(status_of(error), Fail)(str(error))


def lack(feature: str) -> NoReturn:
    raise NotImplemented(f"{feature} is not available: this is Braze, standing in for onnxruntime")  # noqa: F901


class Lacking(type):
    """Makes a class that can be imported and named in annotations, and that fails when it is used."""

    def __call__(cls, *arguments: object, **keywords: object) -> NoReturn:
        lack(cls.__name__)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls
