"""OrtValue: a value of the library, on the host or a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._devices import has_device
from .._extension import Error, c
from .._values import TYPE_NAMES, dtype_numbered, type_numbers
from ._description import element_name
from ._enums import OrtAllocatorType, OrtDeviceMemoryType, OrtDeviceVendorId, OrtMemoryInfoDeviceType, OrtMemType
from ._errors import Refusal, lack
from ._providers import VENDORS

_DLPACK_DEVICES = {1: "cpu", 2: "cuda", 13: "cuda", 10: "hip"}
# onnxruntime packs several of these into a byte, and Braze gives each a byte.
_PACKED = {"uint4", "int4", "float4_e2m1fn", "uint2", "int2"}


class _Refusing:
    """onnxruntime's values and bindings fail with RuntimeError, whatever the cause."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            raise Refusal(*error.args) from None


refusing = _Refusing()


def device_named(device_type: str, device_id: int, vendor_id: int = -1) -> str:
    """Braze's name for it. As in PyTorch, "cuda" also means AMD's GPU where there is none of NVIDIA's."""
    kind = device_type.lower()
    if kind == "cpu":
        return kind
    if kind not in ("cuda", "gpu"):
        raise Refusal(f'the device type is "{device_type}"; Braze has "cpu", "cuda" and "gpu"')
    is_amd = vendor_id == OrtDeviceVendorId.AMD or (not has_device("cuda") and has_device("hip"))
    return f"{'hip' if is_amd else 'cuda'}:{device_id}"


def type_number(element_type: Any) -> int:
    """Of a NumPy type, or of ONNX's number for one."""
    number = int(element_type) if isinstance(element_type, int) else type_numbers[np.dtype(element_type)]
    if number == c.STRING or number not in TYPE_NAMES:
        raise Refusal(f"the element type is {element_type!r}; expected a numeric one")
    if TYPE_NAMES[number] in _PACKED:
        lack(f"memory that is packed with {TYPE_NAMES[number]}")
    return number


@dataclass(frozen=True)
class OrtDevice:
    _name: str

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(device_named(ort_device_name, device_id, vendor_id))

    def device_id(self) -> int:
        return int(self._name.partition(":")[2] or 0)

    def device_type(self) -> int:
        return int(self._name != "cpu")

    def device_vendor_id(self) -> int:
        return int(VENDORS[self._name.partition(":")[0]])

    def device_mem_type(self) -> int:
        return int(OrtDeviceMemoryType.DEFAULT)


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> "OrtMemoryInfo":
        return OrtMemoryInfo(name, allocator_type, device_id, OrtMemType.DEFAULT, device_mem_type)

    @property
    def device_vendor_id(self) -> int:
        return OrtDevice(self._device()).device_vendor_id()

    def _device(self) -> str:
        kind = self.name.lower()
        is_gpu = kind in ("cuda", "hip") and self.device_mem_type == OrtDeviceMemoryType.DEFAULT
        return f"{kind}:{self.device_id}" if is_gpu else "cpu"


