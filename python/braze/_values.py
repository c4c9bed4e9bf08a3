"""Turns Python objects into braze_value and back. Numbers are shared, not copied, unless they are few."""

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack
from . import _library as c

_STRING = 8
_SMALL_BYTES = 1 << 14  # up to here, copying an array is quicker than sharing it
_copy_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)
_TYPE_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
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


class _String(ctypes.Structure):
    _fields_ = (("bytes", ctypes.POINTER(ctypes.c_char)), ("size", ctypes.c_size_t))


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401  (teaches NumPy the names)
    return np.dtype(name)


@functools.cache
def _type_number(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OSUT":
        return _STRING
    for number, name in _TYPE_NAMES.items():
        if name == dtype.name:
            return number
    raise c.Error(f"{dtype} is not a supported element type")


def _shape(value: c.Handle | int) -> tuple[int, ...]:
    return tuple(c.value_dims(value)[: c.value_rank(value)])


class DeviceTensor:
    """An output that stayed on the GPU. Give it to `torch.from_dlpack` or its like, or to another run."""

    __module__ = "braze"

    def __init__(self, value: c.Handle | int, owner: c.Handle) -> None:
        self._value, self._owner = value, owner

    @property
    def shape(self) -> tuple[int, ...]:
        return _shape(self._value)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(_TYPE_NAMES[c.value_dtype(self._value)])

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self._value)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """The run has ended, so the tensor is ready on every stream."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceTensor can only be shared where it is, not copied")
        return _dlpack.lend(self._value, versioned=max_version is not None and max_version[0] >= 1)

    def __repr__(self) -> str:
        return f"DeviceTensor(shape={self.shape}, dtype={self.dtype})"


def _strings_from(array: NDArray[Any]) -> ctypes.Array[_String]:
    strings = (_String * array.size)()
    for string, item in zip(strings, array.ravel().tolist(), strict=True):
        if not isinstance(item, str | bytes):
            raise c.Error(f"an array of objects holds {type(item).__name__}; expected str or bytes")
        data = c.encode(item) if isinstance(item, str) else item
        string.bytes, string.size = ctypes.create_string_buffer(data), len(data)
    return strings


def _from_array(array: NDArray[Any]) -> c.Handle:
    number = _type_number(array.dtype)
    memory: object
    if number == _STRING:
        memory = strings = _strings_from(array)
        address = ctypes.addressof(strings)
    else:
        flags = array.flags
        if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        memory, address = array, array.ctypes.data
    dims = (ctypes.c_int64 * array.ndim)(*array.shape)
    value = c.Handle(c.value_free, c.value_wrap, number, array.ndim, dims, address)
    value.borrowed = memory
    return value


def _group(kind: int, items: list[c.Handle]) -> c.Handle:
    value = c.Handle(c.value_free, c.value_group, kind, len(items), (ctypes.c_void_p * len(items))(*items))
    value.borrowed = items
    return value


def _from_dlpack(producer: Any, waits: bool) -> c.Handle:
    tensor = _dlpack.Borrowed(producer, waits)
    if tensor.device_type == _dlpack.CPU and not tensor.is_row_major():
        return _from_array(np.from_dlpack(producer))
    return tensor.value()


def _plain_array(data: object, declared_type: str | None) -> NDArray[Any]:
    """Python's numbers have no width, so they take the declared type, unless that would drop a fraction."""
    array = np.asarray(data)
    if declared_type is None or array.dtype.kind not in "iuf":
        return array
    dtype = dtype_named(declared_type)
    loses_fraction = array.size > 0 and array.dtype.kind == "f" and dtype.kind in "biu"
    return array if loses_fraction else np.asarray(data, dtype)


