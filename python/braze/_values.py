"""What the extension needs from Python to convert values: NumPy's types, DeviceTensor, and the unusual inputs."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._extension import c

_DLPACK_CPU = (1, 0)
TYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  (teaches NumPy the names)
    return np.dtype(name)


def dtype_numbered(number: int) -> np.dtype[Any]:
    return dtype_named(TYPE_NAMES[number])


class _TypeNumbers(dict[np.dtype[Any], int]):
    """The braze_dtype of each NumPy type."""

    def __missing__(self, dtype: np.dtype[Any]) -> int:
        if dtype.kind in "OSUT":
            return c.STRING  # not kept, as each length of text is another type
        for number, name in TYPE_NAMES.items():
            if name == dtype.name:
                return self.setdefault(dtype, number)
        raise c.Error(f"{dtype} is not a supported element type")


type_numbers = _TypeNumbers()


def _stream_owner(address: int) -> object:
    """CuPy destroys a stream with its last reference, and its arrays hold none. PyTorch's and JAX's streams last."""
    cupy = sys.modules.get("cupy")
    current = cupy.cuda.get_current_stream() if cupy else None
    return current if current is not None and current.ptr == address else None


class DeviceTensor:
    """An output that stayed on the GPU. Give it to `torch.from_dlpack` or its like, or to another run."""

    __module__ = "braze"

    def __init__(self, value: c.Handle) -> None:
        self._value = value

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions."""
        return c.value_dims(self._value)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type, as NumPy or ml_dtypes has it."""
        return dtype_numbered(c.value_dtype(self._value))

    def __dlpack_device__(self) -> tuple[int, int]:
        """DLPack's number for the kind of device, and the device's index."""
        return c.device_of(self._value)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Shares the tensor, or copies it if `copy` says so or `dl_device` is the CPU.

        The run has ended, so the tensor is ready on every stream. Once the consumer lets go of it, no later run writes
        to its memory until the work that is then on `stream` is done.
        """
        # -1 names no stream, and 0 to 2 the default ones. Waiting for NULL covers the per-thread default streams too.
        address = stream if stream is not None and stream > 2 else 0
        value, moves = self._value, dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moves and tuple(dl_device or ()) != _DLPACK_CPU:
            raise BufferError(f"a DeviceTensor on {self.__dlpack_device__()} can go to the CPU, but not to {dl_device}")
        if moves and copy is False:
            raise BufferError("a DeviceTensor cannot reach the CPU without a copy")
        if moves or copy:
            value = c.value_copy(value, c.ON_HOST if moves else c.ON_DEVICE, address)
        is_versioned = max_version is not None and max_version[0] >= 1
        return c.lend(value, address, _stream_owner(address) if address else None, is_versioned, moves or bool(copy))

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self.shape}, dtype={self.dtype})"


def _plain_array(data: object, declared_type: str | None) -> NDArray[Any]:
    """Python's numbers have no width, so they take the declared type, unless that would drop a fraction."""
    array = np.asarray(data)
    if declared_type is None or array.dtype.kind not in "iuf":
        return array
    dtype = dtype_named(declared_type)
    loses_fraction = array.size > 0 and array.dtype.kind == "f" and dtype.kind in "biu"
    return array if loses_fraction else np.asarray(data, dtype)


def _normalise(data: Any, declared_type: str | None) -> NDArray[Any] | tuple[NDArray[Any], NDArray[Any]]:
    """What the extension cannot read where it is, as a row-major array; or for a map, as its keys and its values."""
    if isinstance(data, np.ndarray | np.generic):
        array = np.asarray(data)
    elif hasattr(data, "__dlpack__"):
        array = np.from_dlpack(data)
    elif isinstance(data, Mapping):
        return _plain_array(list(data), "int64"), _plain_array(list(data.values()), declared_type)
    elif isinstance(data, int | float | str | bytes):
        return _plain_array(data, declared_type)
    else:
        raise c.Error(f"found {type(data).__name__}; expected an array, a DLPack tensor, a list, a dict or None")
    return np.array(array, array.dtype.newbyteorder("="), order="C")


c.connect(
    {
        "DeviceTensor": DeviceTensor,
        "ndarray": np.ndarray,
        "generic": np.generic,
        "asarray": np.asarray,
        "empty": np.empty,
        "dtypes": dtype_numbered,
        "type_numbers": type_numbers,
        "normalise": _normalise,
    }
)