class _Capsule:
    """Gives a bare DLPack capsule the protocol. The capsule itself says where its tensor is."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def __dlpack__(self, **options: object) -> object:
        return self._capsule


class OrtValue:
    """A tensor, or an output of any kind. On the host it shares the memory of the array that it is made from."""

    def __init__(self, handle: c.Handle, declared_type: str = "", streams: frozenset[int] = frozenset()) -> None:
        """`streams` are those whose work must end before it is read."""
        if not isinstance(handle, c.Handle):
            raise ValueError("make an OrtValue with ortvalue_from_numpy, ortvalue_from_shape_and_type or from_dlpack")
        self._handle, self._declared_type, self._streams = handle, declared_type, streams

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        if not isinstance(numpy_obj, np.ndarray):
            raise Refusal(f"found a {type(numpy_obj).__name__}; expected a NumPy array of numbers")
        device = device_named(device_type, device_id, vendor_id)
        with refusing:
            type_number(numpy_obj.dtype)
            # Runs may write into a value, so it cannot share memory that is read-only.
            array = numpy_obj if numpy_obj.flags.writeable or device != "cpu" else numpy_obj.copy()
            return cls(c.input_value("array", array, None, set()))._on(device)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        """Takes the bits of `data` as elements of that type."""
        number, source = type_number(onnx_element_type), cls.ortvalue_from_numpy(data)
        if dtype_numbered(number).itemsize != data.itemsize:
            raise Refusal(f"the elements of {data.dtype} and {TYPE_NAMES[number]} differ in size")
        return source._viewed_as(number, data.shape)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        device = memory_info._device() if memory_info else device_named(device_type, device_id, vendor_id)
        number = type_number(element_type)
        with refusing:
            return cls(c.value_create(device, number, shape))

    @classmethod
    def from_dlpack(cls, data: object, /) -> "OrtValue":
        streams: set[int] = set()
        with refusing:
            handle = c.input_value("tensor", data if hasattr(data, "__dlpack__") else _Capsule(data), None, streams)
        return cls(handle, streams=frozenset(streams))

    def _tensor(self) -> c.Handle:
        if not self.is_tensor():
            raise Refusal(f"the value is {'a ' + self._declared_type if self.has_value() else 'empty'}, not a tensor")
        return self._handle

    def _device(self) -> str:
        if c.value_place(self._handle) == c.ON_HOST:
            return "cpu"
        kind, index = c.device_of(self._handle)
        return f"{_DLPACK_DEVICES[kind]}:{index}"

    def _viewed_as(self, dtype: int, shape: Sequence[int]) -> "OrtValue":
        view = c.value_wrap_on(self._device(), dtype, shape, self.data_ptr())
        view.kept = self._handle
        return OrtValue(view, streams=self._streams)

    def _on(self, device: str) -> "OrtValue":
        """Itself, or a copy."""
        if self._device() == device:
            return self
        copy = OrtValue(c.value_create(device, self.element_type(), self.shape()))
        copy._assign(self)
        return copy

    def _assign(self, source: "OrtValue") -> None:
        c.value_assign(self._handle, source._handle, next(iter(source._streams or self._streams), 0))

    def _to_python(self) -> Any:
        """As a run gives it: arrays on the host, in lists and dicts."""
        return c.from_value(self._on("cpu")._handle)

    def _get_c_value(self) -> "OrtValue":
        """PyTorch hands this to `from_dlpack`."""
        return self

    def data_ptr(self) -> int:
        return c.value_data(self._tensor())

    def device_name(self) -> str:
        self._tensor()
        return "cpu" if self._device() == "cpu" else "cuda"

    def shape(self) -> list[int]:
        return list(c.value_dims(self._tensor()))

    def data_type(self) -> str:
        return f"tensor({element_name(TYPE_NAMES[self.element_type()])})" if self.is_tensor() else self._declared_type

    def element_type(self) -> int:
        return c.value_dtype(self._tensor())

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * dtype_numbered(self.element_type()).itemsize

    def has_value(self) -> bool:
        return c.value_kind(self._handle) != c.NONE

    def is_tensor(self) -> bool:
        return c.value_kind(self._handle) == c.TENSOR

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return c.value_kind(self._handle) == c.SEQUENCE and "map(" not in self._declared_type

    def numpy(self) -> NDArray[Any]:
        """Shares the memory of numbers on the host, and copies the rest."""
        if self.element_type() == c.STRING:
            return np.asarray(self._to_python())
        with refusing:
            return np.asarray(self._on("cpu")._handle)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return c.device_of(self._tensor())

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None) -> object:
        address = stream if stream is not None and stream > 2 else 0  # below that are the default streams
        # The loan keeps the handle, and with it any memory that the handle borrows.
        return c.lend(self._tensor(), address, self._handle, max_version is not None and max_version[0] >= 1, False)

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copies in as many elements of the same type, and keeps its own shape and address."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise TypeError(f"found a {type(data).__name__}; expected a NumPy array or an OrtValue")
        source = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        if math.prod(source.shape()) != math.prod(self.shape()):
            raise Refusal(f"a tensor of shape {source.shape()} cannot be copied into one of shape {self.shape()}")
        with refusing:
            self._assign(source._viewed_as(source.element_type(), self.shape()))


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise Refusal(f"found {len(src)} sources, but {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