def to_value(data: object, declared_type: str | None, waits: bool = True) -> c.Handle:
    if isinstance(data, np.ndarray):
        return _from_array(data)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.generic):
        return _from_dlpack(data, waits)
    if data is None:
        return _group(c.NONE, [])
    if isinstance(data, list | tuple):
        return _group(c.SEQUENCE, [to_value(item, declared_type, waits) for item in data])
    if isinstance(data, Mapping):
        keys, values = _plain_array(list(data), "int64"), _plain_array(list(data.values()), declared_type)
        return _group(c.MAP, [_from_array(keys), _from_array(values)])
    if isinstance(data, np.generic):
        return _from_array(np.asarray(data))
    if isinstance(data, int | float | str | bytes):
        return _from_array(_plain_array(data, declared_type))
    raise c.Error(f"found {type(data).__name__}; expected an array, a DLPack tensor, a list, a dict or None")


def input_value(name: str, data: object, declared_type: str | None, waits: bool = True) -> c.Handle:
    try:
        return to_value(data, declared_type, waits)
    except (c.Error, BufferError, OverflowError, RuntimeError, ValueError) as error:
        raise c.Error(f'input "{name}": {error}') from None


def small_copy(data: object) -> NDArray[Any] | None:
    """A copy that the library can read as it is, if `data` is a small array of numbers."""
    if type(data) is np.ndarray and data.nbytes <= _SMALL_BYTES and data.dtype.kind in "biuf" and data.dtype.isnative:
        return data.copy()
    return None


def is_on_gpu(value: c.Handle) -> bool:
    if isinstance(value.borrowed, list):
        return any(map(is_on_gpu, value.borrowed))
    return isinstance(value.borrowed, _dlpack.Borrowed) and value.borrowed.is_on_gpu


class _Memory:
    """Shows a value's bytes to NumPy, which keeps this, and so the value, for as long as an array uses them."""

    def __init__(self, address: int, size: int, owner: c.Handle) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self.owner = owner


def _to_array(value: c.Handle | int, owner: c.Handle) -> NDArray[Any]:
    number, shape, address = c.value_dtype(value), _shape(value), c.value_data(value)
    dtype = dtype_named("string" if number == _STRING else _TYPE_NAMES[number])
    count = math.prod(shape)
    if count == 0:
        return np.empty(shape, dtype)
    if number == _STRING:
        strings = (_String * count).from_address(address)
        return np.array([c.decode(string.bytes[: string.size]) for string in strings], dtype).reshape(shape)
    return np.ndarray(shape, dtype, np.asarray(_Memory(address, count * dtype.itemsize, owner)))


def _items(value: c.Handle | int) -> Iterator[int]:
    return itertools.takewhile(bool, (c.value_item(value, index) for index in itertools.count()))


def from_value(value: c.Handle | int, owner: c.Handle, place: int) -> Any:
    """`value` is `owner` or one of its items."""
    kind = c.value_kind(value)
    if kind == c.TENSOR:
        if place == c.ON_DEVICE and c.value_dtype(value) != _STRING and _dlpack.device_of(value)[0] != _dlpack.CPU:
            return DeviceTensor(value, owner)
        return _to_array(value, owner)
    if kind == c.SEQUENCE:
        return [from_value(item, owner, place) for item in _items(value)]
    if kind == c.MAP:
        keys, values = (from_value(item, owner, place).ravel().tolist() for item in _items(value))
        return dict(zip(keys, values, strict=True))
    return None


_COMMON_TYPES = {number: np.dtype(name) for number, name in _TYPE_NAMES.items() if hasattr(np, name)}


def take_value(value: ctypes.c_void_p, place: int) -> Any:
    """As `from_value`, and takes over the reference."""
    dtype = _COMMON_TYPES.get(c.value_dtype(value))
    if place == c.ON_HOST and dtype is not None and c.value_kind(value) == c.TENSOR:
        shape = c.value_dims(value)[: c.value_rank(value)]
        size = math.prod(shape) * dtype.itemsize
        if size <= _SMALL_BYTES:
            array: NDArray[Any] = np.ndarray(shape, dtype, _copy_bytes(c.value_data(value), size))
            c.value_free(value)
            return array
    owner = c.Handle.adopt(c.value_free, value.value)
    return from_value(owner, owner, place)
