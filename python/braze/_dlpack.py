"""The Python side of DLPack: capsules of both versions, and waiting for the stream of a tensor's producer."""

import contextlib
import ctypes
import functools
import os
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, Structure, byref, c_char_p, c_int, c_void_p, py_object, pythonapi
from typing import Any

from . import _library as c

CPU, ROCM = 1, 10
CUDA = (2, 13)  # plain and managed memory
_DEFAULT_STREAMS = {ROCM: 0, **dict.fromkeys(CUDA, 1)}  # as DLPack numbers them; to both drivers it is NULL
_NAME, _OLD_NAME = b"dltensor_versioned", b"dltensor"
_Deleter = CFUNCTYPE(None, c_void_p)


class _Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(ctypes.c_int64)),
        ("strides", POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Managed(Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class _OldManaged(Structure):
    _fields_ = (("tensor", _Tensor), ("manager", c_void_p), ("deleter", _Deleter))


# Capsules are passed by address, because a dying one must not gain a reference.
_capsule_new = PYFUNCTYPE(py_object, c_void_p, c_char_p, _Deleter)(("PyCapsule_New", pythonapi))
_capsule_is = PYFUNCTYPE(c_int, c_void_p, c_char_p)(("PyCapsule_IsValid", pythonapi))
_capsule_pointer = PYFUNCTYPE(c_void_p, c_void_p, c_char_p)(("PyCapsule_GetPointer", pythonapi))


@functools.cache
def _cuda_context(index: int) -> tuple[ctypes.CDLL, c_void_p]:
    driver, device, context = ctypes.CDLL("libcuda.so.1"), c_int(), c_void_p()
    if driver.cuDeviceGet(byref(device), index) or driver.cuDevicePrimaryCtxRetain(byref(context), device):
        raise c.Error(f"a tensor is on cuda:{index}, which cannot be opened")
    return driver, context


@functools.cache
def _hip_runtime() -> ctypes.CDLL:
    """The copy that the tensor's producer has loaded."""
    for version in (7, 6):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(f"libamdhip64.so.{version}", os.RTLD_NOLOAD)
    raise c.Error("a tensor is on an AMD GPU, but the process has not loaded the HIP runtime of ROCm 6 or 7")


def _wait_on_hip(index: int) -> None:
    runtime, current = _hip_runtime(), c_int()
    status = runtime.hipGetDevice(byref(current)) or runtime.hipSetDevice(index) or runtime.hipStreamSynchronize(None)
    runtime.hipSetDevice(current)
    if status:
        raise c.Error(f"the work that produces a tensor on hip:{index} failed with HIP error {status}")


def _wait_on_cuda(index: int) -> None:
    driver, context = _cuda_context(index)
    driver.cuCtxPushCurrent_v2(context)
    status = driver.cuStreamSynchronize(None)
    driver.cuCtxPopCurrent_v2(byref(c_void_p()))
    if status:
        raise c.Error(f"the work that produces a tensor on cuda:{index} failed with CUDA error {status}")


def _take_capsule(producer: Any, device_type: int) -> object:
    # The producer makes the stream that we name wait for its own.
    stream = {"stream": _DEFAULT_STREAMS[device_type]} if device_type in _DEFAULT_STREAMS else {}
    try:
        return producer.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        return producer.__dlpack__(**stream)


class Borrowed:
    """A producer's tensor, ready to be read. The capsule is never consumed, so it frees the tensor when this dies."""

    def __init__(self, producer: Any, waits: bool) -> None:
        """Unless it `waits`, a tensor on a GPU is only ready in the order of the default stream."""
        self.device_type, index = producer.__dlpack_device__()
        self.is_on_gpu = self.device_type in _DEFAULT_STREAMS
        self._capsule = _take_capsule(producer, self.device_type)
        if waits and self.is_on_gpu:
            (_wait_on_hip if self.device_type == ROCM else _wait_on_cuda)(index)
        if _capsule_is(id(self._capsule), _NAME):
            theirs = _Managed.from_address(_capsule_pointer(id(self._capsule), _NAME))
            self._managed = _Managed(theirs.major, theirs.minor, flags=theirs.flags, tensor=theirs.tensor)
        else:
            tensor = _Tensor.from_address(_capsule_pointer(id(self._capsule), _OLD_NAME))
            self._managed = _Managed(1, 0, tensor=tensor)

    def is_row_major(self) -> bool:
        tensor, step = self._managed.tensor, 1
        for axis in reversed(range(tensor.ndim if tensor.strides else 0)):
            if tensor.shape[axis] > 1 and tensor.strides[axis] != step:
                return False
            step *= tensor.shape[axis]
        return True

    def value(self) -> c.Handle:
        value = c.Handle(c.value_free, c.value_from_dlpack, byref(self._managed))
        value.borrowed = self
        return value


def _share(value: c.Handle | int) -> _Managed:
    address = c_void_p()
    c.check(c.value_to_dlpack(value, address))
    return _Managed.from_address(address.value or 0)


def _delete(managed: _Managed | _OldManaged) -> None:
    managed.deleter(ctypes.addressof(managed))


def device_of(value: c.Handle | int) -> tuple[int, int]:
    managed = _share(value)
    device = managed.tensor.device_type, managed.tensor.device_id
    _delete(managed)
    return device


_old_style_loans: dict[int, tuple[_OldManaged, _Managed]] = {}


def _end_old_style_loan(address: int) -> None:
    _delete(_old_style_loans.pop(address)[1])


def _destroy_capsule(capsule: int) -> None:
    """A consumer renames the capsule, so one that still has its name still owns the tensor."""
    if _capsule_is(capsule, _NAME):
        _delete(_Managed.from_address(_capsule_pointer(capsule, _NAME)))
    elif _capsule_is(capsule, _OLD_NAME):
        _delete(_OldManaged.from_address(_capsule_pointer(capsule, _OLD_NAME)))


_LOAN_DELETER, _CAPSULE_DESTRUCTOR = _Deleter(_end_old_style_loan), _Deleter(_destroy_capsule)
# Consumers may call these while the interpreter shuts down, after this module has gone.
pythonapi.Py_IncRef(py_object((_LOAN_DELETER, _CAPSULE_DESTRUCTOR, _NAME, _OLD_NAME)))


def lend(value: c.Handle | int, versioned: bool) -> object:
    managed = _share(value)
    if versioned:
        return _capsule_new(ctypes.addressof(managed), _NAME, _CAPSULE_DESTRUCTOR)
    old = _OldManaged(managed.tensor, None, _LOAN_DELETER)
    _old_style_loans[ctypes.addressof(old)] = old, managed
    return _capsule_new(ctypes.addressof(old), _OLD_NAME, _CAPSULE_DESTRUCTOR)
